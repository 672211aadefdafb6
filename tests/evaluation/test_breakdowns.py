from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tests.evaluation.simulation import sample
from woodlot.evaluation import (
    FoldRecord,
    HeldOutScores,
    LeaderboardRow,
    Slice,
    ThresholdChoice,
    build_report,
)


@pytest.fixture
def scores():
    drawn = sample(np.random.default_rng(0), 400, shift=-1, weighted=True, group_size=2)
    shops = pa.chunked_array([["a"] * 250 + ["b"] * 148 + ["c", None]])
    return replace(
        drawn,
        fold=drawn.row % 2,
        slices={"shop": Slice.of(shops)},
        folds=[FoldRecord(repeat=0, fold=n, baseline=[0.7 - n / 10, 0.3 + n / 10]) for n in (0, 1)],
        leaderboard=[LeaderboardRow(candidate={}, metric="f1", seconds=1, verdict="best")],
    )


def test_everything_survives_storage(scores):
    assert build_report(HeldOutScores.from_bytes(scores.to_bytes())) == build_report(scores)


def test_folds_and_subgroups_follow_a_what_if(scores):
    report = build_report(scores, threshold=0.6)
    shops = report.slices["shop"]
    for part, rows in [(report.per_fold[1], slice(1, None, 2)), (shops[1], slice(250, 398))]:
        actual, score, weight = scores.actual[rows], scores.scores[rows], scores.weight[rows]
        assert part.rows == len(actual)
        expected = roc_auc_score(actual, score, sample_weight=weight)
        assert part.metrics["roc_auc"] == pytest.approx(expected)
        assert part.metrics["recall"] == pytest.approx(np.average(score >= 0.6, 0, weight * actual))
    assert [(each.label, each.small) for each in shops] == [
        *[("a", False), ("b", False), ("c", True), (None, True)]
    ]
    assert shops[2].metrics["roc_auc"] is shops[2].intervals["accuracy"] is None


def test_the_baseline_knows_only_its_training_rows(scores):
    metrics = build_report(scores).baseline.metrics
    expected = log_loss(scores.actual, 0.3 + scores.fold / 10, sample_weight=scores.weight)
    assert (metrics["log_loss"], metrics["roc_auc"]) == pytest.approx((expected, 0.5))
    assert metrics["recall"] == 0
    assert build_report(scores, threshold=0.2).baseline.metrics["recall"] == 1


def test_the_threshold_table_agrees_with_what_ifs(scores):
    table = build_report(scores).threshold_table
    for point in [*table.rows[::7], *table.best.values()]:
        what_if = build_report(scores, threshold=point.threshold)
        assert point.metrics["f_beta"] == pytest.approx(what_if.metrics["f_beta"])
        assert point.fp == pytest.approx(what_if.confusion_matrix.counts[0][1])
    for name, point in table.best.items():
        assert point.metrics[name] >= max(row.metrics[name] for row in table.rows)


def test_decision_curves_follow_their_definitions(scores):
    report = build_report(replace(scores, weight=np.ones(400)))
    found = scores.actual[np.argsort(-scores.scores)[:40]]
    at = report.gains.share.index(0.1)
    assert report.gains.lift[at] == pytest.approx(found.mean() / scores.actual.mean())
    benefit = np.mean((scores.scores >= 0.2) * np.where(scores.actual, 1, -1 / 4))
    at = report.net_benefit.thresholds.index(0.2)
    assert report.net_benefit.model[at] == pytest.approx(benefit)


def test_reliability_shows_overstated_probabilities():
    honest = sample(np.random.default_rng(0), 20_000)
    assert build_report(honest).reliability.expected_calibration_error < 0.02
    curve = build_report(replace(honest, scores=np.sqrt(honest.scores))).reliability
    assert curve.expected_calibration_error == pytest.approx(curve.mean_predicted - 0.5, abs=0.01)
    assert np.all(np.greater(curve.predicted, curve.observed))


def test_residuals_show_a_bias():
    scores = sample(np.random.default_rng(0), 5000, "regression")
    found = build_report(replace(scores, predicted=scores.predicted - 3), points=9).residuals
    centres = [found.mean, found.percentiles["50"], *found.by_prediction["mean"]]
    assert centres == pytest.approx([3] * 12, abs=0.15)
    assert (sum(found.histogram["weight"]), len(found.sample["row"])) == (5000, 9)


@pytest.mark.parametrize(
    ("values", "first", "last", "sizes"),
    [
        ([*range(100)], "0 to 19", "80 to 99", [20] * 5),
        ([date(2024, 1, n) for n in range(1, 16)], "2024-01-01 to 2024-01-03", None, [3] * 5),
        ([True, False, True], False, True, [1, 2]),
        ([f"s{n:02}" for n in range(25)] + ["s24"], "s00", "5 others", [1] * 19 + [2, 5]),
        (pa.nulls(2, pa.float64()), None, None, [2]),
    ],
)
def test_subgroups_are_few(values, first, last, sizes):
    column = Slice.of(pa.chunked_array([values]))
    codes, counts = np.unique(column.indices, return_counts=True)
    assert column.subgroups[codes[0]]["label"] == first
    assert last is None or column.subgroups[codes[-1]]["label"] == last
    assert counts.tolist() == sizes


def test_a_stored_goal_is_not_held_to_the_rules_of_a_request(scores):
    goal = {"method": "min_recall", "value": 0.0, "margin": 0.1}
    stored = replace(scores, threshold_choice=ThresholdChoice(goal=goal, met=True)).to_bytes()
    report = build_report(HeldOutScores.from_bytes(stored))
    assert report.threshold_choice.goal == goal
    assert report.threshold_table.best["min_recall"].goal == {"method": "min_recall", "value": 0}
