"""Log loss, for two classes and for more. Targets are class indices."""

import math

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives.base import LeafRows, SecondOrderObjective
from woodlot.objectives.compiled import fast_exp, max_and_sum_exp
from woodlot.objectives.links import LOGISTIC, SOFTMAX
from woodlot.runtime.jit import inline

_EPSILON = float(np.finfo(np.float64).eps)
_MIN_PRIOR = 1e-12  # A class without rows still needs a finite base score.
_ATANH_SERIES = tuple(1 / power for power in range(29, 0, -2))


@inline
def _fast_log1p(value: float) -> float:
    """log(1 + x) for x from 0 to 1, as 2 atanh(x / (2 + x)). Unlike `math.log1p`, it vectorises."""
    ratio, series = value / (2 + value), 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return 2 * ratio * series


class _LogLoss(SecondOrderObjective):
    metric = "log_loss"
    max_gradient = max_hessian = 1.0
    _damping = 1.0

    def base_score(self, data: TrainingSet) -> Floats:
        """The log of each class's prior, centred on zero."""
        log_priors = np.log(np.maximum(_priors(data), _MIN_PRIOR))
        centred: Floats = log_priors - log_priors.mean()
        return centred

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        """The class indicators minus the probabilities, for the classes that have a raw score."""
        probabilities = self.link.inverse(scores.T).T
        classes = np.arange(len(probabilities))[-len(scores) :, None]
        return np.ascontiguousarray((targets == classes) - probabilities[-len(scores) :])

    def leaf_values(
        self, leaves: LeafRows, scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        """One Newton step: the sum of the residuals over the sum of p(1 - p)."""
        residuals = negative_gradients[leaves.rows]
        errors = np.abs(residuals)  # Either p or 1 - p.
        return leaves.newton_steps(residuals, errors * (1 - errors), self._damping)

    def metric_losses(self, scores: Floats, targets: Array) -> Floats:
        """Unlike `row_losses`, these clip the probabilities, as the report's metric does."""
        return log_losses(self.link.inverse(scores.T)[np.arange(len(targets)), targets])

    def mean_hessian(self, data: TrainingSet) -> float:
        priors = _priors(data)
        return float(np.mean(priors * (1 - priors))) or 0.25


class BinaryLogLoss(_LogLoss):
    """The one raw score is the log odds of the second class."""

    link = LOGISTIC

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        for row in range(len(targets)):
            probability = 1 / (1 + fast_exp(-scores[row]))
            gradients[row] = probability - targets[row]
            hessians[row] = probability * (1 - probability)

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        for row in range(len(targets)):
            # The log odds against the true class. This form of log(1 + e^x) cannot overflow.
            against = scores[0, row] * (1 - 2 * targets[row])
            losses[row] = max(against, 0.0) + _fast_log1p(fast_exp(-abs(against)))

    def base_score(self, data: TrainingSet) -> Floats:
        return np.diff(super().base_score(data))


class MulticlassLogLoss(_LogLoss):
    """Each class has a raw score."""

    link = SOFTMAX

    def __init__(self, n_classes: int) -> None:
        # Friedman (2001), algorithm 6, shortens the Newton step by this factor.
        self._damping = (n_classes - 1) / n_classes

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        for row in range(len(targets)):
            probability = scores[row]
            gradients[row] = probability - (targets[row] == output)
            # The hessian is doubled, as in XGBoost, because all classes take their step at once.
            hessians[row] = 2 * probability * (1 - probability)

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        for row in range(len(targets)):
            max_score, total = max_and_sum_exp(scores, row)
            losses[row] = max_score - scores[int(targets[row]), row] + math.log(total)

    def mean_hessian(self, data: TrainingSet) -> float:
        return 2 * super().mean_hessian(data)


def log_losses(probabilities: Floats) -> Floats:
    """The log loss of each row, from the probability that was given to its actual class.

    Probabilities are clipped as in scikit-learn, so a certain mistake costs about 36.
    """
    return -np.log(np.clip(probabilities, _EPSILON, 1 - _EPSILON))


def _priors(data: TrainingSet) -> Floats:
    """Each class's fraction of the total weight."""
    priors: Floats = data.class_totals() / data.weights.sum()
    return priors
