"""XGBoost's method (Chen and Guestrin 2016): regularised second-order gradient boosting.

With `n_estimators` or `early_stopping_rounds`, this is the method as published. With neither, the
learner starts from a randomised preset, and `tuning.py` chooses the rounds by cross-validation.
Given an `eval_set`, it chooses them there.
"""

from dataclasses import fields, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import holdout
from woodlot.learners.base import NOMINAL_TREE_COUNT, ClassWeight
from woodlot.learners.boosting.base import BoosterClassifier, BoosterRegressor
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.callbacks import patience_of
from woodlot.learners.boosting.intercept import (
    finished,
    held_out_correction,
    with_matching_total,
)
from woodlot.learners.boosting.members import MAX_ROUNDS, PATIENCE, BoostedMember, Member
from woodlot.learners.boosting.second_order import (
    RANDOMISED,
    Preset,
    SecondOrderRun,
)
from woodlot.learners.boosting.self_tuning import SelfTuningLearner
from woodlot.learners.boosting.tuning import rounds_to_add
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.links import LOG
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

_SizeLimit = Annotated[int, Field(ge=0, le=2**31 - 1)]

_TUNED_PRESET = replace(
    RANDOMISED,
    learning_rate=0.08,
    max_candidates=6,
    subsample=0.8,
    colsample_bytree=0.8,
    reg_lambda=5,
)


