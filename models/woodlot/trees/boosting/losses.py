"""The losses that boosting lowers, each named by the link from its raw scores to its outputs.

Raw scores are stored one row per output: a single one, except with three classes or more.
"""

import math

import numpy as np
from scipy.special import logsumexp

from woodlot.arrays import Array, Floats, Integers
from woodlot.data import TrainingSet
from woodlot.jit import kernel
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, Units
from woodlot.trees.ensemble import Link

LINKS: tuple[Link, ...] = ("identity", "logistic", "softmax")
_IDENTITY, _LOGISTIC, _SOFTMAX = range(3)

_RAREST_SHARE = 1e-12


def link_for(n_classes: int) -> Link:
    return "identity" if n_classes == 0 else "logistic" if n_classes == 2 else "softmax"


def best_constant(data: TrainingSet) -> Floats:
    """The raw scores of the model that ignores the features."""
    if not data.n_classes:
        return np.array([np.average(data.targets, weights=data.weights)])
    log_shares = np.log(np.maximum(data.class_totals() / data.weights.sum(), _RAREST_SHARE))
    return np.diff(log_shares) if data.n_classes == 2 else log_shares - log_shares.mean()


def mean_loss(link: Link, scores: Floats, targets: Array, weights: Floats) -> float:
    """The weighted mean of the squared error, or of the log loss."""
    if link == "identity":
        losses = (scores[0] - targets) ** 2
    elif link == "logistic":
        losses = np.logaddexp(0, scores[0] * (1 - 2 * targets))
    else:
        losses = logsumexp(scores, axis=0) - scores[targets, np.arange(len(targets))]
    return float((losses * weights).sum() / weights.sum())


def units_for(largest_gradient: float, largest_hessian: float, n_rows: int) -> Units:
    """The finest powers of two with which no sum over the rows can overflow."""
    gradient, hessian = (
        2.0 ** max(math.frexp(largest)[1] + n_rows.bit_length() - 62, -1000)
        for largest in (largest_gradient, largest_hessian)
    )
    return Units(gradient, hessian)


@kernel
def largest_residual(scores: Floats, targets: Floats, weights: Floats) -> float:
    largest = 0.0
    for row in range(len(targets)):
        largest = max(largest, abs(scores[row] - targets[row]) * weights[row])
    return largest


@kernel
def write_log_normalisers(scores: Floats, rows: Integers, normalisers: Floats) -> None:
    """Softmax's denominator, fixed before a round so that each class's tree sees the same."""
    for row in rows:
        highest, total = -np.inf, 0.0
        for output in range(len(scores)):
            highest = max(highest, scores[output, row])
        for output in range(len(scores)):
            total += math.exp(scores[output, row] - highest)
        normalisers[row] = highest + math.log(total)


@kernel
def write_gradients(
    link: int,
    output: int,
    scores: Floats,
    normalisers: Floats,
    targets: Floats,
    weights: Floats,
    rows: Integers,
    units: Units,
    pairs: Integers,
) -> tuple[int, int]:
    """Write the rows' gradients and hessians in whole units, and return their sums."""
    per_gradient_unit, per_hessian_unit = 1 / units.gradient, 1 / units.hessian
    sum_gradients, sum_hessians = 0, 0
    for row in rows:
        if link == _IDENTITY:
            gradient, hessian = scores[row] - targets[row], 1.0
        elif link == _LOGISTIC:
            probability = 1 / (1 + math.exp(-scores[row]))
            gradient, hessian = probability - targets[row], probability * (1 - probability)
        else:
            probability = math.exp(scores[row] - normalisers[row])
            # Doubled, as in XGBoost, because every class takes its step at once.
            gradient = probability - (targets[row] == output)
            hessian = 2 * probability * (1 - probability)
        pairs[row, GRADIENT] = int(gradient * weights[row] * per_gradient_unit)
        # At least 1, so that a bin has a hessian exactly when it has rows.
        pairs[row, HESSIAN] = max(1, int(hessian * weights[row] * per_hessian_unit))
        sum_gradients += pairs[row, GRADIENT]
        sum_hessians += pairs[row, HESSIAN]
    return sum_gradients, sum_hessians
