"""Regularised second-order boosting: XGBoost's method (Chen and Guestrin 2016)."""

from dataclasses import fields, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import logit

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError, did_you_mean
from woodlot.evaluation.splits import holdout
from woodlot.learners.base import NOMINAL_TREE_COUNT, Classifier, ClassWeight, Learner, Regressor
from woodlot.learners.boosting.presets import lone_recipe
from woodlot.learners.boosting.rounds import Patience
from woodlot.learners.boosting.run import BoostingRun, Recipe, boost_in_step
from woodlot.learners.boosting.tuning import MOST_ROUNDS, tune
from woodlot.parameters import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    ProperFraction,
    TreeCount,
    about,
)
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import UNLIMITED

Direction = Annotated[int, Field(ge=-1, le=1)]
Limit = Annotated[int, Field(ge=0, le=2**31 - 1)]


class ExtremeBoosting(Learner):
    _accepts_sparse = True
    _rebalances_itself = True
    _adds_rounds = True
    _has_tree_per_class = True
    _can_stream = True

    n_estimators: Annotated[
        TreeCount | None,
        about(
            "The number of boosting rounds. With null, and no early_stopping_rounds, "
            "cross-validation chooses it and the other null settings suit the table."
        ),
    ] = None
    learning_rate: Annotated[
        Annotated[Positive, Field(le=2)] | None,
        about("The share of each tree's step that is taken. With n_estimators, null is 0.05."),
    ] = None
    max_depth: Annotated[Limit | None, about("The deepest level; 0 or null is no limit.")] = 6
    max_leaves: Annotated[Limit | None, about("The most leaves; 0 or null is no limit.")] = None
    grow_policy: Annotated[
        Literal["depthwise", "lossguide"],
        about("Under max_leaves, split the shallowest nodes first, or those that gain most."),
    ] = "depthwise"
    reg_lambda: Annotated[
        NonNegative | None, about("The L2 penalty on leaf values. With n_estimators, null is 1.")
    ] = None
    reg_alpha: Annotated[NonNegative, about("The L1 penalty on leaf values.")] = 0.0
    gamma: Annotated[
        NonNegative, about("Splits that gain less are pruned, from the bottom up.")
    ] = 0.0
    min_child_weight: Annotated[
        NonNegative | None,
        about("The least sum of hessians in a leaf. With n_estimators, null is 1."),
    ] = None
    base_score: Annotated[
        float | None,
        about(
            "The starting value, or probability of the positive class; null is the mean. "
            "With more than two classes, any value starts them all equal, as in XGBoost."
        ),
    ] = None
    subsample: Annotated[
        Fraction | None,
        about("The share of rows drawn for each round. With n_estimators, null is 1."),
    ] = None
    colsample_bytree: Annotated[
        Fraction | None, about("The share of features for each tree. With n_estimators, null is 1.")
    ] = None
    colsample_bylevel: Annotated[Fraction, about("The share of those for each level.")] = 1.0
    colsample_bynode: Annotated[Fraction, about("The share of those for each split.")] = 1.0
    monotone_constraints: Annotated[
        dict[str, Direction] | list[Direction] | None,
        about("By feature name or in order: 1 where the output may only rise, -1 only fall."),
    ] = None
    tree_method: Annotated[
        Literal["hist", "approx", "exact"],
        about("Split between bins chosen once, bins chosen for each tree, or any two values."),
    ] = "hist"
    max_bins: Annotated[
        int, Field(ge=2, le=255), about("The most bins for a feature, unless splits are exact.")
    ] = 255
    early_stopping_rounds: Annotated[
        Count | None,
        about("Stop after so many rounds without a better loss on rows set aside; keep the best."),
    ] = None
    validation_fraction: Annotated[
        ProperFraction, about("With early_stopping_rounds, the share of rows set aside.")
    ] = 0.15

    def _inactive_parameters(self) -> dict[str, str]:
        stops_early = self.early_stopping_rounds is not None
        return {} if stops_early else {"validation_fraction": "'early_stopping_rounds'"}

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if data.n_classes and self.base_score is not None and not 0 < self.base_score < 1:
            message = f"base_score is a probability, above 0 and below 1, not {self.base_score}"
            raise InputError("invalid_parameter", message)
        self._directions(data)

    def _tunes_itself(self) -> bool:
        return self.early_stopping_rounds is None and self.n_estimators is None

    def _count_trees(self, n_classes: int) -> int:
        if self.n_estimators is None:
            return NOMINAL_TREE_COUNT
        return self.n_estimators * self._trees_per_round(n_classes)

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        self._tuning = self.choices_ = None
        if self.early_stopping_rounds is not None:
            kept, set_aside = holdout(data, self.validation_fraction, context.seed)
            return self._boost(data.take(kept), data.take(set_aside), context)
        if not self._tunes_itself():
            return self._boost(data, None, context)
        model, self._tuning = tune(self._own_recipe, data, self._rebalanced, context)
        self.choices_ = self._tuning.choices
        self.best_iteration_ = len(model.trees) // len(model.base) - 1
        self.validation_losses_ = np.zeros(0)
        return model

    def _boost(
        self, data: TrainingSet, held_out: TrainingSet | None, context: FitContext
    ) -> TreeEnsemble:
        """XGBoost's plain method on `data`, stopping early by the loss on `held_out`."""
        data, most_rounds = self._rebalanced(data), self.n_estimators or MOST_ROUNDS
        run = BoostingRun(self._as_given(Recipe(), data), data, held_out, most_rounds, context)
        patience = Patience(self.early_stopping_rounds or most_rounds)
        n_rounds = boost_in_step([run], patience, context)
        self.best_iteration_, self.validation_losses_ = n_rounds - 1, np.array(patience.losses)
        return run.model(n_rounds)

    def _own_recipe(self, data: TrainingSet) -> dict[str, Recipe]:
        recipe = replace(lone_recipe(data), has_fixed_rate=self.learning_rate is not None)
        if self.tree_method == "exact":
            recipe = replace(recipe, max_cuts=UNLIMITED)
        return {"extreme_boosting": self._as_given(recipe, data)}

    def _as_given(self, recipe: Recipe, data: TrainingSet) -> Recipe:
        """The recipe with the user's settings in place of its own."""
        settings = {each.name: getattr(self, each.name, None) for each in fields(Recipe)}
        given = {name: value for name, value in settings.items() if value is not None}
        given |= {"max_depth": self.max_depth, "base": self._base(data)}
        return replace(recipe, **given, directions=self._directions(data))

    def _base(self, data: TrainingSet) -> Floats | None:
        if self.base_score is None:
            return None
        if data.n_classes == 2:
            return np.array([logit(self.base_score) * (1 if data.positive_index else -1)])
        return np.zeros(data.n_classes) if data.n_classes else np.array([float(self.base_score)])

    def _directions(self, data: TrainingSet) -> Integers:
        """Each feature's constraint on the raw score, which is the second class's log odds."""
        given, n_features = self.monotone_constraints, data.features.n_features
        if isinstance(given, dict):
            for name in given:
                if name not in data.feature_names:
                    hint = did_you_mean(name, data.feature_names)
                    raise _bad_constraint(f"names {name!r}, which is not a feature{hint}")
            given = [given.get(name, 0) for name in data.feature_names] if given else None
        directions = np.zeros(n_features, np.int64) if given is None else np.array(given, np.int64)
        if len(directions) != n_features:
            raise _bad_constraint(f"has {len(directions)} entries for {n_features} features")
        if directions.any() and data.n_classes > 2:
            raise _bad_constraint("needs two classes or a number as the target")
        for feature in np.flatnonzero(directions * data.features.category_counts).tolist():
            name = data.feature_names[feature]
            raise _bad_constraint(f"cannot apply to {name!r}, whose categories have no order")
        for feature, kind in enumerate(data.features.kinds):
            if directions[feature] and kind == "date":
                name = data.feature_names[feature]
                raise _bad_constraint(
                    f"cannot apply to {name!r}, as a date's month, day and weekday are features "
                    "too; send the date as a number, such as a count of days"
                )
        return directions if data.positive_index else -directions


