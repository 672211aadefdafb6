"""Finds a node's best split from its sums of gradients G and hessians H by code.

A node's similarity is G^2 / (H + lambda), and a split's gain is its children's similarities less
its own (Chen and Guestrin 2016).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from woodlot.arrays import Array, Floats, Integers
from woodlot.jit import inline
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, Rules, Sapling, Units
from woodlot.trees.code_lists import sort_codes
from woodlot.trees.coding import BYTE_CODES, MISSING, POOLED, Codebook
from woodlot.trees.randomness import derive, uniform

# A gain below this share of the node's similarity is rounding error, not signal.
_GAIN_TOLERANCE = 1e-12


class Scratch(NamedTuple):
    """One thread's working memory."""

    features: Integers
    codes: Integers
    sort_keys: Floats

    @classmethod
    def allocate(cls, codebook: Codebook) -> "Scratch":
        code_counts = np.diff(codebook.starts)
        return cls(
            np.empty(len(code_counts), np.int64),
            np.empty(code_counts.max() + 1, np.uint32),
            np.empty(BYTE_CODES),
        )


@inline
def draw_features(rules: Rules, units: Units, tree: Sapling, node: int, features: Integers) -> int:
    """List the node's sample of its level's sample of its tree's sample. Returns its size."""
    branch, tree_key = tree.branches[node], tree.branches[0].key
    if branch.hessian * units.hessian < 2 * rules.min_child_weight:
        return 0
    for feature in range(len(features)):
        features[feature] = feature
    level_key = derive(tree_key, -3 - branch.depth)
    _sample(features, rules.features_per_tree, derive(tree_key, -2))
    _sample(features[: rules.features_per_tree], rules.features_per_level, level_key)
    _sample(features[: rules.features_per_level], rules.features_per_node, derive(branch.key, -1))
    return rules.features_per_node


@inline
def _sample(features: Integers, size: int, key: int) -> None:
    """Move `size` of the features to the front, in their order (Knuth's selection sampling)."""
    if size >= len(features):
        return
    kept = 0
    for position in range(len(features)):
        features[kept] = features[position]
        kept += uniform(key, position) * (len(features) - position) < size - kept


@inline
def improve_split(
    codebook: Codebook,
    rules: Rules,
    units: Units,
    tree: Sapling,
    node: int,
    feature: int,
    sums: Integers,
    n_codes: int,
    scratch: Scratch,
) -> None:
    """Record the feature's best split if it beats the node's. `scratch.codes` lists what occurs.

    Numbers are scanned without their missing values, which leaves those on the right, and again
    with them first. Categories are scanned in the order of the values they would get as leaves.
    """
    if n_codes < 2:
        return
    branch, codes = tree.branches[node], scratch.codes[:n_codes]
    is_categorical, has_missing = codebook.is_categorical[feature], codes[0] == MISSING
    if is_categorical:
        _order_categories(rules, units, branch, sums, codes, scratch.sort_keys)
    for skipped in range(int(has_missing and not is_categorical), -1, -1):
        scanned = codes[skipped:]
        gain, cut = _best_cut(rules, units, branch, rules.directions[feature], sums, scanned)
        if gain <= branch.gain:
            continue
        branch.gain, branch.feature = gain, feature
        branch.is_categorical, branch.has_missing = is_categorical, has_missing
        branch.left_gradient, branch.left_hessian = 0, 0
        for code in scanned[:cut]:
            branch.left_gradient += sums[code, GRADIENT]
            branch.left_hessian += sums[code, HESSIAN]
        if is_categorical:
            lowest = codebook.lowest[codebook.starts[feature] :]
            _choose_sides(branch, codes, cut, lowest, tree.left_codes[node])
        else:
            # Codes that these rows lack are shared between the sides.
            below, above = np.int64(scanned[cut - 1]), np.int64(scanned[cut])
            branch.last_left_code = MISSING if below == MISSING else (below + above - 1) // 2
            branch.missing_goes_left = not skipped


@inline
def _best_cut(
    rules: Rules, units: Units, branch: Any, direction: int, sums: Integers, codes: Integers
) -> tuple[float, int]:
    """The best gain above the node's so far from sending `codes[:cut]` left, and its cut."""
    sum_gradients, sum_hessians = branch.gradient, branch.hessian
    bounds = (branch.lowest_value, branch.highest_value)
    own = _similarity(rules, sum_gradients * units.gradient, sum_hessians * units.hessian, bounds)
    best_total, best = own + max(branch.gain, abs(own) * _GAIN_TOLERANCE), 0
    left_gradients, left_hessians = 0, 0
    for position in range(len(codes) - 1):
        left_gradients += sums[codes[position], GRADIENT]
        left_hessians += sums[codes[position], HESSIAN]
        left_g, left_h = left_gradients * units.gradient, left_hessians * units.hessian
        right_g = (sum_gradients - left_gradients) * units.gradient
        right_h = (sum_hessians - left_hessians) * units.hessian
        total = _similarity(rules, left_g, left_h, bounds)
        total += _similarity(rules, right_g, right_h, bounds)
        if total <= best_total or min(left_h, right_h) < rules.min_child_weight:
            continue
        rise = leaf_value(rules, right_g, right_h, bounds) - leaf_value(
            rules, left_g, left_h, bounds
        )
        if direction * rise >= 0:
            best_total, best = total, position + 1
    return (best_total - own if best else 0.0), best


@inline
def leaf_value(rules: Rules, gradient: float, hessian: float, bounds: tuple[float, float]) -> float:
    """-G / (H + lambda), with G shrunk by alpha, within the bounds."""
    shrunk = math.copysign(max(abs(gradient) - rules.reg_alpha, 0.0), gradient)
    return min(max(-shrunk / (hessian + rules.reg_lambda), bounds[0]), bounds[1])


@inline
def _similarity(
    rules: Rules, gradient: float, hessian: float, bounds: tuple[float, float]
) -> float:
    """Twice the fall in loss that the rows' leaf value brings."""
    if not rules.is_constrained:
        return gradient * gradient / (hessian + rules.reg_lambda)
    value = leaf_value(rules, gradient, hessian, bounds)
    penalty = 2 * rules.reg_alpha * abs(value)
    return -(2 * gradient + (hessian + rules.reg_lambda) * value) * value - penalty


@inline
def _order_categories(
    rules: Rules, units: Units, branch: Any, sums: Integers, codes: Integers, keys: Floats
) -> None:
    """Sort by distance from the node's own value, shrunk so that rare ones stay in the middle."""
    own_ratio = branch.gradient / branch.hessian
    for code in codes:
        excess = sums[code, GRADIENT] - own_ratio * sums[code, HESSIAN]
        keys[code] = excess / (sums[code, HESSIAN] + rules.reg_lambda / units.hessian)
    sort_codes(codes, keys)


@inline
def _choose_sides(
    branch: Any, codes: Integers, cut: int, categories: Floats, left_codes: Array
) -> None:
    """Unlisted categories go right: so that is the pooled code's side, or else the heavier."""
    swap = 2 * branch.left_hessian > branch.hessian
    for position, code in enumerate(codes):
        if categories[code] == POOLED:
            swap = position < cut
    left_codes[:] = False
    for code in codes[cut:] if swap else codes[:cut]:
        left_codes[code] = True
    branch.missing_goes_left = left_codes[MISSING]
    if swap:
        branch.left_gradient = branch.gradient - branch.left_gradient
        branch.left_hessian = branch.hessian - branch.left_hessian
