"""The linear baseline: logistic, ridge or lasso regression, solved by scikit-learn.

The design matrix is sparse, and its columns are called terms. Each feature owns consecutive terms:
a missing indicator, and then either its standardised value or one indicator per category. A row has
exactly one stored term per feature, so a feature with thousands of categories costs no more than a
numeric one.
"""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from woodlot.base.arrays import Array, Bools, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.onnx_graph import Tensor
from woodlot.learners.base import Classifier, ClassWeight, Learner, Regressor
from woodlot.objectives.links import LINKS, SOFTMAX
from woodlot.parameters import Positive, about
from woodlot.predictor import (
    BLOCK_CELLS,
    AdditivePredictor,
    ShapValues,
    normalised,
    require,
    require_finite,
)
from woodlot.runtime.threads import run_all, serial_libraries, spans
from woodlot.transforms import scaling

_MAX_ITERATIONS = 2000
_MIN_ITERATIONS = 3
_CELLS_IN_FIRST_RUN = 2**25
_MIN_RERUN_GROWTH = 1.5
"""The solver is restarted only if there is time for this many times more iterations."""
_DEFAULT_LASSO_ALPHA = 0.01
_ABSENT_CLASS_SCORE = -1e300
"""The raw score of a class that had no training rows."""


@dataclass(frozen=True, eq=False)
class LinearModel(AdditivePredictor, kind="linear"):
    """link(intercepts + terms @ coefficients).

    An unseen category, or a missing value in a feature that had none in training, contributes the
    same as the average training row.
    """

    category_counts: Integers
    centres: Floats
    scales: Floats
    coefficients: Floats
    """Terms by outputs."""
    intercepts: Floats
    spreads: Floats
    """The mean absolute deviation of each feature's contribution in training: its importance."""
    link: Literal["identity", "softmax"]

    shap_method = "linear"

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        scores = np.empty((len(values), len(self.intercepts)))

        def score(rows: slice) -> None:
            # A sparse product sums a row in the same order for any batch size. BLAS does not.
            scores[rows] = self.terms(values[rows]) @ self.coefficients + self.intercepts

        run_all(score, spans(len(values), 1 + BLOCK_CELLS // values.shape[1]), n_threads)
        return LINKS[self.link].inverse(scores)

    def terms(self, values: Array) -> Any:
        """The sparse design matrix of these rows."""
        return _design_matrix(values, self.category_counts, self.centres, self.scales)

    def importances(self, n_features: int) -> Floats:
        return normalised(self.spreads)

    def used_features(self) -> Bools:
        """Whether each feature has a coefficient that is not zero."""
        starts = _term_starts(self.category_counts)[:-1]
        return np.logical_or.reduceat(self.coefficients.any(axis=1), starts)

    def shap_values(
        self, values: Array, features: Integers, score_weights: Floats, n_threads: int
    ) -> tuple[ShapValues, Integers]:
        # Terms are centred, so the intercept is the score of the average row.
        terms = self.terms(values)
        slopes = (self.coefficients * score_weights).sum(axis=1)
        contributions = (terms.data * slopes[terms.indices]).reshape(values.shape)
        baseline = float((self.intercepts * score_weights).sum())
        return ShapValues(baseline, contributions, terms @ slopes + baseline), features

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        is_missing, is_categorical = features.isnan(), self.category_counts > 0
        is_known = (features >= 0.0).apply("And", is_categorical)
        offsets = is_missing.choose(0.0, is_known.choose(features, 0.0) + 1.0)
        indices = offsets.astype(np.int64) + _term_starts(self.category_counts)[:-1]
        scaled = scaling.standardised_to_onnx(features, self.centres, self.scales)
        present = features.graph.apply("Where", is_categorical, is_known.astype(np.float64), scaled)
        terms = is_missing.choose(1.0, present).reshape_rows(-1, 1)
        products = terms * indices.look_up(self.coefficients)
        features.graph.note_cells_per_row(len(is_categorical) * len(self.intercepts))
        return LINKS[self.link].inverse_to_onnx(products.sum_in_order() + self.intercepts)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(
            self.category_counts.dtype == np.int64
            and np.array_equal(self.category_counts, category_counts),
            "a linear model does not fit its features",
        )
        scaling.check_scaling(self.centres, self.scales, len(category_counts))
        require_finite(self.coefficients, _term_starts(category_counts)[-1], n_outputs)
        require_finite(self.intercepts, n_outputs)
        require_finite(self.spreads, len(category_counts))
        require((self.spreads >= 0).all(), "an importance is negative")
        require((self.link == "softmax") == (n_outputs > 1), "the link does not fit the task")


class _Linear(Learner):
    """Builds the design matrix and the predictor. A subclass supplies the solver."""

    penalty: Annotated[
        Literal["l2", "l1"],
        about(
            "The penalty on standardised coefficients: 'l2' (ridge), or 'l1' (lasso), which sets "
            "some to zero."
        ),
    ] = "l2"

    def _learn(self, data: TrainingSet, context: FitContext) -> LinearModel:
        if not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        values, counts = data.features.values, data.features.category_counts.astype(np.int64)
        centres, scales = scaling.fit_standardisation(values, data.weights)
        terms = _design_matrix(values, counts, centres, scales)
        used = np.flatnonzero(np.bincount(terms.indices))
        design = terms[:, used]
        if 2 * len(counts) >= len(used):  # At least half of the entries are stored anyway.
            design = design.toarray()
        coefficients = np.zeros((terms.shape[1], max(1, data.n_classes)))
        coefficients[used], intercepts = self._solve(design, data, context)

        # Centre each feature's contribution, so that an all-zero term means "the average row".
        spreads, starts = np.zeros(len(counts)), _term_starts(counts)
        indices, term_values = terms.indices.reshape(values.shape), terms.data.reshape(values.shape)
        for feature, count in enumerate(counts):
            contributions = coefficients[indices[:, feature]] * term_values[:, feature, None]
            mean = np.average(contributions, axis=0, weights=data.weights)
            spreads[feature] = np.average(
                np.abs(contributions - mean).sum(axis=1), weights=data.weights
            )
            if count:
                coefficients[used[(used >= starts[feature]) & (used < starts[feature + 1])]] -= mean
                intercepts += mean
        context.report_progress(1)
        link: Literal["identity", "softmax"] = "softmax" if data.n_classes else "identity"
        return LinearModel(counts, centres, scales, coefficients, intercepts, spreads, link)

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        """The coefficients (columns of `design` by outputs) and the intercepts."""
        raise NotImplementedError


class LinearClassifier(Classifier, _Linear):
    """Logistic regression that standardises numbers and handles missing values and categories."""

    C: Annotated[Positive, about("The inverse of the penalty's strength.")] = 1.0
    class_weight: ClassWeight = None

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        present = np.flatnonzero(data.class_totals())
        coefficients = np.zeros((design.shape[1], data.n_classes))
        intercepts = np.full(data.n_classes, _ABSENT_CLASS_SCORE)
        intercepts[present] = 0
        if len(present) > 1:
            from sklearn.linear_model import LogisticRegression  # Imported late for a faster start.

            # SAGA's step size assumes weights of at most 1. Scaling C up to match leaves the
            # objective unchanged.
            max_weight = data.weights.max()
            solver = LogisticRegression(C=self.C * max_weight, tol=1e-6)
            if self.penalty == "l1":
                solver.set_params(l1_ratio=1, solver="saga", tol=1e-5, random_state=0)
            _fit_within_time(solver, design, data.targets, data.weights / max_weight, context)
            scored = present[-len(solver.coef_) :]
            coefficients[:, scored], intercepts[scored] = solver.coef_.T, solver.intercept_
            if self.penalty == "l1":
                intercepts[present] = _refit_intercepts(design, coefficients, intercepts, data)[
                    present
                ]
        return coefficients, intercepts


class LinearRegressor(Regressor, _Linear):
    """Ridge or lasso regression, with the same preprocessing as `LinearClassifier`."""

    alpha: Annotated[
        Positive | None,
        about(
            "The penalty's strength, as in scikit-learn's Ridge and Lasso. Null is 1 for 'l2', "
            "and a hundredth of the target's standard deviation for 'l1'."
        ),
    ] = None

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        from sklearn.linear_model import Lasso, Ridge

        centre, scale = scaling.fit_standardisation(data.targets[:, None], data.weights)
        if self.penalty == "l2":
            solver = Ridge(self.alpha or 1.0, solver="lsqr", tol=1e-12)
        else:
            solver = Lasso(self.alpha / scale[0] if self.alpha else _DEFAULT_LASSO_ALPHA, tol=1e-6)
        targets = scaling.standardised(data.targets, centre, scale)
        _fit_within_time(solver, design, targets, data.weights, context)
        return solver.coef_.reshape(-1, 1) * scale, centre + solver.intercept_ * scale


def _fit_within_time(
    solver: Any, design: Any, targets: Array, weights: Floats, context: FitContext
) -> None:
    """Fit `solver` with as many iterations as the time limit allows.

    A scikit-learn solver cannot be interrupted, so a short first run measures its speed. Every run
    starts from scratch, so a run that converges gives the same model as one with no time limit.
    """
    n_iterations = _MAX_ITERATIONS
    if context.seconds_left < math.inf:
        n_iterations = min(max(_CELLS_IN_FIRST_RUN // design.size, _MIN_ITERATIONS), n_iterations)
    while True:
        started = time.monotonic()
        if _converges(solver, n_iterations, design, targets, weights):
            return
        if n_iterations == _MAX_ITERATIONS:
            message = "the linear model stopped short of its best fit"
            context.warn("not_converged", f"{message}; a stronger penalty settles sooner")
            return
        affordable = n_iterations * context.seconds_left / (time.monotonic() - started + 1e-6)
        if affordable < min(_MIN_RERUN_GROWTH * n_iterations, _MAX_ITERATIONS):
            context.warn_time_limit("a linear model stopped short of its best fit")
            return
        n_iterations = int(min(affordable, _MAX_ITERATIONS))


def _converges(
    solver: Any, n_iterations: int, design: Any, targets: Array, weights: Floats
) -> bool:
    """Fit `solver` for at most `n_iterations`, and return whether it converged."""
    with serial_libraries(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        solver.set_params(max_iter=n_iterations).fit(design, targets, weights)
    return bool(np.max(solver.n_iter_) < n_iterations)


def _refit_intercepts(
    design: Any, coefficients: Floats, intercepts: Floats, data: TrainingSet
) -> Floats:
    """The intercepts at which each class's predicted probabilities sum to its total weight.

    SAGA stops when the coefficients stop changing. If the penalty zeroes them all, that happens
    before the intercepts have converged.
    """
    scores, totals = csr_array(design) @ coefficients, data.class_totals()
    for _ in range(_MAX_ITERATIONS):
        expected = (SOFTMAX.inverse(scores + intercepts) * data.weights[:, None]).sum(axis=0)
        steps = np.log(np.divide(totals, expected, np.ones_like(totals), where=expected > 0))
        intercepts = intercepts + steps
        if np.abs(steps).max() < 1e-5:
            break
    return intercepts


def _term_starts(category_counts: Integers) -> Integers:
    """The index of each feature's first term, followed by the total number of terms."""
    return np.append(0, np.cumsum(1 + np.maximum(category_counts, 1)))


def _design_matrix(
    values: Array, category_counts: Integers, centres: Floats, scales: Floats
) -> Any:
    """A CSR matrix of rows by terms, with one stored entry per row and feature."""
    starts = _term_starts(category_counts)
    is_missing, is_categorical = np.isnan(values), category_counts > 0
    is_known = is_categorical & (values >= 0) & (values < category_counts)
    index_type = np.int32 if max(values.size, starts[-1]) < 2**31 else np.int64
    indices = (
        np.where(is_known, values, 0).astype(index_type)
        + starts[:-1].astype(index_type)
        + ~is_missing
    )
    term_values = np.where(is_categorical, is_known, scaling.standardised(values, centres, scales))
    term_values[is_missing] = 1
    row_starts = np.arange(0, values.size + 1, values.shape[1], dtype=index_type)
    return csr_array((term_values.ravel(), indices.ravel(), row_starts), (len(values), starts[-1]))
