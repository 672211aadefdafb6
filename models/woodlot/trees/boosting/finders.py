"""Where a node's sums by code come from."""

from typing import Protocol

import numpy as np

from woodlot.arrays import Integers
from woodlot.threads import run_all
from woodlot.trees.boosting.histograms import histogram_size
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.splitting import Scratch, split_from_histograms
from woodlot.trees.boosting.state import Rules, Sapling, Units, with_room

_BATCH_BYTES = 2**26
_SCAN_WORK = 4

Family = tuple[int, int, int]
"""A parent, its smaller child and its larger child."""


class SplitFinder(Protocol):
    batch_size: int
    """The most nodes to split at once."""

    def search_root(self, tree: Sapling, units: Units) -> None: ...

    def search_children(self, tree: Sapling, units: Units, families: list[Family]) -> None: ...

    def forget(self, nodes: list[int]) -> None:
        """These nodes' children will not be searched."""


class HistogramFinder:
    """Builds the smaller child's histogram, and takes the larger one's from their parent's."""

    def __init__(self, rows: MemoryRows, rules: Rules) -> None:
        self._rows, self._rules = rows, rules
        self._histograms = np.empty((1, histogram_size(rows.codebook), 2), np.int64)
        self._scratches = [Scratch.allocate(rows.codebook) for _ in range(rows.n_threads)]
        self._slot_of: dict[int, int] = {}
        self._free_slots: list[int] = []
        self.batch_size = max(rows.n_threads, _BATCH_BYTES // (4 * self._histograms.nbytes))

    def search_root(self, tree: Sapling, units: Units) -> None:
        self._slot_of.clear()
        self._free_slots.clear()
        self._search(tree, units, [(0, self._take_slot(0), -1, -1)])

    def search_children(self, tree: Sapling, units: Units, families: list[Family]) -> None:
        placed = []
        for parent, smaller, larger in families:
            inherited = self._slot_of[larger] = self._slot_of.pop(parent)
            placed.append((smaller, self._take_slot(smaller), larger, inherited))
        self._search(tree, units, placed)

    def forget(self, nodes: list[int]) -> None:
        self._free_slots += [self._slot_of.pop(node) for node in nodes]

    def _take_slot(self, node: int) -> int:
        slot = self._free_slots.pop() if self._free_slots else len(self._slot_of)
        self._slot_of[node] = slot
        return slot

    def _search(self, tree: Sapling, units: Units, placed: list[tuple[int, int, int, int]]) -> None:
        rows, families = self._rows, np.array(placed)
        histograms = self._histograms = with_room(self._histograms, len(self._slot_of))
        rows.build_histograms(families[:, 0], families[:, 1].copy(), histograms)
        n_shares = min(len(placed), rows.threads_for(len(placed) * histograms[0].size * _SCAN_WORK))

        def search(share: int) -> None:
            own: Integers = families[share::n_shares].copy()
            scratch = self._scratches[share]
            split_from_histograms(rows.codebook, self._rules, units, tree, own, histograms, scratch)

        run_all(search, range(n_shares), n_shares)
