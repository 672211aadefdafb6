"""The `approx` method: before each tree, bins are chosen again as hessian-weighted quantiles.

Rows that the model is unsure of have large hessians, so the candidates gather where they are.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import BinMapper, Sketch, quantile_bins
from woodlot.trees.boosting.gradients import Totals
from woodlot.trees.boosting.held_out import HeldOut
from woodlot.trees.boosting.hist import HistogramGrower
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.state import Rules, Units
from woodlot.trees.sparse_binning import to_any_bins, to_sorted_csc

_BLOCK_ROWS = 2**16
_STEPS_PER_BIN = 8


class _SortedColumn(NamedTuple):
    """A column's values, sorted once within fixed blocks."""

    blocks: list[tuple[Integers, Array]]
    """Rows and their values, without the missing ones."""
    stored_rows: Integers | None
    """In a sparse table with absent entries; all other rows are zero."""

    @classmethod
    def of(cls, rows: Integers, values: Array, n_rows: int) -> "_SortedColumn":
        blocks: list[tuple[Integers, Array]] = []
        for block in spans(len(rows), _BLOCK_ROWS):
            order = values[block].argsort(kind="stable")[: (~np.isnan(values[block])).sum()]
            blocks.append((rows[block][order].astype(np.uint32), values[block][order]))
        return cls(blocks, rows if len(rows) < n_rows else None)

    def sketch(self, weights: Floats, total_weight: float, n_steps: int) -> Sketch:
        sketches = [
            Sketch.of_sorted(values.astype(np.float64), weights[rows]).pruned(n_steps)
            for rows, values in self.blocks
        ]
        if self.stored_rows is not None:
            zero_weight = max(total_weight - weights[self.stored_rows].sum(), 1.0)
            sketches.append(Sketch(np.zeros(1), np.array([zero_weight])))
        return Sketch.merged(sketches)


class ApproxGrower(HistogramGrower[MemoryRows]):
    def __init__(
        self,
        rows: MemoryRows,
        held_out: HeldOut,
        rules: Rules,
        n_threads: int,
        max_bins: int,
        held_values: Array,
    ) -> None:
        super().__init__(rows, held_out, rules, n_threads)
        self._max_bins, self._held_values = max_bins, held_values
        bin_mapper, table, n_rows = rows.bin_mapper, rows.features.values, rows.features.n_rows
        self._bins = [
            (bin_mapper.lowest[start + 1 : stop], bin_mapper.highest[start + 1 : stop])
            for start, stop in zip(bin_mapper.starts, bin_mapper.starts[1:], strict=False)
        ]
        columns = to_sorted_csc(table) if sparse.issparse(table) else None
        self._columns = {}
        for feature, (lowest, highest) in enumerate(self._bins):
            if np.array_equal(lowest, highest):
                continue  # It has a bin for each value or category already.
            if columns is None:
                entries = np.arange(n_rows), table[:, bin_mapper.sources[feature]]
            else:
                stored = slice(columns.indptr[feature], columns.indptr[feature + 1])
                entries = columns.indices[stored], columns.data[stored]
            self._columns[feature] = _SortedColumn.of(*entries, n_rows)
        self._hessians = np.empty(0)

    def _start_tree(self) -> tuple[Units, Totals]:
        started = super()._start_tree()
        hessians = self._rows.hessians().astype(np.float64)
        if self._columns and not np.array_equal(hessians, self._hessians):
            self._hessians = hessians
            self._choose_bins(float(hessians.sum()))
        return started

    def _choose_bins(self, total_weight: float) -> None:
        def choose(feature: int) -> None:
            n_steps = _STEPS_PER_BIN * self._max_bins
            sketch = self._columns[feature].sketch(self._hessians, total_weight, n_steps)
            self._bins[feature] = quantile_bins(*sketch, self._max_bins)

        rows = self._rows
        run_all(choose, list(self._columns), rows.n_shards)
        bin_mapper = BinMapper.of_bins(
            self._bins, rows.bin_mapper.is_categorical, rows.bin_mapper.sources
        )
        rows.recode(bin_mapper, to_any_bins(bin_mapper, rows.features.values, self._n_threads))
        if self._held_values.shape[0]:
            held_codes = to_any_bins(bin_mapper, self._held_values, self._n_threads)
            self._held_out = self._held_out._replace(codes=held_codes)
        self._read_bin_mapper()
