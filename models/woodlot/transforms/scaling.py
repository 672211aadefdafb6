"""What the linear model and the rotation share: scaling, and checks of stored coefficients."""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.onnx_graph import Tensor
from woodlot.predictor import require, require_finite

FURTHEST = 1e100


def centres_and_scales(values: Array, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's weighted mean and standard deviation, without its gaps.

    A constant or empty column has the scale 1, and stands at exactly 0 once centred.
    """
    centres, scales = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for index, whole_column in enumerate(values.T):
        counts = ~np.isnan(whole_column) & (weights > 0)
        column, shares = whole_column[counts].astype(np.float64), weights[counts]
        if len(column) == 0 or column.min() == column.max():
            centres[index] = column[:1].sum()
            continue
        unit = np.abs(column).max()  # Squares of the values themselves could overflow.
        mean = np.average(column / unit, weights=shares)
        deviation = np.sqrt(np.average((column / unit - mean) ** 2, weights=shares))
        centres[index], scales[index] = mean * unit, deviation * unit or 1.0
    return centres, scales


def standardised(values: Array, centres: Floats, scales: Floats) -> Floats:
    """Gaps stay NaN. No value is so far out that sums of products overflow."""
    with np.errstate(over="ignore"):
        scaled: Floats = np.clip((values - centres) / scales, -FURTHEST, FURTHEST)
    return scaled


def standardised_to_onnx(values: Tensor, centres: Floats, scales: Floats) -> Tensor:
    """`standardised` as ONNX operators, except that a missing value becomes 0."""
    scaled = values.isnan().choose(0.0, (values - centres) / scales)
    return scaled.apply("Clip", -FURTHEST, FURTHEST)


def check_scaling(centres: Floats, scales: Floats, n_columns: int) -> None:
    require_finite(centres, n_columns)
    require_finite(scales, n_columns)
    require((scales > 0).all(), "a column's scale is invalid")
