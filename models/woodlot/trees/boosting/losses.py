"""The losses that boosting lowers, each named by the link from its raw scores to its outputs.

Raw scores are stored one row per output: a single one, except with three classes or more.
"""

import math

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import float_bits, float_from_bits

LINKS: tuple[str, ...] = ("identity", "logistic", "softmax")
IDENTITY, LOGISTIC, SOFTMAX = range(3)

ROUNDER = 1.5 * 2**52
"""So large that no fraction fits beside it: adding it rounds a value below 2^51."""

_RAREST_SHARE = 1e-12
_LN_2, _LOG2_E = math.log(2), math.log2(math.e)
_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


def link_for(n_classes: int) -> str:
    return "identity" if n_classes == 0 else "logistic" if n_classes == 2 else "softmax"


def best_constant(data: TrainingSet) -> Floats:
    """The raw scores of the model that ignores the features."""
    if not data.n_classes:
        return np.array([np.average(data.targets, weights=data.weights)])
    log_shares = np.log(np.maximum(data.class_totals() / data.weights.sum(), _RAREST_SHARE))
    centred: Floats = log_shares - log_shares.mean()
    return np.diff(centred) if data.n_classes == 2 else centred


def mean_loss(link: str, scores: Floats, targets: Array, weights: Floats) -> float:
    """The weighted mean of the squared error, or of the log loss."""
    return coded_loss(LINKS.index(link), scores, np.asarray(targets, np.float64), weights)


@kernel
def coded_loss(link: int, scores: Floats, targets: Floats, weights: Floats) -> float:
    total, total_weight = 0.0, 0.0
    for row, target in enumerate(targets):
        if link == IDENTITY:
            loss = (scores[0, row] - target) ** 2
        elif link == LOGISTIC:
            margin = scores[0, row] * (1 - 2 * target)
            loss = max(margin, 0.0) + math.log1p(_exp(-abs(margin)))
        else:
            highest, sum_powers = _highest_and_sum(scores, row)
            loss = highest - scores[int(target), row] + math.log(sum_powers)
        total, total_weight = total + loss * weights[row], total_weight + weights[row]
    return total / total_weight


@inline
def write_softmax(scores: Floats, share: slice, probabilities: Floats) -> None:
    for row in range(share.start, share.stop):
        highest, sum_powers = _highest_and_sum(scores, row)
        for output in range(len(scores)):
            probabilities[output, row] = _exp(scores[output, row] - highest) / sum_powers


@inline
def _highest_and_sum(scores: Floats, row: int) -> tuple[float, float]:
    """A row's highest score, and the sum of its exponentials once that is taken off."""
    highest, total = -np.inf, 0.0
    for output in range(len(scores)):
        highest = max(highest, scores[output, row])
    for output in range(len(scores)):
        total += _exp(scores[output, row] - highest)
    return highest, total


@inline
def derivatives(link: int, output: int, score: float, target: float) -> tuple[float, float]:
    """A row's gradient and hessian. Softmax passes its probability as the score."""
    if link == LOGISTIC:
        probability = 1 / (1 + _exp(-score))
        return probability - target, probability * (1 - probability)
    if link == SOFTMAX:
        # Doubled, as in XGBoost, because every class takes its step at once.
        return score - (target == output), 2 * score * (1 - score)
    return score - target, 1.0


@inline
def _exp(exponent: float) -> float:
    """e^x to 13 digits, as 2^k e^r with a series in the small r. Unlike libm's, it vectorises."""
    exponent = min(max(exponent, -700.0), 700.0)
    shifted = exponent * _LOG2_E + ROUNDER
    remainder, series = exponent - (shifted - ROUNDER) * _LN_2, 0.0
    for coefficient in _SERIES:
        series = series * remainder + coefficient
    return float(series * float_from_bits((float_bits(shifted) + 1023) << 52))
