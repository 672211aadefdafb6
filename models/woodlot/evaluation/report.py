"""Builds a report from held-out scores: the metrics, a baseline, curves and breakdowns.

A report depends on nothing but the scores, so it can be computed again with another threshold or
beta (a "what-if") long after training.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.evaluation.amounts import LorenzCurve, lorenz_curve
from woodlot.evaluation.baseline import Baseline, score_baseline
from woodlot.evaluation.breakdowns import (
    FoldReport,
    Reliability,
    Residuals,
    Subgroup,
    by_decile,
    by_third,
    per_fold,
    per_subgroup,
    reliability,
    residuals,
)
from woodlot.evaluation.comparison import MetricDifference, compare
from woodlot.evaluation.confusion import confusion_matrix
from woodlot.evaluation.curves import (
    PrecisionRecallCurve,
    RocCurve,
    mean_precision_recall_curve,
    mean_roc_curve,
)
from woodlot.evaluation.formulas import EvaluationSet, OneVsRest
from woodlot.evaluation.intervals import intervals_with_nulls, with_nulls
from woodlot.evaluation.losses import huber_delta
from woodlot.evaluation.metrics import (
    METRICS,
    Metric,
    applicable_metrics,
    compute_intervals,
    compute_values,
    headline_metrics,
)
from woodlot.evaluation.operating_points import (
    Gains,
    NetBenefit,
    ThresholdTable,
    gains,
    net_benefit,
    threshold_table,
)
from woodlot.evaluation.scores import (
    HeldOutScores,
    Interval,
    LeaderboardRow,
    LearningCurve,
    SecondModel,
    ThresholdChoice,
    ValidationSummary,
    choice_of,
)
from woodlot.evaluation.thresholds import stored_goal
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.schema import Label, Task

_DEFAULT_POINTS = 200
_POINTS_FOR_ALL_CLASSES = 3000


class ConfusionMatrix(BaseModel):
    labels: list[Label]
    counts: list[list[int | float]] = Field(
        description="Sums of row weights, with actual classes as rows and predicted as columns."
    )


class ClassReport(BaseModel):
    """One class against the rest."""

    label: Label
    support: int | float = Field(description="The total weight of the class's held-out rows.")
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]
    roc: RocCurve
    precision_recall: PrecisionRecallCurve


class ReportedObjective(BaseModel):
    """What a regression model minimises."""

    name: str
    params: dict[str, Any]
    reason: str | None = Field(None, description="One sentence on why.")


class WithinFolds(BaseModel):
    """The metrics that are measured within each fold of groups or periods, if they are defined."""

    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    headline: bool = Field(
        False,
        description="Whether the report's own `metrics` and curves are measured this way. False "
        "only in reports stored by release 0.1.0, where pooling the folds made little difference.",
    )


class Report(BaseModel):
    """Metrics on held-out rows. A field that does not apply to the task is left out."""

    task: Task
    objective: ReportedObjective | None = None
    headline: list[str] = Field(
        [], description="The metrics to read first. A regression leads with its objective's own."
    )
    positive_class: Label | None = None
    threshold: float | None = Field(
        None, description="The served model's threshold, or the what-if that was requested."
    )
    served_threshold: float | None = Field(
        None, description="The served model's threshold, even under a what-if."
    )
    threshold_choice: ThresholdChoice | None = None
    beta: float | None = None
    huber_delta: float | None = Field(
        None, description="The error at which the metric `huber` turns from squared to linear."
    )
    validation: ValidationSummary
    confusion_matrix: ConfusionMatrix | None = None
    metrics: dict[str, float | None] = Field(
        description="Each metric by name, or null if undefined. Multiclass has macro averages."
    )
    intervals: dict[str, Interval | None] = Field(
        description="Each metric's 95% confidence interval, clustered by group if there are groups."
    )
    baseline: Baseline
    per_fold: list[FoldReport]
    within_folds: WithinFolds | None = Field(
        None, description="Present if there are several folds of groups or periods."
    )
    roc: RocCurve | None = None
    precision_recall: PrecisionRecallCurve | None = None
    per_class: list[ClassReport] | None = None
    threshold_table: ThresholdTable | None = None
    gains: Gains | None = None
    net_benefit: NetBenefit | None = None
    reliability: Reliability | None = None
    residuals: Residuals | None = None
    lorenz: LorenzCurve | None = None
    by_decile: list[Subgroup] | None = Field(
        None,
        description="Actual against expected, in tenths of the exposure by rising predicted rate.",
    )
    by_third: list[Subgroup] | None = Field(
        None, description="Coverage and width, in thirds of the rows by rising prediction."
    )
    slices: dict[str, list[Subgroup]] | None = Field(
        None, description="The subgroups of each column named in the request's `slices`."
    )
    learning_curve: list[LearningCurve] | None = None
    leaderboard: list[LeaderboardRow] | None = None
    against: SecondModel | None = None
    comparison: dict[str, MetricDifference] | None = Field(
        None, description="Each metric by name, paired with that of the model in `against`."
    )

    @property
    def objective_choice(self) -> ObjectiveChoice:
        return choice_of(dict(self.objective or {}))


def build_report(
    scores: HeldOutScores,
    *,
    beta: float | None = None,
    threshold: float | None = None,
    points: int | None = None,
) -> Report:
    """Compute the report. Curves are thinned to at most `points` after their areas are taken.

    `threshold` predicts every row's label again, and `beta` changes only F-beta.
    """
    _check_options(scores.task, beta, threshold, points)
    held_out = scores if beta is None else replace(scores, beta=beta)
    if held_out.task == "binary" and held_out.scores is not None:
        held_out = held_out.take(np.argsort(-held_out.scores))  # One sort serves every subset.
    if threshold is not None:
        held_out = held_out.decided_at(threshold)
    if METRICS["huber"].applies(held_out):
        held_out = replace(held_out, huber_delta=huber_delta(held_out))
    data = EvaluationSet.of(held_out)
    applicable = applicable_metrics(data)
    metrics = with_nulls(compute_values(data, applicable))
    intervals = intervals_with_nulls(compute_intervals(data, applicable))
    if held_out.task == "binary":
        fields = _binary_fields(data, threshold, points or _DEFAULT_POINTS)
    elif held_out.task == "multiclass":
        fields = {"per_class": _per_class(data, points)}
    else:
        fields = _regression_fields(data, applicable, points or _DEFAULT_POINTS)
    if held_out.classes:
        fields |= {
            "beta": held_out.beta,
            "confusion_matrix": labelled_confusion_matrix(held_out, held_out.classes),
            "reliability": reliability(held_out),
        }
    if data.folds:
        fields["within_folds"] = _within_folds(metrics, intervals)
    optional: dict[str, Any] = {
        "objective": held_out.objective,
        "huber_delta": held_out.huber_delta,
        "slices": {
            name: per_subgroup(held_out, column, applicable)
            for name, column in held_out.slices.items()
        },
        "learning_curve": held_out.learning_curve,
        "against": held_out.against,
        "comparison": held_out.against and compare(held_out),
        # Replies leave out unset fields. Dumping these first marks their defaults as set.
        "leaderboard": [row.model_dump() for row in held_out.leaderboard],
        "threshold_choice": held_out.threshold_choice and held_out.threshold_choice.model_dump(),
    }
    return Report(
        task=held_out.task,
        headline=headline_metrics(held_out.task, held_out.objective, metrics),
        validation=held_out.validation,
        metrics=metrics,
        intervals=intervals,
        baseline=score_baseline(held_out, applicable, threshold),
        per_fold=per_fold(data, threshold),
        **fields,
        **{name: value for name, value in optional.items() if value},
    )


def _check_options(
    task: Task, beta: float | None, threshold: float | None, points: int | None
) -> None:
    if beta is not None and task == "regression":
        raise InputError("invalid_field", "'beta' applies to classification, not to regression")
    if beta is not None and not 0 < beta < math.inf:
        raise InputError("invalid_field", f"'beta' must be a number above 0, not {beta}")
    if threshold is not None and task != "binary":
        message = f"'threshold' applies to binary models, and this one is {task}"
        raise InputError("threshold_not_applicable", message)
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("invalid_field", f"'threshold' must be from 0 to 1, not {threshold}")
    if points is not None and points < 2:
        raise InputError("invalid_field", f"'points' must be at least 2, not {points}")


def _binary_fields(data: EvaluationSet, what_if: float | None, points: int) -> dict[str, Any]:
    held_out, (positive,) = data.held_out, data.classes
    assert held_out.classes is not None
    threshold = held_out.threshold if what_if is None else what_if
    goal = stored_goal(held_out.threshold_choice.goal) if held_out.threshold_choice else None
    return _curves(positive, points) | {
        "positive_class": held_out.classes[positive.index],
        "threshold": threshold,
        "served_threshold": held_out.threshold,
        "threshold_table": threshold_table(positive, threshold, goal),
        "gains": gains(positive),
        "net_benefit": net_benefit(positive.ranking),
    }


def _regression_fields(data: EvaluationSet, metrics: list[Metric], points: int) -> dict[str, Any]:
    def among(*names: str) -> list[Metric]:
        return [metric for metric in metrics if metric.name in names]

    held_out = data.held_out
    fields: dict[str, Any] = {"residuals": residuals(held_out, points)}
    if among("gini") and (curve := lorenz_curve(data, points)):
        fields["lorenz"] = curve
    if not among("pinball"):  # A quantile is not meant to match the mean.
        fields["by_decile"] = by_decile(held_out, among("actual_to_expected"))
    if of_ranges := among("coverage", "interval_width", "at_or_below"):
        fields["by_third"] = by_third(held_out, of_ranges)
    return fields


def _per_class(data: EvaluationSet, points: int | None) -> list[ClassReport]:
    held_out, n_classes = data.held_out, len(data.classes)
    points = points or min(_DEFAULT_POINTS, _POINTS_FOR_ALL_CLASSES // n_classes)
    supports = np.bincount(held_out.actual, held_out.weight, n_classes).astype(np.float64)
    return [
        ClassReport(
            label=label,
            support=support,
            metrics=with_nulls(compute_values(one)),
            intervals=intervals_with_nulls(compute_intervals(one)),
            **_curves(one, points),
        )
        for label, support, one in zip(
            held_out.classes or (), _integers_if_whole(supports), data.classes, strict=True
        )
    ]


def _curves(one: OneVsRest, points: int) -> dict[str, Any]:
    """The fields `roc` and `precision_recall` of one class."""
    if one.folds:
        return {
            "roc": mean_roc_curve(one.rankings, points),
            "precision_recall": mean_precision_recall_curve(one.rankings, points),
        }
    return {
        "roc": one.ranking.roc_curve(points),
        "precision_recall": one.ranking.precision_recall_curve(points),
    }


def labelled_confusion_matrix(held_out: HeldOutScores, labels: list[Label]) -> ConfusionMatrix:
    counts = confusion_matrix(held_out.actual, held_out.predicted, held_out.weight, len(labels))
    return ConfusionMatrix(labels=labels, counts=_integers_if_whole(counts))


def _integers_if_whole(totals: Floats) -> Any:
    """The totals as nested lists, of integers if all of them are whole numbers."""
    are_whole = np.all(totals == np.rint(totals)) and totals.max() < 2**53
    return (totals.astype(np.int64) if are_whole else totals).tolist()


def _within_folds(
    metrics: dict[str, float | None], intervals: dict[str, Interval | None]
) -> WithinFolds:
    names = [metric.name for metric in METRICS.values() if metric.within_folds]
    defined = {name: value for name in names if (value := metrics.get(name)) is not None}
    return WithinFolds(
        metrics=defined, intervals={name: intervals[name] for name in defined}, headline=True
    )
