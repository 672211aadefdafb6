"""A shortcut for two classes and whole-number weights, as in a classifier's bootstrap sample.

Both sums are then counts, which share one 32-bit integer: the weight, and the weight of the rows
whose class differs from that of the node's first row. A vector of them is added in a quarter of the
time of the floats, with the same result. That makes it cheaper to compare every pair of a small
node's rows than to fill, list and scan a histogram.
"""

import math

from numba import int64, uint32

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import MISSING_BIN
from woodlot.trees.cart.criteria import NO_GAIN, beats, numeric_split, ties, two_sum_gains
from woodlot.trees.cart.state import TARGET, WEIGHT, CartParams, CartSplit, CartWorkspace, NodeRows
from woodlot.trees.cart.table import CartTable, gather_node_bins
from woodlot.trees.simd import (
    LANES,
    Vector,
    broadcast,
    load,
    reduce_max,
    store,
    to_bitmask,
    to_floats,
    where,
)

_BITS = 16
_MAX_COUNT = 2**_BITS - 1
_ALL_ONES = 2**32 - 1


@inline
def has_counts(params: CartParams, node_rows: NodeRows) -> bool:
    """Whether the node's sums are counts that fit."""
    return bool(node_rows.totals[WEIGHT] <= _MAX_COUNT * params.count_weight)


@inline
def pack_counts(params: CartParams, node_rows: NodeRows, n_rows: int) -> None:
    """Fill `node_rows.counts`."""
    pairs, factor = node_rows.pairs.flat, 1 / params.count_weight
    for position in range(n_rows):
        weight, target = pairs[2 * position + WEIGHT], pairs[2 * position + TARGET]
        node_rows.counts[position] = int64((weight + abs(target) * 2**_BITS) * factor)


@inline
def unpack_counts(params: CartParams, node_rows: NodeRows, counts: Vector) -> tuple[Vector, Vector]:
    """The weights and the weighted targets in sums of counts."""
    target_unit = math.copysign(params.count_weight, node_rows.totals[TARGET])
    weights = to_floats(counts & _MAX_COUNT) * params.count_weight
    return weights, to_floats(counts >> _BITS) * target_unit


@inline
def improve_split_by_counts(
    best: CartSplit,
    table: CartTable,
    feature: int,
    rows: Integers,
    params: CartParams,
    work: CartWorkspace,
) -> tuple[CartSplit, bool]:
    """The better of `best` and a numeric feature's best split, and whether the feature varies.

    Each lane tries one row's bin as the last on the left. The split is the one that a histogram
    would give.
    """
    node_rows, gains = work.node_rows, work.histogram.gains
    bins, counts, left_counts = node_rows.bins, node_rows.counts, work.spare_rows
    gather_node_bins(table, feature, rows, bins)
    store(bins, len(rows), broadcast(bins[0]))
    differing_lanes, missing_lanes = 0, 0
    for first in range(0, len(rows), LANES):
        last_lefts, sums = load(bins, first), broadcast(uint32(0))
        for position in range(len(rows)):
            sums = sums + where(last_lefts >= bins[position], broadcast(counts[position]), 0)
        store(left_counts, first, sums)
        differing_lanes |= to_bitmask(last_lefts ^ bins[0] > 0)
        missing_lanes |= to_bitmask(last_lefts <= MISSING_BIN)
    if not differing_lanes:
        return best, False

    # Missing values are on the left so far. A second scan moves them to the right.
    has_missing, moved = missing_lanes != 0, 0
    for scan in range(1 + has_missing):
        for position in range(len(rows) if scan else 0):
            moved += counts[position] * (bins[position] == MISSING_BIN)
        best_gains = broadcast(NO_GAIN)
        for first in range(0, len(rows), LANES):
            weights, targets = unpack_counts(params, node_rows, load(left_counts, first) - moved)
            lane_gains = two_sum_gains(params, node_rows, weights, targets)
            store(gains, first, lane_gains)
            best_gains = where(best_gains < lane_gains, lane_gains, best_gains)
        gain = reduce_max(best_gains)
        if beats(gain + best.penalty, best.gain):
            around = _bins_around_split(work, len(rows), gain)
            best = numeric_split(table.bin_mapper, feature, gain, *around, has_missing, not scan)
    return best, True


@inline
def _bins_around_split(work: CartWorkspace, n_rows: int, gain: float) -> tuple[int, int]:
    """The lowest bin that has this gain, and the next one. The bits are inverted for a minimum."""
    below = above = broadcast(uint32(0))
    for first in range(0, n_rows, LANES):
        inverted = load(work.node_rows.bins, first) ^ _ALL_ONES
        is_best = ties(load(work.histogram.gains, first), gain)
        below = where(is_best & (inverted > below), inverted, below)
    lowest = reduce_max(below)
    for first in range(0, n_rows, LANES):
        inverted = load(work.node_rows.bins, first) ^ _ALL_ONES
        above = where((inverted < lowest) & (inverted > above), inverted, above)
    return _ALL_ONES - int64(lowest), _ALL_ONES - int64(reduce_max(above))
