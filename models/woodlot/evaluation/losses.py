"""Formulas that average a loss over the rows: log loss, Brier score and the regression errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.quantiles import median_deviation
from woodlot.evaluation.formulas import EvaluationSet, Formula, cached_per_set
from woodlot.evaluation.intervals import Estimate, on_log_scale
from woodlot.evaluation.scores import HeldOutScores, Interval, choice_of
from woodlot.objectives.choice import pinball_losses, unit_deviances
from woodlot.objectives.classification import log_losses


class MeanLoss(Formula):
    """The weighted mean of a loss. `losses` returns one value per entry, none of them negative."""

    def __init__(self, losses: Callable[[HeldOutScores], Floats]) -> None:
        self._losses = losses

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        with np.errstate(all="ignore"):  # A loss that is not finite makes the metric null.
            return weighted_mean(self._losses(data.held_out), data)

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        return on_log_scale(estimate.value, data.units.margin(estimate.influence))


LOG_LOSS = MeanLoss(lambda held_out: log_losses(_actual_class_probabilities(held_out)))
MEAN_ABSOLUTE_ERROR = MeanLoss(lambda held_out: np.abs(held_out.predicted - held_out.actual))
MEAN_SQUARED_ERROR = MeanLoss(lambda held_out: (held_out.predicted - held_out.actual) ** 2)


def huber_delta(held_out: HeldOutScores) -> float:
    """The delta that `HuberLoss` would take on these rows, so all of their models share it."""
    rates = held_out.per_exposure(held_out.actual)
    return median_deviation(rates, held_out.times_exposure(held_out.weight))


def _deviances(held_out: HeldOutScores) -> Floats:
    actual, predicted = map(held_out.per_exposure, (held_out.actual, held_out.predicted))
    power = choice_of(held_out.objective).power or 0.0
    return held_out.times_exposure(unit_deviances(actual, predicted, power))


def _pinball_losses(held_out: HeldOutScores) -> Floats:
    level = choice_of(held_out.objective).level or math.nan
    return pinball_losses(held_out.actual, held_out.predicted, level)


def _huber_losses(held_out: HeldOutScores) -> Floats:
    errors = np.abs(held_out.per_exposure(held_out.actual - held_out.predicted))
    clipped = np.minimum(errors, held_out.huber_delta or huber_delta(held_out))
    return held_out.times_exposure(clipped * (errors - clipped / 2))


def _widths(held_out: HeldOutScores) -> Floats:
    assert held_out.lower is not None
    assert held_out.upper is not None
    return held_out.upper - held_out.lower


DEVIANCE = MeanLoss(_deviances)
PINBALL_LOSS = MeanLoss(_pinball_losses)
HUBER_LOSS = MeanLoss(_huber_losses)
INTERVAL_WIDTH = MeanLoss(_widths)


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


class Explained(Formula):
    """One minus a mean loss divided by that of predicting the mean, as in R² and D².

    It is undefined for a constant target. With `by_fold`, each fold has its own mean. With
    `of_rates`, the mean is a rate, which each row's exposure multiplies.
    """

    def __init__(self, loss: MeanLoss, *, of_rates: bool = False, by_fold: bool = False) -> None:
        self._loss, self._of_rates, self._by_fold = loss, of_rates, by_fold

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        held_out = data.held_out if self._of_rates else replace(data.held_out, exposure=None)
        folds: Sequence[Integers | slice]
        folds = [entries for entries, _ in data.folds] if self._by_fold else [slice(None)]
        with np.errstate(over="ignore", invalid="ignore"):
            rates = held_out.per_exposure(held_out.actual)
            exposed, means = held_out.times_exposure(held_out.weight), rates.astype(np.float64)
            for entries in folds:
                actual, weights = rates[entries], exposed[entries]
                if np.ptp(actual[weights > 0]) > 0:  # Rounding would give equal values a variance.
                    means[entries] = np.sum(actual * (weights / weights.sum()))
            predicted = np.where(means == rates, held_out.actual, held_out.times_exposure(means))
            of_mean = EvaluationSet(replace(held_out, predicted=predicted), data.units)
            loss, null = self._loss.estimate(data), self._loss.estimate(of_mean)
            denominator = null.value if null.value > 0 else math.nan
            unexplained = loss.value / denominator
            influence = (unexplained * null.influence - loss.influence) / denominator
        return Estimate(1 - unexplained, influence)

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        low, high = on_log_scale(1 - estimate.value, data.units.margin(estimate.influence))
        return 1 - high, 1 - low

    @cached_property
    def within_folds(self) -> Formula:
        return Explained(self._loss, of_rates=self._of_rates, by_fold=True)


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


def weighted_mean(values: Floats, data: EvaluationSet) -> Estimate:
    fractions = _weight_fractions(data)
    mean = float(np.sum(values * fractions))
    return Estimate(mean, fractions * (values - mean))


@cached_per_set
def _weight_fractions(data: EvaluationSet) -> Floats:
    return np.asarray(data.held_out.weight / data.held_out.weight.sum())
