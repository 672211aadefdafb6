"""The training rows of a boosting run, in blocks on disk or on a cluster's machines.

Every call to the hosts is a pass over all rows, so work that returns nothing waits for the next
call that does. A tree of depth 6 takes seven passes, and for regression a light eighth.
"""

from functools import partial
from operator import methodcaller

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.base.data import TrainingSet
from woodlot.base.streams import StreamedArray
from woodlot.trees.binning import BinMapper
from woodlot.trees.boosting import gradients, losses, shards
from woodlot.trees.boosting.blocks import BlockInput, Blocks, PendingTree, RunSettings
from woodlot.trees.boosting.gradients import Objective, Start, Totals
from woodlot.trees.boosting.histograms import RowMajorCodes
from woodlot.trees.boosting.shards import Shards, shard_at
from woodlot.trees.boosting.state import GrowingTree, Rules, Units

_SAMPLE_ROWS = 8192


class BlockRows:
    n_shards = 1
    most_at_once = 512

    def __init__(
        self,
        data: TrainingSet,
        bin_mapper: BinMapper,
        start: Start,
        objective: Objective,
        rules: Rules,
    ) -> None:
        values = data.features.values
        assert isinstance(values, StreamedArray)
        self.bin_mapper, self.objective, self._n_outputs = bin_mapper, objective, len(start.base)
        is_weighted = objective.lightest < objective.heaviest
        inputs = [
            BlockInput(
                chunk, data.targets[chunk.rows], data.weights[chunk.rows] if is_weighted else None
            )
            for chunk in values.chunks
        ]
        settings = RunSettings(values.read_row_group, bin_mapper, rules, start, objective)
        self._ask = values.hosts.start_actors(partial(Blocks, settings), inputs)
        # Only the smaller child is summed, in the pass that divides. A sample tells which that is.
        words = np.vstack(self._ask(methodcaller("sample", 1 + data.n_rows // _SAMPLE_ROWS)))
        self._sample_codes = RowMajorCodes(words, bin_mapper.starts)
        self._sample = Shards.allocate(len(words), 1)
        self._pending: PendingTree | None = None
        self._undivided: list[int] = []

    def start_tree(self, rules: Rules, index: int) -> tuple[Units, Totals]:
        objective, pending, self._pending = self.objective, self._pending, None
        largest = [objective.heaviest]
        if objective.link == losses.IDENTITY:
            answers, pending = self._ask(methodcaller("largest_gradients", pending)), None
            largest = [size for sizes in answers for size in sizes]
        units = gradients.choose_units(objective, np.array(largest))
        answers = self._ask(methodcaller("start_tree", pending, objective, index, units))
        totals = gradients.add_totals(np.vstack([totals for totals, _ in answers]))
        if gradients.is_too_coarse(objective, totals):
            self.objective = objective.unpacked()
            return self.start_tree(rules, index)
        self._root: Integers = np.sum([root for _, root in answers], axis=0)
        self._sample.rows[:] = np.arange(len(self._sample.rows))
        self._sample.extents[0, 0] = 0, len(self._sample.rows)
        return gradients.with_chance_gain(objective, units, totals), totals

    def make_room(self, n_nodes: int) -> None:
        self._sample = self._sample.with_room(n_nodes)

    def build_histograms(self, pairs: Integers, built: Integers) -> None:
        answers = [self._root]
        if pairs[0, 0]:
            answers = self._ask(
                methodcaller("build_histograms", self._tree, self._parents(), pairs)
            )
        built[0, : len(pairs)] = answers[0]
        for answer in answers[1:]:
            built[0, : len(pairs)] += answer

    def divide(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        """The counts are the sample's. They steer the work, and cannot change the tree."""
        self._tree = tree
        self._undivided += parents.tolist()
        shards.divide_nodes(shard_at(self._sample, 0), self._sample_codes, tree, parents)
        shards.count_sides(self._sample, tree, parents, row_counts)

    def weigh_leaves(self, tree: GrowingTree, n_leaves: int) -> None:
        answers = self._ask(methodcaller("weigh_leaves", tree, self._parents(), n_leaves))
        tree.branches["weight"] += np.sum(answers, axis=0)

    def add_tree(self, tree: GrowingTree, n_leaves: int, n_kept: int, index: int) -> None:
        """The grower leaves the tree as it is until it has started the next."""
        self._pending = PendingTree(tree, n_leaves, n_kept, index % self._n_outputs)

    def _parents(self) -> Integers:
        parents, self._undivided = self._undivided, []
        return np.array(parents, np.int64)
