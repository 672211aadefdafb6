"""The training rows of a boosting run, held in memory.

This is all that the grower knows of the data: sums, histograms and partitions for a batch of
nodes. Everything that exists once per row lives here.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from woodlot.arrays import Floats, Integers
from woodlot.data import TrainingSet
from woodlot.threads import run_all
from woodlot.trees.boosting import losses, partition
from woodlot.trees.boosting.histograms import RowMajorCodes, build_histograms
from woodlot.trees.boosting.state import Sapling, Units, with_room
from woodlot.trees.coding import Codebook, Codes
from woodlot.trees.dividing import BATCH_ROWS

Result = TypeVar("Result")

# Waking a thread costs about as much as this many simple operations.
_MIN_WORK_PER_THREAD = 100_000
_GRADIENT_WORK = 4


class MemoryRows:
    def __init__(
        self, data: TrainingSet, codebook: Codebook, codes: Codes, base: Floats, n_threads: int
    ) -> None:
        self.codebook, self.codes, self.n_threads = codebook, codes, n_threads
        self.pairs = np.empty((data.n_rows, 2), np.int64)
        self.rows = np.empty(data.n_rows, np.uint32)
        self.extents = np.zeros((1, 2), np.int64)
        """Where each node's rows start and stop in `rows`."""
        self._link = losses.link_for(data.n_classes)
        self._targets, self._weights = np.asarray(data.targets, np.float64), data.weights
        self._heaviest, self._lightest = float(data.weights.max()), float(data.weights.min())
        self._scores = np.repeat(base[:, None], data.n_rows, axis=1)
        self._linked = np.empty_like(self._scores) if self._link == "softmax" else self._scores
        self._spare_rows = np.empty((2, data.n_rows), np.uint32)
        self._drawn = np.arange(data.n_rows, dtype=np.uint32)
        self._n_drawn = data.n_rows

    def start_round(self, key: int, subsample: float) -> None:
        if subsample < 1:
            self._n_drawn = partition.draw_rows(key, subsample, self._drawn)
        if self._link == "softmax":

            def write(share: slice) -> None:
                losses.write_softmax(self._scores, share.start, share.stop, self._linked)

            self._in_shares(write, len(self.rows), _GRADIENT_WORK * len(self._scores))

    def start_tree(self, output: int) -> tuple[Units, int, int]:
        """Compute the gradients for one output. Returns their units and the root's sums."""
        scores, largest_gradient = self._linked[output], self._heaviest
        if self._link == "identity":
            largest_gradient = losses.largest_residual(scores, self._targets, self._weights)
        units = losses.units_for(largest_gradient, self._heaviest, len(scores))
        link = losses.LINKS.index(self._link)

        def write(share: slice) -> None:
            targets, weights, pairs = self._targets[share], self._weights[share], self.pairs[share]
            losses.write_gradients(
                link, output, scores[share], targets, weights, units, pairs.ravel()
            )

        def enter_root(share: slice) -> tuple[int, int]:
            self.rows[share] = self._drawn[share]
            return losses.sum_pairs(self.pairs, self.rows[share])

        self._in_shares(write, len(scores), _GRADIENT_WORK)
        gradients, hessians = zip(*self._in_shares(enter_root, self._n_drawn, 1), strict=True)
        self.extents[0] = 0, self._n_drawn
        return units, sum(gradients), sum(hessians)

    def build_histograms(self, nodes: Integers, slots: Integers, histograms: Integers) -> None:
        table = self._row_major
        bounds = self._bounds(nodes, work_per_row=len(table.starts))
        n_shares = len(bounds) - 1
        spares = np.empty((n_shares, *histograms.shape[1:]), np.int64)

        def build(share: int) -> int:
            return build_histograms(
                table, self.pairs, self.rows, bounds, share, slots, histograms, spares[share]
            )

        for share, slot in enumerate(run_all(build, range(n_shares), n_shares)):
            if slot >= 0:
                histograms[slot] += spares[share]

    def partition(self, tree: Sapling, parents: Integers, first_child: int) -> Integers:
        """Hand the parents' rows to their children. Returns the children's row counts."""
        bounds = self._bounds(parents, work_per_row=2)
        shares = range(len(bounds) - 1)
        left_counts = np.empty((len(shares), len(parents)), np.int64)
        codes, rows, spares = self.codes, self.rows, self._spare_rows

        def divide(share: int) -> None:
            batch_codes = np.empty(BATCH_ROWS, np.uint32)
            partition.divide_pieces(
                codes, tree, parents, bounds, share, rows, spares, batch_codes, left_counts
            )

        def copy_home(share: int) -> None:
            partition.copy_pieces_home(bounds, left_counts, share, spares, rows)

        run_all(divide, shares, len(shares))
        run_all(copy_home, shares, len(shares))
        self.extents = with_room(self.extents, first_child + 2 * len(parents))
        children = self.extents[first_child : first_child + 2 * len(parents)]
        children[0::2, 0], children[1::2, 1] = bounds[0], bounds[-1]
        children[0::2, 1] = children[1::2, 0] = bounds[0] + left_counts.sum(axis=0)
        return children[:, 1] - children[:, 0]

    def weigh(self, nodes: Integers) -> Floats:
        """The total row weight in each node."""
        extents = self.extents[nodes]
        sums: Floats = (extents[:, 1] - extents[:, 0]) * self._heaviest
        if self._lightest < self._heaviest:
            partition.sum_weights(extents, self.rows, self._weights, sums)
        return sums

    def add_tree(self, output: int, tree: Sapling, ends: Integers, values: Floats) -> None:
        """Add a finished tree to the scores. `ends` are the nodes where partitioning stopped."""
        scores, undrawn = self._scores[output], self._drawn[self._n_drawn :]

        def add_to_drawn(share: slice) -> None:
            extents = self.extents[ends]
            partition.add_leaf_values(extents, values, self.rows, share.start, share.stop, scores)

        def add_to_undrawn(share: slice) -> None:
            positions = self._spare_rows[0, share]
            partition.add_walked_values(self.codes, tree, undrawn[share], positions, scores)

        self._in_shares(add_to_drawn, len(scores), work_per_row=2)
        if len(undrawn):
            self._in_shares(add_to_undrawn, len(undrawn), work_per_row=16)

    @cached_property
    def _row_major(self) -> RowMajorCodes:
        return RowMajorCodes.of(self.codebook, self.codes, self.n_threads)

    def threads_for(self, work: int) -> int:
        return max(1, min(self.n_threads, work // _MIN_WORK_PER_THREAD))

    def _bounds(self, nodes: Integers, work_per_row: int) -> Integers:
        extents = self.extents[nodes]
        n_shares = self.threads_for(self._n_drawn * work_per_row)
        if n_shares > 1:
            n_shares = self.threads_for(int(np.diff(extents).sum()) * work_per_row)
        return partition.share_bounds(extents, n_shares)

    def _in_shares(
        self, task: Callable[[slice], Result], n_rows: int, work_per_row: int
    ) -> list[Result]:
        count = self.threads_for(n_rows * work_per_row)
        shares = [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
        return run_all(task, shares, count)
