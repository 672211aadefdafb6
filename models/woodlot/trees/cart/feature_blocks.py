"""A copy of the coded table, row by row, from which one load gets a block of a row's features.

Its codes are *scaled* for random cuts: a number's codes are spaced out as its values are, so that a
uniform draw between two of them is a uniform threshold. For the best cuts, and for categories, a
scaled code is the code itself. A missing value is always 0.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from woodlot.base.arrays import Array, Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline_rolled
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import MISSING_BIN, BinMapper, DenseBins, between, gather_bins
from woodlot.trees.cart.criteria import NO_GAIN
from woodlot.trees.cart.state import FIRST_CHANNEL, GINI, WEIGHT, CartParams, Cuts, NodeRows
from woodlot.trees.randomness import derive_key
from woodlot.trees.simd import (
    LANES,
    Vector,
    lane_numbers,
    load,
    share_of,
    spread,
    store,
    to_bitmask,
    where,
    widen,
)

# 16 bits miss the cache less often than 32, and can space codes while most values are vacant.
_MAX_SPACED_IN_SHORT = 2**13
_BLOCK_CELLS = 2**18
_MIN_SPARSITY = 32


class ScaledCodes(NamedTuple):
    of_codes: Integers
    """One for each entry of the bin_mapper."""
    short: Integers
    """Row after row, in 16 bits. A row's last block may run on into the next row."""
    long: Integers
    """The same in 32 bits. One of the two is empty."""
    width: int
    category_bits: Integers
    """For each feature, all bits if it is categorical, or else none."""

    @classmethod
    def none(cls) -> "ScaledCodes":
        nothing = np.empty(0, np.uint32)
        return cls(nothing, np.empty(0, np.uint16), nothing, 0, nothing)

    @classmethod
    def of(
        cls, bin_mapper: BinMapper, codes: DenseBins, spaced: bool, n_threads: int
    ) -> "ScaledCodes":
        n_rows, n_features = codes.narrow.shape[1], len(codes.places)
        is_short = np.diff(bin_mapper.starts).max() <= (_MAX_SPACED_IN_SHORT if spaced else 2**16)
        dtype = np.uint16 if is_short else np.uint32
        of_codes = _scale_codes(bin_mapper, int(np.iinfo(dtype).max), spaced)
        n_lanes = -(-n_features // LANES) * LANES
        width = min(n_lanes, 1 << (n_features - 1).bit_length())  # Rows fit cache lines.
        table = aligned_empty((n_rows + LANES, width), dtype)
        table[n_rows:] = MISSING_BIN

        def fill(rows: slice) -> None:
            columns = np.zeros((width, rows.stop - rows.start), dtype)
            for feature, place in enumerate(codes.places):
                column = codes.narrow[place] if place >= 0 else codes.wide[~place]
                columns[feature] = of_codes[bin_mapper.starts[feature] :].take(column[rows])
            table[rows] = columns.T

        run_all(fill, spans(n_rows, max(4096, _BLOCK_CELLS // width)), n_threads)
        category_bits = np.zeros(n_lanes, np.uint32)
        category_bits[:n_features][bin_mapper.is_categorical] = 2**32 - 1
        short = table.ravel() if is_short else np.empty(0, np.uint16)
        long = np.empty(0, np.uint32) if is_short else table.ravel()
        return cls(of_codes, short, long, width, category_bits)


class Table(NamedTuple):
    """The coded table in both its forms."""

    bin_mapper: BinMapper
    codes: DenseBins
    scaled: ScaledCodes


def _scale_codes(bin_mapper: BinMapper, largest: int, spaced: bool) -> Integers:
    starts = bin_mapper.starts
    scaled = (np.arange(starts[-1]) - starts[:-1].repeat(np.diff(starts))).astype(np.uint32)
    for feature in np.flatnonzero(spaced & ~bin_mapper.is_categorical & (np.diff(starts) > 1)):
        known = slice(starts[feature] + 1, starts[feature + 1])
        scaled[known] = _spaced(bin_mapper.lowest[known], bin_mapper.highest[known], largest)
    return scaled


def _spaced(lowest: Floats, highest: Floats, largest: int) -> Array:
    """Distinct integers from 1 up, for the middles of bins. Quartered values cannot overflow."""
    middles = lowest / 4 + highest / 4
    shares = (middles - middles[0]) / (middles[-1] - middles[0] or 1.0)
    scaled: Array = np.floor(shares * (largest - len(shares))) + np.arange(1, len(shares) + 1)
    return scaled


@inline_rolled
def block_of_row(scaled: ScaledCodes, row: int, first: int) -> Vector:
    """A row's scaled codes, from a feature on."""
    index = row * scaled.width + first
    return widen(load(scaled.short, index)) if len(scaled.short) else load(scaled.long, index)


@inline_rolled
def gather(table: Table, feature: int, rows: Integers, gathered: Integers) -> bool:
    """Copy some rows' codes side by side, or their scaled codes if nearer. True if scaled.

    Rows far apart each take a cache line in every column of codes, but only one in this copy.
    """
    scaled, width, column = table.scaled, uint64(table.scaled.width), uint64(feature)
    if width == 0 or len(rows) * _MIN_SPARSITY > table.codes.narrow.shape[1]:
        gather_bins(table.codes, feature, rows, gathered)
        return False
    if len(scaled.short):
        for position in range(len(rows)):
            gathered[position] = scaled.short[rows[position] * width + column]
    else:
        for position in range(len(rows)):
            gathered[position] = scaled.long[rows[position] * width + column]
    return True


@inline_rolled
def numeric_cut(table: Table, feature: int, point: int) -> tuple[int, float]:
    """The last code at or below a point of the scale, and the threshold at that point."""
    if point == MISSING_BIN:
        return MISSING_BIN, -np.inf
    bin_mapper, scaled = table.bin_mapper, table.scaled
    start = bin_mapper.starts[feature]
    entry, remaining = uint64(start), uint64(bin_mapper.starts[feature + 1] - start)
    while remaining > 1:
        half = remaining >> uint64(1)
        entry = where(scaled.of_codes[entry + half] <= point, entry + half, entry)
        remaining -= half
    following = entry + uint64(1)
    scaled_below, scaled_above = scaled.of_codes[entry], scaled.of_codes[following]
    share = (point + 0.5 - scaled_below) / (scaled_above - scaled_below)
    below, above = bin_mapper.highest[entry], bin_mapper.lowest[following]
    threshold = (1 - share) * below + share * above
    return int64(entry) - start, threshold if below <= threshold < above else between(below, above)


# MERGED from woodlot.trees.cart.feature_blocks:
# Rates cuts on a block of neighbouring features at once, with a feature in each vector lane.
#
# One cut on each costs a single pass over a node's rows. That is all that random splits need. In
# a small node, a pass for every row's own values costs less than a histogram of each feature.


class _Sides(NamedTuple):
    """A cut in each lane: the scaled codes that go left, after a factor has shuffled them."""

    factors: Vector
    first_lefts: Vector
    last_lefts: Vector


@inline_rolled
def rate_random_cuts(
    scaled: ScaledCodes,
    rules: CartParams,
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
    bits = noise(derive_key(key, -1 - first))
    factors = bits & load(scaled.category_bits, first) | 1
    if rules.regularises_categories:
        factors = where(bits & 2 > 0, factors, spread(uint32(1)))
    lowest, highest = _measure_ranges(scaled, rows, first, factors, cuts)
    drawn = lowest + share_of(highest - lowest, noise(derive_key(key, -2 - first)))
    # Beside a single value, the missing ones go left by themselves.
    last_lefts = where(lowest < highest, drawn, MISSING_BIN)
    first_lefts = where(lowest < highest, bits & 1, MISSING_BIN)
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
    scaled: ScaledCodes,
    rules: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    cuts: Cuts,
) -> None:
    """Find the most that each numeric feature can gain, with its missing values on either side."""
    ones, best = spread(uint32(1)), spread(NO_GAIN)
    _measure_ranges(scaled, rows, first, ones, cuts)
    can_miss = (load(cuts.least, first) <= MISSING_BIN) & (load(cuts.highest, first) > MISSING_BIN)
    for first_left in range(2 if to_bitmask(can_miss) else 1):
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
    rules: CartParams,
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
