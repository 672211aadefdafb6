"""Weighted quantiles, and a robust measure of spread."""

import numpy as np
from numpy.typing import ArrayLike

from woodlot.base.arrays import Floats


def weighted_quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """For each level, the lowest value that has that fraction of the weight at or below it."""
    return np.asarray(
        np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf")
    )


def median_deviation(values: Floats, weights: Floats) -> float:
    """The median absolute deviation of the values that differ from the median. It is never 0."""
    deviations = np.abs(values - weighted_quantiles(values, weights, 0.5))
    weights = weights * (deviations > 0)
    return float(weighted_quantiles(deviations, weights, 0.5)) if weights.any() else 1.0
