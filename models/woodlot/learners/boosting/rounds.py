"""What boosters of every kind share: the pace of their rounds, and predictions after each."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import Classifier, Learner
from woodlot.objectives.links import LINKS
from woodlot.runtime.threads import thread_count
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.predict import Traverser

Round = TypeVar("Round")


def timed_rounds(rounds: Iterable[Round], count: int, context: FitContext) -> Iterator[Round]:
    """Up to `count` rounds, with progress reported. The time limit stops all but the first."""
    for done, result in zip(range(1, count + 1), rounds, strict=False):
        context.report_progress(done / count)
        yield result
        if done < count and time_is_up(context):
            return


def time_is_up(context: FitContext) -> bool:
    """Whether boosting must stop short, in which case the user is told."""
    if is_up := context.out_of_time:
        context.warn_time_limit("boosting stopped early")
    return is_up


def staged_outputs(learner: Learner, X: Any) -> Iterator[Floats]:
    """The outputs of a learner that adds up trees, after each round."""
    values = np.require(learner._feature_values(X), np.float64, ["C", "W"])
    model: TreeEnsemble = learner._predictor  # type: ignore[assignment]
    trees = model.trees.unstack()
    per_round = len(model.base) // model.trees.values.shape[1]
    sums = np.tile(model.base, (len(values), 1))
    for start in range(0, len(trees), per_round):
        traverser = Traverser(model.trees.concatenate(trees[start : start + per_round]))
        traverser.add_values(values, sums, thread_count(learner.n_jobs))
        yield LINKS[model.link].inverse(sums / model.divisor)


class BoostedClassifier(Classifier):
    """A classifier whose trees add up to log odds, round after round."""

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


# MERGED from woodlot.ensembles.early_stopping:
# Stops boosting when the loss on rows set aside no longer falls.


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
