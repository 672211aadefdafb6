"""The `RowSource` of a streamed table, whose rows are in blocks on disk or on a cluster's hosts.

`BlockRows` runs beside the grower, and calls a `HostBlocks` on each host. A block is a shard that
is stored between passes, with only the row-major copy of its bins.

Every call is a pass over all blocks, and reading them is the main cost. So partitioning and score
updates, which return nothing, are deferred into the next pass that does return something. A tree of
depth 6 takes seven passes, and a light eighth if the objective's gradients have no bound.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import NamedTuple, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.base.streams import Chunk, ReadRowGroup, StreamedArray
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.hosts import HostResources
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper, concatenate_bins, to_dense_bins
from woodlot.trees.boosting import shards
from woodlot.trees.boosting.block_stores import DiskStore, MemoryStore
from woodlot.trees.boosting.gradients import (
    GradientScale,
    InitialScores,
    Quantiser,
    RootSums,
    RowState,
    new_derivative_buffer,
)
from woodlot.trees.boosting.histograms import RowMajorBins, new_accumulator
from woodlot.trees.boosting.shards import Shard, Shards, shard_at
from woodlot.trees.boosting.state import NO_NODE, GrowingTree, TreeParams, with_capacity
from woodlot.trees.partition import BATCH_ROWS

Result = TypeVar("Result")

_SAMPLE_ROWS = 8192
_ROOT_PAIR = np.array([[0, NO_NODE]])


class _RunSettings(NamedTuple):
    """What every host is sent once."""

    read_row_group: ReadRowGroup
    bin_mapper: BinMapper
    params: TreeParams
    initial_scores: InitialScores
    objective: SecondOrderObjective
    equal_weight: float | None
    """The weight of every row, if all have the same."""


class _BlockInput(NamedTuple):
    """What a host makes one block from."""

    chunk: Chunk
    targets: Array
    weights: Floats | None


class _PendingTree(NamedTuple):
    """A finished tree that has not yet been added to the rows' scores."""

    tree: GrowingTree
    n_leaves: int
    n_kept: int
    output: int


