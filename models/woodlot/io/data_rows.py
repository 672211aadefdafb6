"""Selects the data under the header of a CSV file or a sheet.

It drops empty unnamed columns, blank and dashed lines, repeated headers, a row of units and a final
totals row. Every dropped row gets a warning.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Bools, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.io import layout
from woodlot.io.layout import UNIT_CELL, RawRow
from woodlot.schema.cells import cell_texts, counted, isin, quote, quote_some, top_texts
from woodlot.schema.columns import MISSING_VALUE_MARKERS, Column
from woodlot.schema.numbers import OTHER_MARK, is_number, marks_proven, parse_number
from woodlot.schema.options import DecimalMark
from woodlot.schema.parsing import convert_readable
from woodlot.schema.tables import RawTable

_ReadChunks: TypeAlias = Callable[[], Iterable[pa.Table]]

_TOTAL_LABEL = re.compile(
    r"(grand |overall )?(total[se]?|totaal|sum|summe|somme|suma|gesamt(ergebnis)?)\b.{0,20}|all",
    re.IGNORECASE,
)
_TOLERANCE = 1e-3
_SAMPLE_ROWS = 200
_MIN_ROWS = 3
_MIN_TERMS_WITHOUT_LABEL = 3
"""Fewer distinct values can add up by chance, as 1, 2 and 3 do in a column of row numbers."""

_DASHES = [mark * length for mark in "-=_\u2013\u2014" for length in range(1, 41)]
_DASHES += [f"{a}{'-' * n}{b}" for n in range(2, 41) for a, b in ((":", ""), ("", ":"), "::")]
_PADDING = " ,;"
"""A spreadsheet that re-saves a file with another delimiter pads the lines with its own."""
_ROWS_UNDER_UNITS = 20
_MAX_LISTED = 10
_SUMMARY_ROWS = 4

_Reason = tuple[WarningCode, str]
"""Why a row is dropped: the warning's code, and a phrase for its message."""


class Grid(NamedTuple):
    """Consecutive lines under a header, with every column."""

    columns: list[pa.ChunkedArray]
    warnings: list[WarningItem]


def data_chunks(
    read_grids: Callable[[], Iterator[Grid]],
    header: RawRow | None,
    footer: list[RawRow],
    template: RawTable,
) -> Iterator[RawTable]:
    """The table's chunks. `template` supplies their reading, options and initial warnings."""
    keeps_all = bool(template.options.keep_all_rows)
    rows = _DataRows(header, keeps_all=keeps_all)
    warnings, held, is_first = list(template.warnings), None, True

    def read_again() -> Iterator[pa.Table]:
        return (table for table, _ in _DataRows(header, keeps_all=False).of(read_grids()))

    for table, numbers in rows.of(read_grids()):
        if held is not None:  # Each chunk is held back, because the last may end in a total.
            strays = _stray_total_warnings(held.cells, [0]) if is_first and not keeps_all else []
            yield replace(held, warnings=warnings + strays)
            warnings, is_first = [], False
        held = replace(template, cells=table, row_numbers=numbers)
    if held is None:
        message = "the file has a header but no rows; send at least one"
        raise InputError("empty_table", f"{message}, and not with curl's -d, which drops line ends")
    table, warnings = held.cells, warnings + rows.warnings()
    if table.num_columns > 1 and not keeps_all:
        is_total, total_warnings = _check_last_row(table, None if is_first else read_again)
        near_end = list(range(1, table.num_rows - 1)[-_SUMMARY_ROWS:])
        positions = [0, *near_end] if is_first else near_end
        warnings += _stray_total_warnings(table, positions) + total_warnings
        table = table[:-1] if is_total else table
    warnings += layout.skipped_lines("footer", "below the table", footer, "a row needs every cell")
    numbers = None if held.row_numbers is None else held.row_numbers[: table.num_rows]
    yield replace(held, cells=table, warnings=warnings, row_numbers=numbers)


