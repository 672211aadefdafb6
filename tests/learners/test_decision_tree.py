"""The single CART tree, against scikit-learn and an exhaustive search for the best split."""

import numpy as np
import pandas as pd
import pytest
from sklearn import tree as oracle

from tests.tables import mixed_table, numeric_table, outputs
from tests.trees.naive import best_gain
from woodlot import DecisionTreeClassifier, DecisionTreeRegressor

TASKS_AND_CRITERIA = [
    ("binary", "gini"),
    ("binary", "entropy"),
    ("multiclass", "gini"),
    ("multiclass", "log_loss"),
    ("regression", "squared_error"),
]


def ours_and_scikit_learns(task, **parameters):
    name = "DecisionTreeRegressor" if task == "regression" else "DecisionTreeClassifier"
    ours = DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier
    return ours(random_state=0, **parameters), getattr(oracle, name)(random_state=0, **parameters)


@pytest.mark.parametrize(("task", "criterion"), TASKS_AND_CRITERIA)
@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"max_depth": 4},
        {"min_samples_leaf": 9},
        {"min_samples_leaf": 0.04},
        {"min_samples_split": 40},
        {"min_weight_fraction_leaf": 0.05},
        {"max_leaf_nodes": 11},
        {"min_impurity_decrease": 0.012},
        {"ccp_alpha": 0.012},
    ],
    ids=str,
)
def test_matches_scikit_learn_on_the_training_rows(task, criterion, missing, limits):
    X, y, weights = numeric_table(task, 400, missing=missing)
    ours, theirs = (
        t.fit(X, y, weights) for t in ours_and_scikit_learns(task, criterion=criterion, **limits)
    )
    assert np.allclose(outputs(ours, X), outputs(theirs, X))
    if limits:
        # Rounding in weighted sums makes scikit-learn split some nodes that are already pure.
        real_splits = (theirs.tree_.children_left >= 0) & (theirs.tree_.impurity > 1e-12)
        assert ours.get_n_leaves() == 1 + real_splits.sum()
        assert ours.get_depth() == theirs.tree_.compute_node_depths()[real_splits].max()


@pytest.mark.parametrize(("task", "criterion"), TASKS_AND_CRITERIA)
def test_pruning_path_and_importances_match_scikit_learn(task, criterion):
    X, y, weights = numeric_table(task)
    ours, theirs = ours_and_scikit_learns(task, criterion=criterion, min_samples_leaf=12)
    path, expected = (t.cost_complexity_pruning_path(X, y, weights) for t in (ours, theirs))
    assert np.allclose(path.ccp_alphas, expected.ccp_alphas)
    assert np.allclose(path.impurities, expected.impurities)
    sizes = [
        ours.set_params(ccp_alpha=alpha).fit(X, y, weights).get_n_leaves()
        for alpha in path.ccp_alphas
    ]
    assert sizes[-1] == 1
    assert (np.diff(sizes) < 0).all()

    ours, theirs = (
        t.fit(X, y, weights) for t in ours_and_scikit_learns(task, criterion=criterion, max_depth=3)
    )
    assert np.allclose(ours.feature_importances_, theirs.feature_importances_)


def test_gini_of_a_worked_example():
    # 3 of 7 are positive; the split leaves (3 of 4) and (0 of 3).
    X, y = [[0]] * 4 + [[1]] * 3, [1, 1, 1, 0, 0, 0, 0]
    path = DecisionTreeClassifier().cost_complexity_pruning_path(X, y)
    children, parent = 4 / 7 * (1 - 0.75**2 - 0.25**2), 1 - (3 / 7) ** 2 - (4 / 7) ** 2
    assert path.impurities == pytest.approx([children, parent])


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("columns", [["shop"], ["plan"], ["visits"]])
@pytest.mark.parametrize("seed", range(3))
def test_the_root_split_is_the_best_of_all_subsets_and_missing_sides(task, columns, seed):
    frame, y = mixed_table(task, 120, seed, n_shops=7)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    stump = ours_and_scikit_learns(task, max_depth=1)[0].fit(frame[columns], y, weights)
    features = stump._schema.encode(frame[columns])[0]

    def node_score(rows):
        return (weights @ (y * rows)) ** 2 / (weights @ rows) * (2 if task == "binary" else 1)

    expected = best_gain(features.values, features.category_counts, node_score)
    assert stump._predictor.trees.nodes["gain"][0] == pytest.approx(expected)


def test_categorical_splits_separate_each_of_several_classes():
    shops = np.arange(600) % 12
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    tree = DecisionTreeClassifier().fit(frame, shops % 3)
    assert (tree.get_n_leaves(), tree.score(frame, shops % 3)) == (3, 1)


def test_splits_without_gain_are_made_so_that_xor_can_be_learnt():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert DecisionTreeClassifier().fit(X, y).predict(X).tolist() == y


def test_random_thresholds_are_uniform_over_the_range_not_the_ranks():
    X, y = np.array([[0.0], [1], [2], [100]]), [0, 1, 2, 3]
    thresholds = [
        DecisionTreeRegressor(splitter="random", max_depth=1, random_state=seed)
        .fit(X, y)
        ._predictor.trees.nodes["threshold"][0]
        for seed in range(200)
    ]
    assert np.quantile(thresholds, [0.25, 0.5, 0.75]) == pytest.approx([25, 50, 75], abs=9)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_training_rows_reach_the_leaves_that_they_made(splitter):
    frame, y = mixed_table("regression", 2000, n_shops=400)
    tree = DecisionTreeRegressor(splitter=splitter, min_samples_leaf=3, random_state=0)
    leaves, counts = np.unique(tree.fit(frame, y).apply(frame), return_counts=True)
    assert np.array_equal(tree._predictor.trees.nodes["weight"][leaves], counts)
    assert counts.min() >= 3
