"""Draws the rows of an ensemble's member, as weights on the one shared table."""

import numpy as np

from woodlot.arrays import Floats
from woodlot.parameters import share_or_count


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
