"""The default learner: a blend of boosted models whose presets make different errors.

`tuning.py` chooses each preset's rounds and weight. The result is one ordinary `TreeEnsemble`.
"""

import time
from dataclasses import replace
from typing import Annotated

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import NOMINAL_TREE_COUNT, Classifier, Regressor
from woodlot.learners.boosting.second_order import RANDOMISED, Preset
from woodlot.learners.boosting.self_tuning import SelfTuningLearner
from woodlot.learners.boosting.tuning import LARGE_ROWS
from woodlot.objectives import SecondOrderObjective
from woodlot.parameters import Positive, about
from woodlot.trees.ensemble import TreeEnsemble

# The names appear in `choices_`. The most reliable preset comes first, because under a time limit
# it may be the only one that is tried. `reg_lambda` and `min_child_weight` are in rows.
_PRESETS = {
    "medium": replace(RANDOMISED, learning_rate=0.08, max_candidates=12, reg_lambda=6),
    "shallow": replace(
        RANDOMISED,
        learning_rate=0.2,
        max_depth=2,
        max_candidates=1,
        subsample=0.8,
        reg_lambda=3,
        category_penalty=0.5,
    ),
    "deep": replace(
        RANDOMISED, max_depth=9, max_candidates=1, max_bins=64, reg_lambda=10, min_child_weight=3
    ),
    "greedy": replace(
        RANDOMISED,
        max_depth=4,
        subsample=0.8,
        colsample_bytree=0.6,
        reg_lambda=5,
        gain_noise=0.5,
        category_penalty=0.5,
    ),
}
_LARGE_TABLE_PRESETS = {
    "medium": _PRESETS["medium"],
    "deep": replace(RANDOMISED, learning_rate=0.08, max_depth=9, max_candidates=12, reg_lambda=50),
}


class _Auto(SelfTuningLearner):
    """After a fit, `choices_` lists each preset that was tried, with its rounds and weight."""

    time_limit: Annotated[
        Positive | None, about("Stop after this many seconds, and keep the best model so far.")
    ] = None

    def _tunes_itself(self) -> bool:
        return True

    def _count_trees(self, n_classes: int) -> int:
        return NOMINAL_TREE_COUNT

    def _root_context(self) -> FitContext:
        return self._within_time_limit(super()._root_context())  # It covers the objective's trial.

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        return self._tune(self._presets_for, data, self._within_time_limit(context))

    def _within_time_limit(self, context: FitContext) -> FitContext:
        if self.time_limit is None:
            return context
        end = time.monotonic() + self.time_limit
        deadlines = min(context.deadline, end), min(context.hard_deadline, end)
        return context.with_deadlines(*deadlines).step(0, 1)

    def _presets_for(self, data: TrainingSet, objective: SecondOrderObjective) -> dict[str, Preset]:
        is_large = data.n_rows * objective.information > LARGE_ROWS
        presets = _LARGE_TABLE_PRESETS if is_large else _PRESETS
        monotone = self._monotone(data)  # A blend with positive weights keeps the constraints.
        return {
            name: replace(preset.scaled_for(data, objective), monotone=monotone)
            for name, preset in presets.items()
        }


class AutoClassifier(Classifier, _Auto):
    """A classifier that needs no settings."""


class AutoRegressor(Regressor, _Auto):
    """A regressor that needs no settings."""
