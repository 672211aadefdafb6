"""Measures how well rows are ranked within their own fold.

Folds of groups or periods differ in their class shares, and so do their models' scores. A ranking
of all rows together then partly ranks the folds, which a model without any skill can do.
"""

from collections.abc import Iterable

import numpy as np

from woodlot.arrays import Integers
from woodlot.evaluation.figures import Figures
from woodlot.evaluation.intervals import Estimate
from woodlot.evaluation.scores import HeldOutScores

RANKING_METRICS = ("roc_auc", "gini", "average_precision")


def within_folds(figures: Figures, names: Iterable[str] = RANKING_METRICS) -> dict[str, Estimate]:
    """Each ranking figure named, as the mean by weight of the folds with more than one class.

    Empty for stratified folds, which are alike, and where no fold can be measured.
    """
    held_out, rankings = figures.held_out, [name for name in names if name in RANKING_METRICS]
    if held_out.validation.method not in ("group", "time") or not (held_out.classes and rankings):
        return {}
    folds = [
        (entries, fold)
        for entries, fold in figures.folds
        if any(each.ranking.has_both_classes for each in fold.classes)
    ]
    return {name: _mean(held_out, folds, name) for name in rankings} if folds else {}


def _mean(held_out: HeldOutScores, folds: list[tuple[Integers, Figures]], name: str) -> Estimate:
    estimates = [figures.estimate(name) for _, figures in folds]
    sizes = np.array([held_out.weight[entries].sum() for entries, _ in folds])
    mean = float(np.average([each.value for each in estimates], weights=sizes))
    influence = np.zeros(len(held_out.row))
    for (entries, _), size, own in zip(folds, sizes, estimates, strict=True):
        # An entry moves its fold's figure, and also how much that fold counts.
        influence[entries] = size * own.influence + held_out.weight[entries] * (own.value - mean)
    return Estimate(mean, influence / sizes.sum())
