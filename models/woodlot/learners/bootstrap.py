"""Draws the rows of an ensemble's member, as weights on the one shared table."""

import time

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.base import Classifier, Learner
from woodlot.parameters import resolve_count

_WITHHELD_FRACTION = 0.1


def member_weights(
    weights: Floats,
    class_factors: Floats,
    amount: float | None,
    random: np.random.Generator,
    *,
    replace: bool,
) -> Floats:
    """A member's sample of rows, whose weights include each row's class factor already.

    A full tree's leaves are pure whatever the weights, so a class gains ground only by having
    more rows in the sample. A bootstrap therefore draws by weight, as scikit-learn's does, and
    any other sample loses rows of the lighter classes.
    `amount` is as in `subsample_weights`, or None.
    """
    if replace:
        return _bootstrapped(weights, amount or 1.0, random)
    if amount is not None:
        weights = subsample_weights(weights, amount, random, replace=False)
    return _thinned(weights, class_factors, random)


def subsample_weights(
    weights: Floats, amount: float, random: np.random.Generator, *, replace: bool
) -> Floats:
    """Each row's weight times how often it is drawn. Only rows that have a weight are drawn.

    `amount` is the number of draws, or their share of those rows.
    """
    has_weight = weights > 0
    n_rows = int(np.count_nonzero(has_weight))
    size = resolve_count(amount, n_rows)
    picks = random.integers(n_rows, size=size) if replace else random.permutation(n_rows)[:size]
    counts = np.bincount(picks, minlength=n_rows)
    if n_rows == len(weights):
        return weights * counts
    drawn = weights.copy()
    drawn[has_weight] *= counts
    return drawn


def draw_by_weight(weights: Floats, size: int, random: np.random.Generator) -> Floats:
    """Draw rows with replacement, in proportion to their weights. The draws share their total."""
    ends = np.cumsum(weights)
    # In ascending order, the searches stay in the cache.
    picks = np.searchsorted(ends, np.sort(1 - random.random(size)) * ends[-1])
    drawn: Floats = np.bincount(picks, minlength=len(weights)) * (ends[-1] / size)
    return drawn


def _bootstrapped(weights: Floats, amount: float, random: np.random.Generator) -> Floats:
    has_weight = weights > 0
    if np.array_equal(has_weight, weights == weights.max()):
        return subsample_weights(weights, amount, random, replace=True)
    rows = np.flatnonzero(has_weight)
    # A heavy row would be in every sample, and so missing from the out-of-bag score.
    offered = weights.copy()
    offered[random.choice(rows, int(_WITHHELD_FRACTION * len(rows)), replace=False)] = 0.0
    size = resolve_count(amount, len(rows))
    total = weights.sum() * size / len(rows)
    drawn: Floats = draw_by_weight(offered / offered.sum(), size, random) * total
    return drawn


def _thinned(weights: Floats, factors: Floats, random: np.random.Generator) -> Floats:
    """Keep the classes' rows in the proportions in which a bootstrap holds distinct ones.

    The heaviest class stays whole, and a kept row takes on the weight of those that were dropped.
    """
    has_weight = weights > 0
    own = factors[has_weight]
    if own.min() == own.max():
        return weights
    chances = -np.expm1(-factors / own.mean())
    chances /= chances[has_weight].max()
    is_kept = random.random(len(weights)) < chances
    kept: Floats = np.divide(weights, chances, out=np.zeros(len(weights)), where=is_kept)
    return kept


# MERGED from woodlot.ensembles.out_of_bag:
# Scores each training row with the members of an ensemble that were fitted without it.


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


def out_of_bag_outputs(learner: Learner) -> Floats:
    """The out-of-bag outputs of the learner's latest fit."""
    if isinstance(learner, Classifier):
        return np.asarray(learner.oob_decision_function_)
    return np.asarray(learner.oob_prediction_[:, None])
