"""Stacking (Wolpert 1992): a blender learns from members' scores for rows they never saw.

A blender may itself be a stack, which adds a layer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.onnx_graph import Tensor
from woodlot.evaluation.splits import Split, holdout, kfold, usable
from woodlot.learners.base import Classifier, Learner, Regressor
from woodlot.learners.linear import LinearClassifier, LinearRegressor
from woodlot.learners.meta_estimators import (
    HeterogeneousEnsemble,
    NestedLearner,
    check_member,
    fit_member,
    prefix_errors,
)
from woodlot.parameters import ProperFraction, about
from woodlot.predictor import ChildPredictor, DerivedFeature, Predictor, normalised, require

_FOLDS_PER_REFIT = 5
_BLENDER = 2**31
"""Its place among the members' seeds."""


@dataclass(frozen=True, eq=False)
class Stack(Predictor, kind="stack"):
    """The blender's features are each member's scores, then any that are passed through."""

    members: tuple[Predictor, ...]
    final_predictor: Predictor = field(metadata={"stored_as": "blender"})
    scores_per_member: int
    passthrough: bool

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        scores = _scores(self.members, values, n_threads)
        return self.final_predictor.predict(
            np.hstack([scores, values]) if self.passthrough else scores, n_threads
        )

    def importances(self, n_features: int) -> Floats:
        n_scores = len(self.members) * self.scores_per_member
        shares = self.final_predictor.importances(n_scores + n_features * self.passthrough)
        of_members = shares[:n_scores].reshape(len(self.members), -1).sum(axis=1)
        amounts = of_members @ np.array([each.importances(n_features) for each in self.members])
        return normalised(amounts + shares[n_scores:] if self.passthrough else amounts)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(
            self.members and self.scores_per_member == _width(n_outputs),
            "a stack's members do not match its outputs",
        )
        for member in self.members:
            member.check(category_counts, n_outputs)
        self.final_predictor.check(self._final_category_counts(category_counts), n_outputs)

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        names = [f"member {number}" for number in range(1, len(self.members) + 1)]
        suffixes = [f" for {label}" for label in classes[-self.scores_per_member :]] or [""]
        scores = [DerivedFeature(f"{name}'s score{end}") for name in names for end in suffixes]
        passed_through = range(n_features if self.passthrough else 0)
        members = zip(self.members, names, strict=True)
        return [
            *(ChildPredictor(member, name=name) for member, name in members),
            ChildPredictor(self.final_predictor, [*scores, *passed_through], "blender"),
        ]

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        kept = np.arange(n_outputs - self.scores_per_member, n_outputs)
        inputs = [
            member.to_onnx(features, category_counts, n_outputs).columns(kept)
            for member in self.members
        ]
        if self.passthrough:
            inputs.append(features)
        counts = self._final_category_counts(category_counts)
        return self.final_predictor.to_onnx(Tensor.hstack(*inputs), counts, n_outputs)

    def _final_category_counts(self, category_counts: Integers) -> Integers:
        counts = np.zeros(len(self.members) * self.scores_per_member, np.int64)
        return np.append(counts, category_counts) if self.passthrough else counts


class _Stacking(HeterogeneousEnsemble):
    final_estimator: Annotated[
        NestedLearner | None,
        about("The blender; null is a linear model, and a stack adds a layer."),
    ] = field(default=None, kw_only=False)
    cv: Annotated[
        Annotated[int, Field(ge=2, le=1000)] | ProperFraction,
        about(
            "The blender learns from the out-of-fold scores of so many folds; or, given a share, "
            "from that share of the rows, which the members never see."
        ),
    ] = 5
    passthrough: Annotated[bool, about("Give the blender the features as well.")] = False

    @property
    def _blender(self) -> Learner:
        if self.final_estimator is not None:
            return self.final_estimator
        return LinearClassifier() if isinstance(self, Classifier) else LinearRegressor()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_member(self, self._blender, "final_estimator")

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        blank_scores = np.zeros((data.n_rows, len(self._members()) * _width(data.n_classes)))
        with prefix_errors("final_estimator"):
            self._blender._check_data(self._blender_rows(data, blank_scores))

    def _prior_shift(self, data: TrainingSet) -> Floats:
        """The blender learns from real rows, which undoes whatever the members overstate."""
        return self._blender._prior_shift(data)

    def _count_trees(self, n_classes: int) -> int:
        # The nominal count of the default members covers all their fits.
        n_fits = 1 if self.estimators is None else int(self.cv) + 1
        final = self.final_estimator
        n_final_trees = 0 if final is None else final._count_trees(n_classes)
        return n_fits * super()._count_trees(n_classes) + n_final_trees

    def _learn(self, data: TrainingSet, context: FitContext) -> Stack:
        splits, positions = self._splits(data, context.seed), [*self._members()]
        # However many folds there are, the members that are kept get a fair share of the time.
        refit_steps = math.ceil(len(splits) / _FOLDS_PER_REFIT) if len(splits) > 1 else 0
        n_steps = len(splits) + refit_steps + 1
        folding, scores = context.step(0, n_steps, length=len(splits)), list[Floats]()
        for step, (kept, set_aside) in enumerate(splits):
            if scores and not folding.seconds_left:
                break
            fitted = self._fit_members(positions, data.take(kept), folding.step(step, len(splits)))
            if scores and len(fitted) < len(positions):
                break
            members = fitted
            scores.append(_scores(members, data.features.values[set_aside], context.n_threads))
        if len(scores) < len(splits):
            context.warn_time_limit("a stack's blender learnt from only some of its folds")
        elif refit_steps:
            own = context.step(len(splits), n_steps, length=refit_steps)
            fitted = self._fit_members(positions, data, own)
            members = fitted if len(fitted) == len(members) else members
        scored = data.take(np.concatenate([set_aside for _, set_aside in splits[: len(scores)]]))
        rows = self._blender_rows(scored, np.vstack(scores))
        blender = fit_member(self._blender, rows, context.step(n_steps - 1, n_steps), _BLENDER)
        return Stack(members, blender, _width(data.n_classes), bool(self.passthrough))

    def _splits(self, data: TrainingSet, seed: int) -> list[Split]:
        splits = [holdout(data, self.cv, seed)] if self.cv < 1 else kfold(data, int(self.cv), seed)
        return usable(splits, data)

    def _blender_rows(self, data: TrainingSet, scores: Floats) -> TrainingSet:
        """They keep any pending resampling, or the blender would undo what it is for."""
        counts = np.zeros(scores.shape[1], np.int64)
        if not self.passthrough:
            return replace(data, features=FeatureMatrix(scores, counts), feature_names=())
        features = FeatureMatrix(
            np.hstack([scores, data.features.values]),
            np.append(counts, data.features.category_counts),
            tuple(len(counts) + feature for feature in data.features.not_interpolated),
        )
        score_names = tuple(f"score {index}" for index in range(len(counts)))
        names = data.feature_names and score_names + data.feature_names
        return replace(data, features=features, feature_names=names)


class StackingClassifier(Classifier, _Stacking):
    """A classifier fitted on other classifiers' probabilities."""


class StackingRegressor(Regressor, _Stacking):
    """A regressor fitted on other regressors' values."""


def _width(n_outputs: int) -> int:
    """Of two classes' probabilities, one says it all."""
    return n_outputs if n_outputs > 2 else 1


def _scores(members: Sequence[Predictor], values: Array, n_threads: int) -> Floats:
    outputs = [member.predict(values, n_threads) for member in members]
    return np.hstack([each[:, -_width(each.shape[1]) :] for each in outputs])
