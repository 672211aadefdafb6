"""Trees, through the part of ONNX's tree operators that is exact in every runtime version.

TreeEnsembleRegressor compares doubles but answers in float32. So it is asked only which leaf a row
reaches in each tree, and the leaves' values are looked up afterwards.

It has no split on a set of categories. Its successor has, but onnxruntime's first versions of that
copy a subtree for each member of the set. So each distinct set becomes a further feature, which is
0 for the rows that go left.
"""

from collections.abc import Sequence

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.onnx_graph import ML_DOMAIN, Tensor, check_file_size
from woodlot.trees.format import LEAF, NODE, Trees

_MOST_BYTES_PER_NODE = 64
"""At this size a file holds fewer than 2**24 leaves, so their numbers are exact in float32."""

_GAP, _UNSEEN, _NEVER_LISTED, _FIRST_LISTED = range(4)
_SIDES_IN_A_BYTE = 1.0 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def leaf_values(features: Tensor, category_counts: Integers, parts: Sequence[Trees]) -> Tensor:
    """The value of the leaf that each row reaches in each tree: rows by trees by outputs."""
    graph = features.graph
    graph.count_bytes(_MOST_BYTES_PER_NODE * sum(len(part.nodes) for part in parts))
    trees = Trees.concatenate(parts)
    graph.note_cells_per_row(len(trees) * trees.values.shape[1])
    features, tested = _with_sides(features, category_counts, trees)

    nodes, is_leaf = trees.nodes, trees.is_leaf
    owners = np.repeat(np.arange(len(trees)), trees.sizes)
    positions = np.arange(len(nodes)) - trees.roots[owners]
    leaf_numbers = features.apply(
        "TreeEnsembleRegressor",
        domain=ML_DOMAIN,
        n_targets=len(trees),
        nodes_treeids=owners,
        nodes_nodeids=positions,
        nodes_modes=np.array([b"BRANCH_LEQ", b"LEAF"], object)[is_leaf.astype(np.intp)],
        nodes_featureids=np.where(is_leaf, 0, tested),
        nodes_values_as_tensor=np.where(is_leaf | nodes["is_categorical"], 0.5, nodes["threshold"]),
        nodes_missing_value_tracks_true=nodes["missing_goes_left"],
        nodes_truenodeids=np.where(is_leaf, 0, nodes["left"]),
        nodes_falsenodeids=np.where(is_leaf, 0, nodes["left"] + 1),
        target_treeids=owners[is_leaf],
        target_nodeids=positions[is_leaf],
        target_ids=owners[is_leaf],
        target_weights=np.arange(is_leaf.sum(), dtype=np.float32),
    )
    return leaf_numbers.astype(np.int32).look_up(trees.values[is_leaf])


def one_leaf_trees(values: Floats) -> Trees:
    """A tree with no split for each row of `values`."""
    nodes = np.zeros(len(values), NODE)
    nodes["feature"] = LEAF
    return Trees(np.ones(len(values), np.int64), nodes, values, np.zeros(0, np.int32))


def _with_sides(
    features: Tensor, category_counts: Integers, trees: Trees
) -> tuple[Tensor, Integers]:
    """The features followed by one for each set of categories, and the one that each node tests."""
    own = trees.nodes["feature"]
    tested, width = own.astype(np.int64), len(category_counts)
    categorical = np.flatnonzero(trees.nodes["is_categorical"] & ~trees.is_leaf)
    if not len(categorical):
        return features, tested
    splits, weights = trees.nodes[categorical], trees.nodes["weight"]
    lefts = np.repeat(trees.roots, trees.sizes)[categorical] + splits["left"]
    left_is_heavier = weights[lefts] > weights[lefts + 1]
    listed_features = np.repeat(splits["feature"], splits["n_listed"])
    # Gaps and unseen categories are -2 and -1, which index a table from its end.
    codes = features.isnan().choose(UNSEEN_CATEGORY - 1, features)

    sides = []
    for feature in np.unique(splits["feature"]).tolist():
        chosen = splits["feature"] == feature
        listed, ranks = np.unique(trees.categories[listed_features == feature], return_inverse=True)
        groups = np.append(np.full(category_counts[feature], _NEVER_LISTED), [_GAP, _UNSEEN])
        groups[listed] = _FIRST_LISTED + np.arange(len(listed))
        table, sets = _distinct_sets(splits[chosen], left_is_heavier[chosen], ranks)
        packed = codes.columns(feature).astype(np.int64).look_up(groups).look_up(table)
        sides.append(packed)
        tested[categorical[chosen]] = width + sets
        width += 8 * table.shape[1]
    features.graph.note_cells_per_row(width)
    unpacked = Tensor.hstack(*sides).astype(np.int32).look_up(_SIDES_IN_A_BYTE)
    return features.hstack(unpacked.reshape_rows(width - len(category_counts))), tested


def _distinct_sets(splits: Array, left_is_heavier: Array, ranks: Integers) -> tuple[Array, Array]:
    """For one feature: a bit for each group of values and each set, and each split's set.

    `ranks` are the splits' listed categories, numbered without those that none of them lists.
    """
    gap_left, unseen_left = map(np.flatnonzero, (splits["missing_goes_left"], left_is_heavier))
    listing = np.repeat(np.arange(len(splits)), splits["n_listed"])
    senders = np.concatenate([gap_left, unseen_left, listing])
    special = np.repeat([_GAP, _UNSEEN], [len(gap_left), len(unseen_left)])
    sent_left = np.append(special, _FIRST_LISTED + ranks)
    n_groups = _FIRST_LISTED + ranks.max(initial=0) + 1

    by_split = _bits(senders, sent_left, len(splits), n_groups)
    distinct, sets = np.unique(by_split.view(f"V{by_split.shape[1]}")[:, 0], return_inverse=True)
    return _bits(sent_left, sets[senders], n_groups, len(distinct)), sets


def _bits(rows: Integers, columns: Integers, n_rows: int, n_columns: int) -> Array:
    """A matrix with ones in these cells, eight columns to a byte."""
    n_bytes = -(-n_columns // 8)
    check_file_size(n_rows * n_bytes)
    packed = np.zeros((n_rows, n_bytes), np.uint8)
    np.bitwise_or.at(packed, (rows, columns // 8), (128 >> columns % 8).astype(np.uint8))
    return packed
