"""Brings a finished tree back to the rows: their weight in each leaf, and their new scores."""

from numba import uint64

from woodlot.arrays import Floats, Integers
from woodlot.jit import kernel
from woodlot.trees.boosting.state import Sapling, division_of
from woodlot.trees.coding import Codes, code_at
from woodlot.trees.dividing import goes_left

_STRETCH_ROWS = 16_384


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