class BlockRows:
    """Adds up the hosts' results, so that the grower sees a single shard."""

    n_shards = 1
    max_batch_size = 512

    def __init__(
        self,
        data: TrainingSet,
        bin_mapper: BinMapper,
        initial_scores: InitialScores,
        objective: SecondOrderObjective,
        params: TreeParams,
        quantiser: Quantiser,
    ) -> None:
        values = data.features.values
        assert isinstance(values, StreamedArray)
        self.bin_mapper, self._n_outputs = bin_mapper, len(initial_scores.base_score)
        equal_weight = quantiser.max_weight if quantiser.has_equal_weights else None
        inputs = [
            _BlockInput(
                chunk, data.targets[chunk.rows], None if equal_weight else data.weights[chunk.rows]
            )
            for chunk in values.chunks
        ]
        settings = _RunSettings(
            values.read_row_group, bin_mapper, params, initial_scores, objective, equal_weight
        )
        self._call_hosts = values.hosts.start_actors(partial(HostBlocks, settings), inputs)
        # The smaller child's histogram is built in the same pass that partitions its parent. So
        # which child is smaller is estimated beforehand, from a sample that is kept here.
        stride = 1 + data.n_rows // _SAMPLE_ROWS
        words = np.vstack(self._call_hosts(methodcaller("sample", stride)))
        self._sample_bins = RowMajorBins(words, bin_mapper.starts)
        self._sample = Shards.allocate(len(words), 1)
        self._pending_tree: _PendingTree | None = None
        self._pending_parents: list[int] = []

    def measure_ranges(self, quantiser: Quantiser) -> Floats:
        call = methodcaller("measure_ranges", self._take_pending_tree(), quantiser)
        return np.vstack(self._call_hosts(call))

    def start_tree(self, quantiser: Quantiser, scale: GradientScale, tree_index: int) -> Integers:
        call = methodcaller("start_tree", self._take_pending_tree(), quantiser, scale, tree_index)
        root_sums, root_histograms = zip(*self._call_hosts(call), strict=True)
        self._root_histogram: Integers = np.sum(root_histograms, axis=0)
        self._sample.rows[:] = np.arange(len(self._sample.rows))
        self._sample.extents[0, 0] = 0, len(self._sample.rows)
        return np.vstack(root_sums)

    def reserve(self, n_nodes: int) -> None:
        self._sample = self._sample.with_capacity(n_nodes)

    def build_histograms(self, pairs: Integers, by_shard: Integers) -> None:
        if pairs[0, 0] == 0:
            by_host = [self._root_histogram]
        else:
            parents = self._take_pending_parents()
            by_host = self._call_hosts(methodcaller("build_histograms", self._tree, parents, pairs))
        by_shard[0, : len(pairs)] = by_host[0]
        for histograms in by_host[1:]:
            by_shard[0, : len(pairs)] += histograms

    def partition(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        """The counts come from the sample. They affect the speed, but never the tree."""
        self._tree = tree
        self._pending_parents += parents.tolist()
        shards.partition_nodes(shard_at(self._sample, 0), self._sample_bins, tree, parents)
        shards.count_child_rows(self._sample, tree, parents, row_counts)

    def add_leaf_weights(self, quantiser: Quantiser, tree: GrowingTree, n_leaves: int) -> None:
        call = methodcaller("leaf_weights", quantiser, tree, self._take_pending_parents(), n_leaves)
        tree.nodes["weight"] += np.sum(self._call_hosts(call), axis=0)

    def update_scores(self, tree: GrowingTree, n_leaves: int, n_kept: int, tree_index: int) -> None:
        """No copy is needed: the grower leaves `tree` unchanged until after `start_tree`."""
        self._pending_tree = _PendingTree(tree, n_leaves, n_kept, tree_index % self._n_outputs)

    def _take_pending_tree(self) -> _PendingTree | None:
        pending, self._pending_tree = self._pending_tree, None
        return pending

    def _take_pending_parents(self) -> Integers:
        parents, self._pending_parents = self._pending_parents, []
        return np.array(parents, np.int64)


class HostBlocks:
    """One host's blocks. They are kept in memory if they fit, and otherwise in scratch files."""

    def __init__(
        self, settings: _RunSettings, inputs: Sequence[_BlockInput], resources: HostResources
    ) -> None:
        self._settings, self._n_threads = settings, min(resources.n_threads, len(inputs))
        self._spans = [block_input.chunk.rows for block_input in inputs]
        self._sizes = [span.stop - span.start for span in self._spans]
        self._extents = [np.zeros((1, 2), np.int64) for _ in inputs]
        max_size, self._n_outputs = max(self._sizes), len(settings.initial_scores.base_score)
        self._equal_weights = None
        if settings.equal_weight is not None:
            self._equal_weights = np.full(max_size, settings.equal_weight)
        row_bytes = len(settings.bin_mapper.starts) + 16 * self._n_outputs + 44
        fits = row_bytes * sum(self._sizes) <= resources.n_bytes
        self._store = MemoryStore() if fits else DiskStore(resources.scratch_folders)
        self._shard_buffers = [
            (
                np.empty(max_size, np.uint32),
                np.empty(BATCH_ROWS, np.uint32),
                new_accumulator(),
                new_derivative_buffer(),
            )
            for _ in range(self._n_threads)
        ]
        self._map_blocks(lambda block, _: self._load(block, inputs[block]))

    def sample(self, stride: int) -> Array:
        """The bins of every `stride`th row."""
        parts = self._map_blocks(lambda block, _: self._bins(block).words[::stride].copy())
        return np.concatenate(parts)

    def measure_ranges(self, pending: _PendingTree | None, quantiser: Quantiser) -> Floats:
        """Add the pending tree, and return the ranges of each block's gradients and hessians."""

        def measure(block: int, thread: int) -> Floats:
            shard, state = self._with_current_scores(block, thread, pending)
            shards.measure(shard, state, quantiser, ranges := np.empty(2))
            return ranges

        return np.array(self._map_blocks(measure, "rows", "scores", "targets"))

    def start_tree(
        self,
        pending: _PendingTree | None,
        quantiser: Quantiser,
        scale: GradientScale,
        tree_index: int,
    ) -> tuple[Integers, Integers]:
        """Add the pending tree, and return each block's `RootSums` and the root's histogram."""
        histograms, store, params = self._new_histograms(1), self._store, self._settings.params
        starts_round = tree_index % self._n_outputs == 0

        def start(block: int, thread: int) -> Integers:
            bins, root_sums = self._bins(block), np.empty(len(RootSums._fields), np.int64)
            shard, state = self._with_current_scores(block, thread, pending, bins)
            shape = quantiser.gradients_shape(self._sizes[block])
            state = state._replace(gradients=store.empty(block, "gradients", shape, np.int64))
            if state.uses_softmax:
                probabilities = (
                    store.empty(block, "probabilities", state.scores.shape, float)
                    if starts_round
                    else store.get(block, "probabilities")
                )
                state = state._replace(probabilities=probabilities)
            shards.start_tree(shard, state, params, quantiser, scale, tree_index, root_sums)
            _add_histograms(shard, bins, state.gradients, _ROOT_PAIR, histograms[thread])
            store.put(block, "rows", shard.rows)
            store.put(block, "gradients", state.gradients)
            if state.uses_softmax and starts_round:
                store.put(block, "probabilities", state.probabilities)
            return root_sums

        by_block = self._map_blocks(start, "bins", "rows", "scores", "targets")
        return np.array(by_block), _sum_over_threads(histograms)

    def build_histograms(self, tree: GrowingTree, parents: Integers, pairs: Integers) -> Integers:
        """Partition the parents' rows, and return the histogram of each pair's first node."""
        histograms = self._new_histograms(len(pairs))

        def build(block: int, thread: int) -> None:
            shard, bins = self._partitioned(block, thread, tree, parents)
            gradients = self._store.get(block, "gradients")
            _add_histograms(shard, bins, gradients, pairs, histograms[thread])

        self._map_blocks(build, "bins", "rows", "gradients")
        return _sum_over_threads(histograms)

    def leaf_weights(
        self, quantiser: Quantiser, tree: GrowingTree, parents: Integers, n_leaves: int
    ) -> Integers:
        """Partition the parents' rows, and return each node's quantised weight; 0 for a split."""
        copies = [tree._replace(nodes=tree.nodes.copy()) for _ in range(self._n_threads)]

        def add(block: int, thread: int) -> None:
            shard, _ = self._partitioned(block, thread, tree, parents)
            weights = self._weights(block)
            shards.add_leaf_weights(shard, weights, quantiser, copies[thread], n_leaves)

        self._map_blocks(add, "bins", "rows")
        before = tree.nodes["weight"]
        added: Integers = np.sum([copy.nodes["weight"] - before for copy in copies], axis=0)
        return added

    def _load(self, block: int, block_input: _BlockInput) -> None:
        """Read a block's rows from the table, bin them, and store them."""
        settings, store = self._settings, self._store
        binned_parts, scores = [], []
        for values in block_input.chunk.read(settings.read_row_group):
            binned_parts.append(to_dense_bins(settings.bin_mapper, values, 1))
            scores.append(settings.initial_scores.for_rows(values))
        bins = RowMajorBins.of(settings.bin_mapper, concatenate_bins(binned_parts), 1)
        store.put(block, "bins", bins.words, compress=True)
        store.put(block, "rows", np.arange(self._sizes[block], dtype=np.uint32))
        store.put(block, "scores", np.hstack(scores))
        store.put(block, "targets", np.array(block_input.targets, np.float64), compress=True)
        if block_input.weights is not None:
            store.put(block, "weights", np.array(block_input.weights))

    def _map_blocks(self, task: Callable[[int, int], Result], *names: str) -> list[Result]:
        """Call `task(block, thread)` on each block, and return the results in any order.

        `names` are the stored arrays that the task reads, which are prefetched.
        """
        n_blocks, n_threads = len(self._sizes), self._n_threads
        remaining = iter(range(n_blocks))

        def work(thread: int) -> list[Result]:
            results = []
            for block in remaining:
                if block + n_threads < n_blocks:
                    self._store.read_ahead(block + n_threads, names)
                results.append(task(block, thread))
            return results

        by_thread = run_all(work, range(n_threads), n_threads)
        return [result for results in by_thread for result in results]

    def _new_histograms(self, n_pairs: int) -> Integers:
        """For each thread: its running totals, and room for the histograms of one block."""
        n_entries = len(self._settings.bin_mapper.lowest)
        return np.zeros((self._n_threads, 2, n_pairs, n_entries, 2), np.int64)

    def _bins(self, block: int) -> RowMajorBins:
        return RowMajorBins(self._store.get(block, "bins"), self._settings.bin_mapper.starts)

    def _weights(self, block: int) -> Floats:
        equal = self._equal_weights
        return self._store.get(block, "weights") if equal is None else equal

    def _shard(self, block: int, thread: int, n_nodes: int) -> Shard:
        extents = self._extents[block] = with_capacity(self._extents[block], n_nodes)
        return Shard(0, self._store.get(block, "rows"), extents, *self._shard_buffers[thread])

    def _partitioned(
        self, block: int, thread: int, tree: GrowingTree, parents: Integers
    ) -> tuple[Shard, RowMajorBins]:
        shard, bins = self._shard(block, thread, len(tree.nodes)), self._bins(block)
        shards.partition_nodes(shard, bins, tree, parents)
        self._store.put(block, "rows", shard.rows)
        return shard, bins

    def _with_current_scores(
        self,
        block: int,
        thread: int,
        pending: _PendingTree | None,
        bins: RowMajorBins | None = None,
    ) -> tuple[Shard, RowState]:
        """Load a block, and add the pending tree to its scores. Pass `bins` if they are loaded."""
        settings = self._settings
        shard, scores = self._shard(block, thread, 1), self._store.get(block, "scores")
        if pending is not None:
            if bins is None:  # The bins are needed only for rows outside the subsample.
                no_bins = RowMajorBins(np.empty((0, 0), "<u4"), settings.bin_mapper.starts)
                bins = self._bins(block) if settings.params.subsample < 1 else no_bins
            tree, n_leaves, n_kept, output = pending
            shards.update_scores(shard, bins, tree, n_leaves, n_kept, scores[output])
            self._store.put(block, "scores", scores)
        targets, weights = self._store.get(block, "targets"), self._weights(block)
        first_row = self._spans[block].start
        return shard, RowState.of(settings.objective, targets, weights, scores, first_row)


def _add_histograms(
    shard: Shard, bins: RowMajorBins, gradients: Integers, pairs: Integers, histograms: Integers
) -> None:
    totals, of_block = histograms
    shards.build_histograms(shard, bins, gradients, pairs, of_block)
    totals += of_block


def _sum_over_threads(histograms: Integers) -> Integers:
    total: Integers = histograms[0, 0]
    for of_thread in histograms[1:, 0]:
        total += of_thread
    return total
