"""Sums gradients and hessians by bin, which takes most of a fit's time.

A histogram has a (gradient, hessian) pair for each bin of each feature, in the order of the bin
mapper. A large node with packed gradients is first summed into an accumulator with 256 entries per
feature, at one integer addition per cell, and that is then flushed into the histogram. Other nodes
are added to the histogram directly. A sparse table costs only as much as its stored entries.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numba import int64, uint64
from scipy import sparse

from woodlot.base.arrays import Array, Integers, aligned_empty
from woodlot.runtime.jit import inline, inline_for, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import BYTE_BINS, BinMapper, DenseBins, gather_bins, prefetch_bins
from woodlot.trees.boosting.gradients import MAX_PACKED_ROWS, gradient_pair, unpack
from woodlot.trees.boosting.state import GRADIENT, HESSIAN
from woodlot.trees.simd import add_pair, prefetch
from woodlot.trees.sparse_binning import SparseBins

_FEATURES_PER_WORD = 4
_ROW_ALIGNMENT = 8  # `_add_pass` loads this many bytes at a time.
_WORDS_AT_ONCE = 16  # The sums of 64 features fit the L2 cache; those of 1,000 features do not.
_PREFETCH_ROWS = 24
_CHUNK_ROWS = 1024  # These rows stay in the L2 cache while they are passed over.
_MIN_WORDS_TO_PREFETCH = 2**17  # A smaller table stays in that cache as a whole.
_MIN_ROWS_TO_ACCUMULATE = 1000  # For fewer rows, the flush costs more than the accumulator saves.


class RowMajorBins(NamedTuple):
    """A dense table's bins, one byte each and row by row, to be loaded four at a time."""

    words: Array
    starts: Integers
    """Where each feature's bins start in a histogram."""

    @classmethod
    def of(cls, bin_mapper: BinMapper, binned: DenseBins, n_threads: int) -> "RowMajorBins":
        n_features, n_rows = binned.narrow.shape
        table = aligned_empty((n_rows, n_features + -n_features % _ROW_ALIGNMENT), np.uint8)

        def transpose(rows: slice) -> None:
            table[rows, :n_features], table[rows, n_features:] = binned.narrow[:, rows].T, 0

        run_all(transpose, spans(n_rows, 8192), n_threads)
        return cls(table.view("<u4"), bin_mapper.starts)


class SparseRowBins(NamedTuple):
    """A sparse table in CSR form. Each stored value is replaced by its position in a histogram."""

    row_starts: Integers
    entries: Integers
    feature_starts: Integers
    zero_bins: Integers

    @classmethod
    def of(cls, bin_mapper: BinMapper, binned: SparseBins, n_rows: int) -> "SparseRowBins":
        offsets = np.repeat(bin_mapper.starts[:-1].astype(np.uint32), np.diff(binned.starts))
        shape = n_rows, len(binned.zero_bins)
        rows = sparse.csc_array((offsets + binned.bins, binned.rows, binned.starts), shape).tocsr()
        return cls(rows.indptr.astype(np.int64), rows.data, bin_mapper.starts, binned.zero_bins)


AnyRowBins: TypeAlias = RowMajorBins | SparseRowBins


def new_accumulator() -> Integers:
    """One thread's accumulator of packed sums. It is all zeros between uses."""
    return np.zeros(_WORDS_AT_ONCE * _FEATURES_PER_WORD * BYTE_BINS, np.int64)


