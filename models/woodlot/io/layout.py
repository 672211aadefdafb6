"""Finds the table in a CSV file or a sheet: its header, and the titles and notes around it.

These are heuristics on the first and last records. Each guess that drops a line gets a warning,
which names the read option that overrides it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Literal, NamedTuple, TypeAlias

from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.schema.cells import counted, quote, quote_some
from woodlot.schema.columns import MISSING_VALUE_MARKERS, NOT_RECORDED
from woodlot.schema.datetimes import parse_datetime
from woodlot.schema.numbers import UNIT, is_number, parse_either_way
from woodlot.schema.options import ReadOptions

ColumnKind: TypeAlias = Literal["value", "category", "text", "any"]

TOP_RECORDS = 60
MAX_FOOTER_LINES = 20
_NOTE = re.compile(r"(?i)\*\s*\w|(source|note)s?:")
_YEAR = re.compile(r"(19|20)\d\d")
_DIGITS = re.compile("[0-9]+")
_WORDS = re.compile(r"""[{"'(\[\s]*(?:[^\W\d]|\d+[.)] )""")
_MAX_HEADINGS = 2
_MAX_NOTE_LINES = 10
_MIN_INCREASING_STEPS = 5
_ONE_UNIT = (
    r"(?:[kMGmcdnuµμ]?(?:g|m|s|[lL]|Hz|Pa|W|Wh|V|A|J|N|B|mol|bar|cal|t)|°\s?[CF]?|deg\s?[CF]?|[CFK]"
    r"|h|hrs?|hours?|min|minutes?|sec|seconds?|d|days?|weeks?|months?|y|yrs?|years?|lbs?|oz|in|ft"
    rf"|mi|mph|kph|rpm|ppm|ppb|psi|hPa|mmHg|bpm|dB|ha|pcs|units?|count|percent|{UNIT.pattern})"
    r"(?:\^?[23]|[²³])?"
)
UNIT_CELL = re.compile(rf"\([^()]+\)|\[[^\[\]]+\]|{_ONE_UNIT}(?:[/·* ]{_ONE_UNIT})*")


class RawRow(NamedTuple):
    """One record of a file, as text."""

    line: int
    """Where the record starts, counted from 1."""
    cells: list[str]
    end: int
    """The offset of the next record."""

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]


class TableLayout(NamedTuple):
    """Where a table's header is. `header` is None if it has none."""

    header: RawRow | None
    body: list[RawRow]
    """The top records that lie under the header."""
    header_lines: int | None
    warnings: list[WarningItem]


def top_records(records: Iterator[RawRow], header_row: int | None) -> list[RawRow]:
    """The first records of a file, from `header_row` or else the first non-blank line."""
    top: list[RawRow] = []
    for record in records:
        if record.line >= (header_row or 0) and (top or record.filled or header_row):
            top.append(record)
        if len(top) == TOP_RECORDS:
            break
    if header_row and not (top and top[0].line == header_row and top[0].filled):
        raise InputError(
            "invalid_header_row",
            f"`header_row` is {header_row}, but no column names start on that line; "
            "lines are counted from 1",
        )
    if not top:
        raise InputError("empty_table", "the file is empty; send a header and at least one row")
    return top


def find_layout(top: list[RawRow], options: ReadOptions) -> TableLayout:
    """Split the first records into a title, the header, extra header lines and the body."""
    warnings = []
    header = top[0] if options.header_row else None
    if options.header_row is None:
        header = _find_header(top)
        fix = f"set `header_row` if the column names are not on line {header.line}"
        warnings = skipped_lines("title", "above the header", top[: top.index(header)], fix)
    body = top[top.index(header) + 1 :] if header else top
    if header and options.header_row is None:
        if _is_data(header, body):
            message = (
                f"line {header.line} holds values, so the columns are called column_1, column_2 "
                f"and so on; set `header_row` to {header.line} if it holds their names"
            )
            return TableLayout(None, [header, *body], None, [*warnings, warn("no_header", message)])
        warnings += _numeric_header_warnings(header)
    if header is None or options.keep_all_rows:
        return TableLayout(header, body, None, warnings)
    n_more = options.header_lines - 1 if options.header_lines else _count_headings(header, body)
    if options.header_lines is None:
        fix = "set `header_lines` to 1 if that is data"
        warnings += skipped_lines("second_header", "of descriptions", body[:n_more], fix)
    return TableLayout(header, body[n_more:], n_more + 1 if n_more else None, warnings)


