"""Grows a run's trees one after another, by the steps that `frontier.py` describes."""

from typing import Generic, Protocol, TypeVar

from woodlot.base.arrays import Integers
from woodlot.trees.binning import BinMapper, upper_edges
from woodlot.trees.boosting.finishing import TreeBuffer, list_leaves, prune, write_tree
from woodlot.trees.boosting.frontier import Frontier, begin, nodes_needed, open_batch, pair_children
from woodlot.trees.boosting.gradients import Objective, Totals
from woodlot.trees.boosting.held_out import HeldOut, score_held_out
from woodlot.trees.boosting.state import GrowingTree, Rules, Units, with_room
from woodlot.trees.format import Trees

_FIRST_NODES = 128


class Rows(Protocol):
    """All that a grower knows of the data. Whatever exists once per row lies behind this."""

    bin_mapper: BinMapper
    objective: Objective
    n_shards: int
    most_at_once: int
    """How many nodes are best divided together."""

    def start_tree(self, rules: Rules, index: int) -> tuple[Units, Totals]:
        """Compute the gradients for the run's `index`th tree, and draw its rows."""

    def make_room(self, n_nodes: int) -> None: ...

    def build_histograms(self, pairs: Integers, built: Integers) -> None:
        """Each shard's part of the histogram of each pair's first node: shards by pairs."""

    def divide(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        """Hand the parents' rows to their children, and write how many each side got."""

    def weigh_leaves(self, tree: GrowingTree, n_leaves: int) -> None: ...

    def add_tree(self, tree: GrowingTree, n_leaves: int, n_kept: int, index: int) -> None: ...


Source = TypeVar("Source", bound=Rows)


class BoostingGrower(Generic[Source]):
    """A subclass for each tree method supplies `_search`."""

    def __init__(self, rows: Source, held_out: HeldOut, rules: Rules, n_threads: int) -> None:
        self._rows, self._held_out, self._rules, self._n_threads = rows, held_out, rules, n_threads
        self._tree, self._frontier = GrowingTree.allocate(), Frontier.allocate()
        self._batch_size, self._n_grown = rows.most_at_once, 0
        self._read_bin_mapper()
        self._make_room(_FIRST_NODES)

    def grow(self, n_trees: int) -> list[Trees]:
        """Grow the next trees, with the outputs taking turns, and add them to the rows' scores."""
        stop, parts = self._n_grown + n_trees, []
        while self._n_grown < stop:
            self._grow_some(stop)
            parts.append(self._buffer.take())
            self._n_grown += len(parts[-1])
        return parts

    def _search(self, units: Units, pairs: Integers) -> None:
        """Record the best split of each node in some pairs of siblings."""
        raise NotImplementedError

    def _read_bin_mapper(self) -> None:
        self._edges = upper_edges(self._rows.bin_mapper)

    def _start_tree(self) -> tuple[Units, Totals]:
        return self._rows.start_tree(self._rules, self._n_grown)

    def _grow_some(self, stop: int) -> None:
        """Put the next tree in `_buffer`, or several up to `stop`."""
        rows, index = self._rows, self._n_grown
        units, totals = self._start_tree()
        begin(self._rules, units, self._tree.branches, self._frontier, totals, index)
        while self._advance(units):
            self._make_room(nodes_needed(self._frontier))
        tree, n_nodes = self._tree, self._frontier.counts[0]["nodes"]
        n_leaves = list_leaves(tree, n_nodes)
        rows.weigh_leaves(tree, n_leaves)
        n_kept = prune(tree, n_nodes, self._rules.gamma)
        write_tree(tree, n_kept, rows.objective, rows.bin_mapper, self._edges, self._buffer)
        rows.add_tree(tree, n_leaves, n_kept, index)
        score_held_out(self._held_out, rows.objective.link, tree, n_kept, index)

    def _advance(self, units: Units) -> bool:
        """Take one batch through the four steps. False once the tree is whole."""
        rules, tree, frontier = self._rules, self._tree, self._frontier
        if n_pairs := frontier.counts[0]["pairs"]:
            self._search(units, frontier.pairs[:n_pairs])
        n_parents = open_batch(rules, units, tree.branches, frontier, self._batch_size)
        if n_parents:
            self._rows.divide(tree, frontier.parents[:n_parents], frontier.row_counts)
            pair_children(rules, tree.branches, frontier, n_parents)
        return n_parents > 0

    def _make_room(self, n_nodes: int) -> None:
        if n_nodes <= len(self._tree.branches):
            return
        self._tree = GrowingTree(*(with_room(array, n_nodes) for array in self._tree))
        n_nodes, (counts, *lists) = len(self._tree.branches), self._frontier
        self._frontier = Frontier(counts, *(with_room(array, n_nodes) for array in lists))
        self._buffer = TreeBuffer.allocate(n_nodes)
        self._held_out = self._held_out._replace(shards=self._held_out.shards.with_room(n_nodes))
        self._rows.make_room(n_nodes)
