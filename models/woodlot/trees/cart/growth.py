"""The kernel that grows one CART tree, node by node.

A node's split is found as soon as the node exists. The node then waits in the frontier until its
children are created. Splitting reorders the node's range of the row list, and keeps each side's
rows in order:

    before  | 2 3 5 7 8 9 |        after  | 3 7 8 | 2 5 9 |
            start      stop               start middle  stop
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import MISSING_BIN
from woodlot.trees.cart.splitting import find_split
from woodlot.trees.cart.state import (
    TARGET,
    UNROLL,
    WEIGHT,
    CartParams,
    CartSplit,
    CartWorkspace,
    NodeRows,
)
from woodlot.trees.cart.table import CartTable, gather_node_bins
from woodlot.trees.format import LEAF, NODE, UNLIMITED
from woodlot.trees.occupied_bins import list_distinct_bins
from woodlot.trees.partition import partition_by_range
from woodlot.trees.randomness import derive_key

FINISHED, PAUSED, CATEGORIES_FULL = 0, 1, 2

MIN_WEIGHT = 1e-150  # The product of two smaller weights would underflow.

_NODE_STATE = np.dtype(
    [
        ("start", np.int64),
        ("middle", np.int64),
        ("stop", np.int64),
        ("depth", np.int64),
        ("constant_features", np.int64),
        ("has_missing", np.bool_),  # in the feature of its split
    ],
    align=True,
)
_COUNTS = np.dtype([("nodes", np.int64), ("frontier", np.int64), ("listed", np.int64)], align=True)


class NodeBuffer(NamedTuple):
    """The preallocated arrays of a growing tree. The first three are as in `Trees`."""

    nodes: Array
    values: Floats
    categories: Integers
    states: Array
    """A `_NODE_STATE` record for each node."""
    frontier: Integers
    """The nodes that have a split but no children yet."""
    counts: Array
    """One `_COUNTS` record: how much of `nodes`, `frontier` and `categories` is in use."""

    @classmethod
    def allocate(cls, max_nodes: int, n_outputs: int, n_categories: int) -> "NodeBuffer":
        return cls(
            np.empty(max_nodes, NODE),
            np.empty((max_nodes, n_outputs)),
            np.empty(n_categories, np.int32),
            np.empty(max_nodes, _NODE_STATE),
            np.empty(max_nodes, np.int64),
            np.zeros(1, _COUNTS),
        )


def switch_to_best_first(tree: NodeBuffer, params: CartParams) -> CartParams:
    """Prepare a tree to stop early. Stopping depth first would leave half the rows in one leaf."""
    frontier = tree.frontier[: tree.counts["frontier"][0]]
    frontier[:] = frontier[np.argsort(-tree.nodes["gain"][frontier])]  # A sorted list is a heap.
    return params._replace(max_leaves=min(params.max_leaves, UNLIMITED - 1))


@kernel
def grow_nodes(
    table: CartTable,
    targets: Floats,
    weights: Floats,
    unit: float,
    params: CartParams,
    seed: int,
    work: CartWorkspace,
    tree: NodeBuffer,
    max_rows: int,
) -> int:
    """Start a tree if it has no nodes, or resume it. Pauses after partitioning `max_rows` rows.

    Weights are divided by `unit`, a power of two, so that their products cannot overflow.
    Growth is depth first, or best first if the number of leaves is limited.
    """
    counts = tree.counts[0]
    n_nodes, n_visited, n_frontier, n_listed = counts.nodes, counts.nodes, 0, 0
    if n_nodes:
        n_frontier, n_listed = counts.frontier, counts.listed
    else:
        _init_state(tree.states[0], 0, _init_rows(targets, weights, unit, work), 0, 0)
        n_nodes = 1
    min_rows = max(params.min_rows_to_split, 2 * params.min_leaf_rows)
    best_first = params.max_leaves != UNLIMITED

    parent, n_rows_visited = -1, 0
    while True:
        # Find and apply the splits of the new nodes, and add those nodes to the frontier.
        for position in range(n_visited, n_nodes):
            node, state = tree.nodes[position], tree.states[position]
            rows = work.rows[state.start : state.stop]
            is_impure = _gather_node(rows, work.row_pairs, work.node_rows, tree.values[position])
            _make_leaf(node, work.node_rows.totals[WEIGHT] * unit)
            if not is_impure or len(rows) < min_rows or state.depth >= params.max_depth:
                continue
            key, constants = derive_key(seed, position), state.constant_features
            split, state.constant_features = find_split(table, params, work, rows, constants, key)
            if split.gain * unit < params.min_impurity_decrease * tree.nodes[0].weight:
                continue
            if n_listed + split.n_left_bins > len(tree.categories):
                return CATEGORIES_FULL
            n_left = _apply_split(split, table, work, rows, node, tree.categories[n_listed:])
            state.middle, state.has_missing = state.start + n_left, split.has_missing
            node.gain = split.gain * unit
            n_listed += node.n_listed
            _push(tree, n_frontier, position, best_first)
            n_frontier += 1
            n_rows_visited += len(rows)
        if parent >= 0:
            _default_missing_direction(tree, parent)

        is_finished = n_frontier == 0 or (n_nodes + 1) // 2 >= params.max_leaves
        if is_finished or n_rows_visited >= max_rows:
            counts.nodes, counts.frontier, counts.listed = n_nodes, n_frontier, n_listed
            return FINISHED if is_finished else PAUSED

        # Create the two children of the next node in the frontier.
        parent = _pop(tree, n_frontier, best_first)
        n_frontier -= 1
        state, tree.nodes[parent].left = tree.states[parent], n_nodes
        depth, constants = state.depth + 1, state.constant_features
        _init_state(tree.states[n_nodes], state.start, state.middle, depth, constants)
        _init_state(tree.states[n_nodes + 1], state.middle, state.stop, depth, constants)
        n_visited, n_nodes = n_nodes, n_nodes + 2


@inline
def _init_rows(targets: Floats, weights: Floats, unit: float, work: CartWorkspace) -> int:
    """Fill the workspace for a new tree. Returns the number of rows of positive weight."""
    n_rows = 0
    for row in range(len(weights)):
        weight = weights[row] * (1 / unit)
        work.row_pairs[row, WEIGHT], work.row_pairs[row, TARGET] = weight, targets[row]
        work.rows[uint64(n_rows)] = row
        n_rows += int(weight >= MIN_WEIGHT)
    for feature in range(len(work.features)):
        work.features[feature] = feature
    return n_rows


@inline
def _init_state(state: Any, start: int, stop: int, depth: int, constant_features: int) -> None:
    state.start, state.stop, state.depth = start, stop, depth
    state.constant_features = constant_features


@inline
def _make_leaf(node: Any, weight: float) -> None:
    node.feature, node.left, node.n_listed = LEAF, 0, 0
    node.threshold, node.weight, node.gain = 0.0, weight, 0.0
    node.is_categorical, node.missing_goes_left = False, False


@inline
def _gather_node(rows: Integers, row_pairs: Floats, node_rows: NodeRows, value: Floats) -> bool:
    """Fill `node_rows` and write the node's prediction. Returns whether the targets differ."""
    totals, pairs = node_rows.totals, node_rows.pairs
    # Targets are taken relative to the first one, so that a large offset costs no precision.
    origin = row_pairs[rows[0], TARGET]
    total_weight, total_target = _gather_pairs(rows, row_pairs, origin, pairs)
    pairs[len(rows) : len(rows) + UNROLL] = 0.0
    is_impure = total_target != 0 or _any_target_differs(rows, row_pairs, origin)
    if len(totals) == TARGET + 1:
        totals[WEIGHT], totals[TARGET] = total_weight, total_target
        value[-1] = origin + total_target / total_weight
        if len(value) == 2:
            value[0] = 1 - origin - total_target / total_weight
        return is_impure
    totals[:] = 0.0
    totals[WEIGHT] = total_weight
    for position in range(len(rows)):
        node_rows.class_slots[position] = TARGET + int(row_pairs[rows[position], TARGET])
        totals[node_rows.class_slots[position]] += pairs[position, WEIGHT]
    for label in range(len(value)):
        value[label] = totals[TARGET + label] / total_weight
    return is_impure


