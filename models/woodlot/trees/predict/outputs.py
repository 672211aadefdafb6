"""What both traversal algorithms write: sums of leaf values, or leaf indices."""

from typing import NamedTuple

from numba import float32, uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.runtime.jit import inline


class TraversalOutputs(NamedTuple):
    """The arrays for one chunk of rows. Whichever output is not wanted has zero columns."""

    leaf_values: Floats
    sums: Floats
    leaves: Integers
    in_float32: bool
    """Whether each partial sum of one-value leaves is rounded to float32, as in XGBoost."""


@inline
def write_outputs(
    outputs: TraversalOutputs, tree: int, root: int, first_row: int, reached: Integers
) -> None:
    """Record the leaves that consecutive rows `reached`, given as indices within their tree."""
    values, sums = outputs.leaf_values[root:], outputs.sums[first_row:]
    if not sums.shape[1]:
        leaves = outputs.leaves[first_row:]
        for row in range(len(reached)):
            leaves[row, tree] = reached[row]
    elif values.shape[1] == 1 and outputs.in_float32:
        output = uint64(tree % sums.shape[1])
        for row in range(len(reached)):
            sums[row, output] = float32(sums[row, output] + values[reached[row], 0])
    elif values.shape[1] == 1:
        output = uint64(tree % sums.shape[1])
        for row in range(len(reached)):
            sums[row, output] += values[reached[row], 0]
    else:
        for row in range(len(reached)):
            for output in range(values.shape[1]):
                sums[row, output] += values[reached[row], output]
