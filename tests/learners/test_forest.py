"""Random forests, extra trees and balanced forests, against scikit-learn and imbalanced-learn."""

import numpy as np
import pandas as pd
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn import ensemble as oracle
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

import woodlot
from tests.tables import TASKS, numeric_table, outputs
from woodlot.learners import forest as forests


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("max_bins", ["auto", 255, None])
@pytest.mark.parametrize("prefix", ["RandomForest", "ExtraTrees"])
def test_scores_as_well_as_scikit_learn(task, max_bins, prefix):
    X, y, _ = numeric_table(task, 3000, missing=0.03)
    name = prefix + ("Regressor" if task == "regression" else "Classifier")
    ours = getattr(forests, name)(n_estimators=60, max_bins=max_bins, random_state=0)
    theirs = getattr(oracle, name)(n_estimators=60, random_state=0)
    scores = [m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for m in (ours, theirs)]
    assert scores[0] >= scores[1] - 0.015
    assert np.allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.03)


def margin_over_scikit_learn(name, X, y, codes=None):
    """Our test AUC or R squared minus scikit-learn's, which is fitted on `codes` if given."""
    scores, half = [], len(y) // 2
    for library, table in ((woodlot, X), (oracle, X if codes is None else codes)):
        forest = getattr(library, name)(n_estimators=30, random_state=0)
        predicted = outputs(forest.fit(table[:half], y[:half]), table[half:])
        is_binary = predicted.ndim == 2
        scores.append(
            roc_auc_score(y[half:], predicted[:, 1]) if is_binary else r2_score(y[half:], predicted)
        )
    return scores[0] - scores[1]


@pytest.mark.parametrize("prefix", ["RandomForest", "ExtraTrees"])
def test_binning_loses_no_accuracy_with_few_continuous_features(prefix):
    random = np.random.default_rng(0)
    X = np.column_stack([random.random(30_000), random.integers(100, size=30_000)])
    y = random.random(len(X)) < np.where((X[:, 0] > 0.4) & (X[:, 1] > 30), 0.8, 0.2)
    assert margin_over_scikit_learn(f"{prefix}Classifier", X, y) > -0.005


@pytest.mark.parametrize("prefix", ["RandomForest", "ExtraTrees"])
def test_binning_loses_no_accuracy_in_a_long_tail(prefix):
    random = np.random.default_rng(0)
    X = random.lognormal(sigma=1.5, size=(8000, 10))
    y = np.minimum(X[:, 0], 200) + random.normal(size=len(X))
    assert margin_over_scikit_learn(f"{prefix}Regressor", X, y) > -0.005


@pytest.mark.filterwarnings("ignore:column 'batch' holds")
@pytest.mark.parametrize("prefix", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("effect", [0, 2], ids=["noise", "an effect in label order"])
@pytest.mark.parametrize("suffix", ["Classifier", "Regressor"])
def test_many_categories_do_no_worse_than_ordinal_encoding(prefix, effect, suffix):
    X, signal, _ = numeric_table("regression", 4000)
    batch = np.random.default_rng(1).integers(500, size=len(X))
    y = signal + effect * (batch > 250)
    frame = pd.DataFrame(X).add_prefix("x").assign(batch=[f"B{each:03}" for each in batch])
    y = y if suffix == "Regressor" else y > np.median(y)
    codes = np.column_stack([X, batch])
    assert margin_over_scikit_learn(prefix + suffix, frame, y, codes) > -0.01


@pytest.mark.parametrize(("max_samples", "drawn"), [(None, 300), (0.25, 75), (40, 40)])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_each_tree_gets_the_sample_that_was_asked_for(max_samples, drawn, bootstrap):
    X, y, _ = numeric_table("regression")
    forest = woodlot.RandomForestRegressor(
        n_estimators=3, max_samples=max_samples, bootstrap=bootstrap, max_bins=None, random_state=0
    )
    for tree in forest.fit(X, y)._predictor.trees.unstack():
        assert tree.nodes["weight"][0] == drawn
        assert (tree.is_leaf.sum() < drawn) == bootstrap


def test_without_randomness_a_forest_is_one_tree():
    X, y, weights = numeric_table("multiclass")
    forest = woodlot.RandomForestClassifier(
        n_estimators=3, bootstrap=False, max_features=None, max_bins=None, max_depth=3
    )
    tree = woodlot.DecisionTreeClassifier(max_depth=3)
    assert np.allclose(*(outputs(model.fit(X, y, weights), X) for model in (forest, tree)))


@pytest.mark.parametrize("task", TASKS)
def test_the_out_of_bag_score_agrees_with_scikit_learns(task):
    X, y, _ = numeric_table(task, 2000)
    name = "RandomForest" + ("Regressor" if task == "regression" else "Classifier")
    ours, theirs = (
        getattr(library, name)(n_estimators=60, oob_score=True, random_state=0).fit(X, y)
        for library in (woodlot, oracle)
    )
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.02)
    assert ours.score(X, y) > ours.oob_score_ + 0.1


def test_row_weights_weigh_the_out_of_bag_score_and_class_weights_do_not():
    X, y, weights = numeric_table("binary")
    forest = woodlot.RandomForestClassifier(
        n_estimators=30, oob_score=True, class_weight={1: 20}, random_state=0
    )
    is_right = forest.fit(X, y, weights).oob_decision_function_.argmax(axis=1) == y
    assert forest.oob_score_ == pytest.approx(np.average(is_right, weights=weights))


def test_an_out_of_bag_score_needs_rows_left_out():
    with pytest.raises(woodlot.InputError, match="set bootstrap"):
        forests.ExtraTreesClassifier(oob_score=True).fit([[0], [1]], [0, 1])


def test_hard_voting_counts_the_trees_majorities():
    X, y, _ = numeric_table("multiclass")
    forest = woodlot.RandomForestClassifier(n_estimators=7, max_depth=2, random_state=0)
    soft = forest.fit(X, y)._predictor
    votes = soft.trees.values[soft.traverser.leaves(X) + soft.trees.roots].argmax(axis=2)
    expected = np.column_stack([(votes == label).mean(axis=1) for label in range(3)])
    assert np.allclose(forest.set_params(voting="hard").fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize(
    "forest",
    [
        forests.BalancedRandomForestClassifier(),
        forests.BalancedRandomForestClassifier(replacement=False),
        woodlot.RandomForestClassifier(class_weight="balanced_subsample"),
    ],
    ids=str,
)
def test_each_tree_of_a_balanced_forest_starts_from_equal_classes(forest):
    X, y, _ = numeric_table("multiclass")
    y[:150] = 0
    trees = forest.set_params(n_estimators=5, random_state=0).fit(X, y)._predictor.trees
    assert np.allclose(trees.values[trees.roots], 1 / 3)


def test_a_balanced_forest_scores_as_well_as_imbalanced_learns():
    X, signal, _ = numeric_table("regression", 6000)
    y = signal > np.quantile(signal, 0.93)
    metrics = []
    for kind in (forests.BalancedRandomForestClassifier, BalancedRandomForestClassifier):
        scores = kind(random_state=0).fit(X[:2000], y[:2000]).predict_proba(X[2000:])[:, 1]
        metrics.append(
            [roc_auc_score(y[2000:], scores), balanced_accuracy_score(y[2000:], scores > 0.5)]
        )
    assert (np.subtract(*metrics) > -0.02).all()


def test_verbose_reports_progress(capsys):
    woodlot.RandomForestClassifier(n_estimators=20, verbose=1).fit([[0], [1]], [0, 1])
    assert "grew 20 of 20 trees" in capsys.readouterr().err
