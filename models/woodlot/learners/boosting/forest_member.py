"""The member of a blend that is a forest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize

from woodlot.base.arrays import Floats, positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.members import (
    Fold,
    Member,
    Size,
    Trial,
    finite_metric,
    mean_importances,
    out_of_fold,
    rows_of_other_folds,
)
from woodlot.learners.forest import ExtraTreesClassifier
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.threads import serial_libraries
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import LEAF

_FOREST_TREES = 32
_FOREST_CELLS = 60_000
"""Leaves hold more rows as rows times classes pass this, which bounds the forest's size."""
_MAX_FOREST_SCALE = 10.0


@dataclass(frozen=True, eq=False)
class ForestMember(Member):
    """Extra trees, which capture small local patterns that boosting regularises away.

    Its raw scores are `scale` times its class probabilities, plus `intercepts`. Unlike the logs
    of the probabilities, that is still a sum of trees, whose explanations are exact.
    """

    # Cross-validation sets these.
    n_trees: int = _FOREST_TREES
    """Fewer if time ran out."""
    scale: float = 1.0
    intercepts: Floats = field(default_factory=lambda: np.zeros(1))

    @property
    def size(self) -> Size:
        return Size(self.n_trees, 1 / _FOREST_TREES, None)

    def cross_validate(
        self,
        objective: SecondOrderObjective,
        folds: Sequence[Fold],
        earlier: Sequence[Trial],
        context: FitContext,
        are_reported: bool,
    ) -> Trial:
        members = self.for_each_fold(earlier, folds) if self.max_features else [self] * len(folds)
        forests = [
            members[index]._grow(objective, fold.training, context.step(index, len(folds)), index)
            for index, fold in enumerate(folds)
        ]
        models = [Blend.of(forest=forest) for forest in forests]
        held_out = out_of_fold(models, folds, context.n_threads)
        sized = replace(self, n_trees=len(forests[-1].trees), importances=mean_importances(members))
        member, loss = sized._scaled_to(objective, folds[-1].training, *held_out)
        members = [member] * len(folds)
        if are_reported:
            for index, rows in enumerate(rows_of_other_folds(folds)):
                others = (each[..., rows] for each in held_out)
                members[index], _ = sized._scaled_to(objective, folds[index].training, *others)
        models = [each._model(forest) for each, forest in zip(members, forests, strict=True)]
        return Trial(member, models, finite_metric(objective, loss), fold_members=members)

    def _scaled_to(
        self,
        objective: SecondOrderObjective,
        training: TrainingSet,
        probabilities: Floats,
        targets: Floats,
        weights: Floats,
    ) -> tuple[Self, float]:
        """With the scale and intercepts that suit these held-out rows best, and their loss."""

        def loss_and_gradient(settings: Floats) -> tuple[float, Floats]:
            scores = settings[0] * probabilities + settings[1:, None]
            gradients = objective.derivatives_at(scores, targets)[0] * weights / weights.sum()
            gradient = np.append((gradients * probabilities).sum(), gradients.sum(axis=1))
            return objective.mean_loss(scores, targets, weights), gradient

        first = np.append(1.0, objective.base_score(training))
        bounds = [(0, _MAX_FOREST_SCALE)] + [(None, None)] * len(probabilities)
        with serial_libraries():
            best = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", bounds=bounds)
        return replace(self, scale=float(best.x[0]), intercepts=best.x[1:]), best.fun

    def refit(
        self,
        objective: SecondOrderObjective,
        data: TrainingSet,
        rounds_factor: float | None,
        context: FitContext,
    ) -> Trial:
        forest = self._grow(objective, data, context, 0)
        return Trial(replace(self, n_trees=len(forest.trees)), [self._model(forest)])

    def averaged(self, members: Sequence[Self], weights: Floats) -> Self:
        scale = float(np.average([each.scale for each in members], weights=weights))
        intercepts = np.average([each.intercepts for each in members], axis=0, weights=weights)
        return replace(
            self, scale=scale, intercepts=intercepts, importances=mean_importances(members)
        )

    def _model(self, forest: TreeEnsemble) -> Blend:
        return Blend.of(forest=replace(forest.rescaled(self.scale), base=self.intercepts))

    def _grow(
        self, objective: SecondOrderObjective, data: TrainingSet, context: FitContext, index: int
    ) -> TreeEnsemble:
        """A forest whose raw scores are the probabilities of the classes that have a raw score."""
        data, features = data.in_memory(), self.screened_features
        if features is not None:
            data = replace(data, features=data.features.only(features))
        if not data.weights.all():
            data = data.take(positions_of(data.weights > 0))
        # A node stores about as much for its split as for four classes.
        min_rows = math.ceil(data.n_rows * (data.n_classes + 4) / _FOREST_CELLS)
        learner = ExtraTreesClassifier(_FOREST_TREES, max_features=0.5, min_samples_leaf=min_rows)
        context = replace(context, seed=context.seed + index, cluster=None)
        forest = learner._learn(data, context)
        base = np.zeros_like(objective.base_score(data))
        trees = forest.trees.with_values(forest.trees.values[:, -len(base) :] / forest.divisor)
        if features is not None:
            trees.nodes["feature"] = np.where(trees.is_leaf, LEAF, features[trees.nodes["feature"]])
        return TreeEnsemble(trees, base, 1.0, objective.link.name)
