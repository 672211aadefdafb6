"""Rates cuts on a block of neighbouring features at once, with a feature in each vector lane.

One cut on each costs a single pass over a node's rows. That is all that random splits need. And in
a node of few rows, a pass for every row's own values costs less than tallying each feature does.
"""

from typing import NamedTuple

from numba import uint32

from woodlot.base.arrays import Floats, Integers
from woodlot.jit import inline_rolled
from woodlot.trees.cart.criteria import NO_GAIN
from woodlot.trees.cart.scaled_codes import ScaledCodes, block_of_row
from woodlot.trees.cart.state import FIRST_CHANNEL, GINI, WEIGHT, Cuts, NodeRows, Rules
from woodlot.trees.coding import MISSING
from woodlot.trees.randomness import derive
from woodlot.trees.vectors import (
    Vector,
    as_bits,
    lane_numbers,
    load,
    share_of,
    spread,
    store,
    where,
    widen,
)


class _Sides(NamedTuple):
    """A cut in each lane: the scaled codes that go left, after a factor has shuffled them."""

    factors: Vector
    first_lefts: Vector
    last_lefts: Vector


@inline_rolled
def rate_random_cuts(
    scaled: ScaledCodes,
    rules: Rules,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    key: int,
    cuts: Cuts,
) -> None:
    """Draw a cut within each feature's range, and a side for its missing values.

    Categories are shuffled by an odd factor, which wraps around and keeps their codes distinct.
    Where the rules regularise them, half of the draws leave them in their labels' order.
    """
    bits = noise(derive(key, -1 - first))
    factors = bits & load(scaled.category_bits, first) | 1
    if rules.regularises_categories:
        factors = where(bits & 2 > 0, factors, spread(uint32(1)))
    lowest, highest = _measure_ranges(scaled, rows, first, factors, cuts)
    drawn = lowest + share_of(highest - lowest, noise(derive(key, -2 - first)))
    # Beside a single value, the missing ones go left by themselves.
    last_lefts = where(lowest < highest, drawn, MISSING)
    first_lefts = where(lowest < highest, bits & 1, MISSING)
    store(cuts.factors, first, factors)
    store(cuts.first_lefts, first, first_lefts)
    store(cuts.last_lefts, first, last_lefts)
    sides = _Sides(factors, first_lefts, last_lefts)
    store(cuts.gains, first, _gains(scaled, rules, rows, node_rows, first, sides, cuts))


@inline_rolled
def goes_left(cuts: Cuts, feature: int, scaled_code: int) -> bool:
    shuffled = uint32(scaled_code * cuts.factors[feature])
    return bool((cuts.first_lefts[feature] <= shuffled) & (shuffled <= cuts.last_lefts[feature]))


@inline_rolled
def rate_all_cuts(
    scaled: ScaledCodes, rules: Rules, rows: Integers, node_rows: NodeRows, first: int, cuts: Cuts
) -> None:
    """Find the most that each numeric feature can gain, with its missing values on either side."""
    ones, best = spread(uint32(1)), spread(NO_GAIN)
    _measure_ranges(scaled, rows, first, ones, cuts)
    can_miss = (load(cuts.least, first) <= MISSING) & (load(cuts.highest, first) > MISSING)
    for first_left in range(2 if as_bits(can_miss) else 1):
        firsts = spread(uint32(first_left))
        for position in range(len(rows)):
            sides = _Sides(ones, firsts, block_of_row(scaled, rows[position], first))
            gains = _gains(scaled, rules, rows, node_rows, first, sides, cuts)
            best = where(best < gains, gains, best)
    store(cuts.gains, first, best)


