"""`CartGrower` prepares the table and each thread's memory, and runs `growth.py` to a deadline."""

import math
import threading
import time
from functools import partial

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.trees.binning import BinningParams, bin_features
from woodlot.trees.cart.growth import (
    CATEGORIES_FULL,
    FINISHED,
    MIN_WEIGHT,
    NodeBuffer,
    grow_nodes,
    switch_to_best_first,
)
from woodlot.trees.cart.state import ENTROPY, GINI, CartParams, CartWorkspace
from woodlot.trees.cart.table import CartTable, ScaledBins
from woodlot.trees.format import UNLIMITED, Trees
from woodlot.trees.simd import LANES

_ROW_PAIRS_PER_HISTOGRAM = 100
"""A small node's histogram takes about as long as comparing this many pairs of rows in a block."""
_CELLS_AT_ONCE = 2**24
"""The work between two checks of the deadline. It has no effect on a tree that finishes."""
_OVERTIME = 0.25
"""At the deadline, a tree gets this fraction of its time so far to make its best pending splits."""


class CartGrower:
    """Grows any number of trees on one table. Several threads may call `grow` at once."""

    def __init__(
        self,
        features: FeatureMatrix,
        n_classes: int,
        params: CartParams,
        *,
        max_bins: int | None,
        n_threads: int,
    ) -> None:
        binning = BinningParams(max_bins, splits_tails=True)
        bin_mapper, bins = bin_features(features, binning, n_threads)
        scaled = ScaledBins.none()
        params = params._replace(max_screened_rows=_max_screened_rows(features, params))
        if params.random_splits or params.max_screened_rows:
            compute = partial(ScaledBins.of, bin_mapper, bins, params.random_splits, n_threads)
            scaled = features.cached((ScaledBins, max_bins, params.random_splits), compute)
        self._table = CartTable(bin_mapper, bins, scaled)
        self._n_rows, self._n_classes, self._params = features.n_rows, n_classes, params
        self._per_thread = _PerThread()

    def grow(
        self, targets: Array, weights: Floats, seed: int, context: FitContext | None = None
    ) -> Trees:
        """Grow one tree on the rows of positive weight, until the context's hard deadline."""
        targets, weights = np.ascontiguousarray(targets, np.float64), np.ascontiguousarray(weights)
        unit = 2.0 ** max(math.frexp(weights.max())[1], -1000)
        params = self._tree_params(weights, unit)
        work, tree = self._thread_memory()
        started, end = time.monotonic(), math.inf if context is None else context.hard_deadline
        max_rows, is_overtime = 1 + _CELLS_AT_ONCE // params.max_features, False
        tree.counts["nodes"] = 0
        while True:
            inputs = self._table, targets, weights, unit, params, seed
            status = grow_nodes(*inputs, work, tree, max_rows)
            now = time.monotonic()
            if status == CATEGORIES_FULL:  # Start the tree again with a larger buffer.
                tree = tree._replace(categories=np.empty(4 * len(tree.categories), np.int32))
                self._per_thread.memory, tree.counts["nodes"] = (work, tree), 0
            elif status == FINISHED or (is_overtime and now >= end):
                break
            elif context is not None and now >= end:
                context.warn_time_limit("a tree stopped short of its full depth")
                params = switch_to_best_first(tree, params)
                end, is_overtime = now + _OVERTIME * (now - started), True

        n_nodes, _, n_listed = tree.counts[0].item()
        nodes = tree.nodes[:n_nodes].view(np.uint8).copy().view(tree.nodes.dtype)
        values = tree.values[:n_nodes].copy()
        grown = Trees.single(nodes, values, tree.categories[:n_listed].copy())
        # Nodes left in the frontier have a split but no children, and become leaves.
        return grown if params.max_leaves == UNLIMITED else grown.collapse(nodes["left"] == 0)

    def _tree_params(self, weights: Floats, unit: float) -> CartParams:
        """The parameters with those that depend on one tree's weights."""
        fraction = self._params.min_leaf_weight_fraction
        min_leaf_weight = fraction and fraction * weights.sum() / unit
        params = self._params._replace(min_leaf_weight=max(float(min_leaf_weight), MIN_WEIGHT))
        is_two_class_gini = self._n_classes == 2 and params.criterion == GINI
        if not (is_two_class_gini and np.array_equal(weights, weights.round())):
            return params
        params = params._replace(count_weight=1 / unit)
        if params.min_leaf_rows > 1:
            return params
        # `counts.py` is so fast that screening pays only with many sampled features in a block.
        n_per_block = params.max_features // _count_blocks(len(self._table.bins.places), params)
        return params._replace(max_screened_rows=min(params.max_screened_rows, 2 * n_per_block - 6))

    def _thread_memory(self) -> tuple[CartWorkspace, NodeBuffer]:
        """The calling thread's buffers, which are allocated on its first tree."""
        if not hasattr(self._per_thread, "memory"):
            params, n_rows, n_classes = self._params, self._n_rows, self._n_classes
            n_target_sums = n_classes if n_classes > 2 or params.criterion == ENTROPY else 1
            max_leaves = min(n_rows, params.max_leaves, 2 ** min(params.max_depth, 31))
            bin_counts = np.diff(self._table.bin_mapper.starts)
            self._per_thread.memory = (
                CartWorkspace.allocate(n_rows, bin_counts, n_target_sums),
                NodeBuffer.allocate(2 * max_leaves - 1, max(1, n_classes), 4 * n_rows),
            )
        memory: tuple[CartWorkspace, NodeBuffer] = self._per_thread.memory
        return memory


class _PerThread(threading.local):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as empty, so that a grower is sent to a cluster without its buffers."""
        return _PerThread, ()


def _count_blocks(n_features: int, params: CartParams) -> int:
    """About how many blocks a node's sampled features are in."""
    return min(params.max_features, math.ceil(n_features / LANES))


def _max_screened_rows(features: FeatureMatrix, params: CartParams) -> int:
    """The largest node for which screening in blocks costs less than the histograms it saves."""
    if params.criterion == ENTROPY or params.random_splits:
        return 0
    n_saved = params.max_features * np.mean(features.category_counts == 0) - 1
    n_blocks = _count_blocks(features.n_features, params)
    n_rows = int(math.sqrt(_ROW_PAIRS_PER_HISTOGRAM * max(n_saved, 0) / n_blocks))
    # A shallow tree has too few small nodes to pay for building the row-major table.
    max_leaves = min(params.max_leaves, 2 ** min(params.max_depth, 31))
    return n_rows if n_rows * max_leaves >= features.n_rows else 0
