"""What a fit keeps when time runs out. The deadline has passed, or the work could never finish."""

import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import woodlot
from tests.training.tables import codes, customers, planned, served_on, trained
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set
from woodlot.evaluation.report import build_report
from woodlot.learners import linear
from woodlot.model import archive
from woodlot.training import folds, run, train
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS
from woodlot.transforms.pca import fit_rotation
from woodlot.trees.cart import grower

CHURN = {"target": "churn", "features": ["income", "plan"]}
HOLDOUT = {"method": "holdout"}


def spent():
    return FitContext(deadline=0)


def rows(n_rows=2000, n_features=4):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    return X, X[:, 0] + X[:, 1] + random.normal(0, 0.5, n_rows) > 0.8


def encoded(X, y):
    return encode_training_set(woodlot.DecisionTreeClassifier(), X, y, classify=True)


def time_limit_messages(result):
    return " ".join(
        each["message"] for each in result.warnings if each["code"] == "time_limit_reached"
    )


class StopsAfter:
    """A clock that jumps past the deadline when progress is first reported beyond a fraction."""

    def __init__(self, monkeypatch, fraction):
        self._fraction, self._offset, now = fraction, 0, time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + self._offset)

    def __call__(self, done, stage):
        if done >= self._fraction:
            self._offset = 1e6


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("kind", [woodlot.RandomForestClassifier, woodlot.BaggingClassifier])
def test_a_stopped_ensemble_equals_one_of_that_size(kind, n_threads, monkeypatch):
    X, y = rows(300)
    stopped, clock = kind(n_estimators=100_000, oob_score=True), StopsAfter(monkeypatch, 1e-4)
    context = FitContext(n_threads, deadline=time.monotonic() + 1e5, on_progress=clock)

    model = stopped._fit_encoded(encoded(X, y), context)

    assert 10 <= len(model.trees) < 100_000
    assert "fewer members" in time_limit_messages(context)
    asked = clone(stopped).set_params(n_estimators=len(model.trees))
    whole = asked._fit_encoded(encoded(X, y), FitContext())
    assert np.array_equal(model.predict(X), whole.predict(X))
    assert np.array_equal(model.importances(4), whole.importances(4))
    np.testing.assert_array_equal(stopped.oob_decision_function_, asked.oob_decision_function_)


@pytest.mark.parametrize("max_leaf_nodes", [None, 50])
def test_checking_the_deadline_does_not_change_a_tree(max_leaf_nodes, monkeypatch):
    X, y = rows()
    X[::9, 0] = np.nan
    tree = woodlot.DecisionTreeClassifier(max_features=2, max_leaf_nodes=max_leaf_nodes)
    at_once = tree._fit_encoded(encoded(X, y), FitContext()).trees
    monkeypatch.setattr(grower, "_CELLS_AT_ONCE", 1)

    in_steps = tree._fit_encoded(encoded(X, y), FitContext()).trees

    assert in_steps.nodes.tolist() == at_once.nodes.tolist()


def test_a_deep_tree_stops_as_a_smaller_tree(monkeypatch):
    monkeypatch.setattr(grower, "_CELLS_AT_ONCE", 40_000)
    X, y = rows(20_000)
    context, learner = spent(), woodlot.DecisionTreeClassifier()

    model = learner._fit_encoded(encoded(X, y), context)

    model.check(np.zeros(4, np.int64), 2)
    assert "full depth" in time_limit_messages(context)
    assert len(model.trees.nodes) < len(learner.fit(X, y)._predictor.trees.nodes) / 2
    assert np.mean(model.predict(X).argmax(axis=1) == y) > np.mean(~y)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_linear_model_stops_only_for_lack_of_time(penalty, monkeypatch):
    monkeypatch.setattr(linear, "_CELLS_IN_FIRST_RUN", 1)
    data, learner = encoded(*rows()), woodlot.LinearClassifier(penalty=penalty)
    hurried, unhurried = spent(), FitContext(deadline=time.monotonic() + 1e6)

    stopped, finished = (learner._fit_encoded(data, each) for each in (hurried, unhurried))

    assert ("linear model stopped" in time_limit_messages(hurried), unhurried.warnings) == (
        True,
        [],
    )
    assert np.array_equal(
        finished.coefficients, learner._fit_encoded(data, FitContext()).coefficients
    )
    assert not np.array_equal(finished.coefficients, stopped.coefficients)


