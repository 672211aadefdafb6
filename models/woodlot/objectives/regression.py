"""The losses that estimate a numeric target's mean: squared error and the Tweedie deviances."""

import math

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives.base import LeafRows, Mean, SecondOrderObjective, sample_targets
from woodlot.objectives.compiled import fast_exp
from woodlot.objectives.links import IDENTITY, LOG

_MAX_PENALTY = 30
"""Without a limit, one huge target would raise the penalties until no split was left."""
_MIN_INFORMATION = 0.2
"""Zeros take as long to fit as other rows, so this bounds the time spent on tuning."""


class SquaredError(SecondOrderObjective):
    """The loss is (score - target)^2. The derivatives are those of half of it, as in XGBoost."""

    link = IDENTITY
    metric = "rmse"
    estimates_mean = True
    max_hessian = 1.0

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
            gradients[row], hessians[row] = scores[row] - targets[row], 1.0

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        for row in range(len(targets)):
            losses[row] = (scores[0, row] - targets[row]) ** 2

    def metric_value(self, mean: Mean) -> Mean:
        root: Mean = mean**0.5
        return root

    def dispersion(self, best_metric_value: float) -> float:
        """Twice the variance of Gaussian errors."""
        return 2 * best_metric_value**2

    # The next four equal the defaults, and save their passes over the rows.

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        residuals: Floats = targets - scores
        return residuals

    def leaf_values(
        self, leaves: LeafRows, scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        return leaves.means(negative_gradients[leaves.rows])

    def mean_hessian(self, data: TrainingSet) -> float:
        return 1.0

    def metric_losses(self, scores: Floats, targets: Array) -> Floats:
        squared_errors: Floats = (scores[0] - targets) ** 2
        return squared_errors


class TweedieDeviance(SecondOrderObjective):
    """The deviance of counts and amounts under a log link. Power 1 is Poisson, and 2 is gamma.

    The derivatives are scaled so that the hessians add up to the number of nonzero targets. For
    rare claims that is Poisson's own scale, and it frees the penalties from the target's unit.
    """

    link = LOG
    metric = "deviance"
    estimates_mean = True

    def __init__(self, data: TrainingSet, power: float) -> None:
        targets, weights = sample_targets(data)
        has_weight, unit, self._penalty = weights > 0, 1.0, 1.0
        if n_nonzero := np.count_nonzero(has_weight & (targets > 0)):
            nonzero = float(n_nonzero / np.count_nonzero(has_weight))
            mean = np.average(targets, weights=weights)
            unit = float(nonzero * mean ** (power - 2))
            self.information = max(nonzero, _MIN_INFORMATION)
            variance = np.average((targets / mean - 1) ** 2, weights=weights)
            self._penalty = float(np.clip(nonzero * variance, 1, _MAX_PENALTY))
        self.constants = power, unit

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        low, high, unit = 1 - constants[0], 2 - constants[0], constants[1]
        for row in range(len(targets)):
            expected = unit * (fast_exp(high * scores[row]) if high else 1.0)
            actual = unit * targets[row] * (fast_exp(low * scores[row]) if low else 1.0)
            # The true hessian lies between the two, and equals their mean at the optimum. With the
            # mean, a step is 2 (y - mu) / (y + mu), which never overshoots log(y / mu).
            gradients[row], hessians[row] = expected - actual, (expected + actual) / 2

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        low, high = 1 - constants[0], 2 - constants[0]
        for row in range(len(targets)):
            score, target = scores[0, row], targets[row]
            expected = fast_exp(high * score) if high else 1.0
            if target == 0:
                losses[row] = 2 * expected / high
                continue
            log_ratio = math.log(target) - score
            if low == 0:
                losses[row] = 2 * (target * (log_ratio - 1) + expected)
            elif high == 0:
                losses[row] = 2 * (fast_exp(log_ratio) - log_ratio - 1)
            else:
                of_target = fast_exp(high * log_ratio) / (low * high) - fast_exp(log_ratio) / low
                losses[row] = 2 * expected * (of_target + 1 / high)

    def mean_hessian(self, data: TrainingSet) -> float:
        """Penalties count nonzero targets, and more of them where those vary more than counts."""
        return self._penalty

    def dispersion(self, best_metric_value: float) -> float:
        return 2 * best_metric_value