def is_value(text: str) -> bool:
    """Whether the text is a number or a date."""
    return (
        is_number(text)
        or parse_datetime(text, True) is not None
        or parse_datetime(text, False) is not None
    )


def column_kinds(rows: Sequence[Sequence[str]]) -> list[ColumnKind]:
    """Classify each column: numbers or dates, repeated strings, other strings, or a mixture."""
    kinds: list[ColumnKind] = []
    for cells in zip(*rows, strict=True):
        present = [text for cell in cells if not _is_missing(text := cell.strip())]
        n_values = sum(map(is_value, present))
        if not present or 0 < n_values < len(present):
            kinds.append("any")
        else:
            repeats = 2 * len(set(present)) <= len(present)
            kinds.append("value" if n_values else "category" if repeats else "text")
    return kinds


def matches_kinds(cells: Sequence[str], kinds: Sequence[ColumnKind]) -> bool:
    """Whether each cell matches the kind of its column."""
    pairs = zip(map(str.strip, cells), kinds, strict=False)
    return all(
        kind == "any" or _is_missing(text) or is_value(text) == (kind == "value")
        for text, kind in pairs
    )


def column_names(header: RawRow | None, width: int) -> list[str]:
    """The header's trimmed names, with a generated name for each blank one."""
    given = [cell.strip() for cell in header.cells] if header else [""] * width
    taken, names = set(given), []
    for position, name in enumerate(given, 1):
        if not name:
            name = f"column_{position}"
            while name in taken:
                name += "_"
        names.append(name)
    return names


def footer_length(last: Sequence[RawRow], width: int, options: ReadOptions) -> int:
    """How many of a file's last records are blank lines or notes, rather than data."""
    length, has_note = 0, False
    for count, record in enumerate(reversed(last[-MAX_FOOTER_LINES:]), 1):
        filled, n_cells = record.filled, len(record.cells)
        if (len(filled) > 1 and n_cells >= width) or (filled and is_number(filled[0])):
            break
        if options.keep_all_rows and (filled or n_cells > 1):
            break
        has_note = has_note or bool(filled)
        # One bare word is more likely a row that was cut short.
        is_apart = n_cells == 1 and not (filled and re.fullmatch(r"[\w.-]+", filled[0]))
        if is_apart or (_NOTE.match(filled[0]) if filled else has_note):
            length = count
    return length


def skipped_lines(
    code: WarningCode, place: str, records: Sequence[RawRow], fix: str
) -> list[WarningItem]:
    """A warning that quotes the dropped records, unless they are all blank."""
    texts = [" ".join(record.filled) for record in records if record.filled]
    message = f"left out {counted(len(texts), 'line')} {place}: {quote_some(texts)}; {fix}"
    return [warn(code, message)] if texts else []


def _is_missing(text: str) -> bool:
    return text.lower() in MISSING_VALUE_MARKERS


def _rows_under(header: RawRow, below: Sequence[RawRow]) -> list[list[str]]:
    """The rows as wide as the header, without the repeats of it that concatenation leaves."""
    rows = [each for each in below if each.filled and len(each.cells) == len(header.cells)]
    is_numeric = all(map(is_number, header.filled))
    others = [each for each in rows if is_numeric or not _repeats(each, header)]
    return [[cell.strip() for cell in each.cells] for each in others]


def _repeats(record: RawRow, header: RawRow) -> bool:
    """Whether a record repeats the header, ignoring a byte-order mark and the quotes after it."""
    return [text.strip('\ufeff"') for text in record.filled] == header.filled


