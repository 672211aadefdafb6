"""Sums gradients and hessians by code: most of a fit's time.

A histogram has a (gradient, hessian) pair for each entry of the bin_mapper. Many rows with packed
gradients are first added, one integer each, into a table of 256 bins per feature, which is then
emptied into the histogram. Other rows are added to the histogram directly.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numba import int64, uint64
from scipy import sparse

from woodlot.base.arrays import Array, Integers, aligned_empty
from woodlot.runtime.jit import inline, inline_for
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.binning import BYTE_BINS, BinMapper, DenseBins, gather_bins, prefetch_bins
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, PACKED_ROWS, pair_of, unpack
from woodlot.trees.simd import add_pair, prefetch
from woodlot.trees.sparse_binning import SparseBins

_CODES_PER_WORD = 4
_ROW_ALIGNMENT = 8  # Fewer rows then straddle two cache lines.
_WORDS_PER_PASS = 16  # 64 features' bins fit the second-level cache; 1,000 features' do not.
_PREFETCH_ROWS = 24
_MIN_ROWS_FOR_BINS = 1000  # For fewer, emptying the bins costs more than they save.


class RowMajorCodes(NamedTuple):
    """Each row's codes side by side, to be loaded a word at a time and shifted out."""

    words: Array
    """Has a spare row at the end, because the loop reads one word ahead."""
    starts: Integers

    @classmethod
    def of(cls, bin_mapper: BinMapper, codes: DenseBins, n_threads: int) -> "RowMajorCodes":
        n_features, n_rows = codes.narrow.shape
        table = aligned_empty((n_rows + 1, n_features + -n_features % _ROW_ALIGNMENT), np.uint8)

        def transpose(block: slice) -> None:
            table[block, :n_features], table[block, n_features:] = codes.narrow[:, block].T, 0

        run_all(transpose, spans(n_rows, 8192), n_threads)
        return cls(table.view("<u4"), bin_mapper.starts)


