"""Headline figures that need a word of warning."""

import numpy as np
import pytest

from tests.training.tables import codes, customers, trained
from woodlot.evaluation import build_report

CHURN = {"target": "churn", "features": ["income", "plan"], "algorithm": "linear"}
PERIODS = {"method": "time", "folds": 4}


def test_a_drifting_rate_is_not_taken_for_skill():
    rng = np.random.default_rng(0)
    rate = np.repeat([0.03, 0.05, 0.15, 0.4, 0.7], 600)
    columns = {"noise": rng.normal(size=3000), "y": rng.random(3000) < rate}
    candidates = [{"algorithm": "linear"}, {"algorithm": "decision_tree"}]
    compared = trained(columns, target="y", validation=PERIODS, candidates=candidates)
    assert [row.score for row in compared.scores.leaderboard] == pytest.approx([0.5] * 2, abs=0.05)

    outcome = trained(columns, target="y", validation=PERIODS, algorithm="linear")
    report = build_report(outcome.scores)
    low, high = report.within_folds.intervals["roc_auc"]
    assert low < 0.5 < high < 0.7 < report.metrics["roc_auc"]
    assert "folds_differ" in codes(outcome)
    assert "folds_differ" not in codes(trained(customers(2000), validation=PERIODS, **CHURN))


def test_each_fold_shows_the_threshold_that_decided_it():
    outcome = trained(customers(), threshold={"method": "youden"}, **CHURN)
    scores = outcome.scores
    own = np.array([each.threshold for each in build_report(scores).per_fold])
    assert len(set(own)) == 5
    assert ((scores.scores >= own[scores.fold]) == (scores.predicted == 0)).all()
    assert {each.threshold for each in build_report(scores, threshold=0.3).per_fold} == {0.3}
    assert "threshold_unstable" not in codes(outcome)


def test_a_served_threshold_unlike_the_measured_ones_is_pointed_out():
    """The first period alone makes the model look perfect, so its threshold lets much through."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    blurred = x + rng.normal(0, 1.5, 1500) * (np.arange(1500) >= 750)
    goal = {"method": "min_precision", "value": 0.7}
    validation = {"method": "time", "test_size": 0.5, "refit": True}
    fields = {"algorithm": "linear", "threshold": goal, "validation": validation}
    outcome = trained({"x": x, "y": blurred > 0.8}, target="y", **fields)
    assert "threshold_unstable" in codes(outcome)


def test_folds_that_chose_differently_are_named_as_the_cause():
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    columns = {"x": x, "y": x + rng.normal(0, 1.5, 400) > 1.6}
    fields = {
        "algorithm": "linear",
        "metric": "log_loss",
        "validation": {"method": "kfold", "folds": 4},
    }
    outcome = trained(columns, target="y", candidates=[{}, {"resampler": "random_under"}], **fields)
    (message,) = [each.message for each in outcome.notices if each.code == "threshold_unstable"]
    assert "?threshold=0.5. The folds chose different candidates" in message


def test_a_goal_that_held_out_rows_clearly_miss_is_not_met():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = np.where(np.arange(1500) < 1200, x, rng.normal(size=1500)) > 0.5
    goal = {"method": "min_recall", "value": 0.9}
    fields = {"algorithm": "linear", "threshold": goal, "validation": {"method": "time"}}
    outcome = trained({"x": x, "y": y}, target="y", **fields)
    report = build_report(outcome.scores)
    assert not report.threshold_choice.met
    assert f"rows it is {report.metrics['recall']:.3g}" in report.threshold_choice.shortfall
    assert "threshold_not_met" in codes(outcome)


def test_a_class_that_is_never_held_out_is_named():
    columns = customers()
    columns["tier"] = np.where(np.arange(300) < 10, "trial", columns["tier"])
    outcome = trained(columns, validation={"method": "time"}, **CHURN | {"target": "tier"})
    (notice,) = [each for each in outcome.notices if each.code == "class_absent"]
    assert "'trial'" in notice.message
