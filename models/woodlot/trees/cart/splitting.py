"""Finds a node's split: samples features, and evaluates them in blocks, by histograms, or both.

    random splits              Blocks evaluate one random split per feature, and the best one wins.
    best splits, large node    Each sampled feature gets a histogram.
    best splits, small node    Blocks screen the numeric features. Only the winner and the
                               categorical features get a histogram.

Most nodes of a deep tree are small. Where `counts.py` applies, it replaces their numeric features'
histograms.
"""

from numba import int64, uint64

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import MISSING_BIN
from woodlot.trees.cart.counts import has_counts, improve_split_by_counts, pack_counts
from woodlot.trees.cart.criteria import NO_GAIN, beats, entropy_gain
from woodlot.trees.cart.feature_blocks import (
    evaluate_all_splits,
    evaluate_random_splits,
    random_lanes,
    random_split_sends_left,
)
from woodlot.trees.cart.histograms import fill_in_left_bins, improve_split_by_histogram
from woodlot.trees.cart.state import (
    ENTROPY,
    MAX_COMPARED_ROWS,
    WEIGHT,
    CartParams,
    CartSplit,
    CartWorkspace,
)
from woodlot.trees.cart.table import CartTable, gather_node_bins, unscale_split
from woodlot.trees.occupied_bins import append_set_bits, list_distinct_bins
from woodlot.trees.simd import LANES, Vector, lane_indices, load, reduce_max, to_bitmask, where


@inline
def find_split(
    table: CartTable,
    params: CartParams,
    work: CartWorkspace,
    rows: Integers,
    constant_features: int,
    key: int,
) -> tuple[CartSplit, int]:
    """The best split on `max_features` random features, or on more if those are all constant.

    `constant_features` is a bitmask of the features, among the first 64, that are known to be
    constant in these rows. The updated mask is returned too, for the node's children.
    """
    best = CartSplit(NO_GAIN, 0.0, 0, 0.0, 0, 0, 0, False, False)
    features, any_varies = work.features, False
    # With two rows, every feature that varies gives the same gain, so one is enough. Random splits
    # skip this shortcut, so that a row of weight 2 gives the same tree as two copies of the row.
    n_wanted = 1 if len(rows) == 2 and not params.random_splits else params.max_features
    is_screened = params.random_splits or 2 < len(rows) <= params.max_screened_rows
    is_counted = has_counts(params, work.node_rows)
    compares_rows = is_counted and len(rows) <= MAX_COMPARED_ROWS and params.min_leaf_rows == 1
    if compares_rows or (is_counted and is_screened):
        pack_counts(params, work.node_rows, len(rows))
    if is_screened:
        n_candidates, gain = _screen_features(table, params, work, rows, n_wanted, key)
        features = work.candidates[:n_candidates]
        if params.random_splits and n_candidates:
            return _random_split(table, params, work, rows, int64(features[0]), gain), 0
    for n_sampled in range(len(features)):
        if n_sampled >= n_wanted and any_varies:
            break
        key = _sample_feature(features, n_sampled, key)
        feature = int64(features[n_sampled])
        feature_bit = 1 << feature if feature < 64 else 0
        if constant_features & feature_bit:
            continue
        if compares_rows and not table.bin_mapper.is_categorical[feature]:
            best, varies = improve_split_by_counts(best, table, feature, rows, params, work)
        else:
            best, varies = improve_split_by_histogram(best, table, feature, rows, params, work)
        any_varies |= varies
        constant_features |= 0 if varies else feature_bit
    return best, constant_features


@inline
def _sample_feature(features: Integers, n_sampled: int, key: int) -> int:
    """Swap a random unsampled feature into `features[n_sampled]`, as in a Fisher-Yates shuffle.

    Returns the next key, from Knuth's 64-bit linear congruential generator.
    """
    key = key * 6364136223846793005 + 1442695040888963407
    position, n_remaining = uint64(n_sampled), uint64(len(features) - n_sampled)
    pick = position + ((uint64(key) >> uint64(32)) * n_remaining >> uint64(32))
    features[position], features[pick] = features[pick], features[position]
    return key


