"""Formulas that follow from the confusion matrix: accuracy, rates, F-scores and MCC.

A matrix holds sums of row weights, with actual classes as rows and predicted ones as columns. A
binary matrix is [[TN, FP], [FN, TP]]. A metric whose denominator is zero is NaN.

A plain rate gets Wilson's interval. Any other metric gets a delta-method interval around its value
on a smoothed matrix.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.formulas import EvaluationSet, Formula, cached_per_set
from woodlot.evaluation.intervals import (
    NORMAL_QUANTILE,
    UNDEFINED,
    Estimate,
    FoldMean,
    student_quantile,
    sum_of_squares,
    wilson,
)
from woodlot.evaluation.scores import Interval

TN, FP, FN, TP = np.eye(4)
"""Masks that each select one cell of a flattened binary matrix."""

_TrialMasks: TypeAlias = tuple[Floats, Floats]


def confusion_matrix(
    actual: Integers, predicted: Integers, weights: Floats, n_classes: int
) -> Floats:
    cells = actual.astype(np.intp) * n_classes + predicted
    counts = np.bincount(cells, weights, minlength=n_classes**2)
    return counts.astype(np.float64, copy=False).reshape(n_classes, n_classes)


@dataclass(frozen=True, eq=False)
class ConfusionCounts:
    """A confusion matrix, with the beta that F-beta is to use on it."""

    matrix: Floats
    beta: float = 1.0

    @cached_property
    def support(self) -> Floats:
        """The weight of each actual class."""
        return np.asarray(self.matrix.sum(axis=1))

    @cached_property
    def one_vs_rest(self) -> list[tuple[float, float, float]]:
        """TP, FP and FN of each class that occurs or is predicted."""
        matrix, cells = self.matrix, []
        for index in np.flatnonzero(matrix.sum(axis=0) + self.support).tolist():
            # The cells are summed, not subtracted from totals, so that zero is exactly zero.
            rest = np.arange(len(matrix)) != index
            fp, fn = matrix[rest, index].sum(), matrix[index, rest].sum()
            cells.append((float(matrix[index, index]), float(fp), float(fn)))
        return cells

    @property
    def recalls(self) -> Floats:
        """The recall of each class that occurs."""
        occurs = self.support > 0
        return np.asarray(self.matrix.diagonal()[occurs] / self.support[occurs])


class ConfusionFormula(Formula):
    """A metric of the confusion matrix. A subclass supplies `of_counts` and `gradient`."""

    is_per_class = True
    lowest: ClassVar[float] = 0.0
    """The metric runs from this value to 1."""

    @abstractmethod
    def of_counts(self, counts: ConfusionCounts) -> float: ...

    @abstractmethod
    def gradient(self, counts: ConfusionCounts) -> Floats:
        """The metric's derivative with respect to each cell, in the shape of the matrix."""

    def trial_masks(self, counts: ConfusionCounts) -> _TrialMasks | None:
        """If the metric is successes / (successes + failures), the masks of those two sums."""
        return None

    def value(self, data: EvaluationSet) -> float:
        return self.of_counts(_confusion_of(data).counts)

    def estimate(self, data: EvaluationSet) -> Estimate:
        confusion = _confusion_of(data)
        influence = confusion.influence(self.gradient(confusion.counts))
        return Estimate(self.of_counts(confusion.counts), influence)

    def interval(self, data: EvaluationSet) -> Interval:
        confusion, value = _confusion_of(data), self.value(data)
        if math.isnan(value) or data.units.count < 2:
            return UNDEFINED
        if masks := self.trial_masks(confusion.counts):
            return confusion.rate_interval(value, *masks)
        smoothed, (_, prior_squares) = confusion.smoothed(), confusion.prior
        gradient = self.gradient(smoothed).ravel()
        variance = confusion.variance(gradient) + prior_squares.ravel() @ gradient**2
        margin = student_quantile(data.units.count - 1) * math.sqrt(variance)
        return self.interval_around(self.of_counts(smoothed), margin, value)

    def interval_around(self, centre: float, margin: float, value: float) -> Interval:
        """An interval clipped to the metric's range, and then stretched to hold `value`."""
        return min(max(centre - margin, self.lowest), value), max(min(centre + margin, 1.0), value)

    @cached_property
    def within_folds(self) -> Formula:
        return _ConfusionWithinFolds(self)


