"""ROC and precision-recall curves, and the exact areas under them, from one sort of the scores.

Rows with equal scores enter a curve together, so nothing depends on the order of the rows.

Several folds' curves are averaged so that the area under the mean curve is the mean of their areas:
ROC curves at equal false positive rates, and precision at equal recall. The threshold of an
averaged point is the mean of the thresholds at which the folds reach it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Bools, Floats, Integers

_MAX_KNOTS = 5000
"""Every fold is interpolated at every knot, so the number of knots bounds the cost of a mean."""


class RocCurve(BaseModel):
    """From (0, 0) to (1, 1). Empty unless there are both positive and negative rows."""

    fpr: list[float]
    tpr: list[float]
    thresholds: list[float | None] = Field(
        description="The lowest score that is flagged at each point; null if no row is flagged."
    )


class PrecisionRecallCurve(BaseModel):
    """From the highest threshold to the lowest. Empty unless there are positive rows."""

    precision: list[float]
    recall: list[float]
    thresholds: list[float]


@dataclass(frozen=True)
class Ranking:
    """For each distinct score, highest first, the weight of the rows that score at least that."""

    thresholds: Floats
    true_positives: Floats
    false_positives: Floats
    ranks: Integers
    """For each row, the index of its score in `thresholds`."""

    @classmethod
    def of(cls, scores: Floats, is_positive: Bools, weights: Floats) -> Self:
        return cls.of_weights(scores, weights * is_positive, weights * ~is_positive)

    @classmethod
    def of_weights(cls, scores: Floats, positive: Floats, negative: Floats) -> Self:
        """Rank rows that each have a positive and a negative weight."""
        order: Integers | slice = slice(None)
        if not (has_weight := np.logical_or(positive, negative)).all():
            weighted = np.flatnonzero(has_weight)
            order = weighted[np.argsort(-scores[weighted])]
        elif (scores[1:] > scores[:-1]).any():  # A report's folds and slices are already sorted.
            order = np.argsort(-scores)
        ranks = np.zeros(len(scores), np.intp)
        scores = scores[order]
        ends_tie = np.append(scores[1:] != scores[:-1], True)
        ranks[order] = np.cumsum(ends_tie) - ends_tie
        return cls(
            thresholds=scores[ends_tie],
            true_positives=np.cumsum(positive[order])[ends_tie],
            false_positives=np.cumsum(negative[order])[ends_tie],
            ranks=ranks,
        )

    @property
    def positives(self) -> float:
        return float(self.true_positives[-1])

    @property
    def negatives(self) -> float:
        return float(self.false_positives[-1])

    @property
    def has_positives(self) -> bool:
        return self.positives > 0

    @property
    def has_both_classes(self) -> bool:
        return self.has_positives and self.negatives > 0

    @cached_property
    def flagged(self) -> Floats:
        """The weight that is predicted positive at each threshold."""
        return self.true_positives + self.false_positives

    @cached_property
    def tpr(self) -> Floats:
        """The true positive rate at each threshold, after a leading 0. `fpr` is laid out alike."""
        return np.append(0.0, self.true_positives / self.true_positives[-1])

    @cached_property
    def fpr(self) -> Floats:
        return np.append(0.0, self.false_positives / self.false_positives[-1])

    @property
    def recall(self) -> Floats:
        return self.tpr[1:]

    @cached_property
    def precision(self) -> Floats:
        return self.true_positives / self.flagged

    def flagged_at(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """The true and the false positives at arbitrary thresholds."""
        reached = len(self.thresholds) - np.searchsorted(self.thresholds[::-1], thresholds)
        return (
            np.where(reached > 0, self.true_positives[reached - 1], 0.0),
            np.where(reached > 0, self.false_positives[reached - 1], 0.0),
        )

    def roc_auc(self) -> float:
        """The probability that a positive row outranks a negative one. A tie counts half."""
        return float(np.trapezoid(self.tpr, self.fpr)) if self.has_both_classes else math.nan

    def average_precision(self) -> float:
        """The precision at each threshold, weighted by the recall gained there."""
        return float(np.sum(np.diff(self.tpr) * self.precision)) if self.has_positives else math.nan

    def roc_auc_gradient(self, is_positive: Bools) -> Floats:
        """The derivative with respect to each row's weight: DeLong's placement values, centred."""
        area = self.roc_auc()
        if_positive = (1 - (self.fpr[1:] + self.fpr[:-1]) / 2 - area) / self.positives
        if_negative = ((self.tpr[1:] + self.tpr[:-1]) / 2 - area) / self.negatives
        return self._by_row(if_negative, if_positive, is_positive)

    def average_precision_gradient(self, is_positive: Bools) -> Floats:
        """The derivative with respect to each row's weight.

        Any row changes the precision at all lower thresholds, and a positive row also adds a term.
        """
        sensitivity = np.diff(self.tpr) / self.flagged
        if_negative = -np.cumsum((sensitivity * self.precision)[::-1])[::-1]
        own_term = (self.precision - self.average_precision()) / self.positives
        if_positive = if_negative + np.cumsum(sensitivity[::-1])[::-1] + own_term
        return self._by_row(if_negative, if_positive, is_positive)

    def roc_curve(self, points: int) -> RocCurve:
        if not self.has_both_classes:
            return RocCurve(fpr=[], tpr=[], thresholds=[])
        return _thinned_roc(self.fpr, self.tpr, self.thresholds, points)

    def precision_recall_curve(self, points: int) -> PrecisionRecallCurve:
        if not self.has_positives:
            return PrecisionRecallCurve(precision=[], recall=[], thresholds=[])
        return _thinned_precision_recall(self.precision, self.recall, self.thresholds, points)

    def _by_row(self, if_negative: Floats, if_positive: Floats, is_positive: Bools) -> Floats:
        """Look up each row's value by its rank and class."""
        return np.column_stack([if_negative, if_positive]).ravel()[2 * self.ranks + is_positive]


