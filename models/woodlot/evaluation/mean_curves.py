"""Averages the curves of several folds, so that the area under the mean is the mean of the areas.

ROC curves are averaged at equal false positive rates, and precision at equal recall. A point's
threshold is the mean of the thresholds at which the folds reach it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.evaluation.curves import (
    PrecisionRecallCurve,
    Ranking,
    RocCurve,
    evenly_along,
    thinned_precision_recall,
    thinned_roc,
)

_MOST_KNOTS = 5000
"""Every fold is read at every knot, so their number is bounded."""


def mean_roc_curve(folds: Sequence[tuple[float, Ranking]], points: int) -> RocCurve:
    """`folds` holds each ranking with its fraction of the weight."""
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
        # A knot between two of the fold's points lies on the line that joins them.
        overshoot, width = ranking.fpr[reached] - fpr, ranking.fpr[reached] - ranking.fpr[before]
        back = np.divide(overshoot, width, out=np.zeros(len(fpr)), where=overshoot > 0)
        own = ranking.tpr[reached] - back * (ranking.tpr[reached] - ranking.tpr[before])
        tpr += fraction * own
        thresholds += fraction * ranking.thresholds[before]
    is_new = np.append(True, (np.diff(fpr) > 0) | (np.diff(tpr) > 0))
    return thinned_roc(fpr[is_new], tpr[is_new] / tpr[-1], thresholds[is_new][1:], points)


def mean_precision_recall_curve(
    folds: Sequence[tuple[float, Ranking]], points: int
) -> PrecisionRecallCurve:
    """`folds` holds each ranking with its fraction of the weight."""
    if not folds:
        return PrecisionRecallCurve(precision=[], recall=[], thresholds=[])
    recall = _knots((ranking.recall[ranking.recall > 0] for _, ranking in folds), points)
    precision, thresholds = np.zeros(len(recall)), np.zeros(len(recall))
    for fraction, ranking in folds:
        reached = np.searchsorted(ranking.recall, recall)
        precision += fraction * ranking.precision[reached]
        thresholds += fraction * ranking.thresholds[reached]
    return thinned_precision_recall(np.minimum(precision, 1), recall, thresholds, points)


def _knots(rates: Iterable[Floats], points: int) -> Floats:
    knots = np.unique(np.concatenate(list(rates)))
    return knots[evenly_along(knots, max(points, _MOST_KNOTS))]
