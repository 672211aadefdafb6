"""Linear splines as tables. Each feature has sorted knots, and a table row for each knot.

A number gets the interpolation of the rows of its two neighbouring knots. Beyond the outer knots it
gets their rows, so a spline extrapolates no more than a tree does. A categorical feature's knots
are category codes, which must match exactly. Two more rows come first: one for a missing value, and
one for any other category. Knots are padded with at least one infinity to a common length.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from woodlot.base.arrays import Array, Bools, Floats, Integers
from woodlot.base.onnx_graph import Tensor
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import LANES, broadcast, load, store, where

MISSING_ROW, OTHER_ROW, FIRST_KNOT_ROW = range(3)

BLOCK_ROWS = 256


class Knots(NamedTuple):
    positions: Floats
    """Features by knots."""
    is_categorical: Bools

    def only(self, feature: int) -> "Knots":
        return Knots(self.positions[feature, None], self.is_categorical[feature, None])


class Located(NamedTuple):
    """Where a block's values lie in the tables, as rows by features."""

    table_rows: Integers
    """Counted through all features' tables."""
    fractions: Floats
    """How far each value is on the way to the next table row."""
    knots_below: Integers
    """Scratch for one feature."""

    @classmethod
    def empty(cls, n_features: int, n_rows: int) -> "Located":
        shape = min(n_rows, BLOCK_ROWS), n_features
        return cls(np.empty(shape, np.uint32), np.empty(shape), np.empty(shape[0], np.int64))


def interpolate(values: Array, knots: Knots, tables: Floats, *, multiplies: bool = False) -> Floats:
    """Each row's sum or product over features. `tables` is features by table rows by outputs."""
    results = np.empty((len(values), tables.shape[2]))
    columns, tables = (np.require(each, np.float64, ["C", "W"]) for each in (values.T, tables))
    _interpolate_blocks(columns, knots, tables, multiplies, Located.empty(*columns.shape), results)
    return results


@kernel
def _interpolate_blocks(
    columns: Floats,
    knots: Knots,
    tables: Floats,
    multiplies: bool,
    located: Located,
    results: Floats,
) -> None:
    for first in range(0, len(results), BLOCK_ROWS):
        locate(columns, first, knots, located)
        combine(located, tables, multiplies, results[first : first + BLOCK_ROWS])


@kernel
def locate(columns: Floats, first_row: int, knots: Knots, located: Located) -> None:
    """Find the block of rows from `first_row` on in the tables."""
    for feature in range(len(columns)):
        values = columns[feature][first_row : first_row + BLOCK_ROWS]
        _locate(values, knots, feature, located)


@kernel
def combine(located: Located, tables: Floats, multiplies: bool, results: Floats) -> None:
    """Write the sums or products of a block's interpolated table rows."""
    (n_features, _, n_outputs), neutral = tables.shape, 1.0 if multiplies else 0.0
    if n_outputs < LANES:
        for output in range(n_outputs):
            for row in range(len(results)):
                table_rows, fractions, total = (
                    located.table_rows[row],
                    located.fractions[row],
                    neutral,
                )
                for feature in range(n_features):
                    at = table_rows[feature] * n_outputs + output
                    start, end = tables.flat[uint64(at)], tables.flat[uint64(at + n_outputs)]
                    term = start + fractions[feature] * (end - start)
                    total = total * term if multiplies else total + term
                results[row, output] = total
        return
    # One vector's columns of the tables stay in the cache, and its totals in registers.
    for wanted in range(0, n_outputs, LANES):
        output = min(wanted, n_outputs - LANES)
        for row in range(len(results)):
            table_rows, fractions = located.table_rows[row], located.fractions[row]
            totals = broadcast(neutral)
            for feature in range(n_features):
                at = table_rows[feature] * n_outputs + output
                starts = load(tables, at)
                terms = starts + fractions[feature] * (load(tables, at + n_outputs) - starts)
                totals = totals * terms if multiplies else totals + terms
            store(results, row * n_outputs + output, totals)


@inline
def _locate(values: Floats, knots: Knots, feature: int, located: Located) -> None:
    positions, is_categorical = knots.positions[feature], knots.is_categorical[feature]
    knots_below, first_table_row = located.knots_below, feature * (FIRST_KNOT_ROW + len(positions))
    for row in range(len(values)):
        knots_below[row] = 0
    for later in positions[1:]:  # Counting is vectorised, so it beats a binary search.
        if later == np.inf:
            break
        for row in range(len(values)):
            knots_below[row] += later <= values[row]
    for row in range(len(values)):
        value, knot = values[row], knots_below[row]
        low, high = positions[uint64(knot)], positions[uint64(knot + 1)]
        at, fraction = FIRST_KNOT_ROW + knot, 0.0
        if is_categorical:
            at = where(value == low, at, int64(OTHER_ROW))
        else:
            fraction = where((value > low) & (high < np.inf), (value - low) / (high - low), 0.0)
        at = where(math.isnan(value), int64(MISSING_ROW), at)
        located.table_rows[row, feature] = first_table_row + at
        located.fractions[row, feature] = fraction


def interpolate_to_onnx(values: Tensor, knots: Knots, tables: Floats) -> Tensor:
    """The terms that `interpolate` combines, as ONNX operators: rows by features by outputs."""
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
    return start + fraction * (end - start)
