"""Evaluates splits on a block of 16 adjacent features at once, with one feature per SIMD lane.

One pass over a node's rows evaluates one threshold for each feature of a block. That is all that
random splits (extra trees) need. In a node of few rows it also finds the best splits: one pass per
row, with that row's values as the thresholds, is cheaper than 16 histograms.

The passes read `ScaledBins`, a row-major copy of the binned table.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from woodlot.base.arrays import Array, Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import MISSING_BIN, BinMapper, DenseBins, gather_bins, midpoint
from woodlot.trees.cart.criteria import NO_GAIN
from woodlot.trees.cart.state import GINI, TARGET, WEIGHT, BlockSplits, CartParams, NodeRows
from woodlot.trees.randomness import derive_key
from woodlot.trees.simd import (
    LANES,
    Vector,
    broadcast,
    lane_indices,
    load,
    multiply_high,
    store,
    to_bitmask,
    where,
    widen,
)

# uint16 misses the cache less often than uint32, but spacing bins out needs many unused values.
_MAX_SPACED_BINS_IN_UINT16 = 2**13
_TRANSPOSE_CELLS = 2**18
_MIN_SPARSITY = 32  # The table's rows per node row, from which a gather reads the row-major copy.


class ScaledBins(NamedTuple):
    """A row-major copy of the binned table, so that one load fetches a row's block of features.

    For random splits, numeric bins are *scaled*: spaced out in proportion to their values, so that
    a uniform integer between two of them is a uniform threshold. For best splits, and for
    categories, a scaled bin is the bin itself. The missing bin is always 0.
    """

    of_bins: Integers
    """The scaled bin for each entry of the bin mapper."""
    short: Integers
    """The flat table as uint16. A row's last block may run on into the next row."""
    long: Integers
    """The flat table as uint32. Either `short` or `long` is empty."""
    row_stride: int
    category_masks: Integers
    """For each feature, all ones if it is categorical, and otherwise zero."""

    @classmethod
    def none(cls) -> "ScaledBins":
        """A placeholder of the same Numba type, for trees that never evaluate blocks."""
        empty = np.empty(0, np.uint32)
        return cls(empty, np.empty(0, np.uint16), empty, 0, empty)

    @classmethod
    def of(
        cls, bin_mapper: BinMapper, bins: DenseBins, spaced: bool, n_threads: int
    ) -> "ScaledBins":
        n_rows, n_features = bins.narrow.shape[1], len(bins.places)
        max_short_bins = _MAX_SPACED_BINS_IN_UINT16 if spaced else 2**16
        is_short = np.diff(bin_mapper.starts).max() <= max_short_bins
        dtype = np.uint16 if is_short else np.uint32
        of_bins = _scale_bins(bin_mapper, int(np.iinfo(dtype).max), spaced)
        n_lanes = -(-n_features // LANES) * LANES
        # The stride is padded so that no row straddles more cache lines than it must.
        stride = min(n_lanes, 1 << (n_features - 1).bit_length())
        table = aligned_empty((n_rows + LANES, stride), dtype)
        table[n_rows:] = MISSING_BIN

        def transpose(rows: slice) -> None:
            columns = np.zeros((stride, rows.stop - rows.start), dtype)
            for feature, place in enumerate(bins.places):
                column = bins.narrow[place] if place >= 0 else bins.wide[~place]
                columns[feature] = of_bins[bin_mapper.starts[feature] :].take(column[rows])
            table[rows] = columns.T

        run_all(transpose, spans(n_rows, max(4096, _TRANSPOSE_CELLS // stride)), n_threads)
        category_masks = np.zeros(n_lanes, np.uint32)
        category_masks[:n_features][bin_mapper.is_categorical] = 2**32 - 1
        short = table.ravel() if is_short else np.empty(0, np.uint16)
        long = np.empty(0, np.uint32) if is_short else table.ravel()
        return cls(of_bins, short, long, stride, category_masks)


class CartTable(NamedTuple):
    """The binned table in both layouts: column-major for histograms, and row-major for blocks."""

    bin_mapper: BinMapper
    bins: DenseBins
    scaled: ScaledBins


class _LaneSplits(NamedTuple):
    """One split per lane. A row goes left if its scaled bin times the multiplier is in range."""

    multipliers: Vector
    first_lefts: Vector
    last_lefts: Vector


def _scale_bins(bin_mapper: BinMapper, max_scaled: int, spaced: bool) -> Integers:
    starts = bin_mapper.starts
    scaled = (np.arange(starts[-1]) - starts[:-1].repeat(np.diff(starts))).astype(np.uint32)
    for feature in np.flatnonzero(spaced & ~bin_mapper.is_categorical & (np.diff(starts) > 1)):
        known = slice(starts[feature] + 1, starts[feature + 1])
        scaled[known] = _space_out(bin_mapper.lowest[known], bin_mapper.highest[known], max_scaled)
    return scaled


def _space_out(lowest: Floats, highest: Floats, max_scaled: int) -> Array:
    """Map the bins' centres, about linearly, to distinct integers from 1 to `max_scaled`."""
    centres = lowest / 4 + highest / 4  # Quartered, so that their differences cannot overflow.
    fractions = (centres - centres[0]) / (centres[-1] - centres[0] or 1.0)
    n_bins = len(fractions)
    scaled: Array = np.floor(fractions * (max_scaled - n_bins)) + np.arange(1, n_bins + 1)
    return scaled


@inline
def evaluate_random_splits(
    scaled: ScaledBins,
    params: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    key: int,
    blocks: BlockSplits,
) -> None:
    """Draw and evaluate one split for each feature of the block that starts at feature `first`.

    The threshold is uniform over the feature's range in the node, and missing values go to a random
    side. Categories are first shuffled by multiplying their bins by a random odd number, which is
    a permutation modulo 2**32. With `regularises_categories`, half of the draws keep label order.
    """
    bits = random_lanes(derive_key(key, -1 - first))
    multipliers = bits & load(scaled.category_masks, first) | 1
    if params.regularises_categories:
        multipliers = where(bits & 2 > 0, multipliers, broadcast(uint32(1)))
    lowest, highest = _measure_ranges(scaled, rows, first, multipliers, blocks)
    points = lowest + multiply_high(highest - lowest, random_lanes(derive_key(key, -2 - first)))
    # If a feature has only one known value, its split sends just the missing values left.
    last_lefts = where(lowest < highest, points, MISSING_BIN)
    first_lefts = where(lowest < highest, bits & 1, MISSING_BIN)
    store(blocks.multipliers, first, multipliers)
    store(blocks.first_lefts, first, first_lefts)
    store(blocks.last_lefts, first, last_lefts)
    splits = _LaneSplits(multipliers, first_lefts, last_lefts)
    store(blocks.gains, first, _gains(scaled, params, rows, node_rows, first, splits, blocks))


@inline
def evaluate_all_splits(
    scaled: ScaledBins,
    params: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    blocks: BlockSplits,
) -> None:
    """Record the best gain of each numeric feature in a block, with missing values on either side.

    The cost is quadratic in the number of rows.
    """
    ones, best = broadcast(uint32(1)), broadcast(NO_GAIN)
    _measure_ranges(scaled, rows, first, ones, blocks)
    has_missing = load(blocks.min_bins, first) <= MISSING_BIN
    has_known = load(blocks.max_bins, first) > MISSING_BIN
    for first_left in range(2 if to_bitmask(has_missing & has_known) else 1):
        first_lefts = broadcast(uint32(first_left))
        for position in range(len(rows)):
            splits = _LaneSplits(ones, first_lefts, _load_block(scaled, rows[position], first))
            gains = _gains(scaled, params, rows, node_rows, first, splits, blocks)
            best = where(best < gains, gains, best)
    store(blocks.gains, first, best)


@inline
def _measure_ranges(
    scaled: ScaledBins, rows: Integers, first: int, multipliers: Vector, blocks: BlockSplits
) -> tuple[Vector, Vector]:
    """Record the range of the shuffled bins, and return the range without the missing bin."""
    min_bins, max_bins = broadcast(uint32(2**32 - 1)), broadcast(uint32(0))
    below_lowest = min_bins
    for position in range(len(rows)):
        bins = _load_block(scaled, rows[position], first) * multipliers
        min_bins = where(bins < min_bins, bins, min_bins)
        max_bins = where(max_bins < bins, bins, max_bins)
        # Subtracting 1 wraps the missing bin around to the top, so the minimum ignores it.
        below_lowest = where(bins - 1 < below_lowest, bins - 1, below_lowest)
    store(blocks.min_bins, first, min_bins)
    store(blocks.max_bins, first, max_bins)
    return below_lowest + 1, max_bins


@inline
def _gains(
    scaled: ScaledBins,
    params: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    first: int,
    splits: _LaneSplits,
    blocks: BlockSplits,
) -> Vector:
    """Each lane's gain by Gini or squared error, or `NO_GAIN` if a child would be too small."""
    pairs, totals, sums = node_rows.pairs, node_rows.totals, blocks.left_sums
    weight, n_lanes, stride = totals[WEIGHT], sums.shape[1], scaled.row_stride
    if len(totals) == TARGET + 1:
        # This branch is hoisted by hand, because LLVM would test it again for every row.
        if len(scaled.short):
            left_weights, left_targets = _sum_left(scaled.short, stride, first, splits, rows, pairs)
        else:
            left_weights, left_targets = _sum_left(scaled.long, stride, first, splits, rows, pairs)
        contrast = left_targets * weight - totals[TARGET] * left_weights
        contrasts = contrast * contrast * (2 if params.criterion == GINI else 1)
    else:
        left_weights, contrasts = broadcast(0.0), broadcast(0.0)
        for slot in range(TARGET, len(totals)):
            store(sums, slot * n_lanes + first, left_weights)
        for position in range(len(rows)):
            is_left = _goes_left(splits, _load_block(scaled, rows[position], first))
            added = where(is_left, broadcast(pairs[position, WEIGHT]), 0.0)
            index = node_rows.class_slots[position] * n_lanes + first
            store(sums, index, load(sums, index) + added)
            left_weights = left_weights + added
        for slot in range(TARGET, len(totals)):
            contrast = load(sums, slot * n_lanes + first) * weight - totals[slot] * left_weights
            contrasts = contrasts + contrast * contrast
    store(sums, WEIGHT * n_lanes + first, left_weights)
    # Both weights were summed in the same order, so an empty right side weighs exactly zero.
    right_weights = weight - left_weights
    allowed = (left_weights >= params.min_leaf_weight) & (right_weights >= params.min_leaf_weight)
    if params.min_leaf_rows > 1:
        counts = broadcast(uint32(0))
        for position in range(len(rows)):
            is_left = _goes_left(splits, _load_block(scaled, rows[position], first))
            counts = where(is_left, counts + 1, counts)
        has_rows = (counts >= params.min_leaf_rows) & (len(rows) - counts >= params.min_leaf_rows)
        allowed = allowed & has_rows
    return where(allowed, contrasts / (left_weights * right_weights * weight), NO_GAIN)


@inline
def _sum_left(
    table: Integers, stride: int, first: int, splits: _LaneSplits, rows: Integers, pairs: Floats
) -> tuple[Vector, Vector]:
    """The weight and the weighted target on the left of each lane's split."""
    weights, targets = broadcast(0.0), broadcast(0.0)
    for position in range(len(rows)):
        is_left = _goes_left(splits, widen(load(table, rows[position] * stride + first)))
        weights = where(is_left, weights + pairs[position, WEIGHT], weights)
        targets = where(is_left, targets + pairs[position, TARGET], targets)
    return weights, targets


@inline
def _goes_left(splits: _LaneSplits, bins: Vector) -> Vector:
    """Test both ends of the range in one comparison, since unsigned subtraction wraps around."""
    offsets = bins * splits.multipliers - splits.first_lefts
    return offsets < splits.last_lefts + 1 - splits.first_lefts


@inline
def _load_block(scaled: ScaledBins, row: int, first: int) -> Vector:
    """A row's scaled bins for the block that starts at feature `first`."""
    index = row * scaled.row_stride + first
    return widen(load(scaled.short, index)) if len(scaled.short) else load(scaled.long, index)


@inline
def random_lanes(key: int) -> Vector:
    """32 random bits in each lane, by MurmurHash3's finaliser."""
    bits = lane_indices() * 0x9E3779B9 + key
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@inline
def random_split_sends_left(blocks: BlockSplits, feature: int, scaled_bin: int) -> bool:
    """Whether the split that was drawn for a feature sends a bin left."""
    shuffled = uint32(scaled_bin * blocks.multipliers[feature])
    first, last = blocks.first_lefts[feature], blocks.last_lefts[feature]
    return bool((first <= shuffled) & (shuffled <= last))


@inline
def unscale_split(table: CartTable, feature: int, point: int) -> tuple[int, float]:
    """Convert a scaled split point to the last bin that goes left, and a threshold."""
    if point == MISSING_BIN:
        return MISSING_BIN, -np.inf
    bin_mapper, scaled = table.bin_mapper, table.scaled
    start = bin_mapper.starts[feature]
    entry, remaining = uint64(start), uint64(bin_mapper.starts[feature + 1] - start)
    while remaining > 1:  # A branchless binary search.
        half = remaining >> uint64(1)
        entry = where(scaled.of_bins[entry + half] <= point, entry + half, entry)
        remaining -= half
    following = entry + uint64(1)
    scaled_below, scaled_above = scaled.of_bins[entry], scaled.of_bins[following]
    fraction = (point + 0.5 - scaled_below) / (scaled_above - scaled_below)
    below, above = bin_mapper.highest[entry], bin_mapper.lowest[following]
    threshold = (1 - fraction) * below + fraction * above
    return int64(entry) - start, threshold if below <= threshold < above else midpoint(below, above)


@inline
def gather_node_bins(table: CartTable, feature: int, rows: Integers, gathered: Integers) -> bool:
    """Like `gather_bins`, from whichever layout is cheaper. Returns True if the bins are scaled.

    A small node's rows are far apart. Each costs a cache miss per feature in the column-major
    table, but only one miss for all features in the row-major copy.
    """
    scaled, stride, column = table.scaled, uint64(table.scaled.row_stride), uint64(feature)
    if stride == 0 or len(rows) * _MIN_SPARSITY > table.bins.narrow.shape[1]:
        gather_bins(table.bins, feature, rows, gathered)
        return False
    if len(scaled.short):
        for position in range(len(rows)):
            gathered[position] = scaled.short[rows[position] * stride + column]
    else:
        for position in range(len(rows)):
            gathered[position] = scaled.long[rows[position] * stride + column]
    return True
