"""Fits the weights of a blend to its members' out-of-fold raw scores."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.learners.boosting.intercept import Correction, held_out_correction
from woodlot.learners.boosting.members import Fold, Trial, out_of_fold, rows_of_other_folds
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.links import IDENTITY
from woodlot.runtime.threads import serial_libraries

_PENALTY = 2.0
"""The strength of the ridge penalty that pulls the blend towards equal weights."""
_MIN_WEIGHT = 0.05
_MIN_OPTIONAL_GAIN = 0.001
"""An optional member is dropped unless it lowers the blend's loss by this fraction."""


def fit_weights(
    trials: Sequence[Trial],
    objective: SecondOrderObjective,
    folds: Sequence[Fold],
    context: FitContext,
    are_reported: bool = False,
) -> list[tuple[Floats, Correction]]:
    """For each fold, the trials' weights and the correction of the blend's scores.

    They are the same for all folds, unless these `are_reported`.
    """
    is_regression = not folds[0].training.n_classes
    needs_neither = len(trials) == 1 and (objective.estimates_mean or not is_regression)
    if needs_neither or not all(trial.loss for trial in trials):
        return [(np.full(len(trials), 1 / len(trials)), Correction())] * len(folds)
    folds = folds[-len(trials[0].models) :]  # The time limit may have left out the first ones.
    results = [out_of_fold(trial.models, folds, context.n_threads) for trial in trials]
    scores, (_, targets, row_weights) = np.array([each[0] for each in results]), results[0]
    if not are_reported:
        return [_fit_to_rows(trials, objective, scores, targets, row_weights)] * len(folds)
    return [
        _fit_to_rows(trials, objective, scores.take(rows, axis=2), targets[rows], row_weights[rows])
        for rows in rows_of_other_folds(folds)
    ]


def _fit_to_rows(
    trials: Sequence[Trial],
    objective: SecondOrderObjective,
    scores: Floats,
    targets: Floats,
    row_weights: Floats,
) -> tuple[Floats, Correction]:
    dispersion = objective.dispersion(min(trial.loss or 0 for trial in trials))

    def best_among(is_allowed: Floats) -> tuple[Floats, float]:
        allowed, weights = np.flatnonzero(is_allowed), np.zeros(len(trials))
        weights[allowed] = _best_weights(
            objective, dispersion, scores[allowed], targets, row_weights
        )
        loss = objective.mean_loss(_blended(scores, weights), targets, row_weights)
        return weights, objective.metric_value(loss)

    weights, loss = best_among(np.ones(len(trials)))
    for index in np.argsort(weights, kind="stable"):
        if trials[index].member.is_optional and 0 < weights[index] < 1:
            others, their_loss = best_among(weights * (np.arange(len(trials)) != index))
            if their_loss * (1 - _MIN_OPTIONAL_GAIN) < loss:
                weights, loss = others, their_loss
    return weights, held_out_correction(objective, _blended(scores, weights), targets, row_weights)


def drop_small_weights(weights: Floats) -> Floats:
    kept = np.where(weights >= _MIN_WEIGHT, weights.round(3), 0.0)
    return kept / kept.sum() if kept.any() else np.full(len(kept), 1 / len(kept))


def _best_weights(
    objective: SecondOrderObjective,
    dispersion: float,
    scores: Floats,
    targets: Floats,
    row_weights: Floats,
) -> Floats:
    """The non-negative weights, summing to 1, that minimise the penalised out-of-fold loss."""
    equal = np.full(len(scores), 1 / len(scores))
    if objective.link is IDENTITY:
        # The optimiser probes weights that do not sum to 1, which would magnify a common offset.
        scores, targets = scores - targets.mean(), targets - targets.mean()

    def cost(weights: Floats) -> float:
        loss = objective.mean_loss(_blended(scores, weights), targets, row_weights)
        penalty = _PENALTY * float(np.square(weights - equal).sum()) / len(targets)
        return loss / dispersion + penalty

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
    bounds = [(0, 1)] * len(scores)
    with serial_libraries():
        result = minimize(
            cost, equal, method="SLSQP", bounds=bounds, constraints=sums_to_one, tol=1e-8
        )
    return drop_small_weights(result.x)


def _blended(scores: Floats, weights: Floats) -> Floats:
    blended: Floats = np.einsum("m,mor->or", weights, scores)
    return blended
