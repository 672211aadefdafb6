"""What the traversal algorithms write: sums of leaf values, or leaf indices."""

from typing import NamedTuple

from woodlot.base.arrays import Floats, Integers

MIN_OUTPUTS_FOR_VECTORS = 5
"""Narrower leaves are added one output at a time."""


class TraversalOutputs(NamedTuple):
    """The arrays for one chunk of rows. Whichever output is not wanted is empty."""

    leaf_values: Floats
    sums: Floats
    leaves: Integers
    """Trees by rows."""
    in_float32: bool
    """Whether each partial sum of one-value leaves is rounded to float32, as in XGBoost."""
