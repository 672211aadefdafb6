"""Turns another library's trees, whose nodes may be in any order, into `Trees`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.trees.format import LEAF, NODE, Trees

MAX_DEPTH = 10_000
"""Explanations and text rules need memory that grows with depth, which file size barely bounds."""
_MAX_GAIN = float(np.finfo(np.float32).max)


class LinkedTree(NamedTuple):
    """One tree, whose root is node 0. Splits follow the rules in `woodlot.trees.format`."""

    left: Integers
    """-1 at a leaf."""
    right: Integers
    feature: Integers
    threshold: Floats
    missing_goes_left: Bools
    weight: Floats
    gain: Floats
    value: Floats
    """Only a leaf's is read."""
    listed: Mapping[int, Integers]
    """For each categorical split, the library's codes of the categories that go left."""


def expect(condition: object, problem: str) -> None:
    """Raise the error that `read_model` reports as a damaged file, unless `condition` holds."""
    if not condition:
        raise ValueError(problem)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        message = f"a tree is at least {depth:,} splits deep, and the limit is {MAX_DEPTH:,}"
        raise InputError("tree_too_large", message)


def to_trees(linked: Sequence[LinkedTree], n_features: int) -> Trees:
    """Renumber the nodes breadth first, without any that no path reaches, such as pruned ones.

    The category lists still hold the library's codes.
    """
    sizes = np.array([len(tree.left) for tree in linked], np.int64)
    expect(len(sizes) and sizes.min() > 0, "it holds no trees, or an empty one")
    expect(
        all(len(array) == len(tree.left) for tree in linked for array in tree[:-1]),
        "a tree's lists differ in length",
    )
    left, right, feature, threshold, missing_left, weight, gain, value = (
        np.concatenate(arrays) for arrays in zip(*(tree[:-1] for tree in linked), strict=True)
    )
    roots, tree_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    listed = {
        root + node: codes
        for root, tree in zip(roots.tolist(), linked, strict=True)
        for node, codes in tree.listed.items()
    }
    is_split, is_categorical = left != -1, np.zeros(len(left), bool)
    is_categorical[list(listed)] = True

    children = np.column_stack([left, right])
    # `Trees` writes a split that only separates the missing values with the threshold -inf.
    is_swapped = is_split & ~is_categorical & (threshold == np.inf)
    children[is_swapped], threshold[is_swapped] = children[is_swapped, ::-1], -np.inf
    missing_left = missing_left ^ is_swapped
    is_inside = (children.min(axis=1) >= 0) & (children.max(axis=1) < sizes[tree_of])
    children += roots[tree_of, None]

    levels = _levels(roots, children, is_split, is_inside)
    for level in reversed(levels):
        splits = level[is_split[level]]
        value[splits] = _weighted_mean(value[children[splits]], weight[children[splits]])
    order = np.concatenate(levels)
    order = order[np.argsort(tree_of[order], kind="stable")]
    kept_sizes = np.bincount(tree_of[order]).astype(np.int64)
    position = np.empty(len(left), np.int64)
    position[order] = np.arange(len(order)) - (np.cumsum(kept_sizes) - kept_sizes)[tree_of[order]]

    nodes, at = np.zeros(len(order), NODE), np.flatnonzero(is_split[order])
    splits = order[at]
    expect(
        ((feature[splits] >= 0) & (feature[splits] < n_features)).all(), "a split has no feature"
    )
    nodes["feature"], nodes["weight"] = LEAF, weight[order].clip(0)
    nodes["feature"][at], nodes["left"][at] = feature[splits], position[children[splits, 0]]
    nodes["threshold"][at] = np.where(is_categorical[splits], 0.0, threshold[splits])
    nodes["gain"][at] = np.nan_to_num(gain[splits]).clip(0, _MAX_GAIN)
    nodes["missing_goes_left"][at] = missing_left[splits]
    nodes["is_categorical"][at] = is_categorical[splits]
    lists = [np.unique(listed[node]) for node in splits[is_categorical[splits]].tolist()]
    nodes["n_listed"][nodes["is_categorical"]] = list(map(len, lists))
    codes = np.concatenate([np.zeros(0, np.int64), *lists])
    expect(((codes >= 0) & (codes < 2**31)).all(), "a category's code is invalid")
    return Trees(kept_sizes, nodes, value[order, None], codes.astype(np.int32))


def _levels(
    roots: Integers, children: Integers, is_split: Bools, is_inside: Bools
) -> list[Integers]:
    """The nodes at each depth, over all trees. Siblings are neighbours."""
    levels, is_reached = [roots], np.zeros(len(children), bool)
    is_reached[roots] = True
    while len(splits := levels[-1][is_split[levels[-1]]]):
        check_depth(len(levels))
        expect(is_inside[splits].all(), "a split's child is outside its tree")
        level = children[splits].ravel()
        expect(
            not is_reached[level].any() and len(np.unique(level)) == len(level),
            "its nodes do not form trees",
        )
        is_reached[level] = True
        levels.append(level)
    return levels


def _weighted_mean(values: Floats, weights: Floats) -> Array:
    """Of each pair of children. Two without weight count equally."""
    weights = weights.clip(0)
    weights[~weights.any(axis=1)] = 1
    return np.asarray((values * weights).sum(axis=1) / weights.sum(axis=1))
