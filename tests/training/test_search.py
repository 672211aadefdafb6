"""Candidates and search."""

import json

import numpy as np
import pytest

from tests.training.tables import assert_rejected, codes, customers, planned, trained
from woodlot import SMOTE, BorderlineSMOTE
from woodlot.base.context import FitContext
from woodlot.evaluation import build_report
from woodlot.model import archive
from woodlot.training.fitting import EarlierFit, fit_model

CHURN = {"target": "churn", "features": ["income", "plan"]}
TREE = {"algorithm": "decision_tree"}
SMALL_FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 5}}


def test_the_leaderboard_tells_clear_differences_from_luck_and_the_winner_is_served():
    candidates = [
        TREE | {"params": {"max_depth": 1}},
        {"algorithm": "linear"},
        {"algorithm": "linear", "resampler": "smote"},
        TREE | {"params": {"max_features": 9}},
    ]
    progress = []
    context = FitContext(on_progress=lambda done, stage: progress.append(done))
    result = trained(customers(), context, candidates=candidates, **CHURN)
    best, close, worse, failed = build_report(result.scores).leaderboard
    assert [row.verdict for row in (best, close, worse, failed)] == [
        "best",
        "no_clear_difference",
        "worse",
        "failed",
    ]
    assert worse.interval[0] < worse.difference < worse.interval[1] < 0
    assert worse.difference == pytest.approx(worse.score - best.score)
    assert "max_features" in failed.error["message"]
    assert "candidate_failed" in codes(result)
    assert np.diff(progress).min() > -1e-9
    per_fold = build_report(result.scores).per_fold
    assert [each.candidate["algorithm"] for each in per_fold] == ["linear"] * 5

    alone = trained(customers(), **CHURN, **candidates[0])
    assert worse.metrics == pytest.approx(build_report(alone.scores).metrics)
    request = json.loads(json.dumps(result.model.request))
    assert request["algorithm"] == best.candidate["algorithm"] == "linear"
    again = trained(customers(), FitContext(n_threads=2), **request)
    assert archive.to_bytes(again.model) == archive.to_bytes(result.model)


def test_a_metric_that_is_undefined_for_every_candidate_gives_way_to_the_loss():
    linear = {"algorithm": "linear"}
    stump = {"algorithm": "decision_tree", "params": {"min_samples_leaf": 1000}}
    fields = {"candidates": [stump, linear], "metric": "precision", "threshold": {"value": 1}}

    result = trained(customers(), **CHURN, **fields)

    best = result.scores.leaderboard[0]
    assert (best.candidate["algorithm"], best.metric) == ("linear", "log_loss")
    assert "parameter_unused" in codes(result)


def test_candidates_inherit_what_they_leave_out():
    candidates = [{}, {"params": {"max_depth": 2}, "resampler": None}, TREE]
    plan = planned(customers(), candidates=candidates, resampler="smote", **CHURN, **SMALL_FOREST)
    assert [
        (each.candidate.algorithm, each.candidate.params, each.resampler is not None)
        for each in plan.pipelines
    ] == [
        ("random_forest", {"n_estimators": 5}, True),
        ("random_forest", {"n_estimators": 5, "max_depth": 2}, False),
        ("decision_tree", {}, True),
    ]


def test_a_space_reaches_into_members_and_the_resampler():
    space = {
        "estimator.max_depth": [1, 2],
        "resampler.k_neighbors": [3],
        "resampler": ["smote", "borderline_smote"],
    }
    fields = {"algorithm": "bagging", "params": {"estimator": TREE}, "search": {"space": space}}
    assert {
        (each.learner.estimator.max_depth, type(each.resampler), each.resampler.k_neighbors)
        for each in planned(customers(), **CHURN, **fields).pipelines
    } == {(depth, kind, 3) for depth in (1, 2) for kind in (SMOTE, BorderlineSMOTE)}


