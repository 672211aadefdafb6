"""Measures served predictions against their outcomes, and tests for a drop since training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array
from woodlot.evaluation import METRICS, HeldOutScores, ValidationSummary, default_metric
from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.intervals import NORMAL_QUANTILE, intervals_with_nulls, with_nulls
from woodlot.evaluation.metrics import (
    applicable_metrics,
    compute_intervals,
    compute_values,
    metric_direction,
)
from woodlot.evaluation.scores import Interval
from woodlot.schema import Target

LATEST_LABELLED_ROWS = 500
MIN_ROWS_FOR_DROP = 30

_STANDARD_ERRORS = 3.0
"""Two metrics on two sets of rows share 2.5% of false alarms, which would need 2.5 standard errors.
The rest allows for intervals that are too narrow on heavy tails and on related rows."""
_LARGE_FRACTION = 0.1
_LARGE_DROP_IN_SCORE = 0.02


class Measured(NamedTuple):
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]


class Drop(NamedTuple):
    metric: str
    value: float
    in_training: float


@dataclass(frozen=True)
class MetricSettings:
    """What a model's own report was computed with, so that the metrics are comparable."""

    target: Target
    objective: dict[str, Any] | None = None
    beta: float = 1.0
    huber_delta: float | None = None

    def scores(self, actual: Array, columns: Mapping[str, Any]) -> HeldOutScores:
        """`columns` are fields of `HeldOutScores`. Rows without an actual value are left out."""
        rows = np.flatnonzero(~np.isnan(actual))
        if self.target.task == "binary":  # One sort then serves every metric.
            rows = rows[np.argsort(-columns["scores"][rows])]
        dtype, n_rows = np.int64 if self.target.classes else np.float64, len(rows)
        taken = {name: values[rows] for name, values in columns.items()}
        return HeldOutScores(
            row=np.arange(n_rows),
            repeat=np.zeros(n_rows, np.int32),
            fold=np.zeros(n_rows, np.int32),
            weight=np.ones(n_rows),
            actual=actual[rows].astype(dtype),
            predicted=taken.pop("predicted").astype(dtype),
            task=self.target.task,
            validation=ValidationSummary(method="dataset", rows=n_rows),
            classes=self.target.classes,
            positive_index=self.target.positive_index,
            beta=self.beta,
            objective=self.objective,
            huber_delta=self.huber_delta,
            **taken,
        )


def measure(scores: HeldOutScores, names: Sequence[str] | None = None) -> Measured:
    """The `metrics` and `intervals` of a report on these rows, or only those in `names`."""
    if not len(scores.row):
        return Measured({}, {})
    data = EvaluationSet.of(scores)
    metrics = [each for each in applicable_metrics(data) if names is None or each.name in names]
    values, intervals = compute_values(data, metrics), compute_intervals(data, metrics)
    return Measured(with_nulls(values), intervals_with_nulls(intervals))


def watched_metrics(settings: MetricSettings) -> list[str]:
    """The metrics that can raise an alert. None depends on a request's threshold."""
    if settings.target.task == "binary":
        return ["roc_auc", "log_loss"]
    if settings.target.task == "multiclass":
        return ["accuracy", "log_loss"]
    own = default_metric("regression", settings.objective)
    # A quantile is not meant to have a small absolute error.
    return [own] if own in ("mae", "pinball") else [own, "mae"]


def can_show_drop(scores: HeldOutScores) -> bool:
    """Outcomes of a single class are a selection, as when only the frauds are reported."""
    has_enough = len(scores.row) >= MIN_ROWS_FOR_DROP
    return has_enough and (not scores.classes or bool(np.ptp(scores.actual)))


def find_drop(now: Measured, training: Sequence[Measured], names: Sequence[str]) -> Drop | None:
    """The first metric that is clearly and considerably worse than in each of `training`."""
    for name in names:
        if training and all(_is_worse(name, now, each) for each in training):
            return Drop(name, now.metrics[name] or 0.0, training[0].metrics[name] or 0.0)
    return None


def _is_worse(name: str, now: Measured, training: Measured) -> bool:
    value, expected = now.metrics.get(name), training.metrics.get(name)
    if value is None or expected is None:
        return False
    higher_is_better = metric_direction(name) > 0
    drop = metric_direction(name) * (expected - value)
    # Each interval counts with its side that faces the other value. A loss that is the same in
    # every row, such as a perfect model's, has no interval and no noise.
    own_end = (now.intervals.get(name) or (value, value))[higher_is_better]
    other_end = (training.intervals.get(name) or (expected, expected))[not higher_is_better]
    standard_error = math.hypot(own_end - value, other_end - expected) / NORMAL_QUANTILE
    large = _LARGE_FRACTION * (1 - expected if higher_is_better else expected)
    if METRICS[name].format != "number":
        large = max(large, _LARGE_DROP_IN_SCORE)
    return drop > max(large, _STANDARD_ERRORS * standard_error)
