"""The last step of a boosted regression: a floor at zero, and a fit to the total or the level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.blend import Blend
from woodlot.objectives import Objective, SecondOrderObjective
from woodlot.objectives.links import IDENTITY, LINKS, NON_NEGATIVE
from woodlot.runtime.threads import spans
from woodlot.trees.ensemble import TreeEnsemble

Model = TypeVar("Model", bound=TreeEnsemble | Blend)

_CHUNK_ROWS = 2**20
_MAX_STEPS = 30
_TOLERANCE = 1e-6
_MAX_FACTOR, _N_FACTORS = 4.0, 11
_ROWS_FOR_FACTOR = 20_000


@dataclass(frozen=True)
class Correction:
    """Raw scores are multiplied by `factor`, and then `shift` is added."""

    factor: float = 1.0
    shift: float = 0.0


def held_out_correction(
    objective: SecondOrderObjective, scores: Floats, targets: Array, weights: Floats
) -> Correction:
    """The correction that gives out-of-fold scores the coverage that the objective asks for.

    Errors of non-negative targets often grow with the prediction, and then a shift alone is far
    too large for small predictions. So the factor is chosen by held-out loss, from none to the one
    that needs no shift. It is positive, which keeps monotone constraints.
    """
    shift = objective.held_out_shift(scores, targets, weights)
    if not shift or targets.min(where=weights > 0, initial=0) < 0:
        return Correction(shift=shift)
    rows = np.flatnonzero(weights)
    rows = rows[:: -(-len(rows) // _ROWS_FOR_FACTOR)]
    sample, actual = scores[:, rows], (targets[rows], weights[rows])

    def loss(factor: float) -> float:
        scaled = factor * sample
        shifted = scaled + objective.held_out_shift(scaled, *actual)
        return objective.mean_loss(shifted.clip(0), *actual)

    # No factor lifts a score of zero or less to a positive target.
    ratios = np.divide(actual[0], sample[0], out=_MAX_FACTOR * (actual[0] > 0), where=sample[0] > 0)
    alone = 1 + objective.held_out_shift(np.ones_like(sample), ratios, actual[1])
    factors = np.linspace(1, np.clip(alone, 1 / _MAX_FACTOR, _MAX_FACTOR), _N_FACTORS)
    factor = min(factors.tolist(), key=loss)
    return Correction(factor, objective.held_out_shift(factor * scores, targets, weights))


def finished(model: Model, objective: Objective, data: TrainingSet, n_threads: int) -> Model:
    """A tuned model as it is served. Any `Correction` must have been applied."""
    if data.n_classes:
        return model
    if objective.link is IDENTITY and data.targets.min(where=data.weights > 0, initial=0) == 0:
        model = replace(model, link=NON_NEGATIVE.name)
    return with_matching_total(model, data, n_threads) if objective.estimates_mean else model


def with_matching_total(model: Model, data: TrainingSet, n_threads: int) -> Model:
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
    return cast(Model, model.rescaled(1, shift))
