"""How far probabilities and predicted values lie from the truth, as weighted means."""

import math
from collections.abc import Sequence

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.intervals import Estimate
from woodlot.evaluation.scores import HeldOutScores

_EPSILON = float(np.finfo(np.float64).eps)


def loss_estimates(held_out: HeldOutScores) -> dict[str, Estimate]:
    shares, scores = held_out.weight / held_out.weight.sum(), held_out.scores
    if scores is None:
        return _regression_errors(held_out, shares)
    if held_out.task == "binary":
        of_actual = np.where(held_out.actual == held_out.positive_index, scores, 1 - scores)
        squared_errors = (1 - of_actual) ** 2
    else:
        of_actual = scores[np.arange(len(scores)), held_out.actual]
        of_others = np.einsum("ij,ij->i", scores, scores) - of_actual**2
        squared_errors = (1 - of_actual) ** 2 + of_others
    return {
        "log_loss": _mean(log_losses(of_actual), shares),
        "brier": _mean(squared_errors, shares),
    }


def log_losses(of_actual: Floats) -> Floats:
    """Probabilities are clipped as in scikit-learn, so a certain mistake costs about 36."""
    return -np.log(np.clip(of_actual, _EPSILON, 1 - _EPSILON))


def r_squared(
    held_out: HeldOutScores, mse: Estimate, folds: Sequence[Integers | slice]
) -> Estimate:
    """Against the variance around each fold's own mean. Undefined where there is none."""
    shares, deviations = held_out.weight / held_out.weight.sum(), np.zeros(len(held_out.row))
    with np.errstate(over="ignore", invalid="ignore"):
        for entries in folds:
            actual, weights = held_out.actual[entries], held_out.weight[entries]
            if np.ptp(actual[weights > 0]) > 0:  # Rounding would give equal values a variance.
                deviations[entries] = actual - np.sum(actual * (weights / weights.sum()))
        variance = _mean(deviations**2, shares)
        spread = variance.value if variance.value > 0 else math.nan
        unexplained = mse.value / spread
        influence = (unexplained * variance.influence - mse.influence) / spread
    return Estimate(1 - unexplained, influence)


def _regression_errors(held_out: HeldOutScores, shares: Floats) -> dict[str, Estimate]:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = held_out.predicted - held_out.actual
        mse = _mean(errors**2, shares)
        rmse = math.sqrt(mse.value)
        return {
            "rmse": Estimate(rmse, mse.influence / (2 * rmse or 1)),
            "mse": mse,
            "mae": _mean(np.abs(errors), shares),
            "r2": r_squared(held_out, mse, [slice(None)]),
        }


def _mean(values: Floats, shares: Floats) -> Estimate:
    mean = float(np.sum(values * shares))
    return Estimate(mean, shares * (values - mean))
