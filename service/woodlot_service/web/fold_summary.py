"""Sentences about a report's folds. They matter because a mean can hide a fold that failed."""

import numpy as np

from woodlot.evaluation import METRICS, Report
from woodlot_service.backend import Backend
from woodlot_service.reports.store import load_scores
from woodlot_service.storage.tables import ReportRecord
from woodlot_service.web.formats import as_metric, cell, listed, percent

_QUOTED_METRICS = {"binary": ["recall", "precision"], "multiclass": ["accuracy"]}
"""The metrics that a report's opening sentence quotes."""
_WIDE_SPREAD = 0.1
_SCARCITY = 4
"""A class is scarce if its fraction of the held-out rows is this many times that in training."""


def fold_range(report: Report) -> str:
    """The lowest and highest value of each metric in the headline. Empty without several folds."""
    if len(report.per_fold) < 2:
        return ""
    ranges = []
    for metric in _QUOTED_METRICS.get(report.task) or [quoted_metric(report)]:
        name = "the mean error" if metric == "mae" else METRICS[metric].label.lower()
        if values := _values(report, metric):
            low, high = as_metric(min(values), metric), as_metric(max(values), metric)
            span = f"is {low} in each" if low == high else f"ranges from {low} to {high}"
            ranges.append(f"{name} {span}")
    return f"Over {len(report.per_fold)} folds, {', and '.join(ranges)}." if ranges else ""


def quoted_metric(report: Report) -> str:
    """The metric of a regression's opening sentence: the plainest that suits its objective."""
    return {"deviance": "deviance_explained", "pinball": "pinball"}.get(report.headline[0], "mae")


def baseline_guess(report: Report) -> str:
    """What a regression's baseline predicts, for the objective's own metric."""
    level = report.objective_choice.level
    return "mean" if level is None else "median" if level == 0.5 else f"{level * 100:g}% quantile"


def has_weak_fold(report: Report) -> bool:
    """Whether the folds differ enough to call `scarce_classes`, which must load the scores."""
    values = _values(report, "accuracy")
    spread = max(values, default=0) - min(values, default=0)
    return report.task == "multiclass" and spread >= _WIDE_SPREAD


def scarce_classes(backend: Backend, record: ReportRecord, report: Report) -> str:
    """Names the classes that the weakest fold got wrong and had hardly trained on, if any."""
    weakest = min(report.per_fold, key=lambda fold: fold.metrics["accuracy"] or 0)
    scores, key = load_scores(backend, record), (weakest.repeat, weakest.fold)
    priors = next((each.baseline for each in scores.folds if (each.repeat, each.fold) == key), None)
    if priors is None or scores.classes is None:
        return ""
    in_fold = (scores.repeat == weakest.repeat) & (scores.fold == weakest.fold)
    actual, weights = scores.actual[in_fold], scores.weight[in_fold] / scores.weight[in_fold].sum()
    held_out = np.bincount(actual, weights, len(priors))
    wrong = np.bincount(actual, weights * (scores.predicted[in_fold] != actual), len(priors))
    trained = np.array(priors)
    is_cause = (_SCARCITY * trained < held_out) & (2 * wrong > held_out)
    # Classes that account for few of the fold's mistakes do not explain it.
    if 2 * wrong[is_cause].sum() <= wrong.sum():
        return ""
    names = listed([cell(scores.classes[at]) for at in np.flatnonzero(is_cause)], limit=5)
    rows, prior = _training_rows(report), trained[is_cause].sum()
    lack = f"against only {percent(prior)} of its {rows}" if prior else f"which its {rows} lacked"
    return (
        f"In the lowest fold, {percent(held_out[is_cause].sum())} of the rows are {names}, {lack}."
    )


def baseline_rows(report: Report) -> str:
    """A phrase for the rows from which the baseline took its majority class or its mean."""
    is_trained = report.baseline.learnt_from == "training_rows"
    return f"the {_training_rows(report)}" if is_trained else "these rows"


def within_folds_note(report: Report, metric: str) -> str:
    """A note for a metric that is measured within folds. Empty for a pooled metric."""
    within = report.within_folds
    if not (within and within.headline and metric in within.metrics):
        return ""
    return (
        "Measured within folds"
        if metric in ("r2", "deviance_explained")
        else "Averaged within folds"
    )


def _training_rows(report: Report) -> str:
    return "earlier (training) rows" if report.validation.method == "time" else "training rows"


def _values(report: Report, metric: str) -> list[float]:
    return [value for fold in report.per_fold if (value := fold.metrics.get(metric)) is not None]
