"""How far probabilities and predicted values lie from the truth, as weighted means."""

import math

import numpy as np

from woodlot.arrays import Floats
from woodlot.evaluation.intervals import Estimate
from woodlot.evaluation.scores import HeldOutScores

_EPSILON = float(np.finfo(np.float64).eps)


def loss_estimates(held_out: HeldOutScores) -> dict[str, Estimate]:
    shares, scores = held_out.weight / held_out.weight.sum(), held_out.scores
    if scores is None:
        return _regression_errors(held_out.actual, held_out.predicted, shares)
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


def _regression_errors(actual: Floats, predicted: Floats, shares: Floats) -> dict[str, Estimate]:
    """R squared is undefined when the actual values are all equal."""
    with np.errstate(over="ignore", invalid="ignore"):
        errors = predicted - actual
        mse = _mean(errors**2, shares)
        rmse = math.sqrt(mse.value)
        variance = _mean((actual - _mean(actual, shares).value) ** 2, shares)
        varies = variance.value > 0 and np.ptp(actual[shares > 0]) > 0
        spread = variance.value if varies else math.nan
        unexplained = mse.value / spread
        return {
            "rmse": Estimate(rmse, mse.influence / (2 * rmse or 1)),
            "mse": mse,
            "mae": _mean(np.abs(errors), shares),
            "r2": Estimate(
                1 - unexplained, (unexplained * variance.influence - mse.influence) / spread
            ),
        }


def _mean(values: Floats, shares: Floats) -> Estimate:
    mean = float(np.sum(values * shares))
    return Estimate(mean, shares * (values - mean))