def _is_data(first: RawRow, below: Sequence[RawRow]) -> bool:
    """Whether the first line resembles the rows under it, so that the file has no header."""
    rows, cells = _rows_under(first, below), [cell.strip() for cell in first.cells]
    recurs = [cell in column for cell, column in zip(cells, zip(*rows, strict=True), strict=False)]
    if not any(recurs) and not any(map(is_value, cells)):
        return False
    kinds = column_kinds(rows)
    if (
        not rows
        or not matches_kinds(cells, kinds)
        or False in _code_pattern_matches(cells, rows, kinds)
    ):
        return False
    columns = list(zip(cells, zip(*rows, strict=True), kinds, strict=False))
    values = [(cell, col) for cell, col, kind in columns if kind == "value" and is_value(cell)]
    if not values:
        n_recurring = sum(map(bool, compress(cells, recurs)))
        return len(cells) > 1 and 2 * n_recurring >= len(cells)
    of_categories = list(compress(recurs, (kind == "category" for kind in kinds)))
    are_periods = all(_is_period(cell) and not any(map(_is_period, col)) for cell, col in values)
    is_new = 2 * sum(of_categories) < len(of_categories)
    return not (is_new or are_periods) and not _are_numbered_names([cell for cell, _ in values])


def _code_pattern_matches(
    cells: list[str], rows: list[list[str]], kinds: list[ColumnKind]
) -> set[bool]:
    """For each column of codes such as S1 and S2, whether the cell follows the same pattern."""
    found = set()
    for cell, column, kind in zip(cells, zip(*rows, strict=True), kinds, strict=False):
        patterns = {_DIGITS.sub("1", each) for each in column}
        if kind == "text" and len(column) > 2 and len(patterns) == 1:
            found.add(_DIGITS.sub("1", cell.strip()) in patterns)
    return found


def _is_period(text: str) -> bool:
    return bool(_YEAR.fullmatch(text)) or (is_value(text) and not is_number(text))


def _are_numbered_names(cells: list[str]) -> bool:
    """Whether increasing numbers are column names, such as pandas' 0, 1, 2 or wavelengths."""
    numbers = [parse_either_way(cell, ".") or 0.0 for cell in cells]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if not steps or min(steps) <= 0:
        return False
    is_even = len(set(steps)) == 1 and (len(steps) > 1 or (numbers[0] in (0, 1) and steps[0] == 1))
    return is_even or len(steps) >= _MIN_INCREASING_STEPS


def _numeric_header_warnings(header: RawRow) -> list[WarningItem]:
    numbers = [name for name in header.filled if is_number(name) and not _YEAR.fullmatch(name)]
    found = f"line {header.line} was taken as the header, but it holds values such as"
    fix = "set `header_row` to 0 if the file has no header"
    return [warn("doubtful_header", f"{found} {quote(name)}; {fix}") for name in numbers[:1]]


def _count_headings(header: RawRow, body: list[RawRow]) -> int:
    """The number of extra header lines above the data, such as a survey's questions."""
    if not body or any(map(is_value, body[0].filled)):
        return 0
    rows = _rows_under(header, body[_MAX_HEADINGS:] if body[_MAX_HEADINGS + 2 :] else body[1:])
    kinds = column_kinds(rows)
    for count, record in enumerate(body[:_MAX_HEADINGS]):
        if not rows[1:] or not _is_heading(record, rows) or _repeats(record, header):
            return count
        pairs = [
            (x.strip(), kind) for x, kind in zip(record.cells, kinds, strict=True) if x.strip()
        ]
        odd = [cell for cell, kind in pairs if kind in ("value", "category")]
        n_over_values = sum(kind == "value" for _, kind in pairs)
        n_sentences = sum(map(_is_sentence, odd)) + any(cell.endswith("?") for cell in odd)
        is_one_word = len(odd) > 1 and len(set(odd)) == 1  # As in "Response, Response".
        if n_over_values + n_sentences < 2 and not is_one_word:
            return count
    return min(len(body), _MAX_HEADINGS)