@kernel
def _gather_pairs(
    rows: Integers, row_pairs: Floats, origin: float, pairs: Floats
) -> tuple[float, float]:
    """Copy the rows' weights and weighted targets, and return the sum of each."""
    total_weight, total_target = 0.0, 0.0
    for position in range(len(rows)):
        weight = row_pairs.flat[2 * rows[position] + WEIGHT]
        target = weight * (row_pairs.flat[2 * rows[position] + TARGET] - origin)
        pairs.flat[2 * position + WEIGHT], pairs.flat[2 * position + TARGET] = weight, target
        total_weight += weight
        total_target += target
    return total_weight, total_target


@inline
def _any_target_differs(rows: Integers, row_pairs: Floats, target: float) -> bool:
    differs = False
    for position in range(1, len(rows)):
        differs |= row_pairs[rows[position], TARGET] != target
    return differs


@inline
def _apply_split(
    split: CartSplit,
    table: CartTable,
    work: CartWorkspace,
    rows: Integers,
    node: Any,
    categories: Integers,
) -> int:
    """Record the split in its node and partition the rows. Returns the number that go left."""
    bin_mapper, start = table.bin_mapper, table.bin_mapper.starts[split.feature]
    node.feature, node.threshold = split.feature, split.threshold
    node.is_categorical = bin_mapper.is_categorical[split.feature]
    node.missing_goes_left = split.missing_goes_left
    bins = work.node_rows.bins[: len(rows)]
    are_scaled = gather_node_bins(table, split.feature, rows, bins)
    if not node.is_categorical:
        first = int(not split.missing_goes_left)
        last = split.last_left_scaled if are_scaled else split.last_left_bin
    else:
        left_bins = work.left_bins[: split.n_left_bins]
        n_bins = bin_mapper.starts[split.feature + 1] - start
        list_distinct_bins(left_bins, n_bins, work.histogram.flags, work.left_bins)  # Sorts them.
        for bin_index in left_bins:
            work.bin_goes_left[bin_index] = True
            if bin_index != MISSING_BIN:
                categories[node.n_listed] = bin_mapper.lowest[start + bin_index]
                node.n_listed += 1
        node.missing_goes_left = work.bin_goes_left[MISSING_BIN]
        # Replacing each bin by 1 for left or 0 for right turns the subset into a range.
        for position in range(len(rows)):
            bins[position] = work.bin_goes_left[bins[position]]
        for bin_index in left_bins:
            work.bin_goes_left[bin_index] = False
        first = last = 1
    return partition_by_range(rows, bins, first, last, work.spare_rows)


