"""Ranks models by one figure, and says how surely two of them differ on the same rows."""

import math

from woodlot.evaluation.figures import with_nulls
from woodlot.evaluation.intervals import or_null
from woodlot.evaluation.scores import HeldOutScores
from woodlot.evaluation.within_folds import metrics_of
from woodlot.schema import Task

_CLASSIFICATION = {"log_loss": -1, "brier": -1} | dict.fromkeys(
    (
        *("roc_auc", "gini", "average_precision", "accuracy", "balanced_accuracy", "g_mean"),
        *("mcc", "precision", "recall", "f1", "f_beta"),
    ),
    1,
)
RANKABLE_METRICS: dict[Task, dict[str, int]] = {
    "binary": _CLASSIFICATION,
    "multiclass": _CLASSIFICATION,
    "regression": {"rmse": -1, "mse": -1, "mae": -1, "r2": 1},
}
"""With 1 where higher is better, and -1 where lower is."""
DEFAULT_METRICS: dict[Task, str] = {
    "binary": "roc_auc",
    "multiclass": "log_loss",
    "regression": "rmse",
}


def rankable_metrics(task: Task | None = None) -> list[str]:
    """The names of the metrics that can rank models of a task, or of any task."""
    tasks = [task] if task else list(RANKABLE_METRICS)
    return list(dict.fromkeys(name for each in tasks for name in RANKABLE_METRICS[each]))


def metric_direction(name: str) -> int:
    """1 if a higher value of the metric is better, and -1 if a lower one is."""
    return (RANKABLE_METRICS["binary"] | RANKABLE_METRICS["regression"])[name]


def comparable_values(scores: HeldOutScores) -> dict[str, float | None]:
    """The `metrics` of a report."""
    return with_nulls(metrics_of(scores).values())


def metric_value(scores: HeldOutScores, metric: str) -> float | None:
    return or_null(metrics_of(scores).estimate(metric).value)


def paired_difference(
    scores: HeldOutScores, best: HeldOutScores, metric: str
) -> tuple[float, float, float] | None:
    """A figure minus that of `best`, then the ends of its 95% interval; None where undefined.

    Both must list the same entries in the same order, so that the rows' own luck cancels.
    """
    figures = metrics_of(scores)
    own, other = figures.estimate(metric), metrics_of(best).estimate(metric)
    difference = own.value - other.value
    if not math.isfinite(difference):
        return None
    margin = figures.units.margin(own.influence - other.influence)
    return (difference, difference - margin, difference + margin) if margin >= 0 else None