@inline_for(RowMajorBins)
def build_histogram(
    table: RowMajorBins,
    gradients: Integers,
    rows: Integers,
    histogram: Integers,
    accumulator: Integers,
) -> None:
    """Overwrite `histogram` with the sums over `rows`. `gradients` is that of a `RowState`."""
    for index in range(histogram.size):
        histogram.flat[index] = 0
    n_words = -(-(len(table.starts) - 1) // _FEATURES_PER_WORD)
    accumulates = len(gradients) == 1 and len(rows) >= _MIN_ROWS_TO_ACCUMULATE
    n_packed = len(rows) - _PREFETCH_ROWS if accumulates else 0
    for first_word in range(0, n_words, _WORDS_AT_ONCE):
        width = min(_WORDS_AT_ONCE, n_words - first_word)
        starts = table.starts[_FEATURES_PER_WORD * first_word :][: _FEATURES_PER_WORD * width + 1]
        for start in range(0, n_packed, MAX_PACKED_ROWS):
            batch = rows[start : start + MAX_PACKED_ROWS + _PREFETCH_ROWS]
            _add_packed(table.words, first_word, width, gradients[0], batch, accumulator)
            _flush(accumulator, histogram, starts)
        for start in range(n_packed, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            _add_pairs(table.words, first_word, starts, gradients, chunk, histogram)


@inline
def _add_pairs(
    words: Array,
    first_word: int,
    starts: Integers,
    gradients: Integers,
    rows: Integers,
    histogram: Integers,
) -> None:
    """Add the rows to the histogram, for the features whose bins begin at `starts`.

    It passes over the rows once for each word. The sums of four features fit the L1 cache and their
    addresses fit registers, which is 1.7 times as fast as adding a whole row at a time.
    """
    if words.size >= _MIN_WORDS_TO_PREFETCH:
        for position in range(len(rows)):
            prefetch(words, rows[position] * words.shape[1] + first_word)
            prefetch(gradients, rows[position])
            prefetch(gradients, (len(gradients) - 1) * gradients.shape[1] + rows[position])
    for feature in range(0, len(starts) - 1, _FEATURES_PER_WORD):
        column, own = words[:, first_word + feature // _FEATURES_PER_WORD], starts[feature:-1]
        # Each call has a constant number of features, so that its inner loop is unrolled.
        if len(own) >= 4:
            _add_word(column, (own[0], own[1], own[2], own[3]), gradients, rows, histogram)
        elif len(own) == 3:
            _add_word(column, (own[0], own[1], own[2]), gradients, rows, histogram)
        elif len(own) == 2:
            _add_word(column, (own[0], own[1]), gradients, rows, histogram)
        else:
            _add_word(column, (own[0],), gradients, rows, histogram)


@inline
def _add_word(
    column: Array, starts: tuple[int, ...], gradients: Integers, rows: Integers, histogram: Integers
) -> None:
    """Add the rows to the histogram, for the features in one column of words."""
    for position in range(len(rows)):
        gradient, hessian = gradient_pair(gradients, rows[position])
        word = int64(column[rows[position]])
        for byte in range(len(starts)):
            add_pair(histogram, 2 * starts[byte] + 2 * (word >> 8 * byte & 255), gradient, hessian)


@kernel
def _add_packed(
    words: Array,
    first_word: int,
    width: int,
    packed_pairs: Integers,
    rows: Integers,
    accumulator: Integers,
) -> None:
    """Add the rows to the accumulator, for the features in `width` words.

    The last `_PREFETCH_ROWS` rows are only prefetched, so that no loop has to test for the end.

    A chunk of rows gets a pass for every 16 features, whose sums just fit the L1 cache. The last
    pass prefetches the next chunk's pairs, which spreads the cache misses over the passes.
    """
    long_words, n_rows = words.view(np.int64), len(rows) - _PREFETCH_ROWS
    for row in rows[:_CHUNK_ROWS]:
        prefetch(packed_pairs, row)
    for start in range(0, n_rows, _CHUNK_ROWS):
        rest, size = rows[start:], min(_CHUNK_ROWS, n_rows - start)
        for word in range(0, width, 4):
            upcoming = rest[min(size, len(rest) - size) if word + 4 >= width else 0 :][:size]
            sums = accumulator[word * _FEATURES_PER_WORD * BYTE_BINS :]
            inputs = long_words, (first_word + word) // 2, packed_pairs, rest, upcoming, sums
            # Each call has a constant number of features, so that its inner loops are unrolled.
            if width - word >= 4:
                _add_pass(*inputs, 16)
            elif width - word == 3:
                _add_pass(*inputs, 12)
            elif width - word == 2:
                _add_pass(*inputs, 8)
            else:
                _add_pass(*inputs, 4)


@inline
def _add_pass(
    long_words: Integers,
    column: int,
    packed_pairs: Integers,
    rows: Integers,
    upcoming: Integers,
    sums: Integers,
    n_features: int,
) -> None:
    """Add the first `len(upcoming)` rows, for features that start in a column of 8-byte words."""
    lows, highs = long_words[:, column], long_words[:, column + (n_features > 8)]
    following = lows[rows[0]], highs[rows[0]], packed_pairs[rows[0]]
    for position in range(len(upcoming)):
        # The next row is loaded first, so that the additions hide its wait for the L2 cache.
        row, ahead = rows[uint64(position + 1)], rows[uint64(position + _PREFETCH_ROWS)]
        (low, high, pair), following = following, (lows[row], highs[row], packed_pairs[row])
        prefetch(highs, ahead * long_words.shape[1])
        prefetch(packed_pairs, upcoming[position])
        for byte in range(min(n_features, 8)):
            sums[uint64(byte * BYTE_BINS + (low >> 8 * byte & 255))] += pair
        for byte in range(n_features - 8):
            sums[uint64((8 + byte) * BYTE_BINS + (high >> 8 * byte & 255))] += pair


@inline
def _flush(accumulator: Integers, histogram: Integers, starts: Integers) -> None:
    """Add the accumulator to the histogram, and reset it to zero."""
    for feature in range(len(starts) - 1):
        sums = histogram[starts[feature] : starts[feature + 1]]
        packed_sums = accumulator[feature * BYTE_BINS :]
        for bin_index in range(len(sums)):
            gradient, hessian = unpack(packed_sums[bin_index])
            sums.flat[2 * bin_index + GRADIENT] += gradient
            sums.flat[2 * bin_index + HESSIAN] += hessian
            packed_sums[bin_index] = 0
    # The padding bytes of a row's last word were counted in bin 0 of features that do not exist.
    for padding in range(len(starts) - 1, len(accumulator) // BYTE_BINS):
        accumulator[padding * BYTE_BINS] = 0


@inline_for(SparseRowBins, variant_of=build_histogram)
def _build_sparse_histogram(
    table: SparseRowBins,
    gradients: Integers,
    rows: Integers,
    histogram: Integers,
    accumulator: Integers,
) -> None:
    """Each feature's bin for zero gets the node's sums minus those of its stored entries."""
    histogram[:] = 0
    sum_gradients, sum_hessians = 0, 0
    for row in rows:
        gradient, hessian = gradient_pair(gradients, row)
        sum_gradients += gradient
        sum_hessians += hessian
        for entry in table.entries[table.row_starts[row] : table.row_starts[row + 1]]:
            add_pair(histogram, 2 * entry, gradient, hessian)
    for feature, zero_bin in enumerate(table.zero_bins):
        start, gradient, hessian = table.feature_starts[feature], sum_gradients, sum_hessians
        for entry in range(start, table.feature_starts[feature + 1]):
            gradient -= histogram[entry, GRADIENT]
            hessian -= histogram[entry, HESSIAN]
        add_pair(histogram, 2 * (start + zero_bin), gradient, hessian)


# A streamed table has only the row-major copy, so its rows are partitioned through these two.


@inline_for(RowMajorBins, variant_of=gather_bins)
def _gather_bins(table: RowMajorBins, feature: int, rows: Integers, gathered: Integers) -> None:
    word, shift = uint64(feature // _FEATURES_PER_WORD), 8 * (feature % _FEATURES_PER_WORD)
    for position in range(len(rows)):
        gathered[position] = int64(table.words[rows[position], word]) >> shift & 255


@inline_for(RowMajorBins, variant_of=prefetch_bins)
def _prefetch_bins(table: RowMajorBins, feature: int, rows: Integers) -> None:
    for position in range(len(rows)):
        prefetch(table.words, rows[position] * table.words.shape[1] + feature // _FEATURES_PER_WORD)
