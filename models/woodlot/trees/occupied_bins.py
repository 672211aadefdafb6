"""Lists the bins that a node's rows occupy, in ascending order, without sorting the rows.

Most nodes are tiny and touch few of a feature's bins, so scanning every bin would dominate. Instead
each row sets its bin's flag, and the flags are read back 64 at a time. A second level has one flag
per group of 64 bins, which skips the empty groups of a feature with very many bins.

Flags are bytes rather than bits, so setting one is a plain store that depends on no earlier one.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import BYTE_BINS
from woodlot.trees.simd import compress_store, lowest_bit, take_flags

_ALL_BYTE_BINS = np.arange(BYTE_BINS, dtype=np.uint32)


class BinFlags(NamedTuple):
    """A two-level set of bins. It is empty between uses."""

    bins: Bools
    groups: Bools
    """One flag per 64 bins. A feature with at most `BYTE_BINS` bins need not set these."""

    @classmethod
    def empty(cls, max_bins: int) -> "BinFlags":
        n_groups = 64 * (max_bins // 4096 + 1)
        return cls(np.zeros(64 * n_groups, np.bool_), np.zeros(n_groups, np.bool_))


@inline
def list_distinct_bins(bins: Integers, n_bins: int, flags: BinFlags, listed: Integers) -> int:
    """Write the distinct `bins` to `listed` in ascending order, and return their number.

    `listed` may be `bins` itself. It needs room for 8 more than `n_bins`.
    """
    if n_bins <= 64:
        bits = 0
        for position in range(len(bins)):
            bits |= 1 << bins[position]
        return _append_byte_bins(bits, 0, n_bins, listed, 0)
    if n_bins <= BYTE_BINS:
        for position in range(len(bins)):
            flags.bins[bins[position]] = True
        return take_flagged_bins(flags, n_bins, listed)
    for position in range(len(bins)):
        bin_index = bins[position]
        flags.bins[bin_index] = flags.groups[bin_index >> 6] = True
    count = 0
    for first_group in range(0, (n_bins + 63) >> 6, 64):
        groups = take_flags(flags.groups, first_group)
        while groups:
            first_bin = 64 * (first_group + lowest_bit(groups))
            groups &= groups - 1
            count = append_set_bits(take_flags(flags.bins, first_bin), first_bin, listed, count)
    return count


@inline
def take_flagged_bins(flags: BinFlags, n_bins: int, listed: Integers) -> int:
    """List and clear the flagged bins of a feature with at most `BYTE_BINS`, and count them."""
    count = 0
    for first in range(0, n_bins, 64):
        bits = take_flags(flags.bins, first)
        count = _append_byte_bins(bits, first, min(first + 64, n_bins), listed, count)
    return count


@inline
def _append_byte_bins(bits: int, first: int, stop: int, listed: Integers, n_listed: int) -> int:
    """Like `append_set_bits`, but eight bits at a time, with no branch that depends on them."""
    for start in range(first, stop, 8):
        n_listed += compress_store(listed, n_listed, _ALL_BYTE_BINS, start, bits)
        bits >>= 8
    return n_listed


@inline
def append_set_bits(bits: int, first: int, listed: Integers, n_listed: int) -> int:
    """Append `first + i` to `listed` for each set bit i, and return the list's new length."""
    while bits:
        listed[uint64(n_listed)] = first + lowest_bit(bits)
        bits &= bits - 1
        n_listed += 1
    return n_listed


@inline
def sort_bins(bins: Integers, keys: Floats) -> None:
    """Shell-sort bins in place by `keys[bin]`. Ties go to the lower bin."""
    stride = 1
    while 3 * stride < len(bins):
        stride = 3 * stride + 1
    while stride:
        for unsorted in range(stride, len(bins)):
            bin_index, position = bins[unsorted], unsorted
            while position >= stride:
                other = bins[position - stride]
                if (keys[other], other) < (keys[bin_index], bin_index):
                    break
                bins[position] = other
                position -= stride
            bins[position] = bin_index
        stride //= 3
