"""`hist` for rows in memory: the steps of `grower.py` as a state machine inside one kernel.

On all but the largest tables, directing the steps from Python costs more than the work itself. Here
the threads stay compiled for many trees. They share the calls of `_run_part`, one for each shard,
and the first to see them all done runs `_next_step` alone.

The kernel returns to Python when the tree buffer is full, or when a tree needs larger arrays or
unpacked gradients. An unfinished tree is then grown again from its start.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper
from woodlot.trees.boosting import gradients, shards, spin_barrier
from woodlot.trees.boosting.finishing import TreeBuffer, has_room, list_leaves, prune, write_tree
from woodlot.trees.boosting.frontier import (
    Frontier,
    add_root,
    nodes_needed,
    pair_children,
    split_batch,
)
from woodlot.trees.boosting.gradients import GradientScale, Quantiser, RootSums, RowState
from woodlot.trees.boosting.grower import ValidationRows, update_validation
from woodlot.trees.boosting.histograms import AnyRowBins, build_histogram
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.splitting import SplitBuffers
from woodlot.trees.boosting.state import GrowingTree, TreeParams
from woodlot.trees.boosting.tree_methods import (
    HistGrower,
    HistogramPool,
    add_shard_histograms,
    search_pair,
)
from woodlot.trees.boosting.vector_leaves import VectorLeaves, finish_round
from woodlot.trees.sparse_binning import AnyBins

# The steps of a tree, in order. `_BUILD`, `_SEARCH` and `_PARTITION` repeat for each batch.
_BEGIN, _MEASURE, _START, _BUILD, _SEARCH, _PARTITION, _UPDATE = range(7)
# These two end the kernel.
_RETURN, _STOP_PACKING = 7, 8

_MAX_SMALL_NODE_ROWS = 2048
"""Up to this size, adding up the shards' histograms costs more than sharing the rows saves."""

_CONTROL = np.dtype(
    [
        ("step", np.int64),
        ("tree_index", np.int64),
        ("stop_index", np.int64),
        ("batch_size", np.int64),
        ("n_parents", np.int64),
        ("n_leaves", np.int64),
        ("n_kept", np.int64),
        ("gradient_scale", np.float64),
        ("hessian_scale", np.float64),
        ("random_gain", np.float64),
    ]
)


class _FixedInputs(NamedTuple):
    """What the kernel only reads."""

    params: TreeParams
    quantiser: Quantiser
    bin_mapper: BinMapper
    edges: Floats
    binned: AnyBins
    row_major: AnyRowBins


class _SharedState(NamedTuple):
    """What the threads write. The barrier orders their accesses."""

    rows: RowState
    shards: shards.Shards
    tree: GrowingTree
    frontier: Frontier
    pool: HistogramPool
    controls: Array
    """One `_CONTROL` record, which only `_next_step` writes."""
    ranges: Floats
    """Each shard's result of `_MEASURE`."""
    root_sums: Integers
    """Each shard's result of `_START`."""
    next_pair: Integers
    """One counter, by which threads take the pairs of `_SEARCH` in turn."""


class InKernelGrower(HistGrower[MemoryRows]):
    _vector_leaves = VectorLeaves.unused()

    def _grow_into_buffer(self, stop: int) -> None:
        rows, n_shards = self._rows, self._rows.n_shards
        rows.allocate_gradients(self._quantiser)
        controls, counters = np.zeros(1, _CONTROL), spin_barrier.new_counters(n_shards)
        controls["tree_index"], controls["stop_index"] = self._n_grown, stop
        # One thread is fastest on one node at a time, whose rows and histograms are still cached.
        controls["batch_size"] = self._batch_size if n_shards > 1 else 1
        root_sums = np.empty((n_shards, len(RootSums._fields)), np.int64)
        results = np.empty((n_shards, 2)), root_sums, np.zeros(1, np.int64)
        fixed = _FixedInputs(
            self._params, self._quantiser, rows.bin_mapper, self._edges, rows.binned, rows.row_major
        )
        shared = _SharedState(
            rows.state, rows.shards, self._tree, self._frontier, self._pool, controls, *results
        )
        inputs = fixed, shared, self._validation, self._buffer, self._vector_leaves

        def run_thread(thread: int) -> None:
            try:
                _run_thread(counters, thread, self._split_buffers[thread], *inputs)
            except BaseException:
                counters[:] = spin_barrier.CLOSED  # Or the other threads would spin for ever.
                raise

        run_all(run_thread, range(n_shards), n_shards)
        if controls["step"] == _STOP_PACKING:
            self._stop_packing()
        elif not self._buffer.counts[0]["trees"]:  # `_reserve` would discard any buffered trees.
            self._reserve(nodes_needed(self._frontier))


@kernel
def _run_thread(
    counters: Integers,
    thread: int,
    split_buffers: SplitBuffers,
    fixed: _FixedInputs,
    shared: _SharedState,
    validation: ValidationRows,
    buffer: TreeBuffer,
    vector_leaves: VectorLeaves,
) -> None:
    control, n_parts, step_number = shared.controls[0], len(shared.ranges), 0
    while step_number != spin_barrier.CLOSED:
        for offset in range(n_parts):  # A thread tries its own shard first, which is in its cache.
            part = (thread + offset) % n_parts
            if spin_barrier.claim(counters, step_number, part):
                _run_part(fixed, shared, part, split_buffers)
                spin_barrier.mark_done(counters, step_number, part)
        spin_barrier.wait_until_done(counters, step_number)
        if spin_barrier.claim_next_step(counters, step_number):
            control.step = _next_step(fixed, shared, validation, buffer, vector_leaves)
            is_last = control.step >= _RETURN
            spin_barrier.post_step(counters, spin_barrier.CLOSED if is_last else step_number + 1)
        step_number = spin_barrier.wait_for_step(counters, step_number)


