"""Counts and amounts under the log link, with and without an exposure."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn.metrics import (
    mean_pinball_loss,
    mean_poisson_deviance,
    mean_tweedie_deviance,
    r2_score,
)

from tests.explain.models import NEW_ROWS, ROWS, encoded, fitted
from tests.model.onnx_runtime import Runtime
from woodlot import AutoRegressor, ExtremeBoostingRegressor, GradientBoostingRegressor, InputError
from woodlot.base.context import FitContext
from woodlot.base.streams import StreamedArray
from woodlot.estimator import encode_training_set
from woodlot.learners.boosting.tuning import refit
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.objectives import REGRESSION_OBJECTIVES
from woodlot.objectives.choice import pinball_losses, unit_deviances
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training.learning_curve import learning_curve
from woodlot.trees.boosting import memory_rows

BOOSTERS = [ExtremeBoostingRegressor, GradientBoostingRegressor]
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def table(name, n_rows, seed=0):
    """Features, targets from the objective's own distribution, and their true means."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n_rows, 3)).round(1)
    means = np.exp(2 * X[:, 0] + (X[:, 1] > 0))
    counts = random.poisson(means).astype(float)
    targets = {"tweedie": random.gamma(counts), "gamma": means * random.exponential(size=n_rows)}
    return X, targets.get(name, counts), means


@pytest.mark.parametrize("power", [0, 1, 1.2, 1.9, 2])
def test_the_unit_losses_are_scikit_learns(power):
    _, y, means = table("gamma" if power == 2 else "tweedie", 200)
    expected = mean_tweedie_deviance(y, means, power=power)
    assert unit_deviances(y, means, power).mean() == pytest.approx(expected)
    assert pinball_losses(y, means, 0.8).mean() == pytest.approx(
        mean_pinball_loss(y, means, alpha=0.8)
    )


def test_tweedie_trees_are_xgboosts():
    """At the power 1.5 the two hessians agree, and without penalties their scale is immaterial."""
    X, y, _ = table("tweedie", 800)
    settings = {"n_estimators": 6, "max_depth": 2, "learning_rate": 0.3, "base_score": 1.0}
    settings |= {"reg_lambda": 0.0, "min_child_weight": 0.0, "tree_method": "exact", "n_jobs": 1}
    ours = ExtremeBoostingRegressor(objective="tweedie", **settings).fit(X, y)
    theirs = xgboost.XGBRegressor(objective="reg:tweedie", **settings).fit(X, y)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), rel=1e-4)


@pytest.mark.parametrize("name", POWERS)
@pytest.mark.parametrize(
    "learner",
    [
        GradientBoostingRegressor(max_depth=2, n_estimators=50),
        ExtremeBoostingRegressor(max_depth=2, early_stopping_rounds=10),
        AutoRegressor(),
    ],
    ids=["gradient", "extreme", "auto"],
)
def test_it_nears_the_true_means_and_matches_the_total(learner, name):
    X, y, _ = table(name, 1500)
    learner.set_params(objective=name, random_state=0).fit(X, y)
    assert learner.predict(X).sum() == pytest.approx(y.sum(), rel=0.02)
    X, y, means = table(name, 4000, seed=1)
    found, best = (
        mean_tweedie_deviance(y, each, power=POWERS[name]) for each in (learner.predict(X), means)
    )
    assert found < 1.1 * best


def test_tuning_the_refit_and_the_learning_curve_use_the_deviance():
    (X, y, means), learner = table("poisson", 600), AutoRegressor(objective="poisson")
    data = encode_training_set(learner, X, y, classify=False)
    learner._fit_encoded(data, FitContext())
    best = min(choice["held_out_loss"] for choice in learner.choices_)
    assert best == pytest.approx(mean_poisson_deviance(y, means), rel=0.15)

    # A tuning is pickled when its fold runs on another host.
    model, _ = refit([pickle.loads(pickle.dumps(learner._tuning))], data, FitContext())
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-4)
    curve = learning_curve(learner, model, data, 0, 0)
    assert curve.metric == "deviance"
    assert curve.losses[-1] == pytest.approx(mean_poisson_deviance(y, model.predict(X)[:, 0]))


@pytest.mark.parametrize("kind", BOOSTERS)
def test_the_archive_explanations_and_onnx_follow_the_link(kind):
    rows = [row | {"spend": round(np.exp(row["spend"]))} for row in ROWS]
    original = fitted(kind(n_estimators=20, objective="poisson"), "regression", rows=rows)
    model = archive.from_bytes(archive.to_bytes(original))
    predictions = original.score(encoded(original)).predictions
    assert model.score(encoded(model)).predictions == predictions

    explanations = model.explain(encoded(model).values).explanations()
    for each, prediction in zip(explanations, predictions, strict=True):
        assert (each.method, each.scale) == ("tree_shap", "log_value")
        assert np.exp(each.baseline + sum(each.contributions.values())) == pytest.approx(prediction)
    exported = Runtime(to_onnx(model)).run(NEW_ROWS)["prediction"]
    assert exported == pytest.approx(predictions, rel=1e-13)


