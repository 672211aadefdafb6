"""Finds one feature's best split in a node: build its histogram, order the bins, and scan them.

A histogram is read and cleared only at its occupied bins. So a node's cost depends on its rows and
not on the number of bins, which allows one bin per distinct value and hence exact splits.
"""

from numba import int64, uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, BinMapper
from woodlot.trees.cart.criteria import (
    beats,
    best_split_point,
    chance_gain,
    numeric_split,
    scan_gains,
)
from woodlot.trees.cart.state import (
    TARGET,
    UNROLL,
    WEIGHT,
    CartParams,
    CartSplit,
    CartWorkspace,
    FeatureHistogram,
    NodeRows,
)
from woodlot.trees.cart.table import CartTable, gather_node_bins
from woodlot.trees.occupied_bins import list_distinct_bins, sort_bins
from woodlot.trees.simd import add_pair

# Categories are sorted once for each class that has at least this fraction of the node's weight.
_MIN_CLASS_FRACTION_TO_SORT = 1 / 16
_MIN_ROWS_PER_BIN_FOR_COPIES = 16
_LABEL_ORDER = -1
_MAX_FILL_FACTOR = 8


@inline
def improve_split_by_histogram(
    best: CartSplit,
    table: CartTable,
    feature: int,
    rows: Integers,
    params: CartParams,
    work: CartWorkspace,
) -> tuple[CartSplit, bool]:
    """The better of `best` and a feature's best split, and whether the feature varies."""
    n_occupied = _fill_histogram(table, feature, params, rows, work.node_rows, work.histogram)
    if n_occupied > 1:
        best = _scan_histogram(best, table.bin_mapper, feature, n_occupied, len(rows), params, work)
    _clear_histogram(work.histogram, n_occupied, params)
    return best, n_occupied > 1


@inline
def _fill_histogram(
    table: CartTable,
    feature: int,
    params: CartParams,
    rows: Integers,
    node_rows: NodeRows,
    histogram: FeatureHistogram,
) -> int:
    """Sum the node's rows by bin. Returns the number of occupied bins, listed in `histogram`."""
    bins, pairs, sums = node_rows.bins, node_rows.pairs, histogram.sums
    n_bins = table.bin_mapper.starts[feature + 1] - table.bin_mapper.starts[feature]
    gather_node_bins(table, feature, rows, bins)
    bins[len(rows) : len(rows) + UNROLL] = bins[0]
    if sums.shape[1] == 2:
        # Consecutive adds to one bin stall on each other, so a large node fills `UNROLL` copies.
        has_copies = n_bins <= BYTE_BINS and len(rows) >= _MIN_ROWS_PER_BIN_FOR_COPIES * n_bins
        _add_pairs(bins, len(rows), pairs, sums, n_bins if has_copies else 0)
    else:
        for start in range(0, len(rows), UNROLL):
            class_slots = _load_four(node_rows.class_slots, start)
            for offset, bin_index in enumerate(_load_four(bins, start)):
                sums[bin_index, WEIGHT] += pairs[uint64(start + offset), WEIGHT]
                sums[bin_index, class_slots[offset]] += pairs[uint64(start + offset), WEIGHT]
    if params.min_leaf_rows > 1:
        for position in range(len(rows)):
            histogram.row_counts[bins[position]] += 1
    if len(rows) < n_bins:
        return list_distinct_bins(bins[: len(rows)], n_bins, histogram.flags, histogram.bins)
    n_occupied = 0
    for bin_index in range(n_bins):
        histogram.bins[uint64(n_occupied)] = bin_index
        n_occupied += sums[bin_index, WEIGHT] > 0
    return n_occupied


@kernel
def _add_pairs(bins: Integers, n_rows: int, pairs: Floats, sums: Floats, stride: int) -> None:
    """Add the rows in turn to `UNROLL` histograms, `stride` bins apart, and merge those."""
    copies = (sums, sums[stride:], sums[2 * stride :], sums[3 * stride :])
    for start in range(0, n_rows, UNROLL):
        four_bins = _load_four(bins, start)
        for offset in range(UNROLL):
            index = uint64(2 * (start + offset))
            weight, target = pairs.flat[index], pairs.flat[index + uint64(1)]
            add_pair(copies[offset], 2 * four_bins[offset], weight, target)
    for copy in range(1, UNROLL):
        copied = sums[copy * stride :]
        for index in range(2 * stride):
            sums.flat[index] += copied.flat[index]
            copied.flat[index] = 0.0


@inline
def _load_four(array: Integers, start: int) -> tuple[int, int, int, int]:
    """Load `UNROLL` elements up front, since on some processors a load waits for earlier stores."""
    first, second = array[uint64(start)], array[uint64(start + 1)]
    return first, second, array[uint64(start + 2)], array[uint64(start + 3)]


@inline
def _clear_histogram(histogram: FeatureHistogram, n_occupied: int, params: CartParams) -> None:
    if histogram.sums.shape[1] == 2:
        for position in range(n_occupied):
            index = 2 * histogram.bins[position]
            histogram.sums.flat[index + WEIGHT] = histogram.sums.flat[index + TARGET] = 0.0
    else:
        for position in range(n_occupied):
            histogram.sums[histogram.bins[position]][:] = 0.0
    if params.min_leaf_rows > 1:
        for position in range(n_occupied):
            histogram.row_counts[histogram.bins[position]] = 0


