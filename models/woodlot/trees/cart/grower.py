"""Grows one tree. A node is split as soon as it exists, and waits in a frontier for its children.

Splitting reorders the node's stretch of the row list, keeping each side's rows in order:

    before  | 2 3 5 7 8 9 |        after  | 3 7 8 | 2 5 9 |
            start      stop               start middle  stop
"""

import math
import threading
import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.runtime.jit import inline_rolled, kernel
from woodlot.trees.binning import MISSING_BIN, BinningParams, bin_features
from woodlot.trees.cart.feature_blocks import ScaledCodes, Table, gather
from woodlot.trees.cart.splitting import find_split
from woodlot.trees.cart.state import (
    ENTROPY,
    FIRST_CHANNEL,
    GROUP,
    WEIGHT,
    CartParams,
    NodeRows,
    Split,
    Workspace,
)
from woodlot.trees.format import LEAF, NODE, UNLIMITED, Trees
from woodlot.trees.occupied_bins import list_codes
from woodlot.trees.partition import BATCH_ROWS, append_right_rows, partition_batch, within
from woodlot.trees.randomness import derive_key
from woodlot.trees.simd import LANES

FINISHED, PAUSED, OUT_OF_ROOM = 0, 1, 2

TINIEST_WEIGHT = 1e-150  # Any less and the product of two weights would be zero.

_EXTENT = np.dtype(
    [
        ("start", np.int64),
        ("middle", np.int64),
        ("stop", np.int64),
        ("depth", np.int64),
        ("constant_features", np.int64),
        ("missing_was_seen", np.bool_),
    ],
    align=True,
)

_COUNTS = np.dtype([("nodes", np.int64), ("waiting", np.int64), ("listed", np.int64)], align=True)


class GrowingTree(NamedTuple):
    """Room for a growing tree."""

    nodes: Array
    values: Floats
    categories: Integers
    extents: Array
    frontier: Integers
    counts: Array
    """One record, of the nodes, those in the frontier, and the listed categories."""

    @classmethod
    def allocate(cls, max_nodes: int, n_outputs: int, n_categories: int) -> "GrowingTree":
        return cls(
            np.empty(max_nodes, NODE),
            np.empty((max_nodes, n_outputs)),
            np.empty(n_categories, np.int32),
            np.empty(max_nodes, _EXTENT),
            np.empty(max_nodes, np.int64),
            np.zeros(1, _COUNTS),
        )


@kernel
def grow(
    table: Table,
    targets: Floats,
    weights: Floats,
    unit: float,
    rules: CartParams,
    seed: int,
    work: Workspace,
    tree: GrowingTree,
    most_rows: int,
) -> int:
    """Start a tree that has no nodes, or go on with it. Pauses after visiting `most_rows` rows.

    Weights are counted in `unit`, a power of two, which keeps their products in range.
    At a pause, or where `max_leaves` ends growth, waiting nodes have a split but no children.
    """
    counts = tree.counts[0]
    n_nodes, n_visited, n_waiting, n_listed = counts.nodes, counts.nodes, 0, 0
    if n_nodes:
        n_waiting, n_listed = counts.waiting, counts.listed
    else:
        _place(tree.extents[0], 0, _list_rows(targets, weights, unit, work), 0, 0)
        n_nodes = 1
    min_rows = max(rules.min_rows_to_split, 2 * rules.min_leaf_rows)
    best_first = rules.max_leaves != UNLIMITED

    parent, n_rows_visited = -1, 0
    while True:
        for position in range(n_visited, n_nodes):
            node, extent = tree.nodes[position], tree.extents[position]
            rows = work.rows[extent.start : extent.stop]
            is_mixed = _collect(rows, work.row_pairs, work.node_rows, tree.values[position])
            _make_leaf(node, work.node_rows.totals[WEIGHT] * unit)
            if not is_mixed or len(rows) < min_rows or extent.depth >= rules.max_depth:
                continue
            key, constants = derive_key(seed, position), extent.constant_features
            split, extent.constant_features = find_split(table, rules, work, rows, constants, key)
            if split.gain * unit < rules.min_impurity_decrease * tree.nodes[0].weight:
                continue
            if n_listed + split.n_left_codes > len(tree.categories):
                return OUT_OF_ROOM
            n_left = _apply(split, table, work, rows, node, tree.categories[n_listed:])
            extent.middle, extent.missing_was_seen = extent.start + n_left, split.has_missing
            node.gain = split.gain * unit
            n_listed += node.n_listed
            _push(tree, n_waiting, position, best_first)
            n_waiting += 1
            n_rows_visited += len(rows)
        if parent >= 0:
            _settle_missing(tree, parent)
        is_finished = n_waiting == 0 or (n_nodes + 1) // 2 >= rules.max_leaves
        if is_finished or n_rows_visited >= most_rows:
            counts.nodes, counts.waiting, counts.listed = n_nodes, n_waiting, n_listed
            return FINISHED if is_finished else PAUSED
        parent = _pop(tree, n_waiting, best_first)
        n_waiting -= 1
        extent, tree.nodes[parent].left = tree.extents[parent], n_nodes
        depth, constants = extent.depth + 1, extent.constant_features
        _place(tree.extents[n_nodes], extent.start, extent.middle, depth, constants)
        _place(tree.extents[n_nodes + 1], extent.middle, extent.stop, depth, constants)
        n_visited, n_nodes = n_nodes, n_nodes + 2


