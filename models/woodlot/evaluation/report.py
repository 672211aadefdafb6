"""Turns held-out scores into the report that users read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from woodlot.arrays import Floats
from woodlot.errors import InputError
from woodlot.evaluation.confusion import (
    binary_figures,
    confusion_matrix,
    multiclass_figures,
    one_against_rest,
)
from woodlot.evaluation.curves import PrecisionRecallCurve, Ranking, RocCurve
from woodlot.evaluation.losses import brier, log_loss, regression_errors
from woodlot.evaluation.scores import HeldOutScores, Label, Task, ValidationSummary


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
    roc: RocCurve
    precision_recall: PrecisionRecallCurve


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
    beta: float | None = None
    validation: ValidationSummary
    confusion_matrix: ConfusionMatrix | None = None
    metrics: dict[str, float | None] = Field(
        description="Each figure by name; null where undefined. Multiclass has macro averages."
    )
    roc: RocCurve | None = None
    precision_recall: PrecisionRecallCurve | None = None
    per_class: list[ClassReport] | None = None


def build_report(
    scores: HeldOutScores,
    *,
    beta: float | None = None,
    threshold: float | None = None,
    points: int = 200,
) -> Report:
    """Compute the report, with curves thinned to at most `points` after their areas are taken.

    `threshold` decides every row anew; `beta` changes only the F-beta figures.
    """
    _check_options(scores.task, beta, threshold, points)
    beta = scores.beta if beta is None else beta
    if scores.task == "binary":
        fields = _binary_fields(scores, beta, threshold, points)
    elif scores.task == "multiclass":
        fields = _multiclass_fields(scores, beta, points)
    else:
        errors = regression_errors(scores.actual, scores.predicted, scores.weight)
        fields = {"metrics": _with_nulls(errors)}
    return Report(task=scores.task, validation=scores.validation, **fields)


def _check_options(task: Task, beta: float | None, threshold: float | None, points: int) -> None:
    if beta is not None and task == "regression":
        raise InputError("invalid_beta", "'beta' applies to classification, not to regression")
    if beta is not None and not 0 < beta < math.inf:
        raise InputError("invalid_beta", f"'beta' must be a number above 0, not {beta}")
    if threshold is not None and task != "binary":
        message = f"'threshold' applies to binary models, and this one is {task}"
        raise InputError("invalid_threshold", message)
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("invalid_threshold", f"'threshold' must be from 0 to 1, not {threshold}")
    if points < 2:
        raise InputError("invalid_points", f"'points' must be at least 2, not {points}")


def _binary_fields(
    held_out: HeldOutScores, beta: float, threshold: float | None, points: int
) -> dict[str, Any]:
    scores, classes, positive = held_out.scores, held_out.classes, held_out.positive_index
    assert scores is not None and classes is not None and positive is not None  # noqa: PT018
    predicted = held_out.predicted
    if threshold is not None:
        predicted = np.where(scores >= threshold, positive, 1 - positive)
    counts = confusion_matrix(held_out.actual, predicted, held_out.weight, 2)
    ranking = Ranking.of(scores, held_out.actual == positive, held_out.weight)
    probabilities = np.column_stack([1 - scores, scores] if positive else [scores, 1 - scores])
    figures = _class_figures(counts, positive, ranking, beta) | _losses(held_out, probabilities)
    return {
        "positive_class": classes[positive],
        "threshold": held_out.threshold if threshold is None else threshold,
        "served_threshold": held_out.threshold,
        "beta": beta,
        "confusion_matrix": ConfusionMatrix(labels=classes, counts=_whole_if_possible(counts)),
        "metrics": _with_nulls(figures),
        "roc": ranking.roc_curve(points),
        "precision_recall": ranking.precision_recall_curve(points),
    }


def _multiclass_fields(held_out: HeldOutScores, beta: float, points: int) -> dict[str, Any]:
    probabilities, classes = held_out.scores, held_out.classes
    assert probabilities is not None and classes is not None  # noqa: PT018
    counts = confusion_matrix(held_out.actual, held_out.predicted, held_out.weight, len(classes))
    supports = _whole_if_possible(counts.sum(axis=1))
    per_class = []
    for index, label in enumerate(classes):
        ranking = Ranking.of(probabilities[:, index], held_out.actual == index, held_out.weight)
        per_class.append(
            ClassReport(
                label=label,
                support=supports[index],
                metrics=_with_nulls(_class_figures(counts, index, ranking, beta)),
                roc=ranking.roc_curve(points),
                precision_recall=ranking.precision_recall_curve(points),
            )
        )
    figures = multiclass_figures(counts, beta)
    for name in ("roc_auc", "gini", "average_precision"):
        areas = [area for report in per_class if (area := report.metrics[name]) is not None]
        figures[name] = sum(areas) / len(areas) if areas else math.nan
    return {
        "beta": beta,
        "confusion_matrix": ConfusionMatrix(labels=classes, counts=_whole_if_possible(counts)),
        "metrics": _with_nulls(figures | _losses(held_out, probabilities)),
        "per_class": per_class,
    }


def _class_figures(counts: Floats, index: int, ranking: Ranking, beta: float) -> dict[str, float]:
    auc = ranking.roc_auc()
    areas = {"roc_auc": auc, "gini": 2 * auc - 1, "average_precision": ranking.average_precision()}
    return binary_figures(one_against_rest(counts, index), beta) | areas


def _losses(held_out: HeldOutScores, probabilities: Floats) -> dict[str, float]:
    return {
        "log_loss": log_loss(held_out.actual, probabilities, held_out.weight),
        "brier": brier(held_out.actual, probabilities, held_out.weight),
    }


def _with_nulls(figures: Mapping[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


def _whole_if_possible(totals: Floats) -> Any:
    """Nested lists of the totals, as integers where they all count whole rows."""
    are_whole = np.all(totals == np.rint(totals)) and totals.max() < 2**53
    return (totals.astype(np.int64) if are_whole else totals).tolist()
