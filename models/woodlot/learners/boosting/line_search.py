"""The losses of gradient boosting: what a tree is fitted to, and how far each leaf then steps.

Scores are stored one row per output. All leaves are handled at once, as groups of rows.
"""

from dataclasses import dataclass

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.objectives.links import LINKS
from woodlot.trees.boosting import losses

_FLATTEST = 1e-150


@dataclass(frozen=True)
class Leaves:
    """The leaf and the weight of each row that a tree was grown on."""

    of_rows: Integers
    weights: Floats
    n_nodes: int

    @classmethod
    def single(cls, weights: Floats) -> "Leaves":
        return cls(np.zeros(len(weights), np.int64), weights, 1)

    def means(self, values: Floats) -> Floats:
        totals = np.bincount(self.of_rows, self.weights, self.n_nodes)
        sums = np.bincount(self.of_rows, self.weights * values, self.n_nodes)
        return sums / np.where(totals > 0, totals, 1.0)

    def quantiles(self, values: Floats, level: float) -> Floats:
        """Each leaf's lowest value with at least `level` of its weight at or below it."""
        order = values.argsort()
        # NumPy's stable sort of small integers is a radix sort.
        keys = self.of_rows[order].astype(np.min_scalar_type(self.n_nodes))
        order = order[keys.argsort(kind="stable")]
        sizes = np.bincount(self.of_rows, minlength=self.n_nodes)
        ends = sizes.cumsum()
        running = np.append(0.0, self.weights[order].cumsum())
        before = running[ends - sizes]
        wanted = level * (running[ends] - before)
        falls_short = running[1:] - before.repeat(sizes) < wanted.repeat(sizes)
        n_short = np.bincount(self.of_rows[order][falls_short], minlength=self.n_nodes)
        return np.where(sizes > 0, values[order[ends - sizes + np.minimum(n_short, sizes - 1)]], 0)


class Loss:
    """The squared error, and the steps in which the other losses differ from it."""

    link: str = "identity"

    def start(self, data: TrainingSet) -> Floats:
        """The scores of the model that ignores the features."""
        return losses.best_constant(data)

    def residuals(self, scores: Floats, targets: Array) -> Floats:
        residuals: Floats = targets - scores
        return residuals

    def pseudo_residuals(self, residuals: Floats, weights: Floats) -> Floats:
        """The negative gradients, to which a round's trees are fitted."""
        return residuals

    def steps(self, leaves: Leaves, residuals: Floats) -> Floats:
        """The step that most lowers the loss in each leaf."""
        return leaves.means(residuals)

    def mean(self, scores: Floats, targets: Array, weights: Floats) -> float:
        return losses.mean_loss(self.link, scores, targets, weights)


class LogLoss(Loss):
    def __init__(self, n_classes: int) -> None:
        self.link = losses.link_for(n_classes)
        self._damping = 1.0 if n_classes == 2 else (n_classes - 1) / n_classes

    def residuals(self, scores: Floats, targets: Array) -> Floats:
        probabilities = LINKS[self.link].inverse(scores.T).T
        classes = np.arange(len(probabilities))[-len(scores) :, None]
        residuals: Floats = (targets == classes) - probabilities[-len(scores) :]
        return np.ascontiguousarray(residuals)

    def steps(self, leaves: Leaves, residuals: Floats) -> Floats:
        """One Newton step: the sum of residuals over the sum of p(1 - p)."""
        misses = np.abs(residuals)  # Either p or 1 - p.
        curvatures = leaves.means(misses * (1 - misses))
        curvatures[curvatures < _FLATTEST] = np.inf
        return self._damping * leaves.means(residuals) / curvatures


class QuantileLoss(Loss):
    """The pinball loss. At level 0.5 and scale 2 it is the absolute error."""

    def __init__(self, level: float, scale: float = 1.0) -> None:
        self._level, self._scale = level, scale

    def start(self, data: TrainingSet) -> Floats:
        return _middle_quantile(data, self._level)

    def pseudo_residuals(self, residuals: Floats, weights: Floats) -> Floats:
        slopes = self._slopes(residuals)
        # Where many rows lie exactly on the score, as zeros often do, they must differ from the
        # rows above it, or no split would ever tell them apart.
        is_exact = residuals == 0
        if np.count_nonzero(is_exact) > 1:
            slopes[is_exact] = 0.0
        return slopes

    def steps(self, leaves: Leaves, residuals: Floats) -> Floats:
        return leaves.quantiles(residuals, self._level)

    def mean(self, scores: Floats, targets: Array, weights: Floats) -> float:
        residuals = targets - scores[0]
        return float(np.average(self._slopes(residuals) * residuals, weights=weights))

    def _slopes(self, residuals: Floats) -> Floats:
        return self._scale * np.where(residuals >= 0, self._level, self._level - 1)


class HuberLoss(Loss):
    """Squared up to a quantile of each round's misses, and linear beyond it."""

    def __init__(self, level: float) -> None:
        self._level, self._bend, self._first_bend = level, 0.0, 0.0

    def start(self, data: TrainingSet) -> Floats:
        return _middle_quantile(data, 0.5)

    def pseudo_residuals(self, residuals: Floats, weights: Floats) -> Floats:
        misses = np.abs(residuals[0])
        # A bend at zero would flatten every gradient; then only the rows that miss are counted.
        for counted in (weights, weights * (misses > 0)):
            self._bend = float(Leaves.single(counted).quantiles(misses, self._level)[0])
            if self._bend:
                break
        self._first_bend = self._first_bend or self._bend
        return residuals.clip(-self._bend, self._bend)

    def steps(self, leaves: Leaves, residuals: Floats) -> Floats:
        medians = leaves.quantiles(residuals, 0.5)
        offsets = residuals - medians[leaves.of_rows]
        return medians + leaves.means(offsets.clip(-self._bend, self._bend))

    def mean(self, scores: Floats, targets: Array, weights: Floats) -> float:
        """With the first round's bend, since a shrinking one would lower the loss by itself."""
        misses = np.abs(targets - scores[0])
        capped = np.minimum(misses, self._first_bend)
        return float(np.average(capped * (misses - capped / 2), weights=weights))


def _middle_quantile(data: TrainingSet, level: float) -> Floats:
    """A quantile of the targets; halfway between two where it falls between them."""
    rows = Leaves.single(data.weights)
    return (rows.quantiles(data.targets, level) - rows.quantiles(-data.targets, 1 - level)) / 2
