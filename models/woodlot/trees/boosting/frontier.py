"""Decides which nodes are split next, creates their children, and assigns histogram slots.

A tree begins with `add_root`, and then repeats four steps until no node can be split:

1. The tree method finds the best split of each node in `Frontier.pairs`.
2. `split_batch` chooses some nodes that have a split, and creates their children.
3. The rows of those parents are partitioned.
4. `pair_children` lists the new siblings for step 1.
"""

from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting.gradients import GradientScale, RootSums
from woodlot.trees.boosting.splitting import leaf_value
from woodlot.trees.boosting.state import NO_NODE, TreeParams
from woodlot.trees.format import UNLIMITED
from woodlot.trees.randomness import derive_key

_COUNTS = np.dtype([(name, np.int64) for name in ("nodes", "waiting", "pairs", "slots", "free")])


class Frontier(NamedTuple):
    """The lists of nodes between the four steps."""

    counts: Array
    """One record: the tree's size, the lengths of the lists, and the histogram slots ever used."""
    waiting: Integers
    """Nodes that have a split but no children yet, oldest first."""
    parents: Integers
    """The nodes of the latest batch."""
    pairs: Integers
    """The siblings to search, the one with fewer rows first. The root is paired with `NO_NODE`."""
    row_counts: Integers
    """For each of `parents`, the numbers of rows in its left and right child."""
    free_slots: Integers

    @classmethod
    def allocate(cls) -> "Frontier":
        waiting, parents, free_slots = np.empty((3, 1), np.int64)
        pairs, row_counts = np.empty((2, 1, 2), np.int64)
        return cls(np.zeros(1, _COUNTS), waiting, parents, pairs, row_counts, free_slots)


@kernel
def add_root(
    params: TreeParams,
    scale: GradientScale,
    nodes: Array,
    frontier: Frontier,
    sums: RootSums,
    tree_index: int,
) -> None:
    """Begin a new tree. Its hessian is zero if subsampling drew no rows."""
    root = nodes[0]
    _reset(root, sums.gradient, sums.hessian, 0, derive_key(params.seed, tree_index))
    root.min_value, root.max_value, root.slot = -params.max_step, params.max_step, 0
    root.value = params.learning_rate * _value(params, scale, root) if sums.hessian else 0.0
    count = frontier.counts[0]
    count.nodes, count.waiting, count.slots, count.free = 1, 0, 1, 0
    count.pairs = sums.hessian > 0
    frontier.pairs[0, 0], frontier.pairs[0, 1] = 0, NO_NODE


@kernel
def nodes_needed(frontier: Frontier) -> int:
    """An upper bound on the tree's size after the next batch."""
    count = frontier.counts[0]
    return int(count.nodes + 2 * (count.waiting + 2 * count.pairs))


@kernel
def split_batch(
    params: TreeParams, scale: GradientScale, nodes: Array, frontier: Frontier, max_size: int
) -> int:
    """Give up to `max_size` nodes their children. Lists them in `parents`, and counts them."""
    count, waiting = frontier.counts[0], frontier.waiting
    for pair in frontier.pairs[: count.pairs]:
        for node_id in (min(pair[0], pair[1]), max(pair[0], pair[1])):
            if node_id != NO_NODE and nodes[node_id].gain > 0:
                waiting[count.waiting] = node_id
                count.waiting += 1
            elif node_id != NO_NODE:
                _free_slot(frontier, nodes[node_id])
    size, first = min(max_size, count.waiting, params.max_leaves - (count.nodes + 1) // 2), 0
    if params.max_leaves == UNLIMITED:
        # The order cannot change the tree. Taking the newest nodes keeps few histograms alive.
        first = count.waiting - size
    elif params.best_first:
        size = min(size, 1)
        for position in range(count.waiting):
            if nodes[waiting[position]].gain > nodes[waiting[first]].gain:
                first = position
    for index in range(size):
        frontier.parents[index] = waiting[first + index]
        _add_children(params, scale, nodes, nodes[waiting[first + index]], count.nodes)
        count.nodes += 2
    count.waiting -= size
    for position in range(first, count.waiting):
        waiting[position] = waiting[position + size]
    return int(size)


@kernel
def pair_children(params: TreeParams, nodes: Array, frontier: Frontier, n_parents: int) -> None:
    """List the new children that are shallow enough to be split.

    The larger child inherits its parent's histogram slot, ready for histogram subtraction.
    """
    count = frontier.counts[0]
    count.pairs = 0
    for index in range(n_parents):
        parent = nodes[frontier.parents[index]]
        if parent.depth + 1 >= params.max_depth:
            _free_slot(frontier, parent)
            continue
        left_is_larger = frontier.row_counts[index, 0] > frontier.row_counts[index, 1]
        smaller, larger = parent.left + left_is_larger, parent.left + 1 - left_is_larger
        frontier.pairs[count.pairs, 0], frontier.pairs[count.pairs, 1] = smaller, larger
        count.pairs += 1
        nodes[larger].slot = parent.slot
        if count.free:
            count.free -= 1
            nodes[smaller].slot = frontier.free_slots[count.free]
        else:
            nodes[smaller].slot = count.slots
            count.slots += 1


@inline
def _free_slot(frontier: Frontier, node: Any) -> None:
    count = frontier.counts[0]
    frontier.free_slots[count.free] = node.slot
    count.free += 1


@inline
def _add_children(
    params: TreeParams, scale: GradientScale, nodes: Array, parent: Any, left_id: int
) -> None:
    parent.left, left, right = left_id, nodes[left_id], nodes[left_id + 1]
    gradient, hessian, depth = parent.left_gradient, parent.left_hessian, parent.depth + 1
    _reset(left, gradient, hessian, depth, derive_key(parent.key, 0))
    gradient, hessian = parent.gradient - gradient, parent.hessian - hessian
    _reset(right, gradient, hessian, depth, derive_key(parent.key, 1))
    for child in (left, right):
        child.min_value, child.max_value = parent.min_value, parent.max_value
    left_value, right_value = _value(params, scale, left), _value(params, scale, right)
    left.value, right.value = params.learning_rate * left_value, params.learning_rate * right_value
    # Under a monotone constraint, the midpoint of the two values bounds all leaves below them.
    if params.monotone[parent.feature] > 0:
        left.max_value = right.min_value = (left_value + right_value) / 2
    elif params.monotone[parent.feature] < 0:
        left.min_value = right.max_value = (left_value + right_value) / 2


@inline
def _reset(node: Any, gradient: int, hessian: int, depth: int, key: int) -> None:
    """Make a record, which an earlier tree may have used, a leaf with these sums."""
    node.gradient, node.hessian, node.depth, node.key = gradient, hessian, depth, key
    node.gain, node.feature, node.left, node.is_categorical = 0.0, 0, 0, False
    node.weight, node.adjusted_gain = 0, 0.0


@inline
def _value(params: TreeParams, scale: GradientScale, node: Any) -> float:
    bounds = (node.min_value, node.max_value)
    return leaf_value(params, node.gradient * scale.gradient, node.hessian * scale.hessian, bounds)
