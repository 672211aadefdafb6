"""Sums gradients and hessians by code: most of a fit's time.

A histogram has a (gradient, hessian) pair for each entry of the codebook, and a few spare ones.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from woodlot.arrays import Array, Integers
from woodlot.jit import inline, kernel
from woodlot.threads import run_all, spans
from woodlot.trees.boosting.state import GRADIENT, HESSIAN
from woodlot.trees.coding import Codebook, Codes
from woodlot.trees.intrinsics import add_pair, prefetch

_CODES_PER_WORD = 4
_WORDS_PER_PASS = 16  # 64 features' bins fit the second-level cache; 1,000 features' do not.
_PREFETCH_ROWS = 16


class RowMajorCodes(NamedTuple):
    """Each row's codes side by side, loaded a word at a time and shifted out."""

    words: Array
    starts: Integers
    """Where each feature's bins start. Those that pad the last word get a spare bin each."""

    @classmethod
    def of(cls, codebook: Codebook, codes: Codes, n_threads: int) -> "RowMajorCodes":
        n_features, n_rows = codes.narrow.shape
        padding = -n_features % _CODES_PER_WORD
        table = np.zeros((n_rows, n_features + padding), np.uint8)

        def transpose(block: slice) -> None:
            table[block, :n_features] = codes.narrow[:, block].T

        run_all(transpose, spans(n_rows, 8192), n_threads)
        starts = np.append(codebook.starts[:-1], codebook.starts[-1] + np.arange(padding))
        return cls(table.view("<u4"), starts)


def histogram_size(codebook: Codebook) -> int:
    return int(codebook.starts[-1]) + _CODES_PER_WORD


@kernel
def build_histograms(
    table: RowMajorCodes,
    gradients: Integers,
    rows: Integers,
    bounds: Integers,
    share: int,
    slots: Integers,
    histograms: Integers,
    spare: Integers,
) -> int:
    """Sum one thread's share of each node's rows into the node's slot.

    The one node that an earlier thread began goes into `spare` instead; its slot is returned,
    or -1 if there is none.
    """
    shared_slot = -1
    for node, slot in enumerate(slots):
        start, stop = bounds[share, node], bounds[share + 1, node]
        if start == stop:
            continue
        histogram = histograms[slot]
        if start > bounds[0, node]:
            histogram, shared_slot = spare, slot
        build_histogram(table, gradients, rows[start:stop], histogram)
    return shared_slot


@kernel
def build_histogram(
    table: RowMajorCodes, gradients: Integers, rows: Integers, histogram: Integers
) -> None:
    for entry in range(len(histogram)):
        histogram[entry, GRADIENT] = histogram[entry, HESSIAN] = 0
    n_words = table.words.shape[1]
    for first_word in range(0, n_words, _WORDS_PER_PASS):
        last_word = min(first_word + _WORDS_PER_PASS, n_words)
        _add_rows(table, gradients, rows, first_word, last_word, histogram)


@inline
def _add_rows(
    table: RowMajorCodes,
    gradients: Integers,
    rows: Integers,
    first_word: int,
    last_word: int,
    histogram: Integers,
) -> None:
    """Four rows by four features at a time, all loaded before the first store.

    That is about 15% faster than row by row. The last row fills a short group, adding zeros.
    """
    words, last = table.words, len(rows) - 1
    for start in range(0, len(rows), 4):
        for offset in range(_PREFETCH_ROWS, _PREFETCH_ROWS + 4):
            ahead = rows[uint64(min(start + offset, last))]
            prefetch(words, ahead * words.shape[1] + first_word)
            prefetch(words, ahead * words.shape[1] + last_word - 1)
            prefetch(gradients, 2 * ahead)
        group = (
            _entry(gradients, rows, start),
            _entry(gradients, rows, start + 1),
            _entry(gradients, rows, start + 2),
            _entry(gradients, rows, start + 3),
        )
        for index in range(uint64(first_word), uint64(last_word)):
            own = table.starts[uint64(_CODES_PER_WORD) * index :]
            starts = own[0], own[1], own[2], own[3]
            loaded = (
                words[group[0][0], index],
                words[group[1][0], index],
                words[group[2][0], index],
                words[group[3][0], index],
            )
            for member in range(4):
                _, gradient, hessian = group[member]
                for byte in range(_CODES_PER_WORD):
                    code = int64(loaded[member]) >> 8 * byte & 255
                    add_pair(histogram, 2 * (starts[byte] + code), gradient, hessian)


@inline
def _entry(gradients: Integers, rows: Integers, position: int) -> tuple[int, int, int]:
    row, is_real = rows[uint64(min(position, len(rows) - 1))], position < len(rows)
    return row, gradients[row, GRADIENT] * is_real, gradients[row, HESSIAN] * is_real
