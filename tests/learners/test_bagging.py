"""Bagging of any learner, against scikit-learn and against its own member."""

import numpy as np
import pytest
from sklearn import ensemble, tree

import woodlot
from tests.learners.factories import RecordingTree, rows_seen, with_row_numbers
from tests.tables import mixed_table, numeric_table, outputs
from woodlot import BaggingClassifier, BaggingRegressor, InputError, WoodlotWarning
from woodlot.base.context import FitContext
from woodlot.trees.ensemble import TreeEnsemble


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bootstrap": False, "max_samples": 0.5},
        {"max_samples": 0.7, "max_features": 4, "bootstrap_features": True},
    ],
    ids=["bagging", "pasting", "patches"],
)
def test_scores_as_well_as_scikit_learn(task, settings):
    X, y, _ = numeric_table(task, 2500)
    name = "BaggingRegressor" if task == "regression" else "BaggingClassifier"
    ours, oracle = (
        getattr(library, name)(n_estimators=60, random_state=0, **settings).fit(X[:500], y[:500])
        for library in (woodlot, ensemble)
    )
    assert ours.score(X[500:], y[500:]) > oracle.score(X[500:], y[500:]) - 0.05
    assert isinstance(ours._predictor, TreeEnsemble)
    assert len(ours._predictor.trees) == 60


@pytest.mark.parametrize(
    "member",
    [
        woodlot.LinearRegressor(),
        woodlot.ExtremeBoostingRegressor(n_estimators=5),
        woodlot.ExtremeBoostingClassifier(n_estimators=5),
        woodlot.RandomForestClassifier(n_estimators=3, random_state=1),
    ],
    ids=lambda member: type(member).__name__,
)
def test_without_sampling_it_equals_its_member(member):
    regresses = type(member).__name__.endswith("Regressor")
    frame, y = mixed_table("regression" if regresses else "multiclass")
    bag = (BaggingRegressor if regresses else BaggingClassifier)(estimator=member, bootstrap=False)
    # Only the first copy of a random member keeps its seed.
    bag.set_params(n_estimators=3 if member.random_state is None else 1)
    bagged = outputs(bag.fit(frame, y), frame)
    assert not hasattr(member, "_predictor")
    assert bagged == pytest.approx(outputs(member.fit(frame, y), frame))


@pytest.mark.parametrize("member", [None, woodlot.LinearRegressor()])
def test_a_member_depends_only_on_the_features_it_drew(member):
    X, y, _ = numeric_table("regression")
    bag = BaggingRegressor(estimator=member, n_estimators=1, max_features=2, random_state=3)
    drawn = bag.fit(X, y).feature_importances_ > 0
    assert drawn.sum() == 2
    assert not drawn[:2].all()
    assert np.array_equal(bag.predict(X * drawn), bag.predict(X))


@pytest.mark.parametrize("bootstrap", [True, False])
def test_samples_are_weights_on_one_shared_table(bootstrap):
    data = with_row_numbers(100)
    bag = BaggingClassifier(
        estimator=RecordingTree(), n_estimators=3, max_samples=80, bootstrap=bootstrap
    )
    with rows_seen() as fits:
        bag._fit_encoded(data, FitContext())
    assert len({fit.weights.tobytes() for fit in fits}) == 3
    for fit in fits:
        assert fit.features is data.features
        assert (fit.weights.sum(), fit.weights.max() > 1) == (80, bootstrap)


def test_the_out_of_bag_score_estimates_the_test_score():
    X, y, _ = numeric_table("binary", 3000)
    bag = BaggingClassifier(oob_score=True, max_features=4, random_state=0).fit(X[:800], y[:800])
    oracle = ensemble.BaggingClassifier(
        n_estimators=50, oob_score=True, max_features=4, random_state=0
    ).fit(X[:800], y[:800])
    assert bag.oob_score_ == np.mean(bag.oob_decision_function_.argmax(axis=1) == y[:800])
    assert bag.oob_score_ == pytest.approx(bag.score(X[800:], y[800:]), abs=0.04)
    assert bag.oob_score_ == pytest.approx(oracle.oob_score_, abs=0.03)


def test_rows_never_left_out_are_not_scored():
    X, y, _ = numeric_table("regression")
    bag = BaggingRegressor(n_estimators=1, oob_score=True, random_state=0)
    with pytest.warns(WoodlotWarning, match="raise n_estimators"):
        bag.fit(X, y)
    left_out = ~np.isnan(bag.oob_prediction_)
    assert np.array_equal(left_out, ~np.isclose(bag.predict(X), y, rtol=1e-12))
    assert bag.oob_score_ == pytest.approx(bag.score(X[left_out], y[left_out]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": tree.DecisionTreeClassifier()}, "Woodlot's own learners"),
        ({"estimator": woodlot.LinearRegressor()}, "must be a classifier"),
        ({"estimator": woodlot.LinearClassifier(C=0)}, "estimator: parameter 'C'"),
        ({"oob_score": True, "bootstrap": False}, "rows that are left out"),
        ({"max_features": 6}, "there are 5 features"),
    ],
)
def test_invalid_parameters_are_refused(settings, message):
    X, y, _ = numeric_table("binary")
    with pytest.raises(InputError, match=message):
        BaggingClassifier(**settings).fit(X, y)


def test_a_seed_on_the_member_does_not_make_all_members_alike():
    X = np.random.default_rng(0).normal(size=(200, 8))
    member = woodlot.DecisionTreeRegressor(max_depth=1, max_features=1, random_state=1)
    bag = BaggingRegressor(estimator=member, random_state=0).fit(X, X.sum(axis=1))
    assert bag.feature_importances_.all()
