"""Finds a node's best split: tally a feature's codes, put them in order, and try each cut."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from woodlot.arrays import Floats, Integers
from woodlot.jit import inline
from woodlot.trees.cart.criteria import NO_GAIN, beats, best_cut
from woodlot.trees.cart.state import FIRST_CHANNEL, GROUP, WEIGHT, NodeRows, Rules, Tally, Workspace
from woodlot.trees.code_lists import mark_all, sort_codes, take_marked
from woodlot.trees.coding import BYTE_CODES, MISSING, Codebook, Codes, between, gather_codes
from woodlot.trees.intrinsics import add_pair
from woodlot.trees.randomness import derive, uniform

# Categories are ordered once for each class with at least this share of the node.
_MIN_ORDERING_SHARE = 1 / 16


class Split(NamedTuple):
    gain: float
    feature: int
    threshold: float
    last_left_code: int
    """Numeric: codes from 1 up to this one go left."""
    n_left_codes: int
    """Categorical: so many of the workspace's `left_codes` go left."""
    has_missing: bool
    missing_goes_left: bool


@inline
def find_split(
    codebook: Codebook,
    table: Codes,
    rules: Rules,
    work: Workspace,
    rows: Integers,
    min_leaf_weight: float,
    constant_features: int,
    key: int,
) -> tuple[Split, int]:
    """The best split on `max_features` random features, or on more until one of them varies.

    `constant_features` has a bit for each of the first 64 features that is known to be constant
    in these rows. It is returned with what was found out, for the node's children.
    """
    best = Split(NO_GAIN, 0, 0.0, 0, 0, False, False)
    features, tally, any_varies = work.features, work.tally, False
    for drawn in range(len(features)):
        if drawn >= rules.max_features and any_varies:
            break
        pick = uint64(drawn + int(uniform(key, drawn) * (len(features) - drawn)))
        features[drawn], features[pick] = features[pick], features[drawn]
        feature = int64(features[drawn])
        feature_bit = 1 << feature if feature < 64 else 0
        if constant_features & feature_bit:
            continue
        start, stop = codebook.starts[feature], codebook.starts[feature + 1]
        n_codes = _tally(table, feature, stop - start, rules, rows, work.node_rows, tally)
        if n_codes > 1:
            any_varies = True
            best = _improve(
                best, codebook, feature, n_codes, len(rows), rules, work, min_leaf_weight, key
            )
        else:
            constant_features |= feature_bit
        _clear(tally, n_codes, rules)
    return best, constant_features


@inline
def _tally(
    table: Codes,
    feature: int,
    n_codes: int,
    rules: Rules,
    rows: Integers,
    node_rows: NodeRows,
    tally: Tally,
) -> int:
    """Sum the rows by code. Returns how many codes occur; they are listed in `tally.codes`."""
    codes, pairs, sums = node_rows.codes, node_rows.pairs, tally.sums
    gather_codes(table, feature, rows, codes)
    codes[len(rows) : len(rows) + GROUP] = codes[0]
    if sums.shape[1] == 2:
        for start in range(0, len(rows), GROUP):
            for offset, code in enumerate(_group(codes, start)):
                position = uint64(start + offset)
                add_pair(sums, 2 * code, pairs[position, 0], pairs[position, 1])
                tally.marks.codes[code] = True
    else:
        for start in range(0, len(rows), GROUP):
            channels = _group(node_rows.channels, start)
            for offset, code in enumerate(_group(codes, start)):
                sums[code, WEIGHT] += pairs[uint64(start + offset), 0]
                sums[code, channels[offset]] += pairs[uint64(start + offset), 0]
                tally.marks.codes[code] = True
    if n_codes > BYTE_CODES:
        mark_all(tally.marks, codes[: len(rows)])
    if rules.min_leaf_rows > 1:
        for position in range(len(rows)):
            tally.row_counts[codes[position]] += 1
    return take_marked(tally.marks, n_codes, tally.codes)


@inline
def _group(array: Integers, start: int) -> tuple[int, int, int, int]:
    """Loaded together before any store, which they might otherwise each have to wait for."""
    group = array[start:]
    return group[0], group[1], group[2], group[3]


@inline
def _clear(tally: Tally, n_codes: int, rules: Rules) -> None:
    if tally.sums.shape[1] == 2:
        for position in range(n_codes):
            code = tally.codes[position]
            tally.sums[code, WEIGHT] = tally.sums[code, FIRST_CHANNEL] = 0.0
    else:
        for position in range(n_codes):
            tally.sums[tally.codes[position]][:] = 0.0
    if rules.min_leaf_rows > 1:
        for position in range(n_codes):
            tally.row_counts[tally.codes[position]] = 0