@inline
def _run_part(fixed: _FixedInputs, shared: _SharedState, part: int, buffers: SplitBuffers) -> None:
    """Do one shard's part of the current step."""
    params, quantiser, bin_mapper, _, binned, row_major = fixed
    rows, all_shards, tree, frontier, pool, controls, ranges, root_sums, next_pair = shared
    control, shard = controls[0], shards.shard_at(all_shards, part)
    scale = GradientScale(control.gradient_scale, control.hessian_scale, control.random_gain)
    pairs, tree_index = frontier.pairs[: frontier.counts[0].pairs], control.tree_index
    if control.step == _MEASURE:
        shards.measure(shard, rows, quantiser, ranges[part])
    elif control.step == _START:
        shards.start_tree(shard, rows, params, quantiser, scale, tree_index, root_sums[part])
    elif control.step == _BUILD:
        for index, node_id in enumerate(pairs[:, 0]):
            if not _is_small(all_shards, node_id):
                own_rows = shard.rows[shard.extents[node_id, 0] : shard.extents[node_id, 1]]
                histogram = pool.by_shard[part, index]
                _build(row_major, rows.gradients, own_rows, histogram, shard.accumulator)
    elif control.step == _SEARCH:
        pair = spin_barrier.take_ticket(next_pair)
        while pair < len(pairs):
            node_id, slot = pairs[pair, 0], tree.nodes[pairs[pair, 0]].slot
            if _is_small(all_shards, node_id):
                n_rows = shards.collect_rows(all_shards, node_id, shard.spare_rows)
                all_rows, histogram = shard.spare_rows[:n_rows], pool.by_slot[slot]
                _build(row_major, rows.gradients, all_rows, histogram, shard.accumulator)
            else:
                add_shard_histograms(pool, pair, slot)
            search_pair(bin_mapper, params, scale, tree, pairs[pair], pool.by_slot, buffers)
            pair = spin_barrier.take_ticket(next_pair)
    elif control.step == _PARTITION:
        shards.partition_nodes(shard, binned, tree, frontier.parents[: control.n_parents])
    else:
        scores = rows.scores[tree_index % len(rows.scores)]
        shards.update_scores(shard, binned, tree, control.n_leaves, control.n_kept, scores)


@inline
def _is_small(all_shards: shards.Shards, node_id: int) -> bool:
    """Whether the thread that searches a node also builds its whole histogram, in its own cache."""
    n_spare_rows = all_shards.bounds[1]  # The first shard is the shortest.
    return bool(shards.count_rows(all_shards, node_id) <= min(_MAX_SMALL_NODE_ROWS, n_spare_rows))


@kernel
def _build(
    table: AnyRowBins, gradients: Integers, rows: Integers, histogram: Integers, scratch: Integers
) -> None:
    """`build_histogram` is inlined, so this gives its loops all the registers."""
    build_histogram(table, gradients, rows, histogram, scratch)


@inline
def _next_step(
    fixed: _FixedInputs,
    shared: _SharedState,
    validation: ValidationRows,
    buffer: TreeBuffer,
    vector_leaves: VectorLeaves,
) -> int:
    """Combine the shards' results of the step that has just ended, and choose the next step."""
    params, quantiser, bin_mapper, edges, _, _ = fixed
    rows, all_shards, tree, frontier, pool, controls, ranges, root_sums, next_pair = shared
    control, count, nodes = controls[0], frontier.counts[0], tree.nodes
    scale = GradientScale(control.gradient_scale, control.hessian_scale, control.random_gain)
    if control.step == _BEGIN:
        return _MEASURE
    if control.step == _MEASURE:
        control.gradient_scale, control.hessian_scale, _ = gradients.choose_scale(quantiser, ranges)
        return _START
    if control.step == _BUILD:
        next_pair[0] = 0
        return _SEARCH
    if control.step == _UPDATE:
        update_validation(validation, tree, control.n_kept, control.tree_index)
        if len(vector_leaves.training.labels):
            finish_round(vector_leaves, params, buffer, control.tree_index)
        control.tree_index += 1
        can_continue = control.tree_index < control.stop_index and has_room(buffer, len(nodes))
        return _MEASURE if can_continue else _RETURN

    if control.step == _START:
        sums = gradients.add_root_sums(root_sums)
        if gradients.is_too_coarse(quantiser, sums):
            return _STOP_PACKING
        control.random_gain = gradients.with_random_gain(quantiser, scale, sums).random_gain
        add_root(params, scale, nodes, frontier, sums, control.tree_index)
    elif control.step == _PARTITION:
        parents = frontier.parents[: control.n_parents]
        shards.count_child_rows(all_shards, tree, parents, frontier.row_counts)
        pair_children(params, nodes, frontier, control.n_parents)
    if count.slots > len(pool.by_slot) or nodes_needed(frontier) > len(nodes):
        return _RETURN
    if count.pairs and control.step != _SEARCH:
        return _BUILD
    control.n_parents = split_batch(params, scale, nodes, frontier, control.batch_size)
    if control.n_parents:
        return _PARTITION

    control.n_leaves = list_leaves(tree, count.nodes)
    for part in range(len(ranges)):
        shard = shards.shard_at(all_shards, part)
        shards.add_leaf_weights(shard, rows.weights, quantiser, tree, control.n_leaves)
    control.n_kept = prune(tree, count.nodes, params.gamma)
    write_tree(tree, control.n_kept, quantiser, bin_mapper, edges, buffer)
    return _UPDATE
