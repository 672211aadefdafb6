"""Infers a table's column types and converts it, with one chunk in memory at a time.

The first chunk suggests each column's parsing rules, and later chunks are converted by them.
Meanwhile each column collects a bounded sample, including the cells that did not parse. If the full
sample calls for different rules, the file is read again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Bools, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot.runtime.threads import run_all
from woodlot.schema.cells import MIXED, DistinctCells, is_text, python_cells
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.content import with_content
from woodlot.schema.conventions import Conventions
from woodlot.schema.identifiers import (
    finish_string_column,
    may_hold_codes,
    sentinel_warnings,
    serial_date_warnings,
)
from woodlot.schema.inference import InferredColumn, infer_column
from woodlot.schema.options import ColumnType, ReadOptions
from woodlot.schema.orders import with_declared_order
from woodlot.schema.parsing import CellShapes, cast_plain, narrowed, parse_cells
from woodlot.schema.profiles import ColumnProfile, ColumnStatistics, SpillFile, profile_of
from woodlot.schema.tables import RawTable, Table, match_names, unknown_column

Result = TypeVar("Result")

_TRIAL_ROWS = 1000
_MAX_UNSAMPLED_CELLS = 1000
"""A chunk with more distinct cells than this adds only representatives to the sample."""
_RANDOM_CELLS = 200
_MIN_CONCLUSIVE_STRINGS = 200
_MAX_SAMPLE_CELLS = 2500
_MIN_CELLS_FOR_THREADS = 200_000
_FIELDS_NOT_AFFECTING_VALUES = {"has_thousands_marks", "label_spellings"}


def infer_table(raw: RawTable, options: ReadOptions) -> Table:
    """Infer the types of a table that is in memory, and convert it."""
    chunks, _ = infer_chunks(lambda: [raw], options, list)
    return replace(chunks[-1], data=chunks[0].data)


def infer_chunks(
    read: Callable[[], Iterable[RawTable]],
    options: ReadOptions,
    consume: Callable[[Iterator[Table]], Result],
    n_threads: int = 1,
) -> tuple[Result, list[ColumnProfile]]:
    """Infer the types of a table and pass its converted chunks to `consume`.

    The last chunk has no rows, and holds the final rules and warnings. If the rules change, `read`
    and `consume` are called again, and `consume` must discard its earlier output. Returns the last
    result of `consume`, and the columns' profiles.
    """
    inference = _TableInference(options, n_threads)
    with inference.scratch:
        while True:
            result = consume(inference.read(read()))
            if inference.profiles:
                return result, inference.profiles


class _TableInference:
    """The state of inference for a table, which is kept between passes over its file."""

    def __init__(self, options: ReadOptions, n_threads: int) -> None:
        self._options, self._n_threads = options, n_threads
        self._columns: list[_ChunkedColumn] = []
        self.scratch = SpillFile()
        self.profiles: list[ColumnProfile] = []
        """Empty until a pass has used the final rules throughout."""

    def read(self, chunks: Iterable[RawTable]) -> Iterator[Table]:
        warnings: list[WarningItem] = []
        for chunk in chunks:
            self._columns = self._columns or self._start(chunk)
            names, cells = chunk.cells.column_names, chunk.cells.columns
            if chunk.first_row == 0:
                is_long = chunk.cells.num_rows * len(names) > _MIN_CELLS_FOR_THREADS
                n_threads = self._n_threads if is_long else 1
                for column in self._columns:
                    column.restart(self.scratch)
            tasks = [(*pair, chunk.first_row) for pair in zip(self._columns, cells, strict=True)]
            values = run_all(lambda task: _ChunkedColumn.read(*task), tasks, n_threads)
            warnings += chunk.warnings
            if not any(column.has_changed for column in self._columns):
                data = pa.table(values, names)
                yield Table(data, [column.inferred.column for column in self._columns])
        run_all(_ChunkedColumn.end_file, self._columns, n_threads)
        if not any(column.has_changed for column in self._columns):
            finished = run_all(_ChunkedColumn.finish, self._columns, n_threads)
            rules = [with_declared_order(c, chunk.orders.get(c.name, ())) for c, _ in finished]
            found = [column_warnings for _, column_warnings in finished]
            counts = [column.statistics for column in self._columns]
            each = list(zip(rules, data.schema.types, counts, strict=True))
            self.profiles = run_all(lambda task: profile_of(*task), each, n_threads)
            yield Table(data[:0], rules, [*warnings, *chain(*found)])

    def _start(self, first: RawTable) -> list["_ChunkedColumn"]:
        names, types = first.cells.column_names, self._options.types or {}
        spelled = match_names(types, names)
        for name in types.keys() - spelled.keys():
            raise unknown_column(name, names)
        given = {spelled[name]: kind for name, kind in types.items()}
        conventions = Conventions(replace(first, options=self._options))
        return [_ChunkedColumn(name, conventions, given.get(name)) for name in names]


class _ChunkedColumn:
    """The state of inference for one column: its sample, its current rules and its statistics."""

    inferred: InferredColumn
    statistics: ColumnStatistics
    has_changed: bool
    """Whether earlier chunks of this pass were converted by different rules."""

    def __init__(self, name: str, conventions: Conventions, given: ColumnType | None) -> None:
        self._name, self._conventions, self._given = name, conventions, given
        self._sample: DistinctCells | None = None
        self._is_sampling, self._sample_has_grown = True, False

    def restart(self, scratch: SpillFile) -> None:
        self.statistics, self.has_changed = ColumnStatistics(scratch), False

    def read(self, cells: pa.ChunkedArray, first_row: int) -> pa.ChunkedArray:
        """Convert one chunk of the column, and revise the rules if some cells do not parse."""
        distinct = DistinctCells.of(cells) if _repeats_often(cells) else None
        unique, counts = (distinct.values, distinct.counts) if distinct else (cells, None)
        values = None if self._sample is None else self._cast(unique)
        if self._is_sampling and not self._is_surely_strings:
            # A date that needs different rules fails to parse, and is sampled for that reason.
            is_plain = values is not None or (
                first_row > 0 and self.inferred.column.type == "datetime"
            )
            self._add_to_sample(*_representatives(unique, counts, is_plain=is_plain))
            self._shrink_sample()
        if first_row == 0 and self._is_sampling:
            self._infer()
            values = self._cast(unique)
        while True:
            if values is None:
                values, is_unreadable = parse_cells(unique, self.inferred.column)
            else:
                is_unreadable = np.zeros(len(values), bool)
            stored = narrowed(values) if self.inferred.column.whole else values
            if self.inferred.column.whole and stored.type == values.type:
                is_unreadable |= _is_not_whole(values)
            if not is_unreadable.any():
                break
            self._revise_rules(unique, is_unreadable, distinct, first_row)
            values = None
        if not self.has_changed:
            self.statistics.add(stored, counts)
        return stored.take(distinct.index_of_row) if distinct else stored

    def end_file(self) -> None:
        self._is_sampling = False
        if self._sample_has_grown:
            self.has_changed |= self._infer()

    def finish(self) -> tuple[Column, list[WarningItem]]:
        """The final rules and warnings, some of which need the statistics of the whole column."""
        column, warnings, found = self.inferred.column, self.inferred.warnings, self.statistics
        if column.unit == "%" and len(found.extremes):
            column.largest = float(
                np.abs(found.extremes[np.isfinite(found.extremes)]).max(initial=0)
            )
        if column.type == "number" and not self._given:
            warnings += serial_date_warnings(self._name, found)
            warnings += sentinel_warnings(self._name, found)
        if self._given == "category":
            column.content = "categories"
        elif column.type == "text" and not self._given:  # An index, nested values or no values.
            column.content = "identifiers"
        elif column.holds_strings:
            column = with_content(column, found)
        if column.type == "category" and not self._given:
            warnings += finish_string_column(column, found, self.inferred.digit_code)
        has_missing_option = self._conventions.options.missing is not None
        return column, [
            each for each in warnings if not (has_missing_option and each["code"] == "na_category")
        ]

    @property
    def _is_surely_strings(self) -> bool:
        if self._sample is None or len(self._sample.values) <= _MIN_CONCLUSIVE_STRINGS:
            return False
        return self.inferred.column.holds_strings and self.inferred.digit_code is None

    def _cast(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """The values by a fast cast. None if it fails, or would hide codes such as 007."""
        column = self.inferred.column
        values = cast_plain(cells, column)
        is_number = values is not None and column.type == "number"
        return None if is_number and may_hold_codes(cells, values) else values

    def _add_to_sample(self, cells: pa.ChunkedArray, counts: Integers) -> None:
        sample, self._sample_has_grown = self._sample, True
        self._sample = (
            sample.merged_with(cells, counts) if sample else DistinctCells.of(cells, counts)
        )

    def _shrink_sample(self) -> None:
        assert self._sample is not None
        if len(self._sample.values) > _MAX_SAMPLE_CELLS:
            fewer = _representatives(self._sample.values, self._sample.counts, is_plain=False)
            self._sample = DistinctCells.of(*fewer)

    def _infer(self) -> bool:
        """Infer the rules from the sample, and return whether they now give different values."""
        assert self._sample is not None
        before = getattr(self, "inferred", None)
        self.inferred = infer_column(self._name, self._sample, self._conventions, self._given)
        self._sample_has_grown = False
        return before is not None and _value_rules(before.column) != _value_rules(
            self.inferred.column
        )

    def _revise_rules(
        self,
        cells: pa.ChunkedArray,
        is_unreadable: Bools,
        distinct: DistinctCells | None,
        first_row: int,
    ) -> None:
        """Revise the rules to fit the unreadable cells, or raise an error if no rules can."""
        assert self._sample is not None
        found = DistinctCells.of(
            cells.filter(is_unreadable), distinct.counts[is_unreadable] if distinct else None
        )
        is_new = ~np.isin(found.texts.to_numpy(), self._sample.texts.drop_null().to_numpy())
        new = np.flatnonzero(is_new)[:_RANDOM_CELLS]
        if len(new):
            self._add_to_sample(found.values.take(new), found.counts[new])
        has_changed = self._infer()
        self.has_changed |= has_changed and first_row > 0
        if not has_changed and (self._given or not len(new)):
            at = int(is_unreadable.argmax())
            row = first_row + (distinct.first_row(at) if distinct else at)
            error = CellParser(self.inferred.column).error_for(python_cells(cells[at:][:1])[0], row)
            raise InputError(
                error.code, f"{error.message}, list it in `missing`, or change `types`"
            )


def _value_rules(column: Column) -> dict[str, Any]:
    """The rules that affect parsed values."""
    return column.model_dump(exclude=_FIELDS_NOT_AFFECTING_VALUES)


def _random_rows(n_rows: int, count: int) -> Integers:
    """A fixed random sample of row positions. Even steps could alias with a cycle in the file."""
    if n_rows <= count:
        return np.arange(n_rows)
    return np.unique(np.append(0, np.random.default_rng(0).integers(n_rows, size=count)))


def _repeats_often(cells: pa.ChunkedArray) -> bool:
    """Whether cells repeat enough that parsing only the distinct ones is faster."""
    if len(cells) <= _TRIAL_ROWS or cells.type == MIXED:
        return True
    if not is_text(cells):  # Typed values need no parsing.
        return False
    trial = cells[len(cells) // 2 :][:_TRIAL_ROWS]
    return bool(pc.count_distinct(trial).as_py() < 0.9 * (len(trial) - trial.null_count))


def _representatives(
    cells: pa.ChunkedArray, counts: Integers | None, *, is_plain: bool
) -> tuple[pa.ChunkedArray, Integers]:
    """A sample of a chunk's cells, with the number of rows that each represents."""
    counts = np.ones(len(cells), np.int64) if counts is None else counts
    if len(cells) <= _MAX_UNSAMPLED_CELLS:
        return cells, counts
    rows = _random_rows(len(cells), _RANDOM_CELLS)
    if is_plain or not (is_text(cells) or cells.type == MIXED):
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            rows = np.append(
                rows, [max(0, pc.index(cells, end).as_py()) for end in _min_and_max(cells)]
            )
        return cells.take(rows), np.full(len(rows), counts.sum() // len(rows))
    shapes = CellShapes.of(cells.cast(pa.string()).combine_chunks()).distinct
    # Shapes are numbered in the order in which they first appear.
    newest = np.maximum.accumulate(shapes.index_of_row)
    firsts = newest.searchsorted(np.arange(min(len(shapes.values), _MAX_UNSAMPLED_CELLS)))
    of_shapes = np.bincount(shapes.index_of_row, counts)[: len(firsts)].astype(np.int64)
    return cells.take(np.append(firsts, rows)), np.append(of_shapes, np.zeros(len(rows), np.int64))


def _min_and_max(numbers: pa.ChunkedArray) -> list[pa.Scalar]:
    return list(pc.min_max(numbers).values())


def _is_not_whole(values: pa.ChunkedArray) -> Bools:
    if pa.types.is_timestamp(values.type):
        differs = pc.not_equal(pc.floor_temporal(values, unit="day"), values)
    else:
        differs = pc.or_(
            pc.not_equal(pc.floor(values), values), pc.greater(pc.abs(values), 2.0**53)
        )
    return np.asarray(pc.fill_null(differs, False).to_numpy())
