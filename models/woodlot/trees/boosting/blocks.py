"""One host's share of a streamed table: its rows, coded, in blocks that are worked on in turn.

A block is a shard that is put away between passes. Reading it is the main cost, so each pass does
all that can be done with it, and it has only the row-by-row copy of its codes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.streams import Chunk, ReadRowGroup
from woodlot.runtime.hosts import HostResources
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper, concatenate_bins, to_dense_bins
from woodlot.trees.boosting import losses, scores, shards
from woodlot.trees.boosting.block_stores import DiskStore, MemoryStore
from woodlot.trees.boosting.gradients import Objective, Start, Totals
from woodlot.trees.boosting.histograms import RowMajorCodes, empty_bins
from woodlot.trees.boosting.shards import Shard, Shards
from woodlot.trees.boosting.state import NO_NODE, GrowingTree, Rules, Units, with_room
from woodlot.trees.partition import BATCH_ROWS

Answer = TypeVar("Answer")

_ROOT = np.array([[0, NO_NODE]])


class RunSettings(NamedTuple):
    """What holds for a whole run."""

    read_row_group: ReadRowGroup
    bin_mapper: BinMapper
    rules: Rules
    start: Start
    objective: Objective
    """Without rows."""


class BlockInput(NamedTuple):
    """What a block is made from."""

    chunk: Chunk
    targets: Array
    weights: Floats | None
    """None if all rows weigh the same."""


class PendingTree(NamedTuple):
    """A finished tree that the rows' scores have yet to gain."""

    tree: GrowingTree
    n_leaves: int
    n_kept: int
    output: int


