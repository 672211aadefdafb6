"""The split criteria, and the scan of a histogram's bins for the best split point.

A split's gain is the node's impurity times its weight, minus the same for both children.
"""

import math

from numba import uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import MISSING_BIN, BinMapper, midpoint
from woodlot.trees.cart.state import (
    ENTROPY,
    GINI,
    TARGET,
    WEIGHT,
    CartParams,
    CartSplit,
    FeatureHistogram,
    NodeRows,
)
from woodlot.trees.simd import (
    LANES,
    Vector,
    broadcast,
    load,
    lowest_bit,
    reduce_max,
    store,
    to_bitmask,
    where,
)

NO_GAIN = -math.inf
_TIE_RATIO = 1 - 1e-11


@inline
def beats(gain: float, best_gain: float) -> bool:
    """Whether a gain is better by more than rounding error, which depends on the rows' order."""
    return gain * _TIE_RATIO > best_gain


@inline
def ties(gains: Vector, best_gain: float) -> Vector:
    """Which gains differ from the best one only by rounding error."""
    return gains >= best_gain * _TIE_RATIO


@inline
def two_sum_gains(
    params: CartParams, node_rows: NodeRows, left_weights: Vector, left_targets: Vector
) -> Vector:
    """Gains by squared error or two-class Gini, or `NO_GAIN` if a child would be too light."""
    weight, target_sum = node_rows.totals[WEIGHT], node_rows.totals[TARGET]
    right_weights, factor = weight - left_weights, (2 if params.criterion == GINI else 1) / weight
    # Written as one square, the gain suffers no cancellation and is never negative.
    contrasts = left_targets * weight - target_sum * left_weights
    gains = contrasts * contrasts / (left_weights * right_weights) * factor
    lighter_weights = where(left_weights < right_weights, left_weights, right_weights)
    return where(lighter_weights >= params.min_leaf_weight, gains, NO_GAIN)


@inline
def scan_gains(
    params: CartParams,
    histogram: FeatureHistogram,
    node_rows: NodeRows,
    bins: Integers,
    first_point: int,
) -> float:
    """Try sending `bins[:point]` left, for each point from `first_point` to `len(bins)`.

    Writes the gains to `histogram.gains`, and returns the best.
    """
    if len(node_rows.totals) > TARGET + 1:
        return _scan_classes(params, histogram, node_rows, bins, first_point)
    left_weights, left_targets, sums = histogram.left_weights, histogram.gains, histogram.sums.flat
    # The cumulative sums are serial, so they get their own loop and the gains are vectorised.
    left_weight, left_target = 0.0, 0.0
    for position in range(len(bins)):
        left_weight += sums[2 * bins[position] + WEIGHT]
        left_target += sums[2 * bins[position] + TARGET]
        left_weights[position], left_targets[position] = left_weight, left_target
    # A weight of zero rules out the points before the first and after the last.
    left_weights[: first_point - 1] = 0.0
    store(left_weights, len(bins), broadcast(0.0))
    best = broadcast(NO_GAIN)
    for first in range(0, len(bins), LANES):
        lefts = load(left_weights, first), load(left_targets, first)
        gains = two_sum_gains(params, node_rows, *lefts)
        store(histogram.gains, first, gains)
        best = where(best < gains, gains, best)
    return float(reduce_max(best))


@inline
def best_split_point(histogram: FeatureHistogram, best_gain: float) -> int:
    """The first point of the latest scan that ties with its best gain."""
    first, lanes = -LANES, 0
    while not lanes:
        first += LANES
        lanes = to_bitmask(ties(load(histogram.gains, first), best_gain))
    return int(first + lowest_bit(lanes) + 1)


@inline
def numeric_split(
    bin_mapper: BinMapper,
    feature: int,
    gain: float,
    below: int,
    above: int,
    has_missing: bool,
    missing_goes_left: bool,
) -> CartSplit:
    """The split halfway between two bins that are neighbours in a node."""
    start = bin_mapper.starts[feature]
    threshold = midpoint(bin_mapper.highest[start + below], bin_mapper.lowest[start + above])
    threshold = -math.inf if below == MISSING_BIN else threshold
    return CartSplit(gain, 0.0, feature, threshold, below, below, 0, has_missing, missing_goes_left)


@inline
def _scan_classes(
    params: CartParams,
    histogram: FeatureHistogram,
    node_rows: NodeRows,
    bins: Integers,
    first_point: int,
) -> float:
    """`scan_gains` for histograms with one sum per class."""
    totals, left = node_rows.totals, node_rows.left_totals
    left[:] = 0.0
    best_gain, is_entropy = NO_GAIN, params.criterion == ENTROPY
    for position in range(len(bins)):
        for slot in range(len(left)):
            left[slot] += histogram.sums[bins[position], slot]
        gain, lighter_weight = NO_GAIN, min(left[WEIGHT], totals[WEIGHT] - left[WEIGHT])
        if position + 1 >= first_point and lighter_weight >= params.min_leaf_weight:
            gain = entropy_gain(totals, left) if is_entropy else _gini_gain(totals, left)
        histogram.gains[position] = gain
        best_gain = gain if gain > best_gain else best_gain
    return best_gain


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
