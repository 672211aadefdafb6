"""P-values for two samples of counts, which may be fractions, as effective sample sizes are."""

import numpy as np
from scipy.special import chdtrc, gammaln, ndtr, xlogy

from woodlot.base.arrays import Floats

_MAX_G_INFLATION = 1.2
"""With one to five expected rows in each bin, G exceeds its chi-square by up to this factor."""


def fisher_greater(hits: Floats, n_rows: Floats, other_hits: Floats, n_other: Floats) -> Floats:
    """An upper bound on Fisher's exact p-value for the first sample's rate being the higher.

    The terms of the hypergeometric tail fall at least as fast as a geometric series, whose sum
    takes the same time at any size. In the far tail it is within a few percent of the exact value.
    """
    misses, other_misses = (n_rows - hits).clip(0), (n_other - other_hits).clip(0)
    log_first_term = (
        _log_choose(hits, misses)
        + _log_choose(other_hits, other_misses)
        - _log_choose(hits + other_hits, misses + other_misses)
    )
    ratio = misses * other_hits / ((hits + 1) * (other_misses + 1))
    bound = np.exp(log_first_term) / (1 - ratio).clip(1e-300)
    return np.where(hits * n_other > other_hits * n_rows, bound.clip(max=1), 1.0)


def mann_whitney_greater(counts: Floats, other_counts: Floats) -> Floats:
    """The p-value for the first sample lying in higher bins, along the last axis.

    The variance is not lowered for ties, since with many ties the normal tail would be too thin.
    """
    n_rows, n_other = counts.sum(axis=-1), other_counts.sum(axis=-1)
    n_below = other_counts.cumsum(axis=-1) - other_counts / 2
    excess = (counts * n_below).sum(axis=-1) - n_rows * n_other / 2
    variance = n_rows * n_other * (n_rows + n_other + 1) / 12
    return np.asarray(ndtr(-excess / np.sqrt(np.where(variance > 0, variance, 1))))


def g_test(counts: Floats, other_counts: Floats, degrees_of_freedom: Floats) -> Floats:
    """The likelihood-ratio test that counts along the last axis come from one distribution."""
    g = 2 * (_entropy(counts + other_counts) - _entropy(counts) - _entropy(other_counts))
    return np.asarray(chdtrc(degrees_of_freedom, g.clip(0) / _MAX_G_INFLATION))


def _log_choose(chosen: Floats, left: Floats) -> Floats:
    return np.asarray(gammaln(chosen + left + 1) - gammaln(chosen + 1) - gammaln(left + 1))


def _entropy(counts: Floats) -> Floats:
    """In total, not for each row."""
    n_rows = counts.sum(axis=-1)
    return np.asarray(xlogy(n_rows, n_rows) - xlogy(counts, counts).sum(axis=-1))