@inline
def _default_missing_direction(tree: NodeBuffer, parent: int) -> None:
    """If the split saw no missing values in training, send them to the heavier child."""
    node = tree.nodes[parent]
    if not tree.states[parent].has_missing:
        node.missing_goes_left = tree.nodes[node.left].weight > tree.nodes[node.left + 1].weight


@inline
def _push(tree: NodeBuffer, n_frontier: int, position: int, best_first: bool) -> None:
    """Add a node to the frontier: a max-heap by gain, or else a stack, which keeps rows cached."""
    frontier, slot = tree.frontier, n_frontier
    gain = tree.nodes[position].gain
    while best_first and slot and tree.nodes[frontier[(slot - 1) // 2]].gain < gain:
        frontier[slot] = frontier[(slot - 1) // 2]
        slot = (slot - 1) // 2
    frontier[slot] = position


@inline
def _pop(tree: NodeBuffer, n_frontier: int, best_first: bool) -> int:
    """Remove and return the frontier's node of highest gain, or else its newest node."""
    frontier, nodes = tree.frontier, tree.nodes
    top, last = int(frontier[0]), int(frontier[n_frontier - 1])
    if not best_first:
        return last
    slot, child = 0, 1
    while child < n_frontier - 1:
        if child + 2 < n_frontier and nodes[frontier[child + 1]].gain > nodes[frontier[child]].gain:
            child += 1
        if nodes[frontier[child]].gain <= nodes[last].gain:
            break
        frontier[slot] = frontier[child]
        slot, child = child, 2 * child + 1
    frontier[slot] = last
    return top