@inline_rolled
def _list_rows(targets: Floats, weights: Floats, unit: float, work: Workspace) -> int:
    """Fill the workspace for a new tree. Returns the number of rows that have a weight."""
    n_rows = 0
    for row in range(len(weights)):
        weight = weights[row] * (1 / unit)
        work.row_pairs[row, 0], work.row_pairs[row, 1] = weight, targets[row]
        work.rows[uint64(n_rows)] = row
        n_rows += int(weight >= TINIEST_WEIGHT)
    for feature in range(len(work.features)):
        work.features[feature] = feature
    return n_rows


@inline_rolled
def _place(extent: Any, start: int, stop: int, depth: int, constant_features: int) -> None:
    extent.start, extent.stop, extent.depth = start, stop, depth
    extent.constant_features = constant_features


@inline_rolled
def _make_leaf(node: Any, weight: float) -> None:
    node.feature, node.left, node.n_listed = LEAF, 0, 0
    node.threshold, node.weight, node.gain = 0.0, weight, 0.0
    node.is_categorical, node.missing_goes_left = False, False


@inline_rolled
def _collect(rows: Integers, row_pairs: Floats, node_rows: NodeRows, value: Floats) -> bool:
    """Collect and total the rows, and write the node's value. Returns whether targets differ."""
    totals, pairs = node_rows.totals, node_rows.pairs
    # Measured from one of the node's own targets, a large common offset costs no precision.
    origin, total_weight, total_amount = row_pairs[rows[0], 1], 0.0, 0.0
    for position in range(len(rows)):
        weight, target = row_pairs[rows[position], 0], row_pairs[rows[position], 1]
        pairs[position, 0], pairs[position, 1] = weight, weight * (target - origin)
        total_weight += weight
        total_amount += weight * (target - origin)
    pairs[len(rows) : len(rows) + GROUP] = 0.0
    is_mixed = total_amount != 0 or _any_differs(rows, row_pairs, origin)
    if len(totals) == FIRST_CHANNEL + 1:
        totals[WEIGHT], totals[FIRST_CHANNEL] = total_weight, total_amount
        value[-1] = origin + total_amount / total_weight
        if len(value) == 2:
            value[0] = 1 - origin - total_amount / total_weight
        return is_mixed
    totals[:] = 0.0
    totals[WEIGHT] = total_weight
    for position in range(len(rows)):
        node_rows.channels[position] = FIRST_CHANNEL + int(row_pairs[rows[position], 1])
        totals[node_rows.channels[position]] += pairs[position, 0]
    for label in range(len(value)):
        value[label] = totals[FIRST_CHANNEL + label] / total_weight
    return is_mixed


@inline_rolled
def _any_differs(rows: Integers, row_pairs: Floats, target: float) -> bool:
    differs = False
    for position in range(1, len(rows)):
        differs |= row_pairs[rows[position], 1] != target
    return differs


