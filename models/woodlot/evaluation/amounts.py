"""Formulas for totals and ranges: actual to expected, the Lorenz curve's Gini, and coverage."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Bools
from woodlot.evaluation.curves import Ranking, mean_roc_curve
from woodlot.evaluation.formulas import EvaluationSet, Formula, cached_per_set
from woodlot.evaluation.intervals import (
    NORMAL_QUANTILE,
    UNDEFINED,
    Estimate,
    FoldMean,
    on_log_scale,
    wilson,
)
from woodlot.evaluation.losses import weighted_mean
from woodlot.evaluation.scores import HeldOutScores, Interval


class LorenzCurve(BaseModel):
    """Running fractions from (0, 0) to (1, 1), with the rows in order of rising predicted rate."""

    exposure: list[float] = Field(description="Without an exposure, the fraction of the rows.")
    actual: list[float] = Field(description="The fraction of the actual total.")


class ActualToExpected(Formula):
    """The actual total divided by the predicted one."""

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        with np.errstate(over="ignore", invalid="ignore"):
            actual = weighted_mean(data.held_out.actual, data)
            expected = weighted_mean(data.held_out.predicted, data)
            denominator = expected.value if expected.value > 0 else math.nan
            ratio = actual.value / denominator
            return Estimate(ratio, (actual.influence - ratio * expected.influence) / denominator)

    def interval(self, data: EvaluationSet) -> Interval:
        estimate = self.estimate(data)
        return on_log_scale(estimate.value, data.units.margin(estimate.influence))


class LorenzGini(Formula):
    """Twice the area between the Lorenz curve and the diagonal. It is not normalised.

    The curve is a ROC curve upside down, with amounts as positives and exposure as negatives.
    """

    uses_only_ranks = True

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        held_out, ranking = data.held_out, _ranking(data)
        is_positive = np.ones(len(held_out.row), bool)
        if not _is_defined(ranking) or held_out.actual.min() < 0:
            return Estimate(math.nan, np.zeros(len(is_positive)))
        gradient = held_out.actual * ranking.roc_auc_gradient(is_positive)
        gradient += held_out.times_exposure(ranking.roc_auc_gradient(~is_positive))
        return Estimate(2 * ranking.roc_auc() - 1, 2 * held_out.weight * gradient)

    def interval(self, data: EvaluationSet) -> Interval:
        low, high = super().interval(data)
        return max(low, -1.0), min(high, 1.0)


def lorenz_curve(data: EvaluationSet, points: int) -> LorenzCurve | None:
    """The curve whose area gives the report's `gini`. Folds of groups or periods are averaged."""
    if data.folds:
        folds = ((entries, _ranking(fold)) for entries, fold in data.folds)
        mean = FoldMean(data.held_out.weight, (pair for pair in folds if _is_defined(pair[1])))
        curve = mean_roc_curve(list(mean), points)
    elif _is_defined(_ranking(data)):
        curve = _ranking(data).roc_curve(points)
    else:
        return None
    exposure, actual = ([1 - x for x in reversed(rates)] for rates in (curve.fpr, curve.tpr))
    return LorenzCurve(exposure=exposure, actual=actual) if exposure else None


class Fraction(Formula):
    """The weighted fraction of the entries for which a condition holds."""

    def __init__(self, holds: Callable[[HeldOutScores], Bools]) -> None:
        self._holds = holds

    @cached_per_set
    def estimate(self, data: EvaluationSet) -> Estimate:
        mean = weighted_mean(self._holds(data.held_out).astype(np.float64), data)
        return Estimate(min(mean.value, 1.0), mean.influence)

    def interval(self, data: EvaluationSet) -> Interval:
        """Wilson's interval, for the number of independent trials that has the same variance."""
        estimate, units = self.estimate(data), data.units
        if units.count < 2:
            return UNDEFINED
        rate, margin = estimate.value, units.margin(estimate.influence)
        if 1e-12 < rate < 1 - 1e-12 and margin > 0:
            return wilson(rate, rate * (1 - rate) * (NORMAL_QUANTILE / margin) ** 2)
        return wilson(rate, units.effective_count(data.held_out.weight))


COVERAGE = Fraction(lambda each: (each.lower <= each.actual) & (each.actual <= each.upper))
AT_OR_BELOW = Fraction(lambda each: each.actual <= each.predicted)


@cached_per_set
def _ranking(data: EvaluationSet) -> Ranking:
    held_out = data.held_out
    with np.errstate(over="ignore", invalid="ignore"):
        amounts, exposure = held_out.weight * held_out.actual, held_out.weight
        return Ranking.of_weights(
            held_out.predicted_rates(), amounts, held_out.times_exposure(exposure)
        )


def _is_defined(ranking: Ranking) -> bool:
    return 0 < ranking.positives < math.inf
