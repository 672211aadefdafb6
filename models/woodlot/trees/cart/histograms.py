"""Finds a feature's best split: tally its codes, put them in order, and try each cut.

A tally is a histogram of one feature that is read and cleared only at the codes that occur.
"""

import numpy as np
from numba import int64, uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline_rolled
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, BinMapper, between
from woodlot.trees.cart.criteria import beats, best_cut, chance_gain
from woodlot.trees.cart.feature_blocks import Table, gather
from woodlot.trees.cart.state import (
    FIRST_CHANNEL,
    GROUP,
    WEIGHT,
    CartParams,
    NodeRows,
    Split,
    Tally,
    Workspace,
)
from woodlot.trees.occupied_bins import flag_bins, sort_bins, take_flagged_bins
from woodlot.trees.simd import add_pair

# Categories are ordered once for each class with at least this share of the node.
_MIN_ORDERING_SHARE = 1 / 16
_MIN_ROWS_PER_CODE_TO_SPREAD = 16
_LABEL_ORDER = -1
_MAX_FILL_FACTOR = 8


@inline_rolled
def tally_feature(
    table: Table,
    feature: int,
    rules: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    tally: Tally,
) -> int:
    """Sum the rows by code. Returns how many codes occur; they are listed in `tally.codes`."""
    codes, pairs, sums = node_rows.codes, node_rows.pairs, tally.sums
    n_codes = table.bin_mapper.starts[feature + 1] - table.bin_mapper.starts[feature]
    gather(table, feature, rows, codes)
    codes[len(rows) : len(rows) + GROUP] = codes[0]
    if sums.shape[1] == 2:
        # Rows with one code wait for each other's sums, unless each of a group has its own copy.
        is_spread = n_codes <= BYTE_BINS and len(rows) >= _MIN_ROWS_PER_CODE_TO_SPREAD * n_codes
        stride = n_codes if is_spread else 0
        for start in range(0, len(rows), GROUP):
            for offset, code in enumerate(_group(codes, start)):
                position, index = uint64(start + offset), 2 * (offset * stride + code)
                add_pair(sums, index, pairs[position, 0], pairs[position, 1])
                tally.marks.bins[code] = True
        _merge_copies(sums, stride)
    else:
        for start in range(0, len(rows), GROUP):
            channels = _group(node_rows.channels, start)
            for offset, code in enumerate(_group(codes, start)):
                sums[code, WEIGHT] += pairs[uint64(start + offset), 0]
                sums[code, channels[offset]] += pairs[uint64(start + offset), 0]
                tally.marks.bins[code] = True
    if n_codes > BYTE_BINS:
        flag_bins(tally.marks, codes[: len(rows)])
    if rules.min_leaf_rows > 1:
        for position in range(len(rows)):
            tally.row_counts[codes[position]] += 1
    return take_flagged_bins(tally.marks, n_codes, tally.codes)


@inline_rolled
def _merge_copies(sums: Floats, n_codes: int) -> None:
    for copy in range(1, GROUP):
        for code in range(n_codes):
            copied = sums[uint64(copy * n_codes + code)]
            add_pair(sums, 2 * code, copied[WEIGHT], copied[FIRST_CHANNEL])
            copied[WEIGHT] = copied[FIRST_CHANNEL] = 0.0


@inline_rolled
def _group(array: Integers, start: int) -> tuple[int, int, int, int]:
    """Loaded together before any store, which they might otherwise each have to wait for."""
    first, second = array[uint64(start)], array[uint64(start + 1)]
    return first, second, array[uint64(start + 2)], array[uint64(start + 3)]


@inline_rolled
def clear_tally(tally: Tally, n_codes: int, rules: CartParams) -> None:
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


