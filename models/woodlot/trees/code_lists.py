"""Lists the codes that a node's rows have, in order, without sorting the rows.

Most nodes are tiny and touch few of a feature's codes. Each row sets its code's bit, and reading
the bits back gives the codes in order. A second level of bits, one per word of the first, skips
the empty stretches of a feature with very many codes.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.arrays import Floats, Integers
from woodlot.jit import inline
from woodlot.trees.coding import BYTE_CODES
from woodlot.trees.intrinsics import lowest_bit


class Marks(NamedTuple):
    codes: Integers
    words: Integers

    @classmethod
    def empty(cls, max_codes: int) -> "Marks":
        n_words = max(max_codes, BYTE_CODES) // 64 + 1
        return cls(np.zeros(n_words, np.int64), np.zeros(n_words // 64 + 1, np.int64))


@inline
def mark(marks: Marks, code: int, n_codes: int) -> None:
    marks.codes[uint64(code >> 6)] |= 1 << (code & 63)
    if n_codes > BYTE_CODES:
        marks.words[uint64(code >> 12)] |= 1 << ((code >> 6) & 63)


@inline
def take_marked(marks: Marks, n_codes: int, listed: Integers) -> int:
    """Write the marked codes in ascending order, clear the marks, and return their number."""
    count = 0
    for group in range((n_codes + 4095) >> 12):
        words = marks.words[group] if n_codes > BYTE_CODES else (1 << ((n_codes + 63) >> 6)) - 1
        marks.words[group] = 0
        while words:
            word = 64 * group + lowest_bit(words)
            words &= words - 1
            bits, marks.codes[uint64(word)] = marks.codes[uint64(word)], 0
            while bits:
                listed[uint64(count)] = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                count += 1
    return count


@inline
def sort_codes(codes: Integers, keys: Floats) -> None:
    """Shell-sort codes by their keys, and by code where those tie."""
    gap = 1
    while 3 * gap < len(codes):
        gap = 3 * gap + 1
    while gap:
        for unsorted in range(gap, len(codes)):
            code, position = codes[unsorted], unsorted
            while position >= gap:
                other = codes[position - gap]
                if (keys[other], other) < (keys[code], code):
                    break
                codes[position] = other
                position -= gap
            codes[position] = code
        gap //= 3
