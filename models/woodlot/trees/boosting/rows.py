"""The training rows of a boosting run, held in memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.base.data import FeatureMatrix
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper, DenseBins
from woodlot.trees.boosting import gradients, scores, shards
from woodlot.trees.boosting.gradients import Objective, Totals
from woodlot.trees.boosting.histograms import AnyRows, RowMajorCodes, SparseRows
from woodlot.trees.boosting.shards import Shard, Shards, shard_at
from woodlot.trees.boosting.state import GrowingTree, Rules, Units
from woodlot.trees.sparse_binning import AnyBins

Result = TypeVar("Result")

# With fewer cells, combining the shards' histograms costs more than a thread saves.
MIN_SHARD_CELLS = 50_000


class MemoryRows:
    most_at_once = 64

    def __init__(
        self,
        features: FeatureMatrix,
        bin_mapper: BinMapper,
        codes: AnyBins,
        objective: Objective,
        n_threads: int,
    ) -> None:
        self.features, self.objective, n_rows = features, objective, features.n_rows
        self.recode(bin_mapper, codes)
        self.n_shards = max(1, min(n_threads, features.values.size // MIN_SHARD_CELLS))
        self.shards = Shards.allocate(n_rows, self.n_shards)

    def recode(self, bin_mapper: BinMapper, codes: AnyBins) -> None:
        self.bin_mapper, self.codes = bin_mapper, codes
        self._row_major: AnyRows | None = None

    @property
    def row_major(self) -> AnyRows:
        """The codes again, row by row, as histograms read them."""
        if self._row_major is None:
            self._row_major = (
                RowMajorCodes.of(self.bin_mapper, self.codes, self.n_shards)
                if isinstance(self.codes, DenseBins)
                else SparseRows.of(self.bin_mapper, self.codes, self.features.n_rows)
            )
        return self._row_major

    def hessians(self) -> Integers:
        """Each row's hessian for the current tree, in whole units."""
        last: Integers = self.objective.gradients[-1]
        return last & 0xFFFFFFFF if len(self.objective.gradients) == 1 else last

    def start_tree(self, rules: Rules, index: int) -> tuple[Units, Totals]:
        objective, parts = self.objective, np.empty((self.n_shards, len(Totals._fields)), np.int64)
        largest = self._on_shards(lambda shard, _: shards.largest_gradient(shard, objective))
        units = gradients.choose_units(objective, np.array(largest))
        self._on_shards(
            lambda shard, own: shards.start_tree(shard, objective, rules, index, units, parts[own])
        )
        totals = gradients.add_totals(parts)
        if gradients.is_too_coarse(objective, totals):
            self.objective = objective.unpacked()
            return self.start_tree(rules, index)
        return gradients.with_chance_gain(objective, units, totals), totals

    def make_room(self, n_nodes: int) -> None:
        self.shards = self.shards.with_room(n_nodes)

    def build_histograms(self, pairs: Integers, built: Integers) -> None:
        table, amounts = self.row_major, self.objective.gradients
        self._on_shards(
            lambda shard, own: shards.build_histograms(shard, table, amounts, pairs, built[own])
        )

    def divide(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        self._on_shards(lambda shard, _: shards.divide_nodes(shard, self.codes, tree, parents))
        shards.count_sides(self.shards, tree, parents, row_counts)

    def in_node(self, node: int) -> Integers:
        """A node's rows, ascending."""
        extents = self.shards.bounds[:-1, None] + self.shards.extents[:, node]
        return np.concatenate([self.shards.rows[start:stop] for start, stop in extents])

    def weigh_leaves(self, tree: GrowingTree, n_leaves: int) -> None:
        scores.weigh_leaves(self.shards, self.objective, tree, n_leaves)

    def add_tree(self, tree: GrowingTree, n_leaves: int, n_kept: int, index: int) -> None:
        own = self.objective.scores[index % len(self.objective.scores)]
        self._on_shards(
            lambda shard, _: scores.add_tree(shard, self.codes, tree, n_leaves, n_kept, own)
        )

    def _on_shards(self, task: Callable[[Shard, int], Result]) -> list[Result]:
        indices = range(self.n_shards)
        return run_all(lambda own: task(shard_at(self.shards, own), own), indices, len(indices))
