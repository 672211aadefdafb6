"""Where the table lies in a grid of text: below a title, between blanks, above its totals."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.errors import InputError, Notice
from woodlot.schema.cells import DistinctCells, counted, quote, quote_some
from woodlot.schema.columns import MISSING_AMONG_VALUES
from woodlot.schema.numerals import OTHER_MARK, parse_either_way, parse_number
from woodlot.schema.records import Record

_TOTAL = re.compile(
    r"(grand |overall )?(total[se]?|totaal|sum|summe|somme|suma|gesamt(ergebnis)?)\b.{0,20}",
    re.IGNORECASE,
)
_LONGEST_FOOTER = 20


def is_number(text: str) -> bool:
    return parse_either_way(text, ".") is not None


def find_header(top: Sequence[Record]) -> Record:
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


def name_columns(
    grid: Sequence[pa.ChunkedArray], header: Record | None
) -> tuple[pa.Table, list[Notice]]:
    """The grid under its trimmed names, without the columns that have no name and no values."""
    columns: dict[str, pa.ChunkedArray] = {}
    notices = []
    names = [cell.strip() for cell in header.cells] if header else [""] * len(grid)
    for position, (name, cells) in enumerate(zip(names, grid, strict=True), 1):
        if not name:
            if pc.all(_is_blank(cells), min_count=0).as_py():
                continue
            name = f"column_{position}"
            while name in names:
                name += "_"
            if header:
                message = f"column {position} has no name in the header, so it is called {name!r}"
                notices.append(Notice("unnamed_column", message, name))
        if name in columns and header:
            raise InputError(
                "duplicate_column",
                f"line {header.line} names both column {names.index(name) + 1} and column "
                f"{position} {name!r}; rename one, or set `header_row` if that is not the header",
            )
        columns[name] = cells
    return pa.table(columns), notices


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.fill_null(pc.equal(pc.utf8_trim_whitespace(cells), ""), True)


def drop_non_rows(table: pa.Table) -> tuple[pa.Table, list[Notice]]:
    """Leave out blank rows, repeats of the header and a totals row, and say so."""
    notices: list[Notice] = []
    if table.num_columns < 2:
        return table, notices  # a blank is a missing value here
    for code, description, expected in (
        ("blank_rows", "with only empty cells", [""] * table.num_columns),
        ("repeated_header", "repeating the header", table.column_names),
    ):
        matching = _rows_equal_to(table, expected)
        if matching is not None:
            count, first = pc.sum(matching).as_py(), pc.index(matching, True).as_py()
            message = f"left out {counted(count, 'row')} {description}, from row {first + 1} on"
            notices.append(Notice(code, message))
            table = table.filter(pc.invert(matching))
    label = _totals_label(table)
    if label and any(map(_ends_in_its_sum, table.columns)):
        message = f"left out the last row, {quote(label)}, which adds up the rows above it"
        return table[:-1], [*notices, Notice("totals_row", message)]
    if label:
        message = (
            f"the last row says {quote(label)} but does not add up the others, so it was kept; "
            "remove it if it is not data"
        )
        notices.append(Notice("possible_totals_row", message))
    return table, notices


def _rows_equal_to(table: pa.Table, expected: Sequence[str]) -> pa.ChunkedArray | None:
    matching = True
    for cells, text in zip(table.columns, expected, strict=True):
        trimmed = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
        matching = pc.and_(matching, pc.equal(trimmed, text))
        if not pc.any(matching).as_py():
            return None
    return matching


def _totals_label(table: pa.Table) -> str | None:
    if table.num_rows < 3:
        return None
    for cells in table.columns:
        last = cells[-1].as_py() or ""
        if _TOTAL.fullmatch(last.strip()) and pc.index(cells, last).as_py() == len(cells) - 1:
            return last
    return None


def _ends_in_its_sum(cells: pa.ChunkedArray) -> bool:
    last = (cells[-1].as_py() or "").strip()
    if not is_number(last):
        return False
    above = DistinctCells.of(cells[:-1].drop_null())
    for mark in OTHER_MARK:
        numbers = [parse_number(cell.strip(), mark) or 0.0 for cell in above.cells]
        total = sum(map(float.__mul__, numbers, above.counts().tolist()))
        if total and math.isclose(total, parse_number(last, mark) or 0.0, rel_tol=1e-3):
            return True
    return False


def footer_length(last: Sequence[Record], width: int) -> int:
    """How many of a file's last records are no rows: empty lines, and notes set apart."""
    length, has_note = 0, False
    for count, record in enumerate(reversed(last[-_LONGEST_FOOTER:]), 1):
        filled, n_cells = record.filled, len(record.cells)
        if (len(filled) > 1 and n_cells >= width) or (filled and is_number(filled[0])):
            break
        has_note = has_note or bool(filled)
        # One bare word is more likely a row that was cut short.
        is_apart = n_cells == 1 and not (filled and re.fullmatch(r"[\w.-]+", filled[0]))
        if is_apart or (has_note and not filled):
            length = count
    return length


def skipped_lines(code: str, place: str, records: Sequence[Record], fix: str) -> list[Notice]:
    texts = [" ".join(record.filled) for record in records if record.filled]
    message = f"left out {counted(len(texts), 'line')} {place}: {quote_some(texts)}; {fix}"
    return [Notice(code, message)] if texts else []
