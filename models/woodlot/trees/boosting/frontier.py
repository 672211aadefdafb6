"""Decides which nodes are split next, and which slot holds each node's histogram.

Growth repeats four steps: search the newest nodes for their splits, `open_batch` to give some
nodes children, divide those parents' rows, and `pair_children` for the next search.
"""

from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting.gradients import Totals
from woodlot.trees.boosting.splitting import leaf_value
from woodlot.trees.boosting.state import NO_NODE, Rules, Units
from woodlot.trees.format import UNLIMITED
from woodlot.trees.randomness import derive_key

_COUNTS = np.dtype([(name, np.int64) for name in ("nodes", "waiting", "pairs", "slots", "free")])


class Frontier(NamedTuple):
    counts: Array
    """One record: how much of each list is in use, and how many slots were ever taken."""
    waiting: Integers
    """Nodes that have a split but no children yet, oldest first."""
    parents: Integers
    pairs: Integers
    """The siblings to search, the one with fewer rows first. The root is paired with NO_NODE."""
    row_counts: Integers
    """For each parent, its left and right child's numbers of rows."""
    free_slots: Integers

    @classmethod
    def allocate(cls) -> "Frontier":
        waiting, parents, free_slots = np.empty((3, 1), np.int64)
        pairs, row_counts = np.empty((2, 1, 2), np.int64)
        return cls(np.zeros(1, _COUNTS), waiting, parents, pairs, row_counts, free_slots)


@kernel
def begin(
    rules: Rules, units: Units, branches: Array, frontier: Frontier, totals: Totals, index: int
) -> None:
    """Open the root of the run's `index`th tree."""
    open_root(
        rules, units, branches, totals.gradient, totals.hessian, derive_key(rules.seed, index)
    )
    count = frontier.counts[0]
    count.nodes, count.waiting, count.slots, count.free = 1, 0, 1, 0
    count.pairs = totals.hessian > 0
    frontier.pairs[0, 0], frontier.pairs[0, 1], branches[0].slot = 0, NO_NODE, 0


@kernel
def nodes_needed(frontier: Frontier) -> int:
    """The most nodes that the tree can have after the next batch."""
    count = frontier.counts[0]
    return int(count.nodes + 2 * (count.waiting + 2 * count.pairs))


@kernel
def open_batch(rules: Rules, units: Units, branches: Array, frontier: Frontier, limit: int) -> int:
    """Give up to `limit` nodes their children. Lists them in `parents` and returns how many."""
    count, waiting = frontier.counts[0], frontier.waiting
    for pair in frontier.pairs[: count.pairs]:
        for node in (min(pair[0], pair[1]), max(pair[0], pair[1])):
            if node != NO_NODE and branches[node].gain > 0:
                waiting[count.waiting] = node
                count.waiting += 1
            elif node != NO_NODE:
                _release(frontier, branches[node])
    size, first = min(limit, count.waiting, rules.max_leaves - (count.nodes + 1) // 2), 0
    if rules.max_leaves == UNLIMITED:
        # The order cannot change the tree, and the newest first keeps few histograms alive.
        first = count.waiting - size
    elif rules.best_first:
        size = min(size, 1)
        for position in range(count.waiting):
            if branches[waiting[position]].gain > branches[waiting[first]].gain:
                first = position
    for index in range(size):
        frontier.parents[index] = waiting[first + index]
        open_children(rules, units, branches, branches[waiting[first + index]], count.nodes)
        count.nodes += 2
    count.waiting -= size
    for position in range(first, count.waiting):
        waiting[position] = waiting[position + size]
    return int(size)


@kernel
def pair_children(rules: Rules, branches: Array, frontier: Frontier, n_parents: int) -> None:
    """List the children that may be split in turn. The larger takes over its parent's slot."""
    count = frontier.counts[0]
    count.pairs = 0
    for index in range(n_parents):
        parent = branches[frontier.parents[index]]
        if parent.depth + 1 >= rules.max_depth:
            _release(frontier, parent)
            continue
        left_is_larger = frontier.row_counts[index, 0] > frontier.row_counts[index, 1]
        smaller, larger = parent.left + left_is_larger, parent.left + 1 - left_is_larger
        frontier.pairs[count.pairs, 0], frontier.pairs[count.pairs, 1] = smaller, larger
        count.pairs += 1
        branches[larger].slot = parent.slot
        if count.free:
            count.free -= 1
            branches[smaller].slot = frontier.free_slots[count.free]
        else:
            branches[smaller].slot = count.slots
            count.slots += 1


@inline
def _release(frontier: Frontier, branch: Any) -> None:
    count = frontier.counts[0]
    frontier.free_slots[count.free] = branch.slot
    count.free += 1


# MERGED from woodlot.trees.boosting.branching:
# Opens the nodes of a growing tree, with their sums and values.


@inline
def open_root(
    rules: Rules, units: Units, branches: Array, gradient: int, hessian: int, key: int
) -> None:
    _open(branches[0], gradient, hessian, 0, key)
    branches[0].lowest_value, branches[0].highest_value = -np.inf, np.inf
    branches[0].value = rules.learning_rate * _value(rules, units, branches[0]) if hessian else 0.0


@inline
def open_children(rules: Rules, units: Units, branches: Array, parent: Any, first: int) -> None:
    parent.left, left, right = first, branches[first], branches[first + 1]
    gradient, hessian, depth = parent.left_gradient, parent.left_hessian, parent.depth + 1
    _open(left, gradient, hessian, depth, derive_key(parent.key, 0))
    _open(
        right,
        parent.gradient - gradient,
        parent.hessian - hessian,
        depth,
        derive_key(parent.key, 1),
    )
    for child in (left, right):
        child.lowest_value, child.highest_value = parent.lowest_value, parent.highest_value
    left_value, right_value = _value(rules, units, left), _value(rules, units, right)
    left.value, right.value = rules.learning_rate * left_value, rules.learning_rate * right_value
    # No leaf under one child may cross to the other's side of their midpoint.
    if rules.directions[parent.feature] > 0:
        left.highest_value = right.lowest_value = (left_value + right_value) / 2
    elif rules.directions[parent.feature] < 0:
        left.lowest_value = right.highest_value = (left_value + right_value) / 2


@inline
def _open(branch: Any, gradient: int, hessian: int, depth: int, key: int) -> None:
    branch.gradient, branch.hessian, branch.depth, branch.key = gradient, hessian, depth, key
    branch.gain, branch.feature, branch.left, branch.is_categorical = 0.0, 0, 0, False
    branch.weight, branch.merit = 0, 0.0


@inline
def _value(rules: Rules, units: Units, branch: Any) -> float:
    bounds = (branch.lowest_value, branch.highest_value)
    return leaf_value(
        rules, branch.gradient * units.gradient, branch.hessian * units.hessian, bounds
    )
