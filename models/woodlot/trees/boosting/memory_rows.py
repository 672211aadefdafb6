"""The `RowSource` of a table in memory. Each step runs on all shards at once, a thread each."""

from collections.abc import Callable

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper, DenseBins
from woodlot.trees.boosting import shards
from woodlot.trees.boosting.gradients import GradientScale, Quantiser, RootSums, RowState
from woodlot.trees.boosting.histograms import AnyRowBins, RowMajorBins, SparseRowBins
from woodlot.trees.boosting.shards import Shard, Shards, shard_at
from woodlot.trees.boosting.state import GrowingTree, TreeParams
from woodlot.trees.sparse_binning import AnyBins

# With fewer cells in a shard, adding up the shards' histograms costs more than a thread saves.
MIN_SHARD_CELLS = 50_000


class MemoryRows:
    """Holds the bins twice: by feature for partitioning, and by row for histograms."""

    max_batch_size = 64

    def __init__(
        self,
        features: FeatureMatrix,
        bin_mapper: BinMapper,
        binned: AnyBins,
        state: RowState,
        params: TreeParams,
        n_threads: int,
    ) -> None:
        if state.uses_softmax:
            state = state._replace(probabilities=np.empty_like(state.scores))
        self.features, self.state, self._params = features, state, params
        self.set_bins(bin_mapper, binned)
        self.n_shards = max(1, min(n_threads, features.values.size // MIN_SHARD_CELLS))
        self.shards = Shards.allocate(features.n_rows, self.n_shards)

    def set_bins(self, bin_mapper: BinMapper, binned: AnyBins) -> None:
        self.bin_mapper, self.binned = bin_mapper, binned
        self._row_major: AnyRowBins | None = None

    @property
    def row_major(self) -> AnyRowBins:
        """The copy of the bins that histograms read. It is lazy, as `exact` never needs it."""
        if self._row_major is None:
            self._row_major = (
                RowMajorBins.of(self.bin_mapper, self.binned, self.n_shards)
                if isinstance(self.binned, DenseBins)
                else SparseRowBins.of(self.bin_mapper, self.binned, self.features.n_rows)
            )
        return self._row_major

    def allocate_gradients(self, quantiser: Quantiser) -> None:
        """Give `state.gradients` the packed or the unpacked shape, unless it has it already."""
        shape = quantiser.gradients_shape(self.features.n_rows)
        if self.state.gradients.shape != shape:
            self.state = self.state._replace(gradients=np.empty(shape, np.int64))

    def hessians(self) -> Integers:
        """Each row's quantised hessian for the current tree."""
        last: Integers = self.state.gradients[-1]
        return last & 0xFFFFFFFF if len(self.state.gradients) == 1 else last

    def rows_of(self, node_id: int) -> Integers:
        """A node's rows from all shards, ascending."""
        extents = self.shards.bounds[:-1, None] + self.shards.extents[:, node_id]
        return np.concatenate([self.shards.rows[start:stop] for start, stop in extents])

    def measure_ranges(self, quantiser: Quantiser) -> Floats:
        ranges = np.empty((self.n_shards, 2))
        self._on_shards(
            lambda shard, index: shards.measure(shard, self.state, quantiser, ranges[index])
        )
        return ranges

    def start_tree(self, quantiser: Quantiser, scale: GradientScale, tree_index: int) -> Integers:
        self.allocate_gradients(quantiser)
        sums = np.empty((self.n_shards, len(RootSums._fields)), np.int64)
        inputs = self.state, self._params, quantiser, scale, tree_index
        self._on_shards(lambda shard, index: shards.start_tree(shard, *inputs, sums[index]))
        return sums

    def reserve(self, n_nodes: int) -> None:
        self.shards = self.shards.with_capacity(n_nodes)

    def build_histograms(self, pairs: Integers, by_shard: Integers) -> None:
        inputs = self.row_major, self.state.gradients, pairs
        self._on_shards(
            lambda shard, index: shards.build_histograms(shard, *inputs, by_shard[index])
        )

    def partition(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        self._on_shards(lambda shard, _: shards.partition_nodes(shard, self.binned, tree, parents))
        shards.count_child_rows(self.shards, tree, parents, row_counts)

    def add_leaf_weights(self, quantiser: Quantiser, tree: GrowingTree, n_leaves: int) -> None:
        for index in range(self.n_shards):
            shard = shard_at(self.shards, index)
            shards.add_leaf_weights(shard, self.state.weights, quantiser, tree, n_leaves)

    def update_scores(self, tree: GrowingTree, n_leaves: int, n_kept: int, tree_index: int) -> None:
        scores = self.state.scores[tree_index % len(self.state.scores)]
        inputs = self.binned, tree, n_leaves, n_kept
        self._on_shards(lambda shard, _: shards.update_scores(shard, *inputs, scores))

    def _on_shards(self, task: Callable[[Shard, int], None]) -> None:
        indices = range(self.n_shards)
        run_all(lambda index: task(shard_at(self.shards, index), index), indices, len(indices))
