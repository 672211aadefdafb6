"""Finds a node's best split from the sums of gradients G and hessians H in each bin.

A node's structure score is G^2 / (H + lambda). A split's gain is the children's scores minus the
parent's (Chen and Guestrin 2016). Ties go to the first feature and the first split point.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, POOLED_CATEGORY, BinMapper
from woodlot.trees.boosting.gradients import GradientScale
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, GrowingTree, TreeParams
from woodlot.trees.occupied_bins import BinFlags, sort_bins
from woodlot.trees.randomness import derive_key, uniform
from woodlot.trees.simd import float_bits, float_from_bits

# A gain below this fraction of the node's own score is rounding error.
_GAIN_TOLERANCE = 1e-12


class SplitBuffers(NamedTuple):
    """One thread's working memory for the split search."""

    features: Integers
    occupied_bins: Integers
    bin_flags: BinFlags
    sort_keys: Floats
    left_sums: Integers
    """The left child's gradient and hessian at each candidate split point."""
    gains: Floats

    @classmethod
    def allocate(cls, bin_mapper: BinMapper) -> "SplitBuffers":
        bin_counts = np.diff(bin_mapper.starts)
        max_bins = int(bin_counts.max()) + 8  # Bins are listed eight at a time.
        return cls(
            np.empty(len(bin_counts), np.int64),
            np.empty(max_bins, np.uint32),
            BinFlags.empty(max_bins),
            np.empty(BYTE_BINS),
            np.empty((2, max_bins), np.int64),
            np.empty(max_bins),
        )


@inline
def sample_features(
    params: TreeParams, scale: GradientScale, tree: GrowingTree, node_id: int, features: Integers
) -> int:
    """Write the features that a node may split on to the front of `features`, and count them.

    The tree samples from all features, the level from the tree's, and the node from the level's.
    A node that is too light to have two children gets none.
    """
    node, tree_key = tree.nodes[node_id], tree.nodes[0].key
    if node.hessian * scale.hessian < 2 * params.min_child_weight:
        return 0
    for feature in range(len(features)):
        features[feature] = feature
    level_key, node_key = derive_key(tree_key, -3 - node.depth), derive_key(node.key, -1)
    _sample(features, params.features_per_tree, derive_key(tree_key, -2))
    _sample(features[: params.features_per_tree], params.features_per_level, level_key)
    _sample(features[: params.features_per_level], params.features_per_node, node_key)
    return params.features_per_node


@inline
def _sample(features: Integers, size: int, key: int) -> None:
    """Move `size` random features to the front, in their order (Knuth's selection sampling)."""
    if size >= len(features):
        return
    n_kept = 0
    for position in range(len(features)):
        features[n_kept] = features[position]
        n_kept += uniform(key, position) * (len(features) - position) < size - n_kept


@inline
def evaluate_feature(
    bin_mapper: BinMapper,
    params: TreeParams,
    scale: GradientScale,
    tree: GrowingTree,
    node_id: int,
    feature: int,
    histogram: Integers,
    n_occupied: int,
    buffers: SplitBuffers,
) -> None:
    """Record the feature's best split in the node, if it beats the node's best so far.

    `histogram` is the feature's own, and `buffers.occupied_bins` lists its bins that have rows.
    A numeric feature is scanned with missing values on the right, and then with them on the left.
    Categories are scanned in the order of the leaf values that they would get.
    """
    if n_occupied < 2:
        return
    node, bins = tree.nodes[node_id], buffers.occupied_bins[:n_occupied]
    is_categorical, has_missing = bin_mapper.is_categorical[feature], bins[0] == MISSING_BIN
    if is_categorical:
        _sort_categories(params, scale, node, histogram, bins, buffers.sort_keys)
    # Skipping the first bin leaves the missing values on the right.
    for n_skipped in range(int(has_missing and not is_categorical), -1, -1):
        scanned = bins[n_skipped:]
        n_candidates, offset = min(len(scanned) - 1, params.max_candidates), 0.0
        _cumulative_sums(histogram, scanned, buffers.left_sums)
        if n_candidates < len(scanned) - 1:
            offset = uniform(node.key, 2 + 2 * feature)
            for index in range(n_candidates):
                source = int((index + offset) * (len(scanned) - 1) / n_candidates)
                buffers.left_sums[GRADIENT, index] = buffers.left_sums[GRADIENT, source]
                buffers.left_sums[HESSIAN, index] = buffers.left_sums[HESSIAN, source]
        gain = _write_gains(params, scale, node, params.monotone[feature], n_candidates, buffers)
        adjusted_gain = gain
        if is_categorical:
            adjusted_gain -= params.category_penalty * scale.random_gain * (n_occupied - 2)
        if params.gain_noise and adjusted_gain > 0:
            adjusted_gain *= 1 - params.gain_noise * uniform(node.key, 3 + 2 * feature)
        if adjusted_gain <= node.adjusted_gain:
            continue
        best = 0
        while buffers.gains[best] != gain:
            best += 1
        n_left = 1 + int((best + offset) * (len(scanned) - 1) / n_candidates)
        node.adjusted_gain, node.gain, node.feature = adjusted_gain, gain, feature
        node.is_categorical, node.has_missing = is_categorical, has_missing
        node.left_gradient = buffers.left_sums[GRADIENT, best]
        node.left_hessian = buffers.left_sums[HESSIAN, best]
        if is_categorical:
            categories = bin_mapper.lowest[bin_mapper.starts[feature] :]
            _assign_categories(node, bins, n_left, categories, tree.left_bins[node_id])
        else:
            # The threshold goes in the middle of any empty bins between the two sides.
            below, above = np.int64(scanned[n_left - 1]), np.int64(scanned[n_left])
            node.last_left_bin = MISSING_BIN if below == MISSING_BIN else (below + above - 1) // 2
            node.missing_goes_left = not n_skipped


