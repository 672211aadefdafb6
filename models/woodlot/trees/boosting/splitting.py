"""Finds a node's best split from its sums of gradients G and hessians H by code.

A node's similarity is G^2 / (H + lambda), and a split's gain is its children's similarities less
its own (Chen and Guestrin 2016).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, POOLED_CATEGORY, BinMapper
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, GrowingTree, Rules, Units
from woodlot.trees.occupied_bins import BinFlags, sort_bins
from woodlot.trees.randomness import derive_key, uniform
from woodlot.trees.simd import float_bits, float_from_bits

# A gain below this share of the node's similarity is rounding error, not signal.
_GAIN_TOLERANCE = 1e-12


class Scratch(NamedTuple):
    """One thread's working memory."""

    features: Integers
    codes: Integers
    marks: BinFlags
    sort_keys: Floats
    left_sums: Integers
    """Gradients and hessians up to each cut."""
    gains: Floats

    @classmethod
    def allocate(cls, bin_mapper: BinMapper) -> "Scratch":
        code_counts = np.diff(bin_mapper.starts)
        most_codes = int(code_counts.max()) + 1
        return cls(
            np.empty(len(code_counts), np.int64),
            np.empty(most_codes, np.uint32),
            BinFlags.empty(most_codes),
            np.empty(BYTE_BINS),
            np.empty((2, most_codes), np.int64),
            np.empty(most_codes),
        )


@inline
def draw_features(
    rules: Rules, units: Units, tree: GrowingTree, node: int, features: Integers
) -> int:
    """List the node's sample of its level's sample of its tree's sample. Returns its size."""
    branch, tree_key = tree.branches[node], tree.branches[0].key
    if branch.hessian * units.hessian < 2 * rules.min_child_weight:
        return 0
    for feature in range(len(features)):
        features[feature] = feature
    level_key = derive_key(tree_key, -3 - branch.depth)
    _sample(features, rules.features_per_tree, derive_key(tree_key, -2))
    _sample(features[: rules.features_per_tree], rules.features_per_level, level_key)
    _sample(
        features[: rules.features_per_level], rules.features_per_node, derive_key(branch.key, -1)
    )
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
    bin_mapper: BinMapper,
    rules: Rules,
    units: Units,
    tree: GrowingTree,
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
    is_categorical, has_missing = bin_mapper.is_categorical[feature], codes[0] == MISSING_BIN
    if is_categorical:
        _order_categories(rules, units, branch, sums, codes, scratch.sort_keys)
    for skipped in range(int(has_missing and not is_categorical), -1, -1):
        scanned = codes[skipped:]
        n_cuts, offset = min(len(scanned) - 1, rules.max_cuts), 0.0
        _add_up(sums, scanned, scratch.left_sums)
        if n_cuts < len(scanned) - 1:
            offset = uniform(branch.key, 2 + 2 * feature)
            for index in range(n_cuts):
                source = int((index + offset) * (len(scanned) - 1) / n_cuts)
                scratch.left_sums[GRADIENT, index] = scratch.left_sums[GRADIENT, source]
                scratch.left_sums[HESSIAN, index] = scratch.left_sums[HESSIAN, source]
        gain = _write_gains(rules, units, branch, rules.directions[feature], n_cuts, scratch)
        merit = gain
        if is_categorical:
            merit -= rules.category_penalty * units.chance_gain * (n_codes - 2)
        if rules.score_noise and merit > 0:
            merit *= 1 - rules.score_noise * uniform(branch.key, 3 + 2 * feature)
        if merit <= branch.merit:
            continue
        best = 0
        while scratch.gains[best] != gain:
            best += 1
        cut = 1 + int((best + offset) * (len(scanned) - 1) / n_cuts)
        branch.merit, branch.gain, branch.feature = merit, gain, feature
        branch.is_categorical, branch.has_missing = is_categorical, has_missing
        branch.left_gradient = scratch.left_sums[GRADIENT, best]
        branch.left_hessian = scratch.left_sums[HESSIAN, best]
        if is_categorical:
            lowest = bin_mapper.lowest[bin_mapper.starts[feature] :]
            _choose_sides(branch, codes, cut, lowest, tree.left_codes[node])
        else:
            # Codes that these rows lack are shared between the sides.
            below, above = np.int64(scanned[cut - 1]), np.int64(scanned[cut])
            branch.last_left_bin = MISSING_BIN if below == MISSING_BIN else (below + above - 1) // 2
            branch.missing_goes_left = not skipped


@inline
def _add_up(sums: Integers, codes: Integers, left_sums: Integers) -> None:
    gradient, hessian = 0, 0
    for position in range(len(codes)):
        gradient += sums[codes[position], GRADIENT]
        hessian += sums[codes[position], HESSIAN]
        left_sums[GRADIENT, position], left_sums[HESSIAN, position] = gradient, hessian


@inline
def _write_gains(
    rules: Rules, units: Units, branch: Any, direction: int, n_cuts: int, scratch: Scratch
) -> float:
    """Write each cut's gain, or 0 where the rules forbid it, and return the best.

    The loop has no branches, so that it vectorises.
    """
    gradient, hessian = branch.gradient, branch.hessian
    bounds = (branch.lowest_value, branch.highest_value)
    own = _similarity(rules, gradient * units.gradient, hessian * units.hessian, bounds)
    least_gain, best_bits = abs(own) * _GAIN_TOLERANCE, 0
    left_gradients, left_hessians = scratch.left_sums[GRADIENT], scratch.left_sums[HESSIAN]
    for cut in range(n_cuts):
        left_g = _as_float(left_gradients[cut]) * units.gradient
        right_g = _as_float(gradient - left_gradients[cut]) * units.gradient
        left_h = uint64(left_hessians[cut]) * units.hessian
        right_h = uint64(hessian - left_hessians[cut]) * units.hessian
        total = _similarity(rules, left_g, left_h, bounds)
        gain = total + _similarity(rules, right_g, right_h, bounds) - own
        is_allowed = (min(left_h, right_h) >= rules.min_child_weight) & (gain > least_gain)
        if rules.is_constrained:
            left_value = leaf_value(rules, left_g, left_h, bounds)
            is_allowed &= (
                direction * (leaf_value(rules, right_g, right_h, bounds) - left_value) >= 0
            )
        scratch.gains[cut] = gain = gain if is_allowed else 0.0
        best_bits = max(best_bits, float_bits(gain))  # Bits sort as the gains do.
    return float(float_from_bits(best_bits))


@inline
def _as_float(whole: int) -> float:
    """Without AVX-512, only the conversion of unsigned integers vectorises."""
    size = float(uint64(abs(whole)))
    return size if whole >= 0 else -size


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
    sort_bins(codes, keys)


@inline
def _choose_sides(
    branch: Any, codes: Integers, cut: int, categories: Floats, left_codes: Array
) -> None:
    """Unlisted categories go right: so that is the pooled code's side, or else the heavier."""
    swap = 2 * branch.left_hessian > branch.hessian
    for position, code in enumerate(codes):
        if categories[code] == POOLED_CATEGORY:
            swap = position < cut
    left_codes[:] = False
    for code in codes[cut:] if swap else codes[:cut]:
        left_codes[code] = True
    branch.missing_goes_left = left_codes[MISSING_BIN]
    if swap:
        branch.left_gradient = branch.gradient - branch.left_gradient
        branch.left_hessian = branch.hessian - branch.left_hessian
