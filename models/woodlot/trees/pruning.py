"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone 1984)."""

import heapq

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats
from woodlot.runtime.jit import kernel
from woodlot.trees.format import LEAF, Trees


def prune(tree: Trees, alpha: float) -> Trees:
    """The smallest subtree that minimises its impurity plus `alpha` for each leaf."""
    becomes_leaf = np.zeros(len(tree.nodes), np.bool_)
    leaf_cost = alpha * tree.nodes["weight"][0]
    _find_unprofitable(tree.nodes, leaf_cost, np.zeros(len(tree.nodes)), becomes_leaf)
    return tree.collapse(becomes_leaf)


@kernel
def _find_unprofitable(
    nodes: Array, leaf_cost: float, profits: Floats, becomes_leaf: Bools
) -> None:
    """Mark the nodes whose subtree, at its best, gains no more than its extra leaves cost."""
    for position in range(len(nodes) - 1, -1, -1):
        node = nodes[position]
        if node.feature != LEAF:
            profit = node.gain - leaf_cost + profits[node.left] + profits[node.left + 1]
            # The tolerance lets an alpha taken from the pruning path remove its own branch.
            becomes_leaf[position] = profit <= 1e-12 * leaf_cost
            profits[position] = max(profit, 0.0)


def pruning_path(tree: Trees) -> tuple[Floats, Floats]:
    """The ascending alphas at which a branch is pruned, and the impurity that each step adds.

    Working bottom up, each node keeps a heap of the pruning steps in its subtree, as (-alpha, gain,
    splits). A step with a larger alpha than the node's own is merged into the node's step, because
    pruning the node removes that branch too.
    """
    gains = (tree.nodes["gain"] / tree.nodes["weight"][0]).tolist()
    lefts = tree.nodes["left"].tolist()
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for position in np.flatnonzero(~tree.is_leaf)[::-1].tolist():
        children = (heaps.pop(lefts[position] + side, []) for side in (0, 1))
        smaller, heap = sorted(children, key=len)
        for step in smaller:
            heapq.heappush(heap, step)
        gain, n_splits = gains[position], 1
        while heap and -heap[0][0] >= gain / n_splits:
            _, later_gain, later_splits = heapq.heappop(heap)
            gain, n_splits = gain + later_gain, n_splits + later_splits
        heapq.heappush(heap, (-gain / n_splits, gain, n_splits))
        heaps[position] = heap
    steps = np.array(sorted(heaps.get(0, []), reverse=True)).reshape(-1, 3)
    return -steps[:, 0], steps[:, 1]
