"""The bookkeeping of a growing tree: opening children, pruning, and the final format."""

from typing import Any

import numpy as np

from woodlot.arrays import Array, Floats, Integers
from woodlot.jit import inline, kernel
from woodlot.trees.boosting.splitting import leaf_value
from woodlot.trees.boosting.state import Rules, Sapling, Units
from woodlot.trees.coding import BYTE_CODES, MISSING, Codebook
from woodlot.trees.format import LEAF, NODE, Trees
from woodlot.trees.randomness import derive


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
    _open(left, gradient, hessian, depth, derive(parent.key, 0))
    _open(right, parent.gradient - gradient, parent.hessian - hessian, depth, derive(parent.key, 1))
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


@inline
def _value(rules: Rules, units: Units, branch: Any) -> float:
    bounds = (branch.lowest_value, branch.highest_value)
    return leaf_value(
        rules, branch.gradient * units.gradient, branch.hessian * units.hessian, bounds
    )


@kernel
def settle(branches: Array, gamma: float, kept: Integers) -> int:
    """From the bottom up, undo splits that gain less than gamma and have no split below them.

    The nodes that fall take their new leaf's value, because the rows are still sorted by them.
    On the way up, weights are added and a split that saw no missing value sends it to the heavier
    child. Lists the remaining nodes level by level in `kept`, and returns their number.
    """
    for node in range(len(branches) - 1, -1, -1):
        branch = branches[node]
        if branch.left == 0:
            branch.gain = 0.0
            continue
        left, right = branches[branch.left], branches[branch.left + 1]
        branch.weight = left.weight + right.weight
        if not branch.has_missing:
            branch.missing_goes_left = left.weight > right.weight
        if branch.gain < gamma and left.gain + right.gain == 0:
            branch.gain = 0.0
    for branch in branches:
        if branch.left != 0 and branch.gain == 0:
            branches[branch.left].value = branches[branch.left + 1].value = branch.value
            branch.left = 0
    kept[0], n_kept, position = 0, 1, 0
    while position < n_kept:
        first_child = branches[kept[position]].left
        if first_child:
            kept[n_kept], kept[n_kept + 1] = first_child, first_child + 1
            n_kept += 2
        position += 1
    return n_kept


def finished(tree: Sapling, kept: Integers, codebook: Codebook, edges: Floats) -> Trees:
    """The kept nodes in the shared format."""
    nodes, values = np.zeros(len(kept), NODE), np.empty((len(kept), 1))
    categories = np.empty(len(kept) // 2 * BYTE_CODES, np.int32)
    n_listed = _finish(tree, kept, codebook, edges, nodes, values, categories)
    return Trees.single(nodes, values, categories[:n_listed].copy())


@kernel
def _finish(
    tree: Sapling,
    kept: Integers,
    codebook: Codebook,
    edges: Floats,
    nodes: Array,
    values: Floats,
    categories: Integers,
) -> int:
    branches = tree.branches
    next_child, n_listed = 1, 0
    for position, source in enumerate(kept):
        branch, node = branches[source], nodes[position]
        node.feature, node.weight, values[position, 0] = LEAF, branch.weight, branch.value
        if not branch.left:
            continue
        node.feature, node.left, node.gain = branch.feature, next_child, branch.gain
        node.is_categorical = branch.is_categorical
        node.missing_goes_left = branch.missing_goes_left
        next_child += 2
        start, stop = codebook.starts[branch.feature], codebook.starts[branch.feature + 1]
        if not branch.is_categorical:
            only_missing = branch.last_left_code == MISSING
            node.threshold = -np.inf if only_missing else edges[start + branch.last_left_code]
            continue
        tree.left_codes[source, MISSING] = branch.missing_goes_left
        for code in range(MISSING + 1, stop - start):
            if tree.left_codes[source, code]:
                categories[n_listed] = codebook.lowest[start + code]
                n_listed += 1
                node.n_listed += 1
    return n_listed
