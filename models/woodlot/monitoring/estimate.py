"""Estimates a classifier's metrics without outcomes, from its calibrated probabilities.

Each row counts towards every class by its probability. That follows a change in the mix of rows,
but cannot see a change in how the target depends on them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation import METRICS
from woodlot.evaluation.confusion import ConfusionCounts, ConfusionFormula
from woodlot.evaluation.curves import Ranking
from woodlot.evaluation.intervals import with_nulls
from woodlot.monitoring.performance import MetricSettings

_MAX_CALIBRATION_ERROR = 0.05


class Expected(NamedTuple):
    metrics: dict[str, float | None]
    matrix: Floats
    """Fractions of the rows, with actual classes as rows and predicted ones as columns."""


def class_probabilities(scores: Floats, positive_index: int | None) -> list[Floats]:
    """A column for each class. A binary model's scores are those of its positive class alone."""
    if positive_index is None:
        return list(scores.T)
    return [1 - scores, scores] if positive_index else [scores, 1 - scores]


def estimate_metrics(settings: MetricSettings, predicted: Integers, scores: Floats) -> Expected:
    """The metrics of the expected confusion matrix, and a binary model's expected areas."""
    target, positive = settings.target, settings.target.positive_index
    by_class = class_probabilities(scores, positive)
    sums = [np.bincount(predicted, each, len(target.classes)) for each in by_class]
    matrix = np.array(sums) / len(predicted)
    # A binary formula wants the positive class last.
    counts = ConfusionCounts(matrix[::-1, ::-1] if positive == 0 else matrix, settings.beta)
    values = {
        name: metric.formula.of_counts(counts)
        for name, metric in METRICS.items()
        if target.task in metric.tasks and isinstance(metric.formula, ConfusionFormula)
    }
    if positive is not None:
        ordered = np.sort(scores)[::-1]
        ranking = Ranking.of_weights(ordered, ordered, 1 - ordered)
        values |= {"roc_auc": ranking.roc_auc(), "average_precision": ranking.average_precision()}
    return Expected(with_nulls(values), matrix)


def proved_calibrated(report: Mapping[str, Any]) -> bool:
    """Whether a report's calibration error is small, beyond what its few rows would give."""
    reliability = report["reliability"]
    predicted, fractions = np.array(reliability["predicted"]), np.array(reliability["weight"])
    fractions = fractions / fractions.sum()
    # This is the mean absolute value of each bin's binomial error, times the bin's fraction.
    variances = (predicted * (1 - predicted)).clip(0) * fractions / report["validation"]["rows"]
    noise = float(np.sqrt(2 / np.pi * variances).sum())
    return bool(reliability["expected_calibration_error"] - noise <= _MAX_CALIBRATION_ERROR)
