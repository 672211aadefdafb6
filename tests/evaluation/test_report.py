import dataclasses
import itertools
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.evaluation.oracle import assert_report_matches_scikit_learn
from tests.evaluation.simulation import TASKS, sample
from woodlot.base.errors import InputError
from woodlot.evaluation import (
    HeldOutScores,
    Slice,
    ValidationSummary,
    build_report,
    paired_difference,
    rankable_metrics,
)
from woodlot.evaluation import scores as scores_module


def held_out(task, actual, predicted, weights=None, **fields):
    count = len(actual)
    return HeldOutScores(
        row=np.arange(count),
        repeat=np.zeros(count, dtype=int),
        fold=np.arange(count) % 2,
        weight=np.ones(count) if weights is None else weights,
        actual=np.asarray(actual),
        predicted=np.asarray(predicted),
        task=task,
        validation=ValidationSummary(method="kfold", folds=2, rows=count),
        **fields,
    )


def binary(actual, scores, weights=None, classes=(0, 1), positive=1):
    scores = np.asarray(scores, dtype=float)
    predicted = np.where(scores >= 0.5, positive, 1 - positive)
    settings = {"classes": list(classes), "positive_index": positive, "threshold": 0.5}
    return held_out("binary", actual, predicted, weights, scores=scores, **settings)


def random_scores(kind, weighted, count=600):
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=count) * (rng.random(count) > 0.1) if weighted else None
    if kind == "regression":
        actual = rng.normal(50, 10, count)
        return held_out(kind, actual, actual + rng.normal(size=count), weights)
    if kind == "multiclass":
        actual = rng.integers(4, size=count)
        probabilities = rng.integers(0, 6, (count, 4)) + 2.0 * np.eye(4)[actual]
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        never_the_last = probabilities[:, :3].argmax(axis=1)
        fields = {"scores": probabilities, "classes": [1, 2, 3, 7]}
        return held_out(kind, actual, never_the_last, weights, **fields)
    is_positive = rng.random(count) < 0.2
    # Clipping gives ties, and certain mistakes for the log loss to clip in turn.
    scores = np.clip(rng.normal(0.3 + 0.3 * is_positive, 0.35), 0, 1)
    if kind == "positive_first":
        return binary((~is_positive).astype(int), scores, weights, ("fraud", "ok"), positive=0)
    return binary(is_positive.astype(int), scores.round(1), weights, (False, True))


def as_json(scores, **options):
    text = build_report(scores, **options).model_dump_json(by_alias=True, exclude_unset=True)
    return json.loads(text)


KINDS = ["binary", "positive_first", "multiclass", "regression"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_metric_equals_scikit_learns(kind, weighted):
    scores = random_scores(kind, weighted)
    report = as_json(scores, beta=None if kind == "regression" else 2.0, points=50)
    assert_report_matches_scikit_learn(report, scores.to_table().to_pylist())


@pytest.mark.parametrize("kind", KINDS)
def test_stored_scores_give_the_same_rows_and_report(kind):
    scores = random_scores(kind, weighted=True)
    reloaded = HeldOutScores.from_bytes(scores.to_bytes())
    assert reloaded.to_table().equals(scores.to_table())
    assert as_json(reloaded) == as_json(scores)


def test_scores_from_a_newer_format_are_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scores_module, "_FORMAT_VERSION", 2)
        stored = binary([0, 1], [0.1, 0.9]).to_bytes()
    with pytest.raises(InputError, match="format version 2"):
        HeldOutScores.from_bytes(stored)


def test_tied_scores_make_one_point_in_any_order():
    actual, scores = np.array([1, 0, 1, 0, 0]), np.array([0.8, 0.8, 0.3, 0.3, 0.3])
    for order in map(list, itertools.permutations(range(5))):
        report = as_json(binary(actual[order], scores[order]))
        expected = {"fpr": [0, 1 / 3, 1], "tpr": [0, 1 / 2, 1], "thresholds": [None, 0.8, 0.3]}
        assert report["roc"] == expected
        assert report["metrics"]["roc_auc"] == pytest.approx(7 / 12)


def test_a_positive_class_that_sorts_first_is_ranked_the_right_way_up():
    report = as_json(binary([0, 0, 1], [0.9, 0.8, 0.1], classes=("fraud", "ok"), positive=0))
    assert (report["positive_class"], report["metrics"]["roc_auc"]) == ("fraud", 1)
    assert json.dumps(report["confusion_matrix"]["counts"]) == "[[2, 0], [0, 1]]"


def test_f_beta_is_zero_without_true_positives_and_null_only_without_a_denominator():
    assert as_json(binary([0, 0], [0.9, 0.1]))["metrics"]["f_beta"] == 0
    assert as_json(binary([1, 0], [0.1, 0.1]))["metrics"]["f_beta"] == 0
    assert as_json(binary([0, 0], [0.1, 0.1]))["metrics"]["f_beta"] is None


