"""Lists the codes that a node's rows have, in order, without sorting the rows.

Most nodes are tiny and touch few of a feature's codes. Each row flags its code, and reading the
flags back, 64 at a time, gives the codes in order. A second level of flags, one for each 64 of the
first, skips the empty stretches of a feature with very many codes. Flags are bytes, not bits, so
that setting one never waits for the last.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.runtime.jit import inline_rolled
from woodlot.trees.binning import BYTE_BINS
from woodlot.trees.simd import lowest_bit, take_flags


class BinFlags(NamedTuple):
    bins: Bools
    stretches: Bools

    @classmethod
    def empty(cls, max_codes: int) -> "BinFlags":
        n_stretches = 64 * (max_codes // 4096 + 1)
        return cls(np.zeros(64 * n_stretches, np.bool_), np.zeros(n_stretches, np.bool_))


@inline_rolled
def flag_bins(marks: BinFlags, codes: Integers) -> None:
    """Where a feature's codes fit a byte, setting `marks.bins` alone is enough."""
    for position in range(len(codes)):
        code = codes[position]
        marks.bins[code] = marks.stretches[code >> 6] = True


@inline_rolled
def take_flagged_bins(marks: BinFlags, n_codes: int, listed: Integers) -> int:
    """Write the marked codes in ascending order, clear the marks, and return their number."""
    count = 0
    for first_stretch in range(0, (n_codes + 63) >> 6, 64):
        stretches = take_flags(marks.stretches, first_stretch)
        if n_codes <= BYTE_BINS:
            stretches = (1 << ((n_codes + 63) >> 6)) - 1
        while stretches:
            first_code = 64 * (first_stretch + lowest_bit(stretches))
            stretches &= stretches - 1
            count = list_bits(take_flags(marks.bins, first_code), first_code, listed, count)
    return count


@inline_rolled
def list_bits(bits: int, first: int, listed: Integers, n_listed: int) -> int:
    """Append the positions of a word's bits, counted from `first`. Returns the list's length."""
    while bits:
        listed[uint64(n_listed)] = first + lowest_bit(bits)
        bits &= bits - 1
        n_listed += 1
    return n_listed


@inline_rolled
def list_codes(codes: Integers, n_codes: int, marks: BinFlags, listed: Integers) -> int:
    """Write the distinct codes in ascending order, and return their number."""
    if n_codes > 64:
        flag_bins(marks, codes)
        return take_flagged_bins(marks, n_codes, listed)
    bits = 0
    for position in range(len(codes)):
        bits |= 1 << codes[position]
    return list_bits(bits, 0, listed, 0)


@inline_rolled
def sort_bins(codes: Integers, keys: Floats) -> None:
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