@inline_for(RowMajorCodes, variant_of=gather_bins)
def _gather_bins(table: RowMajorCodes, feature: int, rows: Integers, gathered: Integers) -> None:
    word, shift = uint64(feature // _CODES_PER_WORD), 8 * (feature % _CODES_PER_WORD)
    for position in range(len(rows)):
        gathered[position] = int64(table.words[rows[position], word]) >> shift & 255


@inline_for(RowMajorCodes, variant_of=prefetch_bins)
def _prefetch_bins(table: RowMajorCodes, feature: int, rows: Integers) -> None:
    for position in range(len(rows)):
        prefetch(table.words, rows[position] * table.words.shape[1] + feature // _CODES_PER_WORD)


def empty_bins() -> Integers:
    """One thread's table of bins. It is all zero between uses."""
    return np.zeros(_WORDS_PER_PASS * _CODES_PER_WORD * BYTE_BINS, np.int64)


@inline_for(RowMajorCodes)
def build_histogram(
    table: RowMajorCodes, gradients: Integers, rows: Integers, histogram: Integers, bins: Integers
) -> None:
    """`gradients` has one row of packed pairs, or a row of gradients and one of hessians."""
    for entry in range(len(histogram)):
        histogram[entry, GRADIENT] = histogram[entry, HESSIAN] = 0
    n_words = -(-(len(table.starts) - 1) // _CODES_PER_WORD)
    for first_word in range(0, n_words, _WORDS_PER_PASS):
        width = min(_WORDS_PER_PASS, n_words - first_word)
        starts = table.starts[_CODES_PER_WORD * first_word :][: _CODES_PER_WORD * width + 1]
        if len(gradients) > 1 or len(rows) < _MIN_ROWS_FOR_BINS:
            _add_pairs(table.words, first_word, starts, gradients, rows, histogram)
            continue
        for start in range(0, len(rows), PACKED_ROWS):
            block = rows[start : start + PACKED_ROWS]
            _add_packed(table.words, first_word, width, gradients[0], block, bins)
            _empty_into(histogram, bins, starts)


@inline
def _add_pairs(
    words: Array,
    first_word: int,
    starts: Integers,
    gradients: Integers,
    rows: Integers,
    histogram: Integers,
) -> None:
    n_features = len(starts) - 1
    n_whole_words = n_features // _CODES_PER_WORD
    for position in range(len(rows)):
        ahead = rows[uint64(min(position + _PREFETCH_ROWS, len(rows) - 1))]
        prefetch(words, ahead * words.shape[1] + first_word)
        prefetch(gradients, ahead)
        prefetch(gradients, (len(gradients) - 1) * gradients.shape[1] + ahead)
        gradient, hessian = pair_of(gradients, rows[position])
        row_words = words[rows[position]]
        for index in range(n_whole_words):
            word = int64(row_words[uint64(first_word + index)])
            own = starts[uint64(_CODES_PER_WORD * index) :]
            # All four are loaded before the first store, which they might otherwise wait for.
            for byte, start in enumerate((own[0], own[1], own[2], own[3])):
                add_pair(histogram, 2 * (start + (word >> 8 * byte & 255)), gradient, hessian)
        word = int64(row_words[uint64(first_word + n_whole_words)])
        for start in starts[_CODES_PER_WORD * n_whole_words : n_features]:
            add_pair(histogram, 2 * (start + (word & 255)), gradient, hessian)
            word >>= 8


@inline
def _add_packed(
    words: Array, first_word: int, width: int, amounts: Integers, rows: Integers, bins: Integers
) -> None:
    for position in range(len(rows)):
        ahead = rows[uint64(min(position + _PREFETCH_ROWS, len(rows) - 1))]
        prefetch(words, ahead * words.shape[1] + first_word)
        prefetch(words, ahead * words.shape[1] + first_word + width - 1)
        prefetch(amounts, ahead)
        amount, row_words = amounts[rows[position]], words[rows[position]]
        next_word = int64(row_words[uint64(first_word)])
        for index in range(width):
            # Loaded before this word's stores, which it might otherwise have to wait for.
            word, next_word = next_word, int64(row_words[uint64(first_word + index + 1)])
            for byte in range(_CODES_PER_WORD):
                first_bin = (_CODES_PER_WORD * index + byte) * BYTE_BINS
                bins[uint64(first_bin + (word >> 8 * byte & 255))] += amount


@inline
def _empty_into(histogram: Integers, bins: Integers, starts: Integers) -> None:
    for feature in range(len(starts) - 1):
        sums, own = histogram[starts[feature] : starts[feature + 1]], bins[feature * BYTE_BINS :]
        for code in range(len(sums)):
            gradient, hessian = unpack(own[code])
            add_pair(sums, 2 * code, gradient, hessian)
            own[code] = 0
    for padding in range(len(starts) - 1, len(bins) // BYTE_BINS):
        bins[padding * BYTE_BINS] = 0


# MERGED from woodlot.trees.boosting.sparse_histograms:
# Histograms of a sparse table, at a cost that grows with its stored entries alone.


class SparseRows(NamedTuple):
    """For each row, the histogram entries of its stored values."""

    row_starts: Integers
    entries: Integers
    feature_starts: Integers
    zero_bins: Integers

    @classmethod
    def of(cls, bin_mapper: BinMapper, table: SparseBins, n_rows: int) -> "SparseRows":
        entries = np.repeat(bin_mapper.starts[:-1].astype(np.uint32), np.diff(table.starts))
        shape = n_rows, len(table.zero_bins)
        rows = sparse.csc_array((entries + table.bins, table.rows, table.starts), shape).tocsr()
        return cls(rows.indptr.astype(np.int64), rows.data, bin_mapper.starts, table.zero_bins)


AnyRows: TypeAlias = RowMajorCodes | SparseRows


@inline_for(SparseRows, variant_of=build_histogram)
def _build_histogram(
    table: SparseRows, gradients: Integers, rows: Integers, histogram: Integers, bins: Integers
) -> None:
    """Whatever a feature's stored entries leave of the rows' sums belongs to its zero."""
    histogram[:] = 0
    sum_gradients, sum_hessians = 0, 0
    for row in rows:
        gradient, hessian = pair_of(gradients, row)
        sum_gradients += gradient
        sum_hessians += hessian
        for entry in table.entries[table.row_starts[row] : table.row_starts[row + 1]]:
            add_pair(histogram, 2 * entry, gradient, hessian)
    for feature, zero_code in enumerate(table.zero_bins):
        start, gradient, hessian = table.feature_starts[feature], sum_gradients, sum_hessians
        for entry in range(start, table.feature_starts[feature + 1]):
            gradient -= histogram[entry, GRADIENT]
            hessian -= histogram[entry, HESSIAN]
        add_pair(histogram, 2 * (start + zero_code), gradient, hessian)
