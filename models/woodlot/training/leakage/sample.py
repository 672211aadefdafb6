"""A bounded sample of a table's rows, on which keys, entities and time columns are detected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.schema import Table
from woodlot.schema.columns import Column
from woodlot.schema.parsing import as_floats, parse_column
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import LabelledRows, input_columns
from woodlot.training.sources import TableSource

MIN_SAMPLE_ROWS = 4_000
_MAX_ROWS = 200_000
_MAX_CELLS = 4_000_000
_N_RUNS = 20
_MAX_CLASSES = 10
_MAX_DISORDER = 0.01
_PRIOR_EXPOSURE = 0.25
"""As a fraction of the median exposure."""


@dataclass(frozen=True, eq=False)
class SampledColumn:
    """One column of a `TableSample`."""

    spec: Column
    cells: pa.ChunkedArray

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def holds_integers(self) -> bool:
        return self.spec.type == "number" and self.spec.whole

    @cached_property
    def values(self) -> Floats:
        """The cells as floats: NaN if missing, seconds for a date, and a code for each string."""
        if not self.spec.holds_strings:
            return as_floats(parse_column(self.cells, self.spec.for_typed_values()))
        return as_floats(pc.index_in(self.cells, pc.unique(self.cells), skip_nulls=True))

    @property
    def present(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @property
    def missing_fraction(self) -> float:
        return float(self.cells.null_count / len(self.cells))

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the file is sorted by this column, ascending or descending."""
        return is_monotonic(self.present)


@dataclass(frozen=True, eq=False)
class TableSample:
    """Sampled rows in the file's order, with all columns but the target and per-row inputs."""

    table: Table
    targets: Array
    """Amounts or rates, or class indices by falling frequency with the rarest classes merged."""
    n_classes: int
    has_all_rows: bool
    totals: Floats | None = None
    """With an exposure, the target column itself."""

    @classmethod
    def of(
        cls,
        source: TableSource,
        labelled: LabelledRows,
        request: TrainingRequest,
        only: set[str] | None = None,
    ) -> Self:
        """`only` limits the columns that are read. It does not change which rows are sampled."""
        excluded = {request.target, request.exposure, *input_columns(dict(request)).values()}
        names = [column.name for column in source.header.columns if column.name not in excluded]
        size = int(np.clip(_MAX_CELLS // len(names), MIN_SAMPLE_ROWS, _MAX_ROWS))
        rows = _evenly_spaced_runs(labelled.data.n_rows, size)
        if only is not None:
            names = [name for name in names if name in only]
        table = source.take(names, labelled.positions[rows]) if names else source.header.select([])
        table = table.as_learnt()
        targets, has_all_rows = labelled.data.targets[rows], len(rows) == labelled.data.n_rows
        if (exposures := labelled.data.exposures) is not None:
            return cls(table, _smoothed_rates(targets, exposures[rows]), 0, has_all_rows, targets)
        if not labelled.data.n_classes:
            return cls(table, targets.astype(np.float64), 0, has_all_rows)
        targets = targets.astype(np.int64)
        ranks = np.argsort(np.argsort(-np.bincount(targets), kind="stable"))
        targets = ranks.clip(max=_MAX_CLASSES - 1)[targets]
        return cls(table, targets, int(targets.max()) + 1, has_all_rows)

    @property
    def n_rows(self) -> int:
        return len(self.targets)

    def may_have_missing(self, column: SampledColumn) -> bool:
        return column.missing_fraction > 0 or not self.has_all_rows

    @cached_property
    def columns(self) -> dict[str, SampledColumn]:
        pairs = zip(self.table.columns, self.table.data.columns, strict=True)
        return {spec.name: SampledColumn(spec, cells) for spec, cells in pairs}

    @cached_property
    def outputs(self) -> Floats:
        """What a perfect model would predict: one-hot classes, or one column of values."""
        return np.eye(self.n_classes)[self.targets] if self.n_classes else self.targets[:, None]


def is_monotonic(values: Array) -> bool:
    """Whether the values are sorted, apart from a few such as late entries."""
    ranks = rankdata(values)
    in_order = np.sort(ranks)
    misplaced = min(np.abs(ranks - order).sum() for order in (in_order, in_order[::-1]))
    return bool(misplaced < _MAX_DISORDER * np.abs(in_order - in_order[::-1]).sum())


def _smoothed_rates(totals: Floats, exposures: Floats) -> Floats:
    """Each row's rate, shrunk towards the mean rate where its exposure is small.

    An entity's totals are alike merely because its size is. Raw rates would let one claim in a few
    days outweigh all other rows, because the leakage tests have no weights.
    """
    prior = _PRIOR_EXPOSURE * np.median(exposures)
    rates: Floats = (totals + prior * totals.sum() / exposures.sum()) / (exposures + prior)
    return rates


def _evenly_spaced_runs(n_rows: int, size: int) -> Integers:
    """Sample runs of consecutive rows, because an entity's rows are often adjacent in a file."""
    if n_rows <= size:
        return np.arange(n_rows)
    length = size // _N_RUNS
    starts = np.linspace(0, n_rows - length, _N_RUNS).astype(np.int64)
    return (starts[:, None] + np.arange(length)).ravel()
