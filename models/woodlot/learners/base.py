"""`Learner`, the base of every learning algorithm, and its `Classifier` and `Regressor` forms.

A subclass declares its parameters as annotated fields, sets the capability tags that apply, and
implements `_learn`, which turns a `TrainingSet` into a `Predictor`. The service and meta-estimators
enter at `_fit_encoded`. Library users enter at `fit`, which encodes their input first.

*Rebalancing* means resampling followed by class weights. It makes a learner see class priors that
differ from the real ones, and `_prior_shift` reports by how much so that calibration can correct
it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import emit_warnings
from woodlot.estimator import (
    Estimator,
    encode_exposures,
    encode_features,
    encode_training_set,
    fit_encoders,
    with_exposures,
)
from woodlot.learners.progress import progress_bar
from woodlot.objectives import REGRESSION_OBJECTIVES, SecondOrderObjective, default_objective
from woodlot.objectives.choice import SQUARED, ObjectiveChoice
from woodlot.parameters import NonNegative, about
from woodlot.predictor import Predictor
from woodlot.runtime.threads import thread_count
from woodlot.schema import Label, Schema, default_positive_index, find_label

if TYPE_CHECKING:
    from woodlot.learners.boosting.tuning import Tuning
    from woodlot.model.estimator_support import Explanations

ClassWeight = Annotated[
    Literal["balanced"] | dict[Any, NonNegative] | None,
    about("A weight for each label, or 'balanced' to give every class the same total weight."),
]

NOMINAL_TREE_COUNT = 1000
"""What `_count_trees` returns for a learner that chooses its own size.