@pytest.mark.parametrize("name", POWERS)
@pytest.mark.parametrize(("n_rows", "unit"), [(300, 1e-30), (300, 1e30), (12_000, 1.0)])
def test_means_nine_orders_apart_neither_overflow_nor_round_away(name, n_rows, unit):
    X = np.arange(n_rows)[:, None] % 3.0
    y = unit * np.array([1e-3, 3e-3, 1e6])[X[:, 0].astype(int)]
    settings = {
        "n_estimators": 30,
        "learning_rate": 1.0,
        "reg_lambda": 0.0,
        "min_child_weight": 0.0,
    }
    learner = ExtremeBoostingRegressor(objective=name, **settings)
    assert learner.fit(X, y).predict(X[:3]) == pytest.approx(y[:3], rel=1e-3, abs=0)


@pytest.mark.parametrize("kind", BOOSTERS)
def test_one_huge_count_does_not_make_the_steps_overshoot(kind):
    X, y = np.zeros((5000, 1)), np.ones(5000)
    X[0], y[0] = 1, 1e7
    learner = kind(objective="poisson", n_estimators=60, learning_rate=0.5)
    assert learner.fit(X, y).predict(X[:2]) == pytest.approx(y[:2], rel=0.01)


@pytest.mark.parametrize("name", REGRESSION_OBJECTIVES)
def test_the_unit_of_the_target_does_not_change_the_model(name):
    X, y, _ = table("gamma", 400)
    learner = ExtremeBoostingRegressor(objective=name, n_estimators=10, max_depth=2)
    small, large = (learner.fit(X, y * unit).predict(X) / unit for unit in (2.0**-40, 2.0**40))
    assert small == pytest.approx(large, rel=1e-6)
    assert small.std() > 0.1


@pytest.mark.parametrize("name", ["poisson", "quantile", "huber"])
def test_threads_and_streaming_do_not_change_the_model(name, tmp_path, monkeypatch):
    monkeypatch.setattr(memory_rows, "MIN_SHARD_CELLS", 1)
    X, y, _ = table("poisson", 3000)
    learner = ExtremeBoostingRegressor(objective=name, n_estimators=5, subsample=0.8)
    data = encode_training_set(learner, X, y, classify=False)
    hosts = ThisMachine(HostResources(2, [tmp_path]))
    values = StreamedArray.of(np.split(X, 3).__getitem__, [1000] * 3, 3, hosts)
    streamed = replace(data, features=replace(data.features, values=values))
    expected = learner._fit_encoded(data, FitContext()).predict(X)
    for rows in (data, streamed):
        found = learner._fit_encoded(rows, FitContext(n_threads=3)).predict(X)
        assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    "learner",
    [AutoRegressor(), ExtremeBoostingRegressor(objective="poisson", n_estimators=80, max_depth=1)],
    ids=["auto", "extreme"],
)
def test_rare_claims_over_six_orders_of_exposure_give_the_rates(learner):
    random = np.random.default_rng(0)
    X, exposure = random.integers(2, size=(12_000, 1)), 10 ** random.uniform(0, 6, 12_000)
    y = random.poisson(exposure * np.where(X[:, 0], 2.4e-7, 4e-8))
    assert np.mean(y == 0) > 0.985
    learner.set_params(random_state=0).fit(X, y, exposure=exposure)
    assert learner.objective_["name"] == "poisson"
    observed = np.bincount(X[:, 0], y) / np.bincount(X[:, 0], exposure)
    assert learner.predict([[0], [1]], exposure=1) == pytest.approx(observed, rel=0.35)
    totals = learner.predict(X, exposure=exposure)
    assert totals.sum() == pytest.approx(y.sum(), rel=0.02)
    assert learner.score(X, y, exposure=exposure) == pytest.approx(r2_score(y, totals))


@pytest.mark.parametrize("kind", [*BOOSTERS, AutoRegressor])
def test_zeros_are_learnt_and_targets_outside_the_domain_are_refused(kind):
    X, y = table("poisson", 100)[0], np.zeros(100)
    assert kind(objective="tweedie").fit(X, y).predict(X) == pytest.approx(0, abs=1e-100)
    with pytest.raises(InputError, match=r"above zero, but row 0 .*'tweedie'"):
        kind(objective="gamma").fit(X, y)
    y[7] = -1
    with pytest.raises(InputError, match=r"row 7 .* has -1"):
        kind(objective="poisson").fit(X, y)


def test_bad_exposures_are_refused_by_row():
    X, y, learner = np.arange(4.0)[:, None], [0, 1, 2, 3], AutoRegressor()
    for bad in (0, -1, np.nan, np.inf):
        with pytest.raises(InputError, match="row 2 "):
            learner.fit(X, y, exposure=[1, 1, bad, 1])
    learner.fit(X, y, exposure=[0, 1, 1, 1])  # With no claim, the first row is left out.
    assert learner.predict(X, exposure=1)[1:].sum() == pytest.approx(6)
    for exposure, message in [(None, "pass one"), ([1, 0, 1, 1], "row 1 "), ([1, 1], "shape")]:
        with pytest.raises(InputError, match=message):
            learner.predict(X, exposure=exposure)
    with pytest.raises(InputError, match="without an exposure"):
        learner.fit(X, y).predict(X, exposure=1)


def test_a_base_score_outside_the_links_range_is_refused():
    for base_score in (-1.0, 0.0):
        learner = ExtremeBoostingRegressor(objective="poisson", base_score=base_score)
        with pytest.raises(InputError, match="a value that the model can predict"):
            learner.fit(*table("poisson", 100)[:2])
