"""A shard is one thread's part of the rows. These kernels do each step of a tree on one shard.

A shard keeps its rows for the whole fit, so they stay in one core's cache and are partitioned
without waiting for other shards. Only histograms and counts are combined across shards.

    rows      0 3 4 7 | 2 6 | 1 5        node 1 has the extent (0, 4), and node 2 has (4, 6);
              node 1  node 2  not drawn  rows outside the round's subsample come last
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline, inline_for, kernel
from woodlot.trees.boosting.gradients import (
    GradientScale,
    Quantiser,
    RowState,
    measure_ranges,
    new_derivative_buffer,
    sum_rows,
    weight_scale,
    write_gradients,
)
from woodlot.trees.boosting.histograms import (
    AnyRowBins,
    RowMajorBins,
    build_histogram,
    new_accumulator,
)
from woodlot.trees.boosting.state import GrowingTree, TreeParams, split_of, with_capacity
from woodlot.trees.partition import BATCH_ROWS, append_right_rows, partition_batch, partition_rows
from woodlot.trees.randomness import derive_key, uniform
from woodlot.trees.sparse_binning import AnyBins

_SCORE_CHUNK_ROWS = 16_384
# Only `BATCH_ROWS` are used. The rest keeps two threads' buffers on different pages of memory.
_BATCH_BUFFER_LENGTH = 2048


class Shard(NamedTuple):
    """Consecutive rows of a `RowState`, partitioned by node, and a thread's working buffers."""

    first_row: int
    rows: Integers
    """Row numbers. Those of one node are adjacent and ascending."""
    extents: Integers
    """For each node, where its rows start and stop in `rows`."""
    spare_rows: Integers
    batch_bins: Integers
    accumulator: Integers
    derivatives: Floats


class Shards(NamedTuple):
    """The arrays of all shards together, so that a kernel can reach any shard by `shard_at`."""

    bounds: Integers
    rows: Integers
    extents: Integers
    spare_rows: Integers
    batch_bins: Integers
    accumulators: Integers
    derivatives: Floats

    @classmethod
    def allocate(cls, n_rows: int, n_shards: int) -> "Shards":
        rows, spare_rows = np.empty((2, n_rows), np.uint32)
        return cls(
            np.arange(n_shards + 1) * n_rows // n_shards,
            rows,
            np.zeros((n_shards, 1, 2), np.int64),
            spare_rows,
            np.empty((n_shards, _BATCH_BUFFER_LENGTH), np.uint32),
            np.stack([new_accumulator() for _ in range(n_shards)]),
            np.stack([new_derivative_buffer() for _ in range(n_shards)]),
        )

    def with_capacity(self, n_nodes: int) -> "Shards":
        longer = [with_capacity(extents, n_nodes) for extents in self.extents]
        return self._replace(extents=np.stack(longer))


@inline_for(Shards)
def shard_at(shards: Shards, index: int) -> Shard:
    start, stop = shards.bounds[index], shards.bounds[index + 1]
    rows, spare_rows = shards.rows[start:stop], shards.spare_rows[start:stop]
    buffers = shards.batch_bins[index], shards.accumulators[index], shards.derivatives[index]
    return Shard(start, rows, shards.extents[index], spare_rows, *buffers)


@kernel
def measure(shard: Shard, state: RowState, quantiser: Quantiser, ranges: Floats) -> None:
    """Write the ranges of the shard's gradients and hessians, for `choose_scale`."""
    span = slice(shard.first_row, shard.first_row + len(shard.rows))
    measure_ranges(state, quantiser, span, shard.derivatives, ranges)


@kernel
def start_tree(
    shard: Shard,
    state: RowState,
    params: TreeParams,
    quantiser: Quantiser,
    scale: GradientScale,
    tree_index: int,
    root_sums: Integers,
) -> None:
    """Compute the gradients, put the round's subsample in the root, and write its `RootSums`."""
    rows, (round_index, output) = shard.rows, divmod(tree_index, len(state.scores))
    span = slice(shard.first_row, shard.first_row + len(rows))
    write_gradients(state, output, scale, span, shard.derivatives)
    for position in range(len(rows)):
        rows[position] = shard.first_row + position
    n_drawn = len(rows)
    if params.subsample < 1:
        key, n_drawn = derive_key(params.seed, -1 - round_index), 0
        for start in range(0, len(rows), BATCH_ROWS):
            batch, drawn_bits = rows[start : start + BATCH_ROWS], 0
            for position in range(len(batch)):
                draw = uniform(key, state.first_row + batch[position])
                drawn_bits |= (draw < params.subsample) << position
            n_drawn = partition_batch(rows, start, drawn_bits, n_drawn, shard.spare_rows)
        append_right_rows(rows, n_drawn, shard.spare_rows)
    shard.extents[0, 0], shard.extents[0, 1] = 0, n_drawn
    for field, total in enumerate(sum_rows(quantiser, state.gradients, rows[:n_drawn])):
        root_sums[field] = total


