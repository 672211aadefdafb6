"""Keeps each node's rows consecutive, and in ascending order, in one list.

Threads take equal shares of all the rows in a batch of nodes, so one node may be cut across
threads. `bounds[share, node]` is where a thread's piece of a node starts. Each piece is divided
into two spare lists, and then all pieces are copied home:

    rows    | 1 2 4 5 : 6 7 9 |    two pieces of one node
    lefts   | 2 5 . . : 7 . . |
    rights  | 1 4 . . : 6 9 . |
    rows    | 2 5 7 | 1 4 6 9 |
"""

import numpy as np
from numba import uint64

from woodlot.arrays import Floats, Integers
from woodlot.jit import inline, kernel
from woodlot.trees.boosting.state import Sapling, division_of
from woodlot.trees.coding import Codes, code_at
from woodlot.trees.dividing import divide_rows, goes_left
from woodlot.trees.randomness import uniform

_STRETCH_ROWS = 16_384


def share_bounds(extents: Integers, n_shares: int) -> Integers:
    """Cut the nodes' (start, stop) extents into shares with equally many rows."""
    if n_shares == 1:
        return np.ascontiguousarray(extents.T)
    sizes = extents[:, 1] - extents[:, 0]
    ends = np.cumsum(sizes)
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
    rows: Integers,
    spares: Integers,
    batch_codes: Integers,
    left_counts: Integers,
) -> None:
    for index, node in enumerate(nodes):
        start, stop = bounds[share, index], bounds[share + 1, index]
        division, left_codes = division_of(tree.branches[node]), tree.left_codes[node]
        lefts, rights = spares[0][start:stop], spares[1][start:stop]
        left_counts[share, index] = divide_rows(
            codes, division, left_codes, rows[start:stop], lefts, rights, batch_codes
        )


@kernel
def copy_pieces_home(
    bounds: Integers, left_counts: Integers, share: int, spares: Integers, rows: Integers
) -> None:
    for index in range(bounds.shape[1]):
        start, stop = bounds[share, index], bounds[share + 1, index]
        lefts_before, lefts_after = 0, 0
        for other in range(len(left_counts)):
            lefts_before += left_counts[other, index] * (other < share)
            lefts_after += left_counts[other, index] * (other >= share)
        n_left = left_counts[share, index]
        _copy(spares[0][start : start + n_left], rows[bounds[0, index] + lefts_before :])
        _copy(spares[1][start : stop - n_left], rows[start + lefts_after :])


@inline
def _copy(source: Integers, destination: Integers) -> None:
    for position in range(len(source)):
        destination[position] = source[position]


@kernel
def sum_weights(extents: Integers, rows: Integers, weights: Floats, sums: Floats) -> None:
    for index in range(len(extents)):
        total = 0.0
        for row in rows[extents[index, 0] : extents[index, 1]]:
            total += weights[row]
        sums[index] = total


@kernel
def add_leaf_values(
    extents: Integers, values: Floats, rows: Integers, first: int, last: int, scores: Floats
) -> None:
    """Add each leaf's value to the scores of its rows numbered from `first` up to `last`.

    All leaves visit one stretch of scores while it is in the cache. `extents` is used up.
    """
    for extent in extents:
        stop = extent[1]
        while extent[0] < stop:
            middle = (extent[0] + stop) // 2
            extent[0], stop = (middle + 1, stop) if rows[middle] < first else (extent[0], middle)
    for stretch in range(first, last, _STRETCH_ROWS):
        limit = min(stretch + _STRETCH_ROWS, last)
        for leaf, value in enumerate(values):
            position, stop = extents[leaf, 0], extents[leaf, 1]
            while position < stop and rows[uint64(position)] < limit:
                scores[rows[uint64(position)]] += value
                position += 1
            extents[leaf, 0] = position


@kernel
def add_walked_values(
    codes: Codes, tree: Sapling, rows: Integers, positions: Integers, scores: Floats
) -> None:
    """Add the tree's value to the scores of rows that it was not grown on.

    All rows descend one level at a time, so none waits for another's memory accesses.
    """
    positions[:] = 0
    moved = True
    while moved:
        moved = False
        for index in range(len(rows)):
            node = positions[index]
            branch = tree.branches[node]
            code = code_at(codes, branch.feature, rows[index])
            child = branch.left + 1 - goes_left(division_of(branch), tree.left_codes[node], code)
            positions[index] = child if branch.left else node
            moved |= branch.left != 0
    for index in range(len(rows)):
        scores[rows[index]] += tree.branches[positions[index]].value
