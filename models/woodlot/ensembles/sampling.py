"""Draws the rows of an ensemble's member, as weights on the one shared table."""

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.parameters import share_or_count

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
    any other sample loses rows of the lighter classes. `amount` is as in `drawn_weights`, or None.
    """
    if replace:
        return _bootstrapped(weights, amount or 1.0, random)
    if amount is not None:
        weights = drawn_weights(weights, amount, random, replace=False)
    return _thinned(weights, class_factors, random)


def drawn_weights(
    weights: Floats, amount: float, random: np.random.Generator, *, replace: bool
) -> Floats:
    """Each row's weight times how often it is drawn. Only rows that have a weight are drawn.

    `amount` is the number of draws, or their share of those rows.
    """
    has_weight = weights > 0
    n_rows = int(np.count_nonzero(has_weight))
    size = share_or_count(amount, n_rows)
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
        return drawn_weights(weights, amount, random, replace=True)
    rows = np.flatnonzero(has_weight)
    # A heavy row would be in every sample, and so missing from the out-of-bag score.
    offered = weights.copy()
    offered[random.choice(rows, int(_WITHHELD_FRACTION * len(rows)), replace=False)] = 0.0
    size = share_or_count(amount, len(rows))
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
