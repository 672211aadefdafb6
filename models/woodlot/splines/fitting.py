"""Fits a smooth model to any objective, along a path of ever weaker ridge penalties.

Each round weakens the penalty, and takes a few steps of conjugate gradients from the last round's
coefficients. So early stopping chooses the penalty, as it chooses a booster's number of trees.

The steps are preconditioned by the design's Gram matrix. One eigendecomposition of it serves every
penalty, and for squared error makes the first step exact.
"""

import math
from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Floats, positions_of
from woodlot.base.data import TrainingSet
from woodlot.objectives import SecondOrderObjective
from woodlot.splines.model import MAX_MAGNITUDE, SplineModel
from woodlot.splines.terms import Design

_PENALTIES = 300 * 0.4 ** np.arange(16)
"""In rows, for terms whose variances sum to about 1."""
_MAX_ROWS, _MAX_KERNEL_ROWS = 20_000, 6000
"""A few hundred coefficients gain little from more rows. The trees that follow see them all."""
_MAX_DESIGN_ROWS = 3000
_MIN_CLASS_ROWS = 50
_MAX_STEPS = 3
_TOLERANCE = 1e-4
"""A round ends early once the expected gain is this fraction of that of its first step."""


class SplineRun:
    """A `BoostingRun` whose rounds are penalties. Call it within `serial_libraries`.

    The rows must be in memory. It cannot be advanced unless `has_terms` is true.
    """

    def __init__(
        self,
        objective: SecondOrderObjective,
        data: TrainingSet,
        validation: TrainingSet | None,
        importances: Floats,
        has_kernels: bool,
        seed: int,
    ) -> None:
        self.max_rounds, self._objective = len(_PENALTIES), objective
        self._validation = validation and _sample(validation, _MAX_ROWS, seed)
        self.validation_losses = np.full(0 if validation is None else self.max_rounds, math.inf)
        sample = _sample(data, _MAX_KERNEL_ROWS if has_kernels else _MAX_ROWS, seed)
        values, n_rows = np.asarray(sample.features.values, np.float64, order="F"), sample.n_rows
        counts = data.features.category_counts
        self._design = Design(values[:_MAX_DESIGN_ROWS], counts, importances, has_kernels)
        self.has_terms = self._design.has_terms
        if not self.has_terms:
            return
        self._targets = np.asarray(sample.targets, np.float64)
        self._weights = sample.weights / sample.weights.mean()
        self._row_hessian = objective.mean_hessian(data)

        self._terms = self._design.terms(values)
        self._means = self._weights @ self._terms / n_rows
        self._terms -= self._means
        weighted = self._terms * np.sqrt(self._weights)[:, None]
        eigenvalues, self._axes = np.linalg.eigh(weighted.T @ weighted)
        # Coefficients are kept along those axes, with the unpenalised intercept last.
        self._eigenvalues = np.append(eigenvalues.clip(0), n_rows)
        self._is_penalised = np.append(np.ones(len(eigenvalues)), 0)
        base_score = objective.base_score(data)
        self._path = [np.column_stack([np.zeros((len(base_score), len(eigenvalues))), base_score])]
        self._scores = np.repeat(base_score[:, None], n_rows, axis=1)
        if self._validation is not None:
            self._held_terms = self._design.terms(self._validation.features.values) - self._means

    def advance(self, n_rounds: int) -> None:
        for _ in range(n_rounds):
            index = len(self._path) - 1
            with np.errstate(all="ignore"):
                self._path.append(self._minimise(_PENALTIES[index] * self._row_hessian))
                if (held := self._validation) is not None:
                    scores = self._raw_scores(self._path[-1], self._held_terms)
                    loss = self._objective.mean_loss(scores, held.targets, held.weights)
                    self.validation_losses[index] = loss

    def model(self, n_rounds: int) -> SplineModel:
        coefficients = self._axes @ self._path[n_rounds][:, :-1].T
        intercepts = self._path[n_rounds][:, -1] - self._means @ coefficients
        return self._design.model(coefficients, intercepts, self._objective.link.name)

    def _raw_scores(self, coefficients: Floats, terms: Floats) -> Floats:
        return np.asarray(coefficients[:, :-1] @ self._axes.T @ terms.T + coefficients[:, -1:])

    def _derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = self._objective.derivatives_at(scores, self._targets)
        return gradients * self._weights, hessians * self._weights

    def _minimise(self, penalty: float) -> Floats:
        """Improve the latest coefficients by preconditioned Polak-Ribière steps."""
        coefficients, penalties = self._path[-1], penalty * self._is_penalised
        direction = last_gradient = np.zeros_like(coefficients)
        gains: list[float] = []
        for _ in range(_MAX_STEPS):
            gradients, hessians = self._derivatives(self._scores)
            by_term = np.column_stack([gradients @ self._terms @ self._axes, gradients.sum(axis=1)])
            gradient = by_term + penalties * coefficients
            curvatures = hessians.mean(axis=1, keepdims=True) * self._eigenvalues + penalties
            newton_step = -gradient / (curvatures + np.finfo(float).tiny)
            gains.append(-np.vdot(newton_step, gradient))
            if not gains[-1] > _TOLERANCE * gains[0]:
                break
            momentum = np.vdot(newton_step, last_gradient - gradient) / gains[-2:][0]
            direction, last_gradient = newton_step + max(0, momentum) * direction, gradient
            changes = self._raw_scores(direction, self._terms)

            # A Newton step along the direction, corrected by the slope where it lands.
            slope, of_penalty = np.vdot(gradient, direction), (penalties * direction**2).sum()
            length = -slope / ((hessians * changes**2).sum() + of_penalty)
            landed, _ = self._derivatives(self._scores + length * changes)
            curvature = np.vdot(landed - gradients, changes) / length + of_penalty
            length = min(-slope / curvature, 2 * length)
            if not 0 < length * np.abs(direction).max() < MAX_MAGNITUDE**0.5:
                break
            coefficients = coefficients + length * direction
            self._scores = self._scores + length * changes
        return coefficients


def _sample(data: TrainingSet, size: int, seed: int) -> TrainingSet:
    """About `size` of the rows that have weight, in random order.

    A class without rows would get ever lower scores. So a rare class gets extra rows, which come
    last, and the weights keep the classes' shares.
    """
    rows = np.random.default_rng(seed).permutation(positions_of(data.weights > 0))
    if len(rows) <= size or not data.n_classes:
        return data.take(rows[:size])
    is_kept, labels = np.arange(len(rows)) < size, data.targets[rows]
    for label in range(data.n_classes):
        is_kept[np.flatnonzero(labels == label)[:_MIN_CLASS_ROWS]] = True
    sample = data.take(rows[is_kept])
    factors = data.class_totals()[sample.targets] / sample.class_totals()[sample.targets]
    return replace(sample, weights=sample.weights * factors)
