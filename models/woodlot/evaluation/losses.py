"""Formulas that average a loss over the rows: log loss, Brier score and the regression errors."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.formulas import EvaluationSet, Formula, cached_per_set
from woodlot.evaluation.intervals import Estimate, on_log_scale
from woodlot.evaluation.scores import HeldOutScores, Interval
from woodlot.objectives.classification import log_losses


class MeanLoss(Formula):
    """The weighted mean of a loss. `losses` returns one value per entry, none of them negative."""

    def __init__(self, losses: Callable[[HeldOutScores], Floats]) -> None:
        self._losses = losses

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        with np.errstate(all="ignore"):  # A loss that is not finite makes the metric null.
            return _weighted_mean(self._losses(data.held_out), data)

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        return on_log_scale(estimate.value, data.units.margin(estimate.influence))


LOG_LOSS = MeanLoss(lambda held_out: log_losses(_actual_class_probabilities(held_out)))
MEAN_ABSOLUTE_ERROR = MeanLoss(lambda held_out: np.abs(held_out.predicted - held_out.actual))
MEAN_SQUARED_ERROR = MeanLoss(lambda held_out: (held_out.predicted - held_out.actual) ** 2)


class BrierScore(MeanLoss):
    """The probabilities' mean squared error. It is at most 1 if binary, and otherwise 2."""

    def __init__(self) -> None:
        super().__init__(_squared_probability_errors)

    def interval(self, data: EvaluationSet) -> Interval:
        low, high = super().interval(data)
        return low, min(high, 1.0 if data.held_out.task == "binary" else 2.0)


class RootMeanSquaredError(Formula):
    def estimate(self, data: EvaluationSet) -> Estimate:
        mse = MEAN_SQUARED_ERROR.estimate(data)
        rmse = self.value(data)
        with np.errstate(over="ignore", invalid="ignore"):
            return Estimate(rmse, mse.influence / (2 * rmse or 1))

    def value(self, data: EvaluationSet) -> float:
        return math.sqrt(MEAN_SQUARED_ERROR.value(data))

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        return on_log_scale(estimate.value, data.units.margin(estimate.influence))


class RSquared(Formula):
    """One minus the MSE divided by the target's variance. It is undefined for a constant target.

    With `by_fold`, the variance is taken around each fold's own mean.
    """

    def __init__(self, *, by_fold: bool = False) -> None:
        self._by_fold = by_fold

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        held_out, mse = data.held_out, MEAN_SQUARED_ERROR.estimate(data)
        folds: Sequence[Integers | slice]
        folds = [entries for entries, _ in data.folds] if self._by_fold else [slice(None)]
        deviations = np.zeros(len(held_out.row))
        with np.errstate(over="ignore", invalid="ignore"):
            for entries in folds:
                actual, weights = held_out.actual[entries], held_out.weight[entries]
                if np.ptp(actual[weights > 0]) > 0:  # Rounding would give equal values a variance.
                    deviations[entries] = actual - np.sum(actual * (weights / weights.sum()))
            variance = _weighted_mean(deviations**2, data)
            denominator = variance.value if variance.value > 0 else math.nan
            unexplained = mse.value / denominator
            influence = (unexplained * variance.influence - mse.influence) / denominator
        return Estimate(1 - unexplained, influence)

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        low, high = on_log_scale(1 - estimate.value, data.units.margin(estimate.influence))
        return 1 - high, 1 - low

    @cached_property
    def within_folds(self) -> Formula:
        return RSquared(by_fold=True)


def _actual_class_probabilities(held_out: HeldOutScores) -> Floats:
    scores = held_out.scores
    assert scores is not None
    if held_out.task == "binary":
        return np.where(held_out.actual == held_out.positive_index, scores, 1 - scores)
    return scores[np.arange(len(scores)), held_out.actual]


def _squared_probability_errors(held_out: HeldOutScores) -> Floats:
    scores, probabilities = held_out.scores, _actual_class_probabilities(held_out)
    assert scores is not None
    if held_out.task == "binary":
        return (1 - probabilities) ** 2
    other_classes: Floats = np.einsum("ij,ij->i", scores, scores) - probabilities**2
    return (1 - probabilities) ** 2 + other_classes


def _weighted_mean(values: Floats, data: EvaluationSet) -> Estimate:
    fractions = _weight_fractions(data)
    mean = float(np.sum(values * fractions))
    return Estimate(mean, fractions * (values - mean))


@cached_per_set
def _weight_fractions(data: EvaluationSet) -> Floats:
    return np.asarray(data.held_out.weight / data.held_out.weight.sum())
