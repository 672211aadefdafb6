"""With folds of groups or periods, differences between the folds do not count as skill."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from tests.evaluation.simulation import TASKS, sample
from woodlot.evaluation import (
    FoldRecord,
    HeldOutScores,
    Slice,
    ValidationSummary,
    build_report,
    comparable_values,
    metric_value,
    paired_difference,
    rankable_metrics,
)

OF_SCORES = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
}
OF_LABELS = {"balanced_accuracy": metrics.balanced_accuracy_score, "mcc": metrics.matthews_corrcoef}
CHANCE = {"roc_auc": 0.5, "gini": 0, "balanced_accuracy": 0.5, "mcc": 0}


def in_folds(scores, fold, method="time"):
    validation = ValidationSummary(method=method, rows=len(fold))
    return replace(scores, fold=fold, validation=validation)


def drifting_noise(rng, rates, rows=1000):
    """The scores follow each fold's rate, and say nothing about its rows."""
    fold = np.repeat(np.arange(len(rates)), rows)
    rate = np.array(rates)[fold]
    scores = rate * rng.uniform(0.7, 1.3, len(fold))
    actual = (rng.random(len(fold)) < rate).astype(int)
    drawn = replace(sample(rng, len(fold)), actual=actual, scores=scores)
    return in_folds(drawn, fold).decided_at(float(np.median(scores)))


def uneven_folds(task="binary"):
    """Weights, tied scores, and a last fold that holds only class 0."""
    drawn = sample(np.random.default_rng(0), 600, task, weighted=True)
    fold = np.digitize(drawn.row, [100, 250, 550])
    changed = replace(drawn, actual=drawn.actual * (fold < 3), scores=drawn.scores.round(1))
    return in_folds(changed, fold)


def fold_mean(oracle, scores, actual, outputs):
    folds = [scores.fold == number for number in np.unique(scores.fold)]
    folds = [rows for rows in folds if len(set(actual[rows])) > 1]
    return np.average(
        [oracle(actual[rows], outputs[rows], sample_weight=scores.weight[rows]) for rows in folds],
        weights=[scores.weight[rows].sum() for rows in folds],
    )


@pytest.mark.parametrize("method", ["time", "group"])
def test_a_drifting_rate_is_no_skill_in_any_part_of_the_report(method):
    scores = drifting_noise(np.random.default_rng(0), [0.05, 0.15, 0.4, 0.7], rows=3000)
    halves = {"half": Slice.of(pa.chunked_array([scores.row % 2]))}
    scores = replace(in_folds(scores, scores.fold, method), slices=halves)
    assert metrics.roc_auc_score(scores.actual, scores.scores) > 0.75
    report = build_report(scores)
    for part in (report, build_report(scores, threshold=0.4), *report.slices["half"]):
        assert {name: part.metrics[name] for name in CHANCE} == pytest.approx(CHANCE, abs=0.05)
        assert part.metrics["g_mean"] < 0.5
        precision = report.baseline.metrics["average_precision"]
        assert part.metrics["average_precision"] == pytest.approx(precision, abs=0.02)
    assert report.roc.tpr == pytest.approx(report.roc.fpr, abs=0.05)
    assert report.gains.gain == pytest.approx(report.gains.share, abs=0.05)
    curve = report.precision_recall
    late = np.array(curve.precision)[np.array(curve.recall) > 0.2]
    assert late == pytest.approx(precision, abs=0.03)
    points = [*report.threshold_table.rows, *report.threshold_table.best.values()]
    assert max(point.metrics[name] for point in points for name in ("mcc", "youden")) < 0.05