@inline_rolled
def _apply(
    split: Split,
    table: Table,
    work: Workspace,
    rows: Integers,
    node: Any,
    categories: Integers,
) -> int:
    """Record the split in its node and move the left rows to the front. Returns their number."""
    bin_mapper, start = table.bin_mapper, table.bin_mapper.starts[split.feature]
    node.feature, node.threshold = split.feature, split.threshold
    node.is_categorical = bin_mapper.is_categorical[split.feature]
    node.missing_goes_left = split.missing_goes_left
    codes = work.node_rows.codes[: len(rows)]
    are_scaled = gather(table, split.feature, rows, codes)
    if not node.is_categorical:
        first = int(not split.missing_goes_left)
        last = split.last_left_scaled if are_scaled else split.last_left_bin
    else:
        left_codes = work.left_codes[: split.n_left_codes]
        list_codes(
            left_codes, bin_mapper.starts[split.feature + 1] - start, work.tally.marks, left_codes
        )
        for code in left_codes:
            work.goes_left[code] = True
            if code != MISSING_BIN:
                categories[node.n_listed] = bin_mapper.lowest[start + code]
                node.n_listed += 1
        node.missing_goes_left = work.goes_left[MISSING_BIN]
        for position in range(len(rows)):
            codes[position] = work.goes_left[codes[position]]
        for code in left_codes:
            work.goes_left[code] = False
        first = last = 1
    return _divide(rows, codes, first, last, work.spare_rows)


@inline_rolled
def _divide(rows: Integers, codes: Integers, first: int, last: int, spare: Integers) -> int:
    """Move the rows whose codes lie in a range to the front, and return their number."""
    n_left = 0
    for start in range(0, len(rows), BATCH_ROWS):
        n_left = partition_batch(rows, start, within(codes, start, first, last), n_left, spare)
    append_right_rows(rows, n_left, spare)
    return n_left


@inline_rolled
def _settle_missing(tree: GrowingTree, parent: int) -> None:
    """Where training had no missing value to learn from, one follows the heavier child."""
    node = tree.nodes[parent]
    if not tree.extents[parent].missing_was_seen:
        node.missing_goes_left = tree.nodes[node.left].weight > tree.nodes[node.left + 1].weight


