"""The rules of a CART tree, and the memory that its kernels work in.

Every criterion is computed from sums over rows: a weight, and an amount in one or more channels.
With classes there is a channel per class and the amount is the weight. Squared error has one
channel, of weighted targets. So has Gini with two classes, which is twice the squared error of
the 0/1 target.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats, Integers, aligned_empty
from woodlot.trees.binning import BYTE_BINS
from woodlot.trees.format import UNLIMITED
from woodlot.trees.occupied_bins import BinFlags
from woodlot.trees.partition import BATCH_ROWS
from woodlot.trees.simd import LANES

SQUARED_ERROR, GINI, ENTROPY = 0, 1, 2

WEIGHT, FIRST_CHANNEL = 0, 1
GROUP = 4
"""Rows are tallied so many at a time. Weightless rows fill the last group."""
SCAN_CODES = 256
"""Cuts are rated so many at a time."""


class CartParams(NamedTuple):
    criterion: int
    max_features: int
    random_splits: bool = False
    max_depth: int = UNLIMITED
    max_leaves: int = UNLIMITED
    min_rows_to_split: int = 2
    min_leaf_rows: int = 1
    min_leaf_weight_fraction: float = 0.0
    """Of the tree's total weight."""
    min_impurity_decrease: float = 0.0
    """The least gain of a split, per unit of the tree's total weight."""
    regularises_categories: bool = False
    """Also try categories in their labels' order, and penalise the order fitted to the target."""
    min_leaf_weight: float = 0.0
    """The grower sets this for each tree, and `max_screened_rows` for each table."""
    max_screened_rows: int = 0


class Split(NamedTuple):
    gain: float
    penalty: float
    """Taken off the gain only to compare it with other splits' gains."""
    feature: int
    threshold: float
    last_left_bin: int
    """Numeric: codes from 1 up to this one go left."""
    last_left_scaled: int
    """The same among scaled codes."""
    n_left_codes: int
    """Categorical: so many of the workspace's `left_codes` go left."""
    has_missing: bool
    missing_goes_left: bool


class Tally(NamedTuple):
    """One feature's histogram in one node. All zero between uses."""

    sums: Floats
    """Codes by weight and channels."""
    row_counts: Integers
    """Only kept where a leaf needs more than one row."""
    marks: BinFlags
    codes: Integers
    """The codes that occur, in the order in which they are scanned."""
    sort_keys: Floats
    left_weights: Floats
    left_amounts: Floats
    """Running totals along the codes that are being scanned."""


class Cuts(NamedTuple):
    """What is known of each feature in one node, once its block is rated."""

    is_rated: Bools
    """For each block."""
    drawn_lanes: Integers
    """For each block, a bit for each feature that is drawn and not yet compared."""
    gains: Floats
    left_sums: Floats
    """Weight and class channels, by features, of the last cuts that were rated."""
    factors: Integers
    """What shuffles a feature's scaled codes. The fields below hold shuffled ones."""
    least: Integers
    highest: Integers
    first_lefts: Integers
    """0 where missing values go left, or else 1."""
    last_lefts: Integers

    @classmethod
    def allocate(cls, n_features: int, n_slots: int) -> "Cuts":
        n_blocks = -(-n_features // LANES)
        return cls(
            np.zeros(n_blocks, np.bool_),
            np.zeros(n_blocks, np.int64),
            aligned_empty((n_blocks * LANES,), np.float64),
            aligned_empty((n_slots, n_blocks * LANES), np.float64),
            *aligned_empty((5, n_blocks * LANES), np.uint32),
        )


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
    row_pairs: Floats
    """Each of the table's rows' weight and target, which one cache line then holds."""
    rows: Integers
    """The tree's rows, ordered so that each node's are consecutive."""
    spare_rows: Integers
    node_rows: NodeRows
    tally: Tally
    cuts: Cuts
    features: Integers
    candidates: Integers
    """The features that screening leaves."""
    left_codes: Integers
    """The codes that the best categorical split so far sends left."""
    goes_left: Array

    @classmethod
    def allocate(cls, n_rows: int, code_counts: Integers, n_channels: int) -> "Workspace":
        max_codes, width = int(code_counts.max()), FIRST_CHANNEL + n_channels
        return cls(
            row_pairs=np.empty((n_rows, 2)),
            rows=np.empty(n_rows, np.uint32),
            spare_rows=np.empty(n_rows, np.uint32),
            node_rows=NodeRows(
                np.empty((n_rows + GROUP, 2)),
                np.zeros(n_rows + GROUP, np.uint32),
                np.empty(n_rows + BATCH_ROWS, np.uint32),
                np.empty(width),
                np.empty(width),
            ),
            tally=Tally(
                np.zeros((max(max_codes, GROUP * BYTE_BINS), width)),
                np.zeros(max_codes, np.uint32),
                BinFlags.empty(max_codes),
                np.empty(max_codes + 1, np.uint32),
                np.empty(max_codes),
                *np.zeros((2, SCAN_CODES)),
            ),
            cuts=Cuts.allocate(len(code_counts), width),
            features=np.empty(len(code_counts), np.uint32),
            candidates=np.empty(len(code_counts) + 1, np.uint32),
            left_codes=np.empty(max_codes, np.uint32),
            goes_left=np.zeros(max_codes, np.bool_),
        )
