"""The losses that boosting lowers, each named by the link from its raw scores to its outputs.

Raw scores are stored one row per output: a single one, except with three classes or more.
"""

import math

import numpy as np
from scipy.special import logsumexp

from woodlot.arrays import Array, Floats, Integers
from woodlot.data import TrainingSet
from woodlot.jit import inline, kernel
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, Units, pack, pair_of
from woodlot.trees.ensemble import Link
from woodlot.trees.intrinsics import float_bits, float_from_bits

LINKS: tuple[Link, ...] = ("identity", "logistic", "softmax")
_IDENTITY, _LOGISTIC, _SOFTMAX = range(3)

_RAREST_SHARE = 1e-12
_ROUNDER = 1.5 * 2**52
_LN_2, _LOG2_E = math.log(2), math.log2(math.e)
_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


def link_for(n_classes: int) -> Link:
    return "identity" if n_classes == 0 else "logistic" if n_classes == 2 else "softmax"


def best_constant(data: TrainingSet) -> Floats:
    """The raw scores of the model that ignores the features."""
    if not data.n_classes:
        return np.array([np.average(data.targets, weights=data.weights)])
    log_shares = np.log(np.maximum(data.class_totals() / data.weights.sum(), _RAREST_SHARE))
    centred: Floats = log_shares - log_shares.mean()
    return np.diff(centred) if data.n_classes == 2 else centred


def mean_loss(link: Link, scores: Floats, targets: Array, weights: Floats) -> float:
    """The weighted mean of the squared error, or of the log loss."""
    if link == "identity":
        losses = (scores[0] - targets) ** 2
    elif link == "logistic":
        losses = np.logaddexp(0, scores[0] * (1 - 2 * targets))
    else:
        losses = logsumexp(scores, axis=0) - scores[targets, np.arange(len(targets))]
    return float((losses * weights).sum() / weights.sum())


def unit_for(largest: float, bits: int) -> float:
    """The finest power of two in which values up to `largest` fit so many bits."""
    return 2.0 ** max(math.frexp(largest)[1] - bits, -1000)


@kernel
def largest_residual(scores: Floats, targets: Floats, weights: Floats) -> float:
    largest = 0.0
    for row in range(len(targets)):
        largest = max(largest, abs(scores[row] - targets[row]) * weights[row])
    return largest


@kernel
def write_softmax(scores: Floats, start: int, stop: int, probabilities: Floats) -> None:
    """Computed before a round, so that each class's tree sees the same probabilities."""
    for row in range(start, stop):
        highest, total = -np.inf, 0.0
        for output in range(len(scores)):
            highest = max(highest, scores[output, row])
        for output in range(len(scores)):
            probabilities[output, row] = _exp(scores[output, row] - highest)
            total += probabilities[output, row]
        for output in range(len(scores)):
            probabilities[output, row] /= total


@kernel
def write_gradients(
    link: int,
    output: int,
    scores: Floats,
    targets: Floats,
    weights: Floats,
    units: Units,
    gradients: Integers,
    first_row: int,
) -> None:
    """Write gradients and hessians in whole units. Softmax passes its probabilities as scores."""
    scales = 1 / units.gradient, 1 / units.hessian
    firsts, seconds = gradients[0][first_row:], gradients[-1][first_row:]
    if len(gradients) == 1:
        for row in range(len(scores)):
            pair = _derivatives(link, output, scores[row], targets[row], weights[row], scales)
            firsts[row] = pack(pair[GRADIENT], pair[HESSIAN])
    else:
        for row in range(len(scores)):
            pair = _derivatives(link, output, scores[row], targets[row], weights[row], scales)
            firsts[row], seconds[row] = pair


@inline
def _derivatives(
    link: int, output: int, score: float, target: float, weight: float, scales: tuple[float, float]
) -> tuple[int, int]:
    gradient, hessian = score - target, 1.0
    if link == _LOGISTIC:
        probability = 1 / (1 + _exp(-score))
        gradient, hessian = probability - target, probability * (1 - probability)
    elif link == _SOFTMAX:
        # Doubled, as in XGBoost, because every class takes its step at once.
        gradient, hessian = score - (target == output), 2 * score * (1 - score)
    # At least 1, so that a bin has a hessian exactly when it has rows.
    hessian_units = _nearest(max(hessian * weight * scales[HESSIAN], 1.0))
    return _nearest(gradient * weight * scales[GRADIENT]), hessian_units


@kernel
def sum_rows(gradients: Integers, rows: Integers) -> tuple[int, int, int]:
    """The sums of the rows' gradients, hessians and absolute gradients."""
    sum_gradients, sum_hessians, sum_sizes = 0, 0, 0
    for position in range(len(rows)):
        gradient, hessian = pair_of(gradients, rows[position])
        sum_gradients += gradient
        sum_hessians += hessian
        sum_sizes += abs(gradient)
    return sum_gradients, sum_hessians, sum_sizes


@inline
def _nearest(value: float) -> int:
    """Round a value below 2^51 by adding a number so large that no fraction fits beside it.

    Unlike `int`, this vectorises without AVX-512.
    """
    return int(float_bits(value + _ROUNDER) - float_bits(_ROUNDER))


@inline
def _exp(exponent: float) -> float:
    """e^x to 13 digits, as 2^k e^r with a series in the small r. Unlike libm's, it vectorises."""
    exponent = min(max(exponent, -700.0), 700.0)
    shifted = exponent * _LOG2_E + _ROUNDER
    remainder, series = exponent - (shifted - _ROUNDER) * _LN_2, 0.0
    for coefficient in _SERIES:
        series = series * remainder + coefficient
    return float(series * float_from_bits((float_bits(shifted) + 1023) << 52))
