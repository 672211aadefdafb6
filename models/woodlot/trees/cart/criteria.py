"""Finds the best cut in an ordered list of codes.

A cut's gain is the node's impurity times its weight, less the same for both children.
"""

import math

from numba import uint32, uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline_rolled
from woodlot.trees.cart.state import (
    ENTROPY,
    FIRST_CHANNEL,
    GINI,
    SCAN_CODES,
    WEIGHT,
    NodeRows,
    Tally,
)
from woodlot.trees.simd import LANES, lane_numbers, largest, load, spread, where

NO_GAIN = -math.inf


@inline_rolled
def beats(gain: float, best_gain: float) -> bool:
    """Gains that differ only by rounding are tied, or the order of the rows would pick a split."""
    return gain * (1 - 1e-11) > best_gain


@inline_rolled
def chance_gain(criterion: int, node_rows: NodeRows, n_rows: int) -> float:
    """The expected gain of a split that has nothing to do with the target."""
    pairs, totals = node_rows.pairs, node_rows.totals
    weight, squares = totals[WEIGHT], 0.0
    if len(totals) == FIRST_CHANNEL + 1:
        mean = totals[FIRST_CHANNEL] / weight
        for position in range(n_rows):
            squares += (pairs[position, 1] - pairs[position, 0] * mean) ** 2
        return float(squares / weight * (2 if criterion == GINI else 1))
    for position in range(n_rows):
        squares += pairs[position, 0] ** 2
    if criterion == ENTROPY:
        # Twice the gain in nats is a G statistic, whose mean is 1 for each degree of freedom.
        return float(squares / weight / (2 * math.log(2)))
    impurity = 1.0
    for slot in range(FIRST_CHANNEL, len(totals)):
        impurity -= (totals[slot] / weight) ** 2
    return float(squares / weight * impurity)


@inline_rolled
def best_cut(
    criterion: int,
    tally: Tally,
    node_rows: NodeRows,
    codes: Integers,
    first_cut: int,
    min_leaf_weight: float,
) -> tuple[float, int]:
    """Try sending `codes[:cut]` left, for each cut from `first_cut` up to all of them.

    Returns the best gain and its cut; the first of equals wins.
    """
    if len(node_rows.totals) > FIRST_CHANNEL + 1:
        return _best_class_cut(criterion, tally, node_rows, codes, first_cut, min_leaf_weight)
    weight, amount = node_rows.totals[WEIGHT], node_rows.totals[FIRST_CHANNEL]
    left_weight, left_amount = 0.0, 0.0
    best_gains, best_cuts = spread(NO_GAIN), spread(uint32(0))
    for start in range(0, len(codes), SCAN_CODES):
        batch = codes[start : start + SCAN_CODES]
        for position in range(len(batch)):
            left_weight += tally.sums[batch[position], WEIGHT]
            left_amount += tally.sums[batch[position], FIRST_CHANNEL]
            tally.left_weights[position], tally.left_amounts[position] = left_weight, left_amount
        for first in range(0, len(batch), LANES):
            cuts, left_weights = (
                lane_numbers() + (start + first + 1),
                load(tally.left_weights, first),
            )
            right_weights = weight - left_weights
            # The gain as a square, which loses nothing to cancellation and is never negative.
            contrasts = load(tally.left_amounts, first) * weight - amount * left_weights
            gains = contrasts * contrasts / (left_weights * right_weights)
            is_heavy = (left_weights >= min_leaf_weight) & (right_weights >= min_leaf_weight)
            is_better = (
                is_heavy & (cuts >= first_cut) & (cuts <= len(codes)) & beats(gains, best_gains)
            )
            best_gains = where(is_better, gains, best_gains)
            best_cuts = where(is_better, cuts, best_cuts)
    gain = largest(best_gains)
    best = len(codes) - largest(where(beats(gain, best_gains), 0, len(codes) - best_cuts))
    return gain / weight * (2 if criterion == GINI else 1), best


@inline_rolled
def _best_class_cut(
    criterion: int,
    tally: Tally,
    node_rows: NodeRows,
    codes: Integers,
    first_cut: int,
    min_leaf_weight: float,
) -> tuple[float, int]:
    totals, left = node_rows.totals, node_rows.left_totals
    left[:] = 0.0
    best_gain, best = NO_GAIN, 0
    for position in range(len(codes)):
        for slot in range(len(left)):
            left[slot] += tally.sums[codes[position], slot]
        lighter_weight = min(left[WEIGHT], totals[WEIGHT] - left[WEIGHT])
        if position + 1 < first_cut or lighter_weight < min_leaf_weight:
            continue
        gain = entropy_gain(totals, left) if criterion == ENTROPY else _gini_gain(totals, left)
        if beats(gain, best_gain):
            best_gain, best = gain, position + 1
    return best_gain, best


@inline_rolled
def _gini_gain(totals: Floats, left: Floats) -> float:
    weight, left_weight = totals[WEIGHT], left[WEIGHT]
    contrasts = 0.0
    for slot in range(FIRST_CHANNEL, len(totals)):
        contrasts += (left[uint64(slot)] * weight - totals[uint64(slot)] * left_weight) ** 2
    return float(contrasts / (left_weight * (weight - left_weight) * weight))


@inline_rolled
def entropy_gain(totals: Floats, left: Floats) -> float:
    """The information, in bits, that the side gives about the class."""
    weight, left_weight = totals[WEIGHT], left[WEIGHT]
    gain = 0.0
    for slot in range(FIRST_CHANNEL, len(totals)):
        share, on_left = totals[slot] / weight, left[slot]
        on_right = totals[slot] - on_left
        if on_left > 0:
            gain += on_left * math.log2(on_left / left_weight / share)
        if on_right > 0:
            gain += on_right * math.log2(on_right / (weight - left_weight) / share)
    return max(gain, 0.0)
