"""Brings a finished tree back to the rows: their weight in each leaf, and their new scores."""

from numba import uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting.gradients import Objective, unit_for
from woodlot.trees.boosting.histograms import RowMajorCodes
from woodlot.trees.boosting.shards import Shard, Shards, divide_node, shard_at
from woodlot.trees.boosting.state import GrowingTree
from woodlot.trees.sparse_binning import AnyBins

_STRETCH_ROWS = 16_384


@kernel
def weigh_leaves(shards: Shards, objective: Objective, tree: GrowingTree, n_leaves: int) -> None:
    """Add the rows' weights to their nodes', in whole units as gradients are."""
    unit = unit_for(objective.heaviest, objective.full_bits)
    for index in range(len(shards.extents)):
        shard = shard_at(shards, index)
        for node in tree.leaves[:n_leaves]:
            rows = shard.rows[shard.extents[node, 0] : shard.extents[node, 1]]
            branch = tree.branches[node]
            if objective.lightest == objective.heaviest:
                branch.weight += len(rows) * int(objective.heaviest / unit)
            else:
                for row in rows:
                    branch.weight += int(objective.weights[row] / unit)


@kernel
def add_tree(
    shard: Shard,
    codes: AnyBins | RowMajorCodes,
    tree: GrowingTree,
    n_leaves: int,
    n_kept: int,
    scores: Floats,
) -> None:
    """Add a finished tree to the scores of the rows it was grown on, and of all the others."""
    n_drawn = shard.extents[0, 1]
    _add_values(shard, tree, tree.leaves[:n_leaves], scores)
    if n_drawn < len(shard.rows):
        add_to_others(shard, codes, tree, n_drawn, n_kept, scores)


@kernel
def add_to_others(
    shard: Shard,
    codes: AnyBins | RowMajorCodes,
    tree: GrowingTree,
    start: int,
    n_kept: int,
    scores: Floats,
) -> None:
    """Send the shard's rows from `start` on down the tree, and add its values to their scores."""
    shard.extents[0, 0], shard.extents[0, 1] = start, len(shard.rows)
    for node in tree.kept[:n_kept]:
        if tree.branches[node].left:
            divide_node(shard, codes, tree, node)
            shard.extents[node, 1] = shard.extents[node, 0]
    _add_values(shard, tree, tree.kept[:n_kept], scores)


@inline
def _add_values(shard: Shard, tree: GrowingTree, nodes: Integers, scores: Floats) -> None:
    """All nodes visit one stretch of the scores while it is in the cache.

    This uses up their extents.
    """
    rows, extents, stop_row = shard.rows, shard.extents, shard.first_row + len(shard.rows)
    for limit in range(shard.first_row + _STRETCH_ROWS, stop_row + _STRETCH_ROWS, _STRETCH_ROWS):
        for node in nodes:
            position, stop, value = extents[node, 0], extents[node, 1], tree.branches[node].value
            while position < stop and rows[uint64(position)] < limit:
                scores[rows[uint64(position)]] += value
                position += 1
            extents[node, 0] = position
