"""Scores each training row with the members of an ensemble that were fitted without it."""

import time

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.learner import Classifier, Learner

_GROWING_SHARE = 2 / 3


class OutOfBag:
    """Averages members' outputs. Add them in the members' order, so that sums round alike."""

    def __init__(self, data: TrainingSet) -> None:
        self._data = data
        self._sums = np.zeros((data.n_rows, max(1, data.n_classes)))
        self._counts = np.zeros(data.n_rows)

    @staticmethod
    def rows_left_out(member_weights: Floats) -> Integers:
        return np.flatnonzero(member_weights == 0)

    def add(self, rows: Integers, outputs: Floats) -> None:
        """Take one member's outputs on distinct rows that it was not fitted on."""
        self._sums[rows] += outputs
        self._counts[rows] += 1

    def record_on(self, learner: Learner, context: FitContext) -> None:
        """Set `oob_score_`, and `oob_decision_function_` or `oob_prediction_`.

        A row that every member saw has NaN outputs, and no part in the score.
        """
        data, is_scored = self._data, self._counts > 0
        outputs = self._sums / np.where(is_scored, self._counts, np.nan)[:, None]
        if not is_scored.all():
            context.warn(
                "rows_never_out_of_bag",
                "some rows were drawn for every member, so the out-of-bag score leaves them out; "
                "raise n_estimators or lower max_samples",
            )
        if data.n_classes:
            learner.oob_decision_function_ = outputs
        else:
            learner.oob_prediction_ = outputs[:, 0]
        learner.oob_score_ = self._score(outputs, np.flatnonzero(is_scored & (data.weights > 0)))

    def _score(self, outputs: Floats, rows: Integers) -> float:
        """The accuracy or R squared, weighted by the rows' own weights."""
        if len(rows) == 0:
            return float("nan")
        targets, weights = self._data.targets[rows], self._data.weights[rows]
        if self._data.n_classes:
            return float(np.average(outputs[rows].argmax(axis=1) == targets, weights=weights))
        error = np.average((targets - outputs[rows, 0]) ** 2, weights=weights)
        spread = np.average((targets - np.average(targets, weights=weights)) ** 2, weights=weights)
        return float(1 - error / spread) if spread else float(error == 0)


def leaving_time_to_score(context: FitContext) -> FitContext:
    """For growing the members. Scoring them out of bag takes up to half as long again."""
    now = time.monotonic()
    deadline = min(context.deadline, now + _GROWING_SHARE * context.seconds_left)
    return context.with_deadlines(deadline, context.hard_deadline)


def recorded_outputs(learner: Learner) -> Floats:
    """The out-of-bag outputs of the learner's latest fit."""
    if isinstance(learner, Classifier):
        return np.asarray(learner.oob_decision_function_)
    return np.asarray(learner.oob_prediction_[:, None])
