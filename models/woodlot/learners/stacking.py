"""Stacking (Wolpert 1992): a final estimator learns from members' out-of-fold predictions.

The final estimator may itself be a stack, which adds a layer. Archives and tree views call it the
blender.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureKind, FeatureMatrix, TrainingSet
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
_FINAL_SEED_INDEX = 2**31
"""The final estimator's index for `fit_member`, which no member can have."""


@dataclass(frozen=True, eq=False)
class Stack(Predictor, kind="stack"):
    """Feeds the members' scores, then with `passthrough` the features, to a final predictor."""

    members: tuple[Predictor, ...]
    final_predictor: Predictor = field(metadata={"stored_as": "blender"})
    scores_per_member: int
    passthrough: bool

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        scores = _member_scores(self.members, values, n_threads)
        return self.final_predictor.predict(
            np.hstack([scores, values]) if self.passthrough else scores, n_threads
        )

    def importances(self, n_features: int) -> Floats:
        """The importance of each member's scores is divided among that member's features."""
        n_scores = len(self.members) * self.scores_per_member
        final = self.final_predictor.importances(n_scores + n_features * self.passthrough)
        by_member = final[:n_scores].reshape(len(self.members), -1).sum(axis=1)
        totals = by_member @ np.array([member.importances(n_features) for member in self.members])
        return normalised(totals + final[n_scores:] if self.passthrough else totals)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(
            self.members and self.scores_per_member == _scores_per_member(n_outputs),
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
    """What the stacking classifier and regressor share."""

    final_estimator: Annotated[
        NestedLearner | None,
        about(
            "The learner that combines the members' scores; null is a linear model, and a stack "
            "adds a layer."
        ),
    ] = field(default=None, kw_only=False)
    cv: Annotated[
        Annotated[int, Field(ge=2, le=1000)] | ProperFraction,
        about(
            "The number of folds whose out-of-fold scores train the final estimator. A fraction "
            "holds out that part of the rows instead, and the members never see it."
        ),
    ] = 5
    passthrough: Annotated[bool, about("Also give the final estimator the original features.")] = (
        False
    )

    @property
    def _final_estimator(self) -> Learner:
        if self.final_estimator is not None:
            return self.final_estimator
        return LinearClassifier() if isinstance(self, Classifier) else LinearRegressor()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_member(self, self._final_estimator, "final_estimator")

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        blank_scores = np.zeros(
            (data.n_rows, len(self._members()) * _scores_per_member(data.n_classes))
        )
        with prefix_errors("final_estimator"):
            self._final_estimator._check_data(self._final_training_set(data, blank_scores))

    def _prior_shift(self, data: TrainingSet) -> Floats:
        """The final estimator is fitted to the real targets, which undoes the members' shifts."""
        return self._final_estimator._prior_shift(data)

    def _count_trees(self, n_classes: int) -> int:
        # The default members tune themselves, and their nominal tree count includes the folds.
        n_fits = 1 if self.estimators is None else int(self.cv) + 1
        final = self.final_estimator
        n_final_trees = 0 if final is None else final._count_trees(n_classes)
        return n_fits * super()._count_trees(n_classes) + n_final_trees

    def _learn(self, data: TrainingSet, context: FitContext) -> Stack:
        splits, positions = self._splits(data, context.seed), [*self._members()]
        # The refit on all rows gets at least a fifth as much time as all the folds together.
        refit_steps = math.ceil(len(splits) / _FOLDS_PER_REFIT) if len(splits) > 1 else 0
        n_steps = len(splits) + refit_steps + 1
        folds_context, scores = context.step(0, n_steps, length=len(splits)), list[Floats]()
        for step, (train, held_out) in enumerate(splits):
            if scores and not folds_context.seconds_left:
                break
            fitted = self._fit_members(
                positions, data.take(train), folds_context.step(step, len(splits))
            )
            if scores and len(fitted) < len(positions):
                break
            members = fitted
            scores.append(
                _member_scores(members, data.features.values[held_out], context.n_threads)
            )
        if len(scores) < len(splits):
            context.warn_time_limit("a stack's final estimator learnt from only some folds")
        elif refit_steps:
            refit_context = context.step(len(splits), n_steps, length=refit_steps)
            fitted = self._fit_members(positions, data, refit_context)
            members = fitted if len(fitted) == len(members) else members
        scored = data.take(np.concatenate([held_out for _, held_out in splits[: len(scores)]]))
        final_data = self._final_training_set(scored, np.vstack(scores))
        final = fit_member(
            self._final_estimator, final_data, context.step(n_steps - 1, n_steps), _FINAL_SEED_INDEX
        )
        return Stack(members, final, _scores_per_member(data.n_classes), bool(self.passthrough))

    def _splits(self, data: TrainingSet, seed: int) -> list[Split]:
        splits = [holdout(data, self.cv, seed)] if self.cv < 1 else kfold(data, int(self.cv), seed)
        return usable(splits, data)

    def _final_training_set(self, data: TrainingSet, scores: Floats) -> TrainingSet:
        """The final estimator's rows: the members' scores, and with `passthrough` the features.

        Any pending resampler stays attached. Without it, the final estimator would learn the
        original class balance again.
        """
        counts = np.zeros(scores.shape[1], np.int64)
        if not self.passthrough:
            return replace(data, features=FeatureMatrix(scores, counts), feature_names=())
        score_kinds = tuple[FeatureKind, ...]("numeric" for _ in counts)
        features = FeatureMatrix(
            np.hstack([scores, data.features.values]),
            np.append(counts, data.features.category_counts),
            data.features.kinds and score_kinds + data.features.kinds,
        )
        score_names = tuple(f"score {index}" for index in range(len(counts)))
        names = data.feature_names and score_names + data.feature_names
        return replace(data, features=features, feature_names=names)


class StackingClassifier(Classifier, _Stacking):
    """A classifier fitted on other classifiers' probabilities."""


class StackingRegressor(Regressor, _Stacking):
    """A regressor fitted on other regressors' predictions."""


def _scores_per_member(n_outputs: int) -> int:
    """One score per class, except that two classes need only the second's probability."""
    return n_outputs if n_outputs > 2 else 1


def _member_scores(members: Sequence[Predictor], values: Array, n_threads: int) -> Floats:
    """Every member's scores, side by side."""
    outputs = [member.predict(values, n_threads) for member in members]
    return np.hstack([output[:, -_scores_per_member(output.shape[1]) :] for output in outputs])
