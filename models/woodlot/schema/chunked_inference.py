"""Types a table of any length, with one part of it in memory at a time.

The first part suggests each column's rules, and the others are converted by them. Meanwhile a
bounded sample of each column grows, with every cell that did not fit. If the whole
sample calls for other rules than were used, the file is read again.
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
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.runtime.threads import run_all
from woodlot.schema.cells import MIXED, DistinctCells, is_text, python_cells
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.conventions import Conventions
from woodlot.schema.identifiers import (
    judge,
    may_hold_codes,
    sentinel_warnings,
    serial_date_warnings,
)
from woodlot.schema.inference import Inferred, infer_column
from woodlot.schema.options import ColumnType, ReadOptions
from woodlot.schema.parsing import Shapes, cast_plain, narrowed, parse_cells
from woodlot.schema.profiles import ColumnProfile, ColumnStatistics, SpillFile, profile_of
from woodlot.schema.tables import RawTable, Table, match_names, unknown_column

Result = TypeVar("Result")

_TRIAL_ROWS = 1000
_MOST_WHOLE_CELLS = 1000
"""A part with more different cells is represented by a few of each shape."""
_SPACED_CELLS = 200
_ENOUGH_WORDS = 200
_MOST_SAMPLED_CELLS = 2500
_CELLS_WORTH_THREADS = 200_000
_NO_BEARING_ON_VALUES = {"has_thousands_marks", "label_spellings"}


def infer_table(raw: RawTable, options: ReadOptions) -> Table:
    """A table that is in memory."""
    parts, _ = infer_chunks(lambda: [raw], options, list)
    return replace(parts[-1], data=parts[0].data)


def infer_chunks(
    read: Callable[[], Iterable[RawTable]],
    options: ReadOptions,
    consume: Callable[[Iterator[Table]], Result],
    n_threads: int = 1,
) -> tuple[Result, list[ColumnProfile]]:
    """`consume` gets the typed parts, and then one without rows that has the rules and warnings.

    It may be called again, and must then start afresh.
    """
    typing = _TableTyping(options, n_threads)
    with typing.scratch:
        while True:
            result = consume(typing.read(read()))
            if typing.profiles:
                return result, typing.profiles


class _TableTyping:
    def __init__(self, options: ReadOptions, n_threads: int) -> None:
        self._options, self._n_threads = options, n_threads
        self._columns: list[_ColumnTyping] = []
        self.scratch = SpillFile()
        self.profiles: list[ColumnProfile] = []
        """Empty until the file has been read by its final rules."""

    def read(self, parts: Iterable[RawTable]) -> Iterator[Table]:
        warnings: list[WarningItem] = []
        for part in parts:
            self._columns = self._columns or self._start(part)
            names, cells = part.cells.column_names, part.cells.columns
            if part.first_row == 0:
                is_long = part.cells.num_rows * len(names) > _CELLS_WORTH_THREADS
                n_threads = self._n_threads if is_long else 1
                for column in self._columns:
                    column.restart(self.scratch)
            tasks = [(*pair, part.first_row) for pair in zip(self._columns, cells, strict=True)]
            values = run_all(lambda task: _ColumnTyping.read(*task), tasks, n_threads)
            warnings += part.warnings
            if not any(column.has_changed for column in self._columns):
                data = pa.table(values, names)
                yield Table(data, [column.inferred.column for column in self._columns])
        run_all(_ColumnTyping.end_file, self._columns, n_threads)
        if not any(column.has_changed for column in self._columns):
            finished = run_all(_ColumnTyping.finish, self._columns, n_threads)
            rules, found = zip(*finished, strict=True)
            counts = [column.statistics for column in self._columns]
            each = list(zip(rules, data.schema.types, counts, strict=True))
            self.profiles = run_all(lambda task: profile_of(*task), each, n_threads)
            yield Table(data[:0], list(rules), [*warnings, *chain(*found)])

    def _start(self, first: RawTable) -> list["_ColumnTyping"]:
        names, types = first.cells.column_names, self._options.types or {}
        spelled = match_names(types, names)
        for name in types.keys() - spelled.keys():
            raise unknown_column(name, names)
        given = {spelled[name]: kind for name, kind in types.items()}
        conventions = Conventions(replace(first, options=self._options))
        return [_ColumnTyping(name, conventions, given.get(name)) for name in names]


class _ColumnTyping:
    inferred: Inferred
    statistics: ColumnStatistics
    has_changed: bool
    """Whether earlier parts were converted by other rules than the present ones."""

    def __init__(self, name: str, conventions: Conventions, given: ColumnType | None) -> None:
        self._name, self._conventions, self._given = name, conventions, given
        self._sample: DistinctCells | None = None
        self._is_sampling, self._has_news = True, False

    def restart(self, scratch: SpillFile) -> None:
        self.statistics, self.has_changed = ColumnStatistics(scratch), False

    def read(self, cells: pa.ChunkedArray, first_row: int) -> pa.ChunkedArray:
        distinct = DistinctCells.of(cells) if _repeats_often(cells) else None
        different, counts = (distinct.values, distinct.counts) if distinct else (cells, None)
        values = None if self._sample is None else self._cast(different)
        if self._is_sampling and not self._is_surely_words:
            # A date that needs other rules is unreadable, and joins the sample that way.
            is_plain = values is not None or (
                first_row > 0 and self.inferred.column.type == "datetime"
            )
            self._add_to_sample(*_representatives(different, counts, is_plain=is_plain))
            self._shrink_sample()
        if first_row == 0 and self._is_sampling:
            self._infer()
            values = self._cast(different)
        while True:
            if values is None:
                values, misfits = parse_cells(different, self.inferred.column)
            else:
                misfits = np.zeros(len(values), bool)
            stored = narrowed(values) if self.inferred.column.whole else values
            if self.inferred.column.whole and stored.type == values.type:
                misfits |= _is_not_whole(values)
            if not misfits.any():
                break
            self._learn_from(different, misfits, distinct, first_row)
            values = None
        if not self.has_changed:
            self.statistics.add(stored, counts)
        return stored.take(distinct.index_of_row) if distinct else stored

    def end_file(self) -> None:
        self._is_sampling = False
        if self._has_news:
            self.has_changed |= self._infer()

    def finish(self) -> tuple[Column, list[WarningItem]]:
        """The rules and warnings that only the statistics of the whole column can settle."""
        column, warnings, found = self.inferred.column, self.inferred.warnings, self.statistics
        if column.unit == "%" and len(found.ends):
            column.largest = float(np.abs(found.ends[np.isfinite(found.ends)]).max(initial=0))
        if column.type == "number" and not self._given:
            warnings += serial_date_warnings(self._name, found)
            warnings += sentinel_warnings(self._name, found)
        if column.type == "category" and not self._given:
            warnings += judge(column, found, self.inferred.digit_code)
        is_told = self._conventions.options.missing is not None
        return column, [
            each for each in warnings if not (is_told and each["code"] == "na_category")
        ]

    @property
    def _is_surely_words(self) -> bool:
        if self._sample is None or len(self._sample.values) <= _ENOUGH_WORDS:
            return False
        return self.inferred.column.holds_strings and self.inferred.digit_code is None

    def _cast(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Plain values, unless they show something that the sample must not miss."""
        column = self.inferred.column
        values = cast_plain(cells, column)
        is_number = values is not None and column.type == "number"
        return None if is_number and may_hold_codes(cells, values) else values

    def _add_to_sample(self, cells: pa.ChunkedArray, counts: Integers) -> None:
        sample, self._has_news = self._sample, True
        self._sample = (
            sample.merged_with(cells, counts) if sample else DistinctCells.of(cells, counts)
        )

    def _shrink_sample(self) -> None:
        assert self._sample is not None
        if len(self._sample.values) > _MOST_SAMPLED_CELLS:
            fewer = _representatives(self._sample.values, self._sample.counts, is_plain=False)
            self._sample = DistinctCells.of(*fewer)

    def _infer(self) -> bool:
        """Whether the rules now give other values."""
        assert self._sample is not None
        before = getattr(self, "inferred", None)
        self.inferred = infer_column(self._name, self._sample, self._conventions, self._given)
        self._has_news = False
        return before is not None and _bearing(before.column) != _bearing(self.inferred.column)

    def _learn_from(
        self, cells: pa.ChunkedArray, misfits: Bools, distinct: DistinctCells | None, first_row: int
    ) -> None:
        """Find rules that also fit these cells, or refuse the first if `types` rules that out."""
        assert self._sample is not None
        found = DistinctCells.of(
            cells.filter(misfits), distinct.counts[misfits] if distinct else None
        )
        is_new = ~np.isin(found.texts.to_numpy(), self._sample.texts.drop_null().to_numpy())
        new = np.flatnonzero(is_new)[:_SPACED_CELLS]
        if len(new):
            self._add_to_sample(found.values.take(new), found.counts[new])
        has_changed = self._infer()
        self.has_changed |= has_changed and first_row > 0
        if not has_changed and (self._given or not len(new)):
            at = int(misfits.argmax())
            row = first_row + (distinct.first_row(at) if distinct else at)
            error = CellParser(self.inferred.column).refusal(python_cells(cells[at:][:1])[0], row)
            raise InputError(
                error.code, f"{error.message}, list it in `missing`, or change `types`"
            )


