"""What the objective "auto" becomes, and the promises of a regressor that tunes itself."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.model.onnx_runtime import Runtime
from woodlot import (
    AutoClassifier,
    AutoRegressor,
    ExtremeBoostingRegressor,
    InputError,
    RandomForestRegressor,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (800, 4))
PRODUCT, NOISE = np.exp(X.sum(axis=1)), RANDOM.gamma(20, 0.05, 800)
CLAIMS = RANDOM.poisson(0.2 * PRODUCT)
TARGETS = {
    "rare_counts": (CLAIMS, "poisson", "zero"),
    "amounts": (RANDOM.gamma(CLAIMS), "tweedie", "amounts"),
    "whole_amounts": (RANDOM.gamma(CLAIMS, 1000).round(), "tweedie", "amounts"),
    "factors": (PRODUCT * NOISE, "gamma", "trial"),
    "skewed_sum": (1 + 50 * (X > 0.9).sum(axis=1) + RANDOM.random(800), "squared", "trial"),
    "symmetric": (10 + X[:, 0], "squared", "skew or spread is too small"),
    "narrow": (20 + PRODUCT, "squared", "spread"),
    "negative": (CLAIMS - 1, "squared", "negative"),
}


@pytest.mark.parametrize("case", TARGETS)
def test_the_objective_follows_the_target(case):
    y, name, word = TARGETS[case]
    chosen = ExtremeBoostingRegressor(max_depth=2, random_state=0).fit(X, y).objective_
    assert chosen["name"] == name
    assert word in chosen["reason"]


def test_a_tie_in_rmse_goes_to_the_lower_deviance():
    random = np.random.default_rng(9)
    X = random.uniform(-1, 1, (800, 2))
    y = np.exp(2 * X[:, 0]) * random.gamma(2, 1, 800)
    chosen = ExtremeBoostingRegressor(max_depth=2, random_state=0).fit(X, y).objective_
    assert "RMSE by +0." in chosen["reason"]
    assert chosen["name"] == "gamma"


def test_given_rounds_keep_squared_error():
    default = ExtremeBoostingRegressor(n_estimators=3).fit(X, CLAIMS)
    squared = ExtremeBoostingRegressor(n_estimators=3, objective="squared").fit(X, CLAIMS)
    assert np.array_equal(default.predict(X), squared.predict(X))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (RandomForestRegressor(objective="poisson"), "'auto', 'extreme_boosting' or"),
        (AutoRegressor(objective="poison"), "'poisson'"),
        (AutoRegressor(objective={"name": "tweedie", "params": {"power": 2}}), "below 2"),
        (AutoRegressor(objective={"name": "quantile", "params": {"alpha": 0.1}}), "only 'level'"),
        (AutoRegressor(objective={"level": 0.1}), "must be a name or"),
    ],
)
def test_a_bad_objective_is_refused(learner, message):
    with pytest.raises(InputError, match=message):
        learner.fit(X, CLAIMS)


def test_no_prediction_is_negative_unless_a_target_was(tmp_path):
    frame, y = pd.DataFrame(X, columns=list("abcd")), 5.0 * (X[:, :2].sum(axis=1) > 1) * NOISE
    learner = AutoRegressor(objective="squared", random_state=0)
    assert learner.fit(frame, y - 1e-9).predict(frame).min() < -0.01
    predictions = learner.fit(frame, y).predict(frame)
    assert predictions.min() == 0
    assert predictions.sum() == pytest.approx(y.sum(), rel=1e-4)

    rows = frame.iloc[[predictions.argmin(), predictions.argmax()]]
    woodlot.save(learner, tmp_path / "model")
    woodlot.save(learner, tmp_path / "model.onnx")
    explanations = woodlot.load(tmp_path / "model").explain(rows)
    sums = [each.baseline + sum(each.contributions.values()) for each in explanations]
    exported = Runtime((tmp_path / "model.onnx").read_bytes()).run(rows.to_dict("records"))
    assert sums == pytest.approx([0, predictions.max()], abs=1e-9)
    assert exported["prediction"] == pytest.approx([0, predictions.max()])


@pytest.mark.parametrize("objective", ["poisson", "quantile", None])
def test_monotone_constraints_hold_for_the_whole_blend(objective):
    y = np.exp(X[:, 0] - X[:, 1] + np.sin(6 * X[:, 0]) / 2) * NOISE
    settings = {"monotone_constraints": [1, -1, 0, 0], "random_state": 0}
    if objective:
        predict = AutoRegressor(objective=objective, **settings).fit(X, y).predict
    else:
        predict = AutoClassifier(**settings).fit(X, y > 1).predict_proba
    for feature, direction in [(0, 1), (1, -1)]:
        grid = X[:20].repeat(50, axis=0)
        grid[:, feature] = np.tile(np.linspace(-1, 1, 50), 20)
        steps = direction * np.diff(predict(grid).reshape(20, 50, -1)[..., -1])
        assert steps.min() >= -1e-12
        assert steps.max() > 0.01