def _bad_constraint(problem: str) -> InputError:
    return InputError("invalid_parameter", f"monotone_constraints {problem}")


class ExtremeBoostingClassifier(Classifier, ExtremeBoosting):
    """Boosted trees that lower the log loss."""

    class_weight: ClassWeight = None
    scale_pos_weight: Annotated[
        Positive, about("A factor on the weight of the positive class of two.")
    ] = 1.0

    def _has_own_class_costs(self, n_classes: int) -> bool:
        return bool(self.scale_pos_weight != 1) or super()._has_own_class_costs(n_classes)

    def _parameters_about_positive_class(self) -> list[str]:
        constraints = self.monotone_constraints
        directions = list(constraints.values()) if isinstance(constraints, dict) else constraints
        is_set = {
            "monotone_constraints": directions is not None and any(directions),
            "scale_pos_weight": self.scale_pos_weight != 1,
            "base_score": self.base_score not in (None, 0.5),
        }
        return [name for name in is_set if is_set[name]]

    def _class_weighted(self, data: TrainingSet) -> TrainingSet:
        data = super()._class_weighted(data)
        if self.scale_pos_weight == 1:
            return data
        if data.n_classes != 2:
            message = "scale_pos_weight needs exactly two classes; use class_weight instead"
            raise InputError("invalid_parameter", message)
        factors = np.where(data.targets == data.positive_index, self.scale_pos_weight, 1.0)
        return replace(data, weights=data.weights * factors)


class ExtremeBoostingRegressor(Regressor, ExtremeBoosting):
    """Boosted trees that lower the squared error."""
