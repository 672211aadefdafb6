"""Grows a run's trees one after another, and tracks their loss on the validation rows.

For each tree, the grower quantises the gradients, repeats the four steps that `frontier.py`
describes, prunes, and adds the tree to the raw scores. It reaches the training rows only through a
`RowSource`, so the same code serves rows in memory, on disk and on a cluster.
"""

from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.compiled import CompiledObjective, compute_mean_loss
from woodlot.runtime.jit import kernel
from woodlot.trees.binning import BinMapper, upper_edges
from woodlot.trees.boosting.finishing import TreeBuffer, list_leaves, prune, write_tree
from woodlot.trees.boosting.frontier import (
    Frontier,
    add_root,
    nodes_needed,
    pair_children,
    split_batch,
)
from woodlot.trees.boosting.gradients import (
    GradientScale,
    Quantiser,
    RootSums,
    add_root_sums,
    choose_scale,
    is_too_coarse,
    with_random_gain,
)
from woodlot.trees.boosting.shards import Shards, shard_at, update_unseen_scores
from woodlot.trees.boosting.state import GrowingTree, TreeParams, with_capacity
from woodlot.trees.format import Trees
from woodlot.trees.sparse_binning import AnyBins

_INITIAL_NODES = 128


class RowSource(Protocol):
    """The training rows as a grower sees them. Every per-row array lies behind this interface."""

    bin_mapper: BinMapper
    n_shards: int
    max_batch_size: int
    """How many nodes are best partitioned together."""

    def measure_ranges(self, quantiser: Quantiser) -> Floats:
        """The largest absolute weighted gradient and hessian in each part of the rows."""

    def start_tree(self, quantiser: Quantiser, scale: GradientScale, tree_index: int) -> Integers:
        """Compute the gradients and draw the subsample. Returns each part's `RootSums`."""

    def reserve(self, n_nodes: int) -> None:
        """Make room for a tree of this size."""

    def build_histograms(self, pairs: Integers, by_shard: Integers) -> None:
        """Write each shard's histogram of each pair's first node to `by_shard[shard, pair]`."""

    def partition(self, tree: GrowingTree, parents: Integers, row_counts: Integers) -> None:
        """Partition the parents' rows between their children, and write the children's sizes."""

    def add_leaf_weights(self, quantiser: Quantiser, tree: GrowingTree, n_leaves: int) -> None:
        """Add the rows' quantised weights to their leaves."""

    def update_scores(self, tree: GrowingTree, n_leaves: int, n_kept: int, tree_index: int) -> None:
        """Add a finished tree to the rows' raw scores."""


Source = TypeVar("Source", bound=RowSource)


