"""Opens the nodes of a growing tree, with their sums and values."""

from typing import Any

import numpy as np

from woodlot.base.arrays import Array
from woodlot.jit import inline
from woodlot.trees.boosting.splitting import leaf_value
from woodlot.trees.boosting.state import Rules, Units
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
    branch.weight, branch.merit = 0, 0.0


@inline
def _value(rules: Rules, units: Units, branch: Any) -> float:
    bounds = (branch.lowest_value, branch.highest_value)
    return leaf_value(
        rules, branch.gradient * units.gradient, branch.hessian * units.hessian, bounds
    )
