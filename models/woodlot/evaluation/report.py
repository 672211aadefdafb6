"""Turns held-out scores into the report that users read."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.evaluation.breakdowns import (
    Baseline,
    FoldReport,
    Reliability,
    Residuals,
    Subgroup,
    baseline,
    per_fold,
    per_subgroup,
    reliability,
    residuals,
)
from woodlot.evaluation.confusion import confusion_matrix, overall_figures
from woodlot.evaluation.curves import PrecisionRecallCurve, RocCurve
from woodlot.evaluation.figures import ClassFigures, Figures, intervals_with_nulls, with_nulls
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
    ThresholdChoice,
    ValidationSummary,
)
from woodlot.evaluation.thresholds import stored_goal
from woodlot.evaluation.within_folds import SKILL_METRICS, MetricsWithinFolds, metrics_of
from woodlot.schema import Label, Task

_DEFAULT_POINTS = 200
_POINTS_FOR_ALL_CLASSES = 3000


class ConfusionMatrix(BaseModel):
    labels: list[Label]
    counts: list[list[int | float]] = Field(
        description="Actual classes as rows, predicted ones as columns. Sums of row weights."
    )


class ClassReport(BaseModel):
    """One class against the rest."""

    label: Label
    support: int | float = Field(description="The total weight of the class's held-out rows.")
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]
    roc: RocCurve
    precision_recall: PrecisionRecallCurve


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
    """Figures from held-out rows. A field that does not apply to the task is left out."""

    task: Task
    positive_class: Label | None = None
    threshold: float | None = Field(
        None, description="The served model's threshold, or the what-if that was asked for."
    )
    served_threshold: float | None = Field(
        None, description="The served model's threshold, also under a what-if."
    )
    threshold_choice: ThresholdChoice | None = None
    beta: float | None = None
    validation: ValidationSummary
    confusion_matrix: ConfusionMatrix | None = None
    metrics: dict[str, float | None] = Field(
        description="Each figure by name; null where undefined. Multiclass has macro averages."
    )
    intervals: dict[str, Interval | None] = Field(
        description="Each figure's 95% interval, by group where there are groups."
    )
    baseline: Baseline
    per_fold: list[FoldReport]
    within_folds: WithinFolds | None = Field(
        None, description="For several folds of groups or periods."
    )
    roc: RocCurve | None = None
    precision_recall: PrecisionRecallCurve | None = None
    per_class: list[ClassReport] | None = None
    threshold_table: ThresholdTable | None = None
    gains: Gains | None = None
    net_benefit: NetBenefit | None = None
    reliability: Reliability | None = None
    residuals: Residuals | None = None
    slices: dict[str, list[Subgroup]] | None = Field(
        None, description="The subgroups of each column named in the request's `slices`."
    )
    learning_curve: list[LearningCurve] | None = None
    leaderboard: list[LeaderboardRow] | None = None


def build_report(
    scores: HeldOutScores,
    *,
    beta: float | None = None,
    threshold: float | None = None,
    points: int | None = None,
) -> Report:
    """Compute the report, with curves thinned to at most `points` after their areas are taken.

    `threshold` decides every row anew; `beta` changes only the F-beta figures.
    """
    _check_options(scores.task, beta, threshold, points)
    held_out = scores if beta is None else replace(scores, beta=beta)
    if held_out.task == "binary" and held_out.scores is not None:
        held_out = held_out.take(np.argsort(-held_out.scores))
    if threshold is not None:
        held_out = held_out.decided_at(threshold)
    figures = metrics_of(held_out)
    metrics, intervals = with_nulls(figures.values()), intervals_with_nulls(figures.intervals())
    if held_out.task == "binary":
        fields = _binary_fields(figures, threshold, points or _DEFAULT_POINTS)
    elif held_out.task == "multiclass":
        fields = {"per_class": _per_class(figures, points)}
    else:
        fields = {"residuals": residuals(held_out, points or _DEFAULT_POINTS)}
    if held_out.classes:
        fields |= {
            "beta": held_out.beta,
            "confusion_matrix": _confusion(held_out, held_out.classes),
            "reliability": reliability(held_out),
        }
    if isinstance(figures, MetricsWithinFolds):
        fields["within_folds"] = _within_folds(metrics, intervals)
    if_any: dict[str, Any] = {
        "slices": {column: per_subgroup(held_out, column) for column in held_out.slices},
        "learning_curve": held_out.learning_curve,
        # Through their dumps, so that fields left at their defaults are sent too.
        "leaderboard": [row.model_dump() for row in held_out.leaderboard],
        "threshold_choice": held_out.threshold_choice and held_out.threshold_choice.model_dump(),
    }
    return Report(
        task=held_out.task,
        validation=held_out.validation,
        metrics=metrics,
        intervals=intervals,
        baseline=baseline(held_out, threshold),
        per_fold=per_fold(figures, threshold),
        **fields,
        **{name: part for name, part in if_any.items() if part},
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


def _binary_fields(figures: Figures, what_if: float | None, points: int) -> dict[str, Any]:
    held_out, (positive,) = figures.held_out, figures.classes
    assert held_out.classes is not None and held_out.positive_index is not None  # noqa: PT018
    threshold = held_out.threshold if what_if is None else what_if
    goal = stored_goal(held_out.threshold_choice.goal) if held_out.threshold_choice else None
    table = threshold_table(positive.ranking, held_out.beta, threshold, goal)
    if isinstance(figures, MetricsWithinFolds):
        for point in (*table.rows, *table.best.values()):
            point.metrics |= _skill_at(positive, point.threshold)
    return {
        "positive_class": held_out.classes[held_out.positive_index],
        "threshold": threshold,
        "served_threshold": held_out.threshold,
        "roc": positive.roc_curve(points),
        "precision_recall": positive.precision_recall_curve(points),
        "threshold_table": table,
        "gains": _mean_gains(positive),
        "net_benefit": net_benefit(positive.ranking),
    }


def _skill_at(positive: ClassFigures, threshold: float) -> dict[str, float | None]:
    """The threshold table's comparisons with chance, as means over the folds."""
    if not positive.rankings:
        return {"mcc": None, "youden": None}
    mcc = youden = 0.0
    for fraction, ranking in positive.rankings:
        (tp,), (fp,) = ranking.flagged_at(np.array([threshold]))
        counts = np.array([[ranking.negatives - fp, fp], [ranking.positives - tp, tp]])
        mcc += fraction * overall_figures(counts)["mcc"]
        youden += fraction * float(tp / ranking.positives - fp / ranking.negatives)
    return {"mcc": mcc, "youden": youden}