It may grow many more, which only the time limit bounds. Counting its maximum would reject every
table with many classes.
"""

_MAX_ROW_WEIGHT = 1e120  # The square of a sum of weights must not overflow.


class Learner(Estimator):
    """Fits a `Predictor` to a `TrainingSet`, and offers that as scikit-learn's `fit`."""

    # Capability tags. `Estimator` has one more, `_accepts_sparse`.
    _rebalances_itself: ClassVar[bool] = False
    """True if `_learn` calls `_rebalanced` itself, for example after a validation split."""
    _adds_rounds: ClassVar[bool] = False
    """True if the first n trees are the model after fewer rounds, which gives a learning curve."""
    _has_tree_per_class: ClassVar[bool] = False
    """True if, with more than two classes, each round grows one tree per class."""
    _has_oob_score: ClassVar[bool] = False
    """True if the learner has an `oob_score` parameter, and so supports out-of-bag validation."""
    _can_stream: ClassVar[bool] = False
    """True if `_learn` accepts rows that are streamed from disk or spread over a cluster."""
    _takes_any_objective: ClassVar[bool] = False
    """True if a regressor's `_learn` minimises `_objective`. The others know only squared error."""

    # Set by a fit. An annotation would make these parameters, so they are typed with `cast`.
    _schema = cast("Schema | None", None)
    """The columns of a data frame, or None for an array."""
    _parses_arrays = False
    """True if `_schema` came from `init_model`, so that an array is read by it too."""
    _n_members = cast("int | None", None)
    """How many members a forest or bagging fitted within the time limit."""
    _tuning = cast("Tuning | None", None)
    """What a learner that tunes itself chose."""
    _chosen_objective = cast("ObjectiveChoice | None", None)
    """What `fit` took a regressor's objective "auto" to mean."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, verbose: bool | int | None = None
    ) -> Self:
        """Fit on an array or a data frame. Missing values and categories need no preprocessing.

        A long fit shows a progress bar in a terminal or notebook. `verbose` forces or hides it.
        """
        return self._fit(X, y, sample_weight, None, verbose)

    def _fit(self, X: Any, y: Any, sample_weight: Any, exposure: Any, verbose: Any) -> Self:
        self._forget_fit()
        self._check_parameters()
        self._target_name = getattr(y, "name", None)
        data = self._encode_training_rows(X, y, sample_weight)
        if isinstance(self, Classifier):
            self._positive_index = self._choose_positive_index(data)
            data = replace(data, positive_index=self._positive_index)
        context = self._root_context()
        if isinstance(self, Regressor):
            data = self._with_exposure(data, exposure)
        if self._schema is not None:
            self._schema, data = fit_encoders(self._schema, data, context)
        if isinstance(self, Regressor):
            data = self._settle_objective(data, context)
        with progress_bar(type(self).__name__, verbose) as on_progress:
            self._predictor = self._fit_encoded(data, replace(context, on_progress=on_progress))
        emit_warnings(context.warnings)
        return self

    def _encode_training_rows(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        return encode_training_set(self, X, y, sample_weight, classify=isinstance(self, Classifier))

    def explain(self, X: Any, *, background: Any = None) -> "Explanations":
        """Each column's contribution (Shapley value) to each row's score, as `Model.explain`.

        For shap's plots, call `to_shap()` on the result.
        """
        # Explanations are built on the learners, so that module cannot be imported before this one.
        from woodlot.model.estimator_support import explain_learner

        return explain_learner(self, X, background)

    @property
    def feature_importances_(self) -> Floats:
        """The importance of each input column, summed over the features derived from it."""
        check_is_fitted(self, "_predictor")
        if self._schema is None:
            return self._predictor.importances(self.n_features_in_)
        columns = self._schema.feature_columns
        return np.bincount(columns, self._predictor.importances(len(columns))).astype(np.float64)

    def _feature_values(self, X: Any) -> Any:
        """The argument of `predict` as an encoded matrix."""
        check_is_fitted(self, "_predictor")
        return encode_features(self, X, thread_count(self.n_jobs)).values

    def _predict_outputs(self, X: Any) -> Floats:
        values = self._feature_values(X)
        return self._predictor.predict(values, thread_count(self.n_jobs))

    def _fit_encoded(self, data: TrainingSet, context: FitContext) -> Predictor:
        """Validate, rebalance and learn. Every fit goes through here, also a nested one."""
        self._check_parameters()
        self._check_data(data)
        self._warn_of_unused_parameters(context)
        if not self._rebalances_itself:
            data = self._rebalanced(data)
        return self._learn(data, self._nested_context(context))

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        """The algorithm itself. The parameters and the data are already validated."""
        raise NotImplementedError

    def _check_data(self, data: TrainingSet) -> None:
        """Raise an `InputError` for parameters that do not suit these rows."""
        self._settled_objective().check_targets(data.targets)
        with np.errstate(over="ignore"):
            max_weight = self._class_weighted(data).weights.max()
        if max_weight == 0:
            raise InputError("invalid_parameter", "class_weight leaves no row with any weight")
        if not max_weight <= _MAX_ROW_WEIGHT:
            message = f"row and class weights together reach {max_weight:g}; scale them down"
            raise InputError("invalid_parameter", f"{message} to at most {_MAX_ROW_WEIGHT:g}")

    def _choose_objective(
        self, data: TrainingSet, context: FitContext
    ) -> tuple[ObjectiveChoice, str]:
        """What a regressor will minimise on these rows, never "auto", and a sentence on why.

        `data` holds totals and their exposures, not yet rates. Only `fit` and a job call this, so
        in a nested learner "auto" is squared error.
        """
        if (given := self._given_objective()).name != "auto":
            return given, "It was asked for."
        return SQUARED, "It is this algorithm's default."

    def _given_objective(self) -> ObjectiveChoice:
        """The objective that the parameters name. Only regressors declare `objective`."""
        return ObjectiveChoice.of(getattr(self, "objective", "auto"))

    def _settled_objective(self) -> ObjectiveChoice:
        given = self._given_objective()
        return (self._chosen_objective or SQUARED) if given.name == "auto" else given

    def _objective(self, data: TrainingSet) -> SecondOrderObjective:
        """The loss that a booster minimises. Its `metric` is that of the learning curve."""
        if data.n_classes:
            return default_objective(data.n_classes)
        choice = self._settled_objective()
        return REGRESSION_OBJECTIVES[choice.name](data, **choice.params)

    def _tunes_itself(self) -> bool:
        """Whether the learner chooses its own number of rounds, and records that in `_tuning`."""
        return False

    def _count_trees(self, n_classes: int) -> int:
        """How many trees one fit grows, for the limit on a request's size. At least 1."""
        return 1

    @classmethod
    def _trees_per_round(cls, n_classes: int) -> int:
        return n_classes if cls._has_tree_per_class and n_classes > 2 else 1

    def _count_bootstrap_draws(self, n_rows: int) -> int:
        """The size of each member's bootstrap sample, or 0 if none is drawn."""
        return 0

    def _parameters_about_positive_class(self) -> list[str]:
        """The parameters in use whose meaning depends on which class is positive."""
        return []

    def _self_and_nested(self) -> list["Learner"]:
        """This learner, then the learners in its parameters at any depth."""
        return [
            self,
            *(value for value in self.get_params().values() if isinstance(value, Learner)),
        ]

    def _rebalanced(self, data: TrainingSet) -> TrainingSet:
        """The training set after any pending resampling, and then class weighting."""
        return self._class_weighted(data.resampled())

    @property
    def _class_weight(self) -> str | dict[Any, float] | None:
        """The `class_weight` parameter, which only some classifiers declare."""
        return getattr(self, "class_weight", None)

    def _class_weighted(self, data: TrainingSet) -> TrainingSet:
        if self._class_weight is None:
            return data
        return replace(data, weights=data.weights * self._class_factors(data))

    def _class_factors(self, data: TrainingSet) -> Floats:
        """For each row, the factor that `class_weight` applies to its weight."""
        class_weight = self._class_weight
        if class_weight is None:
            return np.ones(data.n_rows)
        if isinstance(class_weight, str):
            factors = balancing_factors(data.class_totals())
        else:
            factors = np.ones(data.n_classes)
            for label, factor in class_weight.items():
                factors[find_label(data.classes, label)] = factor
        by_row: Floats = factors[data.targets]
        return by_row

    def _prior_shift(self, data: TrainingSet) -> Floats:
        """For each class, the factor by which this learner and its members inflate its weight."""
        totals = data.class_totals()
        weighted = self._class_weighted(data).class_totals()
        factors: Floats = np.divide(weighted, totals, out=np.ones(len(totals)), where=totals > 0)
        return factors

    def _has_class_costs(self, n_classes: int) -> bool:
        """Whether the user set unequal class costs on this learner or on a nested one.

        "balanced" and resampling do not count as costs.
        """
        return any(learner._has_own_class_costs(n_classes) for learner in self._self_and_nested())

    def _has_own_class_costs(self, n_classes: int) -> bool:
        return is_unequal_mapping(self._class_weight, n_classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, Learner):  # type: ignore[misc]
    """A learner that predicts class probabilities."""

    positive_class: Annotated[
        Label | None,
        about(
            "In binary classification, the label that constraints, weights and a saved model's "
            "scores refer to."
        ),
    ] = None

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability for each of `classes_`."""
        return self._predict_outputs(X)

    def predict(self, X: Any) -> Array:
        """Each row's most probable label."""
        most_probable = self._predict_outputs(X).argmax(axis=1)
        predicted: Array = self.classes_[most_probable]
        return predicted

    def _choose_positive_index(self, data: TrainingSet) -> int:
        """The index of the positive class in a library fit. Nested learners share it.

        scikit-learn takes the last label as positive, while the service infers it from the labels
        and their counts. If the two disagree and a parameter depends on the choice, the user must
        set `positive_class`.
        """
        learners = [
            learner for learner in self._self_and_nested() if isinstance(learner, Classifier)
        ]
        labels = [
            learner.positive_class for learner in learners if learner.positive_class is not None
        ]
        if labels and data.n_classes > 2:
            message = f"positive_class is for two classes, but y has {data.n_classes}; leave it out"
            raise InputError("invalid_parameter", message)
        if data.n_classes != 2:
            return 1
        indices = {find_label(data.classes, label) for label in labels}
        if len(indices) > 1:
            message = (
                "positive_class differs between nested estimators; set it on the outermost only"
            )
            raise InputError("invalid_parameter", message)
        if indices:
            return indices.pop()
        names = [
            name for learner in learners for name in learner._parameters_about_positive_class()
        ]
        if names and default_positive_index(data.classes, data.class_sizes().tolist()) == 0:
            first, last = data.classes
            raise InputError(
                "invalid_parameter",
                f"{names[0]} is about the positive class, which scikit-learn takes to be {last!r} "
                f"and Woodlot's service {first!r}; set positive_class={first!r} or "
                f"positive_class={last!r}",
            )
        return 1


