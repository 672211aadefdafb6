"""Where a run's headline figures say something else than their reader would take them to."""

import math

import numpy as np

from woodlot.errors import Notice
from woodlot.evaluation import HeldOutScores, ThresholdGoal
from woodlot.evaluation.figures import Figures
from woodlot.evaluation.within_folds import within_folds

_NOTABLE_AREA = 0.02
_NOTABLE_RATIO = 1.5
_PROMISED_FIGURES = {"min_recall": "recall", "min_precision": "precision"}


def differing_folds(scores: HeldOutScores) -> list[Notice]:
    if len(scores.folds) < 2:
        return []
    figures = Figures(scores)
    within = within_folds(figures, ["roc_auc"]).get("roc_auc")
    if within is None:
        return []
    pooled = figures.estimate("roc_auc").value
    if abs(pooled - within.value) < _NOTABLE_AREA:
        return []
    message = (
        f"the ROC AUC is {pooled:.3f} over all folds' rows together, but {within.value:.3f} within "
        "folds. The folds' models score on different levels, as when the classes' shares differ "
        "between groups or periods, so quote the report's 'within_folds'"
    )
    return [Notice("folds_differ", message)]


def unstable_threshold(goal: ThresholdGoal | None, scores: HeldOutScores) -> list[Notice]:
    """The counts come from each fold's own threshold, which may be far from the served one."""
    if scores.threshold is None:
        return []
    own, served = (
        np.count_nonzero(each.predicted == scores.positive_index)
        for each in (scores, scores.decided_at(scores.threshold))
    )
    fewer, more = sorted([own, served])
    if more < _NOTABLE_RATIO * fewer or more - fewer <= 2 * math.sqrt(own + served):
        return []
    chose_differently = any(fold.candidate != scores.folds[0].candidate for fold in scores.folds)
    if goal is None and chose_differently:
        cause = (
            "The folds chose different candidates, and a treatment for imbalance moves the default "
            "threshold; set a 'threshold' goal, which all of them then meet"
        )
    else:
        cause = "The threshold depends much on the rows that it is made on, so a fixed one is safer"
    message = (
        f"the folds' own thresholds raise {own} alerts on the held-out rows, which the report "
        f"counts, but the served threshold would raise {served}, as the report shows with "
        f"?threshold={scores.threshold:.4g}. {cause}. 'per_fold' has each threshold"
    )
    return [Notice("threshold_unstable", message)]


def held_out_shortfall(goal: ThresholdGoal, scores: HeldOutScores) -> str | None:
    """A goal can be met by luck on the rows that the threshold is chosen on, and on no others."""
    name = _PROMISED_FIGURES.get(goal.method)
    if name is None:
        return None
    confusion, wanted = Figures(scores).classes[0].confusion, goal.model_dump()["value"]
    low, high = confusion.intervals(scores.beta)[name]
    if not high < wanted:
        return None
    return (
        f"a {name} of {wanted:g} was reached on the rows that the threshold was chosen on, but on "
        f"held-out rows it is {confusion.figures(scores.beta)[name]:.3g} ({low:.3g} to {high:.3g})"
    )
