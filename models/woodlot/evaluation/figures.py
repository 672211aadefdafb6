"""Every metric of some held-out entries taken together, with its interval.

Reports use `within_folds.metrics_of`, which knows when the folds must not be pooled.
An undefined number is NaN here, and null in a report.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.evaluation.confusion_intervals import Confusion
from woodlot.evaluation.curves import PrecisionRecallCurve, Ranking, RocCurve
from woodlot.evaluation.intervals import (
    NORMAL_QUANTILE,
    UNDEFINED,
    Estimate,
    Units,
    on_log_scale,
    or_null,
    wilson,
)
from woodlot.evaluation.losses import loss_estimates
from woodlot.evaluation.scores import HeldOutScores, Interval

AREAS = ("roc_auc", "average_precision")
_PRIOR_UNITS = 10
"""The usual variance of an area counts for as much as this many units of the rarer class."""


class ClassFigures:
    """One class against the rest."""

    def __init__(self, held_out: HeldOutScores, index: int, units: Units) -> None:
        self.held_out, self._index, self._units = held_out, index, units
        self.is_positive: Bools = held_out.actual == index
        self._influences: dict[str, Floats] = {}

    @cached_property
    def ranking(self) -> Ranking:
        scores = self.held_out.scores_of(self._index)
        return Ranking.of(scores, self.is_positive, self.held_out.weight)

    @property
    def is_ranked(self) -> bool:
        """Whether there are rows of the class and other rows to compare them with."""
        return self.ranking.has_both_classes

    @property
    def rankings(self) -> list[tuple[float, Ranking]]:
        """What the curves are drawn from, each with its fraction of the weight."""
        return [(1.0, self.ranking)]

    @cached_property
    def confusion(self) -> Confusion:
        is_flagged = self.held_out.predicted == self._index
        actual, predicted = self.is_positive.view(np.int8), is_flagged.view(np.int8)
        return Confusion(actual, predicted, self.held_out.weight, 2, self._units)

    @cached_property
    def areas(self) -> dict[str, float]:
        return {name: getattr(self.ranking, name)() for name in AREAS}

    def values(self) -> dict[str, float]:
        return self.confusion.figures(self.held_out.beta) | _with_gini(self.areas)

    def intervals(self) -> dict[str, Interval]:
        areas = {name: _area_interval([self], name, self._units) for name in AREAS}
        return self.confusion.intervals(self.held_out.beta) | _with_gini_interval(areas)

    def area_influence(self, name: str) -> Floats:
        if name not in self._influences:
            slopes = getattr(self.ranking, f"{name}_slopes")(self.is_positive)
            self._influences[name] = self.held_out.weight * slopes
        return self._influences[name]

    @cached_property
    def effective_sizes(self) -> tuple[float, float]:
        """Of the class and of the rest, in units."""
        weights, count = self.held_out.weight, self._units.effective_count
        return count(weights * self.is_positive), count(weights * ~self.is_positive)

    def usual_trials(self, name: str) -> float:
        """As many coin tosses as vary like this area: Newcombe's for ROC, Boyd's for precision."""
        positives, negatives = self.effective_sizes
        if name == "average_precision":
            return positives
        area = self.areas[name]
        shape = (1 - area) / (2 - area) + area / (1 + area)
        return positives * negatives / (1 + ((positives + negatives) / 2 - 1) * shape)

    def hidden_variance(self, name: str) -> float:
        """The part of the usual variance, per trial, that the influence cannot show."""
        return 0.0

    def upward_bias(self, name: str) -> float:
        """How much further down the area's interval must reach."""
        return 0.0

    def roc_curve(self, points: int) -> RocCurve:
        return self.ranking.roc_curve(points)

    def precision_recall_curve(self, points: int) -> PrecisionRecallCurve:
        return self.ranking.precision_recall_curve(points)


