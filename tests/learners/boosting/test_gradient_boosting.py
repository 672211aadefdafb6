from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.metrics import mean_pinball_loss

from tests.tables import numeric_table, outputs
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set
from woodlot.learners.boosting.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)


def ours_and_theirs(task, **parameters):
    if task == "regression":
        kinds = GradientBoostingRegressor, ensemble.GradientBoostingRegressor
    else:
        kinds = GradientBoostingClassifier, ensemble.GradientBoostingClassifier
    return [kind(random_state=0, **parameters) for kind in kinds]


@pytest.mark.parametrize("shape", [{}, {"max_depth": None, "max_leaf_nodes": 6}], ids=str)
@pytest.mark.parametrize(
    ("task", "loss"),
    [
        ("binary", "log_loss"),
        ("multiclass", "log_loss"),
        ("regression", "squared_error"),
        ("regression", "absolute_error"),
        ("regression", "huber"),
        ("regression", "quantile"),
    ],
)
def test_matches_scikit_learn_on_the_training_rows(task, loss, shape):
    X, y, weights = numeric_table(task, 400)
    ours, theirs = ours_and_theirs(task, loss=loss, n_estimators=20, min_samples_leaf=10, **shape)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    assert np.allclose(outputs(ours, X), outputs(theirs, X), rtol=0, atol=1e-9)
    assert np.allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_subsampling_scores_as_well_as_scikit_learn(task):
    X, y, _ = numeric_table(task, 2500)
    ours, theirs = (model.fit(X[:600], y[:600]) for model in ours_and_theirs(task, subsample=0.5))
    assert ours.score(X[600:], y[600:]) > theirs.score(X[600:], y[600:]) - 0.025
    assert ours._predictor.trees.nodes["weight"][0] == 300


def test_the_classification_leaf_by_hand():
    X, y = np.array([[0.0], [0], [0], [1], [1], [1]]), [0, 0, 1, 1, 1, 1]
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=0.5).fit(X, y)
    # p is 2/3, so each leaf's p(1 - p) sum to 2/3, and their residuals to -1 and 1.
    expected = np.log(2) + 0.5 * np.array([-1.5, 1.5])
    assert model.decision_function([[0.0], [1.0]]) == pytest.approx(expected)


def test_an_inner_node_holds_the_mean_of_its_rows_leaves():
    X, y, weights = numeric_table("regression")
    model = GradientBoostingRegressor(loss="quantile", n_estimators=3).fit(X, y, weights)
    trees = model._predictor.trees
    steps = np.diff([np.full(len(y), model._predictor.base), *model.staged_predict(X)], axis=0)
    assert trees.values[trees.roots, 0] == pytest.approx(np.average(steps, 1, weights))


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_learn_targets_that_are_mostly_zero(loss):
    X = np.arange(200.0)[:, None]
    y = 10.0 * (X[:, 0] >= 190)
    assert GradientBoostingRegressor(loss=loss).fit(X, y).predict(X) == pytest.approx(y, abs=0.01)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_early_stopping_keeps_the_best_round(task):
    X, y, _ = numeric_table(task)
    model, _ = ours_and_theirs(task, n_estimators=900, learning_rate=0.5, n_iter_no_change=4, tol=0)
    losses = model.fit(X, y).validation_losses_
    assert model.n_estimators_ == losses.argmin() + 1 == len(losses) - 4
    assert len(list(model.staged_predict(X))) == model.n_estimators_
    assert len(model.set_params(tol=100.0).fit(X, y).validation_losses_) == 5


def test_rows_are_held_out_before_resampling_and_scored_by_the_models_loss():
    X, y, _ = numeric_table("regression", 200)
    model = GradientBoostingRegressor(loss="quantile", n_iter_no_change=3, validation_fraction=0.25)
    seen = []
    data = encode_training_set(model, X, y, classify=False)
    data = replace(data, resampler=lambda rows: seen.extend(rows.targets) or rows)
    predictor = model._fit_encoded(data, FitContext())
    held_out = ~np.isin(y, seen)
    assert held_out.sum() == 50
    expected = mean_pinball_loss(y[held_out], predictor.predict(X[held_out]), alpha=0.9)
    assert model.validation_losses_.min() == pytest.approx(expected)


def test_bins_limit_the_thresholds():
    X, y, _ = numeric_table("regression")
    model = GradientBoostingRegressor(max_bins=4, n_estimators=20).fit(X[:, :1], y)
    assert len(np.unique(model.predict(X[:, :1]))) == 4


def test_threads_do_not_change_a_model_with_a_tree_per_class():
    X, y, _ = numeric_table("multiclass", 5000)
    model = GradientBoostingClassifier(n_estimators=4, max_features=2, random_state=0)
    one, three = (model.set_params(n_jobs=n).fit(X, y).predict_proba(X) for n in (1, 3))
    assert np.array_equal(one, three)
