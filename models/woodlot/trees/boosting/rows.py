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
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.histograms import RowMajorCodes, build_histograms
from woodlot.trees.boosting.partition import (
    Partition,
    copy_pieces_home,
    divide_pieces,
    draw_rows,
    share_bounds,
)
from woodlot.trees.boosting.scores import add_leaf_values, add_walked_values, sum_weights
from woodlot.trees.boosting.state import Sapling, Units, with_room
from woodlot.trees.coding import Codebook, Codes
from woodlot.trees.dividing import BATCH_ROWS

Result = TypeVar("Result")

# Waking a thread costs about as much as this many additions to a histogram.
_MIN_WORK_PER_THREAD = 100_000
_GRADIENT_WORK = 4


class MemoryRows:
    def __init__(
        self, data: TrainingSet, codebook: Codebook, codes: Codes, base: Floats, n_threads: int
    ) -> None:
        self.codebook, self.codes, self.n_threads = codebook, codes, n_threads
        self.n_cells = data.n_rows * data.features.n_features
        self.gradients = np.empty((data.n_rows, 2), np.int64)
        """Each row's gradient and hessian."""
        self.partition = Partition.allocate(data.n_rows)
        self._link = losses.link_for(data.n_classes)
        self._targets, self._weights = np.asarray(data.targets, np.float64), data.weights
        self._heaviest, self._lightest = float(data.weights.max()), float(data.weights.min())
        self._scores = np.repeat(base[:, None], data.n_rows, axis=1)
        self._linked = np.empty_like(self._scores) if self._link == "softmax" else self._scores
        self._drawn = np.arange(data.n_rows, dtype=np.uint32)
        self._n_drawn = data.n_rows

    @cached_property
    def row_major(self) -> RowMajorCodes:
        return RowMajorCodes.of(self.codebook, self.codes, self.n_threads)

    def start_round(self, key: int, subsample: float) -> None:
        def write_softmax(share: slice) -> None:
            losses.write_softmax(self._scores, share.start, share.stop, self._linked)

        if subsample < 1:
            self._n_drawn = draw_rows(key, subsample, self._drawn)
        if self._link == "softmax":
            self._in_shares(write_softmax, len(self._drawn), _GRADIENT_WORK * len(self._scores))

    def start_tree(self, output: int) -> tuple[Units, tuple[int, int]]:
        """Compute the gradients for one output. Returns their units and the root's sums."""
        scores, largest_gradient = self._linked[output], self._heaviest
        if self._link == "identity":
            largest_gradient = losses.largest_residual(scores, self._targets, self._weights)
        units = losses.units_for(largest_gradient, self._heaviest, len(scores))
        link, rows = losses.LINKS.index(self._link), self.partition.rows

        def write(share: slice) -> None:
            targets, weights = self._targets[share], self._weights[share]
            gradients = self.gradients[share].ravel()
            losses.write_gradients(link, output, scores[share], targets, weights, units, gradients)

        def enter_root(share: slice) -> tuple[int, int]:
            rows[share] = self._drawn[share]
            return losses.sum_rows(self.gradients, rows[share])

        self._in_shares(write, len(scores), _GRADIENT_WORK)
        gradients, hessians = zip(*self._in_shares(enter_root, self._n_drawn, 1), strict=True)
        self.partition.extents[0, 1] = self._n_drawn
        return units, (sum(gradients), sum(hessians))

    def make_room(self, n_nodes: int) -> None:
        self.partition = self.partition._replace(extents=with_room(self.partition.extents, n_nodes))

    def build_histograms(self, nodes: Integers, slots: Integers, histograms: Integers) -> None:
        table, rows = self.row_major, self.partition.rows
        bounds = self._bounds(nodes, work_per_row=self.n_cells // len(rows))
        n_shares = len(bounds) - 1
        spares = np.empty((n_shares, *histograms.shape[1:]), np.int64)

        def build(share: int) -> int:
            return build_histograms(
                table, self.gradients, rows, bounds, share, slots, histograms, spares[share]
            )

        for share, slot in enumerate(run_all(build, range(n_shares), n_shares)):
            if slot >= 0:
                histograms[slot] += spares[share]

    def divide(self, tree: Sapling, parents: Integers, row_counts: Integers) -> None:
        """Hand the parents' rows to their children, and note how many each child got."""
        bounds, codes, partition = self._bounds(parents, work_per_row=2), self.codes, self.partition
        shares = range(len(bounds) - 1)
        left_counts = np.empty((len(shares), len(parents)), np.int64)

        def divide(share: int) -> None:
            batch_codes = np.empty(BATCH_ROWS, np.uint32)
            divide_pieces(codes, tree, parents, bounds, share, partition, batch_codes, left_counts)

        def copy_home(share: int) -> None:
            copy_pieces_home(tree, parents, bounds, share, partition, left_counts, row_counts)

        run_all(divide, shares, len(shares))
        run_all(copy_home, shares, len(shares))

    def weigh(self, nodes: Integers) -> Floats:
        """The total row weight in each node."""
        extents = self.partition.extents[nodes]
        sums: Floats = (extents[:, 1] - extents[:, 0]) * self._heaviest
        if self._lightest < self._heaviest:
            sum_weights(extents, self.partition.rows, self._weights, sums)
        return sums

    def add_tree(self, output: int, tree: Sapling, ends: Integers, values: Floats) -> None:
        """Add a finished tree to the scores. `ends` are the nodes where dividing stopped."""
        scores, undrawn = self._scores[output], self._drawn[self._n_drawn :]
        rows, spare, _, extents = self.partition

        def add_to_drawn(share: slice) -> None:
            add_leaf_values(extents[ends], values, rows, share.start, share.stop, scores)

        def add_to_undrawn(share: slice) -> None:
            add_walked_values(self.codes, tree, undrawn[share], spare[share], scores)

        self._in_shares(add_to_drawn, len(scores), work_per_row=2)
        if len(undrawn):
            self._in_shares(add_to_undrawn, len(undrawn), work_per_row=16)

    def threads_for(self, work: int) -> int:
        return max(1, min(self.n_threads, work // _MIN_WORK_PER_THREAD))

    def _bounds(self, nodes: Integers, work_per_row: int) -> Integers:
        extents = self.partition.extents[nodes]
        n_rows = int((extents[:, 1] - extents[:, 0]).sum())
        return share_bounds(extents, self.threads_for(n_rows * work_per_row))

    def _in_shares(
        self, task: Callable[[slice], Result], n_rows: int, work_per_row: int
    ) -> list[Result]:
        count = self.threads_for(n_rows * work_per_row)
        if count == 1:
            return [task(slice(0, n_rows))]
        shares = [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
        return run_all(task, shares, count)