class Regressor(RegressorMixin, Learner):  # type: ignore[misc]
    """A learner that predicts one number per row."""

    objective: Annotated[
        str | dict[str, Any] | ObjectiveChoice,
        about(
            "The loss to minimise: a name, or {name, params}. The boosters take 'squared', "
            "'absolute', 'huber', 'quantile' (level), 'poisson', 'gamma' and 'tweedie' (power)."
        ),
    ] = "auto"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fit on an array or a data frame. `objective_` then says what was minimised, and why.

        `exposure` is an amount for each row, such as years insured, to which `y` is proportional.
        """
        return self._fit(X, y, sample_weight, exposure, verbose)

    def predict(self, X: Any, *, exposure: Any = None) -> Floats:
        """Each row's value. After a fit with `exposure` that is needed here too; 1 gives rates."""
        return self._as_totals(self._predict_outputs(X)[:, 0], exposure)

    def _as_totals(self, values: Floats, exposure: Any) -> Floats:
        """After a fit with an exposure, the predictor's `values` are rates."""
        if self._has_exposure and exposure is None:
            message = "the model was fitted with an exposure; pass one, or exposure=1 for rates"
            raise InputError("invalid_exposure", message)
        if exposure is None:
            return values
        if not self._has_exposure:
            raise InputError("invalid_exposure", "the model was fitted without an exposure")
        return values * encode_exposures(exposure, len(values))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """The R² of the predictions."""
        if exposure is None:
            return float(super().score(X, y, sample_weight))
        actual = np.ravel(y)
        errors = actual - self.predict(X, exposure=exposure)
        deviations = actual - np.average(actual, weights=sample_weight)
        error = np.average(errors**2, weights=sample_weight)
        variance = np.average(deviations**2, weights=sample_weight)
        return float(1 - error / variance) if variance else float(not error)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        name = self._given_objective().name
        if name not in ("auto", "squared") and not self._takes_any_objective:
            raise InputError(
                "invalid_parameter",
                f"{type(self).__name__} minimises only squared error; for objective {name!r}, use "
                "the algorithm 'auto', 'extreme_boosting' or 'gradient_boosting'",
            )

    def _with_exposure(self, data: TrainingSet, exposure: Any) -> TrainingSet:
        self._has_exposure = exposure is not None
        self._exposure_name = getattr(exposure, "name", None)
        return with_exposures(data, exposure) if self._has_exposure else data

    def _settle_objective(self, data: TrainingSet, context: FitContext) -> TrainingSet:
        """Choose the objective of a library fit, and return the rows as the learner takes them."""
        self._chosen_objective, reason = self._choose_objective(data, context)
        self._chosen_objective.check_targets(data.targets)
        self.objective_ = self._chosen_objective.model_dump() | {"reason": reason}
        return data.as_rates().with_mean_weight_one() if self._has_exposure else data


def is_unequal_mapping(by_label: object, n_classes: int) -> bool:
    """Whether `by_label` is a mapping whose factors differ. An omitted class has the factor 1."""
    if not isinstance(by_label, dict):
        return False
    omitted = [1] if len(by_label) < n_classes else []
    return len({*by_label.values(), *omitted}) > 1


def balancing_factors(class_totals: Floats) -> Floats:
    """Class factors that equalise the totals of the classes present, and keep the grand total."""
    present = class_totals > 0
    factors = np.ones(len(class_totals))
    factors[present] = class_totals.sum() / (present.sum() * class_totals[present])
    return factors