class _DataRows:
    """Names the columns of a stream of grids, and drops the lines that are not data."""

    def __init__(self, header: RawRow | None, *, keeps_all: bool) -> None:
        self._header, self._keeps_all = header, keeps_all
        self._warnings: list[WarningItem] = []
        self._left_out: dict[_Reason, tuple[int, list[int]]] = {}
        """For each reason, the number of dropped lines and the first few row numbers."""
        self._kept: dict[int, str] | None = None

    def of(self, grids: Iterator[Grid]) -> Iterator[tuple[pa.Table, Integers | None]]:
        """Each grid's data rows, with their row numbers if earlier lines were dropped."""
        n_lines = n_rows = 0
        for columns, warnings in grids:
            self._warnings += warnings
            table, numbers = self._named(columns), np.arange(len(columns[0])) + n_lines + 1
            # In a one-column table, a blank line is a missing value.
            if table.num_columns > 1 and table.num_rows and not self._keeps_all:
                is_kept = self._data_row_mask(table, n_lines)
                if not is_kept.all():
                    table, numbers = table.filter(is_kept), numbers[is_kept]
            n_lines, n_rows = n_lines + len(columns[0]), n_rows + table.num_rows
            if table.num_rows:
                yield table, numbers if numbers[-1] != n_rows else None

    def warnings(self) -> list[WarningItem]:
        found = []
        for (code, what), (count, rows) in self._left_out.items():
            listed = quote_some(rows, _MAX_LISTED)
            listed += f" and {count - len(rows):,} more" if count > len(rows) else ""
            found.append(warn(code, f"left out {counted(count, 'row')} {what}: row {listed}"))
        return self._warnings + found

    def _named(self, columns: list[pa.ChunkedArray]) -> pa.Table:
        """The grid under its names, without the columns that have no name and no values."""
        if self._kept is None:
            self._kept = self._choose_columns(columns)
        for position, cells in enumerate(columns):
            if position not in self._kept and _has_values(cells):
                raise InputError(
                    "ragged_row",
                    f"column {position + 1} has no name, and values only far down the file; "
                    "name it in the header, or remove it",
                )
        return pa.table({name: columns[position] for position, name in self._kept.items()})

    def _choose_columns(self, columns: list[pa.ChunkedArray]) -> dict[int, str]:
        header, kept = self._header, dict[str, int]()
        for position, name in enumerate(layout.column_names(header, len(columns))):
            if not (header and header.cells[position].strip(_PADDING).strip()):
                if not _has_values(columns[position]) and (
                    header or position in (0, len(columns) - 1)
                ):
                    continue
                if header:
                    message = (
                        f"column {position + 1} has no name in the header, so it is called {name!r}"
                    )
                    self._warnings.append(warn("unnamed_column", message, name))
            if name in kept and header:
                raise InputError(
                    "duplicate_column",
                    f"line {header.line} names both column {kept[name] + 1} and column "
                    f"{position + 1} {name!r}; rename one, or set `header_row` to the header's "
                    "line, or to 0 if the file has none",
                )
            kept[name] = position
        return {position: name for name, position in kept.items()}

    def _data_row_mask(self, table: pa.Table, n_lines: int) -> Bools:
        is_kept, units = np.ones(table.num_rows, bool), [] if n_lines else _units(table)
        kinds: dict[_Reason, Integers] = {
            ("units_row", f"of units, {quote_some(units)}"): np.arange(1 if units else 0)
        }
        for kind, rows in (kinds | _non_data_rows(table)).items():
            if len(rows):
                count, first = self._left_out.get(kind, (0, []))
                first += (rows[: _MAX_LISTED - len(first)] + n_lines + 1).tolist()
                self._left_out[kind], is_kept[rows] = (count + len(rows), first), False
        return is_kept


def _check_last_row(
    table: pa.Table, read_again: _ReadChunks | None
) -> tuple[bool, list[WarningItem]]:
    """Whether the last row is a total to drop, with a warning if it is or may be one.

    `table` is the last chunk. `read_again` yields all the chunks, and is None if there is only one.
    """
    if table.num_rows < _MIN_ROWS:
        return False, []
    last = [(cells, top_texts(cells[-1:], 1)[0]) for cells in table.columns]
    names = zip(table.column_names, last, strict=True)
    numeric, sums = [name for name, (_, text) in names if is_number(text)], _Sums(table, read_again)
    missing = [(cells, text) for cells, text in last if text.lower() in MISSING_VALUE_MARKERS]
    label = next(
        (text for c, text in last if _TOTAL_LABEL.fullmatch(text) and _is_new(c, text)), None
    )
    if label:
        if any(map(sums.adds_up, numeric)):
            return True, [_dropped_total_warning(f"the last row, {quote(label)},")]
        return False, [
            _possible_total_warning(f"says {quote(label)} but does not add up the others")
        ]
    if len(numeric) + len(missing) < len(last):
        return False, []
    adds_up = partial(sums.adds_up, min_terms=_MIN_TERMS_WITHOUT_LABEL)
    if any(_is_new(cells, text) for cells, text in missing):  # An empty cell may replace the label.
        n_sums = sum(map(adds_up, numeric))
        is_total = n_sums > 1 or n_sums == len(numeric) == 1
    else:
        n_sums, is_total = 0, len(numeric) > 1 and all(map(adds_up, numeric))
    if is_total:
        return True, [_dropped_total_warning("the last row,")]
    if n_sums:
        return False, [_possible_total_warning("adds up one column but not the others")]
    return False, []