class Accuracy(ConfusionFormula):
    def of_counts(self, counts: ConfusionCounts) -> float:
        return float(counts.matrix.trace() / counts.matrix.sum())

    def gradient(self, counts: ConfusionCounts) -> Floats:
        matrix, total = counts.matrix, counts.matrix.sum()
        return np.asarray((np.eye(len(matrix)) - matrix.trace() / total) / total)

    def trial_masks(self, counts: ConfusionCounts) -> _TrialMasks:
        diagonal = np.eye(len(counts.matrix)).ravel()
        return diagonal, 1 - diagonal


class BinaryRate(ConfusionFormula):
    """One cell of a binary matrix as a fraction of two: `BinaryRate(TN, FP)` is TN / (TN + FP)."""

    def __init__(self, successes: Floats, failures: Floats) -> None:
        self._successes, self._failures = successes, failures

    def of_counts(self, counts: ConfusionCounts) -> float:
        cells = counts.matrix.ravel()
        return _rate(float(cells @ self._successes), float(cells @ self._failures))

    def gradient(self, counts: ConfusionCounts) -> Floats:
        trials = self._successes + self._failures
        deviations = self._successes - self.of_counts(counts) * trials
        return _ratios(deviations, counts.matrix.ravel() @ trials).reshape(2, 2)

    def trial_masks(self, counts: ConfusionCounts) -> _TrialMasks:
        return self._successes, self._failures


class FScore(ConfusionFormula):
    """F-beta, by default with the report's own beta. Beta 0 gives precision, and infinity recall.

    For several classes it is the macro average over those that occur or are predicted. An undefined
    score counts as 0 in that average, so that a model gains nothing by ignoring a class.
    """

    def __init__(self, beta: float | None = None) -> None:
        self._beta = beta

    def of_counts(self, counts: ConfusionCounts) -> float:
        alpha = self._precision_weight(counts)

        def score(tp: float, fp: float, fn: float) -> float:
            return _rate(tp, alpha * fp + (1 - alpha) * fn)

        if len(counts.matrix) == 2:
            (_, fp), (fn, tp) = counts.matrix.tolist()
            return score(tp, fp, fn)
        return float(np.nan_to_num([score(*cells) for cells in counts.one_vs_rest]).mean())

    def gradient(self, counts: ConfusionCounts) -> Floats:
        is_seen = counts.support + counts.matrix.sum(axis=0) > 0
        weights = np.array([0.0, 1.0]) if len(counts.matrix) == 2 else is_seen / is_seen.sum()
        return _f_score_gradient(counts.matrix, self._precision_weight(counts), weights)

    def trial_masks(self, counts: ConfusionCounts) -> _TrialMasks | None:
        alpha = self._precision_weight(counts)
        return (TP, alpha * FP + (1 - alpha) * FN) if len(counts.matrix) == 2 else None

    def _precision_weight(self, counts: ConfusionCounts) -> float:
        beta = counts.beta if self._beta is None else self._beta
        return 1 / (1 + beta * beta)


class BalancedAccuracy(ConfusionFormula):
    def of_counts(self, counts: ConfusionCounts) -> float:
        return float(counts.recalls.mean())

    def gradient(self, counts: ConfusionCounts) -> Floats:
        weights = (counts.support > 0) / np.count_nonzero(counts.support)
        return _f_score_gradient(counts.matrix, 0.0, weights)


class GMean(ConfusionFormula):
    """The geometric mean of the classes' recalls. It is undefined if only one class occurs."""

    def of_counts(self, counts: ConfusionCounts) -> float:
        recalls = counts.recalls
        return float(np.prod(recalls ** (1 / len(recalls)))) if len(recalls) > 1 else math.nan

    def gradient(self, counts: ConfusionCounts) -> Floats:
        weights = (counts.support > 0) / np.count_nonzero(counts.support)
        weights *= self.of_counts(counts) * _ratios(counts.support, counts.matrix.diagonal())
        return _f_score_gradient(counts.matrix, 0.0, weights)


