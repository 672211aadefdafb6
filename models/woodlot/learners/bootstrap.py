"""Row sampling for ensemble members, and out-of-bag scoring.

A sample is a vector of weights over the whole training set, in which a row that was not drawn has
weight zero. No rows are copied, so all members share one binned table.
"""

import time

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import Classifier, Learner
from woodlot.parameters import resolve_count

_WITHHELD_FRACTION = 0.1
"""The fraction of rows that each weighted bootstrap sample excludes at random."""
_FITTING_TIME_FRACTION = 2 / 3
"""Out-of-bag scoring takes up to half as long as fitting the members."""


def member_weights(
    weights: Floats,
    class_factors: Floats,
    max_samples: float | None,
    rng: np.random.Generator,
    *,
    replace: bool,
) -> Floats:
    """Draw one member's sample. `weights` must already include `class_factors`.

    A fully grown tree has pure leaves whatever the weights, so a class weight has an effect only if
    it changes how many rows of the class are in the sample. A bootstrap therefore draws in
    proportion to weight, as in scikit-learn, and any other sample drops rows of the lighter
    classes. A `max_samples` of None means all rows.
    """
    if replace:
        return _weighted_bootstrap(weights, max_samples or 1.0, rng)
    if max_samples is not None:
        weights = subsample_weights(weights, max_samples, rng, replace=False)
    return _drop_rows_by_class_weight(weights, class_factors, rng)


def subsample_weights(
    weights: Floats, max_samples: float, rng: np.random.Generator, *, replace: bool
) -> Floats:
    """Draw uniformly among rows of positive weight, and multiply each weight by its count.

    `max_samples` is the number of draws, or a fraction of the rows of positive weight.
    """
    has_weight = weights > 0
    n_rows = int(np.count_nonzero(has_weight))
    size = resolve_count(max_samples, n_rows)
    indices = rng.integers(n_rows, size=size) if replace else rng.permutation(n_rows)[:size]
    counts = np.bincount(indices, minlength=n_rows)
    if n_rows == len(weights):
        return weights * counts
    drawn = weights.copy()
    drawn[has_weight] *= counts
    return drawn


def draw_by_weight(weights: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draw `size` rows with replacement in proportion to weight, keeping the total weight."""
    cumulative = np.cumsum(weights)
    # Sorted queries keep the binary searches in the CPU cache.
    indices = np.searchsorted(cumulative, np.sort(1 - rng.random(size)) * cumulative[-1])
    drawn: Floats = np.bincount(indices, minlength=len(weights)) * (cumulative[-1] / size)
    return drawn


def _weighted_bootstrap(weights: Floats, max_samples: float, rng: np.random.Generator) -> Floats:
    """A bootstrap sample, drawn in proportion to weight unless all positive weights are equal."""
    has_weight = weights > 0
    if np.array_equal(has_weight, weights == weights.max()):
        return subsample_weights(weights, max_samples, rng, replace=True)
    rows = np.flatnonzero(has_weight)
    # Without this, a heavy row would be in every sample and never get an out-of-bag score.
    eligible = weights.copy()
    eligible[rng.choice(rows, int(_WITHHELD_FRACTION * len(rows)), replace=False)] = 0.0
    size = resolve_count(max_samples, len(rows))
    total = weights.sum() * size / len(rows)
    drawn: Floats = draw_by_weight(eligible / eligible.sum(), size, rng) * total
    return drawn


def _drop_rows_by_class_weight(
    weights: Floats, factors: Floats, rng: np.random.Generator
) -> Floats:
    """Drop rows so that each class keeps as many distinct ones as in a weighted bootstrap.

    The keep probabilities are scaled so that the heaviest class keeps all its rows. A kept row's
    weight is divided by its probability, which preserves the expected class totals.
    """
    has_weight = weights > 0
    present_factors = factors[has_weight]
    if present_factors.min() == present_factors.max():
        return weights
    probabilities = -np.expm1(-factors / present_factors.mean())
    probabilities /= probabilities[has_weight].max()
    is_kept = rng.random(len(weights)) < probabilities
    kept: Floats = np.divide(weights, probabilities, out=np.zeros(len(weights)), where=is_kept)
    return kept


class OutOfBag:
    """Averages, for each row, the outputs of the members that did not draw it.

    Add the members in index order, so that the sums do not depend on thread scheduling.
    """

    def __init__(self, data: TrainingSet) -> None:
        self._data = data
        self._sums = np.zeros((data.n_rows, max(1, data.n_classes)))
        self._counts = np.zeros(data.n_rows)

    @staticmethod
    def rows_left_out(member_weights: Floats) -> Integers:
        return np.flatnonzero(member_weights == 0)

    def add(self, rows: Integers, outputs: Floats) -> None:
        """Add one member's outputs for its out-of-bag rows, which must be distinct."""
        self._sums[rows] += outputs
        self._counts[rows] += 1

    def record_on(self, learner: Learner, context: FitContext) -> None:
        """Set the learner's `oob_score_`, and `oob_decision_function_` or `oob_prediction_`.

        A row that every member drew gets NaN outputs, and is left out of the score.
        """
        data, is_scored = self._data, self._counts > 0
        outputs = self._sums / np.where(is_scored, self._counts, np.nan)[:, None]
        if not is_scored.all():
            context.warn(
                "rows_never_out_of_bag",
                "some rows were drawn for every member, so the out-of-bag score leaves them out; "
                "raise n_estimators or lower max_samples",
            )
        if data.n_classes:
            learner.oob_decision_function_ = outputs
        else:
            learner.oob_prediction_ = outputs[:, 0]
        learner.oob_score_ = self._score(outputs, np.flatnonzero(is_scored & (data.weights > 0)))

    def _score(self, outputs: Floats, rows: Integers) -> float:
        """Accuracy or R², weighted by the sample weights but not by class weights."""
        if len(rows) == 0:
            return float("nan")
        targets, weights = self._data.targets[rows], self._data.weights[rows]
        if self._data.n_classes:
            return float(np.average(outputs[rows].argmax(axis=1) == targets, weights=weights))
        error = np.average((targets - outputs[rows, 0]) ** 2, weights=weights)
        mean = np.average(targets, weights=weights)
        variance = np.average((targets - mean) ** 2, weights=weights)
        return float(1 - error / variance) if variance else float(error == 0)


def reserve_time_for_oob(context: FitContext) -> FitContext:
    """A context for fitting members, whose deadline leaves time for out-of-bag scoring."""
    now = time.monotonic()
    deadline = min(context.deadline, now + _FITTING_TIME_FRACTION * context.seconds_left)
    return context.with_deadlines(deadline, context.hard_deadline)


def out_of_bag_outputs(learner: Learner) -> Floats:
    """The out-of-bag outputs of the learner's latest fit, as rows by outputs."""
    if isinstance(learner, Classifier):
        return np.asarray(learner.oob_decision_function_)
    return np.asarray(learner.oob_prediction_[:, None])
