"""One thread's share of the rows.

A shard keeps its rows for the whole fit, so they stay in one core's cache and are divided without
waiting for any other shard. Only histograms and counts are combined.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.arrays import Integers
from woodlot.jit import kernel
from woodlot.trees.boosting.histograms import build_histogram, empty_bins
from woodlot.trees.boosting.sparse_histograms import AnyRows
from woodlot.trees.boosting.state import Sapling, division_of
from woodlot.trees.dividing import BATCH_ROWS, divide_rows
from woodlot.trees.randomness import uniform
from woodlot.trees.sparse_coding import AnyCodes


class Shard(NamedTuple):
    first_row: int
    rows: Integers
    """Each node's rows are consecutive and ascending. Those outside the round's sample are last."""
    extents: Integers
    """Where each node's rows start and stop."""
    spare_rows: Integers
    batch_codes: Integers
    bins: Integers

    @classmethod
    def allocate(cls, share: slice) -> "Shard":
        rows, spare_rows = np.empty((2, share.stop - share.start), np.uint32)
        extents, batch_codes = np.zeros((1, 2), np.int64), np.empty(BATCH_ROWS, np.uint32)
        return cls(share.start, rows, extents, spare_rows, batch_codes, empty_bins())

    @property
    def share(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.rows))


@kernel
def draw_root(shard: Shard, key: int, subsample: float) -> int:
    """Give the root the rows that this key draws, and return their number."""
    rows, n_drawn = shard.rows, 0
    if subsample == 1:
        for position in range(len(rows)):
            rows[position] = shard.first_row + position
        n_drawn = len(rows)
    else:
        for position in range(len(rows)):
            row = shard.first_row + position
            rows[uint64(n_drawn)] = rows[uint64(len(rows) - 1 - (position - n_drawn))] = row
            n_drawn += uniform(key, row) < subsample
    shard.extents[0, 0], shard.extents[0, 1] = 0, n_drawn
    return n_drawn


@kernel
def divide_nodes(
    shard: Shard, codes: AnyCodes, tree: Sapling, parents: Integers, row_counts: Integers
) -> None:
    """Hand the parents' rows to their children, and note how many each child got."""
    extents = shard.extents
    for index, parent in enumerate(parents):
        start, stop, branch = extents[parent, 0], extents[parent, 1], tree.branches[parent]
        n_left = divide_rows(
            codes,
            division_of(branch),
            tree.left_codes[parent],
            shard.rows[start:stop],
            shard.spare_rows,
            shard.batch_codes,
        )
        extents[branch.left, 0], extents[branch.left + 1, 1] = start, stop
        extents[branch.left, 1] = extents[branch.left + 1, 0] = start + n_left
        row_counts[index, 0], row_counts[index, 1] = n_left, stop - start - n_left


@kernel
def build_histograms(
    shard: Shard, table: AnyRows, gradients: Integers, pairs: Integers, built: Integers
) -> None:
    """The histogram of the first node of each pair."""
    for index in range(len(pairs)):
        start, stop = shard.extents[pairs[index, 0], 0], shard.extents[pairs[index, 0], 1]
        build_histogram(table, gradients, shard.rows[start:stop], built[index], shard.bins)