class ExtremeBoosting(SelfTuningLearner):
    """The parameters and the fit that the classifier and the regressor share."""

    _accepts_sparse = True

    n_estimators: Annotated[
        TreeCount | None,
        about(
            "The number of boosting rounds. If this and early_stopping_rounds are null, "
            "cross-validation chooses it, and the other null parameters are adapted to the table."
        ),
    ] = None
    learning_rate: Annotated[
        Annotated[Positive, Field(le=2)] | None,
        about("The factor that shrinks each tree's leaf values. With n_estimators, null is 0.05."),
    ] = None
    max_depth: Annotated[
        _SizeLimit | None, about("The maximum depth of a tree; 0 or null is no limit.")
    ] = 6
    max_leaves: Annotated[
        _SizeLimit | None, about("The maximum number of leaves in a tree; 0 or null is no limit.")
    ] = None
    grow_policy: Annotated[
        Literal["depthwise", "lossguide"],
        about("With max_leaves, split the shallowest nodes first, or those with the most gain."),
    ] = "depthwise"
    reg_lambda: Annotated[
        NonNegative | None, about("The L2 penalty on leaf values. With n_estimators, null is 1.")
    ] = None
    reg_alpha: Annotated[NonNegative, about("The L1 penalty on leaf values.")] = 0.0
    gamma: Annotated[
        NonNegative, about("Splits with less gain than this are pruned, from the bottom up.")
    ] = 0.0
    min_child_weight: Annotated[
        NonNegative | None,
        about("The minimum sum of hessians in a leaf. With n_estimators, null is 1."),
    ] = None
    base_score: Annotated[
        float | None,
        about(
            "The initial prediction: a value, or the positive class's probability. Null is the "
            "mean. With more than two classes, any value starts them all equal, as in XGBoost."
        ),
    ] = None
    subsample: Annotated[
        Fraction | None,
        about("The fraction of rows drawn for each round. With n_estimators, null is 1."),
    ] = None
    colsample_bytree: Annotated[
        Fraction | None,
        about("The fraction of features drawn for each tree. With n_estimators, null is 1."),
    ] = None
    colsample_bylevel: Annotated[
        Fraction, about("The fraction of a tree's features drawn for each level.")
    ] = 1.0
    colsample_bynode: Annotated[
        Fraction, about("The fraction of a level's features drawn for each split.")
    ] = 1.0
    tree_method: Annotated[
        Literal["hist", "approx", "exact"],
        about("'hist' bins the features once, 'approx' before each tree, and 'exact' not at all."),
    ] = "hist"
    max_bins: Annotated[
        int, Field(ge=2, le=255), about("The maximum number of bins per feature, unless 'exact'.")
    ] = 255
    early_stopping_rounds: Annotated[
        Count | None,
        about("Stop after this many rounds without a lower validation loss, and keep the best."),
    ] = None
    validation_fraction: Annotated[
        ProperFraction,
        about("With early_stopping_rounds, the fraction of rows held out to validate."),
    ] = 0.15

    def _inactive_parameters(self) -> dict[str, str]:
        stops_early = self.early_stopping_rounds is not None
        inactive = {"validation_fraction": "'early_stopping_rounds'"}
        return super()._inactive_parameters() if stops_early else inactive

    def _check_extras(self) -> None:
        super()._check_extras()
        extras = self._extras
        if extras.callbacks and self._tunes_itself() and not extras.sets:
            raise InputError(
                "invalid_parameter",
                "callbacks need an eval_set, n_estimators or early_stopping_rounds; without them, "
                "cross-validation grows several models at once",
            )
        if extras.init and self.base_score is not None:
            message = "base_score and init_model both give the scores to start from; set only one"
            raise InputError("invalid_parameter", message)

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if data.n_classes and self.base_score is not None and not 0 < self.base_score < 1:
            message = f"base_score is a probability, above 0 and below 1, not {self.base_score}"
            raise InputError("invalid_parameter", message)
        with np.errstate(divide="ignore", invalid="ignore"):
            raw_base_score = self._raw_base_score(data)
        is_log_of_zero = self.base_score == 0 and self._objective(data).link is LOG
        if raw_base_score is not None and (is_log_of_zero or not np.isfinite(raw_base_score).all()):
            message = (
                f"base_score must be a value that the model can predict, not {self.base_score}"
            )
            raise InputError("invalid_parameter", message)

    def _tunes_itself(self) -> bool:
        return self.early_stopping_rounds is None and self.n_estimators is None

    def _chooses_objective(self, data: TrainingSet) -> bool:
        """Some settings assume squared error, so ask for it. An exposure asks for a log link."""
        if data.exposures is not None:
            return True
        return self._tunes_itself() and self.base_score is None and not self.gamma + self.reg_alpha

    def _count_trees(self, n_classes: int) -> int:
        if self.n_estimators is None:
            return NOMINAL_TREE_COUNT
        return self.n_estimators * self._trees_per_round(n_classes)

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble | Blend:
        self._tuning = self.choices_ = None
        extras = self._extras
        if self.early_stopping_rounds is not None and not extras.sets:
            train, held = holdout(data, self.validation_fraction, context.seed)
            return self._boost(data.take(train), data.take(held), context)
        if not self._tunes_itself():
            return self._boost(data, None, context)
        if extras.sets or extras.init:
            return self._boost_tuned_preset(data, context)
        self.validation_losses_ = np.zeros(0)
        return self._tune(data, context)

    def _boost(
        self, data: TrainingSet, validation: TrainingSet | None, context: FitContext
    ) -> TreeEnsemble | Blend:
        """Fit without tuning, and stop early on the validation rows or on `eval_set`."""
        data, max_rounds = self._rebalanced(data), self.n_estimators or MAX_ROUNDS
        preset, objective = self._overriding(Preset(), data), self._objective(data)
        init_model, sets = self._init_predictor(objective), self._watched_sets(data, validation)
        run = SecondOrderRun(preset, objective, data, validation, max_rounds, context, init_model)
        model = self._finish_run(run, data, sets, context, self.early_stopping_rounds)
        if objective.link is LOG and self.base_score is None:
            return with_matching_total(model, data, context.n_threads)
        return model

    def _boost_tuned_preset(self, data: TrainingSet, context: FitContext) -> TreeEnsemble | Blend:
        """One run, whose rounds `eval_set` chooses. Without one, it continues `init_model`."""
        objective, sets = self._objective(data), self._eval_sets(data)
        training, init_model = self._rebalanced(data), self._init_predictor(objective)
        preset, n_rounds = self._tuned_preset(training, objective), MAX_ROUNDS
        if init_model and not sets:
            trials, context = context.step(0, 4, length=3), context.step(3, 4)
            n_rounds = rounds_to_add(init_model, preset, objective, data, self._rebalanced, trials)
        run = SecondOrderRun(preset, objective, training, None, n_rounds, context, init_model)
        patience = max([PATIENCE, *map(patience_of, self._extras.callbacks)]) if sets else None
        model = self._finish_run(run, training, sets, context, patience)
        if sets and not data.n_classes:
            held = sets[-1].rates
            scores = model.raw_scores(held.features.values, context.n_threads).T
            correction = held_out_correction(objective, scores, held.targets, held.weights)
            model = model.rescaled(correction.factor, correction.shift)
        return finished(model, objective, data, context.n_threads)

    def _members_for(self, data: TrainingSet, objective: SecondOrderObjective) -> dict[str, Member]:
        return {"extreme_boosting": BoostedMember(self._tuned_preset(data, objective))}

    def _tuned_preset(self, data: TrainingSet, objective: SecondOrderObjective) -> Preset:
        """The single preset whose rounds are tuned."""
        preset = _TUNED_PRESET.scaled_for(data, objective)
        preset = replace(preset, has_fixed_rate=self.learning_rate is not None)
        if self.tree_method == "exact":
            preset = replace(preset, max_candidates=UNLIMITED)
        return self._overriding(preset, data)

    def _overriding(self, preset: Preset, data: TrainingSet) -> Preset:
        """The preset, with each parameter that is not None in place of the field of that name."""
        values = {field.name: getattr(self, field.name, None) for field in fields(Preset)}
        given = {name: value for name, value in values.items() if value is not None}
        given["max_depth"] = self.max_depth  # Here None means no limit.
        raw_base_score, monotone = self._raw_base_score(data), self._monotone(data)
        return replace(preset, **given, raw_base_score=raw_base_score, monotone=monotone)

    def _raw_base_score(self, data: TrainingSet) -> Floats | None:
        if self.base_score is None:
            return None
        if data.n_classes > 2:
            return np.zeros(data.n_classes)
        score = self._objective(data).link.forward(np.array([float(self.base_score)]))
        return -score if data.n_classes and not data.positive_index else score


