"""Formulas for the area under a curve: ROC AUC, Gini and average precision.

For several classes, an area is the macro average of the one-vs-rest areas that are defined.
"""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.evaluation.formulas import EvaluationSet, Formula, OneVsRest, cached_per_set
from woodlot.evaluation.intervals import NORMAL_QUANTILE, UNDEFINED, Estimate, wilson
from woodlot.evaluation.scores import Interval

_PRIOR_UNITS = 10
"""The closed-form variance's weight in the blend, in rows or groups of the rarer class."""


class _MacroArea(Formula):
    """Averages an area over the classes. Subclasses supply the quantities of one class."""

    is_per_class = True
    uses_only_ranks = True

    def value(self, data: EvaluationSet) -> float:
        areas = [self.area(one) for one in self._defined_classes(data)]
        return sum(areas) / len(areas) if areas else math.nan

    def estimate(self, data: EvaluationSet) -> Estimate:
        classes = self._defined_classes(data)
        influence = sum(self.influence(one) / len(classes) for one in classes)
        return Estimate(self.value(data), influence + np.zeros(len(data.held_out.row)))

    @cached_per_set
    def interval(self, data: EvaluationSet) -> Interval:
        """Wilson's interval, for a blend of the observed variance and a closed-form one.

        The observed variance alone is too small when a handful of positives are ranked well, and
        zero for a perfect ranking. Variances are kept as multiples of `area * (1 - area)`, which
        makes each the reciprocal of a number of Bernoulli trials.
        """
        area, units = self.value(data), data.units
        classes = [one for one in data.classes if self.has_both_classes(one)]
        if not classes or units.count < 2:
            return UNDEFINED
        n_classes = len(classes)
        variance = sum(1 / self.prior_trials(one) for one in classes) / n_classes**2
        if 1e-12 < area < 1 - 1e-12:
            influence = np.asarray(sum(self.influence(one) for one in classes)) / n_classes
            observed = (units.margin(influence) / NORMAL_QUANTILE) ** 2 / (area * (1 - area))
            evidence = sum(min(self.effective_sizes(one)) for one in classes)
            # The closed form counts a group as one row, so it is less reliable for large groups.
            trust = units.count / units.n_rows
            prior = _PRIOR_UNITS * trust
            observed += trust * sum(self.hidden_variance(one) for one in classes) / n_classes**2
            variance = (evidence * observed + prior * variance) / (evidence + prior)
        bias = sum(self.upward_bias(one) for one in classes) / n_classes
        return wilson(max(area - bias, 0.0), 1 / variance)[0], wilson(area, 1 / variance)[1]

    @abstractmethod
    def area(self, one: OneVsRest) -> float: ...

    @abstractmethod
    def influence(self, one: OneVsRest) -> Floats: ...

    @abstractmethod
    def prior_trials(self, one: OneVsRest) -> float:
        """The number of Bernoulli trials that have the closed-form variance of this area."""

    def has_both_classes(self, one: OneVsRest) -> bool:
        return one.ranking.has_both_classes

    def effective_sizes(self, one: OneVsRest) -> tuple[float, float]:
        """The effective numbers of positive and of negative units."""
        return _effective_sizes(one)

    def hidden_variance(self, one: OneVsRest) -> float:
        """The part of the closed-form variance that the influences cannot show."""
        return 0.0

    def upward_bias(self, one: OneVsRest) -> float:
        """How far the interval's lower end is moved down."""
        return 0.0

    def _defined_classes(self, data: EvaluationSet) -> list[OneVsRest]:
        return [one for one in data.classes if not math.isnan(self.area(one))]


class _PooledArea(_MacroArea):
    """An area under the curve of all the entries together."""

    def small_sample_bias(self, fold: OneVsRest) -> float:
        """How much one fold overstates the area. Averaging over folds does not reduce this."""
        return 0.0

    @cached_property
    def within_folds(self) -> Formula:
        return _AreaWithinFolds(self)


