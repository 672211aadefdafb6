"""Stable partition of a node's rows into its left and right child.

Rows are handled in batches of 64. Left rows are compacted in place, right rows go to a spare
buffer, and at the end the buffer is copied in behind the left rows:

    rows       | 2 3 5 7 8 9 |        rows   | 3 7 8 . . . |        rows  | 3 7 8 2 5 9 |
    goes left  | 0 1 0 1 1 0 |   ->   spare  | 2 5 9 |         ->
"""

from typing import Any, NamedTuple

from numba import uint64

from woodlot.base.arrays import Bools, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import gather_bins, prefetch_bins
from woodlot.trees.simd import LANES, compress_store, load, to_bitmask

BATCH_ROWS = 64


class BinSplit(NamedTuple):
    """A split expressed in bins rather than feature values."""

    feature: int
    is_categorical: bool
    missing_goes_left: bool
    last_left_bin: int


@inline
def partition_rows(
    table: Any,
    split: BinSplit,
    bin_goes_left: Bools,
    rows: Integers,
    spare: Integers,
    batch_bins: Integers,
) -> int:
    """Move the rows that go left to the front, and return their number.

    `table` is any binned table that `gather_bins` accepts. `bin_goes_left` is read only for a
    categorical split. `spare` and `batch_bins` are scratch.
    """
    first, last = int(not split.missing_goes_left), split.last_left_bin
    if split.is_categorical:
        first = last = 1  # Each bin is replaced below by 1 for left or 0 for right.
    n_left = 0
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        gather_bins(table, split.feature, batch, batch_bins)
        prefetch_bins(table, split.feature, rows[start + BATCH_ROWS : start + 2 * BATCH_ROWS])
        if split.is_categorical:
            for position in range(len(batch)):
                batch_bins[position] = bin_goes_left[batch_bins[position]]
        left_mask = _range_mask(batch_bins, 0, first, last)
        n_left = partition_batch(rows, start, left_mask, n_left, spare)
    append_right_rows(rows, n_left, spare)
    return n_left


@inline
def partition_by_range(
    rows: Integers, bins: Integers, first: int, last: int, spare: Integers
) -> int:
    """Like `partition_rows`, for bins that are already gathered. Bins `first` to `last` go left.

    The last batch is read whole, so the buffer behind `bins` needs `BATCH_ROWS` of padding.
    """
    n_left = 0
    for start in range(0, len(rows), BATCH_ROWS):
        n_left = partition_batch(rows, start, _range_mask(bins, start, first, last), n_left, spare)
    append_right_rows(rows, n_left, spare)
    return n_left


@inline
def partition_batch(
    rows: Integers, start: int, left_mask: int, n_left: int, spare: Integers
) -> int:
    """Partition the batch at `start`, given one bit per row. Returns the new `n_left`.

    Each row is written to both sides and only one side advances, so no branch is mispredicted.
    The sides come as a bitmask in a register because, on some processors, a store whose address
    depends on a pending load stalls all later loads.
    """
    stop = min(start + BATCH_ROWS, len(rows))
    while start + 8 <= stop:
        compress_store(spare, start - n_left, rows, start, ~left_mask)
        n_left += compress_store(rows, n_left, rows, start, left_mask)
        start, left_mask = start + 8, left_mask >> 8
    for position in range(start, stop):
        rows[uint64(n_left)] = spare[uint64(position - n_left)] = rows[uint64(position)]
        n_left += left_mask & 1
        left_mask >>= 1
    return n_left


@inline
def append_right_rows(rows: Integers, n_left: int, spare: Integers) -> None:
    """Finish a partition by copying the right rows from `spare` in behind the left rows."""
    right_rows = rows[n_left:]
    for position in range(len(right_rows)):
        right_rows[position] = spare[position]


@inline
def _range_mask(bins: Integers, start: int, first: int, last: int) -> int:
    """A bitmask of the batch's bins that lie from `first` to `last`.

    Unsigned subtraction wraps around below `first`, so one comparison tests both ends.
    """
    mask = 0
    for offset in range(0, BATCH_ROWS, LANES):
        mask |= to_bitmask(load(bins, start + offset) - first <= last - first) << offset
    return mask if first <= last else 0
