"""What the boosters, tuning and the learning curve need to know about a loss.

An `Objective` is enough for `gradient_boosting`, which fits CART trees to negative gradients and
then refits each leaf. A `SecondOrderObjective` also works in `extreme_boosting` and `auto`. A new
loss is normally a subclass of the latter with a `link`, a `metric`, `derivatives` and `row_losses`.
`tests/objectives/pseudo_huber.py` is a whole example.

Raw scores have the shape (outputs, rows). There is one output, except with three or more classes.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.objectives.compiled import (
    CompiledObjective,
    compute_mean_loss,
    write_derivatives,
    write_row_losses,
)
from woodlot.objectives.links import SOFTMAX, Link
from woodlot.runtime.threads import spans

Mean = TypeVar("Mean", float, Floats)

_MIN_HESSIAN = 1e-150
_CHUNK_ROWS = 2**20


class Objective(ABC):
    """A loss, with the link and the starting scores that go with it."""

    link: ClassVar[Link]
    metric: ClassVar[str]
    """The name of the entry in `evaluation/metrics.py` that the learning curve shows."""
    estimates_mean: ClassVar[bool] = False
    """True if the predictions should add up to the targets' total."""

    def base_score(self, data: TrainingSet) -> Floats:
        """The best constant raw score of each output. By default, the link of the mean target."""
        return self.link.forward(np.array([np.average(data.targets, weights=data.weights)]))

    @abstractmethod
    def mean_loss(self, scores: Floats, targets: Array, weights: Floats) -> float:
        """The weighted mean loss, which early stopping minimises on held-out rows."""

    @abstractmethod
    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        """The targets of one round's CART trees, shaped like `scores` and not weighted."""

    @abstractmethod
    def leaf_values(
        self, leaves: "LeafRows", scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        """The step in raw score that minimises the loss in each node of a CART tree.

        The arrays cover all training rows, for the tree's own output. Only `gradient_boosting`
        refits leaves; the other boosters always take a Newton step.
        """

    @abstractmethod
    def metric_losses(self, scores: Floats, targets: Array) -> Floats:
        """Each row's term of `metric`."""

    def metric_value(self, mean: Mean) -> Mean:
        """The value of `metric`, given the weighted mean of its terms."""
        return mean


class SecondOrderObjective(Objective):
    """A loss with a gradient and a hessian, from which everything else follows by default.

    Numba compiles `derivatives` and `row_losses`. They are plain loops that allocate nothing, and
    may call only `math` functions and `inline` helpers such as `fast_exp`. An instance is shared by
    threads and pickled for other hosts, so it must not change during a fit.
    """

    constants: tuple[float, ...] = ()
    """The loss's own parameters, such as a Tweedie power. The two loops get them as an array."""
    max_step: float = math.inf
    """The largest absolute leaf value before shrinkage, like XGBoost's `max_delta_step`.

    A loss needs one if its hessian vanishes far from the target, where a Newton step overshoots.
    """
    information: float = 1.0
    """What a row counts for when tuning decides whether a table is large. Zeros count for less."""
    max_gradient: ClassVar[float | None] = None
    """A bound on the absolute gradient of a row of weight 1, or None if there is none.

    Gradients are quantised to integers, which needs their range. Without a bound, the range is
    measured before each tree, at the cost of a pass over the rows. A false bound overflows.
    """
    max_hessian: ClassVar[float | None] = None
    """The same for the hessian. Without a bound, gradients are never packed into 17 bits."""

    @staticmethod
    @abstractmethod
    def derivatives(
        scores: Floats,
        targets: Floats,
        output: int,
        constants: Floats,
        gradients: Floats,
        hessians: Floats,
    ) -> None:
        """Write the unweighted gradient and hessian of each row, for one output's raw scores.

        Under the softmax link, `scores` holds that class's probabilities instead.
        """

    @staticmethod
    @abstractmethod
    def row_losses(scores: Floats, targets: Floats, constants: Floats, losses: Floats) -> None:
        """Write the unweighted loss of each row, given the raw scores of all outputs."""

    def compiled(self) -> CompiledObjective:
        """The form that kernels can call. It is valid only in this process."""
        return CompiledObjective.of(self.derivatives, self.row_losses, self.constants)

    def mean_loss(self, scores: Floats, targets: Array, weights: Floats) -> float:
        arrays = _for_kernel(scores), _for_kernel(targets), _for_kernel(weights)
        return compute_mean_loss(self.compiled(), *arrays, np.empty(len(targets)))

    def negative_gradients(self, scores: Floats, targets: Array, weights: Floats) -> Floats:
        return -self.derivatives_at(scores, targets)[0]

    def leaf_values(
        self, leaves: "LeafRows", scores: Floats, targets: Array, negative_gradients: Floats
    ) -> Floats:
        """One Newton step, of at most `max_step`."""
        _, [hessians] = self.derivatives_at(scores[None, leaves.rows], targets[leaves.rows])
        steps = leaves.newton_steps(negative_gradients[leaves.rows], hessians)
        return steps.clip(-self.max_step, self.max_step)

    def mean_hessian(self, data: TrainingSet) -> float:
        """A row's mean hessian at the base score, which converts penalties given in rows."""
        base_score, total = self.base_score(data)[0], 0.0
        for rows in spans(data.n_rows, _CHUNK_ROWS):
            targets = data.targets[rows]
            _, hessians = self.derivatives_at(np.full((1, len(targets)), base_score), targets)
            total += float((hessians * data.weights[rows]).sum())
        return total / float(data.weights.sum())

    def metric_losses(self, scores: Floats, targets: Array) -> Floats:
        """The losses themselves: `metric` must be their mean, or its `metric_value`."""
        losses, inputs = np.empty(len(targets)), (_for_kernel(scores), _for_kernel(targets))
        write_row_losses(self.compiled(), *inputs, losses)
        return losses

    def dispersion(self, best_metric_value: float) -> float:
        """What the loss is divided by to give a negative log likelihood, for blending."""
        return 1.0

    def held_out_shift(self, scores: Floats, targets: Array, weights: Floats) -> float:
        """What tuning adds to the base score, given the out-of-fold scores."""
        return 0.0

    def derivatives_at(self, scores: Floats, targets: Array) -> tuple[Floats, Floats]:
        """The unweighted gradients and hessians, each shaped like `scores`."""
        gradients, hessians = np.empty((2, *scores.shape))
        compiled, targets = self.compiled(), _for_kernel(targets)
        inputs = _for_kernel(SOFTMAX.inverse(scores.T).T if self.link is SOFTMAX else scores)
        for output, own in enumerate(inputs):
            write_derivatives(compiled, own, targets, output, gradients[output], hessians[output])
        return gradients, hessians


@dataclass(frozen=True)
class LeafRows:
    """The rows that a tree was grown on, grouped by leaf.

    Each method takes a value for each of `rows`, and returns one for each node; 0 for a split.
    """

    rows: Integers | slice
    """Their positions among the training rows."""
    leaf_of_row: Integers
    weights: Floats
    n_nodes: int

    @classmethod
    def single(cls, weights: Floats) -> "LeafRows":
        """All rows in one leaf."""
        return cls(slice(None), np.zeros(len(weights), np.int64), weights, 1)

    def means(self, values: Floats) -> Floats:
        totals = np.bincount(self.leaf_of_row, self.weights, self.n_nodes)
        sums = np.bincount(self.leaf_of_row, self.weights * values, self.n_nodes)
        return sums / np.where(totals > 0, totals, 1.0)

    def newton_steps(
        self, negative_gradients: Floats, hessians: Floats, damping: float = 1.0
    ) -> Floats:
        """-G / H, or 0 where the loss is flat."""
        mean_hessians = self.means(hessians)
        mean_hessians[mean_hessians < _MIN_HESSIAN] = np.inf
        return damping * self.means(negative_gradients) / mean_hessians

    def quantiles(self, values: Floats, level: float) -> Floats:
        """Each leaf's lowest value that has at least `level` of the weight at or below it."""
        order = values.argsort()
        # NumPy's stable sort of small integers is a radix sort.
        keys = self.leaf_of_row[order].astype(np.min_scalar_type(self.n_nodes))
        order = order[keys.argsort(kind="stable")]
        sizes = np.bincount(self.leaf_of_row, minlength=self.n_nodes)
        ends = sizes.cumsum()
        cumulative = np.append(0.0, self.weights[order].cumsum())
        before_leaf = cumulative[ends - sizes]
        needed = level * (cumulative[ends] - before_leaf)
        is_below = cumulative[1:] - before_leaf.repeat(sizes) < needed.repeat(sizes)
        n_below = np.bincount(self.leaf_of_row[order][is_below], minlength=self.n_nodes)
        return np.where(sizes > 0, values[order[ends - sizes + np.minimum(n_below, sizes - 1)]], 0)


def sample_targets(data: TrainingSet) -> tuple[Floats, Floats]:
    """The targets and weights, or a sample of them where copies of all would take much memory."""
    if data.n_rows <= _CHUNK_ROWS:
        return data.targets, data.weights
    rows = np.random.default_rng(0).integers(data.n_rows, size=_CHUNK_ROWS)
    rows[0] = data.weights.argmax()  # Some row must have a weight.
    return data.targets[rows], data.weights[rows]


def _for_kernel(array: Array) -> Floats:
    return np.require(array, np.float64, ["C", "W"])