class ExtremeBoostingClassifier(BoosterClassifier, ExtremeBoosting):
    """XGBoost's method for the log loss."""

    class_weight: ClassWeight = None
    scale_pos_weight: Annotated[
        Positive, about("With two classes, multiplies the weights of the positive rows.")
    ] = 1.0

    def _has_own_class_costs(self, n_classes: int) -> bool:
        return bool(self.scale_pos_weight != 1) or super()._has_own_class_costs(n_classes)

    def _parameters_about_positive_class(self) -> list[str]:
        is_set = {
            "scale_pos_weight": self.scale_pos_weight != 1,
            "base_score": self.base_score not in (None, 0.5),
        }
        return super()._parameters_about_positive_class() + [
            name for name in is_set if is_set[name]
        ]

    def _class_weighted(self, data: TrainingSet) -> TrainingSet:
        data = super()._class_weighted(data)
        if self.scale_pos_weight == 1:
            return data
        if data.n_classes != 2:
            message = "scale_pos_weight needs exactly two classes; use class_weight instead"
            raise InputError("invalid_parameter", message)
        factors = np.where(data.targets == data.positive_index, self.scale_pos_weight, 1.0)
        return replace(data, weights=data.weights * factors)


class ExtremeBoostingRegressor(BoosterRegressor, ExtremeBoosting):
    """XGBoost's method for the mean, a quantile, counts or amounts."""