@kernel
def build_histograms(
    shard: Shard, table: AnyRowBins, gradients: Integers, pairs: Integers, histograms: Integers
) -> None:
    """Write the histogram of the first node of each pair."""
    for index in range(len(pairs)):
        start, stop = shard.extents[pairs[index, 0], 0], shard.extents[pairs[index, 0], 1]
        rows = shard.rows[start:stop]
        build_histogram(table, gradients, rows, histograms[index], shard.accumulator)


@inline
def count_rows(shards: Shards, node_id: int) -> int:
    """The number of a node's rows, over all shards."""
    count = 0
    for extents in shards.extents:
        count += extents[node_id, 1] - extents[node_id, 0]
    return count


@inline
def collect_rows(shards: Shards, node_id: int, collected: Integers) -> int:
    """Copy a node's rows from all shards, and return their number."""
    count = 0
    for index, extents in enumerate(shards.extents):
        rows = shards.rows[shards.bounds[index] :][extents[node_id, 0] : extents[node_id, 1]]
        rest = collected[count:]
        for position in range(len(rows)):
            rest[position] = rows[position]
        count += len(rows)
    return count


@kernel
def partition_nodes(
    shard: Shard, binned: AnyBins | RowMajorBins, tree: GrowingTree, parents: Integers
) -> None:
    """Partition each parent's rows between its children."""
    for parent in parents:
        _partition_node(shard, binned, tree, parent)


@kernel
def _partition_node(
    shard: Shard, binned: AnyBins | RowMajorBins, tree: GrowingTree, parent: int
) -> None:
    extents, node = shard.extents, tree.nodes[parent]
    start, stop = extents[parent, 0], extents[parent, 1]
    n_left = partition_rows(
        binned,
        split_of(node),
        tree.left_bins[parent],
        shard.rows[start:stop],
        shard.spare_rows,
        shard.batch_bins,
    )
    extents[node.left, 0], extents[node.left + 1, 1] = start, stop
    extents[node.left, 1] = extents[node.left + 1, 0] = start + n_left


@kernel
def count_child_rows(
    shards: Shards, tree: GrowingTree, parents: Integers, row_counts: Integers
) -> None:
    """Write the numbers of rows in each parent's left and right child, over all shards."""
    for index, parent in enumerate(parents):
        for side in range(2):
            row_counts[index, side] = count_rows(shards, tree.nodes[parent].left + side)


@kernel
def add_leaf_weights(
    shard: Shard, weights: Floats, quantiser: Quantiser, tree: GrowingTree, n_leaves: int
) -> None:
    """Add the quantised weights of the shard's rows to their leaves. Not safe across threads."""
    scale = weight_scale(quantiser)
    for leaf in tree.leaves[:n_leaves]:
        node, rows = tree.nodes[leaf], shard.rows[shard.extents[leaf, 0] : shard.extents[leaf, 1]]
        if quantiser.has_equal_weights:
            node.weight += len(rows) * int(quantiser.max_weight / scale)
        else:
            for row in rows:
                node.weight += int(weights[row] / scale)


@kernel
def update_scores(
    shard: Shard,
    binned: AnyBins | RowMajorBins,
    tree: GrowingTree,
    n_leaves: int,
    n_kept: int,
    scores: Floats,
) -> None:
    """Add a finished tree to the raw scores of all the shard's rows, drawn or not."""
    n_drawn = shard.extents[0, 1]
    _add_node_values(shard, tree, tree.leaves[:n_leaves], scores)
    if n_drawn < len(shard.rows):
        update_unseen_scores(shard, binned, tree, n_drawn, n_kept, scores)


@kernel
def update_unseen_scores(
    shard: Shard,
    binned: AnyBins | RowMajorBins,
    tree: GrowingTree,
    start: int,
    n_kept: int,
    scores: Floats,
) -> None:
    """Add a tree to the scores of the rows from position `start` on, which it was not grown on."""
    shard.extents[0, 0], shard.extents[0, 1] = start, len(shard.rows)
    for node_id in tree.kept[:n_kept]:
        if tree.nodes[node_id].left:
            _partition_node(shard, binned, tree, node_id)
            shard.extents[node_id, 1] = shard.extents[node_id, 0]  # Only leaves keep their rows.
    _add_node_values(shard, tree, tree.kept[:n_kept], scores)


@inline
def _add_node_values(shard: Shard, tree: GrowingTree, node_ids: Integers, scores: Floats) -> None:
    """Add each node's value to its rows' scores. This leaves the nodes' extents empty.

    All nodes update one chunk of the scores before the next, while that chunk is in the cache.
    """
    rows, extents, stop_row = shard.rows, shard.extents, shard.first_row + len(shard.rows)
    for first_row in range(shard.first_row, stop_row, _SCORE_CHUNK_ROWS):
        limit = first_row + _SCORE_CHUNK_ROWS
        for node_id in node_ids:
            position, stop = extents[node_id, 0], extents[node_id, 1]
            value = tree.nodes[node_id].value
            while position < stop and rows[uint64(position)] < limit:
                scores[rows[uint64(position)]] += value
                position += 1
            extents[node_id, 0] = position
