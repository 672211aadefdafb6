"""The quantile, absolute and Huber losses in the second-order boosters."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss

from woodlot import AutoRegressor, ExtremeBoostingRegressor, GradientBoostingRegressor, InputError
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set


def quantile(level):
    return {"name": "quantile", "params": {"level": level}}


def skewed(n_rows, seed):
    """The noise is skewed, and grows with the second feature."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 1, (n_rows, 3))
    return X, 10 * X[:, 0] + (1 + 3 * X[:, 1]) * random.lognormal(0, 0.6, n_rows)


@pytest.mark.parametrize(("level", "margin"), [(0.05, 0.02), (0.5, 0.03), (0.99, 0.007)])
def test_a_quantile_covers_new_rows_with_scikit_learns_loss(level, margin):
    training, (X, y) = skewed(1500, 0), skewed(10_000, 1)
    ours = AutoRegressor(objective=quantile(level), random_state=0).fit(*training).predict(X)
    rival = HistGradientBoostingRegressor(loss="quantile", quantile=level, max_leaf_nodes=8)
    theirs = rival.fit(*training).predict(X)
    assert np.mean(y <= ours) == pytest.approx(level, abs=margin)
    assert mean_pinball_loss(y, ours, alpha=level) < 1.02 * mean_pinball_loss(
        y, theirs, alpha=level
    )


def test_a_quantile_of_growing_data_covers_small_and_large_rows_alike():
    random, times = np.random.default_rng(0), np.arange(2400)
    X = random.uniform(0, 1, (2400, 1))
    y = np.exp(4 * X[:, 0] + times / 2000) * random.gamma(20, 0.05, 2400)
    learner = ExtremeBoostingRegressor(objective=quantile(0.9), monotone_constraints=[1])
    data = encode_training_set(learner, X[:2000], y[:2000], None, classify=False)
    model = learner._fit_encoded(replace(data, times=times[:2000]), FitContext())
    later = np.argsort(X[2000:, 0]) + 2000
    predictions = model.predict(X[later])[:, 0]
    assert np.diff(predictions).min() >= 0
    coverages = [third.mean() for third in np.array_split(y[later] <= predictions, 3)]
    assert np.ptp(coverages) < 0.15, coverages


@pytest.mark.parametrize(("level", "expected"), [(0.05, [0, 0]), (0.5, [0, 3]), (0.99, [3, 5])])
def test_quantiles_come_to_rest_on_ties(level, expected):
    random = np.random.default_rng(0)
    group = np.arange(2000) % 2
    mostly_zero = random.choice([0, 3], 2000, p=[0.95, 0.05])
    y = np.where(group, random.choice([0, 3, 5], 2000, p=[0.3, 0.5, 0.2]), mostly_zero)
    learner = ExtremeBoostingRegressor(objective=quantile(level), random_state=0)
    assert learner.fit(group[:, None], y).predict([[0], [1]]) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", ["absolute", "huber"])
def test_huge_outliers_hardly_move_a_robust_fit(name):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (1000, 2))
    truth = 5 * X[:, 0]
    y = truth + random.normal(0, 0.3, 1000) + 1e6 * (random.random(1000) < 0.03)
    learner = ExtremeBoostingRegressor(objective=name, random_state=0).fit(X, y)
    assert np.median(np.abs(learner.predict(X) - truth)) < 0.25


@pytest.mark.parametrize(
    ("settings", "objective"),
    [
        ({"loss": "absolute_error"}, "absolute"),
        ({"loss": "huber"}, "huber"),
        ({"loss": "quantile", "alpha": 0.2}, quantile(0.2)),
    ],
)
def test_gradient_boostings_loss_is_another_name_for_its_objective(settings, objective):
    X, y = skewed(200, 0)
    by_loss = GradientBoostingRegressor(n_estimators=5, random_state=0, **settings).fit(X, y)
    named = GradientBoostingRegressor(n_estimators=5, random_state=0, objective=objective).fit(X, y)
    assert np.array_equal(by_loss.predict(X), named.predict(X))
    assert by_loss.objective_ == named.objective_
    with pytest.raises(InputError, match="set only one"):
        by_loss.set_params(objective="gamma").fit(X, y)