@inline
def _screen_features(
    table: CartTable,
    params: CartParams,
    work: CartWorkspace,
    rows: Integers,
    n_wanted: int,
    key: int,
) -> tuple[int, float]:
    """Sample features and evaluate their blocks. Returns the candidate count and the best gain.

    `work.candidates` receives the categorical features that still need a histogram, followed by
    the best of the other features. A random priority breaks ties.
    """
    features, blocks, node_rows, scaled = work.features, work.blocks, work.node_rows, table.scaled
    for block in range(len(blocks.is_evaluated)):
        blocks.is_evaluated[block] = False
    best_gain, best_priority, best_feature = NO_GAIN, 0, 0
    n_sampled, n_candidates, any_varies = 0, 0, False
    while n_sampled < len(features) and not any_varies:
        takes_all = n_wanted - n_sampled == len(features)
        for position in range(n_sampled, 0 if takes_all else n_wanted):
            key = _sample_feature(features, position, key)
            blocks.sampled_lanes[features[position] // LANES] |= 1 << features[position] % LANES
        for block in range(len(blocks.is_evaluated)):
            first, lanes = block * LANES, blocks.sampled_lanes[block]
            if takes_all:
                lanes = (1 << min(LANES, len(features) - first)) - 1
            if not lanes:
                continue
            if not blocks.is_evaluated[block] and params.random_splits:
                evaluate_random_splits(scaled, params, rows, node_rows, first, key, blocks)
            elif not blocks.is_evaluated[block]:
                evaluate_all_splits(scaled, params, rows, node_rows, first, blocks)
            blocks.is_evaluated[block], blocks.sampled_lanes[block] = True, 0

            # Drop the constant features, and set aside the categorical ones for histograms.
            lanes &= to_bitmask(load(blocks.min_bins, first) < load(blocks.max_bins, first))
            any_varies |= lanes != 0
            if not params.random_splits:
                categorical = lanes & to_bitmask(load(scaled.category_masks, first) > 0)
                n_candidates = append_set_bits(categorical, first, work.candidates, n_candidates)
                lanes ^= categorical

            if params.criterion == ENTROPY:
                _replace_gains_by_entropy(work, lanes, first)
            gain, priority = _best_lane(load(blocks.gains, first), lanes, key + first)
            wins_tie = (priority > best_priority) & (not beats(best_gain, gain))
            is_better = beats(gain, best_gain) | wins_tie
            best_feature = where(is_better, first + priority % LANES, best_feature)
            best_priority = where(is_better, priority, best_priority)
            best_gain = where(is_better, gain, best_gain)
        n_sampled, n_wanted = n_wanted, n_wanted + 1
    work.candidates[uint64(n_candidates)] = best_feature
    return n_candidates + (best_gain != NO_GAIN), best_gain


@inline
def _replace_gains_by_entropy(work: CartWorkspace, lanes: int, first: int) -> None:
    """Recompute a block's Gini gains as entropy. Logarithms are slow, so only `lanes` are done."""
    totals, left = work.node_rows.totals, work.node_rows.left_totals
    for feature in range(first, first + LANES):
        if lanes >> (feature - first) & 1 and work.blocks.gains[feature] != NO_GAIN:
            for slot in range(len(left)):
                left[slot] = work.blocks.left_sums[slot, feature]
            work.blocks.gains[feature] = entropy_gain(totals, left)


@inline
def _best_lane(gains: Vector, lanes: int, key: int) -> tuple[float, int]:
    """The best gain in the bitmask `lanes`, and the highest priority among the lanes that tie.

    A priority is random, except that `priority % LANES` is its lane.
    """
    gains = where(lanes >> lane_indices() & 1 > 0, gains, NO_GAIN)
    gain, priorities = reduce_max(gains), random_lanes(key) * LANES + lane_indices()
    return gain, int64(reduce_max(where(beats(gain, gains), 0, priorities)))


@inline
def _random_split(
    table: CartTable,
    params: CartParams,
    work: CartWorkspace,
    rows: Integers,
    feature: int,
    gain: float,
) -> CartSplit:
    """Convert the split that a block drew for a feature to a threshold or a list of bins."""
    bin_mapper, blocks, histogram = table.bin_mapper, work.blocks, work.histogram
    has_missing = blocks.min_bins[feature] == MISSING_BIN
    if not bin_mapper.is_categorical[feature]:
        point = int64(blocks.last_lefts[feature])
        last_left_bin, threshold = unscale_split(table, feature, point)
        missing_goes_left = blocks.first_lefts[feature] == MISSING_BIN
        return CartSplit(
            gain, 0.0, feature, threshold, last_left_bin, point, 0, has_missing, missing_goes_left
        )
    bins = work.node_rows.bins[: len(rows)]
    gather_node_bins(table, feature, rows, bins)
    n_bins = bin_mapper.starts[feature + 1] - bin_mapper.starts[feature]
    n_occupied = list_distinct_bins(bins, n_bins, histogram.flags, histogram.bins)
    # The lighter side becomes the left one, so that absent categories join the heavier child.
    left_is_lighter = 2 * blocks.left_sums[WEIGHT, feature] <= work.node_rows.totals[WEIGHT]
    n_left_bins = 0
    for bin_index in histogram.bins[:n_occupied]:
        work.left_bins[uint64(n_left_bins)] = bin_index
        n_left_bins += random_split_sends_left(blocks, feature, bin_index) == left_is_lighter
    if params.regularises_categories and blocks.multipliers[feature] == 1:
        n_left_bins = fill_in_left_bins(work, n_left_bins)
    return CartSplit(gain, 0.0, feature, 0.0, 0, 0, n_left_bins, has_missing, False)
