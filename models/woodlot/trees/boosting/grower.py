"""Grows one boosted tree, by the steps that `agenda` describes."""

import numpy as np

from woodlot.arrays import Integers
from woodlot.trees.boosting import branching
from woodlot.trees.boosting.agenda import Agenda, begin, nodes_needed, open_batch, pair_children
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.state import Rules, Sapling, Units, with_room
from woodlot.trees.coding import upper_edges
from woodlot.trees.format import Trees


class BoostingGrower:
    """A subclass for each tree method supplies `_search`."""

    def __init__(self, rows: MemoryRows, rules: Rules, n_threads: int) -> None:
        self.tree = Sapling.allocate()
        """The latest tree, in terms of the rows' codes."""
        self._rows, self._rules, self._n_threads = rows, rules, n_threads
        self._agenda, self._batch_size = Agenda.allocate(), 64
        self._read_codebook()

    def grow(self, output: int, key: int) -> Trees:
        """Grow a tree for one output, and add it to the rows' scores."""
        units, sums = self._start_tree(output)
        begin(self._rules, units, self.tree.branches, self._agenda, sums, key)
        while True:
            self._make_room()
            if not self._advance(units):
                return self._finish(output)

    def _search(self, units: Units, pairs: Integers) -> None:
        """Record the best split of each node in some pairs of siblings."""
        raise NotImplementedError

    def _read_codebook(self) -> None:
        self._edges = upper_edges(self._rows.codebook)

    def _start_tree(self, output: int) -> tuple[Units, tuple[int, int]]:
        return self._rows.start_tree(output)

    def _advance(self, units: Units) -> bool:
        """Take one batch through the four steps. False once the tree is whole."""
        rules, tree, agenda = self._rules, self.tree, self._agenda
        if n_pairs := agenda.counts[0]["pairs"]:
            self._search(units, agenda.pairs[:n_pairs])
        n_parents = open_batch(rules, units, tree.branches, agenda, self._batch_size)
        if n_parents:
            agenda.row_counts[:n_parents] = self._rows.divide(tree, agenda.parents[:n_parents])
            pair_children(rules, tree.branches, agenda, n_parents)
        return n_parents > 0

    def _make_room(self) -> None:
        needed = nodes_needed(self._agenda)
        if needed > len(self.tree.branches):
            counts, *lists = self._agenda
            self._agenda = Agenda(counts, *(with_room(array, needed) for array in lists))
            self.tree = Sapling(*(with_room(array, needed) for array in self.tree))
            self._rows.make_room(needed)

    def _finish(self, output: int) -> Trees:
        rows, tree = self._rows, self.tree
        branches = tree.branches[: self._agenda.counts[0]["nodes"]]
        ends = (branches["left"] == 0).nonzero()[0]
        kept: Integers = np.empty(len(branches), np.int64)
        branches["weight"][ends] = rows.weigh(ends)
        kept = kept[: branching.settle(branches, self._rules.gamma, kept)]
        finished = branching.finished(tree, kept, rows.codebook, self._edges)
        rows.add_tree(output, tree, ends)
        return finished