class Blocks:
    def __init__(
        self, settings: RunSettings, inputs: Sequence[BlockInput], resources: HostResources
    ) -> None:
        self._settings, self._n_threads = settings, min(resources.n_threads, len(inputs))
        self._spans = [each.chunk.rows for each in inputs]
        self._sizes = [span.stop - span.start for span in self._spans]
        self._extents = [np.zeros((1, 2), np.int64) for _ in inputs]
        self._equal_weights = None
        if inputs[0].weights is None:
            self._equal_weights = np.full(max(self._sizes), settings.objective.heaviest)
        row_bytes = len(settings.bin_mapper.starts) + 16 * len(settings.start.base) + 44
        fits = row_bytes * sum(self._sizes) <= resources.n_bytes
        self._store = MemoryStore() if fits else DiskStore(resources.scratch_folders)
        self._spares = [
            (np.empty(max(self._sizes), np.uint32), np.empty(BATCH_ROWS, np.uint32), empty_bins())
            for _ in range(self._n_threads)
        ]
        self._each(lambda block, _: self._load(block, inputs[block]))

    def sample(self, step: int) -> Array:
        """Every so many rows' codes."""
        parts = self._each(lambda block, _: self._table(block).words[:-1:step].copy())
        return np.concatenate(parts)

    def largest_gradients(self, pending: PendingTree | None) -> list[float]:
        def measure(block: int, thread: int) -> float:
            shard, objective = self._caught_up(block, thread, pending, self._settings.objective)
            return shards.largest_gradient(shard, objective)

        return self._each(measure, "rows", "scores", "targets")

    def start_tree(
        self, pending: PendingTree | None, objective: Objective, index: int, units: Units
    ) -> tuple[Integers, Integers]:
        """Each block's totals, and the root's histogram."""
        sums, store = self._blank_sums(1), self._store
        is_softmax = objective.link == losses.SOFTMAX
        output = index % len(self._settings.start.base)

        def start(block: int, thread: int) -> Integers:
            table, totals = self._table(block), np.empty(len(Totals._fields), np.int64)
            shard, own = self._caught_up(block, thread, pending, objective, table)
            shape = len(objective.gradients), self._sizes[block]
            own = own._replace(gradients=store.blank(block, "gradients", shape, np.int64))
            if is_softmax and output:
                own = own._replace(linked=store.get(block, "linked"))
            elif is_softmax:
                own = own._replace(linked=store.blank(block, "linked", own.scores.shape, float))
            shards.start_tree(shard, own, self._settings.rules, index, units, totals)
            _add_histograms(shard, table, own.gradients, _ROOT, sums[thread])
            store.put(block, "rows", shard.rows)
            store.put(block, "gradients", own.gradients)
            if is_softmax and not output:
                store.put(block, "linked", own.linked)
            return totals

        totals = self._each(start, "codes", "rows", "scores", "targets")
        return np.array(totals), _added_up(sums)

    def build_histograms(self, tree: GrowingTree, parents: Integers, pairs: Integers) -> Integers:
        """Divide the parents' rows, and then sum those of each pair's first node."""
        sums = self._blank_sums(len(pairs))

        def build(block: int, thread: int) -> None:
            shard, table = self._divided(block, thread, tree, parents)
            _add_histograms(shard, table, self._store.get(block, "gradients"), pairs, sums[thread])

        self._each(build, "codes", "rows", "gradients")
        return _added_up(sums)

    def weigh_leaves(self, tree: GrowingTree, parents: Integers, n_leaves: int) -> Integers:
        """Divide the parents' rows, and give each node's weight if it is a leaf."""
        copies = [tree._replace(branches=tree.branches.copy()) for _ in range(self._n_threads)]

        def weigh(block: int, thread: int) -> None:
            shard, _ = self._divided(block, thread, tree, parents)
            objective = self._settings.objective._replace(weights=self._weights(block))
            scores.weigh_leaves(Shards.of(shard), objective, copies[thread], n_leaves)

        self._each(weigh, "codes", "rows")
        before = tree.branches["weight"]
        weights: Integers = np.sum([copy.branches["weight"] - before for copy in copies], axis=0)
        return weights

    def _load(self, block: int, block_input: BlockInput) -> None:
        settings, store, size = self._settings, self._store, self._sizes[block]
        coded_parts, first_scores = [], []
        for values in block_input.chunk.read(settings.read_row_group):
            coded_parts.append(to_dense_bins(settings.bin_mapper, values, 1))
            first_scores.append(settings.start.scores(values))
        codes = concatenate_bins(coded_parts)
        store.put(
            block, "codes", RowMajorCodes.of(settings.bin_mapper, codes, 1).words, compress=True
        )
        store.put(block, "rows", np.arange(size, dtype=np.uint32))
        store.put(block, "scores", np.hstack(first_scores))
        store.put(block, "targets", np.array(block_input.targets, np.float64), compress=True)
        if block_input.weights is not None:
            store.put(block, "weights", np.array(block_input.weights))

    def _each(self, task: Callable[[int, int], Answer], *reads: str) -> list[Answer]:
        """Apply a task to each block and the number of its thread. Answers come in any order."""
        n_blocks, n_threads = len(self._sizes), self._n_threads
        waiting = iter(range(n_blocks))

        def work(thread: int) -> list[Answer]:
            answers = []
            for block in waiting:
                if block + n_threads < n_blocks:
                    self._store.read_ahead(block + n_threads, reads)
                answers.append(task(block, thread))
            return answers

        return [answer for own in run_all(work, range(n_threads), n_threads) for answer in own]

    def _blank_sums(self, n_pairs: int) -> Integers:
        """For each thread, its running total and room for one block's histograms."""
        n_entries = len(self._settings.bin_mapper.lowest)
        return np.zeros((self._n_threads, 2, n_pairs, n_entries, 2), np.int64)

    def _table(self, block: int) -> RowMajorCodes:
        return RowMajorCodes(self._store.get(block, "codes"), self._settings.bin_mapper.starts)

    def _weights(self, block: int) -> Floats:
        equal = self._equal_weights
        return self._store.get(block, "weights") if equal is None else equal

    def _shard(self, block: int, thread: int, n_nodes: int) -> Shard:
        self._extents[block] = with_room(self._extents[block], n_nodes)
        return Shard(0, self._store.get(block, "rows"), self._extents[block], *self._spares[thread])

    def _divided(
        self, block: int, thread: int, tree: GrowingTree, parents: Integers
    ) -> tuple[Shard, RowMajorCodes]:
        shard, table = self._shard(block, thread, len(tree.branches)), self._table(block)
        shards.divide_nodes(shard, table, tree, parents)
        self._store.put(block, "rows", shard.rows)
        return shard, table

    def _caught_up(
        self,
        block: int,
        thread: int,
        pending: PendingTree | None,
        objective: Objective,
        table: RowMajorCodes | None = None,
    ) -> tuple[Shard, Objective]:
        """A block whose scores hold every finished tree."""
        shard, own = self._shard(block, thread, 1), self._store.get(block, "scores")
        if pending is not None:
            if table is None:  # Only rows that the tree was not grown on need their codes.
                is_sampled = self._settings.rules.subsample < 1
                unread = np.empty((0, 0), "<u4"), self._settings.bin_mapper.starts
                table = self._table(block) if is_sampled else RowMajorCodes(*unread)
            scores.add_tree(
                shard, table, pending.tree, pending.n_leaves, pending.n_kept, own[pending.output]
            )
            self._store.put(block, "scores", own)
        return shard, objective._replace(
            first_row=self._spans[block].start,
            targets=self._store.get(block, "targets"),
            weights=self._weights(block),
            scores=own,
            linked=own,
        )


def _added_up(sums: Integers) -> Integers:
    total: Integers = sums[0, 0]
    for own in sums[1:, 0]:
        total += own
    return total


def _add_histograms(
    shard: Shard, table: RowMajorCodes, gradients: Integers, pairs: Integers, sums: Integers
) -> None:
    shards.build_histograms(shard, table, gradients, pairs, sums[1])
    sums[0] += sums[1]
