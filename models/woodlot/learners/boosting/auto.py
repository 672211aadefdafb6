"""The default learner: a blend of models that make different errors.

This file says which members are tried. `tuning.py` chooses their rounds and weights.
"""

import time
from dataclasses import replace
from typing import Annotated, Any

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.learners.base import NOMINAL_TREE_COUNT
from woodlot.learners.boosting.base import BoosterClassifier, BoosterRegressor
from woodlot.learners.boosting.forest_member import ForestMember
from woodlot.learners.boosting.inner_folds import LARGE_ROWS
from woodlot.learners.boosting.members import BoostedMember, Member
from woodlot.learners.boosting.second_order import RANDOMISED, Preset
from woodlot.learners.boosting.self_tuning import SelfTuningLearner
from woodlot.objectives import SecondOrderObjective
from woodlot.parameters import Positive, about
from woodlot.predictor import Predictor

# `reg_lambda` and `min_child_weight` are in rows. `shrinks_by_gain` lowers the loss by 5% where
# each class has its own features. It can cost 1% where they share them, so not all members have it.
_MEDIUM = replace(
    RANDOMISED, learning_rate=0.08, max_candidates=12, reg_lambda=6, shrinks_by_gain=True
)
_SHALLOW = replace(
    RANDOMISED,
    learning_rate=0.2,
    max_depth=2,
    max_candidates=1,
    subsample=0.8,
    reg_lambda=3,
    category_penalty=0.5,
)
_DEEP = replace(
    RANDOMISED,
    learning_rate=0.13,
    max_depth=7,
    max_candidates=1,
    max_bins=64,
    reg_lambda=10,
    min_child_weight=3,
)
_DEEPER = replace(_DEEP, learning_rate=0.1, max_depth=9)
_DEEP_FOR_LARGE_TABLES = replace(_MEDIUM, max_depth=9, reg_lambda=50)
_AFTER_SPLINES = replace(
    RANDOMISED, max_depth=4, max_candidates=2, reg_lambda=6, shrinks_by_gain=True
)
_AFTER_KERNELS = replace(_AFTER_SPLINES, learning_rate=0.16, max_bins=64, shrinks_by_gain=False)
_COARSE = replace(_MEDIUM, learning_rate=0.15, max_depth=4, max_bins=16)
"""Cheap enough to read every feature of a wide table, and deep enough to find interactions."""

_ROWS_FOR_DEEPER = 20_000
"""With this many rows and little noise, trees of depth 7 run out of rounds before they overfit."""

_WIDE_FEATURES, _SCREENED_FEATURES = 150, 100
"""On a wide table, the costly members' trees read only the features that the cheap ones use most.

That is several times as fast, and trees that see less noise find more interactions.
"""

_VECTOR_RATE_FACTOR = 1.5
"""A tree that serves all classes gains less than one tree for each, so it takes a longer step."""
_MAX_LEAF_VALUES, _MIN_VECTOR_LEAVES = 2400, 16
"""A tree's leaves times its classes are limited, since they make up the size of the model.

With 100 classes this halves the size, for 0.5% more loss.
"""

_MAX_LOADED_CELLS = 2**24
"""Only plain boosting can read a sparse or streamed table. The other members load it."""


class _Auto(SelfTuningLearner):
    """After a fit, `choices_` lists each member that was tried, with its rounds and weight."""

    _advice_on_other_parameters = (
        " It chooses its own settings; to set them, use ExtremeBoostingClassifier or "
        "ExtremeBoostingRegressor."
    )

    time_limit: Annotated[
        Positive | None, about("Stop after this many seconds, and keep the best model so far.")
    ] = None

    def _tunes_itself(self) -> bool:
        return True

    def _check_extras(self) -> None:
        super()._check_extras()
        if self._extras.callbacks or self._extras.init:
            name, argument = type(self).__name__, "init_model" if self._extras.init else "callbacks"
            raise InputError(
                "invalid_parameter",
                f"{name} grows several models and blends them, so it takes no {argument}; use "
                f"{name.replace('Auto', 'ExtremeBoosting')}, which can also continue its model",
            )

    def _count_trees(self, n_classes: int) -> int:
        return NOMINAL_TREE_COUNT

    def _root_context(self) -> FitContext:
        return self._within_time_limit(super()._root_context())  # It covers the objective's trial.

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        return self._tune(data, self._within_time_limit(context))

    def _within_time_limit(self, context: FitContext) -> FitContext:
        if self.time_limit is None:
            return context
        end = time.monotonic() + self.time_limit
        deadlines = min(context.deadline, end), min(context.hard_deadline, end)
        return context.with_deadlines(*deadlines).step(0, 1)

    def _members_for(self, data: TrainingSet, objective: SecondOrderObjective) -> dict[str, Member]:
        """The names appear in `choices_`. Under a time limit, only the first may be tried."""
        monotone = self._monotone(data)  # A blend with positive weights keeps the constraints.
        is_large = data.n_rows * objective.information > LARGE_ROWS
        may_load = data.n_rows * data.features.n_features <= _MAX_LOADED_CELLS

        def boosted(preset: Preset, **options: Any) -> BoostedMember:
            if data.n_classes > 2 and may_load and not is_large:
                preset = _with_vector_leaves(preset, data.n_classes)
            scaled = replace(preset.scaled_for(data, objective), monotone=monotone)
            return BoostedMember(scaled, **options)

        if is_large:
            return {"medium": boosted(_MEDIUM), "deep": boosted(_DEEP_FOR_LARGE_TABLES)}
        members: dict[str, Member] = {"medium": boosted(_MEDIUM), "shallow": boosted(_SHALLOW)}
        if not may_load:
            return members | {"deep": boosted(_DEEP)}
        members["additive"] = boosted(_AFTER_SPLINES, start="additive")
        if data.n_classes and not monotone.any():
            members["forest"] = ForestMember(is_optional=True)
        members["kernel"] = boosted(_AFTER_KERNELS, start="kernel", is_optional=True)
        deep = _DEEPER if data.n_rows * objective.information > _ROWS_FOR_DEEPER else _DEEP
        members["deep"] = boosted(deep, generates_features=True, is_optional=True)
        if data.features.n_features <= _WIDE_FEATURES:
            return members
        cheap = {"coarse": boosted(_COARSE), "shallow": members.pop("shallow")}
        return cheap | {
            name: replace(each, max_features=_SCREENED_FEATURES) for name, each in members.items()
        }


def _with_vector_leaves(preset: Preset, n_classes: int) -> Preset:
    rate = preset.learning_rate * _VECTOR_RATE_FACTOR
    preset = replace(preset, has_vector_leaves=True, learning_rate=rate)
    max_leaves = max(_MIN_VECTOR_LEAVES, _MAX_LEAF_VALUES // n_classes)
    if max_leaves >= 2 ** (preset.max_depth or 0):
        return preset
    return replace(preset, max_leaves=max_leaves, grow_policy="lossguide")


class AutoClassifier(BoosterClassifier, _Auto):
    """A classifier that needs no settings."""


class AutoRegressor(BoosterRegressor, _Auto):
    """A regressor that needs no settings."""
