"""Finds a node's split: draws features, and rates them in blocks, by tallies, or by both.

Random cuts are rated in blocks. The best cut comes from a tally, but in a node of few rows the
blocks are screened first, and of the numeric features only the most promising one is tallied.
"""

from numba import int64, uint64

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline_rolled
from woodlot.trees.binning import MISSING_BIN
from woodlot.trees.cart.criteria import NO_GAIN, beats, entropy_gain
from woodlot.trees.cart.feature_blocks import (
    Table,
    gather,
    goes_left,
    noise,
    numeric_cut,
    rate_all_cuts,
    rate_random_cuts,
)
from woodlot.trees.cart.histograms import (
    clear_tally,
    fill_in_left_codes,
    improve_split,
    tally_feature,
)
from woodlot.trees.cart.state import ENTROPY, WEIGHT, CartParams, Split, Workspace
from woodlot.trees.occupied_bins import list_bits, list_codes
from woodlot.trees.simd import LANES, Vector, lane_numbers, largest, load, to_bitmask, where


@inline_rolled
def find_split(
    table: Table,
    rules: CartParams,
    work: Workspace,
    rows: Integers,
    constant_features: int,
    key: int,
) -> tuple[Split, int]:
    """The best split on `max_features` random features, or on more until one of them varies.

    `constant_features` has a bit for each of the first 64 features that is known to be constant
    in these rows. It is returned with what was found out, for the node's children.
    """
    best = Split(NO_GAIN, 0.0, 0, 0.0, 0, 0, 0, False, False)
    features, any_varies = work.features, False
    # Any feature that tells two rows apart does so as well as any other. Random splits draw all
    # the same, so that a row of weight 2 gives the tree that two copies of it give.
    n_wanted = 1 if len(rows) == 2 and not rules.random_splits else rules.max_features
    if rules.random_splits or 2 < len(rows) <= rules.max_screened_rows:
        n_candidates, gain = _screen(table, rules, work, rows, n_wanted, key)
        features = work.candidates[:n_candidates]
        if rules.random_splits and n_candidates:
            return _random_split(table, rules, work, rows, int64(features[0]), gain), 0
    for drawn in range(len(features)):
        if drawn >= n_wanted and any_varies:
            break
        key = _draw(features, drawn, key)
        feature = int64(features[drawn])
        feature_bit = 1 << feature if feature < 64 else 0
        if constant_features & feature_bit:
            continue
        n_codes = tally_feature(table, feature, rules, rows, work.node_rows, work.tally)
        if n_codes > 1:
            any_varies = True
            best = improve_split(best, table.bin_mapper, feature, n_codes, len(rows), rules, work)
        else:
            constant_features |= feature_bit
        clear_tally(work.tally, n_codes, rules)
    return best, constant_features


@inline_rolled
def _draw(features: Integers, drawn: int, key: int) -> int:
    """One step of a Fisher-Yates shuffle. Returns the next key, by Knuth's linear generator."""
    key = key * 6364136223846793005 + 1442695040888963407
    place, n_left = uint64(drawn), uint64(len(features) - drawn)
    pick = place + ((uint64(key) >> uint64(32)) * n_left >> uint64(32))
    features[place], features[pick] = features[pick], features[place]
    return key


