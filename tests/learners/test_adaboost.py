"""SAMME, AdaBoost.R2 and cost-sensitive AdaBoost, against scikit-learn and worked examples."""

import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.metrics import log_loss, recall_score

from tests.tables import numeric_table
from woodlot import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    InputError,
    RandomForestClassifier,
)
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.learners.adaboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    CostSensitiveAdaBoostClassifier,
)

# The best stump splits after the fourth row, and misclassifies only the seventh.
STEPS = np.arange(8.0)[:, None]
STEP_LABELS = np.array([0, 0, 0, 0, 1, 1, 0, 1])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize(("depth", "rate"), [(1, 1.0), (2, 0.5)])
def test_samme_matches_scikit_learn(task, depth, rate):
    X, y, weights = numeric_table(task, 500)
    shared = {"n_estimators": 25, "learning_rate": rate, "random_state": 0}
    ours = AdaBoostClassifier(estimator=DecisionTreeClassifier(max_depth=depth), **shared)
    theirs = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=depth), **shared)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    assert ours.estimator_weights_ == pytest.approx(theirs.estimator_weights_)
    assert ours.estimator_errors_ == pytest.approx(theirs.estimator_errors_)
    assert np.array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    assert np.allclose(list(ours.staged_predict_proba(X))[-1], ours.predict_proba(X))
    if depth == 1:
        assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_)


def test_estimator_weights_and_the_row_weight_update_by_hand():
    model = AdaBoostClassifier(n_estimators=2).fit(STEPS, STEP_LABELS)
    # The misclassified row then weighs 7/14 and the others 1/14. The next stump errs on two others.
    assert model.estimator_errors_ == pytest.approx([1 / 8, 2 / 14])
    assert model.estimator_weights_ == pytest.approx([math.log(7), math.log(6)])
    odds = np.exp(model.decision_function([[0.0], [5.0], [7.0]]))
    assert odds == pytest.approx([1 / 42, 7 / 6, 42])


def test_a_perfect_tree_ends_boosting_and_outweighs_the_others():
    X, y, _ = numeric_table("binary", 60)
    model = AdaBoostClassifier(estimator=DecisionTreeClassifier(max_depth=4), n_estimators=500)
    errors = model.set_params(random_state=0).fit(X[:25], y[:25]).estimator_errors_
    assert errors[-1] == 0
    assert errors[:-1].all()
    assert model.estimator_weights_[-1] > model.estimator_weights_[:-1].sum()


@pytest.mark.parametrize("n_positives", [2, 500])
def test_a_tree_at_chance_ends_boosting_and_leaves_the_prior(n_positives):
    X, y = np.ones((1000, 1)), np.arange(1000) < n_positives
    model = AdaBoostClassifier().fit(X, y)
    assert len(model.estimator_weights_) == 1
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(n_positives / 1000)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("depth", [1, 6])
def test_probabilities_are_closer_to_the_truth_than_scikit_learns(task, depth):
    X, y, _ = numeric_table(task, 2000)
    ours, theirs = (
        log_loss(y[600:], model.fit(X[:600], y[:600]).predict_proba(X[600:]))
        for model in (
            AdaBoostClassifier(estimator=DecisionTreeClassifier(max_depth=depth), random_state=0),
            ensemble.AdaBoostClassifier(
                tree.DecisionTreeClassifier(max_depth=depth), random_state=0
            ),
        )
    )
    assert ours < theirs


