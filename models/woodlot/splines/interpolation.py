"""Linear splines as tables. Each feature has sorted knots, and a table row for each knot.

A number gets the interpolation of the rows of its two neighbouring knots. Beyond the outer knots it
gets their rows, so a spline extrapolates no more than a tree does. A categorical feature's knots
are category codes, which must match exactly. Two more rows come first: one for a missing value, and
one for any other category. Knots are padded with at least one infinity to a common length.
"""

import math
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats
from woodlot.base.onnx_graph import Tensor
from woodlot.runtime.jit import kernel

MISSING_ROW, OTHER_ROW, FIRST_KNOT_ROW = range(3)


class Knots(NamedTuple):
    positions: Floats
    """Features by knots."""
    is_categorical: Bools

    def only(self, feature: int) -> "Knots":
        return Knots(self.positions[feature, None], self.is_categorical[feature, None])


def interpolate(values: Array, knots: Knots, tables: Floats) -> Floats:
    """Each row's sum over the features. `tables` is features by table rows by outputs."""
    sums = np.zeros((len(values), tables.shape[2]))
    values, tables = (np.require(each, np.float64, ["C", "W"]) for each in (values, tables))
    _add_interpolations(values, knots.positions, knots.is_categorical, tables, sums)
    return sums


@kernel
def _add_interpolations(
    values: Floats, positions: Floats, is_categorical: Bools, tables: Floats, sums: Floats
) -> None:
    for row in range(len(values)):
        for feature in range(len(positions)):
            value, knot = values[row, feature], 0
            for later in range(1, positions.shape[1] - 1):
                knot += positions[feature, later] <= value
            low, high = positions[feature, knot], positions[feature, knot + 1]
            at, fraction = FIRST_KNOT_ROW + knot, 0.0
            if math.isnan(value):
                at = MISSING_ROW
            elif is_categorical[feature]:
                at = at if value == low else OTHER_ROW
            elif value > low:
                fraction = (value - low) / (high - low)
            for output in range(sums.shape[1]):
                start = tables[feature, at, output]
                sums[row, output] += start + fraction * (tables[feature, at + 1, output] - start)


def interpolate_to_onnx(values: Tensor, knots: Knots, tables: Floats) -> Tensor:
    """`interpolate` as ONNX operators."""
    positions, is_categorical = knots
    (n_features, n_knots), n_table_rows = positions.shape, tables.shape[1]
    values.graph.note_cells_per_row(n_features * max(n_knots, tables.shape[2]))
    is_past = (values.reshape_rows(-1, 1) >= positions[:, 1:]).astype(np.int64)
    knot = is_past.apply("ReduceSum", [2], keepdims=0)
    index = knot + np.arange(n_features) * n_knots
    low, high = index.look_up(positions.ravel()), (index + 1).look_up(positions.ravel())
    is_between = values.apply("Greater", low).apply("And", ~is_categorical)
    fraction = is_between.choose((values - low) / (high - low), 0.0).reshape_rows(-1, 1)
    has_knot = values.apply("Equal", low).apply("Or", ~is_categorical)
    at = values.isnan().choose(MISSING_ROW, has_knot.choose(knot + FIRST_KNOT_ROW, OTHER_ROW))
    at = at + np.arange(n_features) * n_table_rows
    table = values.graph.apply("Identity", tables.reshape(-1, tables.shape[2]))
    start, end = table.apply("Gather", at), table.apply("Gather", at + 1)
    return (start + fraction * (end - start)).sum_in_order()
