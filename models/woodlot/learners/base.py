"""The base of every learner. A subclass declares its parameters and supplies `_learn`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    emit_warnings,
)
from woodlot.estimator import Estimator, encode_features, encode_training_set
from woodlot.objectives import Objective, default_objective
from woodlot.parameters import NonNegative, about
from woodlot.predictor import Predictor
from woodlot.runtime.threads import thread_count
from woodlot.schema import Label, default_positive_index, find_label

if TYPE_CHECKING:
    from woodlot.learners.boosting.tuning import Tuning

ClassWeight = Annotated[
    Literal["balanced"] | dict[Any, NonNegative] | None,
    about("A weight for each label, or 'balanced' to give every class the same total weight."),
]

NOMINAL_TREE_COUNT = 1000
"""What `_count_trees` returns for a learner that chooses its own size.

It may grow many more, which only the time limit bounds. Counting its maximum would reject every
table with many classes.
"""

_HEAVIEST_ROW = 1e120  # The square of a sum of weights must not overflow.


class Learner(Estimator):
    """Makes a `Predictor` from a `TrainingSet`, and wraps that as scikit-learn's `fit`."""

    _rebalances_itself: ClassVar[bool] = False
    """True where `_learn` applies resampling and class weights itself, as after a split."""
    _accepts_sparse: ClassVar[bool] = False
    """True where `_learn` takes a sparse table as it is. For others it is filled in."""
    _adds_rounds: ClassVar[bool] = False
    """True if the first n trees are the model after fewer rounds, which gives a learning curve."""
    _has_tree_per_class: ClassVar[bool] = False
    """True if, with more than two classes, each round grows one tree per class."""
    _has_oob_score: ClassVar[bool] = False
    """True if the learner has an `oob_score` parameter, and so supports out-of-bag validation."""
    _can_stream: ClassVar[bool] = False
    """True if `_learn` accepts rows that are streamed from disk or spread over a cluster."""

    # Set by a fit. An annotation would make these parameters, so they are typed with `cast`.
    _n_members = cast("int | None", None)
    """How many members a forest or bagging fitted within the time limit."""
    _tuning = cast("Tuning | None", None)
    """What a learner that tunes itself chose."""

    def _fit_encoded(self, data: TrainingSet, context: FitContext) -> Predictor:
        """Every fit comes through here: the library's, the service's and a member's."""
        self._check_parameters()
        self._check_data(data)
        self._warn_of_unused_parameters(context)
        if not self._rebalances_itself:
            data = self._rebalanced(data)
        return self._learn(data, self._nested_context(context))

    def _check_data(self, data: TrainingSet) -> None:
        """Raise an `InputError` for parameters that do not suit these rows."""
        with np.errstate(over="ignore"):
            heaviest = self._class_weighted(data).weights.max()
        if heaviest == 0:
            raise InputError("invalid_parameter", "class_weight leaves no row with any weight")
        if not heaviest <= _HEAVIEST_ROW:
            message = f"row and class weights together reach {heaviest:g}; scale them down"
            raise InputError("invalid_parameter", f"{message} to at most {_HEAVIEST_ROW:g}")

    def _prior_shift(self, data: TrainingSet) -> Floats:
        """The factor by which this learner and its members overstate each class on purpose."""
        totals = data.class_totals()
        weighted = self._class_weighted(data).class_totals()
        factors: Floats = np.divide(weighted, totals, out=np.ones(len(totals)), where=totals > 0)
        return factors

    def _has_class_costs(self, n_classes: int) -> bool:
        """Whether the user gave this learner, or one nested in it, unequal costs for the classes.

        "balanced" and resampling are not costs. `n_classes` shows whether a mapping omits a class.
        """
        return any(each._has_own_class_costs(n_classes) for each in self._self_and_nested())

    def _has_own_class_costs(self, n_classes: int) -> bool:
        return is_unequal_mapping(self._class_weight, n_classes)

    def _objective(self, data: TrainingSet) -> Objective:
        """The loss that a booster minimises. Its `metric` is that of the learning curve."""
        return default_objective(data.n_classes)

    def _tunes_itself(self) -> bool:
        """Whether it is boosting that chooses its own rounds, and then keeps them in `_tuning`."""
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
        """Those whose values would mean something else if the other class were positive."""
        return []

    def _self_and_nested(self) -> list["Learner"]:
        """This learner, then the learners in its parameters at any depth."""
        return [self, *(each for each in self.get_params().values() if isinstance(each, Learner))]

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        """The algorithm itself. Parameters and rows are checked already."""
        raise NotImplementedError

    def _rebalanced(self, data: TrainingSet) -> TrainingSet:
        """The rows after the treatments for imbalance: resampling, then class weights."""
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
        """What `class_weight` multiplies each row's weight by."""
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on an array or a data frame, whose gaps and categories need no preparation."""
        self._check_parameters()
        # Should this fit fail, the last one's trees must not be run on these rows' columns.
        self.__dict__.pop("_predictor", None)
        self._target_name = getattr(y, "name", None)
        classify = isinstance(self, Classifier)
        data = encode_training_set(self, X, y, sample_weight, classify=classify)
        if isinstance(self, Classifier):
            self._positive_index = self._choose_positive_index(data)
            data = replace(data, positive_index=self._positive_index)
        context = self._root_context()
        self._predictor = self._fit_encoded(data, context)
        emit_warnings(context.warnings)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's share in the fit."""
        check_is_fitted(self, "_predictor")
        if self._schema is None:
            return self._predictor.importances(self.n_features_in_)
        columns = self._schema.feature_columns
        return np.bincount(columns, self._predictor.importances(len(columns))).astype(np.float64)

    def _feature_values(self, X: Any) -> Any:
        check_is_fitted(self, "_predictor")
        return encode_features(self, X).values

    def _outputs(self, X: Any) -> Floats:
        values = self._feature_values(X)
        return self._predictor.predict(values, thread_count(self.n_jobs))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, Learner):  # type: ignore[misc]
    positive_class: Annotated[
        Label | None,
        about("The label of two that constraints, weights and a saved model's scores are about."),
    ] = None

    def _choose_positive_index(self, data: TrainingSet) -> int:
        """For the library. One class is positive for this learner and all that are nested in it."""
        learners = [each for each in self._self_and_nested() if isinstance(each, Classifier)]
        given = [each.positive_class for each in learners if each.positive_class is not None]
        if given and data.n_classes > 2:
            message = f"positive_class is for two classes, but y has {data.n_classes}; leave it out"
            raise InputError("invalid_parameter", message)
        if data.n_classes != 2:
            return 1
        indices = {find_label(data.classes, label) for label in given}
        if len(indices) > 1:
            message = (
                "positive_class differs between nested estimators; set it on the outermost only"
            )
            raise InputError("invalid_parameter", message)
        if indices:
            return indices.pop()
        names = [name for each in learners for name in each._parameters_about_positive_class()]
        if names and default_positive_index(data.classes, data.class_sizes().tolist()) == 0:
            first, last = data.classes
            raise InputError(
                "invalid_parameter",
                f"{names[0]} is about the positive class, which scikit-learn takes to be {last!r} "
                f"and Woodlot's service {first!r}; set positive_class={first!r} or "
                f"positive_class={last!r}",
            )
        return 1

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability for each of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        """Each row's most probable label."""
        most_probable = self._outputs(X).argmax(axis=1)
        labels: Array = self.classes_[most_probable]
        return labels


class Regressor(RegressorMixin, Learner):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self._outputs(X)[:, 0]


def is_unequal_mapping(by_label: object, n_classes: int) -> bool:
    """Whether this maps labels to factors that differ. An omitted class has the factor 1."""
    if not isinstance(by_label, dict):
        return False
    omitted = [1] if len(by_label) < n_classes else []
    return len({*by_label.values(), *omitted}) > 1


def balancing_factors(class_totals: Floats) -> Floats:
    """The factors that give each class that has rows the same total, and keep the overall one."""
    present = class_totals > 0
    factors = np.ones(len(class_totals))
    factors[present] = class_totals.sum() / (present.sum() * class_totals[present])
    return factors
