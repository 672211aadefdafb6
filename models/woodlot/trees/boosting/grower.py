"""Grows one boosted tree: choose nodes, partition their rows, search their children."""

import numpy as np

from woodlot.arrays import Integers
from woodlot.trees.boosting import branching
from woodlot.trees.boosting.finders import Family, SplitFinder
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.state import Rules, Sapling, Units, with_room
from woodlot.trees.coding import upper_edges
from woodlot.trees.format import UNLIMITED, Trees


class BoostingGrower:
    def __init__(self, rows: MemoryRows, finder: SplitFinder, rules: Rules) -> None:
        self._rows, self._finder, self._rules = rows, finder, rules
        self._edges = upper_edges(rows.codebook)
        self._tree = Sapling.allocate(127)
        self._n_nodes = 0

    def grow(self, output: int, key: int) -> tuple[Trees, Sapling]:
        """Grow a tree for one output and add it to the rows' scores.

        Returns it in the shared format, and in terms of codes until the next call.
        """
        units, gradient, hessian = self._rows.start_tree(output)
        branching.open_root(self._rules, units, self._tree.branches, gradient, hessian, key)
        self._n_nodes = 1
        waiting = []
        if hessian:
            self._finder.search_root(self._tree, units)
            waiting = self._splittable([0])
        while parents := self._take_next(waiting):
            waiting += self._split(parents, units)
        return self._finish(output), self._tree

    def _take_next(self, waiting: list[int]) -> list[int]:
        """Remove the next batch from the nodes that wait to be split."""
        rules, batch_size = self._rules, self._finder.batch_size
        room = rules.max_leaves - (self._n_nodes + 1) // 2
        if rules.max_leaves == UNLIMITED:
            # The order cannot change the tree, and the newest first keeps few histograms alive.
            batch = slice(-batch_size, None)
        elif rules.best_first and waiting:
            best = int(self._tree.branches["gain"][waiting].argmax())
            batch = slice(best, best + min(room, 1))
        else:
            batch = slice(min(room, batch_size))
        parents = waiting[batch]
        del waiting[batch]
        return parents

    def _split(self, parents: list[int], units: Units) -> list[int]:
        """Give the parents their children, and return those that can be split in turn."""
        first_child, parent_array = self._n_nodes, np.array(parents)
        self._n_nodes += 2 * len(parents)
        self._tree = tree = Sapling(*(with_room(array, self._n_nodes) for array in self._tree))
        branching.open_children(self._rules, units, tree.branches, parent_array, first_child)
        sizes = self._rows.partition(tree, parent_array, first_child).tolist()

        families: list[Family] = []
        for index, depth in enumerate(tree.branches["depth"][parent_array].tolist()):
            left, left_is_larger = first_child + 2 * index, sizes[2 * index] > sizes[2 * index + 1]
            if depth + 1 < self._rules.max_depth:
                families.append((parents[index], left + left_is_larger, left + 1 - left_is_larger))
            else:
                self._finder.forget([parents[index]])
        if not families:
            return []
        self._finder.search_children(tree, units, families)
        return self._splittable(sorted(child for family in families for child in family[1:]))

    def _splittable(self, nodes: list[int]) -> list[int]:
        gains = self._tree.branches["gain"][nodes].tolist()
        self._finder.forget([node for node, gain in zip(nodes, gains, strict=True) if not gain])
        return [node for node, gain in zip(nodes, gains, strict=True) if gain]

    def _finish(self, output: int) -> Trees:
        rows, tree = self._rows, self._tree
        branches = tree.branches[: self._n_nodes]
        ends = np.flatnonzero(branches["left"] == 0)
        kept: Integers = np.empty(self._n_nodes, np.int64)
        kept = kept[: branching.prune(branches, self._rules.gamma, kept)]
        leaves = kept[branches["left"][kept] == 0]
        branches["weight"][leaves] = rows.weigh(leaves)
        finished = branching.finished(tree, kept, rows.codebook, self._edges)
        rows.add_tree(output, tree, ends, branches["value"][ends])
        return finished
