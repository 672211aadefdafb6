"""The training rows of a boosting run, held in memory.

This is all that the grower knows of the data: sums, histograms and partitions for a batch of
nodes. Everything that exists once per row lives here.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from woodlot.arrays import Floats, Integers
from woodlot.data import TrainingSet
from woodlot.threads import run_all, spans
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.histograms import RowMajorCodes
from woodlot.trees.boosting.scores import add_leaf_values, add_walked_values, sum_weights
from woodlot.trees.boosting.shards import Shard, build_histograms, divide_nodes, draw_root
from woodlot.trees.boosting.sparse_histograms import AnyRows, SparseRows
from woodlot.trees.boosting.state import PACKED_BITS, Sapling, Units, with_room
from woodlot.trees.coding import Codebook, Codes
from woodlot.trees.sparse_coding import AnyCodes

Result = TypeVar("Result")

# With fewer cells, waking a thread costs more than it saves.
MIN_SHARD_CELLS = 400_000

# Packing saves a quarter of the time. It is for tables whose sampling noise dwarfs the rounding,
# and lasts only while the average gradient and hessian are worth this many units.
_MIN_ROWS_TO_PACK = 10_000
_MIN_PACKED_UNITS = 256


class MemoryRows:
    def __init__(
        self,
        data: TrainingSet,
        codebook: Codebook,
        codes: AnyCodes,
        base: Floats,
        n_threads: int,
        *,
        may_round: bool,
    ) -> None:
        self.features, n_rows = data.features, data.n_rows
        self.recode(codebook, codes)
        n_shards = max(1, min(n_threads, data.features.values.size // MIN_SHARD_CELLS))
        self.shards = [Shard.allocate(share) for share in spans(n_rows, -(-n_rows // n_shards))]
        self._link = losses.link_for(data.n_classes)
        self._targets, self._weights = np.asarray(data.targets, np.float64), data.weights
        self._heaviest, self._lightest = float(data.weights.max()), float(data.weights.min())
        are_alike = self._heaviest <= _MIN_PACKED_UNITS * self._lightest
        n_parts = 1 if may_round and n_rows >= _MIN_ROWS_TO_PACK and are_alike else 2
        self.gradients = np.empty((n_parts, n_rows), np.int64)
        """The rows' gradients and their hessians, packed together or apart."""
        # All the bits that a sum over the rows leaves, and that `write_gradients` can round to.
        self._full_bits = min(62 - n_rows.bit_length(), 50)
        self._scores = np.repeat(base[:, None], n_rows, axis=1)
        self._linked = np.empty_like(self._scores) if self._link == "softmax" else self._scores
        self._sample = 0, 1.0

    def recode(self, codebook: Codebook, codes: AnyCodes) -> None:
        self.codebook, self.codes = codebook, codes
        self._row_major: AnyRows | None = None

    @property
    def row_major(self) -> AnyRows:
        """The codes again, row by row, as histograms read them."""
        if self._row_major is None:
            self._row_major = (
                RowMajorCodes.of(self.codebook, self.codes, len(self.shards))
                if isinstance(self.codes, Codes)
                else SparseRows.of(self.codebook, self.codes, self.features.n_rows)
            )
        return self._row_major

    def hessians(self) -> Integers:
        """Each row's hessian for the current tree, in whole units."""
        last: Integers = self.gradients[-1]
        return last & 0xFFFFFFFF if len(self.gradients) == 1 else last

    def start_round(self, key: int, subsample: float) -> None:
        def write_softmax(shard: Shard) -> None:
            losses.write_softmax(self._scores, shard.first_row, shard.share.stop, self._linked)

        self._sample = key, subsample
        if self._link == "softmax":
            self._on_shards(write_softmax)

    def start_tree(self, output: int) -> tuple[Units, tuple[int, int]]:
        """Compute the gradients for one output. Returns their units and the root's sums."""
        scores, largest_gradient = self._linked[output], self._heaviest
        if self._link == "identity":
            largest_gradient = losses.largest_residual(scores, self._targets, self._weights)
        is_packed, link = len(self.gradients) == 1, losses.LINKS.index(self._link)
        bits = PACKED_BITS if is_packed else self._full_bits
        units = Units(*(losses.unit_for(x, bits) for x in (largest_gradient, self._heaviest)))

        def start(shard: Shard) -> tuple[int, int, int, int]:
            share = shard.share
            given = scores[share], self._targets[share], self._weights[share]
            losses.write_gradients(link, output, *given, units, self.gradients, share.start)
            n_drawn = draw_root(shard, *self._sample)
            return n_drawn, *losses.sum_rows(self.gradients, shard.rows[:n_drawn])

        n_drawn, gradient, hessian, size = map(sum, zip(*self._on_shards(start), strict=True))
        if is_packed and min(hessian, size) < _MIN_PACKED_UNITS * n_drawn:
            self.gradients = np.empty((2, len(scores)), np.int64)
            return self.start_tree(output)
        return units, (gradient, hessian)

    def make_room(self, n_nodes: int) -> None:
        self.shards = [s._replace(extents=with_room(s.extents, n_nodes)) for s in self.shards]

    def build_histograms(self, pairs: Integers, built: Integers) -> None:
        """Each shard's part of the histogram of each pair's first node: shards by pairs."""
        table = self.row_major

        def build(index: int) -> None:
            build_histograms(self.shards[index], table, self.gradients, pairs, built[index])

        run_all(build, range(len(self.shards)), len(self.shards))

    def divide(self, tree: Sapling, parents: Integers) -> Integers:
        """Hand the parents' rows to their children. Returns how many each side got."""

        def divide(shard: Shard) -> Integers:
            row_counts = np.empty((len(parents), 2), np.int64)
            divide_nodes(shard, self.codes, tree, parents, row_counts)
            return row_counts

        return np.asarray(sum(self._on_shards(divide)))

    def in_node(self, node: int) -> Integers:
        """A node's rows, ascending."""
        return np.concatenate([shard.rows[slice(*shard.extents[node])] for shard in self.shards])

    def weigh(self, nodes: Integers) -> Floats:
        """The total row weight in each node, added in whole units as gradients are."""
        unit = losses.unit_for(self._heaviest, self._full_bits)
        weights = self._weights[:1] if self._lightest == self._heaviest else self._weights
        totals = np.zeros(len(nodes), np.int64)
        for shard in self.shards:
            sum_weights(shard, nodes, weights, unit, totals)
        return totals.astype(np.float64) * unit

    def add_tree(self, output: int, tree: Sapling, ends: Integers) -> None:
        """Add a finished tree to the scores. `ends` are the nodes where dividing stopped."""
        scores = self._scores[output]

        def add(shard: Shard) -> None:
            add_leaf_values(shard, tree.branches, ends, scores)
            undrawn = shard.rows[shard.extents[0, 1] :]
            if len(undrawn):
                add_walked_values(self.codes, tree, undrawn, shard.spare_rows, scores)

        self._on_shards(add)

    def _on_shards(self, task: Callable[[Shard], Result]) -> list[Result]:
        return run_all(task, self.shards, len(self.shards))
