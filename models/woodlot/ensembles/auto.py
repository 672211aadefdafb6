"""The learner for users who choose nothing: extreme boosting that finds its own length."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.extreme_boosting import ExtremeBoosting
from woodlot.evaluation.splits import holdout, kfold, usable
from woodlot.learner import Classifier, Learner, Regressor
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

_FOLDS = 5
_MIN_ROWS_TO_STOP_EARLY = 50
_MAX_ROWS_FOR_FOLDS = 20_000


class _Auto(Learner):
    """One small holdout picks a noisy length and wastes its rows. So on a small table each of
    several folds stops a model of its own, and their raw scores are averaged."""

    _sets_rows_aside: ClassVar[bool] = True

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        data = data.with_mean_weight_one()
        booster = ExtremeBoosting(
            n_estimators=3000,
            learning_rate=0.08,
            subsample=0.8,
            colsample_bynode=0.5,
            early_stopping_rounds=25,
        )
        if data.n_rows < _MIN_ROWS_TO_STOP_EARLY:
            booster.set_params(n_estimators=100, min_child_weight=0.0)
            return booster.boost(data, None, context)
        trees_per_round = data.n_classes if data.n_classes > 2 else 1
        if data.n_rows * trees_per_round <= _MAX_ROWS_FOR_FOLDS and not data.in_time_order:
            splits = kfold(data, _FOLDS, context.seed)
        else:
            booster.set_params(subsample=1.0)  # With many rows, sampling them only lost accuracy.
            splits = [holdout(data, 0.1, context.seed)]
        splits = usable(splits, data)
        models = [
            booster.boost(
                data.take(kept),
                data.take(set_aside),
                replace(context.step(index, len(splits)), seed=context.seed + index),
            )
            for index, (kept, set_aside) in enumerate(splits)
        ]
        trees = _round_by_round([model.trees for model in models], trees_per_round)
        base = np.sum([model.base for model in models], axis=0)
        return TreeEnsemble(trees, base, float(len(models)), models[0].link)


def _round_by_round(members: list[Trees], trees_per_round: int) -> Trees:
    """The members take turns, so that the first trees are the whole model at an earlier stage."""
    if len(members) == 1:
        return members[0]
    rounds = np.concatenate([np.arange(len(trees)) // trees_per_round for trees in members])
    singles = [tree for trees in members for tree in trees.split_up()]
    return Trees.concatenate([singles[index] for index in np.argsort(rounds, kind="stable")])


class AutoClassifier(Classifier, _Auto):
    """A classifier that needs no settings."""


class AutoRegressor(Regressor, _Auto):
    """A regressor that needs no settings."""
