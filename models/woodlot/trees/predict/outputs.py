"""What both traversal algorithms write: sums of leaf values, or leaf indices."""

from typing import NamedTuple

from woodlot.base.arrays import Floats, Integers


class TraversalOutputs(NamedTuple):
    """The arrays for one chunk of rows. Whichever output is not wanted has zero columns."""

    leaf_values: Floats
    sums: Floats
    leaves: Integers
    in_float32: bool
    """Whether each partial sum of one-value leaves is rounded to float32, as in XGBoost."""
