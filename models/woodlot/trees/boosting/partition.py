"""Keeps each node's rows consecutive, and in ascending order, in one list.

Threads take equal shares of all the rows in a batch of nodes, so one node may be cut across
threads. `bounds[share, node]` is where a thread's piece of a node starts. Each piece is sorted
into a spare list, left rows from its front and right rows from its back, and then all pieces are
copied home:

    rows   | 1 2 4 5 : 6 7 9 |    two pieces of one node
    spare  | 2 5 4 1 : 7 9 6 |    2, 5 and 7 go left
    rows   | 2 5 7 | 1 4 6 9 |
"""

import numpy as np
from numba import uint64

from woodlot.arrays import Floats, Integers
from woodlot.jit import kernel
from woodlot.trees.boosting.state import Sapling, goes_left
from woodlot.trees.coding import Codes, code_at
from woodlot.trees.randomness import uniform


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
def sort_pieces(
    codes: Codes,
    tree: Sapling,
    nodes: Integers,
    bounds: Integers,
    share: int,
    rows: Integers,
    spare: Integers,
    left_counts: Integers,
) -> None:
    for index, node in enumerate(nodes):
        start, stop = bounds[share, index], bounds[share + 1, index]
        piece, sorted_piece = rows[start:stop], spare[start:stop]
        branch, left_codes = tree.branches[node], tree.left_codes[node]
        place, n_left, last = codes.places[branch.feature], 0, len(piece) - 1
        for position in range(len(piece)):
            row = piece[position]
            is_left = goes_left(branch, left_codes, code_at(codes, place, row))
            # Writing the row to both ends and advancing one needs no branch.
            sorted_piece[uint64(n_left)] = sorted_piece[uint64(last - (position - n_left))] = row
            n_left += is_left
        left_counts[share, index] = n_left


@kernel
def copy_pieces_home(
    bounds: Integers, left_counts: Integers, share: int, spare: Integers, rows: Integers
) -> None:
    for index in range(bounds.shape[1]):
        start, stop = bounds[share, index], bounds[share + 1, index]
        lefts_before, lefts_after = 0, 0
        for other in range(len(left_counts)):
            lefts_before += left_counts[other, index] * (other < share)
            lefts_after += left_counts[other, index] * (other >= share)
        sorted_piece, n_left = spare[start:stop], left_counts[share, index]
        left_home, right_home = rows[bounds[0, index] + lefts_before :], rows[start + lefts_after :]
        for position in range(n_left):
            left_home[position] = sorted_piece[position]
        for position in range(len(sorted_piece) - n_left):
            right_home[position] = sorted_piece[uint64(len(sorted_piece) - 1 - position)]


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

    Dividing the work by row number keeps threads out of each other's cache lines.
    """
    for leaf, value in enumerate(values):
        leaf_rows = rows[extents[leaf, 0] : extents[leaf, 1]]
        start, stop = 0, len(leaf_rows)
        while start < stop:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if leaf_rows[middle] < first else (start, middle)
        for row in leaf_rows[start:]:
            if row >= last:
                break
            scores[row] += value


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
            code = code_at(codes, codes.places[branch.feature], rows[index])
            child = branch.left + 1 - goes_left(branch, tree.left_codes[node], code)
            positions[index] = child if branch.left else node
            moved |= branch.left != 0
    for index in range(len(rows)):
        scores[rows[index]] += tree.branches[positions[index]].value
