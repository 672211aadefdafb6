"""The round loop with early stopping, the time limit on rounds, and staged predictions."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any, Protocol, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import Classifier, Learner
from woodlot.objectives.links import LINKS
from woodlot.runtime.threads import run_all, thread_count
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.predict import Traverser

Item = TypeVar("Item")

_SECONDS_PER_BATCH = 0.05  # Rounds run in batches between clock checks. The model is unaffected.


class BoostingRun(Protocol):
    """A fit in progress, which `boost` advances."""

    max_rounds: int
    validation_losses: Floats
    """Has `max_rounds` elements, which `advance` fills in. Empty without validation rows."""

    def advance(self, n_rounds: int) -> None:
        """Grow this many more rounds."""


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
        new_losses = [losses[n_done : n_done + n_rounds] for losses in losses_by_run]
        n_done += n_rounds
        context.report_progress(n_done / max_rounds)
        if new_losses:
            stopping.record(np.mean(new_losses, axis=0).tolist())
            if stopping.rounds_left <= 0:
                break
    return stopping.best_round + 1 if losses_by_run else n_done, stopping.losses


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


class BoostedClassifier(Classifier):
    """A classifier whose trees add up to log odds, with scikit-learn's staged predictions."""

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes, or else a raw score for each class."""
        values = self._feature_values(X)
        assert isinstance(self._predictor, TreeEnsemble)
        scores = self._predictor.raw_scores(values, thread_count(self.n_jobs))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """The probabilities after each round."""
        return staged_outputs(self, X)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The labels after each round."""
        return (self.classes_[stage.argmax(axis=1)] for stage in staged_outputs(self, X))


def staged_outputs(learner: Learner, X: Any) -> Iterator[Floats]:
    """Yield a fitted booster's probabilities or predicted values after each round."""
    values = np.require(learner._feature_values(X), np.float64, ["C", "W"])
    model = learner._predictor
    assert isinstance(model, TreeEnsemble)
    trees = model.trees.unstack()
    trees_per_round = len(model.base) // model.trees.values.shape[1]
    sums = np.tile(model.base, (len(values), 1))
    for start in range(0, len(trees), trees_per_round):
        traverser = Traverser(model.trees.concatenate(trees[start : start + trees_per_round]))
        traverser.add_values(values, sums, thread_count(learner.n_jobs))
        yield LINKS[model.link].inverse(sums / model.divisor)