class MatthewsCorrelation(ConfusionFormula):
    """Gorodkin's form for any number of classes. By convention 0 if either side is constant."""

    lowest = -1.0

    def of_counts(self, counts: ConfusionCounts) -> float:
        joint = counts.matrix / counts.matrix.sum()
        actual, predicted = joint.sum(axis=1), joint.sum(axis=0)
        if min(np.count_nonzero(actual), np.count_nonzero(predicted)) < 2:
            return 0.0
        scale = math.sqrt(
            (actual @ (actual.sum() - actual)) * (predicted @ (predicted.sum() - predicted))
        )
        return float(joint.trace() - actual @ predicted) / scale if scale else 0.0

    def gradient(self, counts: ConfusionCounts) -> Floats:
        total = counts.matrix.sum()
        joint = counts.matrix / total
        actual, predicted = joint.sum(axis=1), joint.sum(axis=0)
        actual_variance, predicted_variance = 1 - actual @ actual, 1 - predicted @ predicted
        if min(actual_variance, predicted_variance) < 1e-15:
            return np.zeros(joint.shape)
        covariance_term = np.eye(len(joint)) + joint.trace() - np.add.outer(predicted, actual)
        scale_term = np.add.outer(
            (1 - actual) / actual_variance, (1 - predicted) / predicted_variance
        )
        scale = math.sqrt(actual_variance * predicted_variance)
        correlation = self.of_counts(ConfusionCounts(joint))
        return np.asarray((covariance_term / scale - correlation * scale_term) / total)


class _ConfusionWithinFolds(Formula):
    """Averages a metric over the folds that hold more than one class."""

    def __init__(self, pooled: ConfusionFormula) -> None:
        self._pooled = pooled

    def value(self, data: EvaluationSet) -> float:
        mean = _mixed_folds(data)
        return mean.value([self._pooled.value(fold) for fold in mean.folds])

    def estimate(self, data: EvaluationSet) -> Estimate:
        mean = _mixed_folds(data)
        return mean.estimate([self._pooled.estimate(fold) for fold in mean.folds])

    def interval(self, data: EvaluationSet) -> Interval:
        mean, value = _mixed_folds(data), self.value(data)
        if math.isnan(value) or data.units.count < 2:
            return UNDEFINED
        # The folds divide one prior between them, so more folds do not mean more smoothing.
        by_fold = [self._smoothed_estimate(fold, fraction) for fraction, fold in mean]
        smoothed = mean.estimate([estimate for estimate, _ in by_fold])
        prior_variance = float(mean.fractions**2 @ [variance for _, variance in by_fold])
        margin = math.hypot(
            data.units.margin(smoothed.influence), NORMAL_QUANTILE * math.sqrt(prior_variance)
        )
        return self._pooled.interval_around(smoothed.value, margin, value)

    def _smoothed_estimate(self, fold: EvaluationSet, fraction: float) -> tuple[Estimate, float]:
        """A fold's estimate with a fraction of the prior added, and the variance that adds."""
        confusion = _confusion_of(fold)
        smoothed, (_, prior_squares) = confusion.smoothed(fraction), confusion.prior
        gradient = self._pooled.gradient(smoothed)
        # A class of almost no weight has a huge gradient, so it is scaled before it is squared.
        variance = sum_of_squares((np.sqrt(fraction * prior_squares) * gradient).ravel())
        return Estimate(self._pooled.of_counts(smoothed), confusion.influence(gradient)), variance