@inline_rolled
def _screen(
    table: Table, rules: CartParams, work: Workspace, rows: Integers, n_wanted: int, key: int
) -> tuple[int, float]:
    """Draw features and rate their blocks. Returns the number of candidates, and the best gain.

    The candidates are any categorical features whose best subset only a tally can find, and then
    the best of the others. A random priority decides between equals.
    """
    features, cuts, node_rows, scaled = work.features, work.cuts, work.node_rows, table.scaled
    for block in range(len(cuts.is_rated)):
        cuts.is_rated[block] = False
    best_gain, best_priority, best = NO_GAIN, 0, 0
    n_drawn, n_candidates, any_varies = 0, 0, False
    while n_drawn < len(features) and not any_varies:
        takes_all = n_wanted - n_drawn == len(features)
        for drawn in range(n_drawn, 0 if takes_all else n_wanted):
            key = _draw(features, drawn, key)
            cuts.drawn_lanes[features[drawn] // LANES] |= 1 << features[drawn] % LANES
        for block in range(len(cuts.is_rated)):
            first, lanes = block * LANES, cuts.drawn_lanes[block]
            if takes_all:
                lanes = (1 << min(LANES, len(features) - first)) - 1
            if not lanes:
                continue
            if not cuts.is_rated[block] and rules.random_splits:
                rate_random_cuts(scaled, rules, rows, node_rows, first, key, cuts)
            elif not cuts.is_rated[block]:
                rate_all_cuts(scaled, rules, rows, node_rows, first, cuts)
            cuts.is_rated[block], cuts.drawn_lanes[block] = True, 0
            lanes &= to_bitmask(load(cuts.least, first) < load(cuts.highest, first))
            any_varies |= lanes != 0
            if not rules.random_splits:
                categorical = lanes & to_bitmask(load(scaled.category_bits, first) > 0)
                n_candidates = list_bits(categorical, first, work.candidates, n_candidates)
                lanes ^= categorical
            if rules.criterion == ENTROPY:
                _rate_by_entropy(work, lanes, first)
            gain, priority = _best_lane(load(cuts.gains, first), lanes, key + first)
            is_better = beats(gain, best_gain) | (
                (priority > best_priority) & (not beats(best_gain, gain))
            )
            best, best_priority = (
                where(is_better, first + priority % LANES, best),
                where(is_better, priority, best_priority),
            )
            best_gain = where(is_better, gain, best_gain)
        n_drawn, n_wanted = n_wanted, n_wanted + 1
    work.candidates[uint64(n_candidates)] = best
    return n_candidates + (best_gain != NO_GAIN), best_gain


@inline_rolled
def _rate_by_entropy(work: Workspace, lanes: int, first: int) -> None:
    """Logarithms are slow, and so are taken for the drawn features alone."""
    totals, left = work.node_rows.totals, work.node_rows.left_totals
    for feature in range(first, first + LANES):
        if lanes >> (feature - first) & 1 and work.cuts.gains[feature] != NO_GAIN:
            for slot in range(len(left)):
                left[slot] = work.cuts.left_sums[slot, feature]
            work.cuts.gains[feature] = entropy_gain(totals, left)


@inline_rolled
def _best_lane(gains: Vector, lanes: int, key: int) -> tuple[float, int]:
    """The best gain among some lanes, and the highest priority of those that have it.

    A priority is random, but for its lowest bits, which are its lane.
    """
    gains = where(lanes >> lane_numbers() & 1 > 0, gains, NO_GAIN)
    gain, priorities = largest(gains), noise(key) * LANES + lane_numbers()
    return gain, int64(largest(where(beats(gain, gains), 0, priorities)))


@inline_rolled
def _random_split(
    table: Table, rules: CartParams, work: Workspace, rows: Integers, feature: int, gain: float
) -> Split:
    """The cut that was drawn for a feature, in terms of its codes."""
    bin_mapper, cuts, tally = table.bin_mapper, work.cuts, work.tally
    has_missing = cuts.least[feature] == MISSING_BIN
    if not bin_mapper.is_categorical[feature]:
        last_left = int64(cuts.last_lefts[feature])
        code, threshold = numeric_cut(table, feature, last_left)
        missing_goes_left = cuts.first_lefts[feature] == MISSING_BIN
        return Split(
            gain, 0.0, feature, threshold, code, last_left, 0, has_missing, missing_goes_left
        )
    codes = work.node_rows.codes[: len(rows)]
    gather(table, feature, rows, codes)
    n_possible = bin_mapper.starts[feature + 1] - bin_mapper.starts[feature]
    n_codes = list_codes(codes, n_possible, tally.marks, tally.codes)
    is_lighter = 2 * cuts.left_sums[WEIGHT, feature] <= work.node_rows.totals[WEIGHT]
    n_left_codes = 0
    for code in tally.codes[:n_codes]:
        work.left_codes[uint64(n_left_codes)] = code
        n_left_codes += goes_left(cuts, feature, code) == is_lighter
    if rules.regularises_categories and cuts.factors[feature] == 1:
        n_left_codes = fill_in_left_codes(work, n_left_codes)
    return Split(gain, 0.0, feature, 0.0, 0, 0, n_left_codes, has_missing, False)
