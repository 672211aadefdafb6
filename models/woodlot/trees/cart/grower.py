"""Directs the CART kernels."""

import math
import threading
import time
from functools import partial

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.trees.cart.growth import FINISHED, OUT_OF_ROOM, TINIEST_WEIGHT, GrowingTree, grow
from woodlot.trees.cart.scaled_codes import ScaledCodes, Table
from woodlot.trees.cart.state import ENTROPY, Rules, Workspace
from woodlot.trees.coding import Resolution, coded
from woodlot.trees.format import UNLIMITED, Trees
from woodlot.trees.vectors import LANES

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
        rules: Rules,
        *,
        max_bins: int | None,
        n_threads: int,
    ) -> None:
        codebook, codes = coded(features, Resolution(max_bins, splits_tails=True), n_threads)
        scaled = ScaledCodes.none()
        rules = rules._replace(max_screened_rows=_max_screened_rows(features, rules))
        if rules.random_splits or rules.max_screened_rows:
            compute = partial(ScaledCodes.of, codebook, codes, rules.random_splits, n_threads)
            scaled = features.cached((ScaledCodes, max_bins, rules.random_splits), compute)
        self._table = Table(codebook, codes, scaled)
        self._n_rows, self._n_classes, self._rules = features.n_rows, n_classes, rules
        self._per_thread = _PerThread()

    def grow(
        self, targets: Array, weights: Floats, seed: int, context: FitContext | None = None
    ) -> Trees:
        """Grow one tree on the rows that have a weight, until the context's hard deadline."""
        targets, weights = np.ascontiguousarray(targets, np.float64), np.ascontiguousarray(weights)
        unit = 2.0 ** max(math.frexp(weights.max())[1], -1000)
        least = self._rules.min_leaf_share and self._rules.min_leaf_share * weights.sum() / unit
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
                Workspace.allocate(n_rows, np.diff(self._table.codebook.starts), n_channels),
                GrowingTree.allocate(2 * max_leaves - 1, max(1, n_classes), 4 * n_rows),
            )
        memory: tuple[Workspace, GrowingTree] = self._per_thread.memory
        return memory


def _to_best_first(tree: GrowingTree, rules: Rules) -> Rules:
    """Depth-first growth that simply stopped would leave half of the rows in one leaf."""
    waiting = tree.frontier[: tree.counts["waiting"][0]]
    waiting[:] = waiting[np.argsort(-tree.nodes["gain"][waiting])]  # A sorted list is a heap.
    return rules._replace(max_leaves=min(rules.max_leaves, UNLIMITED - 1))


def _max_screened_rows(features: FeatureMatrix, rules: Rules) -> int:
    """Up to how many rows rating all their cuts in blocks costs less than the tallies it saves."""
    if rules.criterion == ENTROPY or rules.random_splits:
        return 0
    n_saved = rules.max_features * np.mean(features.category_counts == 0) - 1
    n_blocks = min(rules.max_features, math.ceil(features.n_features / LANES))
    n_rows = int(math.sqrt(_PAIRS_PER_TALLY * max(n_saved, 0) / n_blocks))
    # Shallow trees have too few small nodes to pay for the scaled codes.
    max_leaves = min(rules.max_leaves, 2 ** min(rules.max_depth, 31))
    return n_rows if n_rows * max_leaves >= features.n_rows else 0