def mean_roc_curve(folds: Sequence[tuple[float, Ranking]], points: int) -> RocCurve:
    """Average ROC curves. `folds` holds each fold's fraction of the weight, and its ranking."""
    if not folds:
        return RocCurve(fpr=[], tpr=[], thresholds=[])
    knots = _knots((ranking.fpr for _, ranking in folds), points)
    # A curve can rise vertically at a knot, so each knot gives a lower and an upper point.
    fpr = np.repeat(knots, 2)
    tpr, thresholds = np.zeros(len(fpr)), np.zeros(len(fpr))
    for fraction, ranking in folds:
        lower = np.searchsorted(ranking.fpr, knots, "left")
        upper = np.maximum(np.searchsorted(ranking.fpr, knots, "right") - 1, lower)
        reached = np.column_stack([lower, upper]).ravel()
        before = np.maximum(reached - 1, 0)
        # A knot that falls between two of the fold's points is interpolated linearly.
        overshoot, width = ranking.fpr[reached] - fpr, ranking.fpr[reached] - ranking.fpr[before]
        back = np.divide(overshoot, width, out=np.zeros(len(fpr)), where=overshoot > 0)
        fold_tpr = ranking.tpr[reached] - back * (ranking.tpr[reached] - ranking.tpr[before])
        tpr += fraction * fold_tpr
        thresholds += fraction * ranking.thresholds[before]
    is_new = np.append(True, (np.diff(fpr) > 0) | (np.diff(tpr) > 0))
    return _thinned_roc(fpr[is_new], tpr[is_new] / tpr[-1], thresholds[is_new][1:], points)


def mean_precision_recall_curve(
    folds: Sequence[tuple[float, Ranking]], points: int
) -> PrecisionRecallCurve:
    """Average precision-recall curves. `folds` is as in `mean_roc_curve`."""
    if not folds:
        return PrecisionRecallCurve(precision=[], recall=[], thresholds=[])
    recall = _knots((ranking.recall[ranking.recall > 0] for _, ranking in folds), points)
    precision, thresholds = np.zeros(len(recall)), np.zeros(len(recall))
    for fraction, ranking in folds:
        reached = np.searchsorted(ranking.recall, recall)
        precision += fraction * ranking.precision[reached]
        thresholds += fraction * ranking.thresholds[reached]
    return _thinned_precision_recall(np.minimum(precision, 1), recall, thresholds, points)


def _knots(rates: Iterable[Floats], points: int) -> Floats:
    """The x values at which curves are averaged."""
    knots = np.unique(np.concatenate(list(rates)))
    return knots[_evenly_spaced(knots, max(points, _MAX_KNOTS))]


def _thinned_roc(fpr: Floats, tpr: Floats, thresholds: Floats, points: int) -> RocCurve:
    """Keep at most `points` points. The first one, (0, 0), has no entry in `thresholds`."""
    kept = _evenly_spaced(fpr + tpr, points)
    return RocCurve(
        fpr=fpr[kept].tolist(),
        tpr=tpr[kept].tolist(),
        thresholds=[None, *thresholds[kept[1:] - 1].tolist()],
    )


def _thinned_precision_recall(
    precision: Floats, recall: Floats, thresholds: Floats, points: int
) -> PrecisionRecallCurve:
    # Points are spaced along the upper envelope, because the sawtooth would use them all up.
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    kept = _evenly_spaced(recall - envelope, points)
    return PrecisionRecallCurve(
        precision=precision[kept].tolist(),
        recall=recall[kept].tolist(),
        thresholds=thresholds[kept].tolist(),
    )


def _evenly_spaced(distances: Floats, points: int) -> Integers:
    """At most `points` indices, including both ends, spread evenly over ascending distances."""
    if len(distances) <= points:
        return np.arange(len(distances))
    marks = np.linspace(distances[0], distances[-1], points)[1:-1]
    return np.union1d([0, len(distances) - 1], np.searchsorted(distances[:-1], marks))
