"""The parameters of a CART tree, and the preallocated memory that its kernels work in.

Every criterion is computed from a vector of sums over rows, laid out in one of two ways:

    squared error, and Gini with two classes    [weight, weight * target]
    entropy, and Gini with more classes         [weight, weight of class 0, of class 1, ...]

Gini with two classes takes the shorter form because it is twice the squared error of a 0/1 target.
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

WEIGHT, TARGET = 0, 1
"""Slots in a vector of sums. With one sum per class, class c is at `TARGET + c`."""
UNROLL = 4
"""Rows are added to a histogram this many at a time. Rows of zero weight pad the last group."""
MAX_COMPARED_ROWS = 64
"""Up to this size, `counts.py` finds a node's split faster than a histogram does."""


class CartParams(NamedTuple):
    """The settings of one tree, in the form that the kernels take."""

    criterion: int
    max_features: int
    random_splits: bool = False
    max_depth: int = UNLIMITED
    max_leaves: int = UNLIMITED
    min_rows_to_split: int = 2
    min_leaf_rows: int = 1
    min_leaf_weight_fraction: float = 0.0
    min_impurity_decrease: float = 0.0
    """The least gain of a split, per unit of the tree's total weight."""
    regularises_categories: bool = False
    """Also try categories in label order, and penalise the order that is fitted to the target."""
    min_leaf_weight: float = 0.0
    """Set by the grower for each tree, from `min_leaf_weight_fraction`."""
    count_weight: float = 0.0
    """Set by the grower: what a row's weight of 1 is in the kernels, if `counts.py` applies."""
    max_screened_rows: int = 0
    """Set by the grower. Nodes of up to this many rows screen their features in blocks."""


class CartSplit(NamedTuple):
    """A candidate split of the current node."""

    gain: float
    penalty: float
    """Subtracted from the gain only when splits are compared."""
    feature: int
    threshold: float
    last_left_bin: int
    """In a numeric split, the bins from 1 up to this one go left."""
    last_left_scaled: int
    """The same boundary as a scaled bin; see `ScaledBins`."""
    n_left_bins: int
    """In a categorical split, the length of the list in `CartWorkspace.left_bins`."""
    has_missing: bool
    missing_goes_left: bool


class FeatureHistogram(NamedTuple):
    """One feature's histogram in one node. Its sums, counts and flags are zero between uses."""

    sums: Floats
    """A vector of sums for each bin."""
    row_counts: Integers
    """Filled only if `min_leaf_rows` is above 1."""
    flags: BinFlags
    bins: Integers
    """The occupied bins, in the order in which they are scanned."""
    sort_keys: Floats
    left_weights: Floats
    """The left side's weight at each split point of the latest scan."""
    gains: Floats


class BlockSplits(NamedTuple):
    """The results of evaluating feature blocks in one node. Most arrays are indexed by feature."""

    is_evaluated: Bools
    """One flag per block."""
    sampled_lanes: Integers
    """One bitmask per block, of the features that are sampled but not yet compared."""
    gains: Floats
    left_sums: Floats
    """The left side's sums in the last splits evaluated, with shape (slots, features)."""
    multipliers: Integers
    """The odd number that shuffles a feature's scaled bins. The fields below hold shuffled bins."""
    min_bins: Integers
    max_bins: Integers
    first_lefts: Integers
    """The first bin that goes left: 0 if missing values go left, and otherwise 1."""
    last_lefts: Integers

    @classmethod
    def allocate(cls, n_features: int, n_slots: int) -> "BlockSplits":
        n_blocks = -(-n_features // LANES)
        return cls(
            np.zeros(n_blocks, np.bool_),
            np.zeros(n_blocks, np.int64),
            aligned_empty((n_blocks * LANES,), np.float64),
            aligned_empty((n_slots, n_blocks * LANES), np.float64),
            *aligned_empty((5, n_blocks * LANES), np.uint32),
        )


class NodeRows(NamedTuple):
    """The current node's rows, gathered once into contiguous arrays for all its features."""

    pairs: Floats
    """Each row's weight and weighted target."""
    counts: Integers
    """The same, as packed by `counts.py`."""
    class_slots: Integers
    """Each row's slot in a vector of sums, where there is one sum per class."""
    bins: Integers
    """Each row's bin in the feature that is being tried."""
    totals: Floats
    """The node's vector of sums."""
    left_totals: Floats


class CartWorkspace(NamedTuple):
    """One thread's scratch memory, reused for every node of every tree."""

    row_pairs: Floats
    """Every row's weight and target, interleaved so that one cache miss fetches both."""
    rows: Integers
    """The tree's row indices, ordered so that each node's are contiguous."""
    spare_rows: Integers
    node_rows: NodeRows
    histogram: FeatureHistogram
    blocks: BlockSplits
    features: Integers
    """A permutation of the features, which each node shuffles further to sample from it."""
    candidates: Integers
    """The features that remain after screening."""
    left_bins: Integers
    """The bins that the best categorical split so far sends left."""
    bin_goes_left: Array

    @classmethod
    def allocate(cls, n_rows: int, bin_counts: Integers, n_target_sums: int) -> "CartWorkspace":
        max_bins, n_slots = int(bin_counts.max()), TARGET + n_target_sums
        return cls(
            row_pairs=np.empty((n_rows, 2)),
            rows=np.empty(n_rows, np.uint32),
            spare_rows=np.empty(n_rows + LANES, np.uint32),
            node_rows=NodeRows(
                np.empty((n_rows + UNROLL, 2)),
                np.empty(n_rows, np.uint32),
                np.zeros(n_rows + UNROLL, np.uint32),
                np.empty(n_rows + BATCH_ROWS, np.uint32),
                np.empty(n_slots),
                np.empty(n_slots),
            ),
            histogram=FeatureHistogram(
                np.zeros((max(max_bins, UNROLL * BYTE_BINS), n_slots)),
                np.zeros(max_bins, np.uint32),
                BinFlags.empty(max_bins),
                np.empty(max_bins + 8, np.uint32),
                np.empty(max_bins),
                *np.zeros((2, max(max_bins, MAX_COMPARED_ROWS) + LANES)),
            ),
            blocks=BlockSplits.allocate(len(bin_counts), n_slots),
            features=np.empty(len(bin_counts), np.uint32),
            candidates=np.empty(len(bin_counts) + 1, np.uint32),
            left_bins=np.empty(max_bins + 8, np.uint32),
            bin_goes_left=np.zeros(max_bins, np.bool_),
        )
