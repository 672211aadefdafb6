"""How far probabilities and predicted values lie from the truth, as weighted means."""

import math

import numpy as np

from woodlot.arrays import Floats, Integers

_EPSILON = float(np.finfo(np.float64).eps)


def log_loss(actual: Integers, probabilities: Floats, weights: Floats) -> float:
    """Probabilities are clipped as in scikit-learn, so a certain mistake costs about 36."""
    of_actual = probabilities[np.arange(len(actual)), actual]
    return _mean(-np.log(np.clip(of_actual, _EPSILON, 1 - _EPSILON)), weights)


def brier(actual: Integers, probabilities: Floats, weights: Floats) -> float:
    """The squared error summed over classes; halved for two, where both terms are the same."""
    errors = probabilities.copy()
    errors[np.arange(len(actual)), actual] -= 1
    total = _mean(np.einsum("ij,ij->i", errors, errors), weights)
    return total / 2 if probabilities.shape[1] == 2 else total


def regression_errors(actual: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    """RMSE, MSE, MAE, and R squared, which is undefined when the actual values are all equal."""
    with np.errstate(over="ignore", invalid="ignore"):
        errors = predicted - actual
        mse = _mean(errors**2, weights)
        variance = _mean((actual - _mean(actual, weights)) ** 2, weights)
        varies = variance > 0 and np.ptp(actual[weights > 0]) > 0
        return {
            "rmse": math.sqrt(mse),
            "mse": mse,
            "mae": _mean(np.abs(errors), weights),
            "r2": 1 - mse / variance if varies else math.nan,
        }


def _mean(values: Floats, weights: Floats) -> float:
    return float(np.average(values, weights=weights))
