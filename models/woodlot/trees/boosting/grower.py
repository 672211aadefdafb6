"""Grows one boosted tree, by the steps that `agenda` describes."""

import numpy as np

from woodlot.arrays import Integers
from woodlot.jit import kernel
from woodlot.threads import run_all, spans
from woodlot.trees.boosting import branching
from woodlot.trees.boosting.agenda import Agenda, begin, nodes_needed, open_batch, pair_children
from woodlot.trees.boosting.histograms import RowMajorCodes
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.shards import Shard, build_histograms, divide_nodes
from woodlot.trees.boosting.splitting import Scratch, split_from_histograms
from woodlot.trees.boosting.state import Rules, Sapling, Units, with_room
from woodlot.trees.coding import Codebook, Codes, upper_edges
from woodlot.trees.format import Trees

_BATCH_BYTES = 2**24
_MAX_BATCH_SIZE = 64


class BoostingGrower:
    """Builds the smaller child's histogram, and takes the larger one's from their parent's."""

    def __init__(self, rows: MemoryRows, rules: Rules) -> None:
        self._rows, self._rules = rows, rules
        self._edges = upper_edges(rows.codebook)
        self._tree, self._agenda = Sapling.allocate(), Agenda.allocate()
        self._histograms = np.empty((1, len(self._edges), 2), np.int64)
        self._scratches = [Scratch.allocate(rows.codebook) for _ in rows.shards]
        self._batch_size = min(max(2, _BATCH_BYTES // self._histograms.nbytes), _MAX_BATCH_SIZE)
        self._built = np.empty((len(rows.shards), self._batch_size, len(self._edges), 2), np.int64)

    def grow(self, output: int, key: int) -> tuple[Trees, Sapling]:
        """Grow a tree for one output and add it to the rows' scores.

        Returns it in the shared format, and in terms of codes until the next call.
        """
        units, sums = self._rows.start_tree(output)
        begin(self._rules, units, self._tree.branches, self._agenda, sums, key)
        advance = self._advance_alone if len(self._rows.shards) == 1 else self._advance
        while True:
            self._make_room()
            if not advance(units):
                return self._finish(output), self._tree

    def _advance(self, units: Units) -> bool:
        """Take one batch through the four steps, on all threads. False once the tree is whole."""
        rules, tree, agenda = self._rules, self._tree, self._agenda
        if n_pairs := agenda.counts[0]["pairs"]:
            self._search(units, agenda.pairs[:n_pairs])
        n_parents = open_batch(rules, units, tree.branches, agenda, self._batch_size)
        if n_parents:
            agenda.row_counts[:n_parents] = self._rows.divide(tree, agenda.parents[:n_parents])
            pair_children(rules, tree.branches, agenda, n_parents)
        return n_parents > 0

    def _search(self, units: Units, pairs: Integers) -> None:
        rows, rules, tree, histograms = self._rows, self._rules, self._tree, self._histograms
        rows.build_histograms(pairs, self._built)
        shares = spans(len(pairs), -(-len(pairs) // len(self._scratches)))

        def search(index: int) -> None:
            work = shares[index], self._built, histograms, self._scratches[index]
            split_from_histograms(rows.codebook, rules, units, tree, pairs, *work)

        run_all(search, range(len(shares)), len(shares))

    def _advance_alone(self, units: Units) -> bool:
        """Take the same steps inside one kernel: on a small table, Python would cost most."""
        rows = self._rows
        return _advance_while_there_is_room(
            self._rules,
            units,
            self._tree,
            self._agenda,
            (rows.codebook, rows.codes, rows.row_major, rows.gradients, rows.shards[0]),
            self._built,
            self._histograms,
            self._scratches[0],
        )

    def _make_room(self) -> None:
        self._histograms = with_room(self._histograms, self._agenda.counts[0]["slots"])
        needed = nodes_needed(self._agenda)
        if needed > len(self._tree.branches):
            counts, *lists = self._agenda
            self._agenda = Agenda(counts, *(with_room(array, needed) for array in lists))
            self._tree = Sapling(*(with_room(array, needed) for array in self._tree))
            self._rows.make_room(needed)

    def _finish(self, output: int) -> Trees:
        rows, tree = self._rows, self._tree
        branches = tree.branches[: self._agenda.counts[0]["nodes"]]
        ends = (branches["left"] == 0).nonzero()[0]
        kept: Integers = np.empty(len(branches), np.int64)
        branches["weight"][ends] = rows.weigh(ends)
        kept = kept[: branching.settle(branches, self._rules.gamma, kept)]
        finished = branching.finished(tree, kept, rows.codebook, self._edges)
        rows.add_tree(output, tree, ends)
        return finished


@kernel
def _advance_while_there_is_room(
    rules: Rules,
    units: Units,
    tree: Sapling,
    agenda: Agenda,
    rows: tuple[Codebook, Codes, RowMajorCodes, Integers, Shard],
    built: Integers,
    histograms: Integers,
    scratch: Scratch,
) -> bool:
    codebook, codes, row_major, gradients, shard = rows
    count, branches = agenda.counts[0], tree.branches
    while count.slots <= len(histograms) and nodes_needed(agenda) <= len(branches):
        pairs, everything = agenda.pairs[: count.pairs], slice(0, count.pairs)
        build_histograms(shard, row_major, gradients, pairs, built[0])
        split_from_histograms(
            codebook, rules, units, tree, pairs, everything, built, histograms, scratch
        )
        n_parents = open_batch(rules, units, branches, agenda, built.shape[1])
        if not n_parents:
            return False
        divide_nodes(shard, codes, tree, agenda.parents[:n_parents], agenda.row_counts)
        pair_children(rules, branches, agenda, n_parents)
    return True