@inline
def _cumulative_sums(histogram: Integers, bins: Integers, left_sums: Integers) -> None:
    gradient, hessian, sums = 0, 0, histogram.flat
    for position in range(len(bins)):
        gradient += sums[2 * bins[position] + GRADIENT]
        hessian += sums[2 * bins[position] + HESSIAN]
        left_sums[GRADIENT, position], left_sums[HESSIAN, position] = gradient, hessian


@inline
def _write_gains(
    params: TreeParams,
    scale: GradientScale,
    node: Any,
    direction: int,
    n_candidates: int,
    buffers: SplitBuffers,
) -> float:
    """Write each candidate's gain, or 0 where the parameters forbid it, and return the best gain.

    The loop has no branches that depend on the data, so that it vectorises.
    """
    gradient, hessian = node.gradient, node.hessian
    bounds = (node.min_value, node.max_value)
    parent_score = _score(params, gradient * scale.gradient, hessian * scale.hessian, bounds)
    min_gain, best_bits = abs(parent_score) * _GAIN_TOLERANCE, 0
    left_gradients, left_hessians = buffers.left_sums[GRADIENT], buffers.left_sums[HESSIAN]
    for index in range(n_candidates):
        left_g = _to_float(left_gradients[index]) * scale.gradient
        right_g = _to_float(gradient - left_gradients[index]) * scale.gradient
        left_h = uint64(left_hessians[index]) * scale.hessian
        right_h = uint64(hessian - left_hessians[index]) * scale.hessian
        left_score = _score(params, left_g, left_h, bounds)
        gain = left_score + _score(params, right_g, right_h, bounds) - parent_score
        is_allowed = (min(left_h, right_h) >= params.min_child_weight) & (gain > min_gain)
        if params.is_constrained:
            left_value = leaf_value(params, left_g, left_h, bounds)
            right_value = leaf_value(params, right_g, right_h, bounds)
            is_allowed &= direction * (right_value - left_value) >= 0
        buffers.gains[index] = gain = gain if is_allowed else 0.0
        best_bits = max(best_bits, float_bits(gain))  # The bits sort as the gains do.
    return float(float_from_bits(best_bits))


@inline
def _to_float(value: int) -> float:
    """Without AVX-512, only the conversion of unsigned integers vectorises."""
    magnitude = float(uint64(abs(value)))
    return magnitude if value >= 0 else -magnitude


@inline
def leaf_value(
    params: TreeParams, gradient: float, hessian: float, bounds: tuple[float, float]
) -> float:
    """-G / (H + lambda), with G soft-thresholded by alpha, and clipped to the bounds."""
    shrunk = math.copysign(max(abs(gradient) - params.reg_alpha, 0.0), gradient)
    return min(max(-shrunk / (hessian + params.reg_lambda), bounds[0]), bounds[1])


@inline
def _score(
    params: TreeParams, gradient: float, hessian: float, bounds: tuple[float, float]
) -> float:
    """The structure score: twice the reduction in loss that a leaf with these sums achieves."""
    if not params.is_constrained:
        return gradient * gradient / (hessian + params.reg_lambda)
    value = leaf_value(params, gradient, hessian, bounds)
    penalty = 2 * params.reg_alpha * abs(value)
    return -(2 * gradient + (hessian + params.reg_lambda) * value) * value - penalty


@inline
def _sort_categories(
    params: TreeParams,
    scale: GradientScale,
    node: Any,
    histogram: Integers,
    bins: Integers,
    keys: Floats,
) -> None:
    """Sort by G / H relative to the node's. Lambda pulls rare categories towards the middle."""
    node_ratio = node.gradient / node.hessian
    for bin_index in bins:
        gradient, hessian = histogram[bin_index, GRADIENT], histogram[bin_index, HESSIAN]
        excess = gradient - node_ratio * hessian
        keys[bin_index] = excess / (hessian + params.reg_lambda / scale.hessian)
    sort_bins(bins, keys)


@inline
def _assign_categories(
    node: Any, bins: Integers, n_first: int, categories: Floats, left_bins: Array
) -> None:
    """Send the first `n_first` bins to one child, and the other bins to the other.

    A stored split lists only the categories that go left. So the right child is the one with the
    pooled rare categories, or if the node has none of those, the one with the larger hessian.
    """
    swap = 2 * node.left_hessian > node.hessian
    for position, bin_index in enumerate(bins):
        if categories[bin_index] == POOLED_CATEGORY:
            swap = position < n_first
    left_bins[:] = False
    for bin_index in bins[n_first:] if swap else bins[:n_first]:
        left_bins[bin_index] = True
    node.missing_goes_left = left_bins[MISSING_BIN]
    if swap:
        node.left_gradient = node.gradient - node.left_gradient
        node.left_hessian = node.hessian - node.left_hessian