@inline
def _improve(
    best: Split,
    codebook: Codebook,
    feature: int,
    n_codes: int,
    n_rows: int,
    rules: Rules,
    work: Workspace,
    min_leaf_weight: float,
    node_key: int,
) -> Split:
    """The better of `best` and the tallied feature's best split.

    A numeric feature is scanned with its missing values first, and again without them, which
    leaves them on the right. A categorical one is scanned in the order of a channel's mean, which
    for a single channel is known to contain the best of all subsets (Fisher 1958).
    """
    tally, totals = work.tally, work.node_rows.totals
    codes, start = tally.codes[:n_codes], codebook.starts[feature]
    is_categorical, has_missing = codebook.is_categorical[feature], codes[0] == MISSING
    key = derive(node_key, -1 - feature) if rules.random_splits else 0
    n_scans = len(totals) - FIRST_CHANNEL if is_categorical else 1 + has_missing
    for scan in range(1 if rules.random_splits else n_scans):
        if is_categorical:
            if not _order_categories(tally, codes, totals, FIRST_CHANNEL + scan, rules, key):
                continue
            skipped = 0
        elif rules.random_splits:
            skipped = int(has_missing and n_codes > 2 and uniform(key, -1) < 0.5)
        else:
            skipped = scan
        scanned = codes[skipped:]
        first_cut, last_cut = _allowed_cuts(tally, scanned, n_rows, rules)
        drawn_threshold = np.nan
        if rules.random_splits:
            cut, drawn_threshold = _draw_cut(codebook, feature, scanned, key)
            first_cut, last_cut = max(first_cut, cut), min(last_cut, cut)
        gain, cut = best_cut(
            rules.criterion, tally, work.node_rows, scanned[:last_cut], first_cut, min_leaf_weight
        )
        if not beats(gain, best.gain):
            continue
        if is_categorical:
            n_left_codes = _keep_lighter_side(work, codes, cut)
            best = Split(gain, feature, 0.0, 0, n_left_codes, has_missing, False)
            continue
        last_left = int64(scanned[cut - 1])
        below, above = codebook.highest[start + last_left], codebook.lowest[start + scanned[cut]]
        threshold = drawn_threshold if below <= drawn_threshold < above else between(below, above)
        threshold = -np.inf if last_left == MISSING else threshold
        best = Split(gain, feature, threshold, last_left, 0, has_missing, not skipped)
    return best


@inline
def _allowed_cuts(tally: Tally, codes: Integers, n_rows: int, rules: Rules) -> tuple[int, int]:
    """The first and last cut that leave enough rows on each side."""
    if rules.min_leaf_rows == 1:
        return 1, len(codes) - 1
    first_cut, last_cut, n_left = 1, 0, 0
    for position in range(len(codes) - 1):
        n_left += tally.row_counts[codes[position]]
        first_cut += n_left < rules.min_leaf_rows
        last_cut += n_rows - n_left >= rules.min_leaf_rows
    return first_cut, last_cut


@inline
def _order_categories(
    tally: Tally, codes: Integers, totals: Floats, slot: int, rules: Rules, key: int
) -> bool:
    """Sort by a channel's mean, or at random. False where the channel is too light to matter."""
    if len(totals) > FIRST_CHANNEL + 1 and not rules.random_splits:
        heaviest = 0.0
        for total in totals[FIRST_CHANNEL:]:
            heaviest = max(heaviest, total)
        if totals[slot] < min(heaviest, _MIN_ORDERING_SHARE * totals[WEIGHT]):
            return False
    for code in codes:
        mean = tally.sums[code, slot] / tally.sums[code, WEIGHT]
        tally.sort_keys[code] = uniform(key, code) if rules.random_splits else mean
    sort_codes(codes, tally.sort_keys)
    return True


@inline
def _draw_cut(codebook: Codebook, feature: int, codes: Integers, key: int) -> tuple[int, float]:
    """A random cut. For numbers it comes from a threshold drawn uniformly over their range."""
    share = uniform(key, -2)
    if codebook.is_categorical[feature] or (len(codes) == 2 and codes[0] == MISSING):
        return 1 + int(share * (len(codes) - 1)), np.nan
    start, cut = codebook.starts[feature], 1 + (codes[0] == MISSING)
    lowest, highest = codebook.lowest[start + codes[cut - 1]], codebook.highest[start + codes[-1]]
    threshold = (1 - share) * lowest + share * highest
    while cut < len(codes) - 1 and codebook.lowest[start + codes[cut]] <= threshold:
        cut += 1
    return cut, threshold


@inline
def _keep_lighter_side(work: Workspace, codes: Integers, cut: int) -> int:
    """Make the lighter side the left one, so that categories absent here join the heavier."""
    weight_before_cut = 0.0
    for code in codes[:cut]:
        weight_before_cut += work.tally.sums[code, WEIGHT]
    is_lighter = 2 * weight_before_cut <= work.node_rows.totals[WEIGHT]
    lighter = codes[:cut] if is_lighter else codes[cut:]
    for position, code in enumerate(lighter):
        work.left_codes[position] = code
    return len(lighter)
