"""The rules of a boosted tree, and the tree while it grows."""

from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline
from woodlot.trees.binning import BYTE_BINS
from woodlot.trees.partition import BinSplit

GRADIENT, HESSIAN = 0, 1
NO_NODE = -1

PACKED_BITS = 17
"""The precision of a gradient and a hessian that share one integer."""
PACKED_ROWS = 16_000
"""So many of those can be added before either outgrows its 32 bits."""

BRANCH = np.dtype(
    [
        ("gradient", np.int64),
        ("hessian", np.int64),
        ("depth", np.int64),
        ("key", np.int64),  # seeds the node's random choices, whatever the order of growth
        ("lowest_value", np.float64),  # monotone constraints narrow these two
        ("highest_value", np.float64),
        ("value", np.float64),
        ("weight", np.int64),  # of its rows, in whole units
        ("slot", np.int64),  # of its histogram
        # The best split found. It takes effect once the node has children.
        ("gain", np.float64),
        ("merit", np.float64),  # the gain, less any handicap of its feature
        ("feature", np.int64),
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("last_left_bin", np.int64),
        ("left", np.int64),  # 0 in a leaf
        ("is_categorical", np.bool_),
        ("has_missing", np.bool_),
        ("missing_goes_left", np.bool_),
    ],
    align=True,
)


class Rules(NamedTuple):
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
    features_per_tree: int
    features_per_level: int
    features_per_node: int
    max_cuts: int
    """A feature offers only so many of its cuts, evenly spaced from a random start."""
    score_noise: float
    """Features compete on their gain less a random share of it, up to this one."""
    category_penalty: float
    """And less so many chance gains for each category past two: many categories fit any noise."""
    directions: Integers
    """Per feature: 1 or -1 where the output may only rise or only fall with it, else 0."""
    is_constrained: bool


class Units(NamedTuple):
    """What 1 stands for in the integer sums."""

    gradient: float
    hessian: float
    chance_gain: float
    """What a split at random gains on average."""


class GrowingTree(NamedTuple):
    branches: Array
    """A `BRANCH` for each node, leaves included."""
    left_codes: Array
    """For each categorical split, whether each code goes left."""
    leaves: Integers
    """Once it is grown: its leaves before pruning, by which the rows are sorted."""
    kept: Integers
    """Once it is pruned: the nodes that remain, level by level."""

    @classmethod
    def allocate(cls) -> "GrowingTree":
        leaves, kept = np.empty((2, 1), np.int64)
        return cls(np.zeros(1, BRANCH), np.empty((1, BYTE_BINS), np.bool_), leaves, kept)


def with_room(array: Array, length: int) -> Array:
    """The array itself if it is long enough, or else a longer copy."""
    if length <= len(array):
        return array
    longer = np.empty((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@inline
def pack(gradient: int, hessian: int) -> int:
    return (gradient << 32) + hessian


@inline
def unpack(packed: int) -> tuple[int, int]:
    return packed >> 32, packed & 0xFFFFFFFF


@inline
def pair_of(gradients: Integers, row: int) -> tuple[int, int]:
    """One row's gradient and hessian, whether they are packed or apart."""
    if len(gradients) == 1:
        return unpack(gradients[0, row])
    return gradients[GRADIENT, row], gradients[HESSIAN, row]


@inline
def division_of(branch: Any) -> BinSplit:
    return BinSplit(
        branch.feature, branch.is_categorical, branch.missing_goes_left, branch.last_left_bin
    )