def _is_heading(record: RawRow, rows: list[list[str]]) -> bool:
    """Whether a record has strings in nearly every column, all unlike the cells of `rows`."""
    filled = record.filled
    if len(record.cells) != len(rows[0]) or len(filled) < 0.8 * len(record.cells):
        return False
    if any(_is_missing(x) or is_value(x) or NOT_RECORDED.fullmatch(x) for x in filled):
        return False
    pairs = zip(map(str.strip, record.cells), zip(*rows, strict=True), strict=True)
    is_new = not any(cell and cell in column for cell, column in pairs)
    is_new = is_new and True not in _code_pattern_matches(record.cells, rows, column_kinds(rows))
    n_units = sum(bool(UNIT_CELL.fullmatch(text)) for text in filled)
    return is_new and all(map(_WORDS.match, filled)) and 2 * n_units < len(filled)


def _is_sentence(text: str) -> bool:
    return len(text.split()) > 2 or text.rstrip().endswith(("?", ":"))


def _find_header(top: Sequence[RawRow]) -> RawRow:
    """The first of a file's top records that is neither blank nor part of a title."""
    written = [record for record in top if record.filled]
    # A tie goes to the later width, because titles come first.
    width = Counter(len(record.cells) for record in reversed(written)).most_common(1)[0][0]
    full = max(len(record.filled) for record in written if len(record.cells) == width)
    for position, record in enumerate(top):
        if record.filled and not _is_title(record, top[position + 1 :], full):
            if names := _names_after_note(record, top[position + 1 :], full):
                return names
            return written[0] if all(map(is_number, record.filled)) else record
    return written[0]


def _is_title(record: RawRow, below: Sequence[RawRow], full: int) -> bool:
    filled = record.filled
    stands_apart = bool(below) and not below[0].filled
    heads_an_index = not record.cells[0].strip() and len(filled) == full - 1
    if filled[0].startswith("#") and len(filled) > full:
        return True
    if len(filled) >= full or heads_an_index:
        # A full-width line is a title only if one blank line and then a header follow it.
        lines = [other.filled for other in below[1:]]
        return stands_apart and all(lines[:2]) and _starts_with_names(lines, full)
    is_comment = filled[0].startswith("#") or filled[0].endswith(":")
    return len(filled) <= full / 2 or stands_apart or is_comment


def _names_after_note(record: RawRow, below: Sequence[RawRow], full: int) -> RawRow | None:
    """The real header, if `record` is a note of several cells with column names below it."""
    lines = [each for each in below if each.filled]
    for at, names in enumerate(lines[:_MAX_NOTE_LINES]):
        are_words = not any(map(is_number, names.cells))
        if are_words and _starts_with_names([each.filled for each in lines[at:]], full):
            rows = _rows_under(names, lines[at + 1 :])
            if not rows or not _is_heading(names, rows) or _repeats(names, record):
                return None
            prose = [text for text in record.filled if _is_sentence(text) and "?" not in text]
            is_wordier = bool(prose) and not any(map(_is_sentence, names.filled))
            is_narrow = len(record.filled) < full - (not record.cells[0].strip())
            stands_apart = below.index(names) > at and len(below) - len(lines) < len(lines) / 2
            is_note = is_wordier or is_narrow or stands_apart or any(map(is_value, record.filled))
            return names if is_note else None
    return None


def _starts_with_names(lines: list[list[str]], full: int) -> bool:
    """Whether the first line has `full` non-numeric cells, above at least one numeric column."""
    if not lines or len(lines[0]) != full:
        return False
    names, *rows = [cells for cells in lines if len(cells) == full]
    is_words = all(
        cell.lower() not in MISSING_VALUE_MARKERS and not is_number(cell) for cell in names
    )
    return is_words and any(all(map(is_number, column)) for column in zip(*rows, strict=True))
