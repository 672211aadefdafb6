"""The last step of a boosted regression: a floor at zero, and a base score that fits the total."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives import Objective
from woodlot.objectives.links import IDENTITY, LINKS, NON_NEGATIVE
from woodlot.runtime.threads import spans
from woodlot.trees.ensemble import TreeEnsemble

_CHUNK_ROWS = 2**20
_MAX_STEPS = 30
_TOLERANCE = 1e-6


def finished(
    model: TreeEnsemble, objective: Objective, shift: float, data: TrainingSet, n_threads: int
) -> TreeEnsemble:
    """A tuned model as it is served. `shift` is the objective's `held_out_shift`."""
    if data.n_classes:
        return model
    model = replace(model, base=model.base + shift)
    if objective.link is IDENTITY and data.targets.min(where=data.weights > 0, initial=0) == 0:
        model = replace(model, link=NON_NEGATIVE.name)
    return with_matching_total(model, data, n_threads) if objective.estimates_mean else model


def with_matching_total(model: TreeEnsemble, data: TrainingSet, n_threads: int) -> TreeEnsemble:
    """Move the base score so that the predictions for `data` add up to its targets.

    Shrunken steps on the log scale, a blend of such steps and a floor at zero all bias the total.
    """
    scores, link = model.raw_scores(data.features.values, n_threads)[:, 0], LINKS[model.link]
    total_weight = data.weights.sum()

    def mean(function: Callable[[Floats], Array], values: Floats, shift: float = 0.0) -> float:
        chunks = spans(data.n_rows, _CHUNK_ROWS)  # A streamed table has no room for whole copies.
        sums = [(function(values[rows] + shift) * data.weights[rows]).sum() for rows in chunks]
        return float(sum(sums) / total_weight)

    actual, shift = mean(np.asarray, data.targets), 0.0
    # Newton's method. Only under the floor does it take more than one step.
    for _ in range(_MAX_STEPS if link is NON_NEGATIVE else 1):
        predicted = mean(link.inverse, scores, shift)
        if abs(predicted - actual) <= _TOLERANCE * abs(actual):
            break
        step = np.diff(link.forward(np.array([predicted, actual])))[0]
        if link is NON_NEGATIVE:
            step /= mean(lambda shifted: shifted > 0, scores, shift) or 1.0
        shift += step
    return replace(model, base=model.base + shift)
