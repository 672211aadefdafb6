"""The data that all steps of the grower share: the tree parameters, and the tree while it grows."""

from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import BYTE_BINS
from woodlot.trees.partition import BinSplit

GRADIENT, HESSIAN = 0, 1
"""Indices into any (gradient, hessian) pair."""
NO_NODE = -1


class TreeParams(NamedTuple):
    """The parameters of a boosted tree, in the types that the kernels are compiled for."""

    seed: int
    subsample: float
    max_depth: int
    max_leaves: int
    best_first: bool
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    learning_rate: float
    max_step: float
    """The objective's limit on the absolute value of a leaf, before the learning rate."""
    features_per_tree: int
    features_per_level: int
    features_per_node: int
    max_candidates: int
    """The most split points tried per feature and node, evenly spaced from a random offset."""
    gain_noise: float
    """When features are compared, each one's gain is cut by a random fraction of up to this."""
    category_penalty: float
    """Many categories can fit any noise. So for each category beyond two, a feature's gain is
    reduced by this multiple of the gain that a random split has."""
    monotone: Integers
    """For each feature: 1 if the raw score may only rise with it, -1 if only fall, otherwise 0."""
    is_constrained: bool
    """True with monotone constraints, an L1 penalty or a `max_step`, which need a slower gain."""


# Sums of gradients, hessians and weights are quantised integers; see `gradients.py`.
GROWING_NODE = np.dtype(
    [
        ("gradient", np.int64),
        ("hessian", np.int64),
        ("depth", np.int64),
        ("key", np.int64),  # seeds the node's random choices, whatever the order of growth
        ("min_value", np.float64),  # monotone constraints narrow these two bounds
        ("max_value", np.float64),
        ("value", np.float64),
        ("weight", np.int64),
        ("slot", np.int64),  # where its histogram is in the pool
        # The best split found so far. It takes effect when the node is given children.
        ("gain", np.float64),
        ("adjusted_gain", np.float64),  # after `gain_noise` and `category_penalty`
        ("feature", np.int64),
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("last_left_bin", np.int64),
        ("left", np.int64),  # 0 in a leaf; the right child is the next node
        ("is_categorical", np.bool_),
        ("has_missing", np.bool_),
        ("missing_goes_left", np.bool_),
    ],
    align=True,
)


class GrowingTree(NamedTuple):
    """One tree's working arrays, which are reused for the next tree."""

    nodes: Array
    """`GROWING_NODE` records."""
    left_bins: Array
    """For each node with a categorical split, whether each bin goes left."""
    leaves: Integers
    """After growth: the leaves before pruning. The rows stay partitioned by these."""
    kept: Integers
    """After pruning: the remaining nodes, in breadth-first order."""

    @classmethod
    def allocate(cls) -> "GrowingTree":
        leaves, kept = np.empty((2, 1), np.int64)
        return cls(np.zeros(1, GROWING_NODE), np.empty((1, BYTE_BINS), np.bool_), leaves, kept)


@inline
def split_of(node: Any) -> BinSplit:
    return BinSplit(node.feature, node.is_categorical, node.missing_goes_left, node.last_left_bin)


def with_capacity(array: Array, length: int) -> Array:
    """The array itself if it has at least this length, or else a copy at least twice as long."""
    if length <= len(array):
        return array
    longer = np.empty((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
