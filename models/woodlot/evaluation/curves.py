"""ROC and precision-recall curves, and the exact areas under them, from one sort.

Rows with equal scores enter together, so nothing depends on the order of the rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from woodlot.arrays import Bools, Floats, Integers


class RocCurve(BaseModel):
    """From (0, 0) to (1, 1). Empty unless there are both positive and negative rows."""

    fpr: list[float]
    tpr: list[float]
    thresholds: list[float | None] = Field(
        description="Each point's lowest positive score; null where no row is called positive."
    )


class PrecisionRecallCurve(BaseModel):
    """From the highest threshold to the lowest. Empty unless there are positive rows."""

    precision: list[float]
    recall: list[float]
    thresholds: list[float]


@dataclass(frozen=True)
class Ranking:
    """For each distinct score, highest first, the weight of the rows at or above it."""

    thresholds: Floats
    true_positives: Floats
    false_positives: Floats

    @classmethod
    def of(cls, scores: Floats, is_positive: Bools, weights: Floats) -> Self:
        weighted = np.flatnonzero(weights)
        order = weighted[np.argsort(-scores[weighted])]
        scores, is_positive, weights = scores[order], is_positive[order], weights[order]
        last_of_tie = np.flatnonzero(np.diff(scores, append=-np.inf))
        return cls(
            thresholds=scores[last_of_tie],
            true_positives=np.cumsum(weights * is_positive)[last_of_tie],
            false_positives=np.cumsum(weights * ~is_positive)[last_of_tie],
        )

    @property
    def has_positives(self) -> bool:
        return bool(self.true_positives[-1] > 0)

    @property
    def has_both_classes(self) -> bool:
        return self.has_positives and bool(self.false_positives[-1] > 0)

    def roc_auc(self) -> float:
        """The chance that a positive row outranks a negative one, a tie counting half."""
        return float(np.trapezoid(self._tpr, self._fpr)) if self.has_both_classes else math.nan

    def average_precision(self) -> float:
        """The precision at each threshold, weighted by the recall gained there."""
        return (
            float(np.sum(np.diff(self._tpr) * self._precision)) if self.has_positives else math.nan
        )

    def roc_curve(self, points: int) -> RocCurve:
        if not self.has_both_classes:
            return RocCurve(fpr=[], tpr=[], thresholds=[])
        kept = _evenly_along(self._fpr + self._tpr, points)
        return RocCurve(
            fpr=self._fpr[kept].tolist(),
            tpr=self._tpr[kept].tolist(),
            thresholds=[None, *self.thresholds[kept[1:] - 1].tolist()],
        )

    def precision_recall_curve(self, points: int) -> PrecisionRecallCurve:
        if not self.has_positives:
            return PrecisionRecallCurve(precision=[], recall=[], thresholds=[])
        recall = self._tpr[1:]
        # Measured along the curve's upper envelope, or its saw teeth would use up the points.
        envelope = np.maximum.accumulate(self._precision[::-1])[::-1]
        kept = _evenly_along(recall - envelope, points)
        return PrecisionRecallCurve(
            precision=self._precision[kept].tolist(),
            recall=recall[kept].tolist(),
            thresholds=self.thresholds[kept].tolist(),
        )

    @cached_property
    def _tpr(self) -> Floats:
        return np.append(0.0, self.true_positives / self.true_positives[-1])

    @cached_property
    def _fpr(self) -> Floats:
        return np.append(0.0, self.false_positives / self.false_positives[-1])

    @cached_property
    def _precision(self) -> Floats:
        return self.true_positives / (self.true_positives + self.false_positives)


def _evenly_along(distances: Floats, points: int) -> Integers:
    """At most `points` positions, both ends among them, evenly spread over rising distances."""
    if len(distances) <= points:
        return np.arange(len(distances))
    marks = np.linspace(distances[0], distances[-1], points)[1:-1]
    return np.union1d([0, len(distances) - 1], np.searchsorted(distances[:-1], marks))
