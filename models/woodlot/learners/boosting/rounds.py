"""The round loop with early stopping, and the time limit on rounds."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Protocol, TypeVar

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.threads import run_all
from woodlot.trees.boosting.gradients import InitialScores
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

Item = TypeVar("Item")

_SECONDS_PER_BATCH = 0.05  # Rounds run in batches between clock checks. The model is unaffected.


class BoostingRun(Protocol):
    """A fit in progress, which `boost` advances."""

    max_rounds: int
    """`advance` may lower it to the rounds grown so far, which ends the fit."""
    validation_losses: Floats
    """Has `max_rounds` elements, which `advance` fills in. Empty without validation rows."""

    def advance(self, n_rounds: int) -> object:
        """Grow this many more rounds."""


class TreeRun(BoostingRun, Protocol):
    """A run that grows trees."""

    objective: SecondOrderObjective
    initial_scores: InitialScores

    def advance(self, n_rounds: int) -> list[Trees]:
        """Grow this many more rounds, and return their trees."""

    def model(self, n_rounds: int) -> TreeEnsemble:
        """The first `n_rounds` rounds, without any earlier model that they are added to."""


def boost(
    runs: Sequence[BoostingRun], context: FitContext, patience: int | None = None, tol: float = 0.0
) -> tuple[int, list[float]]:
    """Advance the runs until `max_rounds`, the time limit, or early stopping.

    Several runs are the folds of a cross-validation. They advance in lockstep, and stop on their
    mean validation loss. At least one round is always grown.

    Returns the number of rounds to keep, and the mean validation loss after each round.
    """
    n_done, max_rounds, started = 0, runs[0].max_rounds, time.monotonic()
    context, stopping = context.after_preparation(), _EarlyStopping(patience or max_rounds, tol)
    losses_by_run = [run.validation_losses for run in runs if len(run.validation_losses)]
    while n_done < max_rounds and not (n_done and time_is_up(context)):
        n_in_time = 1 + int(_SECONDS_PER_BATCH * n_done / (time.monotonic() - started + 1e-6))
        # A batch never exceeds the remaining patience, so no round is grown after the stop.
        n_rounds = min(max_rounds - n_done, n_done + 1, n_in_time, stopping.rounds_left)
        run_all(methodcaller("advance", n_rounds), runs, context.n_threads)
        max_rounds = runs[0].max_rounds
        n_rounds = min(n_rounds, max_rounds - n_done)
        new_losses = [losses[n_done : n_done + n_rounds] for losses in losses_by_run]
        n_done += n_rounds
        context.report_progress(n_done / max_rounds)
        if new_losses:
            stopping.record(np.mean(new_losses, axis=0).tolist())
            if stopping.rounds_left <= 0:
                break
    return stopping.best_round + 1 if losses_by_run else n_done, stopping.losses


def best_rounds_on_other_folds(runs: Sequence[BoostingRun], n_grown: int) -> list[int]:
    """For each run, the number of rounds at which the other runs' mean validation loss is least."""
    losses = np.array([run.validation_losses[:n_grown] for run in runs])
    losses[np.isnan(losses)] = math.inf
    return [int(np.delete(losses, at, 0).mean(axis=0).argmin()) + 1 for at in range(len(runs))]


class _EarlyStopping:
    """Stops after `patience` rounds in which the loss has not improved by more than `tol`."""

    def __init__(self, patience: int, tol: float) -> None:
        self._patience, self._tol = patience, tol
        self._best_loss = self._loss_to_beat = math.inf
        self._last_improvement = 0
        self.best_round = 0
        """The round with the lowest loss, even if it improved by less than `tol`."""
        self.losses: list[float] = []

    @property
    def rounds_left(self) -> int:
        """The rounds until the stop, unless one of them improves."""
        return self._last_improvement + self._patience + 1 - len(self.losses)

    def record(self, losses: list[float]) -> None:
        for loss in losses:
            if loss < self._best_loss:
                self._best_loss, self.best_round = loss, len(self.losses)
            if loss < self._loss_to_beat - self._tol:
                self._loss_to_beat, self._last_improvement = loss, len(self.losses)
            self.losses.append(loss)


def with_class_balance_of(training: TrainingSet, validation: TrainingSet) -> TrainingSet:
    """Reweight the validation rows so that their classes weigh as they do in `training`.

    A model fitted to rebalanced rows overstates the rare class on purpose. Under the real class
    balance, its validation loss would keep falling for as long as overfitting undid that bias.
    """
    if not validation.n_classes:
        return validation
    totals = validation.class_totals()
    factors = training.class_totals() / np.where(totals > 0, totals, 1.0)
    weights = validation.weights * factors[validation.targets]
    return replace(validation, weights=weights) if weights.any() else validation


def time_is_up(context: FitContext) -> bool:
    """Whether the deadline has passed. If so, this also records the warning."""
    if is_up := context.out_of_time:
        context.warn_time_limit("boosting stopped early")
    return is_up


def timed_rounds(rounds: Iterable[Item], count: int, context: FitContext) -> Iterator[Item]:
    """Yield up to `count` of AdaBoost's rounds, with progress reports, until the deadline."""
    for n_done, result in zip(range(1, count + 1), rounds, strict=False):
        context.report_progress(n_done / count)
        yield result
        if n_done < count and time_is_up(context):
            return
