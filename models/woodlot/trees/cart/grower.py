"""Directs the CART kernels."""

import math
import threading

import numpy as np

from woodlot.arrays import Array, Floats
from woodlot.data import FeatureMatrix
from woodlot.trees.cart.growth import OUT_OF_ROOM, Sapling, grow
from woodlot.trees.cart.state import ENTROPY, Rules, Workspace
from woodlot.trees.coding import Resolution, coded
from woodlot.trees.format import UNLIMITED, Trees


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
        self._codebook, self._codes = coded(features, Resolution(max_bins), n_threads)
        self._n_rows, self._n_classes, self._rules = features.n_rows, n_classes, rules
        self._per_thread = threading.local()

    def grow(self, targets: Array, weights: Floats, seed: int) -> Trees:
        """Grow one tree on the rows that have a weight."""
        targets = np.asarray(targets, np.float64)
        # Scaling by a power of two is exact, and keeps products of weights in range.
        scale = 2.0 ** math.frexp(weights.max())[1]
        scaled_weights = weights / scale
        work, tree = self._memory()
        while True:
            n_nodes, n_listed = grow(
                self._codebook, self._codes, targets, scaled_weights, self._rules, seed, work, tree
            )
            if n_listed != OUT_OF_ROOM:
                break
            tree = tree._replace(categories=np.empty(4 * len(tree.categories), np.int32))
            self._per_thread.memory = work, tree

        nodes = tree.nodes[:n_nodes].view(np.uint8).copy().view(tree.nodes.dtype)
        nodes["weight"] *= scale
        nodes["gain"] *= scale
        values = tree.values[:n_nodes].copy()
        grown = Trees.single(nodes, values, tree.categories[:n_listed].copy())
        return grown if self._rules.max_leaves == UNLIMITED else grown.cut(nodes["left"] == 0)

    def _memory(self) -> tuple[Workspace, Sapling]:
        if not hasattr(self._per_thread, "memory"):
            rules, n_rows, n_classes = self._rules, self._n_rows, self._n_classes
            has_class_channels = n_classes > 2 or rules.criterion == ENTROPY
            n_channels = n_classes if has_class_channels else 1
            max_leaves = min(n_rows, rules.max_leaves, 2 ** min(rules.max_depth, 31))
            self._per_thread.memory = (
                Workspace.allocate(n_rows, np.diff(self._codebook.starts), n_channels),
                Sapling.allocate(2 * max_leaves - 1, max(1, n_classes), 4 * n_rows),
            )
        memory: tuple[Workspace, Sapling] = self._per_thread.memory
        return memory
