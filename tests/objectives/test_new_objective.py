"""A new loss is one class: `Poisson` must work everywhere with no change to the library."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from sklearn.metrics import mean_poisson_deviance

from tests.explain.models import NEW_ROWS, ROWS, encoded, fitted
from tests.model.onnx_runtime import Runtime
from tests.objectives.poisson import Poisson
from woodlot import AutoRegressor, ExtremeBoostingRegressor, GradientBoostingRegressor, InputError
from woodlot.base.context import FitContext
from woodlot.base.streams import StreamedArray
from woodlot.estimator import encode_training_set
from woodlot.learners.boosting.tuning import refit
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.objectives.links import LINKS
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training.learning_curve import learning_curve
from woodlot.trees.boosting import memory_rows


class _UsesPoisson:
    def _objective(self, data):
        return Poisson()


class Extreme(_UsesPoisson, ExtremeBoostingRegressor):
    pass


class Gradient(_UsesPoisson, GradientBoostingRegressor):
    pass


class Auto(_UsesPoisson, AutoRegressor):
    pass


BOOSTERS = [Extreme, Gradient]


@pytest.fixture(autouse=True)
def _register_the_link(monkeypatch):
    monkeypatch.setitem(LINKS, Poisson.link.name, Poisson.link)


def counts(n_rows, seed=0):
    """Features, counts, and the true mean of each count."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n_rows, 3)).round(1)
    means = np.exp(2 * X[:, 0] + (X[:, 1] > 0))
    return X, random.poisson(means).astype(float), means


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_it_matches_xgboost_given_the_same_derivatives(method):
    def derivatives(targets, scores):
        return np.exp(scores) - targets, np.exp(scores)

    X, y, _ = counts(800)
    settings = {"n_estimators": 6, "max_depth": 2, "learning_rate": 0.3}
    ours = Extreme(tree_method=method, base_score=1.0, **settings).fit(X, y)
    settings |= {"max_delta_step": Poisson.max_step, "base_score": 0.0, "tree_method": "exact"}
    theirs = xgboost.XGBRegressor(objective=derivatives, n_jobs=1, **settings).fit(X, y)
    # XGBoost works in single precision.
    assert np.log(ours.predict(X)) == pytest.approx(theirs.predict(X), abs=1e-5)


@pytest.mark.parametrize(
    "learner",
    [
        Gradient(n_estimators=500, n_iter_no_change=10),
        Extreme(max_depth=3, early_stopping_rounds=10),
        Extreme(max_depth=3),
        Auto(),
    ],
    ids=["gradient", "extreme", "tuned", "auto"],
)
def test_it_gets_close_to_the_true_means(learner):
    learner.set_params(random_state=0).fit(*counts(2000)[:2])
    X, y, means = counts(4000, seed=1)
    assert mean_poisson_deviance(y, learner.predict(X)) < 1.08 * mean_poisson_deviance(y, means)


def test_tuning_the_refit_and_the_learning_curve_use_the_deviance():
    (X, y, means), learner = counts(600), Auto(random_state=0)
    data = encode_training_set(learner, X, y, classify=False)
    learner._fit_encoded(data, FitContext())
    best = min(choice["held_out_loss"] for choice in learner.choices_)
    assert best == pytest.approx(mean_poisson_deviance(y, means), rel=0.15)

    # A tuning is pickled when its fold runs on another host.
    model, _ = refit([pickle.loads(pickle.dumps(learner._tuning))], data, FitContext())
    curve = learning_curve(learner, model, data, 0, 0)
    assert curve.metric == "poisson_deviance"
    assert curve.losses[-1] == pytest.approx(mean_poisson_deviance(y, model.predict(X)[:, 0]))


@pytest.mark.parametrize("kind", BOOSTERS)
def test_the_archive_explanations_and_onnx_follow_the_link(kind):
    rows = [row | {"spend": round(np.exp(row["spend"]))} for row in ROWS]
    original = fitted(kind(n_estimators=20), "regression", rows=rows)
    model = archive.from_bytes(archive.to_bytes(original))
    predictions = original.score(encoded(original)).predictions
    assert model.score(encoded(model)).predictions == predictions

    for each, prediction in zip(model.explanations(encoded(model)), predictions, strict=True):
        assert (each.method, each.scale) == ("tree_shap", "log_value")
        assert np.exp(each.baseline + sum(each.contributions.values())) == pytest.approx(prediction)
    exported = Runtime(to_onnx(model)).run(NEW_ROWS)["prediction"]
    assert exported == pytest.approx(predictions, rel=1e-13)


@pytest.mark.parametrize("n_rows", [300, 30_000], ids=["small", "large_enough_to_pack"])
@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_means_nine_orders_apart_neither_overflow_nor_round_away(n_rows, unit):
    X = np.arange(n_rows)[:, None] % 3.0
    y = unit * np.array([1e-3, 3e-3, 1e6])[X[:, 0].astype(int)]
    learner = Extreme(n_estimators=60, learning_rate=1.0, reg_lambda=0.0, min_child_weight=0.0)
    assert learner.fit(X, y).predict(X[:3]) == pytest.approx(y[:3], rel=1e-3, abs=0)


@pytest.mark.parametrize("kind", BOOSTERS)
def test_one_huge_count_does_not_make_the_steps_overshoot(kind):
    X, y = np.zeros((5000, 1)), np.ones(5000)
    X[0], y[0] = 1, 1e7
    predictions = kind(n_estimators=60, learning_rate=0.5).fit(X, y).predict(X[:2])
    assert predictions == pytest.approx(y[:2], rel=1e-3)


def test_threads_do_not_change_the_model(monkeypatch):
    monkeypatch.setattr(memory_rows, "MIN_SHARD_CELLS", 1)
    X, y, _ = counts(3000)
    learner = Extreme(n_estimators=5, subsample=0.8, random_state=0)
    one, three = (learner.set_params(n_jobs=n).fit(X, y).predict(X) for n in (1, 3))
    assert np.array_equal(one, three)


def test_streamed_rows_give_the_same_model(tmp_path):
    (X, y, _), learner = counts(3000), Extreme(n_estimators=5, subsample=0.8)
    data = encode_training_set(learner, X, y, classify=False)
    hosts = ThisMachine(HostResources(2, [tmp_path]))
    values = StreamedArray.of(np.split(X, 3).__getitem__, [1000] * 3, 3, hosts)
    streamed = replace(data, features=replace(data.features, values=values))
    expected, found = (learner._fit_encoded(rows, FitContext()) for rows in (data, streamed))
    assert np.array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("kind", [*BOOSTERS, Auto])
def test_zeros_are_learnt_and_negative_counts_are_refused(kind):
    X, y, _ = counts(100)
    assert kind().fit(X, 0 * y).predict(X) == pytest.approx(0, abs=1e-100)
    with pytest.raises(InputError, match="cannot be negative"):
        kind().fit(X, y - 1)


def test_a_base_score_outside_the_links_range_is_refused(monkeypatch):
    monkeypatch.delitem(LINKS, Poisson.link.name)
    monkeypatch.setattr(Poisson, "link", replace(Poisson.link, forward=np.log))
    with pytest.raises(InputError, match="a value that the model can predict"):
        Extreme(base_score=-1.0).fit(*counts(100)[:2])
