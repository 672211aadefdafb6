"""The learner for users who choose nothing: a blend of unlike boosted models."""

import time
from typing import Annotated

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import NOMINAL_TREE_COUNT, Classifier, Learner, Regressor
from woodlot.learners.boosting.presets import varied_recipes
from woodlot.learners.boosting.tuning import tune
from woodlot.parameters import Positive, about
from woodlot.trees.ensemble import TreeEnsemble


class _Auto(Learner):
    """After a fit, `choices_` says what was tried and what was kept."""

    _rebalances_itself = True
    _adds_rounds = True
    _has_tree_per_class = True
    _can_stream = True

    time_limit: Annotated[
        Positive | None, about("The seconds after which it makes do with what it has tried.")
    ] = None

    def _tunes_itself(self) -> bool:
        return True

    def _count_trees(self, n_classes: int) -> int:
        return NOMINAL_TREE_COUNT

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        if self.time_limit is not None:
            end = time.monotonic() + self.time_limit
            deadlines = min(context.deadline, end), min(context.hard_deadline, end)
            context = context.with_deadlines(*deadlines).step(0, 1)
        model, self._tuning = tune(varied_recipes, data, self._rebalanced, context)
        self.choices_ = self._tuning.choices
        return model


class AutoClassifier(Classifier, _Auto):
    """A classifier that needs no settings."""


class AutoRegressor(Regressor, _Auto):
    """A regressor that needs no settings."""
