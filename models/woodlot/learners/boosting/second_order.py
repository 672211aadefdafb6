"""What `extreme_boosting` and `auto` share: a base class, and one fit in progress.

A fit bins the rows, picks the grower for its tree method and table, and collects the trees.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from woodlot.base.arrays import positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import Learner
from woodlot.learners.boosting.presets import Preset
from woodlot.learners.boosting.rounds import with_class_balance_of
from woodlot.objectives import SecondOrderObjective, default_objective
from woodlot.trees.binning import BYTE_BINS, BinMapper, BinningParams, fit_bin_mapper
from woodlot.trees.boosting.blocks import BlockRows
from woodlot.trees.boosting.gradients import InitialScores, Quantiser, RowState
from woodlot.trees.boosting.grower import BoostingGrower, ValidationRows
from woodlot.trees.boosting.in_kernel import InKernelGrower
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.tree_methods import ApproxGrower, ExactGrower, HistGrower
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees
from woodlot.trees.sparse_binning import bin_any_features, to_any_bins

BINNING_SAMPLE_ROWS = 200_000


class SecondOrderLearner(Learner):
    """A learner whose trees come from `SecondOrderRun`s."""

    _rebalances_itself = True
    _adds_rounds = True
    _has_tree_per_class = True
    _can_stream = True

    def _objective(self, data: TrainingSet) -> SecondOrderObjective:
        return default_objective(data.n_classes)


class SecondOrderRun:
    """The `BoostingRun` of `extreme_boosting` and `auto`.

    `data` is already rebalanced, and `validation` is not. With an `init_model`, the run adds trees
    to that model and cannot have validation rows.
    """

    def __init__(
        self,
        preset: Preset,
        objective: SecondOrderObjective,
        data: TrainingSet,
        validation: TrainingSet | None,
        max_rounds: int,
        context: FitContext,
        init_model: TreeEnsemble | None = None,
    ) -> None:
        assert init_model is None or validation is None
        if not data.weights.all():
            data = data.take(positions_of(data.weights > 0))
        if validation is not None:
            has_weight = validation.weights.any()
            validation = with_class_balance_of(data, validation) if has_weight else None
        base_score = preset.raw_base_score
        self._base_score = objective.base_score(data) if base_score is None else base_score
        self.max_rounds, self._objective = max_rounds, objective
        self._init_model, self._trees = init_model, list[Trees]()
        self._grower = self._make_grower(preset, data, validation, context)
        self.validation_losses = self._grower.validation_losses

    def advance(self, n_rounds: int) -> None:
        self._trees += self._grower.grow(n_rounds * len(self._base_score))

    def model(self, n_rounds: int) -> TreeEnsemble:
        """The model after the first `n_rounds` rounds."""
        trees = Trees.concatenate(self._trees).take(np.arange(n_rounds * len(self._base_score)))
        if self._init_model is None:
            return TreeEnsemble(trees, self._base_score, 1.0, self._objective.link.name)
        return replace(self._init_model, trees=Trees.concatenate([self._init_model.trees, trees]))

    def _make_grower(
        self, preset: Preset, data: TrainingSet, validation: TrainingSet | None, context: FitContext
    ) -> BoostingGrower[Any]:
        objective, features, n_threads = self._objective, data.features, context.n_threads
        is_exact, max_bins = preset.tree_method == "exact", int(preset.max_bins)
        binning = BinningParams(max_categories=BYTE_BINS - 1)
        if not is_exact:
            binning = replace(binning, max_bins=max_bins, sample_rows=BINNING_SAMPLE_ROWS)
        quantiser = Quantiser.of(objective, data.weights, may_pack=not is_exact)
        initial_scores = InitialScores(self._base_score, self._init_model)
        held_values = features.values[:0] if validation is None else validation.features.values

        def bin_validation(bin_mapper: BinMapper) -> ValidationRows:
            bins = to_any_bins(bin_mapper, held_values, n_threads)
            return ValidationRows.of(objective, validation, bins, self._base_score, self.max_rounds)

        if features.is_streamed:
            assert preset.tree_method == "hist"
            bin_mapper = fit_bin_mapper(features, binning, n_threads)
            params = preset.tree_params(bin_mapper, objective.max_step, context.seed)
            held = bin_validation(bin_mapper)
            blocks = BlockRows(data, bin_mapper, initial_scores, objective, params, quantiser)
            return HistGrower(blocks, held, params, quantiser, n_threads)

        bin_mapper, binned = bin_any_features(features, binning, n_threads)
        params = preset.tree_params(bin_mapper, objective.max_step, context.seed)
        held = bin_validation(bin_mapper)
        scores = initial_scores.for_rows(features.values, n_threads)
        state = RowState.of(objective, data.targets, data.weights, scores)
        rows = MemoryRows(features, bin_mapper, binned, state, params, n_threads)
        if preset.tree_method == "approx":
            return ApproxGrower(rows, held, params, quantiser, n_threads, max_bins, held_values)
        grower_class = ExactGrower if is_exact else InKernelGrower
        return grower_class(rows, held, params, quantiser, n_threads)
