"""Which lines under a header are rows. Whatever is left out gets a notice."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.arrays import Integers
from woodlot.errors import InputError, Notice
from woodlot.schema.cells import cell_texts, counted, is_among, quote_some, top_texts
from woodlot.schema.columns import MISSING_AMONG_VALUES
from woodlot.schema.numerals import UNIT, is_number
from woodlot.schema.options import Reading
from woodlot.schema.readers import layout
from woodlot.schema.readers.records import Record
from woodlot.schema.readers.totals import judge_last_row, stray_total_notices
from woodlot.schema.tables import RawTable

_DASHES = [mark * length for mark in "-=_\u2013\u2014" for length in range(1, 41)]
_ONE_UNIT = (
    r"(?:[kMGmcdnuµμ]?(?:g|m|s|[lL]|Hz|Pa|W|Wh|V|A|J|N|B|mol|bar|cal|t)|°\s?[CF]?|deg\s?[CF]?|[CFK]"
    r"|h|hrs?|hours?|min|minutes?|sec|seconds?|d|days?|weeks?|months?|y|yrs?|years?|lbs?|oz|in|ft"
    rf"|mi|mph|kph|rpm|ppm|ppb|psi|hPa|mmHg|bpm|dB|ha|pcs|units?|count|percent|{UNIT.pattern})"
    r"(?:\^?[23]|[²³])?"
)
_UNIT_CELL = re.compile(rf"\([^()]+\)|\[[^\[\]]+\]|{_ONE_UNIT}(?:[/·* ]{_ONE_UNIT})*")
_ROWS_UNDER_UNITS = 20


def table_of_rows(
    grid: Sequence[pa.ChunkedArray], header: Record | None, footer: list[Record], reading: Reading
) -> RawTable:
    """The columns under a header, without the lines that hold no data."""
    table, notices = layout.name_columns(grid, header)
    numbers = None
    if table.num_columns > 1 and table.num_rows:  # in a lone column, a blank is a missing value
        left_out, found = _non_rows(table)
        if len(left_out):
            is_kept = np.ones(table.num_rows, bool)
            is_kept[left_out] = False
            table, numbers = table.filter(is_kept), np.flatnonzero(is_kept) + 1
        is_total, about_total = judge_last_row(table)
        notices += found + stray_total_notices(table) + about_total
        table = table[:-1] if is_total else table
    if table.num_rows == 0:
        raise InputError("empty_table", "the file has a header but no rows; send at least one")
    notices += layout.skipped_lines("footer", "below the table", footer, "a row needs every cell")
    has_moved = numbers is not None and numbers[table.num_rows - 1] != table.num_rows
    moved = numbers[: table.num_rows] if numbers is not None and has_moved else None
    return RawTable(table, reading, notices, row_numbers=moved)


def _non_rows(table: pa.Table) -> tuple[Integers, list[Notice]]:
    names = table.column_names
    # Files that are joined end to end keep their byte-order marks.
    headings = [[name, f"\ufeff{name}", f'\ufeff"{name}"'] for name in names]
    suspects = _rows_of(table, [["", *_DASHES, *heading] for heading in headings])
    shortlist = _only(table, suspects) if len(suspects) else table[:0]
    blank = suspects[_rows_of(shortlist, [[""]] * len(names))]
    dashed = np.setdiff1d(suspects[_rows_of(shortlist, [["", *_DASHES]] * len(names))], blank)
    if len(dashed) and any(pc.any(pc.equal(cell_texts(c), "+")).as_py() for c in table.columns):
        dashed = dashed[:0]  # beside +, a dash is a value
    repeats = suspects[_rows_of(shortlist, headings)]
    units = _units(table)
    kinds = (
        ("units_row", f"of units, {quote_some(units)}", np.arange(1 if units else 0)),
        ("blank_rows", "with only empty cells", blank),
        ("dashed_rows", "with only dashes", dashed),
        ("repeated_header", "repeating the header", repeats),
    )
    notices = [
        Notice(code, f"left out {counted(len(rows), 'row')} {what}: row {_listed(rows)}")
        for code, what, rows in kinds
        if len(rows)
    ]
    return np.concatenate([rows for _, _, rows in kinds]), notices


def _listed(rows: Integers) -> str:
    return quote_some((rows + 1).tolist(), 10)


def _rows_of(table: pa.Table, spellings: Sequence[Sequence[str]]) -> Integers:
    """The rows in which each cell has one of its column's spellings."""
    rows = None
    for cells, allowed in zip(table.columns, spellings, strict=True):
        texts = cell_texts(cells if rows is None else _only(cells, rows))
        found = np.flatnonzero(is_among(texts, allowed))
        rows = found if rows is None else rows[found]
        if not len(rows):
            break
    assert rows is not None
    return rows


def _only(cells: Any, rows: Integers) -> Any:
    """Ascending rows of a table or a column. `take` would join its chunks, and fail past 2 GB."""
    is_wanted = np.zeros(len(cells), bool)
    is_wanted[rows] = True
    return cells.filter(is_wanted)


def _units(table: pa.Table) -> list[str]:
    """The first row's units, if it holds those above columns of numbers and no data."""
    units, has_words = [], False
    for cells in table.columns:
        first, *below = top_texts(cells, _ROWS_UNDER_UNITS)
        if first.lower() in MISSING_AMONG_VALUES:
            continue
        values = [text for text in below if text.lower() not in MISSING_AMONG_VALUES]
        is_above_numbers = bool(values) and all(map(is_number, values))
        if is_number(first) or first in below:
            return []
        if is_above_numbers and _UNIT_CELL.fullmatch(first):
            units.append(first)
        elif not _UNIT_CELL.fullmatch(first):
            has_words = True
    return units if len(units) > has_words else []
