"""The rules of a CART tree, and the memory that its kernels work in.

Every criterion is computed from sums over rows: a weight, and an amount in one or more channels.
With classes there is a channel per class and the amount is the weight. Squared error has one
channel, of weighted targets. So has Gini with two classes, which is twice the squared error of
the 0/1 target.
"""

from typing import NamedTuple

import numpy as np

from woodlot.arrays import Array, Floats, Integers
from woodlot.trees.code_lists import Marks
from woodlot.trees.format import UNLIMITED

SQUARED_ERROR, GINI, ENTROPY = 0, 1, 2

WEIGHT, FIRST_CHANNEL = 0, 1
GROUP = 4
"""Rows are tallied so many at a time. Weightless rows fill the last group."""


class Rules(NamedTuple):
    criterion: int
    max_features: int
    random_splits: bool = False
    max_depth: int = UNLIMITED
    max_leaves: int = UNLIMITED
    min_rows_to_split: int = 2
    min_leaf_rows: int = 1
    min_leaf_share: float = 0.0
    """Of the tree's total weight."""
    min_gain_share: float = 0.0
    """The least gain of a split, per unit of the tree's total weight."""


class Tally(NamedTuple):
    """One feature's sums in one node. All zero between uses."""

    sums: Floats
    """Codes by weight and channels."""
    row_counts: Integers
    """Only kept where a leaf needs more than one row."""
    marks: Marks
    codes: Integers
    """The codes that occur, in the order in which they are scanned."""
    sort_keys: Floats


class NodeRows(NamedTuple):
    """The current node's rows side by side, gathered once for all the features it tries."""

    pairs: Floats
    """Weight and amount."""
    channels: Integers
    codes: Integers
    """Of the feature being tried."""
    totals: Floats
    left_totals: Floats


class Workspace(NamedTuple):
    rows: Integers
    """The tree's rows, ordered so that each node's are consecutive."""
    spare_rows: Integers
    node_rows: NodeRows
    tally: Tally
    features: Integers
    left_codes: Integers
    """The codes that the best categorical split so far sends left."""
    goes_left: Array

    @classmethod
    def allocate(cls, n_rows: int, code_counts: Integers, n_channels: int) -> "Workspace":
        max_codes, width = int(code_counts.max()), FIRST_CHANNEL + n_channels
        return cls(
            rows=np.empty(n_rows, np.uint32),
            spare_rows=np.empty(n_rows, np.uint32),
            node_rows=NodeRows(
                np.empty((n_rows + GROUP, 2)),
                np.zeros(n_rows + GROUP, np.uint32),
                np.empty(n_rows + GROUP, np.uint32),
                np.empty(width),
                np.empty(width),
            ),
            tally=Tally(
                np.zeros((max_codes, width)),
                np.zeros(max_codes, np.uint32),
                Marks.empty(max_codes),
                np.empty(max_codes + 1, np.uint32),
                np.empty(max_codes),
            ),
            features=np.empty(len(code_counts), np.uint32),
            left_codes=np.empty(max_codes, np.uint32),
            goes_left=np.zeros(max_codes, np.bool_),
        )
