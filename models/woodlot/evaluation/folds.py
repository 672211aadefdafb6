"""Takes held-out entries apart, and measures how well rows are ranked within their own fold.

Folds of groups or periods differ in their class shares, and so do their models' scores. A ranking
of all rows together then partly ranks the folds, which a model without any skill can do.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from woodlot.arrays import Integers
from woodlot.evaluation.figures import Figures
from woodlot.evaluation.intervals import Estimate
from woodlot.evaluation.scores import HeldOutScores

RANKING_METRICS = ("roc_auc", "gini", "average_precision")


def fold_keys(held_out: HeldOutScores) -> Integers:
    return held_out.repeat.astype(np.intp) * (int(held_out.fold.max()) + 1) + held_out.fold


def entries_by_key(held_out: HeldOutScores, keys: Integers) -> Iterator[tuple[int, Integers]]:
    """The entries of each key that has some weight, still in their order."""
    # NumPy sorts narrow integers by radix.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    for key, entries in enumerate(np.split(order, np.cumsum(np.bincount(keys))[:-1])):
        if held_out.weight[entries].any():
            yield key, entries


def within_folds(held_out: HeldOutScores) -> dict[str, Estimate]:
    """Each ranking figure as the mean, by weight, of the folds that have more than one class.

    Empty for stratified folds, which are alike, and where no fold can be measured.
    """
    if held_out.validation.method not in ("group", "time") or not held_out.classes:
        return {}
    keys, bare = fold_keys(held_out), replace(held_out, slices={}, groups=None)
    folds = [
        (entries, figures)
        for _, entries in (entries_by_key(bare, keys) if keys.any() else ())
        if not math.isnan((figures := Figures(bare.take(entries))).estimate("roc_auc").value)
    ]
    return {name: _mean(held_out, folds, name) for name in RANKING_METRICS if folds}


def _mean(held_out: HeldOutScores, folds: list[tuple[Integers, Figures]], name: str) -> Estimate:
    estimates = [figures.estimate(name) for _, figures in folds]
    sizes = np.array([held_out.weight[entries].sum() for entries, _ in folds])
    mean = float(np.average([each.value for each in estimates], weights=sizes))
    influence = np.zeros(len(held_out.row))
    for (entries, _), size, own in zip(folds, sizes, estimates, strict=True):
        # An entry moves its fold's figure, and also how much that fold counts.
        influence[entries] = size * own.influence + held_out.weight[entries] * (own.value - mean)
    return Estimate(mean, influence / sizes.sum())
