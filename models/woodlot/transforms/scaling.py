"""Standardisation to zero mean and unit variance, for the linear model and for PCA.

It is weighted, ignores missing values, and does not overflow for any finite input.
"""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.onnx_graph import Tensor
from woodlot.predictor import require, require_finite

_MAX_STANDARDISED = 1e100
"""Standardised values are clipped to this, so that sums of their products cannot overflow."""


def fit_standardisation(values: Array, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's centre and scale: its weighted mean and standard deviation.

    A constant or empty column gets the scale 1, and standardises to exactly 0.
    """
    centres, scales = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for index, whole_column in enumerate(values.T):
        is_counted = ~np.isnan(whole_column) & (weights > 0)
        column, row_weights = whole_column[is_counted].astype(np.float64), weights[is_counted]
        if len(column) == 0 or column.min() == column.max():
            centres[index] = column[:1].sum()
            continue
        magnitude = np.abs(column).max()  # Squaring the unscaled values could overflow.
        mean = np.average(column / magnitude, weights=row_weights)
        deviation = np.sqrt(np.average((column / magnitude - mean) ** 2, weights=row_weights))
        centres[index], scales[index] = mean * magnitude, deviation * magnitude or 1.0
    return centres, scales


def standardised(values: Array, centres: Floats, scales: Floats) -> Floats:
    """`(values - centres) / scales`, clipped. Missing values stay NaN."""
    with np.errstate(over="ignore"):
        scaled: Floats = np.clip((values - centres) / scales, -_MAX_STANDARDISED, _MAX_STANDARDISED)
    return scaled


def standardised_to_onnx(values: Tensor, centres: Floats, scales: Floats) -> Tensor:
    """`standardised` as ONNX operators, except that a missing value becomes 0."""
    scaled = values.isnan().choose(0.0, (values - centres) / scales)
    return scaled.apply("Clip", -_MAX_STANDARDISED, _MAX_STANDARDISED)


def check_scaling(centres: Floats, scales: Floats, n_columns: int) -> None:
    """Reject loaded centres and scales that could not have been fitted."""
    require_finite(centres, n_columns)
    require_finite(scales, n_columns)
    require((scales > 0).all(), "a column's scale is invalid")
