"""The quantile, absolute and Huber losses, whose true hessians are zero for most rows.

Their second-order form is iteratively reweighted least squares: a row's hessian is its gradient
over its residual. A leaf's step is then a weighted mean of its residuals, so it adapts to their
size and needs only sums, from any source of rows. `gradient_boosting` has the rows at hand, and
refits its leaves as in Friedman (2001).
"""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.base.quantiles import median_deviation
from woodlot.objectives.base import LeafRows, SecondOrderObjective, sample_targets
from woodlot.objectives.links import IDENTITY

# These two are fractions of the targets' median absolute deviation.
_KINK = 0.002
"""The gradient changes sign over this width, so that a score can come to rest on tied targets."""
_FLOOR = 0.3
"""It is added to each residual, or the rows that fit already would hold their leaf still."""


class QuantileLoss(SecondOrderObjective):
    """The pinball loss, whose minimum is the `level` quantile."""

    link = IDENTITY
    metric = "pinball"
    _factor = 1.0

    def __init__(self, data: TrainingSet, level: float) -> None:
        self._level = level
        targets, weights = sample_targets(data)
        spread = median_deviation(targets, weights)
        distances = np.abs(targets - _quantile(targets, weights, level))
        distance = float(np.average(distances, weights=weights)) or spread
        # A row of average slope and distance gets a hessian of 1, as in squared error.
        unit = distance / (2 * level * (1 - level))
        kink, floor = _KINK * spread, _FLOOR * spread
        self.constants = level, self._factor, unit, kink, floor

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        level, unit, kink, floor = constants[0], constants[2], constants[3], constants[4]
        for row in range(len(targets)):
            error = scores[row] - targets[row]
            slope = unit * (1 - level if error > 0 else level)
            gradients[row] = slope * min(max(error / kink, -1.0), 1.0)
            hessians[row] = slope / (abs(error) + floor)

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        level, factor = constants[0], constants[1]
        for row in range(len(targets)):
            residual = targets[row] - scores[0, row]
            losses[row] = factor * max(level * residual, (level - 1) * residual)

    def base_score(self, data: TrainingSet) -> Floats:
        return _quantile(*sample_targets(data), self._level)

    def mean_hessian(self, data: TrainingSet) -> float:
        """That of a typical row. The true mean is dominated by the rows that fit already."""
        return 1.0

    def dispersion(self, best_metric_value: float) -> float:
        """The scale of asymmetric Laplace errors."""
        return best_metric_value

    def held_out_shift(self, scores: Floats, targets: Array, weights: Floats) -> float:
        """A fit draws a quantile in towards its own rows, so that it covers too few new ones."""
        return float(_quantile(targets - scores[0], weights, self._level)[0])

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


class AbsoluteError(QuantileLoss):
    """Twice the pinball loss of the median."""

    metric = "mae"
    _factor = 2.0

    def __init__(self, data: TrainingSet) -> None:
        super().__init__(data, 0.5)


class HuberLoss(SecondOrderObjective):
    """Quadratic for residuals up to delta, and linear beyond it.

    Delta is the targets' median absolute deviation, which outliers cannot inflate.
    """

    link = IDENTITY
    metric = "huber"
    max_hessian = 1.0

    def __init__(self, data: TrainingSet) -> None:
        self.constants = (median_deviation(*sample_targets(data)),)

    @staticmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        delta = constants[0]
        for row in range(len(targets)):
            error = scores[row] - targets[row]
            hessians[row] = delta / max(abs(error), delta)
            gradients[row] = hessians[row] * error

    @staticmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        for row in range(len(targets)):
            error = abs(scores[0, row] - targets[row])
            clipped = min(error, constants[0])
            losses[row] = clipped * (error - clipped / 2)

    def base_score(self, data: TrainingSet) -> Floats:
        return _quantile(*sample_targets(data), 0.5)

    def dispersion(self, best_metric_value: float) -> float:
        return 2 * best_metric_value


class AdaptiveHuberLoss(HuberLoss):
    """Friedman's form, for `gradient_boosting`.

    `negative_gradients` sets delta to the `level` quantile of each round's absolute residuals, so
    an instance serves one fit.
    """

    def __init__(self, data: TrainingSet, level: float) -> None:
        super().__init__(data)
        self._level, self._delta, self._first_delta = level, 0.0, 0.0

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


def _quantile(values: Floats, weights: Floats, level: float) -> Floats:
    """A weighted quantile. Where it falls between two values, their midpoint."""
    rows = LeafRows.single(weights)
    return (rows.quantiles(values, level) - rows.quantiles(-values, 1 - level)) / 2