def _bearing(column: Column) -> dict[str, Any]:
    return column.model_dump(exclude=_NO_BEARING_ON_VALUES)


def _spaced(n_rows: int, count: int) -> Integers:
    """Rows from all over a part. Even steps could keep time with a cycle in the file."""
    if n_rows <= count:
        return np.arange(n_rows)
    return np.unique(np.append(0, np.random.default_rng(0).integers(n_rows, size=count)))


def _repeats_often(cells: pa.ChunkedArray) -> bool:
    """Then it pays to work on the different cells only."""
    if len(cells) <= _TRIAL_ROWS or cells.type == MIXED:
        return True
    if not is_text(cells):  # Typed values need no parsing.
        return False
    trial = cells[len(cells) // 2 :][:_TRIAL_ROWS]
    return bool(pc.count_distinct(trial).as_py() < 0.9 * (len(trial) - trial.null_count))


def _representatives(
    cells: pa.ChunkedArray, counts: Integers | None, *, is_plain: bool
) -> tuple[pa.ChunkedArray, Integers]:
    """Some of a part's cells, each with the number of rows that it stands for."""
    counts = np.ones(len(cells), np.int64) if counts is None else counts
    if len(cells) <= _MOST_WHOLE_CELLS:
        return cells, counts
    rows = _spaced(len(cells), _SPACED_CELLS)
    if is_plain or not (is_text(cells) or cells.type == MIXED):
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            rows = np.append(rows, [max(0, pc.index(cells, end).as_py()) for end in _ends(cells)])
        return cells.take(rows), np.full(len(rows), counts.sum() // len(rows))
    shapes = Shapes.of(cells.cast(pa.string()).combine_chunks()).distinct
    # Shapes are numbered in the order in which they first appear.
    newest = np.maximum.accumulate(shapes.index_of_row)
    firsts = newest.searchsorted(np.arange(min(len(shapes.values), _MOST_WHOLE_CELLS)))
    of_shapes = np.bincount(shapes.index_of_row, counts)[: len(firsts)].astype(np.int64)
    return cells.take(np.append(firsts, rows)), np.append(of_shapes, np.zeros(len(rows), np.int64))


def _ends(numbers: pa.ChunkedArray) -> list[pa.Scalar]:
    return list(pc.min_max(numbers).values())


def _is_not_whole(values: pa.ChunkedArray) -> Bools:
    if pa.types.is_timestamp(values.type):
        differs = pc.not_equal(pc.floor_temporal(values, unit="day"), values)
    else:
        differs = pc.or_(
            pc.not_equal(pc.floor(values), values), pc.greater(pc.abs(values), 2.0**53)
        )
    return np.asarray(pc.fill_null(differs, False).to_numpy())