@inline_rolled
def improve_split(
    best: Split,
    bin_mapper: BinMapper,
    feature: int,
    n_codes: int,
    n_rows: int,
    rules: CartParams,
    work: Workspace,
) -> Split:
    """The better of `best` and the tallied feature's best split.

    A numeric feature is scanned with its missing values first, and again without them, which
    leaves them on the right. A categorical one is scanned in the order of a channel's mean, which
    for a single channel is known to contain the best of all subsets (Fisher 1958).

    That order fits noise too, and more so with each category. Where the rules penalise it, the
    categories are first scanned in their labels' order, which owes nothing to the target.
    """
    tally, totals = work.tally, work.node_rows.totals
    codes, start = tally.codes[:n_codes], bin_mapper.starts[feature]
    is_categorical, has_missing = bin_mapper.is_categorical[feature], codes[0] == MISSING_BIN
    n_scans = len(totals) - FIRST_CHANNEL if is_categorical else 1 + has_missing
    is_penalised, penalty = is_categorical and rules.regularises_categories and n_codes > 2, 0.0
    for scan in range(_LABEL_ORDER if is_penalised else 0, n_scans):
        if is_penalised and scan == 0:
            penalty = (n_codes - 2) * chance_gain(rules.criterion, work.node_rows, n_rows)
        reorders = is_categorical and scan != _LABEL_ORDER
        if reorders and not _order_categories(tally, codes, totals, FIRST_CHANNEL + scan):
            continue
        skipped = 0 if is_categorical else scan
        scanned = codes[skipped:]
        first_cut, last_cut = _allowed_cuts(tally, scanned, n_rows, rules)
        gain, cut = best_cut(
            rules.criterion,
            tally,
            work.node_rows,
            scanned[:last_cut],
            first_cut,
            rules.min_leaf_weight,
        )
        if not beats(gain + (best.penalty - penalty), best.gain):
            continue
        if is_categorical:
            n_left_codes = _keep_lighter_side(work, codes, cut)
            if scan == _LABEL_ORDER:
                n_left_codes = fill_in_left_codes(work, n_left_codes)
            best = Split(gain, penalty, feature, 0.0, 0, 0, n_left_codes, has_missing, False)
            continue
        last_left = int64(scanned[cut - 1])
        below, above = (
            bin_mapper.highest[start + last_left],
            bin_mapper.lowest[start + scanned[cut]],
        )
        threshold = -np.inf if last_left == MISSING_BIN else between(below, above)
        best = Split(
            gain, 0.0, feature, threshold, last_left, last_left, 0, has_missing, not skipped
        )
    return best


@inline_rolled
def _allowed_cuts(tally: Tally, codes: Integers, n_rows: int, rules: CartParams) -> tuple[int, int]:
    """The first and last cut that leave enough rows on each side."""
    if rules.min_leaf_rows == 1:
        return 1, len(codes) - 1
    first_cut, last_cut, n_left = 1, 0, 0
    for position in range(len(codes) - 1):
        n_left += tally.row_counts[codes[position]]
        first_cut += n_left < rules.min_leaf_rows
        last_cut += n_rows - n_left >= rules.min_leaf_rows
    return first_cut, last_cut


@inline_rolled
def _order_categories(tally: Tally, codes: Integers, totals: Floats, slot: int) -> bool:
    """Sort by a channel's mean. False where the channel is too light to matter."""
    if len(totals) > FIRST_CHANNEL + 1:
        heaviest = 0.0
        for total in totals[FIRST_CHANNEL:]:
            heaviest = max(heaviest, total)
        if totals[slot] < min(heaviest, _MIN_ORDERING_SHARE * totals[WEIGHT]):
            return False
    for code in codes:
        tally.sort_keys[code] = tally.sums[code, slot] / tally.sums[code, WEIGHT]
    sort_bins(codes, tally.sort_keys)
    return True


@inline_rolled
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


@inline_rolled
def fill_in_left_codes(work: Workspace, n_codes: int) -> int:
    """After a split in label order, add the absent categories that lie between the left ones.

    Returns the new number. A sparse list is left as it is, which bounds the model's size.
    """
    codes = work.left_codes
    start = int64(codes[0] == MISSING_BIN)
    if n_codes <= start:
        return n_codes
    first = int64(codes[start])
    span = int64(codes[n_codes - 1]) - first + 1
    if span > _MAX_FILL_FACTOR * n_codes:
        return n_codes
    for offset in range(span):
        codes[start + offset] = first + offset
    return int(start + span)
