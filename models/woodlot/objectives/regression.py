"""Losses for numeric targets.

The quantile and Huber losses have no useful hessian, so only `gradient_boosting` takes them. Their
leaves are refitted as in Friedman (2001).
"""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.objectives.base import LeafRows, Mean, Objective, SecondOrderObjective
from woodlot.objectives.links import IDENTITY


class _MeasuredByRmse(Objective):
    """A loss with the identity link, whose learning curve shows the RMSE."""

    link = IDENTITY
    metric = "rmse"

    def metric_losses(self, scores: Floats, targets: Array) -> Floats:
        squared_errors: Floats = (scores[0] - targets) ** 2
        return squared_errors

    def metric_value(self, mean: Mean) -> Mean:
        root: Mean = mean**0.5
        return root


class SquaredError(_MeasuredByRmse, SecondOrderObjective):
    """The loss is (score - target)^2. The derivatives are those of half of it, as in XGBoost."""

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

    def dispersion(self, best_metric_value: float) -> float:
        """Twice the variance of Gaussian errors."""
        return 2 * best_metric_value**2

    # The next three equal the defaults, and save their passes over the rows.

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        residuals: Floats = targets - scores
        return residuals

    def leaf_values(
        self, leaves: LeafRows, scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        return leaves.means(negative_gradients[leaves.rows])

    def mean_hessian(self, data: TrainingSet) -> float:
        return 1.0


class QuantileLoss(_MeasuredByRmse):
    """The pinball loss times `factor`. With level 0.5 and factor 2 it is the absolute error."""

    def __init__(self, level: float, factor: float = 1.0) -> None:
        self._level, self._factor = level, factor

    def base_score(self, data: TrainingSet) -> Floats:
        return _target_quantile(data, self._level)

    def mean_loss(self, scores: Floats, targets: Array, weights: Floats) -> float:
        residuals = targets - scores[0]
        return float(np.average(self._slopes(residuals) * residuals, weights=weights))

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        residuals = targets - scores
        slopes = self._slopes(residuals)
        # Many targets can equal the score exactly, as zeros often do. They need another gradient
        # than the targets above the score, or no split would ever separate the two.
        is_exact = residuals == 0
        if np.count_nonzero(is_exact) > 1:
            slopes[is_exact] = 0.0
        return slopes

    def leaf_values(
        self, leaves: LeafRows, scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        return leaves.quantiles((targets - scores)[leaves.rows], self._level)

    def _slopes(self, residuals: Floats) -> Floats:
        return self._factor * np.where(residuals >= 0, self._level, self._level - 1)


class HuberLoss(_MeasuredByRmse):
    """Quadratic for residuals up to delta, and linear beyond it.

    `negative_gradients` sets delta to the `level` quantile of each round's absolute residuals, so
    an instance serves one fit.
    """

    def __init__(self, level: float) -> None:
        self._level, self._delta, self._first_delta = level, 0.0, 0.0

    def base_score(self, data: TrainingSet) -> Floats:
        return _target_quantile(data, 0.5)

    def mean_loss(self, scores: Floats, targets: Array, weights: Floats) -> float:
        """Uses the first round's delta, because a shrinking delta lowers the loss by itself."""
        errors = np.abs(targets - scores[0])
        clipped = np.minimum(errors, self._first_delta)
        return float(np.average(clipped * (errors - clipped / 2), weights=weights))

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        residuals: Floats = targets - scores
        errors = np.abs(residuals[0])
        # A delta of zero would zero every gradient. In that case only nonzero errors are counted.
        for counted_weights in (weights, weights * (errors > 0)):
            self._delta = float(LeafRows.single(counted_weights).quantiles(errors, self._level)[0])
            if self._delta:
                break
        self._first_delta = self._first_delta or self._delta
        return residuals.clip(-self._delta, self._delta)

    def leaf_values(
        self, leaves: LeafRows, scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        """The median residual, plus the mean of the clipped deviations from it."""
        residuals = (targets - scores)[leaves.rows]
        medians = leaves.quantiles(residuals, 0.5)
        deviations = residuals - medians[leaves.leaf_of_row]
        return medians + leaves.means(deviations.clip(-self._delta, self._delta))


def _target_quantile(data: TrainingSet, level: float) -> Floats:
    """A weighted quantile of the targets. Where it falls between two targets, their midpoint."""
    rows = LeafRows.single(data.weights)
    return (rows.quantiles(data.targets, level) - rows.quantiles(-data.targets, 1 - level)) / 2
