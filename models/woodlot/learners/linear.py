"""The linear baseline: logistic, ridge or lasso regression, fitted by scikit-learn.

Each feature owns a run of terms: one for a gap, then its slope or one for each category. A row
touches exactly one term of each feature, so thousands of categories cost no more than a number.
"""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from woodlot.base.arrays import Array, Floats, Integers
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
_FEWEST_ITERATIONS = 3
_CELLS_IN_FIRST_RUN = 2**25
_WORTH_ANOTHER_RUN = 1.5
_DEFAULT_LASSO_ALPHA = 0.01
_IMPOSSIBLE = -1e300
"""The raw score of a class that had no rows."""


@dataclass(frozen=True, eq=False)
class LinearModel(AdditivePredictor, kind="linear"):
    """link(intercepts + the row's terms times their coefficients).

    An unseen category, or a gap where training had none, counts as the training rows' average.
    """

    category_counts: Integers
    centres: Floats
    scales: Floats
    coefficients: Floats
    """Terms by outputs."""
    intercepts: Floats
    spreads: Floats
    """How much each feature's contribution varied over the training rows."""
    link: Literal["identity", "softmax"]

    shap_method = "linear"

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        scores = np.empty((len(values), len(self.intercepts)))

        def score(rows: slice) -> None:
            # Unlike BLAS, a sparse product adds up a row in one order, whatever its batch.
            scores[rows] = self.terms(values[rows]) @ self.coefficients + self.intercepts

        run_all(score, spans(len(values), 1 + BLOCK_CELLS // values.shape[1]), n_threads)
        return LINKS[self.link].inverse(scores)

    def terms(self, values: Array) -> Any:
        return _terms(values, self.category_counts, self.centres, self.scales)

    def importances(self, n_features: int) -> Floats:
        return normalised(self.spreads)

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
        indices = offsets.astype(np.int64) + term_starts(self.category_counts)[:-1]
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
        require_finite(self.coefficients, term_starts(category_counts)[-1], n_outputs)
        require_finite(self.intercepts, n_outputs)
        require_finite(self.spreads, len(category_counts))
        require((self.spreads >= 0).all(), "an importance is negative")
        require((self.link == "softmax") == (n_outputs > 1), "the link does not fit the task")


class _Linear(Learner):
    penalty: Annotated[
        Literal["l2", "l1"],
        about("On standardised coefficients: 'l2' (ridge), or 'l1' (lasso), which zeroes some."),
    ] = "l2"

    def _learn(self, data: TrainingSet, context: FitContext) -> LinearModel:
        if not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        values, counts = data.features.values, data.features.category_counts.astype(np.int64)
        centres, scales = scaling.centres_and_scales(values, data.weights)
        terms = _terms(values, counts, centres, scales)
        used = np.flatnonzero(np.bincount(terms.indices))
        design = terms[:, used]
        if 2 * len(counts) >= len(used):
            design = design.toarray()
        coefficients = np.zeros((terms.shape[1], max(1, data.n_classes)))
        coefficients[used], intercepts = self._solve(design, data, context)

        # Centring each feature's contribution makes a term of zero stand for the average row.
        spreads, starts = np.zeros(len(counts)), term_starts(counts)
        touched, amounts = terms.indices.reshape(values.shape), terms.data.reshape(values.shape)
        for feature, count in enumerate(counts):
            parts = coefficients[touched[:, feature]] * amounts[:, feature, None]
            mean = np.average(parts, axis=0, weights=data.weights)
            spreads[feature] = np.average(np.abs(parts - mean).sum(axis=1), weights=data.weights)
            if count:
                coefficients[used[(used >= starts[feature]) & (used < starts[feature + 1])]] -= mean
                intercepts += mean
        context.report_progress(1)
        link: Literal["identity", "softmax"] = "softmax" if data.n_classes else "identity"
        return LinearModel(counts, centres, scales, coefficients, intercepts, spreads, link)

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        """The coefficients of the design's columns for each output, and the intercepts."""
        raise NotImplementedError


class LinearClassifier(Classifier, _Linear):
    """Logistic regression that scales numbers, and takes gaps and categories as they are."""

    C: Annotated[Positive, about("The inverse of the penalty's strength.")] = 1.0
    class_weight: ClassWeight = None

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        present = np.flatnonzero(data.class_totals())
        coefficients = np.zeros((design.shape[1], data.n_classes))
        intercepts = np.full(data.n_classes, _IMPOSSIBLE)
        intercepts[present] = 0
        if len(present) > 1:
            from sklearn.linear_model import LogisticRegression  # Serving never needs it.

            # SAGA's step size assumes weights of at most 1. This is the same objective.
            heaviest = data.weights.max()
            solver = LogisticRegression(C=self.C * heaviest, tol=1e-6)
            if self.penalty == "l1":
                solver.set_params(l1_ratio=1, solver="saga", tol=1e-5, random_state=0)
            _run(solver, design, data.targets, data.weights / heaviest, context)
            scored = present[-len(solver.coef_) :]
            coefficients[:, scored], intercepts[scored] = solver.coef_.T, solver.intercept_
            if self.penalty == "l1":
                intercepts[present] = _settled(design, coefficients, intercepts, data)[present]
        return coefficients, intercepts


class LinearRegressor(Regressor, _Linear):
    """Ridge or lasso regression that scales numbers, and takes gaps and categories as they are."""

    alpha: Annotated[
        Positive | None,
        about(
            "The penalty's strength, as in scikit-learn's Ridge and Lasso. Null is 1 for 'l2', "
            "and a hundredth of the target's standard deviation for 'l1'."
        ),
    ] = None

    def _solve(self, design: Any, data: TrainingSet, context: FitContext) -> tuple[Floats, Floats]:
        from sklearn.linear_model import Lasso, Ridge

        centre, scale = scaling.centres_and_scales(data.targets[:, None], data.weights)
        if self.penalty == "l2":
            solver = Ridge(self.alpha or 1.0, solver="lsqr", tol=1e-12)
        else:
            solver = Lasso(self.alpha / scale[0] if self.alpha else _DEFAULT_LASSO_ALPHA, tol=1e-6)
        targets = scaling.standardised(data.targets, centre, scale)
        _run(solver, design, targets, data.weights, context)
        return solver.coef_.reshape(-1, 1) * scale, centre + solver.intercept_ * scale


def _run(solver: Any, design: Any, targets: Array, weights: Floats, context: FitContext) -> None:
    """A solver cannot be interrupted, so a short run shows how many iterations there is time for.

    Each run starts afresh. One that converges is therefore the same as one without a limit.
    """
    n_iterations = _MAX_ITERATIONS
    if context.seconds_left < math.inf:
        n_iterations = min(
            max(_CELLS_IN_FIRST_RUN // design.size, _FEWEST_ITERATIONS), n_iterations
        )
    while True:
        started = time.monotonic()
        if _converges(solver, n_iterations, design, targets, weights):
            return
        if n_iterations == _MAX_ITERATIONS:
            message = "the linear model stopped short of its best fit"
            context.warn("not_converged", f"{message}; a stronger penalty settles sooner")
            return
        affordable = n_iterations * context.seconds_left / (time.monotonic() - started + 1e-6)
        if affordable < min(_WORTH_ANOTHER_RUN * n_iterations, _MAX_ITERATIONS):
            context.warn_time_limit("a linear model stopped short of its best fit")
            return
        n_iterations = int(min(affordable, _MAX_ITERATIONS))


def _converges(
    solver: Any, n_iterations: int, design: Any, targets: Array, weights: Floats
) -> bool:
    with serial_libraries(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        solver.set_params(max_iter=n_iterations).fit(design, targets, weights)
    return bool(np.max(solver.n_iter_) < n_iterations)


def _settled(design: Any, coefficients: Floats, intercepts: Floats, data: TrainingSet) -> Floats:
    """The intercepts at which each class's probabilities add up to its weight.

    SAGA stops when the coefficients stop moving, which is at once if the penalty zeroes them all.
    """
    scores, totals = csr_array(design) @ coefficients, data.class_totals()
    for _ in range(_MAX_ITERATIONS):
        expected = (SOFTMAX.inverse(scores + intercepts) * data.weights[:, None]).sum(axis=0)
        steps = np.log(np.divide(totals, expected, np.ones_like(totals), where=expected > 0))
        intercepts = intercepts + steps
        if np.abs(steps).max() < 1e-5:
            break
    return intercepts


def term_starts(category_counts: Integers) -> Integers:
    return np.append(0, np.cumsum(1 + np.maximum(category_counts, 1)))


def _terms(values: Array, category_counts: Integers, centres: Floats, scales: Floats) -> Any:
    """Rows by terms, with one stored entry for each row and feature."""
    starts, is_gap, is_categorical = (
        term_starts(category_counts),
        np.isnan(values),
        category_counts > 0,
    )
    is_known = is_categorical & (values >= 0) & (values < category_counts)
    index = np.int32 if max(values.size, starts[-1]) < 2**31 else np.int64
    touched = np.where(is_known, values, 0).astype(index) + starts[:-1].astype(index) + ~is_gap
    amounts = np.where(is_categorical, is_known, scaling.standardised(values, centres, scales))
    amounts[is_gap] = 1
    row_starts = np.arange(0, values.size + 1, values.shape[1], dtype=index)
    return csr_array((amounts.ravel(), touched.ravel(), row_starts), (len(values), starts[-1]))
