import numpy as np
import pytest
from sklearn import ensemble as oracle

import woodlot
from tests.tables import TASKS, numeric_table, outputs


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("max_bins", [255, None])
def test_scores_as_well_as_scikit_learn(task, max_bins):
    X, y, _ = numeric_table(task, 3000, gaps=0.03)
    name = "RandomForest" + ("Regressor" if task == "regression" else "Classifier")
    ours = getattr(woodlot, name)(n_estimators=60, max_bins=max_bins, random_state=0)
    theirs = getattr(oracle, name)(n_estimators=60, random_state=0)
    scores = [m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for m in (ours, theirs)]
    assert scores[0] >= scores[1] - 0.015
    assert np.allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.03)


@pytest.mark.parametrize(("max_samples", "drawn"), [(None, 300), (0.25, 75), (40, 40)])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_each_tree_gets_the_sample_that_was_asked_for(max_samples, drawn, bootstrap):
    X, y, _ = numeric_table("regression")
    forest = woodlot.RandomForestRegressor(
        n_estimators=3, max_samples=max_samples, bootstrap=bootstrap, max_bins=None, random_state=0
    )
    for tree in forest.fit(X, y).predictor_.trees.split_up():
        assert tree.nodes["weight"][0] == drawn
        assert (tree.is_leaf.sum() < drawn) == bootstrap


def test_without_randomness_a_forest_is_one_tree():
    X, y, weights = numeric_table("multiclass")
    forest = woodlot.RandomForestClassifier(
        n_estimators=3, bootstrap=False, max_features=None, max_bins=None, max_depth=3
    )
    tree = woodlot.DecisionTreeClassifier(max_depth=3)
    assert np.allclose(*(outputs(model.fit(X, y, weights), X) for model in (forest, tree)))
