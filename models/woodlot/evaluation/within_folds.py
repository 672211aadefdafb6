"""Measures skill within each fold, where the folds are groups or periods.

Such folds differ in their class rates or mean, and so do their models' outputs. A model without
any skill would then beat chance on the pooled rows, just by telling the folds apart. So the
metrics that compare with chance are means over the folds, and R squared compares with the
variance within them. Counts, plain rates and losses stay pooled.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.confusion import overall_figures
from woodlot.evaluation.confusion_intervals import Confusion, around_smoothed
from woodlot.evaluation.curves import (
    PrecisionRecallCurve,
    Ranking,
    RocCurve,
    mean_precision_recall_curve,
    mean_roc_curve,
)
from woodlot.evaluation.figures import AREAS, ClassFigures, Figures
from woodlot.evaluation.intervals import NORMAL_QUANTILE, UNDEFINED, Estimate, Units
from woodlot.evaluation.losses import r_squared
from woodlot.evaluation.scores import HeldOutScores, Interval

RANKING_METRICS = ("roc_auc", "gini", "average_precision")
_OF_CONFUSION = ("balanced_accuracy", "g_mean", "mcc")
SKILL_METRICS = (*RANKING_METRICS, *_OF_CONFUSION, "r2")

_Part = TypeVar("_Part")


def metrics_of(held_out: HeldOutScores) -> Figures:
    """The metrics as a report gives them: within folds where those differ, otherwise pooled."""
    method, keys = held_out.validation.method, held_out.fold_keys()
    if held_out.pool_folds or method not in ("group", "time") or keys.min() == keys.max():
        return Figures(held_out)
    figures = MetricsWithinFolds(held_out)
    # With one group in each fold and one target in each group, only folds can be compared. That
    # cannot flatter, because holding out a group moves the training mean away from its target.
    if method == "group" and not any(_target_varies(fold.held_out) for _, fold in figures.folds):
        return Figures(held_out)
    return figures


class FoldMean(Generic[_Part]):
    """Averages over some folds, each by the total weight of its rows."""

    def __init__(self, weights: Floats, folds: Iterable[tuple[Integers, _Part]]) -> None:
        self._weights, self._folds = weights, list(folds)
        self.parts = [part for _, part in self._folds]
        sizes = np.array([weights[entries].sum() for entries, _ in self._folds])
        self._total = float(sizes.sum())
        self.fractions: Floats = sizes / self._total

    def __iter__(self) -> Iterator[tuple[float, _Part]]:
        return zip(self.fractions.tolist(), self.parts, strict=True)

    def value(self, values: Sequence[float]) -> float:
        return float(np.average(values, weights=self.fractions)) if self.parts else math.nan

    def estimate(self, estimates: Sequence[Estimate]) -> Estimate:
        mean = self.value([each.value for each in estimates])
        influence = np.zeros(len(self._weights))
        for (entries, _), fraction, own in zip(self._folds, self.fractions, estimates, strict=True):
            # An entry moves its fold's metric, and also that fold's weight in the mean.
            of_weight = self._weights[entries] / self._total * (own.value - mean)
            influence[entries] = fraction * own.influence + of_weight
        return Estimate(mean, influence)


class ConfusionWithinFolds(Confusion):
    """Pooled counts and rates. The skill metrics are means over folds with several classes."""

    def __init__(self, pooled: Confusion, folds: Iterable[tuple[Integers, Confusion]]) -> None:
        super().__init__(
            pooled.actual, pooled.predicted, pooled.weights, len(pooled.counts), pooled.units
        )
        self._pooled = pooled
        self._folds = FoldMean(
            self.weights, (fold for fold in folds if fold[1].counts.any(axis=1).sum() > 1)
        )

    def figures(self, beta: float) -> dict[str, float]:
        by_fold = [overall_figures(fold.counts) for fold in self._folds.parts]
        means = {name: self._folds.value([own[name] for own in by_fold]) for name in _OF_CONFUSION}
        return self._pooled.figures(beta) | means

    def estimate(self, name: str, beta: float) -> Estimate:
        if name not in _OF_CONFUSION:
            return self._pooled.estimate(name, beta)
        return self._folds.estimate([fold.estimate(name, beta) for fold in self._folds.parts])

    def intervals(self, beta: float) -> dict[str, Interval]:
        values = self.figures(beta)
        own = {name: self._interval(name, values[name]) for name in _OF_CONFUSION}
        return self._pooled.intervals(beta) | own

    def _interval(self, name: str, value: float) -> Interval:
        if math.isnan(value) or self.units.count < 2:
            return UNDEFINED
        # The folds share the rows that smoothing adds, so more folds do not mean more smoothing.
        smoothed = [fold.smoothed_estimate(name, fraction) for fraction, fold in self._folds]
        mean = self._folds.estimate([estimate for estimate, _ in smoothed])
        added = float(self._folds.fractions**2 @ [variance for _, variance in smoothed])
        margin = math.hypot(self.units.margin(mean.influence), NORMAL_QUANTILE * math.sqrt(added))
        return around_smoothed(name, value, mean.value, margin)


class ClassWithinFolds(ClassFigures):
    """One class against the rest, averaged over the folds that hold both."""

    def __init__(
        self,
        held_out: HeldOutScores,
        index: int,
        units: Units,
        folds: list[tuple[Integers, ClassFigures]],
    ) -> None:
        super().__init__(held_out, index, units)
        self._all_folds = folds
        self._folds = FoldMean(held_out.weight, (fold for fold in folds if fold[1].is_ranked))

    @property
    def is_ranked(self) -> bool:
        return bool(self._folds.parts)

    @property
    def rankings(self) -> list[tuple[float, Ranking]]:
        return [(fraction, fold.ranking) for fraction, fold in self._folds]

    @cached_property
    def confusion(self) -> Confusion:
        folds = ((entries, fold.confusion) for entries, fold in self._all_folds)
        return ConfusionWithinFolds(super().confusion, folds)

    @cached_property
    def areas(self) -> dict[str, float]:
        folds = self._folds
        return {name: folds.value([fold.areas[name] for fold in folds.parts]) for name in AREAS}

    def area_influence(self, name: str) -> Floats:
        own = [Estimate(fold.areas[name], fold.area_influence(name)) for fold in self._folds.parts]
        return self._folds.estimate(own).influence

    @cached_property
    def effective_sizes(self) -> tuple[float, float]:
        positives, negatives = np.sum([fold.effective_sizes for fold in self._folds.parts], axis=0)
        return float(positives), float(negatives)

    def usual_trials(self, name: str) -> float:
        return 1 / sum(fraction**2 / fold.usual_trials(name) for fraction, fold in self._folds)

    def hidden_variance(self, name: str) -> float:
        # Each fold's area is the centre of its own rows, so a lone positive shows no variance.
        return sum(
            fraction**2 / fold.usual_trials(name) / min(fold.effective_sizes)
            for fraction, fold in self._folds
        )

    def upward_bias(self, name: str) -> float:
        if name != "average_precision":
            return 0.0
        return self._folds.value([_self_count_bias(fold) for fold in self._folds.parts])

    def roc_curve(self, points: int) -> RocCurve:
        return mean_roc_curve(self.rankings, points)

    def precision_recall_curve(self, points: int) -> PrecisionRecallCurve:
        return mean_precision_recall_curve(self.rankings, points)


class MetricsWithinFolds(Figures):
    """`Figures` whose `SKILL_METRICS` give no credit for differences between the folds."""

    def _of_class(self, index: int, position: int) -> ClassFigures:
        folds = [(entries, fold.classes[position]) for entries, fold in self.folds]
        return ClassWithinFolds(self.held_out, index, self.units, folds)

    @cached_property
    def confusion(self) -> Confusion:
        if self.held_out.task == "binary":
            return super().confusion
        folds = ((entries, fold.confusion) for entries, fold in self.folds)
        return ConfusionWithinFolds(super().confusion, folds)

    @cached_property
    def _losses(self) -> dict[str, Estimate]:
        losses, held_out = super()._losses, self.held_out
        if held_out.task != "regression":
            return losses
        folds = [entries for entries, _ in self.folds]
        return losses | {"r2": r_squared(held_out, losses["mse"], folds)}


def _self_count_bias(fold: ClassFigures) -> float:
    """What average precision gains because each positive row counts in its own precision.

    It matters in a fold with few positives, and averaging over folds does not reduce it.
    """
    ranking, weights = fold.ranking, fold.held_out.weight[fold.is_positive]
    places = ranking.places[fold.is_positive]
    others = ranking.flagged[places] - weights
    gains = (1 - ranking.precision[places]) * weights / np.where(others > 0, others, np.inf)
    return float(np.average(np.minimum(gains, ranking.precision[places]), weights=weights))


def _target_varies(held_out: HeldOutScores) -> bool:
    targets = held_out.actual[held_out.weight > 0]
    return bool(targets.min() < targets.max())
