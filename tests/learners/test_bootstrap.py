"""Forests and bagging draw rows in proportion to their weights, as scikit-learn does."""

import functools

import numpy as np
import pytest
from sklearn import ensemble as oracle
from sklearn.datasets import make_classification

import woodlot

X, Y = make_classification(
    3000, 8, n_informative=5, weights=[0.88], class_sep=0.5, flip_y=0.1, random_state=0
)
TRAIN, TEST = slice(1200), slice(1200, None)
FACTORS = (1, 20, 1000)


def predicted_rare_fraction(model, sample_weight=None):
    """The fraction of test rows that are predicted to be of the rare class."""
    model.set_params(n_estimators=40, random_state=0).fit(X[TRAIN], Y[TRAIN], sample_weight)
    return model.predict(X[TEST]).mean()


@functools.cache
def scikit_learn_forest_fractions():
    """The oracle for all. scikit-learn's extra trees draw no rows, so weights do not help them."""
    return [
        predicted_rare_fraction(oracle.RandomForestClassifier(class_weight={1: f})) for f in FACTORS
    ]


@pytest.mark.parametrize(
    "make",
    [
        woodlot.RandomForestClassifier,
        woodlot.ExtraTreesClassifier,
        woodlot.BaggingClassifier,
        lambda **given: woodlot.BaggingClassifier(woodlot.DecisionTreeClassifier(**given)),
        lambda **given: woodlot.RandomForestClassifier(bootstrap=False, **given),
    ],
    ids=["forest", "extra trees", "bagging", "bagged weighted trees", "no bootstrap"],
)
def test_a_class_weight_predicts_the_rare_class_more_often(make):
    fractions = [predicted_rare_fraction(make(class_weight={1: factor})) for factor in FACTORS]
    assert (np.diff(fractions) > 0.1).all()
    assert fractions == pytest.approx(scikit_learn_forest_fractions(), abs=0.08)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "BaggingClassifier"])
@pytest.mark.parametrize("factor", [20, 1000])
def test_a_bootstrap_draws_by_row_weight(name, factor):
    weights = np.where(Y[TRAIN], factor, 1.0)
    ours, theirs = (getattr(library, name)(max_samples=1200) for library in (woodlot, oracle))
    assert predicted_rare_fraction(ours, weights) == pytest.approx(
        predicted_rare_fraction(theirs, weights), abs=0.08
    )


@pytest.mark.parametrize("kind", [woodlot.RandomForestClassifier, woodlot.ExtraTreesClassifier])
def test_a_sample_keeps_the_weighted_class_fractions(kind):
    blank, weights = np.zeros((len(Y), 1)), np.random.default_rng(0).uniform(1, 3, len(Y))
    forest = kind(class_weight={1: 5}, random_state=0).fit(blank, Y, weights)
    expected = np.average(Y, weights=weights * np.where(Y, 5, 1))
    assert forest.predict_proba(blank[:1])[0, 1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("kind", [woodlot.RandomForestClassifier, woodlot.BaggingClassifier])
def test_heavy_rows_stay_in_the_out_of_bag_score(kind):
    model = kind(n_estimators=120, class_weight={1: 20}, oob_score=True, random_state=0)
    model.fit(X[TRAIN], Y[TRAIN])
    assert np.isfinite(model.oob_decision_function_).all()
    assert model.oob_score_ == pytest.approx(model.score(X[TEST], Y[TEST]), abs=0.06)