def test_one_class_alone_has_no_curves_or_areas():
    report = as_json(binary([0, 0], [0.1, 0.2]))
    undefined = {name for name, value in report["metrics"].items() if value is None}
    assert undefined >= {"roc_auc", "gini", "average_precision", "recall", "precision", "g_mean"}
    assert report["roc"]["fpr"] == report["precision_recall"]["recall"] == []


def test_a_class_with_no_held_out_rows_stays_out_of_the_averages():
    fields = {"scores": np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]]), "classes": ["a", "b", "c"]}
    report = as_json(held_out("multiclass", [0, 1], [0, 1], **fields))
    assert report["metrics"]["f1"] == report["metrics"]["roc_auc"] == 1
    assert report["per_class"][2]["metrics"]["roc_auc"] is None


def test_undefined_regression_metrics_are_null():
    assert as_json(held_out("regression", [0.1] * 3, [0.0, 0.1, 0.2]))["metrics"]["r2"] is None
    overflowing = build_report(held_out("regression", [1e200, -1e200], [0.0, 0.0])).metrics
    assert [overflowing[name] for name in ("rmse", "mse", "mae", "r2")] == [None, None, 1e200, None]


def test_a_what_if_threshold_counts_an_equal_score_as_positive():
    report = as_json(binary([1, 0, 0], [0.8, 0.79, 0.1]), threshold=0.8)
    assert report["confusion_matrix"]["counts"] == [[2, 0], [0, 1]]
    assert (report["threshold"], report["served_threshold"]) == (0.8, 0.5)


def test_counts_come_from_the_stored_decisions():
    scores = dataclasses.replace(binary([1, 0], [0.4, 0.6]), predicted=np.array([1, 0]))
    assert as_json(scores)["metrics"]["accuracy"] == 1


def test_beta_changes_nothing_but_f_beta():
    scores = random_scores("binary", weighted=False)
    plain, recall_heavy = as_json(scores), as_json(scores, beta=1e200)
    for part in ("metrics", "intervals"):
        assert recall_heavy[part]["f_beta"] == plain[part]["recall"]
        assert plain[part]["f_beta"] == plain[part]["f1"]
    assert without_beta(recall_heavy) == without_beta(plain)


def without_beta(report):
    def drop(pairs):
        return {name: value for name, value in pairs if name not in ("beta", "f_beta")}

    return json.loads(json.dumps(report), object_pairs_hook=drop)


@pytest.mark.parametrize("points", [2, 3, 40])
def test_thinning_keeps_the_ends_and_the_exact_areas(points):
    scores = random_scores("positive_first", weighted=False, count=5000)
    thin, full = as_json(scores, points=points), as_json(scores, points=10_000)
    assert thin["metrics"] == full["metrics"]
    for curve in ("roc", "precision_recall"):
        for name, values in thin[curve].items():
            assert points / 2 < len(values) <= points
            assert (values[0], values[-1]) == (full[curve][name][0], full[curve][name][-1])


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        ("binary", "beta", 0),
        ("binary", "beta", float("nan")),
        ("binary", "threshold", 1.5),
        ("binary", "points", 1),
        ("multiclass", "threshold", 0.5),
        ("regression", "beta", 2),
    ],
)
def test_an_option_that_cannot_apply_is_refused(kind, option, value):
    with pytest.raises(InputError, match=option):
        build_report(random_scores(kind, weighted=False), **{option: value})


def awkward(rng, task):
    """A few rows, perhaps with tied or certain scores, one class, or weights far apart."""
    rows = int(rng.choice([1, 2, 3, 8, 30]))
    scores = sample(rng, rows, task, group_size=rng.choice([1, 1, 4]), repeats=rng.choice([1, 2]))
    count = len(scores.row)
    changes = {
        "weight": rng.choice([1e-100, 1e-9, 1, 1e100], count),
        "predicted": rng.choice([scores.actual, np.zeros_like(scores.actual)]),
        "actual": np.ones_like(scores.actual),
        "fold": scores.row % 3,
        "slices": {"s": Slice.of(pa.chunked_array([scores.row % 2]))},
    }
    if task != "regression":
        certain = np.eye(4)[scores.predicted] if task == "multiclass" else scores.scores.round()
        changes["scores"] = certain
    scores.validation.method = rng.choice(["kfold", "group", "time"]).item()
    return replace(scores, **{name: new for name, new in changes.items() if rng.random() < 0.4})


@pytest.mark.parametrize("task", TASKS)
def test_any_sample_gives_strict_json_and_intervals_around_their_metrics(task):
    rng = np.random.default_rng(0)
    for _ in range(180):
        scores = awkward(rng, task)
        report = build_report(scores)
        json.dumps(report.model_dump(), allow_nan=False)
        assert report.intervals.keys() == report.metrics.keys()
        for name, ends in report.intervals.items():
            assert ends is None or ends[0] <= report.metrics[name] <= ends[1], name
        metric = rng.choice(rankable_metrics(task))
        assert paired_difference(scores, scores, metric) in (None, (0, 0, 0))