class Figures:
    """The headline figures of any task. Those of several classes are macro averages."""

    def __init__(self, held_out: HeldOutScores) -> None:
        self.held_out = held_out
        self.units = Units.of(held_out)
        indices = range(len(held_out.classes or ()))
        positive = held_out.positive_index if held_out.task == "binary" else None
        self.classes = [
            self._of_class(index, position)
            for position, index in enumerate(indices if positive is None else [positive])
        ]

    def values(self) -> dict[str, float]:
        losses = {name: estimate.value for name, estimate in self._losses.items()}
        if not self.classes:
            return losses
        areas = {name: _mean_area(self.classes, name) for name in AREAS}
        return self.confusion.figures(self.held_out.beta) | _with_gini(areas) | losses

    def intervals(self) -> dict[str, Interval]:
        losses = {name: self._loss_interval(name) for name in self._losses}
        if not self.classes:
            return losses
        areas = {name: _area_interval(self.classes, name, self.units) for name in AREAS}
        return self.confusion.intervals(self.held_out.beta) | _with_gini_interval(areas) | losses

    def estimate(self, name: str) -> Estimate:
        if name == "gini":
            area = self.estimate("roc_auc")
            return Estimate(2 * area.value - 1, 2 * area.influence)
        if name in AREAS:
            parts = [each for each in self.classes if not math.isnan(each.areas[name])]
            influence = sum(each.area_influence(name) / len(parts) for each in parts)
            return Estimate(_mean_area(parts, name), influence + np.zeros(len(self.held_out.row)))
        if name in self._losses:
            return self._losses[name]
        return self.confusion.estimate(name, self.held_out.beta)

    @cached_property
    def folds(self) -> list[tuple[Integers, "Figures"]]:
        """Each fold's entries and its own figures. Empty after a single split."""
        bare, keys = replace(self.held_out, slices={}), self.held_out.fold_keys()
        if not keys.any():
            return []
        return [(entries, Figures(bare.take(entries))) for _, entries in bare.entries_by_key(keys)]

    def _of_class(self, index: int, position: int) -> ClassFigures:
        """`position` is the class's place in `classes`, which for binary has only one."""
        return ClassFigures(self.held_out, index, self.units)

    @cached_property
    def _losses(self) -> dict[str, Estimate]:
        return loss_estimates(self.held_out)

    @cached_property
    def confusion(self) -> Confusion:
        entries = self.held_out
        if entries.task == "binary":
            return self.classes[0].confusion
        return Confusion(
            entries.actual, entries.predicted, entries.weight, len(self.classes), self.units
        )

    def _loss_interval(self, name: str) -> Interval:
        estimate = self._losses[name]
        margin = self.units.margin(estimate.influence)
        if name == "r2":
            low, high = on_log_scale(1 - estimate.value, margin)
            return 1 - high, 1 - low
        low, high = on_log_scale(estimate.value, margin)
        return low, min(high, 1.0 if len(self.classes) == 1 else 2.0) if name == "brier" else high


def with_nulls(figures: Mapping[str, float]) -> dict[str, float | None]:
    return {name: or_null(value) for name, value in figures.items()}


def intervals_with_nulls(intervals: Mapping[str, Interval]) -> dict[str, Interval | None]:
    return {
        name: ends if all(map(math.isfinite, ends)) else None for name, ends in intervals.items()
    }


def _mean_area(classes: list[ClassFigures], name: str) -> float:
    areas = [each.areas[name] for each in classes if not math.isnan(each.areas[name])]
    return sum(areas) / len(areas) if areas else math.nan


def _area_interval(classes: list[ClassFigures], name: str, units: Units) -> Interval:
    """Wilson's, for a blend of the variance found and the usual one.

    A handful of well-ranked positives shows almost no variance, and a perfect ranking none.
    """
    area = _mean_area(classes, name)
    parts = [each for each in classes if each.is_ranked]
    if not parts or units.count < 2:
        return UNDEFINED
    per_trial = sum(1 / each.usual_trials(name) for each in parts) / len(parts) ** 2
    if 1e-12 < area < 1 - 1e-12:
        influence = np.asarray(sum(each.area_influence(name) for each in parts)) / len(parts)
        found = (units.margin(influence) / NORMAL_QUANTILE) ** 2 / (area * (1 - area))
        evidence = sum(min(each.effective_sizes) for each in parts)
        # The usual variance takes a group for a single row, so it says less the larger they are.
        trust = units.count / units.n_rows
        prior = _PRIOR_UNITS * trust
        found += trust * sum(each.hidden_variance(name) for each in parts) / len(parts) ** 2
        per_trial = (evidence * found + prior * per_trial) / (evidence + prior)
    bias = sum(each.upward_bias(name) for each in parts) / len(parts)
    return wilson(max(area - bias, 0.0), 1 / per_trial)[0], wilson(area, 1 / per_trial)[1]


def _with_gini(areas: dict[str, float]) -> dict[str, float]:
    return {"roc_auc": areas["roc_auc"], "gini": 2 * areas["roc_auc"] - 1} | areas


def _with_gini_interval(areas: dict[str, Interval]) -> dict[str, Interval]:
    low, high = areas["roc_auc"]
    return {"roc_auc": (low, high), "gini": (2 * low - 1, 2 * high - 1)} | areas