def _stray_total_warnings(table: pa.Table, rows: list[int]) -> list[WarningItem]:
    """Warn if one of `rows` is labelled as a total. Only a table's last row is ever dropped."""
    for row in rows if table.num_rows >= _MIN_ROWS and table.num_columns > 1 else ():
        for cells in table.columns[:2]:
            (text,) = top_texts(cells[row:], 1)
            if (
                _TOTAL_LABEL.fullmatch(text)
                and pc.sum(pc.equal(cell_texts(cells), text)).as_py() == 1
            ):
                return [_possible_total_warning("is not the last", f"the row {quote(text)}")]
    return []


def _dropped_total_warning(row: str) -> WarningItem:
    return warn("totals_row", f"left out {row} which adds up the rows above it")


def _possible_total_warning(reason: str, row: str = "the last row") -> WarningItem:
    message = f"{row} {reason}, so it was kept; remove it if it is not data"
    return warn("possible_totals_row", message)


def _is_new(cells: pa.ChunkedArray, text: str) -> bool:
    """Whether no cell above the last has this text."""
    if text in top_texts(cells[:-1], _SAMPLE_ROWS):
        return False
    return not pc.any(pc.equal(pc.fill_null(cell_texts(cells[:-1]), ""), text)).as_py()


class _Sums:
    """Checks whether a column ends in its own sum. Rereads a long file only if that is likely."""

    def __init__(self, last_chunk: pa.Table, read_again: _ReadChunks | None) -> None:
        self._table, self._read_again = last_chunk, read_again

    def adds_up(self, name: str, min_terms: int = 0) -> bool:
        cells = self._table[name]
        top, last = top_texts(cells[:-1], _SAMPLE_ROWS), top_texts(cells[-1:], 1)[0]
        for mark in marks_proven([*top, last]) or OTHER_MARK:
            total = parse_number(last, mark)
            sample = [number for text in top if (number := parse_number(text, mark))]
            if not total or len(set(sample)) < min_terms:
                continue
            sample_exceeds_total = min(sample, default=0) > 0 and sum(sample) > 2 * abs(total)
            stands_out = abs(total) > 2 * max(map(abs, sample), default=0)
            if sample_exceeds_total or (self._read_again and not stands_out):
                continue
            chunks = self._read_again() if self._read_again else [self._table]
            above = sum(_sum(chunk[name], mark) for chunk in chunks) - total
            if math.isclose(above, total, rel_tol=_TOLERANCE):
                return True
        return False


def _sum(cells: pa.ChunkedArray, mark: DecimalMark) -> float:
    numbers, _ = convert_readable(cells, Column(name="", type="number", decimal=mark))
    return float(pc.sum(numbers, min_count=0).as_py())


def _has_values(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.not_equal(pc.ascii_trim(cell_texts(cells), _PADDING), "")).as_py())


def _non_data_rows(table: pa.Table) -> dict[_Reason, Integers]:
    """The positions of blank lines, dashed lines and repeated headers."""
    names = table.column_names
    # Concatenated files keep their byte-order marks.
    headings = [[name, f"\ufeff{name}", f'\ufeff"{name}"'] for name in names]
    suspects = _rows_of(table, [["", *_DASHES, *heading] for heading in headings])
    if not len(suspects):
        return {}
    shortlist = table.take(suspects)
    blank = suspects[_rows_of(shortlist, [[""]] * len(names))]
    dashed = np.setdiff1d(suspects[_rows_of(shortlist, [["", *_DASHES]] * len(names))], blank)
    if len(dashed) and any(pc.any(pc.equal(cell_texts(c), "+")).as_py() for c in table.columns):
        dashed = dashed[:0]  # In a table that contains +, a dash is a value.
    return {
        ("blank_rows", "with only empty cells"): blank,
        ("dashed_rows", "with only dashes"): dashed,
        ("repeated_header", "repeating the header"): suspects[_rows_of(shortlist, headings)],
    }


def _rows_of(table: pa.Table, spellings: Sequence[Sequence[str]]) -> Integers:
    """The rows in which every cell is one of its column's `spellings`."""
    rows = None
    for cells, allowed in zip(table.columns, spellings, strict=True):
        texts = cell_texts(cells if rows is None else cells.take(rows))
        found = np.flatnonzero(isin(texts, allowed))
        rows = found if rows is None else rows[found]
        if not len(rows):
            break
    assert rows is not None
    return rows


def _units(table: pa.Table) -> list[str]:
    """The units in the first row, if it is a row of units above numeric columns."""
    units, has_strings = [], False
    for cells in table.columns:
        first, *below = top_texts(cells, _ROWS_UNDER_UNITS)
        if first.lower() in MISSING_VALUE_MARKERS:
            continue
        values = [text for text in below if text.lower() not in MISSING_VALUE_MARKERS]
        is_above_numbers = bool(values) and all(map(is_number, values))
        if is_number(first) or first in below:
            return []
        if is_above_numbers and UNIT_CELL.fullmatch(first):
            units.append(first)
        elif not UNIT_CELL.fullmatch(first):
            has_strings = True
    return units if len(units) > has_strings else []