@inline_rolled
def noise(key: int) -> Vector:
    """Random bits in each lane, by the last step of MurmurHash3."""
    bits = lane_numbers() * 0x9E3779B9 + key
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@inline_rolled
def _measure_ranges(
    scaled: ScaledCodes, rows: Integers, first: int, factors: Vector, cuts: Cuts
) -> tuple[Vector, Vector]:
    """Record the range of the shuffled codes. Returns their range without the missing values."""
    least, highest = spread(uint32(2**32 - 1)), spread(uint32(0))
    below_lowest = least
    for position in range(len(rows)):
        row = block_of_row(scaled, rows[position], first) * factors
        least = where(row < least, row, least)
        highest = where(highest < row, row, highest)
        # Less one, a missing value wraps around to the top and is passed over.
        below_lowest = where(row - 1 < below_lowest, row - 1, below_lowest)
    store(cuts.least, first, least)
    store(cuts.highest, first, highest)
    return below_lowest + 1, highest


@inline_rolled
def _gains(
    scaled: ScaledCodes,
    rules: Rules,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    sides: _Sides,
    cuts: Cuts,
) -> Vector:
    """Each cut's gain by Gini or squared error, where it is allowed."""
    pairs, totals, sums = node_rows.pairs, node_rows.totals, cuts.left_sums
    weight, n_lanes = totals[WEIGHT], sums.shape[1]
    if len(totals) == FIRST_CHANNEL + 1:
        # LLVM would choose between the two again for every row.
        if len(scaled.short):
            left_weights, amounts = _sum_left(scaled.short, scaled.width, first, sides, rows, pairs)
        else:
            left_weights, amounts = _sum_left(scaled.long, scaled.width, first, sides, rows, pairs)
        contrast = amounts * weight - totals[FIRST_CHANNEL] * left_weights
        contrasts = contrast * contrast * (2 if rules.criterion == GINI else 1)
    else:
        left_weights, contrasts = spread(0.0), spread(0.0)
        for slot in range(FIRST_CHANNEL, len(totals)):
            store(sums, slot * n_lanes + first, left_weights)
        for position in range(len(rows)):
            is_left = _are_left(sides, block_of_row(scaled, rows[position], first))
            added = where(is_left, spread(pairs[position, 0]), 0.0)
            index = node_rows.channels[position] * n_lanes + first
            store(sums, index, load(sums, index) + added)
            left_weights = left_weights + added
        for slot in range(FIRST_CHANNEL, len(totals)):
            contrast = load(sums, slot * n_lanes + first) * weight - totals[slot] * left_weights
            contrasts = contrasts + contrast * contrast
    store(sums, WEIGHT * n_lanes + first, left_weights)
    # Summed in the order of the node's total, a side that holds every row leaves exactly nothing.
    right_weights = weight - left_weights
    allowed = (left_weights >= rules.min_leaf_weight) & (right_weights >= rules.min_leaf_weight)
    if rules.min_leaf_rows > 1:
        counts = spread(uint32(0))
        for position in range(len(rows)):
            is_left = _are_left(sides, block_of_row(scaled, rows[position], first))
            counts = where(is_left, counts + 1, counts)
        has_rows = (counts >= rules.min_leaf_rows) & (len(rows) - counts >= rules.min_leaf_rows)
        allowed = allowed & has_rows
    return where(allowed, contrasts / (left_weights * right_weights * weight), NO_GAIN)


@inline_rolled
def _are_left(sides: _Sides, row: Vector) -> Vector:
    """Below the first left code, the difference wraps around, so one comparison tests both ends."""
    return row * sides.factors - sides.first_lefts < sides.last_lefts + 1 - sides.first_lefts


@inline_rolled
def _sum_left(
    table: Integers, width: int, first: int, sides: _Sides, rows: Integers, pairs: Floats
) -> tuple[Vector, Vector]:
    weights, amounts = spread(0.0), spread(0.0)
    for position in range(len(rows)):
        is_left = _are_left(sides, widen(load(table, rows[position] * width + first)))
        weights = where(is_left, weights + pairs[position, 0], weights)
        amounts = where(is_left, amounts + pairs[position, 1], amounts)
    return weights, amounts