def test_skill_is_the_mean_of_the_folds_with_both_classes_and_the_rest_is_pooled():
    scores = uneven_folds()
    report, pooled = build_report(scores), build_report(in_folds(scores, scores.fold, "kfold"))
    for oracles, outputs in ((OF_SCORES, scores.scores), (OF_LABELS, scores.predicted)):
        for name, oracle in oracles.items():
            expected = fold_mean(oracle, scores, scores.actual, outputs)
            assert report.metrics[name] == pytest.approx(expected), name
    within = report.within_folds.metrics
    assert within.keys() == {*OF_SCORES, *OF_LABELS, "gini", "g_mean"}
    assert report.metrics == pooled.metrics | within
    assert report.intervals == pooled.intervals | report.within_folds.intervals
    assert report.confusion_matrix == pooled.confusion_matrix


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_each_class_is_averaged_over_the_folds_that_hold_it():
    scores = uneven_folds("multiclass")
    scores = replace(scores, actual=np.where(scores.fold == 0, scores.actual % 3, scores.actual))
    report = build_report(scores)
    for name, oracle in OF_SCORES.items():
        by_class = [
            fold_mean(oracle, scores, scores.actual == index, scores.scores[:, index])
            for index in range(4)
        ]
        assert [each.metrics[name] for each in report.per_class] == pytest.approx(by_class)
        assert report.metrics[name] == pytest.approx(np.mean(by_class))
    for name, oracle in OF_LABELS.items():
        expected = fold_mean(oracle, scores, scores.actual, scores.predicted)
        assert report.metrics[name] == pytest.approx(expected)
        of_last = fold_mean(oracle, scores, scores.actual == 3, scores.predicted == 3)
        assert report.per_class[3].metrics[name] == pytest.approx(of_last)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_curves_enclose_the_headlines_areas(task):
    report = build_report(uneven_folds(task), points=5000)
    for part in report.per_class or [report]:
        roc, curve = part.roc, part.precision_recall
        assert metrics.auc(roc.fpr, roc.tpr) == pytest.approx(part.metrics["roc_auc"])
        area = np.diff(curve.recall, prepend=0) @ curve.precision
        assert area == pytest.approx(part.metrics["average_precision"])
        assert (roc.fpr[0], roc.tpr[0], roc.thresholds[0]) == (0, 0, None)
        assert (roc.fpr[-1], roc.tpr[-1]) == (1, 1)
        for thresholds in (roc.thresholds[1:], curve.thresholds):
            assert thresholds == sorted(thresholds, reverse=True)


