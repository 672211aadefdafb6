"""The values of `tree_method`. They differ only in where a node's sums by bin come from.

- `hist` bins the features once. It builds the histogram of the smaller child of each split, and
  gets the larger child's by histogram subtraction.
- `approx` is `hist` with new bins before each tree, at hessian-weighted quantiles. Rows that the
  model is unsure of have large hessians, so the candidate splits gather around them.
- `exact` has a bin for every distinct value, so a full histogram would be as large as the table.
  It sums a node's rows one feature at a time, and scans only the bins that occur.
"""

import queue
from typing import NamedTuple

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import BinMapper, Sketch, gather_bins, quantile_bins
from woodlot.trees.boosting.gradients import GradientScale, Quantiser, RootSums, gradient_pair
from woodlot.trees.boosting.grower import BoostingGrower, Source, ValidationRows
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.splitting import SplitBuffers, evaluate_feature, sample_features
from woodlot.trees.boosting.state import (
    GRADIENT,
    HESSIAN,
    NO_NODE,
    GrowingTree,
    TreeParams,
    with_capacity,
)
from woodlot.trees.occupied_bins import list_distinct_bins, take_flagged_bins
from woodlot.trees.simd import add_pair
from woodlot.trees.sparse_binning import AnyBins, to_any_bins, to_sorted_csc

_BATCH_BYTES = 2**24  # For one shard's histograms of a batch of nodes.
_INITIAL_SLOTS = 8
_CHUNK_ENTRIES = 512  # This much of a histogram stays in the cache while all shards are added.
_SORT_BLOCK_ROWS = 2**16
_SKETCH_STEPS_PER_BIN = 8
_MIN_CELLS_TO_THREAD = 50_000


class HistogramPool(NamedTuple):
    by_shard: Integers
    """Each shard's part of the histogram of each pair's first node."""
    by_slot: Integers
    """Complete histograms. The slot of a pair's second node starts out with the parent's."""


