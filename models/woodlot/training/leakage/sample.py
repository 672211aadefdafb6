"""Enough of a table's rows to judge its structure, whatever its size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.schema import Table, Target
from woodlot.schema.columns import Column
from woodlot.schema.parsing import as_floats, parse_column
from woodlot.training.rows import LoadedTable, StreamedTable, UsableRows

_FEWEST_ROWS, _MOST_ROWS = 4_000, 200_000
_MOST_CELLS = 4_000_000
_RUNS = 20
_MOST_CLASSES = 10
_MOST_MISPLACED = 0.01


@dataclass(frozen=True, eq=False)
class SampledColumn:
    rules: Column
    cells: pa.ChunkedArray

    @property
    def name(self) -> str:
        return self.rules.name

    @property
    def holds_whole_numbers(self) -> bool:
        return self.rules.type == "number" and self.rules.whole

    @cached_property
    def values(self) -> Floats:
        """NaN for a missing value, seconds for a date, and an arbitrary number for each word."""
        if not self.rules.holds_strings:
            return as_floats(parse_column(self.cells, self.rules.for_typed_values()))
        return as_floats(pc.index_in(self.cells, pc.unique(self.cells), skip_nulls=True))

    @property
    def present(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @property
    def missing_fraction(self) -> float:
        return float(self.cells.null_count / len(self.cells))

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the file is in this column's order, rising or falling."""
        return is_monotonic(self.present)


@dataclass(frozen=True, eq=False)
class TableSample:
    """Rows in the file's order, with every column that could say how they are related."""

    table: Table
    targets: Array
    """Class indices with the rarest of many classes merged, or values."""
    n_classes: int
    has_all_rows: bool

    @classmethod
    def of(
        cls,
        source: LoadedTable | StreamedTable,
        usable: UsableRows,
        target: Target,
        weight: str | None,
    ) -> Self:
        names = [
            each.name for each in source.header.columns if each.name not in (target.name, weight)
        ]
        size = int(np.clip(_MOST_CELLS // len(names), _FEWEST_ROWS, _MOST_ROWS))
        rows = _spread_runs(len(usable.positions), size)
        table = source.take(names, usable.positions[rows]).with_case_merged()
        targets, has_all_rows = usable.targets[rows], len(rows) == len(usable.positions)
        if not target.classes:
            return cls(table, targets.astype(np.float64), 0, has_all_rows)
        targets = targets.astype(np.int64)
        ranks = np.argsort(np.argsort(-np.bincount(targets), kind="stable"))
        targets = ranks.clip(max=_MOST_CLASSES - 1)[targets]
        return cls(table, targets, int(targets.max()) + 1, has_all_rows)

    @property
    def n_rows(self) -> int:
        return len(self.targets)

    def may_have_missing(self, column: SampledColumn) -> bool:
        return column.missing_fraction > 0 or not self.has_all_rows

    @cached_property
    def columns(self) -> dict[str, SampledColumn]:
        pairs = zip(self.table.columns, self.table.data.columns, strict=True)
        return {rules.name: SampledColumn(rules, cells) for rules, cells in pairs}

    @cached_property
    def outputs(self) -> Floats:
        """What a perfect model would predict: one-hot classes, or one column of values."""
        return np.eye(self.n_classes)[self.targets] if self.n_classes else self.targets[:, None]


def is_monotonic(values: Array) -> bool:
    """A few values may be out of place, as late entries are."""
    ranks = rankdata(values)
    in_order = np.sort(ranks)
    misplaced = min(np.abs(ranks - order).sum() for order in (in_order, in_order[::-1]))
    return bool(misplaced < _MOST_MISPLACED * np.abs(in_order - in_order[::-1]).sum())


def _spread_runs(n_rows: int, size: int) -> Integers:
    """Runs of neighbouring rows, since an entity's rows often stand together."""
    if n_rows <= size:
        return np.arange(n_rows)
    length = size // _RUNS
    starts = np.linspace(0, n_rows - length, _RUNS).astype(np.int64)
    return (starts[:, None] + np.arange(length)).ravel()