def test_equal_folds_have_the_curves_and_thresholds_of_one():
    once = sample(np.random.default_rng(0), 150)
    twice = replace(once.take(np.tile(once.row, 2)), row=np.arange(300))
    roc = build_report(in_folds(twice, twice.row // 150)).roc
    fpr, tpr, thresholds = metrics.roc_curve(once.actual, once.scores, drop_intermediate=False)
    expected = dict(zip(thresholds, zip(fpr, tpr, strict=True), strict=True))
    for threshold, *point in zip(roc.thresholds[1:], roc.fpr[1:], roc.tpr[1:], strict=True):
        assert point == pytest.approx(expected[threshold])
    assert metrics.auc(roc.fpr, roc.tpr) == pytest.approx(metrics.auc(fpr, tpr))


def test_the_threshold_table_agrees_with_a_what_if():
    scores = uneven_folds()
    for point in build_report(scores).threshold_table.rows[::4]:
        what_if = build_report(scores, threshold=point.threshold).metrics
        assert point.metrics["mcc"] == pytest.approx(what_if["mcc"])
        assert point.metrics["youden"] == pytest.approx(2 * what_if["balanced_accuracy"] - 1)


def test_r2_gives_no_credit_for_following_the_folds_means():
    scores = sample(np.random.default_rng(0), 2000, "regression", weighted=True, folds=4, drift=5)
    folds = [scores.fold == number for number in range(4)]
    means = np.array([np.average(scores.actual[at], weights=scores.weight[at]) for at in folds])
    following = replace(scores, predicted=means[scores.fold])
    assert metrics.r2_score(following.actual, following.predicted) > 0.8
    assert build_report(following).metrics["r2"] == pytest.approx(0, abs=1e-12)

    centred = (values - following.predicted for values in (scores.actual, scores.predicted))
    expected = metrics.r2_score(*centred, sample_weight=scores.weight)
    assert build_report(scores).metrics["r2"] == pytest.approx(expected)


def test_a_baseline_that_follows_the_rate_is_at_chance():
    rates = [0.1, 0.3, 0.6, 0.7]
    records = [
        FoldRecord(repeat=0, fold=at, baseline=[1 - rate, rate]) for at, rate in enumerate(rates)
    ]
    scores = replace(drifting_noise(np.random.default_rng(0), rates), folds=records)
    found = build_report(scores).baseline.metrics
    assert {name: found[name] for name in CHANCE} == pytest.approx(CHANCE)
    assert found["average_precision"] == pytest.approx(scores.actual.mean())


def test_with_rare_positives_the_intervals_of_noise_hold_the_baseline():
    rng, held = np.random.default_rng(0), []
    names = ("roc_auc", "average_precision")
    for _ in range(100):
        report = build_report(drifting_noise(rng, [0.002, 0.005, 0.01, 0.02, 0.05], 300), points=2)
        ends, chance = report.intervals, report.baseline.metrics
        held.append([ends[name][0] <= chance[name] <= ends[name][1] for name in names])
    assert np.mean(held, axis=0).min() >= 0.9


def test_a_perfect_model_is_perfect_but_not_certain():
    scores = drifting_noise(np.random.default_rng(0), [0.0, 0.02, 0.05, 0.1], rows=50)
    report = build_report(replace(scores, scores=scores.actual * 0.9, predicted=scores.actual))
    for name, (low, high) in report.within_folds.intervals.items():
        assert 0 < low < 0.95 < report.metrics[name] == pytest.approx(1) == high, name


def test_periods_of_one_class_each_measure_no_skill():
    report = build_report(drifting_noise(np.random.default_rng(0), [0.0, 0.0, 1.0], rows=50))
    assert {report.metrics[name] for name in CHANCE} == {None}
    assert report.roc.fpr == report.precision_recall.recall == report.gains.gain == []
    assert report.metrics["recall"] == 1


def test_groups_that_are_held_out_singly_with_one_label_each_are_pooled():
    drawn = sample(np.random.default_rng(0), 40)
    scores = in_folds(drawn.take(np.repeat(drawn.row, 3)), np.repeat(drawn.row, 3), "group")
    expected = metrics.roc_auc_score(drawn.actual, drawn.scores)
    assert build_report(scores).metrics["roc_auc"] == pytest.approx(expected)


def test_stratified_folds_and_single_splits_are_pooled():
    drawn = sample(np.random.default_rng(0), 200)
    for scores in (in_folds(drawn, drawn.row % 4, "kfold"), in_folds(drawn, drawn.fold)):
        report = build_report(scores)
        assert report.within_folds is None
        assert report.metrics == build_report(drawn).metrics


@pytest.mark.parametrize("task", TASKS)
def test_the_leaderboard_and_stored_scores_give_the_reports_metrics(task):
    scores = sample(np.random.default_rng(0), 300, task, folds=3, drift=1)
    expected = build_report(scores).metrics
    stored = HeldOutScores.from_bytes(scores.to_bytes())
    assert comparable_values(stored) == pytest.approx(expected, rel=1e-12)
    for name in expected.keys() & rankable_metrics(task):
        assert metric_value(scores, name) == pytest.approx(expected[name])


def test_a_comparison_gives_no_credit_for_telling_folds_apart():
    following = drifting_noise(np.random.default_rng(0), [0.1, 0.7])
    blind = replace(following, scores=following.scores / np.array([0.2, 1.4])[following.fold])
    assert paired_difference(following, blind, "roc_auc") == pytest.approx((0, 0, 0))