@inline_rolled
def _push(tree: GrowingTree, n_waiting: int, position: int, best_first: bool) -> None:
    """The frontier is a stack, which keeps rows in the cache, or else a heap by gain."""
    frontier, place = tree.frontier, n_waiting
    gain = tree.nodes[position].gain
    while best_first and place and tree.nodes[frontier[(place - 1) // 2]].gain < gain:
        frontier[place] = frontier[(place - 1) // 2]
        place = (place - 1) // 2
    frontier[place] = position


@inline_rolled
def _pop(tree: GrowingTree, n_waiting: int, best_first: bool) -> int:
    frontier, nodes = tree.frontier, tree.nodes
    top, last = int(frontier[0]), int(frontier[n_waiting - 1])
    if not best_first:
        return last
    place, child = 0, 1
    while child < n_waiting - 1:
        if child + 2 < n_waiting and nodes[frontier[child + 1]].gain > nodes[frontier[child]].gain:
            child += 1
        if nodes[frontier[child]].gain <= nodes[last].gain:
            break
        frontier[place] = frontier[child]
        place, child = child, 2 * child + 1
    frontier[place] = last
    return top


# MERGED from woodlot.trees.cart.grower:
# Directs the CART kernels.


_PAIRS_PER_TALLY = 100
"""A small node's tally takes about as long as comparing so many pairs of rows in a block."""
_CELLS_AT_ONCE = 2**24  # Between looks at the clock. It cannot change a tree that is finished.
_OVERTIME = 0.25
"""Of the time that a tree has taken, how much more it gets to make its best waiting splits."""


class _PerThread(threading.local):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A grower that is sent to a cluster leaves its threads' memory behind."""
        return _PerThread, ()


class CartGrower:
    """Grows any number of trees on one table, from any number of threads."""

    def __init__(
        self,
        features: FeatureMatrix,
        n_classes: int,
        rules: CartParams,
        *,
        max_bins: int | None,
        n_threads: int,
    ) -> None:
        bin_mapper, codes = bin_features(
            features, BinningParams(max_bins, splits_tails=True), n_threads
        )
        scaled = ScaledCodes.none()
        rules = rules._replace(max_screened_rows=_max_screened_rows(features, rules))
        if rules.random_splits or rules.max_screened_rows:
            compute = partial(ScaledCodes.of, bin_mapper, codes, rules.random_splits, n_threads)
            scaled = features.cached((ScaledCodes, max_bins, rules.random_splits), compute)
        self._table = Table(bin_mapper, codes, scaled)
        self._n_rows, self._n_classes, self._rules = features.n_rows, n_classes, rules
        self._per_thread = _PerThread()

    def grow(
        self, targets: Array, weights: Floats, seed: int, context: FitContext | None = None
    ) -> Trees:
        """Grow one tree on the rows that have a weight, until the context's hard deadline."""
        targets, weights = np.ascontiguousarray(targets, np.float64), np.ascontiguousarray(weights)
        unit = 2.0 ** max(math.frexp(weights.max())[1], -1000)
        least = (
            self._rules.min_leaf_weight_fraction
            and self._rules.min_leaf_weight_fraction * weights.sum() / unit
        )
        rules = self._rules._replace(min_leaf_weight=max(float(least), TINIEST_WEIGHT))
        work, tree = self._memory()
        started, end = time.monotonic(), math.inf if context is None else context.hard_deadline
        most_rows, is_overtime = 1 + _CELLS_AT_ONCE // rules.max_features, False
        tree.counts["nodes"] = 0
        while True:
            status = grow(self._table, targets, weights, unit, rules, seed, work, tree, most_rows)
            now = time.monotonic()
            if status == OUT_OF_ROOM:
                tree = tree._replace(categories=np.empty(4 * len(tree.categories), np.int32))
                self._per_thread.memory, tree.counts["nodes"] = (work, tree), 0
            elif status == FINISHED or (is_overtime and now >= end):
                break
            elif context is not None and now >= end:
                context.warn_time_limit("a tree stopped short of its full depth")
                rules = _to_best_first(tree, rules)
                end, is_overtime = now + _OVERTIME * (now - started), True

        n_nodes, _, n_listed = tree.counts[0].item()
        nodes = tree.nodes[:n_nodes].view(np.uint8).copy().view(tree.nodes.dtype)
        values = tree.values[:n_nodes].copy()
        grown = Trees.single(nodes, values, tree.categories[:n_listed].copy())
        return grown if rules.max_leaves == UNLIMITED else grown.cut(nodes["left"] == 0)

    def _memory(self) -> tuple[Workspace, GrowingTree]:
        if not hasattr(self._per_thread, "memory"):
            rules, n_rows, n_classes = self._rules, self._n_rows, self._n_classes
            has_class_channels = n_classes > 2 or rules.criterion == ENTROPY
            n_channels = n_classes if has_class_channels else 1
            max_leaves = min(n_rows, rules.max_leaves, 2 ** min(rules.max_depth, 31))
            self._per_thread.memory = (
                Workspace.allocate(n_rows, np.diff(self._table.bin_mapper.starts), n_channels),
                GrowingTree.allocate(2 * max_leaves - 1, max(1, n_classes), 4 * n_rows),
            )
        memory: tuple[Workspace, GrowingTree] = self._per_thread.memory
        return memory


def _to_best_first(tree: GrowingTree, rules: CartParams) -> CartParams:
    """Depth-first growth that simply stopped would leave half of the rows in one leaf."""
    waiting = tree.frontier[: tree.counts["waiting"][0]]
    waiting[:] = waiting[np.argsort(-tree.nodes["gain"][waiting])]  # A sorted list is a heap.
    return rules._replace(max_leaves=min(rules.max_leaves, UNLIMITED - 1))


def _max_screened_rows(features: FeatureMatrix, rules: CartParams) -> int:
    """Up to how many rows rating all their cuts in blocks costs less than the tallies it saves."""
    if rules.criterion == ENTROPY or rules.random_splits:
        return 0
    n_saved = rules.max_features * np.mean(features.category_counts == 0) - 1
    n_blocks = min(rules.max_features, math.ceil(features.n_features / LANES))
    n_rows = int(math.sqrt(_PAIRS_PER_TALLY * max(n_saved, 0) / n_blocks))
    # Shallow trees have too few small nodes to pay for the scaled codes.
    max_leaves = min(rules.max_leaves, 2 ** min(rules.max_depth, 31))
    return n_rows if n_rows * max_leaves >= features.n_rows else 0
