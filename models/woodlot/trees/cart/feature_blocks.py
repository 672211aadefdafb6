"""Evaluates splits on a block of 16 adjacent features at once, with one feature per SIMD lane.

One pass over a node's rows evaluates one threshold for each feature of a block. That is all that
random splits (extra trees) need. In a node of few rows it also finds the best splits: one pass per
row, with that row's values as the thresholds, is cheaper than 16 histograms.

The passes read `ScaledBins`, a row-major copy of the binned table.
"""

from typing import NamedTuple

from numba import uint32

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import MISSING_BIN
from woodlot.trees.cart.counts import has_counts, unpack_counts
from woodlot.trees.cart.criteria import NO_GAIN
from woodlot.trees.cart.state import GINI, TARGET, WEIGHT, BlockSplits, CartParams, NodeRows
from woodlot.trees.cart.table import ScaledBins, load_block
from woodlot.trees.randomness import derive_key
from woodlot.trees.simd import (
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


class _LaneSplits(NamedTuple):
    """One split per lane. A row goes left if its scaled bin times the multiplier is in range."""

    multipliers: Vector
    first_lefts: Vector
    last_lefts: Vector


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
            splits = _LaneSplits(ones, first_lefts, load_block(scaled, rows[position], first))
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
        bins = load_block(scaled, rows[position], first) * multipliers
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
            lefts = _sum_left(scaled.short, stride, first, splits, rows, params, node_rows)
        else:
            lefts = _sum_left(scaled.long, stride, first, splits, rows, params, node_rows)
        left_weights, left_targets = lefts
        contrast = left_targets * weight - totals[TARGET] * left_weights
        contrasts = contrast * contrast * (2 if params.criterion == GINI else 1)
    else:
        left_weights, contrasts = broadcast(0.0), broadcast(0.0)
        for slot in range(TARGET, len(totals)):
            store(sums, slot * n_lanes + first, left_weights)
        for position in range(len(rows)):
            is_left = _goes_left(splits, load_block(scaled, rows[position], first))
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
            is_left = _goes_left(splits, load_block(scaled, rows[position], first))
            counts = where(is_left, counts + 1, counts)
        has_rows = (counts >= params.min_leaf_rows) & (len(rows) - counts >= params.min_leaf_rows)
        allowed = allowed & has_rows
    return where(allowed, contrasts / (left_weights * right_weights * weight), NO_GAIN)


@inline
def _sum_left(
    table: Integers,
    stride: int,
    first: int,
    splits: _LaneSplits,
    rows: Integers,
    params: CartParams,
    node_rows: NodeRows,
) -> tuple[Vector, Vector]:
    """The weight and the weighted target on the left of each lane's split."""
    if has_counts(params, node_rows):
        counts = broadcast(uint32(0))
        for position in range(len(rows)):
            is_left = _goes_left(splits, widen(load(table, rows[position] * stride + first)))
            counts = counts + where(is_left, broadcast(node_rows.counts[position]), 0)
        return unpack_counts(params, node_rows, counts)
    weights, targets, pairs = broadcast(0.0), broadcast(0.0), node_rows.pairs
    for position in range(len(rows)):
        is_left = _goes_left(splits, widen(load(table, rows[position] * stride + first)))
        weights = weights + where(is_left, broadcast(pairs.flat[2 * position + WEIGHT]), 0.0)
        targets = targets + where(is_left, broadcast(pairs.flat[2 * position + TARGET]), 0.0)
    return weights, targets


@inline
def _goes_left(splits: _LaneSplits, bins: Vector) -> Vector:
    """Test both ends of the range in one comparison, since unsigned subtraction wraps around."""
    offsets = bins * splits.multipliers - splits.first_lefts
    return offsets < splits.last_lefts + 1 - splits.first_lefts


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