def _mean_gains(positive: ClassFigures) -> Gains:
    """Each fold flags the same fraction of its own rows."""
    if not (rankings := positive.rankings):
        return Gains(share=[], gain=[], lift=[])
    curves = [gains(ranking) for _, ranking in rankings]
    share, fractions = curves[0].share, [fraction for fraction, _ in rankings]
    gain = np.average([curve.gain for curve in curves], axis=0, weights=fractions)
    return Gains(share=share, gain=gain.tolist(), lift=(gain / share).tolist())


def _within_folds(
    metrics: dict[str, float | None], intervals: dict[str, Interval | None]
) -> WithinFolds:
    defined = {name: value for name in SKILL_METRICS if (value := metrics.get(name)) is not None}
    return WithinFolds(
        metrics=defined, intervals={name: intervals[name] for name in defined}, headline=True
    )


def _per_class(figures: Figures, points: int | None) -> list[ClassReport]:
    held_out, n_classes = figures.held_out, len(figures.classes)
    points = points or min(_DEFAULT_POINTS, _POINTS_FOR_ALL_CLASSES // n_classes)
    supports = np.bincount(held_out.actual, held_out.weight, n_classes).astype(np.float64)
    return [
        ClassReport(
            label=label,
            support=support,
            metrics=with_nulls(each.values()),
            intervals=intervals_with_nulls(each.intervals()),
            roc=each.roc_curve(points),
            precision_recall=each.precision_recall_curve(points),
        )
        for label, support, each in zip(
            held_out.classes or (), _whole_if_possible(supports), figures.classes, strict=True
        )
    ]


def _confusion(held_out: HeldOutScores, labels: list[Label]) -> ConfusionMatrix:
    counts = confusion_matrix(held_out.actual, held_out.predicted, held_out.weight, len(labels))
    return ConfusionMatrix(labels=labels, counts=_whole_if_possible(counts))


def _whole_if_possible(totals: Floats) -> Any:
    """Nested lists of the totals, as integers where they all count whole rows."""
    are_whole = np.all(totals == np.rint(totals)) and totals.max() < 2**53
    return (totals.astype(np.int64) if are_whole else totals).tolist()
