"""Keeps each node's rows consecutive, and in ascending order, in one list.

Threads take equal shares of all the rows in a batch of nodes, so one node may be cut across
threads. `bounds[share, node]` is where a thread's piece of a node starts. Each piece is divided
into two spare lists, and then all pieces are copied home:

    rows    | 1 2 4 5 : 6 7 9 |    two pieces of one node
    lefts   | 2 5 . . : 7 . . |
    rights  | 1 4 . . : 6 9 . |
    rows    | 2 5 7 | 1 4 6 9 |
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from woodlot.arrays import Integers
from woodlot.jit import inline, kernel
from woodlot.trees.boosting.state import Sapling, division_of
from woodlot.trees.coding import Codes
from woodlot.trees.dividing import divide_rows
from woodlot.trees.randomness import uniform


class Partition(NamedTuple):
    rows: Integers
    lefts: Integers
    rights: Integers
    extents: Integers
    """Where each node's rows start and stop."""

    @classmethod
    def allocate(cls, n_rows: int) -> "Partition":
        rows, lefts, rights = np.empty((3, n_rows), np.uint32)
        return cls(rows, lefts, rights, np.zeros((1, 2), np.int64))


def share_bounds(extents: Integers, n_shares: int) -> Integers:
    """Cut the nodes' extents into shares with equally many rows."""
    sizes = extents[:, 1] - extents[:, 0]
    ends = sizes.cumsum()
    cuts = np.arange(n_shares + 1)[:, None] * ends[-1] // n_shares
    bounds: Integers = extents[:, 0] + np.minimum(np.maximum(cuts - (ends - sizes), 0), sizes)
    return bounds


@kernel
def draw_rows(key: int, share: float, rows: Integers) -> int:
    """Put the rows drawn for a round at the front and the others behind. Returns how many."""
    n_drawn, last = 0, len(rows) - 1
    for row in range(len(rows)):
        rows[uint64(n_drawn)] = rows[uint64(last - (row - n_drawn))] = row
        n_drawn += uniform(key, row) < share
    return n_drawn


@kernel
def divide_pieces(
    codes: Codes,
    tree: Sapling,
    nodes: Integers,
    bounds: Integers,
    share: int,
    partition: Partition,
    batch_codes: Integers,
    left_counts: Integers,
) -> None:
    for index, node in enumerate(nodes):
        piece = slice(bounds[share, index], bounds[share + 1, index])
        division, left_codes = division_of(tree.branches[node]), tree.left_codes[node]
        rows, lefts, rights = partition.rows[piece], partition.lefts[piece], partition.rights[piece]
        left_counts[share, index] = divide_rows(
            codes, division, left_codes, rows, lefts, rights, batch_codes
        )


@kernel
def copy_pieces_home(
    tree: Sapling,
    nodes: Integers,
    bounds: Integers,
    share: int,
    partition: Partition,
    left_counts: Integers,
    row_counts: Integers,
) -> None:
    """The first share also records the children's extents and numbers of rows."""
    for index, node in enumerate(nodes):
        start, stop = bounds[share, index], bounds[share + 1, index]
        lefts_before, lefts_after = 0, 0
        for other in range(len(left_counts)):
            lefts_before += left_counts[other, index] * (other < share)
            lefts_after += left_counts[other, index] * (other >= share)
        n_left, rows = left_counts[share, index], partition.rows
        _copy(partition.lefts[start : start + n_left], rows[bounds[0, index] + lefts_before :])
        _copy(partition.rights[start : stop - n_left], rows[start + lefts_after :])
        if share == 0:
            _record(partition, node, tree.branches[node].left, lefts_after, row_counts[index])


@inline
def divide_in_place(
    codes: Codes, tree: Sapling, nodes: Integers, partition: Partition, row_counts: Integers
) -> None:
    """Both steps at once, for a thread that works alone."""
    for index, node in enumerate(nodes):
        rows = partition.rows[partition.extents[node, 0] : partition.extents[node, 1]]
        branch, rights, batch_codes = tree.branches[node], partition.rights, partition.lefts
        n_left = divide_rows(
            codes, division_of(branch), tree.left_codes[node], rows, rows, rights, batch_codes
        )
        _copy(rights[: len(rows) - n_left], rows[n_left:])
        _record(partition, node, branch.left, n_left, row_counts[index])


@inline
def _record(partition: Partition, node: int, left: int, n_left: int, row_counts: Integers) -> None:
    extents = partition.extents
    extents[left, 0], extents[left + 1, 1] = extents[node, 0], extents[node, 1]
    extents[left, 1] = extents[left + 1, 0] = extents[node, 0] + n_left
    row_counts[0], row_counts[1] = n_left, extents[node, 1] - extents[node, 0] - n_left


@inline
def _copy(source: Integers, destination: Integers) -> None:
    for position in range(len(source)):
        destination[position] = source[position]
