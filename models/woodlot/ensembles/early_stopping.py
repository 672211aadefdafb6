"""Stops boosting when the loss on rows set aside no longer falls."""

import math
from dataclasses import replace

import numpy as np

from woodlot.base.data import TrainingSet


def weighted_like(held_out: TrainingSet, training: TrainingSet) -> TrainingSet:
    """Give the classes of real rows the shares they have in training, after any treatment.

    A model fitted to rebalanced rows overstates the rare class on purpose. Judged on the real
    shares, it would seem to improve for as long as overfitting undid that.
    """
    if not held_out.n_classes:
        return held_out
    totals = held_out.class_totals()
    factors = training.class_totals() / np.where(totals > 0, totals, 1.0)
    weights = held_out.weights * factors[held_out.targets]
    return replace(held_out, weights=weights) if weights.any() else held_out


class Patience:
    """Follows the held-out loss, round by round."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._best_loss = math.inf
        self.losses: list[float] = []
        self.best_round = 0

    @property
    def rounds_left(self) -> int:
        """Unless one of them is the best so far."""
        return self.best_round + self._rounds + 1 - len(self.losses)

    def runs_out_after(self, loss: float) -> bool:
        if loss < self._best_loss:
            self._best_loss, self.best_round = loss, len(self.losses)
        self.losses.append(loss)
        return len(self.losses) - self.best_round > self._rounds