class HistGrower(BoostingGrower[Source]):
    """`hist`, directed from Python. Rows in memory take the faster `InKernelGrower`."""

    def _prepare_for_bins(self) -> None:
        super()._prepare_for_bins()
        rows, n_entries = self._rows, len(self._edges)
        by_slot = np.empty((_INITIAL_SLOTS, n_entries, 2), np.int64)
        self._split_buffers = [SplitBuffers.allocate(rows.bin_mapper) for _ in range(rows.n_shards)]
        self._batch_size = min(self._batch_size, max(2, _BATCH_BYTES // by_slot[0].nbytes))
        by_shard = np.empty((rows.n_shards, self._batch_size, n_entries, 2), np.int64)
        self._pool = HistogramPool(by_shard, by_slot)

    def _reserve(self, n_nodes: int) -> None:
        super()._reserve(n_nodes)
        by_slot = with_capacity(self._pool.by_slot, self._frontier.counts[0]["slots"])
        self._pool = self._pool._replace(by_slot=by_slot)

    def _find_splits(self, scale: GradientScale, pairs: Integers) -> None:
        self._rows.build_histograms(pairs, self._pool.by_shard)
        inputs = self._rows.bin_mapper, self._params, scale, self._tree, pairs

        def search(part: int) -> None:
            find_histogram_splits(*inputs, part, self._pool, self._split_buffers[part])

        run_all(search, range(self._rows.n_shards), self._rows.n_shards)


@kernel
def find_histogram_splits(
    bin_mapper: BinMapper,
    params: TreeParams,
    scale: GradientScale,
    tree: GrowingTree,
    pairs: Integers,
    part: int,
    pool: HistogramPool,
    buffers: SplitBuffers,
) -> None:
    """Search one thread's part of the pairs: with n shards, every nth pair from `part` on."""
    for index in range(part, len(pairs), len(pool.by_shard)):
        add_shard_histograms(pool, index, tree.nodes[pairs[index, 0]].slot)
        search_pair(bin_mapper, params, scale, tree, pairs[index], pool.by_slot, buffers)


@inline
def add_shard_histograms(pool: HistogramPool, pair: int, slot: int) -> None:
    """Add up the shards' parts of the histogram of a pair's first node."""
    for start in range(0, pool.by_slot.shape[1], _CHUNK_ENTRIES):
        chunk = slice(start, start + _CHUNK_ENTRIES)
        total = pool.by_slot[slot][chunk]
        for shard in range(len(pool.by_shard)):
            part = pool.by_shard[shard, pair][chunk]
            for index in range(total.size):  # Unlike a loop over entries, a flat one vectorises.
                total.flat[index] = part.flat[index] + (total.flat[index] if shard else 0)


@kernel
def search_pair(
    bin_mapper: BinMapper,
    params: TreeParams,
    scale: GradientScale,
    tree: GrowingTree,
    pair: Integers,
    by_slot: Integers,
    buffers: SplitBuffers,
) -> None:
    """Record the best split of each of two siblings, given the histogram of the first."""
    if pair[1] != NO_NODE:  # Histogram subtraction.
        first, second = by_slot[tree.nodes[pair[0]].slot], by_slot[tree.nodes[pair[1]].slot]
        for index in range(first.size):
            second.flat[index] -= first.flat[index]
    for node_id in pair[: 1 if pair[1] == NO_NODE else 2]:
        histogram = by_slot[tree.nodes[node_id].slot]
        n_features = sample_features(params, scale, tree, node_id, buffers.features)
        for feature in buffers.features[:n_features]:
            sums = histogram[bin_mapper.starts[feature] : bin_mapper.starts[feature + 1]]
            n_occupied = _list_occupied_bins(sums, buffers)
            evaluate_feature(
                bin_mapper, params, scale, tree, node_id, feature, sums, n_occupied, buffers
            )


@inline
def _list_occupied_bins(histogram: Integers, buffers: SplitBuffers) -> int:
    """List one feature's bins that have rows, and count them."""
    flags, sums = buffers.bin_flags.bins, histogram.flat
    for bin_index in range(len(histogram)):
        flags[bin_index] = sums[2 * bin_index + HESSIAN] != 0
    return take_flagged_bins(buffers.bin_flags, len(histogram), buffers.occupied_bins)


class ApproxGrower(HistGrower[MemoryRows]):
    """`approx`. It rebins the validation rows too, and so needs their values."""

    def __init__(
        self,
        rows: MemoryRows,
        validation: ValidationRows,
        params: TreeParams,
        quantiser: Quantiser,
        n_threads: int,
        max_bins: int,
        validation_values: Array,
    ) -> None:
        super().__init__(rows, validation, params, quantiser, n_threads)
        self._max_bins, self._validation_values = max_bins, validation_values
        bin_mapper, table, n_rows = rows.bin_mapper, rows.features.values, rows.features.n_rows
        self._bins = [
            (bin_mapper.lowest[start + 1 : stop], bin_mapper.highest[start + 1 : stop])
            for start, stop in zip(bin_mapper.starts, bin_mapper.starts[1:], strict=False)
        ]
        csc = to_sorted_csc(table) if sparse.issparse(table) else None
        self._columns = {}
        for feature, (lowest, highest) in enumerate(self._bins):
            if np.array_equal(lowest, highest):
                continue  # Each value or category has its own bin, so rebinning cannot help.
            if csc is None:
                entries = np.arange(n_rows), table[:, bin_mapper.sources[feature]]
            else:
                stored = slice(csc.indptr[feature], csc.indptr[feature + 1])
                entries = csc.indices[stored], csc.data[stored]
            self._columns[feature] = _SortedColumn.of(*entries, n_rows)
        self._hessians = np.empty(0)

    def _start_tree(self) -> tuple[GradientScale, RootSums]:
        scale, sums = super()._start_tree()
        hessians = self._rows.hessians().astype(np.float64)
        if self._columns and not np.array_equal(hessians, self._hessians):
            self._hessians = hessians
            self._rebin(float(hessians.sum()))
        return scale, sums

    def _rebin(self, total_weight: float) -> None:
        def choose_bins(feature: int) -> None:
            n_steps = _SKETCH_STEPS_PER_BIN * self._max_bins
            sketch = self._columns[feature].sketch(self._hessians, total_weight, n_steps)
            self._bins[feature] = quantile_bins(*sketch, self._max_bins)

        rows, old_mapper = self._rows, self._rows.bin_mapper
        run_all(choose_bins, list(self._columns), rows.n_shards)
        bin_mapper = BinMapper.of_bins(self._bins, old_mapper.is_categorical, old_mapper.sources)
        rows.set_bins(bin_mapper, to_any_bins(bin_mapper, rows.features.values, self._n_threads))
        if self._validation_values.shape[0]:
            binned = to_any_bins(bin_mapper, self._validation_values, self._n_threads)
            self._validation = self._validation._replace(binned=binned)
        self._prepare_for_bins()


class _SortedColumn(NamedTuple):
    """A feature's values, sorted once within blocks of rows, for repeated quantile sketches."""

    blocks: list[tuple[Integers, Array]]
    """Each block's rows and values, without the missing values."""
    stored_rows: Integers | None
    """The rows that a sparse table stores, if it leaves some out as zeros."""

    @classmethod
    def of(cls, rows: Integers, values: Array, n_rows: int) -> "_SortedColumn":
        blocks: list[tuple[Integers, Array]] = []
        for block in spans(len(rows), _SORT_BLOCK_ROWS):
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


class ExactGrower(BoostingGrower[MemoryRows]):
    """`exact`. Each thread searches whole nodes."""

    def _prepare_for_bins(self) -> None:
        super()._prepare_for_bins()
        features = self._rows.features
        if features.n_rows * features.n_features < _MIN_CELLS_TO_THREAD:
            self._n_threads = 1
        self._free_buffers: queue.SimpleQueue[_ExactBuffers] = queue.SimpleQueue()
        for _ in range(self._n_threads):
            self._free_buffers.put(_ExactBuffers.allocate(self._rows.bin_mapper, features.n_rows))

    def _find_splits(self, scale: GradientScale, pairs: Integers) -> None:
        rows = self._rows
        inputs = rows.bin_mapper, rows.binned, rows.state.gradients, self._params, scale, self._tree

        def search(node_id: int) -> None:
            buffers = self._free_buffers.get()
            try:
                _find_exact_split(*inputs, node_id, rows.rows_of(node_id), buffers)
            finally:
                self._free_buffers.put(buffers)

        run_all(search, pairs[pairs != NO_NODE].tolist(), self._n_threads)


class _ExactBuffers(NamedTuple):
    """One thread's working memory."""

    row_bins: Integers
    row_pairs: Integers
    """The node's gradients and hessians, gathered once for all features."""
    histogram: Integers
    """One feature's. It is all zeros between uses."""
    split: SplitBuffers

    @classmethod
    def allocate(cls, bin_mapper: BinMapper, n_rows: int) -> "_ExactBuffers":
        max_bins = int(np.diff(bin_mapper.starts).max())
        return cls(
            np.empty(n_rows, np.uint32),
            np.empty((n_rows, 2), np.int64),
            np.zeros((max_bins, 2), np.int64),
            SplitBuffers.allocate(bin_mapper),
        )


@kernel
def _find_exact_split(
    bin_mapper: BinMapper,
    binned: AnyBins,
    gradients: Integers,
    params: TreeParams,
    scale: GradientScale,
    tree: GrowingTree,
    node_id: int,
    rows: Integers,
    exact_buffers: _ExactBuffers,
) -> None:
    row_bins, row_pairs, histogram, buffers = exact_buffers
    for position in range(len(rows)):
        pair = gradient_pair(gradients, rows[position])
        row_pairs[position, GRADIENT], row_pairs[position, HESSIAN] = pair
    n_features = sample_features(params, scale, tree, node_id, buffers.features)
    for feature in buffers.features[:n_features]:
        gather_bins(binned, feature, rows, row_bins)
        for position in range(len(rows)):
            gradient, hessian = row_pairs[position, GRADIENT], row_pairs[position, HESSIAN]
            add_pair(histogram, 2 * row_bins[position], gradient, hessian)
        n_bins = bin_mapper.starts[feature + 1] - bin_mapper.starts[feature]
        bins = row_bins[: len(rows)]
        n_occupied = list_distinct_bins(bins, n_bins, buffers.bin_flags, buffers.occupied_bins)
        evaluate_feature(
            bin_mapper, params, scale, tree, node_id, feature, histogram, n_occupied, buffers
        )
        for bin_index in buffers.occupied_bins[:n_occupied]:
            histogram[bin_index, GRADIENT] = histogram[bin_index, HESSIAN] = 0
