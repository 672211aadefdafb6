"""Checks each node of a CART tree against a naive computation on the rows that reach it."""

import numpy as np
import pytest
from scipy.special import entr

from tests.trees.naive import best_gain, naive_leaves
from woodlot.base.data import FeatureMatrix
from woodlot.trees.cart import ENTROPY, GINI, SQUARED_ERROR, CartGrower, CartParams
from woodlot.trees.format import TreeCollector, Trees

KINDS = [(0, SQUARED_ERROR), (2, GINI), (2, ENTROPY), (4, GINI), (4, ENTROPY)]


def table(n_rows, n_numbers, category_counts, n_classes):
    """A table with ties, missing values, a constant feature and an empty one."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(n_rows, n_numbers))
    numbers[:, 1:] = numbers[:, 1:].round(1)
    numbers[:, 1], numbers[:, 2] = 1.0, np.nan
    codes = [random.integers(count, size=n_rows) for count in category_counts]
    values = np.column_stack([numbers, *codes])
    values[random.random(values.shape) < 0.1] = np.nan
    features = FeatureMatrix(values, np.array([0] * n_numbers + category_counts))
    targets = random.integers(n_classes, size=n_rows) if n_classes else random.normal(size=n_rows)
    return features, targets, random.uniform(0.5, 2, n_rows)


def rows_of_nodes(tree, values):
    reached = np.arange(len(tree.nodes))[:, None] == naive_leaves(tree, values)
    for position in np.flatnonzero(~tree.is_leaf)[::-1]:
        left = tree.nodes["left"][position]
        reached[position] = reached[left] | reached[left + 1]
    return reached


def impurity(targets, weights, criterion):
    """The impurity of the rows, times their total weight."""
    if criterion == SQUARED_ERROR:
        return weights @ (targets - np.average(targets, weights=weights)) ** 2
    fractions = np.bincount(targets, weights) / weights.sum()
    bits = entr(fractions).sum() / np.log(2)
    return weights.sum() * (1 - fractions @ fractions if criterion == GINI else bits)


@pytest.mark.parametrize(
    ("n_classes", "criterion", "category_counts", "decimals"),
    [
        (0, SQUARED_ERROR, [2, 4], 9),
        (2, GINI, [2, 4], 9),
        (2, GINI, [2, 4], 0),
        (4, GINI, [], 9),
        (4, ENTROPY, [], 9),
    ],
)
def test_each_split_is_the_best_that_its_rows_allow(
    n_classes, criterion, category_counts, decimals
):
    features, targets, weights = table(90, 18, category_counts, n_classes)
    weights = weights.round(decimals)
    params = CartParams(criterion, features.n_features)
    grower = CartGrower(features, n_classes, params, max_bins=None, n_threads=1)
    tree = grower.grow(targets, weights, 0)

    is_split = ~tree.is_leaf
    reached = rows_of_nodes(tree, features.values)
    for node, rows in zip(tree.nodes[is_split], reached[is_split], strict=True):

        def score(side, rows=rows):
            return -impurity(targets[rows][side], weights[rows][side], criterion)

        expected = best_gain(features.values[rows], features.category_counts, score)
        assert node["gain"] == pytest.approx(expected)


@pytest.mark.parametrize(("n_classes", "criterion"), KINDS)
@pytest.mark.parametrize("random_splits", [False, True])
@pytest.mark.parametrize(
    ("max_features", "min_leaf_rows", "max_bins"), [(1, 1, None), (12, 3, 16), (37, 1, 255)]
)
def test_a_node_records_what_its_rows_give(
    n_classes, criterion, random_splits, max_features, min_leaf_rows, max_bins
):
    features, targets, weights = table(400, 34, [2, 5, 300], n_classes)
    params = CartParams(criterion, max_features, random_splits, min_leaf_rows=min_leaf_rows)
    grower = CartGrower(features, n_classes, params, max_bins=max_bins, n_threads=1)
    tree = grower.grow(targets, weights, 0)

    tree.check(features.category_counts)
    reached = rows_of_nodes(tree, features.values)
    assert tree.nodes["weight"] == pytest.approx(reached @ weights)
    assert reached.sum(axis=1).min() >= min_leaf_rows
    impurities = np.array([impurity(targets[rows], weights[rows], criterion) for rows in reached])
    lefts = tree.nodes["left"][~tree.is_leaf]
    decreases = impurities[~tree.is_leaf] - impurities[lefts] - impurities[lefts + 1]
    assert tree.nodes["gain"][~tree.is_leaf] == pytest.approx(decreases, abs=1e-9)
    if min_leaf_rows == 1:
        assert impurities[tree.is_leaf] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("max_weight", [3, 3000])
@pytest.mark.parametrize(("random_splits", "max_features"), [(False, 1), (True, 5)])
def test_whole_weights_give_the_tree_that_their_fractions_do(
    random_splits, max_features, max_weight
):
    # Whole weights are added as 16-bit counts. With the larger ones, only small nodes have room.
    features, targets, _ = table(400, 5, [2, 5, 300], 2)
    weights = np.random.default_rng(1).integers(max_weight + 1, size=400) * 1.0
    params = CartParams(GINI, max_features, random_splits)
    grower = CartGrower(features, 2, params, max_bins=None, n_threads=1)
    whole, fractional = (grower.grow(targets, weights / unit, 0) for unit in (1, 8))
    assert len(whole.nodes) > 100
    for field in ("feature", "threshold", "missing_goes_left"):
        assert np.array_equal(whole.nodes[field], fractional.nodes[field])
    assert np.array_equal(whole.nodes["gain"], 8 * fractional.nodes["gain"])


@pytest.mark.parametrize("random_splits", [False, True])
def test_more_distinct_values_than_16_bits_hold_are_told_apart(random_splits):
    random = np.random.default_rng(0)
    values, targets = random.lognormal(0, 9, (70_000, 4)), random.normal(size=70_000)
    features = FeatureMatrix(values, np.zeros(4, np.int64))
    params = CartParams(SQUARED_ERROR, 4, random_splits)
    tree = CartGrower(features, 0, params, max_bins=None, n_threads=2).grow(
        targets, np.ones(70_000), 0
    )
    assert tree.is_leaf.sum() == len(values)
    assert np.array_equal(tree.values[naive_leaves(tree, values[:200]), 0], targets[:200])


@pytest.mark.parametrize("random_splits", [False, True])
@pytest.mark.parametrize("max_features", [3, 20])
def test_equally_good_features_are_chosen_equally_often(random_splits, max_features):
    targets = np.arange(4) % 2
    features = FeatureMatrix(np.tile(targets[:, None] * 1.0, 20), np.zeros(20, np.int64))
    params = CartParams(GINI, max_features, random_splits)
    grower = CartGrower(features, 2, params, max_bins=None, n_threads=1)
    roots = [grower.grow(targets, np.ones(4), seed).nodes["feature"][0] for seed in range(2000)]
    assert np.bincount(roots, minlength=20) == pytest.approx(100, abs=40)


def test_a_random_split_can_single_out_any_category():
    features = FeatureMatrix(np.arange(5.0)[:, None], np.array([5]))
    params = CartParams(SQUARED_ERROR, 1, random_splits=True, max_depth=1)
    grower = CartGrower(features, 0, params, max_bins=None, n_threads=1)
    lefts = {tuple(grower.grow(np.arange(5), np.ones(5), seed).categories) for seed in range(300)}
    assert lefts >= {(category,) for category in range(5)}


def test_trees_are_collected_in_order_however_they_arrive_and_grow():
    features, targets, weights = table(400, 4, [9], 3)
    growers = (
        CartGrower(features, 3, CartParams(GINI, 5, max_depth=depth), max_bins=None, n_threads=1)
        for depth in range(1, 12)
    )
    trees = [grower.grow(targets, weights, 0) for grower in growers]
    collector = TreeCollector(len(trees))
    for index in np.random.default_rng(0).permutation(len(trees)).tolist():
        collector.add(index, trees[index])
    np.testing.assert_equal(vars(collector.trees()), vars(Trees.concatenate(trees)))