def test_a_wide_rotation_keeps_its_leading_axes():
    X, y = rows(300, 120)
    X[:, 1:30] += 3 * X[:, :1]
    context, tree = spent(), woodlot.DecisionTreeClassifier()

    def rotated(context):
        data, wrap = fit_rotation(encoded(X, y), context)
        return wrap(tree._fit_encoded(data, context))

    few, every = rotated(context), rotated(FitContext())

    assert (few.axes.shape, "leading axes" in time_limit_messages(context)) == ((120, 20), True)
    assert abs(few.axes[:, 0] @ every.axes[:, 0]) > 0.999


@pytest.mark.parametrize("name", [name for name in RESAMPLERS if not name.startswith("random")])
def test_a_resampler_out_of_time_approximates_and_says_so(name):
    data, resampler, context = encoded(*rows()), RESAMPLERS[name].resampler(), spent()

    rough, exact = (resampler._resample(data, each) for each in (context, FitContext()))

    assert "the resampler" in time_limit_messages(context)
    assert rough.class_sizes() == pytest.approx(exact.class_sizes(), rel=0.1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_learner_gives_a_model_with_no_time_at_all(algorithm):
    fields = {"algorithm": algorithm, "validation": HOLDOUT, "resampler": "smote"}
    result = trained(customers(), spent(), **CHURN, **fields)

    assert "time_limit_reached" in codes(result)
    assert len(served_on(result, customers()).scores) == 300
    assert archive.from_bytes(archive.to_bytes(result.model))


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.6], ids=["one", "several", "past_a_repeat"])
def test_folds_are_dropped_and_the_last_measured_model_is_served(fraction, monkeypatch):
    folds = {"method": "kfold", "repeats": 2}
    plan = planned(customers(), algorithm="linear", validation=folds, **CHURN)

    result = train(plan, FitContext(on_progress=StopsAfter(monkeypatch, fraction - 0.02)))

    scores, last = result.scores, result.scores.folds[-1]
    assert len(scores.folds) < 10
    assert f"rests on {len(scores.folds)} of the 10 folds" in time_limit_messages(result)
    assert "last measured is served" in time_limit_messages(result)
    own = (scores.repeat == last.repeat) & (scores.fold == last.fold)
    served = served_on(result, customers()).scores[scores.row[own]]
    assert served == pytest.approx(scores.scores_of(scores.positive_index)[own])
    assert len(build_report(scores).per_fold) == len(scores.folds)


def test_the_last_period_is_never_dropped(monkeypatch):
    in_time = {"method": "time", "folds": 4}
    plan = planned(customers(), algorithm="linear", validation=in_time, **CHURN)

    result = train(plan, FitContext(on_progress=StopsAfter(monkeypatch, 0)))

    assert [each.fold for each in result.scores.folds] == [0, 3]


def test_the_winner_is_fitted_in_full_though_the_trials_ran_over(monkeypatch):
    fields = {"algorithm": "random_forest", "params": {"n_estimators": 20}}
    plan = planned(customers(), search={"space": {"max_depth": [2, 3]}}, **fields, **CHURN)
    context = FitContext(deadline=time.monotonic() + 1e5, on_progress=StopsAfter(monkeypatch, 0.1))

    fit = run.fit_model(plan, plan.data, context)

    assert "left untried" in time_limit_messages(context)
    assert (fit.n_members, fit.was_cut_short) == (20, False)


def test_planning_counts_against_the_limit(monkeypatch):
    seconds, fit_model = [], folds.fit_model

    def watched(plan, data, context, *others):
        seconds.append(context.seconds_left)
        return fit_model(plan, data, context, *others)

    monkeypatch.setattr(folds, "fit_model", watched)
    plan = planned(customers(), algorithm="linear", validation=HOLDOUT, refit=False, **CHURN)
    for planning in (0, 200, 5000):
        train(replace(plan, seconds=planning), FitContext())

    assert seconds == pytest.approx([600, 400, 300], abs=40)
