"""Runs the rounds of boosting with vector leaves, on rows in memory."""

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.links import IDENTITY
from woodlot.trees.binning import BinMapper, DenseBins, to_dense_bins
from woodlot.trees.boosting.gradients import InitialScores, Quantiser, RowState
from woodlot.trees.boosting.grower import ValidationRows
from woodlot.trees.boosting.in_kernel import InKernelGrower
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.state import TreeParams
from woodlot.trees.format import NODE, Trees
from woodlot.trees.vector_leaves.kernels import (
    NodeBuffers,
    SoftmaxRows,
    choose_direction,
    finish_round,
    project,
)


class VectorLeafGrower:
    """Minimises the multiclass log loss. `validation` may have no rows."""

    def __init__(
        self,
        data: TrainingSet,
        validation: TrainingSet,
        bins: tuple[BinMapper, DenseBins],
        initial_scores: InitialScores,
        params: TreeParams,
        max_rounds: int,
        n_threads: int,
    ) -> None:
        self._training, self._validation = (
            SoftmaxRows.of(rows, initial_scores.for_rows(rows.features.values, n_threads))
            for rows in (data, validation)
        )
        self.validation_losses = np.empty(max_rounds if validation.n_rows else 0)
        self._params, self._n_classes, self._n_grown = params, data.n_classes, 0
        self._direction = np.empty(data.n_classes)
        choose_direction(np.empty(0, NODE), np.empty((0, 0)), params.seed, 0, self._direction)
        self._buffers = NodeBuffers.allocate(1, data.n_classes)

        objective, n_rows = _GivenDerivatives(), data.n_rows
        state = RowState.of(objective, np.empty(n_rows), data.weights, np.empty((1, n_rows)))
        self._gradients, self._hessians = state.targets, state.scores[0]
        rows = MemoryRows(data.features, *bins, state, params, n_threads)
        no_bins = to_dense_bins(bins[0], data.features.values[:0], 1)
        no_rows = ValidationRows.of(objective, None, no_bins, np.empty((1, 0)), 0)
        quantiser = Quantiser.of(objective, data.weights, may_pack=False)
        self._split_finder = InKernelGrower(rows, no_rows, params, quantiser, n_threads)

    def grow(self, n_trees: int) -> list[Trees]:
        """Grow the next trees."""
        return [Trees.concatenate([self._grow_tree() for _ in range(n_trees)])]

    def _grow_tree(self) -> Trees:
        project(self._training, self._direction, self._gradients, self._hessians)
        tree = self._split_finder.grow(1)[-1]  # Any earlier parts are empty.
        n_nodes = len(tree.nodes)
        if n_nodes > len(self._buffers.factors):
            self._buffers = NodeBuffers.allocate(2 * n_nodes, self._n_classes)
        values = np.empty((n_nodes, self._n_classes))
        rows = self._training, self._validation
        settings = self._params.learning_rate, self._params.reg_lambda
        loss = finish_round(*rows, tree.nodes, tree.categories, *settings, self._buffers, values)
        if len(self.validation_losses):
            self.validation_losses[self._n_grown] = loss
        self._n_grown += 1
        choose_direction(tree.nodes, values, self._params.seed, self._n_grown, self._direction)
        return Trees(tree.sizes, tree.nodes, values, tree.categories)


class _GivenDerivatives(SecondOrderObjective):
    """Hands the grower a projection: its gradients are the targets, and its hessians the scores."""

    link = IDENTITY
    metric = "log_loss"
    max_gradient = max_hessian = 2.0  # Along a unit vector they are at most √2 and 1.

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        for row in range(len(targets)):
            gradients[row], hessians[row] = targets[row], scores[row]

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        """Never called, as that grower has no validation rows."""
