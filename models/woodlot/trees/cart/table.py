"""The binned table that a CART tree is grown on, in two layouts, and the ways to read it."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from woodlot.base.arrays import Array, Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import MISSING_BIN, BinMapper, DenseBins, gather_bins, midpoint
from woodlot.trees.simd import LANES, Vector, load, where, widen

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
def load_block(scaled: ScaledBins, row: int, first: int) -> Vector:
    """A row's scaled bins for the block that starts at feature `first`."""
    index = row * scaled.row_stride + first
    return widen(load(scaled.short, index)) if len(scaled.short) else load(scaled.long, index)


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