def test_resampling_depends_on_the_seed_and_learns_as_well():
    X, y, _ = numeric_table("binary", 2000)
    expected = AdaBoostClassifier().fit(X[:800], y[:800]).score(X[800:], y[800:])
    first, second = (
        AdaBoostClassifier(boost_by="resampling", random_state=seed).fit(X[:800], y[:800])
        for seed in (0, 1)
    )
    assert not np.array_equal(first.estimator_weights_, second.estimator_weights_)
    assert first.score(X[800:], y[800:]) > expected - 0.03


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_scores_as_well_as_scikit_learn(loss):
    X, y, _ = numeric_table("regression", 1500)
    ours, theirs = (
        np.mean(
            [
                kind(loss=loss, random_state=seed).fit(X[:500], y[:500]).score(X[500:], y[500:])
                for seed in range(3)
            ]
        )
        for kind in (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    )
    assert ours > theirs - 0.02


@pytest.mark.parametrize(
    ("loss", "loss_function"),
    [("linear", np.abs), ("square", np.square), ("exponential", lambda error: 1 - np.exp(-error))],
)
def test_r2_matches_a_naive_implementation(loss, loss_function):
    X, y, weights = numeric_table("regression")
    model = AdaBoostRegressor(loss=loss, boost_by="reweighting", n_estimators=6).fit(X, y, weights)
    predictions, estimator_weights = [], []
    for stage in model.staged_predict(X):
        predictions.append(DecisionTreeRegressor(max_depth=3).fit(X, y, weights).predict(X))
        losses = loss_function(np.abs(predictions[-1] - y) / np.abs(predictions[-1] - y).max())
        error = np.average(losses, weights=weights)
        estimator_weights.append(math.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (1 - losses)
        median = np.quantile(
            predictions, 0.5, axis=0, weights=estimator_weights, method="inverted_cdf"
        )
        assert stage == pytest.approx(median)
    assert model.estimator_weights_ == pytest.approx(estimator_weights)
    assert model.predict(X) == pytest.approx(median)


def test_a_damaged_median_is_refused():
    X, y, _ = numeric_table("regression")
    median = AdaBoostRegressor(n_estimators=3, random_state=0).fit(X, y)._predictor
    for estimator_weights in (
        median.estimator_weights[:-1],
        -median.estimator_weights,
        median.estimator_weights * np.nan,
    ):
        with pytest.raises(InputError, match="estimator weight is invalid"):
            replace(median, estimator_weights=estimator_weights).check(np.zeros(5, np.int64), 1)


def test_the_trees_own_parameters_are_used():
    X, y, _ = numeric_table("binary")

    def first_vote(**parameters):
        stump = DecisionTreeClassifier(max_depth=1, **parameters)
        model = AdaBoostClassifier(estimator=stump, n_estimators=1, random_state=0)
        return model.fit(X, y).predict(X)

    weighted = DecisionTreeClassifier(max_depth=1, class_weight={1: 3}).fit(X, y).predict(X)
    assert np.array_equal(first_vote(class_weight={1: 3}), weighted)
    assert not np.array_equal(first_vote(), weighted)
    assert not first_vote(ccp_alpha=1.0).any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AdaBoostClassifier(estimator=RandomForestClassifier()), "must be a decision_tree"),
        (AdaBoostRegressor(estimator=DecisionTreeClassifier()), "DecisionTreeRegressor"),
        (AdaBoostClassifier(estimator=DecisionTreeClassifier(max_depth=0)), "at least 1"),
        (CostSensitiveAdaBoostClassifier(costs={"nobody": 2}), "nobody"),
        (CostSensitiveAdaBoostClassifier(costs=2), "exactly two classes"),
    ],
)
def test_a_wrong_parameter_is_explained(model, message):
    X, y, _ = numeric_table("multiclass")
    with pytest.raises(InputError, match=message):
        model.fit(X, y)


def test_adac2_by_hand():
    model = CostSensitiveAdaBoostClassifier(costs=2, cost_schedule="every_round", n_estimators=2)
    model.fit(STEPS, STEP_LABELS)
    # Correct rows cost 4 + 3 * 2 and the wrong one 1. After the update, with costs applied again,
    # the rows weigh 1, 1, 1, 1, 4, 4, 10, 4, and the next stump errs on two of weight 4.
    assert model.estimator_errors_ == pytest.approx([1 / 11, 8 / 26])
    assert model.estimator_weights_[0] == pytest.approx(math.log(10))


def test_a_cost_raises_the_recall_of_its_class():
    X, y, _ = numeric_table("multiclass", 600)
    labels = np.array(["low", "middle", "high"])[y]
    plain, costly = (
        recall_score(labels, model.fit(X, labels).predict(X), labels=["middle"], average="macro")
        for model in (AdaBoostClassifier(), CostSensitiveAdaBoostClassifier(costs={"middle": 3}))
    )
    assert 1 - costly < (1 - plain) / 2


@pytest.mark.parametrize("positive_index", [0, 1])
def test_a_single_cost_applies_to_the_positive_class(positive_index):
    features = FeatureMatrix(np.ones((10, 1)), np.zeros(1, np.int64))
    data = TrainingSet(features, np.arange(10) % 2, np.ones(10), 2, ("a", "b"), positive_index)
    model = CostSensitiveAdaBoostClassifier(costs=4)._fit_encoded(data, FitContext())
    assert model.predict(features.values)[0, positive_index] == pytest.approx(0.8)