class BoostingGrower(Generic[Source]):
    """The base of the tree methods, each of which implements `_find_splits`."""

    def __init__(
        self,
        rows: Source,
        validation: "ValidationRows",
        params: TreeParams,
        quantiser: Quantiser,
        n_threads: int,
    ) -> None:
        self._rows, self._validation, self._params = rows, validation, params
        self._quantiser, self._n_threads = quantiser, n_threads
        self._tree, self._frontier = GrowingTree.allocate(), Frontier.allocate()
        self._batch_size, self._n_grown = rows.max_batch_size, 0
        self._prepare_for_bins()
        self._reserve(_INITIAL_NODES)

    @property
    def validation_losses(self) -> Floats:
        """Filled in after each round. Empty if there are no validation rows."""
        return self._validation.losses

    def grow(self, n_trees: int) -> list[Trees]:
        """Grow the next trees. With several outputs, tree i is for output i modulo their number."""
        stop, parts = self._n_grown + n_trees, []
        while self._n_grown < stop:
            self._grow_into_buffer(stop)
            parts.append(self._buffer.take())
            self._n_grown += len(parts[-1])
        return parts

    def _grow_into_buffer(self, stop: int) -> None:
        """Grow the next tree. A subclass may grow several, up to the tree index `stop`."""
        rows, index = self._rows, self._n_grown
        scale, sums = self._start_tree()
        add_root(self._params, scale, self._tree.nodes, self._frontier, sums, index)
        while self._split_next_batch(scale):
            self._reserve(nodes_needed(self._frontier))
        tree, n_nodes = self._tree, self._frontier.counts[0]["nodes"]
        n_leaves = list_leaves(tree, n_nodes)
        rows.add_leaf_weights(self._quantiser, tree, n_leaves)
        n_kept = prune(tree, n_nodes, self._params.gamma)
        write_tree(tree, n_kept, self._quantiser, rows.bin_mapper, self._edges, self._buffer)
        rows.update_scores(tree, n_leaves, n_kept, index)
        update_validation(self._validation, tree, n_kept, index)

    def _start_tree(self) -> tuple[GradientScale, RootSums]:
        """Quantise the next tree's gradients. If packing is too coarse, stop packing and repeat."""
        ranges = np.empty((0, 2))
        if self._quantiser.needs_measuring:
            ranges = self._rows.measure_ranges(self._quantiser)
        while True:
            scale = choose_scale(self._quantiser, ranges)
            sums = add_root_sums(self._rows.start_tree(self._quantiser, scale, self._n_grown))
            if not is_too_coarse(self._quantiser, sums):
                return with_random_gain(self._quantiser, scale, sums), sums
            self._stop_packing()

    def _stop_packing(self) -> None:
        self._quantiser = self._quantiser._replace(is_packed=False)

    def _split_next_batch(self, scale: GradientScale) -> bool:
        """Take one batch of nodes through the four steps. Returns False if the tree is complete."""
        params, tree, frontier = self._params, self._tree, self._frontier
        if n_pairs := frontier.counts[0]["pairs"]:
            self._find_splits(scale, frontier.pairs[:n_pairs])
        n_parents = split_batch(params, scale, tree.nodes, frontier, self._batch_size)
        if n_parents:
            self._rows.partition(tree, frontier.parents[:n_parents], frontier.row_counts)
            pair_children(params, tree.nodes, frontier, n_parents)
        return n_parents > 0

    def _find_splits(self, scale: GradientScale, pairs: Integers) -> None:
        """Record the best split of each node in these pairs of siblings."""
        raise NotImplementedError

    def _prepare_for_bins(self) -> None:
        """Set up whatever depends on the bin mapper. `approx` calls this again after rebinning."""
        self._edges = upper_edges(self._rows.bin_mapper)

    def _reserve(self, n_nodes: int) -> None:
        """Enlarge every per-node array if needed. That also replaces the tree buffer."""
        if n_nodes <= len(self._tree.nodes):
            return
        self._tree = GrowingTree(*(with_capacity(array, n_nodes) for array in self._tree))
        n_nodes, (counts, *lists) = len(self._tree.nodes), self._frontier
        self._frontier = Frontier(counts, *(with_capacity(array, n_nodes) for array in lists))
        self._buffer = TreeBuffer.allocate(n_nodes)
        shards = self._validation.shards.with_capacity(n_nodes)
        self._validation = self._validation._replace(shards=shards)
        self._rows.reserve(n_nodes)


class ValidationRows(NamedTuple):
    """The held-out rows that early stopping watches. They are always in memory, as one shard."""

    objective: CompiledObjective
    binned: AnyBins
    shards: Shards
    targets: Floats
    weights: Floats
    scores: Floats
    row_losses: Floats
    losses: Floats
    """The mean loss after each round."""

    @classmethod
    def of(
        cls,
        objective: SecondOrderObjective,
        data: TrainingSet | None,
        binned: AnyBins,
        scores: Floats,
        max_rounds: int,
    ) -> Self:
        columns = ((), ()) if data is None else (data.targets, data.weights)
        targets, weights = (np.require(column, np.float64, ["C", "W"]) for column in columns)
        return cls(
            objective.compiled(),
            binned,
            Shards.allocate(len(targets), 1),
            targets,
            weights,
            scores,
            row_losses=np.empty(len(targets)),
            losses=np.empty(max_rounds if len(targets) else 0),
        )


@kernel
def update_validation(
    validation: ValidationRows, tree: GrowingTree, n_kept: int, tree_index: int
) -> None:
    """Add a tree to the validation scores. After the last tree of a round, record the loss."""
    shard = shard_at(validation.shards, 0)
    rows, scores = shard.rows, validation.scores
    if not len(rows):
        return
    for row in range(len(rows)):
        rows[row] = row
    round_index, output = divmod(tree_index, len(scores))
    update_unseen_scores(shard, validation.binned, tree, 0, n_kept, scores[output])
    if output == len(scores) - 1:
        targets, weights, buffer = validation.targets, validation.weights, validation.row_losses
        loss = compute_mean_loss(validation.objective, scores, targets, weights, buffer)
        validation.losses[round_index] = loss