@inline
def _scan_histogram(
    best: CartSplit,
    bin_mapper: BinMapper,
    feature: int,
    n_occupied: int,
    n_rows: int,
    params: CartParams,
    work: CartWorkspace,
) -> CartSplit:
    """The better of `best` and the best split in the current histogram.

    A numeric feature is scanned with the missing bin first, which sends it left, and then without
    that bin, which leaves it on the right. A categorical feature is scanned in order of mean
    target, which finds the best of all subsets (Fisher 1958). With one sum per class it is scanned
    once per class, as a heuristic.

    Sorting by the target also fits noise, and more so with more categories. With
    `regularises_categories` those scans are penalised, and an unpenalised scan in label order
    comes first.
    """
    histogram, totals = work.histogram, work.node_rows.totals
    bins = histogram.bins[:n_occupied]
    is_categorical, has_missing = bin_mapper.is_categorical[feature], bins[0] == MISSING_BIN
    n_scans = len(totals) - TARGET if is_categorical else 1 + has_missing
    is_penalised = is_categorical and params.regularises_categories and n_occupied > 2
    penalty = 0.0
    for scan in range(_LABEL_ORDER if is_penalised else 0, n_scans):
        if is_penalised and scan == 0:
            penalty = (n_occupied - 2) * chance_gain(params.criterion, work.node_rows, n_rows)
        needs_sorting = is_categorical and scan != _LABEL_ORDER
        if needs_sorting and not _sort_categories(histogram, bins, totals, TARGET + scan):
            continue
        n_skipped = 0 if is_categorical else scan
        scanned = bins[n_skipped:]
        first_point, last_point = _allowed_points(histogram, scanned, n_rows, params)
        gain = scan_gains(params, histogram, work.node_rows, scanned[:last_point], first_point)
        if not beats(gain + (best.penalty - penalty), best.gain):
            continue
        point = best_split_point(histogram, gain)
        if is_categorical:
            n_left_bins = _send_lighter_side_left(work, bins, point)
            if scan == _LABEL_ORDER:
                n_left_bins = fill_in_left_bins(work, n_left_bins)
            best = CartSplit(gain, penalty, feature, 0.0, 0, 0, n_left_bins, has_missing, False)
            continue
        below, above = int64(scanned[point - 1]), int64(scanned[point])
        best = numeric_split(bin_mapper, feature, gain, below, above, has_missing, not n_skipped)
    return best


@inline
def _allowed_points(
    histogram: FeatureHistogram, bins: Integers, n_rows: int, params: CartParams
) -> tuple[int, int]:
    """The first and last split point that leave `min_leaf_rows` on each side."""
    if params.min_leaf_rows == 1:
        return 1, len(bins) - 1
    first_point, last_point, n_left = 1, 0, 0
    for position in range(len(bins) - 1):
        n_left += histogram.row_counts[bins[position]]
        first_point += n_left < params.min_leaf_rows
        last_point += n_rows - n_left >= params.min_leaf_rows
    return first_point, last_point


@inline
def _sort_categories(
    histogram: FeatureHistogram, bins: Integers, totals: Floats, slot: int
) -> bool:
    """Sort the bins by their mean in `slot`. Returns False instead if that class is too rare."""
    if len(totals) > TARGET + 1:
        heaviest = 0.0
        for total in totals[TARGET:]:
            heaviest = max(heaviest, total)
        if totals[slot] < min(heaviest, _MIN_CLASS_FRACTION_TO_SORT * totals[WEIGHT]):
            return False
    sums = histogram.sums
    for bin_index in bins:
        histogram.sort_keys[bin_index] = sums[bin_index, slot] / sums[bin_index, WEIGHT]
    sort_bins(bins, histogram.sort_keys)
    return True


@inline
def _send_lighter_side_left(work: CartWorkspace, bins: Integers, point: int) -> int:
    """List the lighter side's bins in `work.left_bins`, and return their number.

    Unlisted categories go right, so those that the node lacks join the heavier child.
    """
    weight_before = 0.0
    for bin_index in bins[:point]:
        weight_before += work.histogram.sums[bin_index, WEIGHT]
    is_lighter = 2 * weight_before <= work.node_rows.totals[WEIGHT]
    lighter = bins[:point] if is_lighter else bins[point:]
    for position, bin_index in enumerate(lighter):
        work.left_bins[position] = bin_index
    return len(lighter)


@inline
def fill_in_left_bins(work: CartWorkspace, n_left_bins: int) -> int:
    """After a split in label order, also send left the absent categories between the left ones.

    Returns the list's new length. A very sparse list is not filled, which bounds the model's size.
    """
    bins = work.left_bins
    start = int64(bins[0] == MISSING_BIN)
    if n_left_bins <= start:
        return n_left_bins
    first = int64(bins[start])
    span = int64(bins[n_left_bins - 1]) - first + 1
    if span > _MAX_FILL_FACTOR * n_left_bins:
        return n_left_bins
    for offset in range(span):
        bins[start + offset] = first + offset
    return int(start + span)
