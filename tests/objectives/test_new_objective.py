"""A new loss is one class: `PseudoHuber` must work in every booster with no change to them."""

import numpy as np
import pytest
import xgboost

from tests.objectives.pseudo_huber import PseudoHuber
from woodlot import AutoRegressor, ExtremeBoostingRegressor, GradientBoostingRegressor
from woodlot.objectives import REGRESSION_OBJECTIVES


@pytest.fixture(autouse=True)
def _stand_in_for_a_built_in_loss(monkeypatch):
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "absolute", PseudoHuber)


def with_outliers(n_rows):
    """Features, targets of which every twentieth is far too high, and their true values."""
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (n_rows, 3)).round(1)
    truth = 2 * X[:, 0] + (X[:, 1] > 0)
    return X, truth + random.normal(0, 0.3, n_rows) + 30 * (np.arange(n_rows) % 20 == 0), truth


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_it_matches_xgboost(method):
    X, y, _ = with_outliers(800)
    settings = {"n_estimators": 6, "max_depth": 2, "learning_rate": 0.3, "base_score": 0.5}
    ours = ExtremeBoostingRegressor(objective="absolute", tree_method=method, **settings)
    settings |= {"max_delta_step": 2.0, "tree_method": "exact", "n_jobs": 1}
    theirs = xgboost.XGBRegressor(objective="reg:pseudohubererror", **settings)
    # XGBoost works in single precision.
    assert ours.fit(X, y).predict(X) == pytest.approx(theirs.fit(X, y).predict(X), abs=1e-5)


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, AutoRegressor])
def test_it_ignores_the_outliers(kind):
    X, y, truth = with_outliers(800)
    learner = kind(objective="absolute", random_state=0).fit(X, y)
    assert np.median(np.abs(learner.predict(X) - truth)) < 0.15
