"""Where the table lies in a grid: below a title, between blank columns, above its notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.errors import InputError, Notice
from woodlot.schema.cells import cell_texts, counted, quote, quote_some
from woodlot.schema.columns import MISSING_AMONG_VALUES
from woodlot.schema.numerals import is_number
from woodlot.schema.readers.records import Record

TOP_RECORDS = 60
LONGEST_FOOTER = 20
_NOTE = re.compile(r"(?i)\*\s*\w|(source|note)s?:")
_YEAR = re.compile(r"(19|20)\d\d")


def top_records(records: Iterator[Record], header_row: int | None) -> list[Record]:
    top: list[Record] = []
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


def choose_header(top: list[Record], header_row: int | None) -> tuple[Record | None, list[Notice]]:
    if header_row is not None:
        return top[0] if header_row else None, []
    header = _find_header(top)
    return header, _header_notices(top, header)


def _header_notices(top: list[Record], header: Record) -> list[Notice]:
    title = [record for record in top if record.line < header.line]
    fix = f"set `header_row` if the column names are not on line {header.line}"
    notices = skipped_lines("title", "above the header", title, fix)
    if values := _values_in(header, top):
        message = (
            f"line {header.line} was taken as the header, but it holds values such as "
            f"{quote(values[0])}; set `header_row` to 0 if the file has no header"
        )
        notices.append(Notice("doubtful_header", message))
    return notices


def _values_in(header: Record, top: list[Record]) -> list[str]:
    """The names that suggest a row of data: numbers, and words that recur in their columns."""
    # A repeat of the header proves nothing. It may differ by a byte-order mark at its start.
    rows = [row for row in top if row.line > header.line and row.filled[1:] != header.filled[1:]]
    below = {(at, cell.strip()) for row in rows for at, cell in enumerate(row.cells)}
    names = enumerate(map(str.strip, header.cells))
    values = [name for at, name in names if name and (is_number(name) or (at, name) in below)]
    has_amount = any(is_number(name) and not _YEAR.fullmatch(name) for name in values)
    return values if has_amount or len(values) * 2 > len(header.filled) else []


def _find_header(top: Sequence[Record]) -> Record:
    """The first of a file's top records that is neither blank nor part of a title."""
    written = [record for record in top if record.filled]
    # A tie goes to the later width, for titles come first.
    width = Counter(len(record.cells) for record in reversed(written)).most_common(1)[0][0]
    full = max(len(record.filled) for record in written if len(record.cells) == width)
    for position, record in enumerate(top):
        if record.filled and not _is_title(record, top[position + 1 :], full):
            return written[0] if all(map(is_number, record.filled)) else record
    return written[0]


def _is_title(record: Record, below: Sequence[Record], full: int) -> bool:
    filled = record.filled
    stands_apart = bool(below) and not below[0].filled
    heads_an_index = not record.cells[0].strip() and len(filled) == full - 1
    if len(filled) >= full or heads_an_index:
        # As wide as the table, it is a title only if another header follows a lone blank line.
        lines = [other.filled for other in below[1:]]
        return stands_apart and all(lines[:2]) and _starts_with_names(lines, full)
    is_remark = filled[0].startswith("#") or filled[0].endswith(":")
    return len(filled) <= full / 2 or stands_apart or is_remark


def _starts_with_names(lines: list[list[str]], full: int) -> bool:
    """Whether the first line is full of words, above a column that is all numbers."""
    if not lines or len(lines[0]) != full:
        return False
    names, *rows = [cells for cells in lines if len(cells) == full]
    is_words = all(
        cell.lower() not in MISSING_AMONG_VALUES and not is_number(cell) for cell in names
    )
    return is_words and any(all(map(is_number, column)) for column in zip(*rows, strict=True))


def column_names(header: Record | None, width: int) -> list[str]:
    """The header's trimmed names, with a made-up one wherever it has none."""
    given = [cell.strip() for cell in header.cells] if header else [""] * width
    taken, names = set(given), []
    for position, name in enumerate(given, 1):
        if not name:
            name = f"column_{position}"
            while name in taken:
                name += "_"
        names.append(name)
    return names


def name_columns(
    grid: Sequence[pa.ChunkedArray], header: Record | None
) -> tuple[pa.Table, list[Notice]]:
    """The grid under its names, without the columns that have no name and no values."""
    columns: dict[str, pa.ChunkedArray] = {}
    notices = []
    names = column_names(header, len(grid))
    for position, (name, cells) in enumerate(zip(names, grid, strict=True), 1):
        if not (header and header.cells[position - 1].strip()):
            if not pc.any(pc.not_equal(cell_texts(cells), "")).as_py():
                continue
            if header:
                message = f"column {position} has no name in the header, so it is called {name!r}"
                notices.append(Notice("unnamed_column", message, name))
        if name in columns and header:
            raise InputError(
                "duplicate_column",
                f"line {header.line} names both column {names.index(name) + 1} and column "
                f"{position} {name!r}; rename one, or set `header_row` to the header's line, "
                "or to 0 if the file has none",
            )
        columns[name] = cells
    return pa.table(columns), notices


def footer_length(last: Sequence[Record], width: int) -> int:
    """How many of a file's last records are no rows: empty lines, and notes set apart."""
    length, has_note = 0, False
    for count, record in enumerate(reversed(last[-LONGEST_FOOTER:]), 1):
        filled, n_cells = record.filled, len(record.cells)
        if (len(filled) > 1 and n_cells >= width) or (filled and is_number(filled[0])):
            break
        has_note = has_note or bool(filled)
        # One bare word is more likely a row that was cut short.
        is_apart = n_cells == 1 and not (filled and re.fullmatch(r"[\w.-]+", filled[0]))
        if is_apart or (_NOTE.match(filled[0]) if filled else has_note):
            length = count
    return length


def skipped_lines(code: str, place: str, records: Sequence[Record], fix: str) -> list[Notice]:
    texts = [" ".join(record.filled) for record in records if record.filled]
    message = f"left out {counted(len(texts), 'line')} {place}: {quote_some(texts)}; {fix}"
    return [Notice(code, message)] if texts else []
