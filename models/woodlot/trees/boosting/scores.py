"""Brings a finished tree back to the rows: their weight in each leaf, and their new scores."""

from numba import uint64

from woodlot.arrays import Array, Floats, Integers
from woodlot.jit import kernel
from woodlot.trees.boosting.shards import Shard
from woodlot.trees.boosting.state import Sapling, division_of
from woodlot.trees.coding import code_at
from woodlot.trees.dividing import goes_left
from woodlot.trees.sparse_coding import AnyCodes

_STRETCH_ROWS = 16_384


@kernel
def sum_weights(
    shard: Shard, nodes: Integers, weights: Floats, unit: float, totals: Integers
) -> None:
    """`weights` has a single entry where all rows weigh the same."""
    for index, node in enumerate(nodes):
        rows, total = shard.rows[shard.extents[node, 0] : shard.extents[node, 1]], 0
        if len(weights) == 1:
            total = len(rows) * int(weights[0] / unit)
        else:
            for row in rows:
                total += int(weights[row] / unit)
        totals[index] += total


@kernel
def add_leaf_values(shard: Shard, branches: Array, ends: Integers, scores: Floats) -> None:
    """All leaves visit one stretch of the scores while it is in the cache.

    This uses up the leaves' extents.
    """
    rows, extents, stop_row = shard.rows, shard.extents, shard.first_row + len(shard.rows)
    for limit in range(shard.first_row + _STRETCH_ROWS, stop_row + _STRETCH_ROWS, _STRETCH_ROWS):
        for node in ends:
            position, stop, value = extents[node, 0], extents[node, 1], branches[node].value
            while position < stop and rows[uint64(position)] < limit:
                scores[rows[uint64(position)]] += value
                position += 1
            extents[node, 0] = position


@kernel
def add_walked_values(
    codes: AnyCodes, tree: Sapling, rows: Integers, positions: Integers, scores: Floats
) -> None:
    """Add the tree's value to the scores of rows that it was not grown on.

    All rows descend one level at a time, so none waits for another's memory accesses.
    """
    positions[: len(rows)] = 0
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