@pytest.mark.parametrize(("method", "trials"), [("grid", None), ("random", 12), ("halving", None)])
def test_search_finds_a_tree_of_the_right_size(method, trials):
    space = {"max_depth": [1, 2, 4, 6, 12, None], "min_samples_leaf": [1, 10, 300]}
    search = {"method": method, "space": space, "trials": trials}
    fields = CHURN | TREE | {"target": "spend", "validation": {"method": "holdout"}}
    result = trained(customers(1200), search=search, **fields)
    board = result.scores.leaderboard
    assert len({json.dumps(row.candidate) for row in board}) == (trials or 18)
    assert result.model.request["params"].items() >= board[0].candidate["params"].items()
    default = build_report(trained(customers(1200), **fields).scores)
    assert build_report(result.scores).metrics["rmse"] < 0.9 * default.metrics["rmse"]
    if method == "halving":
        assert [row.verdict for row in board[2:]] == ["eliminated"] * 16
        assert [row.rows for row in board] == [960] * 2 + [320] * 4 + [107] * 12


def test_choosing_among_many_does_not_inflate_the_report():
    reported, selected = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        columns = {f"x{at}": rng.normal(size=120) for at in range(25)}
        columns["y"] = np.arange(120) < 40
        search = {"space": {"random_state": list(range(30))}}
        fields = {"params": {"max_features": 2}, "validation": {"method": "kfold", "folds": 3}}
        scores = trained(columns, target="y", search=search, seed=seed, **TREE, **fields).scores
        reported.append(build_report(scores).metrics["roc_auc"])
        selected.append(scores.leaderboard[0].score)
    assert np.mean(reported) == pytest.approx(0.5, abs=0.04)
    assert np.mean(selected) > 0.55


def test_a_spent_time_limit_skips_candidates_and_still_gives_a_model(monkeypatch):
    monkeypatch.setattr("woodlot.training.run.MIN_SECONDS", 1e6)  # Kernels may have to load.
    search = {"space": {"max_depth": [2, 3, 4]}}
    result = trained(customers(), search=search, time_limit=1e-9, **CHURN, **TREE)
    assert [row.verdict for row in result.scores.leaderboard] == ["best", "skipped", "skipped"]
    assert "time_limit_reached" in codes(result)
    assert len(result.scores.row) == 300


def test_what_won_in_the_folds_is_tried_first_for_the_served_model():
    plan = planned(customers(), search={"space": {"max_depth": [1, 2, 3]}}, **CHURN, **TREE)
    spent = FitContext(deadline=0)
    served = fit_model(plan, plan.data, spent, earlier=[EarlierFit(plan.pipelines[2], None)])
    assert served.pipeline.candidate.params == {"max_depth": 3}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"candidates": [TREE, {"algorithm": "tree"}]}, r"candidates\[1\]: there is no algorithm"),
        ({"candidates": [TREE | {"params": {"max_features": 9}}]}, "max_features"),
        ({"search": {"space": {"max_depth": [1]}}}, "takes no 'params'"),
        (TREE | {"search": {"space": {"max_dept": [1]}}}, "did you mean 'max_depth'"),
        (
            TREE
            | {
                "search": {
                    "method": "random",
                    "trials": 1,
                    "space": {"max_depth": [*range(1, 50), -1]},
                }
            },
            "not -1",
        ),
        (TREE | {"search": {"space": {"max_depth": [*range(1, 300)]}}}, "299 combinations"),
        (TREE | {"search": {"space": {"resampler.k_neighbors": [1]}}}, "does not give"),
        (
            TREE | {"search": {"space": {"resampler": [3]}}},
            "3 is not a valid value for 'resampler'",
        ),
        ({"metric": "rmse"}, "not a metric for a binary target.*roc_auc"),
        ({"target": "spend", "calibration": "sigmoid"}, "'calibration' applies to classes"),
    ],
)
def test_invalid_requests_are_rejected(fields, message):
    assert_rejected(customers(), message, **CHURN | fields)
