"""`callbacks`: the user's functions, which are called after each round.

They get the fields that LightGBM's callbacks get, so those and Optuna's work as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from woodlot.base.errors import InputError
from woodlot.learners.boosting.eval_sets import EvalMetrics, EvalResult, EvalSet
from woodlot.learners.boosting.rounds import TreeRun
from woodlot.learners.boosting.staged import for_traversal, rounds_of
from woodlot.objectives.links import Link
from woodlot.trees.format import Trees

Callback: TypeAlias = Callable[["CallbackEnv"], object]


@dataclass(frozen=True)
class CallbackEnv:
    """What a callback is given."""

    model: Any
    """The estimator, which cannot predict until the fit ends."""
    params: dict[str, Any]
    iteration: int
    """The round that has just been grown. Rounds count from 0, and include `init_model`'s."""
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[EvalResult]
    stop: Callable[[], None]
    """Ends the fit after this round. A return value cannot, as tqdm's `update` returns True."""


def checked_callbacks(callbacks: Any) -> list[Callback]:
    is_list = isinstance(callbacks, list | tuple)
    listed = list(callbacks) if is_list else [] if callbacks is None else [callbacks]
    for callback in listed:
        name = type(callback).__name__
        if not callable(callback) or isinstance(callback, type):
            raise InputError(
                "invalid_parameter",
                f"a callback is a function of one argument, as in LightGBM, and a {name} is not. "
                "In place of XGBoost's, set early_stopping_rounds, use Optuna's "
                "LightGBMPruningCallback, or write `def callback(env)` and read env.iteration and "
                "env.evaluation_result_list",
            )
        if getattr(callback, "before_iteration", False) is True:
            raise InputError(
                "invalid_parameter",
                f"{name} would run before each round, but parameters cannot change during a fit; "
                "fit again with other parameters and `init_model`",
            )
    return listed


def patience_of(callback: Callback) -> int:
    """How many rounds without a gain LightGBM's `early_stopping` waits. 0 for other callbacks."""
    return int(getattr(callback, "stopping_rounds", 0))


class WatchedRun:
    """A `BoostingRun` that measures another on `sets` after each round, and calls the callbacks.

    With `stops_early`, its validation losses are the stopping metric on the last set. Otherwise
    they are the inner run's own, if that has held rows out.
    """

    def __init__(
        self,
        run: TreeRun,
        sets: list[EvalSet],
        metrics: EvalMetrics,
        link: Link,
        callbacks: list[Callback],
        estimator: Any,
        *,
        first_round: int,
        stops_early: bool,
        n_threads: int,
    ) -> None:
        self._run, self._sets, self._metrics, self._link = run, sets, metrics, link
        self._callbacks, self._estimator = callbacks, estimator
        self._params, self._n_threads = estimator.get_params(), n_threads
        self._values = [for_traversal(each.data.features.values) for each in sets]
        self._scores = [run.initial_scores.for_rows(v, n_threads).T.copy() for v in self._values]
        self._first_round, self._stops_early = first_round, stops_early
        self.max_rounds = run.max_rounds
        self.validation_losses = np.empty(run.max_rounds) if stops_early else run.validation_losses
        self.results: list[list[EvalResult]] = []
        """Those of each round so far."""
        self.rounds_to_keep: int | None = None
        """Set if LightGBM's `early_stopping` has chosen a round."""

    def advance(self, n_rounds: int) -> None:
        stop = len(self.results) + n_rounds
        # A callback may end the fit, or time the rounds, so none is grown ahead of it.
        batch_size = 1 if self._callbacks else n_rounds
        while len(self.results) < min(stop, self.max_rounds):
            trees = Trees.concatenate(self._run.advance(batch_size))
            for traverser in rounds_of(trees, len(self._run.initial_scores.base_score)):
                for values, scores in zip(self._values, self._scores, strict=True):
                    traverser.add_values(values, scores, self._n_threads)
                self._measure()
                for callback in self._callbacks:
                    self._call(callback)

    def _measure(self) -> None:
        pairs = zip(self._sets, self._scores, strict=True)
        by_set = [self._metrics.measure(rows, scores, self._link) for rows, scores in pairs]
        if self._stops_early:
            _, _, value, maximize = by_set[-1][self._metrics.stopping_index]
            self.validation_losses[len(self.results)] = -value if maximize else value
        self.results.append([result for results in by_set for result in results])

    def _call(self, callback: Callback) -> None:
        first, results = self._first_round, list(self.results[-1])
        if patience_of(callback):
            # LightGBM's `early_stopping` skips the training rows only if the model is its own.
            training = {each.name for each in self._sets if each.is_training}
            results = [result for result in results if result.dataset_name not in training]
        rounds = first + len(self.results) - 1, first, first + self._run.max_rounds
        try:
            callback(CallbackEnv(self._estimator, self._params, *rounds, results, self._stop))
        except Exception as error:
            if type(error).__name__ != "EarlyStopException":  # LightGBM is not a dependency.
                raise
            self.rounds_to_keep = vars(error)["best_iteration"] + 1 - first
            self._stop()

    def _stop(self) -> None:
        self.max_rounds = len(self.results)