class _RocAuc(_PooledArea):
    @cached_per_set
    def area(self, one: OneVsRest) -> float:
        return one.ranking.roc_auc()

    @cached_per_set
    def influence(self, one: OneVsRest) -> Floats:
        return one.held_out.weight * one.ranking.roc_auc_gradient(one.is_positive)

    def prior_trials(self, one: OneVsRest) -> float:
        """Newcombe's form of the Hanley-McNeil variance."""
        (positives, negatives), area = self.effective_sizes(one), self.area(one)
        shape = (1 - area) / (2 - area) + area / (1 + area)
        return positives * negatives / (1 + ((positives + negatives) / 2 - 1) * shape)


ROC_AUC = _RocAuc()


class AveragePrecision(_PooledArea):
    @cached_per_set
    def area(self, one: OneVsRest) -> float:
        return one.ranking.average_precision()

    @cached_per_set
    def influence(self, one: OneVsRest) -> Floats:
        return one.held_out.weight * one.ranking.average_precision_gradient(one.is_positive)

    def prior_trials(self, one: OneVsRest) -> float:
        """Boyd's binomial variance, with one trial per positive."""
        return self.effective_sizes(one)[0]

    def small_sample_bias(self, fold: OneVsRest) -> float:
        """Each positive row counts in its own precision, which matters when there are few."""
        ranking, weights = fold.ranking, fold.held_out.weight[fold.is_positive]
        ranks = ranking.ranks[fold.is_positive]
        others = ranking.flagged[ranks] - weights
        gains = (1 - ranking.precision[ranks]) * weights / np.where(others > 0, others, np.inf)
        return float(np.average(np.minimum(gains, ranking.precision[ranks]), weights=weights))


class Gini(Formula):
    """ROC AUC rescaled so that chance is 0."""

    is_per_class = True
    uses_only_ranks = True

    def __init__(self, roc_auc: Formula = ROC_AUC) -> None:
        self._roc_auc = roc_auc

    def value(self, data: EvaluationSet) -> float:
        return 2 * self._roc_auc.value(data) - 1

    def estimate(self, data: EvaluationSet) -> Estimate:
        area = self._roc_auc.estimate(data)
        return Estimate(2 * area.value - 1, 2 * area.influence)

    def interval(self, data: EvaluationSet) -> Interval:
        low, high = self._roc_auc.interval(data)
        return 2 * low - 1, 2 * high - 1

    @cached_property
    def within_folds(self) -> Formula:
        return Gini(self._roc_auc.within_folds)


class _AreaWithinFolds(_MacroArea):
    """Averages each class's area over the folds that hold both that class and another."""

    def __init__(self, pooled: _PooledArea) -> None:
        self._pooled = pooled

    @cached_per_set
    def area(self, one: OneVsRest) -> float:
        mean = one.ranked_folds
        return mean.value([self._pooled.area(fold) for fold in mean.folds])

    def influence(self, one: OneVsRest) -> Floats:
        mean, pooled = one.ranked_folds, self._pooled
        by_fold = [Estimate(pooled.area(fold), pooled.influence(fold)) for fold in mean.folds]
        return mean.estimate(by_fold).influence

    def prior_trials(self, one: OneVsRest) -> float:
        return 1 / sum(
            fraction**2 / self._pooled.prior_trials(fold) for fraction, fold in one.ranked_folds
        )

    def has_both_classes(self, one: OneVsRest) -> bool:
        return bool(one.ranked_folds.folds)

    def effective_sizes(self, one: OneVsRest) -> tuple[float, float]:
        by_fold = [_effective_sizes(fold) for fold in one.ranked_folds.folds]
        positives, negatives = np.sum(by_fold, axis=0)
        return float(positives), float(negatives)

    def hidden_variance(self, one: OneVsRest) -> float:
        # Influences are centred on each fold's own area, so a lone positive shows no variance.
        return sum(
            fraction**2 / self._pooled.prior_trials(fold) / min(_effective_sizes(fold))
            for fraction, fold in one.ranked_folds
        )

    def upward_bias(self, one: OneVsRest) -> float:
        mean = one.ranked_folds
        return mean.value([self._pooled.small_sample_bias(fold) for fold in mean.folds])


@cached_per_set
def _effective_sizes(one: OneVsRest) -> tuple[float, float]:
    weights, count = one.held_out.weight, one.units.effective_count
    return count(weights * one.is_positive), count(weights * ~one.is_positive)
