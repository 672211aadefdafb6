"""Divides a node's rows between its children, keeping each side in order."""

from typing import Any, NamedTuple

from numba import uint64

from woodlot.base.arrays import Bools, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import gather_bins, prefetch_bins
from woodlot.trees.simd import LANES, compress_store, load, to_bitmask

BATCH_ROWS = 64


class BinSplit(NamedTuple):
    """A split in terms of codes."""

    feature: int
    is_categorical: bool
    missing_goes_left: bool
    last_left_bin: int


@inline
def partition_rows(
    table: Any,
    division: BinSplit,
    left_codes: Bools,
    rows: Integers,
    spare: Integers,
    batch_codes: Integers,
) -> int:
    """Move the rows that go left to the front, and return their number.

    `table` is any kind that has a `gather_bins`.
    """
    first, last = int(not division.missing_goes_left), division.last_left_bin
    if division.is_categorical:
        first = last = 1
    n_left = 0
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        gather_bins(table, division.feature, batch, batch_codes)
        prefetch_bins(table, division.feature, rows[start + BATCH_ROWS : start + 2 * BATCH_ROWS])
        if division.is_categorical:
            for position in range(len(batch)):
                batch_codes[position] = left_codes[batch_codes[position]]
        n_left = partition_batch(rows, start, within(batch_codes, 0, first, last), n_left, spare)
    append_right_rows(rows, n_left, spare)
    return n_left


@inline
def within(codes: Integers, start: int, first: int, last: int) -> int:
    """Which of a batch's codes lie in a range, as the bits of a word."""
    sides = 0
    for offset in range(0, BATCH_ROWS, LANES):
        sides |= to_bitmask(load(codes, start + offset) - first <= last - first) << offset
    return sides if first <= last else 0


@inline
def partition_batch(rows: Integers, start: int, sides: int, n_left: int, spare: Integers) -> int:
    """Move a batch's rows whose bit is set to the front, and the others to `spare`.

    Each row is written to both sides and one side advances, so there is no branch to mispredict.
    The sides come as bits because, where a store's address depends on a load, some processors
    hold back all later loads.
    """
    stop = min(start + BATCH_ROWS, len(rows))
    while start + 8 <= stop:
        compress_store(spare, start - n_left, rows, start, ~sides)
        n_left += compress_store(rows, n_left, rows, start, sides)
        start, sides = start + 8, sides >> 8
    for position in range(start, stop):
        rows[uint64(n_left)] = spare[uint64(position - n_left)] = rows[uint64(position)]
        n_left += sides & 1
        sides >>= 1
    return n_left


@inline
def append_right_rows(rows: Integers, n_left: int, spare: Integers) -> None:
    rights = rows[n_left:]
    for position in range(len(rights)):
        rights[position] = spare[position]