class _Confusion:
    """The confusion matrix of an evaluation set, and what each sampling unit contributed to it."""

    def __init__(self, data: EvaluationSet) -> None:
        self._actual, self._predicted, self._n_classes = data.labels()
        self._weights, self._units = data.held_out.weight, data.units
        self.counts = ConfusionCounts(self._matrix_of(self._weights), data.held_out.beta)
        self._smoothed: dict[float, ConfusionCounts] = {}

    def influence(self, gradient: Floats) -> Floats:
        return np.asarray(self._weights * gradient[self._actual, self._predicted])

    def variance(self, gradient: Floats) -> float:
        """The cluster-robust variance of a metric, from its flattened gradient."""
        return sum_of_squares(self._by_unit @ gradient) / (1 - 1 / self._units.count)

    def rate_interval(self, rate: float, successes: Floats, failures: Floats) -> Interval:
        """Wilson's interval, with Korn and Graubard's effective number of trials."""
        total = float(self.counts.matrix.ravel() @ (successes + failures))
        n_units = 1 / sum_of_squares(self._by_unit @ ((successes + failures) / total))
        variance = self.variance((successes - rate * (successes + failures)) / total)
        if not (0 < rate < 1 and variance > 0):
            return wilson(rate, n_units)
        trials = rate * (1 - rate) / variance
        is_clustered = self._units.unit_of_entry is not None
        if is_clustered:
            trials *= (NORMAL_QUANTILE / student_quantile(n_units - 1)) ** 2
        # A few mistakes of small weight would otherwise imply more trials than there are rows.
        max_trials = self._units.n_rows if is_clustered else 2 * n_units
        return wilson(rate, min(trials, max_trials))

    def smoothed(self, fraction: float = 1.0) -> ConfusionCounts:
        """The counts plus a fraction of the prior."""
        if fraction not in self._smoothed:
            matrix = self.counts.matrix + fraction * self.prior[0]
            self._smoothed[fraction] = ConfusionCounts(matrix, self.counts.beta)
        return self._smoothed[fraction]

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """Pseudo-counts, so that an empty cell does not look certain, and their squared weights.

        They are two right and two wrong rows, spread over the classes (Price and Bonett).
        """
        support = self.counts.support
        occurs = support > 0
        is_seen = occurs | self.counts.matrix.any(axis=0)
        rows = np.outer(occurs, is_seen) / max(int(is_seen.sum()) - 1, 1)
        np.fill_diagonal(rows, occurs)
        rows *= 2 / occurs.sum()
        repeats = len(self._weights) / self._units.n_rows
        row_weight = (repeats * self._squares.sum(axis=1) / np.where(occurs, support, 1))[:, None]
        return rows * row_weight, rows * row_weight**2

    @cached_property
    def _squares(self) -> Floats:
        return self._matrix_of(self._weights**2)

    @cached_property
    def _by_unit(self) -> sparse.csr_array:
        """The weight that each unit (row) puts in each cell (column)."""
        units = self._units
        if units.unit_of_entry is None:
            # Only sums of squares are taken, so one row can stand for all the entries of a cell.
            return sparse.diags_array(np.sqrt(self._squares.ravel()), format="csr")
        cells = self._actual.astype(np.intp) * self._n_classes + self._predicted
        shape = (units.count, self._n_classes**2)
        return sparse.csr_array((self._weights, (units.unit_of_entry, cells)), shape)

    def _matrix_of(self, weights: Floats) -> Floats:
        return confusion_matrix(self._actual, self._predicted, weights, self._n_classes)


@cached_per_set
def _confusion_of(data: EvaluationSet) -> _Confusion:
    return _Confusion(data)


@cached_per_set
def _mixed_folds(data: EvaluationSet) -> FoldMean[EvaluationSet]:
    """The folds that hold more than one actual class."""
    folds = (
        (entries, fold)
        for entries, fold in data.folds
        if np.count_nonzero(_confusion_of(fold).counts.support) > 1
    )
    return FoldMean(data.held_out.weight, folds)


def _f_score_gradient(matrix: Floats, precision_weight: float, class_weights: Floats) -> Floats:
    """The gradient of a weighted sum of the classes' F-scores."""
    sizes = precision_weight * matrix.sum(axis=0) + (1 - precision_weight) * matrix.sum(axis=1)
    gain = _ratios(class_weights, sizes)
    loss = gain * _ratios(matrix.diagonal(), sizes)
    return np.diag(gain) - np.add.outer((1 - precision_weight) * loss, precision_weight * loss)


def _ratios(numerators: Floats, denominators: Floats) -> Floats:
    """Divide, and give 0 where the denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _rate(successes: float, failures: float) -> float:
    return successes / (successes + failures) if successes + failures > 0 else math.nan
