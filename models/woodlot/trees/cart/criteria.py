"""The split criteria, and the scan of a histogram's bins for the best split point.

A split's gain is the node's impurity times its weight, minus the same for both children.
"""

import math

from numba import uint32, uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.cart.state import (
    ENTROPY,
    GINI,
    SCAN_BINS,
    TARGET,
    WEIGHT,
    FeatureHistogram,
    NodeRows,
)
from woodlot.trees.simd import LANES, broadcast, lane_indices, load, reduce_max, where

NO_GAIN = -math.inf


@inline
def beats(gain: float, best_gain: float) -> bool:
    """Whether a gain is better by more than rounding error, which depends on the rows' order."""
    return gain * (1 - 1e-11) > best_gain


@inline
def best_split_point(
    criterion: int,
    histogram: FeatureHistogram,
    node_rows: NodeRows,
    bins: Integers,
    first_point: int,
    min_leaf_weight: float,
) -> tuple[float, int]:
    """Try sending `bins[:point]` left, for each point from `first_point` to `len(bins)`.

    Returns the best gain and its point. The first point wins a tie.
    """
    if len(node_rows.totals) > TARGET + 1:
        return _best_multiclass_point(
            criterion, histogram, node_rows, bins, first_point, min_leaf_weight
        )
    weight, target_sum = node_rows.totals[WEIGHT], node_rows.totals[TARGET]
    left_weight, left_target = 0.0, 0.0
    best_gains, best_points = broadcast(NO_GAIN), broadcast(uint32(0))
    for start in range(0, len(bins), SCAN_BINS):
        # The cumulative sums are serial, so they get their own loop and the gains are vectorised.
        batch = bins[start : start + SCAN_BINS]
        for position in range(len(batch)):
            left_weight += histogram.sums[batch[position], WEIGHT]
            left_target += histogram.sums[batch[position], TARGET]
            histogram.left_weights[position] = left_weight
            histogram.left_targets[position] = left_target
        for first in range(0, len(batch), LANES):
            points = lane_indices() + (start + first + 1)
            left_weights = load(histogram.left_weights, first)
            right_weights = weight - left_weights
            # Written as one square, the gain suffers no cancellation and is never negative.
            contrasts = load(histogram.left_targets, first) * weight - target_sum * left_weights
            gains = contrasts * contrasts / (left_weights * right_weights)
            has_weight = (left_weights >= min_leaf_weight) & (right_weights >= min_leaf_weight)
            is_allowed = has_weight & (points >= first_point) & (points <= len(bins))
            is_better = is_allowed & beats(gains, best_gains)
            best_gains = where(is_better, gains, best_gains)
            best_points = where(is_better, points, best_points)
    gain = reduce_max(best_gains)
    point = len(bins) - reduce_max(where(beats(gain, best_gains), 0, len(bins) - best_points))
    return gain / weight * (2 if criterion == GINI else 1), point


@inline
def _best_multiclass_point(
    criterion: int,
    histogram: FeatureHistogram,
    node_rows: NodeRows,
    bins: Integers,
    first_point: int,
    min_leaf_weight: float,
) -> tuple[float, int]:
    """`best_split_point` for histograms with one sum per class."""
    totals, left = node_rows.totals, node_rows.left_totals
    left[:] = 0.0
    best_gain, best_point = NO_GAIN, 0
    for position in range(len(bins)):
        for slot in range(len(left)):
            left[slot] += histogram.sums[bins[position], slot]
        lighter_weight = min(left[WEIGHT], totals[WEIGHT] - left[WEIGHT])
        if position + 1 < first_point or lighter_weight < min_leaf_weight:
            continue
        gain = entropy_gain(totals, left) if criterion == ENTROPY else _gini_gain(totals, left)
        if beats(gain, best_gain):
            best_gain, best_point = gain, position + 1
    return best_gain, best_point


@inline
def _gini_gain(totals: Floats, left: Floats) -> float:
    weight, left_weight = totals[WEIGHT], left[WEIGHT]
    contrasts = 0.0
    for slot in range(TARGET, len(totals)):
        contrasts += (left[uint64(slot)] * weight - totals[uint64(slot)] * left_weight) ** 2
    return float(contrasts / (left_weight * (weight - left_weight) * weight))


@inline
def entropy_gain(totals: Floats, left: Floats) -> float:
    """The information gain in bits, times the node's weight."""
    weight, left_weight = totals[WEIGHT], left[WEIGHT]
    gain = 0.0
    for slot in range(TARGET, len(totals)):
        fraction, on_left = totals[slot] / weight, left[slot]
        on_right = totals[slot] - on_left
        if on_left > 0:
            gain += on_left * math.log2(on_left / left_weight / fraction)
        if on_right > 0:
            gain += on_right * math.log2(on_right / (weight - left_weight) / fraction)
    return max(gain, 0.0)


@inline
def chance_gain(criterion: int, node_rows: NodeRows, n_rows: int) -> float:
    """The expected gain of a split that is independent of the target."""
    pairs, totals = node_rows.pairs, node_rows.totals
    weight, squares = totals[WEIGHT], 0.0
    if len(totals) == TARGET + 1:
        mean = totals[TARGET] / weight
        for position in range(n_rows):
            squares += (pairs[position, TARGET] - pairs[position, WEIGHT] * mean) ** 2
        return float(squares / weight * (2 if criterion == GINI else 1))
    for position in range(n_rows):
        squares += pairs[position, WEIGHT] ** 2
    if criterion == ENTROPY:
        # Twice the gain in nats is a G statistic, whose mean is 1 for each degree of freedom.
        return float(squares / weight / (2 * math.log(2)))
    impurity = 1.0
    for slot in range(TARGET, len(totals)):
        impurity -= (totals[slot] / weight) ** 2
    return float(squares / weight * impurity)
