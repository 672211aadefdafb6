"""Exports trees to ONNX, using only the features that are exact in every runtime version.

TreeEnsembleRegressor compares doubles but outputs float32. So it outputs only the index of the leaf
that a row reaches in each tree, and the float64 leaf values are gathered afterwards.

That operator has no split on a set of categories. Its successor does, but early onnxruntime
versions copy a subtree for each category in the set. So each distinct category set becomes an extra
0/1 feature, which is 0 for the rows that go left.
"""

from collections.abc import Sequence

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.onnx_graph import ML_DOMAIN, Tensor, check_file_size
from woodlot.trees.format import LEAF, NODE, Trees

_MAX_BYTES_PER_NODE = 64
"""At this size a 2 GB file has fewer than 2**24 leaves, so leaf indices are exact in float32."""

# A categorical value belongs to one group: missing, unseen in training, in no split's list, or a
# group of its own for each category that some split lists.
_MISSING, _UNSEEN, _NEVER_LISTED, _FIRST_LISTED = range(4)
_BYTE_TO_SIDES = 1.0 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
"""Unpacks a byte of "goes left" bits into eight features, which are 0 for left."""


def leaf_values(features: Tensor, category_counts: Integers, parts: Sequence[Trees]) -> Tensor:
    """The value of the leaf that each row reaches in each tree: rows by trees by outputs."""
    graph = features.graph
    graph.count_bytes(_MAX_BYTES_PER_NODE * sum(len(part.nodes) for part in parts))
    trees = Trees.concatenate(parts)
    graph.note_cells_per_row(len(trees) * trees.values.shape[1])
    features, split_features = _append_set_features(features, category_counts, trees)

    nodes, is_leaf = trees.nodes, trees.is_leaf
    tree_ids = np.repeat(np.arange(len(trees)), trees.sizes)
    positions = np.arange(len(nodes)) - trees.roots[tree_ids]
    leaf_indices = features.apply(
        "TreeEnsembleRegressor",
        domain=ML_DOMAIN,
        n_targets=len(trees),
        nodes_treeids=tree_ids,
        nodes_nodeids=positions,
        nodes_modes=np.array([b"BRANCH_LEQ", b"LEAF"], object)[is_leaf.astype(np.intp)],
        nodes_featureids=np.where(is_leaf, 0, split_features),
        nodes_values_as_tensor=np.where(is_leaf | nodes["is_categorical"], 0.5, nodes["threshold"]),
        nodes_missing_value_tracks_true=nodes["missing_goes_left"],
        nodes_truenodeids=np.where(is_leaf, 0, nodes["left"]),
        nodes_falsenodeids=np.where(is_leaf, 0, nodes["left"] + 1),
        target_treeids=tree_ids[is_leaf],
        target_nodeids=positions[is_leaf],
        target_ids=tree_ids[is_leaf],
        target_weights=np.arange(is_leaf.sum(), dtype=np.float32),
    )
    return leaf_indices.astype(np.int32).look_up(trees.values[is_leaf])


def one_leaf_trees(values: Floats) -> Trees:
    """A tree with no split for each row of `values`."""
    nodes = np.zeros(len(values), NODE)
    nodes["feature"] = LEAF
    return Trees(np.ones(len(values), np.int64), nodes, values, np.zeros(0, np.int32))


def _append_set_features(
    features: Tensor, category_counts: Integers, trees: Trees
) -> tuple[Tensor, Integers]:
    """Append a feature for each distinct category set. Also return the feature each node tests."""
    original = trees.nodes["feature"]
    split_features, width = original.astype(np.int64), len(category_counts)
    categorical = np.flatnonzero(trees.nodes["is_categorical"] & ~trees.is_leaf)
    if not len(categorical):
        return features, split_features
    splits, weights = trees.nodes[categorical], trees.nodes["weight"]
    lefts = np.repeat(trees.roots, trees.sizes)[categorical] + splits["left"]
    left_is_heavier = weights[lefts] > weights[lefts + 1]
    listed_features = np.repeat(splits["feature"], splits["n_listed"])
    # Missing is -2 and unseen is -1, so both index the lookup table from its end.
    codes = features.isnan().choose(UNSEEN_CATEGORY - 1, features)

    sides = []
    for feature in np.unique(splits["feature"]).tolist():
        chosen = splits["feature"] == feature
        listed, ranks = np.unique(trees.categories[listed_features == feature], return_inverse=True)
        groups = np.append(np.full(category_counts[feature], _NEVER_LISTED), [_MISSING, _UNSEEN])
        groups[listed] = _FIRST_LISTED + np.arange(len(listed))
        table, sets = _distinct_sets(splits[chosen], left_is_heavier[chosen], ranks)
        packed = codes.columns(feature).astype(np.int64).look_up(groups).look_up(table)
        sides.append(packed)
        split_features[categorical[chosen]] = width + sets
        width += 8 * table.shape[1]
    features.graph.note_cells_per_row(width)
    unpacked = Tensor.hstack(*sides).astype(np.int32).look_up(_BYTE_TO_SIDES)
    return features.hstack(unpacked.reshape_rows(width - len(category_counts))), split_features


def _distinct_sets(splits: Array, left_is_heavier: Array, ranks: Integers) -> tuple[Array, Array]:
    """For one feature: a "goes left" bit matrix of groups by distinct sets, and each split's set.

    `ranks` holds the splits' listed categories, renumbered to skip those that no split lists.
    """
    missing_left, unseen_left = map(np.flatnonzero, (splits["missing_goes_left"], left_is_heavier))
    listed_by = np.repeat(np.arange(len(splits)), splits["n_listed"])
    split_ids = np.concatenate([missing_left, unseen_left, listed_by])
    special = np.repeat([_MISSING, _UNSEEN], [len(missing_left), len(unseen_left)])
    left_groups = np.append(special, _FIRST_LISTED + ranks)
    n_groups = _FIRST_LISTED + ranks.max(initial=0) + 1

    by_split = _bit_matrix(split_ids, left_groups, len(splits), n_groups)
    distinct, sets = np.unique(by_split.view(f"V{by_split.shape[1]}")[:, 0], return_inverse=True)
    return _bit_matrix(left_groups, sets[split_ids], n_groups, len(distinct)), sets


def _bit_matrix(rows: Integers, columns: Integers, n_rows: int, n_columns: int) -> Array:
    """A matrix with ones at (`rows`, `columns`), packed eight columns to a byte."""
    n_bytes = -(-n_columns // 8)
    check_file_size(n_rows * n_bytes)
    packed = np.zeros((n_rows, n_bytes), np.uint8)
    np.bitwise_or.at(packed, (rows, columns // 8), (128 >> columns % 8).astype(np.uint8))
    return packed
