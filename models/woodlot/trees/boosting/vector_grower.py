"""Sets the in-memory grower up for the rounds of `vector_leaves.py`."""

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives.classification import MulticlassLogLoss
from woodlot.trees.binning import BinMapper, DenseBins, to_dense_bins
from woodlot.trees.boosting.gradients import InitialScores, Quantiser, RowState
from woodlot.trees.boosting.grower import ValidationRows
from woodlot.trees.boosting.in_kernel import InKernelGrower
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.state import TreeParams
from woodlot.trees.boosting.vector_leaves import SoftmaxRows, VectorLeaves, start_round

_MAX_DERIVATIVE = 2.0  # Along a unit vector, a gradient is at most √2 and a hessian at most 1.


class VectorLeafGrower(InKernelGrower):
    """Minimises the multiclass log loss on dense rows. `validation` may have no rows."""

    def __init__(
        self,
        data: TrainingSet,
        validation: TrainingSet,
        bins: tuple[BinMapper, DenseBins],
        initial_scores: InitialScores,
        params: TreeParams,
        max_rounds: int,
        n_threads: int,
        shrinks_by_gain: bool,
    ) -> None:
        def with_probabilities(part: TrainingSet) -> SoftmaxRows:
            scores = initial_scores.for_rows(part.features.values, n_threads)
            return SoftmaxRows.of(part.features.values, part.targets, part.weights, scores)

        parts = with_probabilities(data), with_probabilities(validation)
        self._vector_leaves = VectorLeaves.of(*parts, max_rounds, shrinks_by_gain)
        # The grower reads only the projection. It keeps a raw score, which nothing uses.
        objective, projection = MulticlassLogLoss(data.n_classes), self._vector_leaves.projection
        state = RowState.of(objective, data.targets, data.weights, np.zeros((1, data.n_rows)))
        state = state._replace(given_derivatives=projection, uses_softmax=False)
        rows = MemoryRows(data.features, *bins, state, params, n_threads)
        no_bins = to_dense_bins(bins[0], data.features.values[:0], 1)
        no_rows = ValidationRows.of(objective, None, no_bins, np.empty((1, 0)), 0)
        quantiser = Quantiser.of(objective, data.weights, may_pack=False)
        bound = _MAX_DERIVATIVE * quantiser.max_weight
        quantiser = quantiser._replace(max_gradient=bound, max_hessian=bound)
        super().__init__(rows, no_rows, params, quantiser, n_threads)
        no_tree = self._buffer.nodes[:0], self._buffer.values[:0]
        start_round(self._vector_leaves, *no_tree, params.seed, 0)

    @property
    def validation_losses(self) -> Floats:
        return self._vector_leaves.losses

    def _reserve(self, n_nodes: int) -> None:
        super()._reserve(n_nodes)
        self._vector_leaves = self._vector_leaves.with_capacity(len(self._tree.nodes))
        values = np.empty((len(self._buffer.nodes), len(self._vector_leaves.direction)))
        self._buffer = self._buffer._replace(values=values)
