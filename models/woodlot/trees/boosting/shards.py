"""One thread's share of the rows.

A shard keeps its rows for the whole fit, so they stay in one core's cache and are divided without
waiting for any other shard. Only histograms and counts are combined.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline_for, kernel
from woodlot.trees.boosting.gradients import Objective, largest_of, sum_rows, write_gradients
from woodlot.trees.boosting.histograms import AnyRows, RowMajorCodes, build_histogram, empty_bins
from woodlot.trees.boosting.state import GrowingTree, Rules, Units, division_of, with_room
from woodlot.trees.partition import BATCH_ROWS, append_right_rows, partition_batch, partition_rows
from woodlot.trees.randomness import derive_key, uniform
from woodlot.trees.sparse_binning import AnyBins


class Shard(NamedTuple):
    first_row: int
    rows: Integers
    """Each node's rows are consecutive and ascending. Those outside the round's sample are last."""
    extents: Integers
    """Where each node's rows start and stop."""
    spare_rows: Integers
    batch_codes: Integers
    bins: Integers


class Shards(NamedTuple):
    """Every shard's arrays, so that a kernel can reach any of them."""

    bounds: Integers
    rows: Integers
    extents: Integers
    spare_rows: Integers
    batch_codes: Integers
    bins: Integers

    @classmethod
    def allocate(cls, n_rows: int, n_shards: int) -> "Shards":
        rows, spare_rows = np.empty((2, n_rows), np.uint32)
        return cls(
            np.arange(n_shards + 1) * n_rows // n_shards,
            rows,
            np.zeros((n_shards, 1, 2), np.int64),
            spare_rows,
            np.empty((n_shards, BATCH_ROWS), np.uint32),
            np.stack([empty_bins() for _ in range(n_shards)]),
        )

    @classmethod
    def of(cls, shard: Shard) -> "Shards":
        _, rows, extents, spare_rows, batch_codes, bins = shard
        bounds = np.array([0, len(rows)])
        return cls(bounds, rows, extents[None], spare_rows, batch_codes[None], bins[None])

    def with_room(self, n_nodes: int) -> "Shards":
        return self._replace(extents=np.stack([with_room(own, n_nodes) for own in self.extents]))


@inline_for(Shards)
def shard_at(shards: Shards, index: int) -> Shard:
    start, stop = shards.bounds[index], shards.bounds[index + 1]
    rows, spare_rows = shards.rows[start:stop], shards.spare_rows[start:stop]
    buffers = spare_rows, shards.batch_codes[index], shards.bins[index]
    return Shard(start, rows, shards.extents[index], *buffers)


@kernel
def largest_gradient(shard: Shard, objective: Objective) -> float:
    return largest_of(objective, slice(shard.first_row, shard.first_row + len(shard.rows)))


@kernel
def start_tree(
    shard: Shard, objective: Objective, rules: Rules, index: int, units: Units, totals: Integers
) -> None:
    """Compute the gradients for the run's `index`th tree, and give its root the round's rows."""
    rows, (round_number, output) = shard.rows, divmod(index, len(objective.scores))
    write_gradients(objective, output, units, slice(shard.first_row, shard.first_row + len(rows)))
    for position in range(len(rows)):
        rows[position] = shard.first_row + position
    n_drawn = len(rows)
    if rules.subsample < 1:
        key, n_drawn = derive_key(rules.seed, -1 - round_number), 0
        for start in range(0, len(rows), BATCH_ROWS):
            batch, sides = rows[start : start + BATCH_ROWS], 0
            for position in range(len(batch)):
                draw = uniform(key, objective.first_row + batch[position])
                sides |= (draw < rules.subsample) << position
            n_drawn = partition_batch(rows, start, sides, n_drawn, shard.spare_rows)
        append_right_rows(rows, n_drawn, shard.spare_rows)
    shard.extents[0, 0], shard.extents[0, 1] = 0, n_drawn
    for field, total in enumerate(sum_rows(objective, rows[:n_drawn])):
        totals[field] = total


@kernel
def divide_node(
    shard: Shard, codes: AnyBins | RowMajorCodes, tree: GrowingTree, parent: int
) -> None:
    """Hand a parent's rows to its children."""
    extents, branch = shard.extents, tree.branches[parent]
    start, stop = extents[parent, 0], extents[parent, 1]
    n_left = partition_rows(
        codes,
        division_of(branch),
        tree.left_codes[parent],
        shard.rows[start:stop],
        shard.spare_rows,
        shard.batch_codes,
    )
    extents[branch.left, 0], extents[branch.left + 1, 1] = start, stop
    extents[branch.left, 1] = extents[branch.left + 1, 0] = start + n_left


@kernel
def divide_nodes(
    shard: Shard, codes: AnyBins | RowMajorCodes, tree: GrowingTree, parents: Integers
) -> None:
    for parent in parents:
        divide_node(shard, codes, tree, parent)


@kernel
def count_sides(shards: Shards, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
    """How many rows each divided parent's left and right child got."""
    for index, parent in enumerate(parents):
        for side in range(2):
            child, row_counts[index, side] = tree.branches[parent].left + side, 0
            for extents in shards.extents:
                row_counts[index, side] += extents[child, 1] - extents[child, 0]


@kernel
def build_histograms(
    shard: Shard, table: AnyRows, gradients: Integers, pairs: Integers, built: Integers
) -> None:
    """The histogram of the first node of each pair."""
    for index in range(len(pairs)):
        start, stop = shard.extents[pairs[index, 0], 0], shard.extents[pairs[index, 0], 1]
        build_histogram(table, gradients, shard.rows[start:stop], built[index], shard.bins)
