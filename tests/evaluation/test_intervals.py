from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.evaluation.simulation import CASES, TASKS, coverage_with_training, coverages, sample
from woodlot.evaluation import build_report, metric_value, paired_difference, rankable_metrics
from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.metrics import METRICS, compute_intervals, compute_values


@pytest.mark.parametrize("case", CASES)
def test_intervals_hold_the_truth_about_95_times_in_100(case):
    # A proportion of 150 trials has a standard error of 1.8 points.
    found = list(coverages(CASES[case], trials=150, population=100_000).values())
    assert min(found) >= 0.88
    assert 0.92 <= np.mean(found) <= 0.98


def test_with_time_folds_the_interval_of_models_trained_on_noise_holds_one_half():
    assert coverage_with_training("time", distance=0, trials=300) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("folds", [1, 2])
@pytest.mark.parametrize("kind", [*TASKS, "poisson", "quantile", "huber"])
def test_influence_is_the_derivative_with_respect_to_each_weight(kind, folds):
    task, objective = (kind, None) if kind in TASKS else ("regression", kind)
    options = {"weighted": True, "folds": folds, "drift": 1, "objective": objective}
    scores = sample(np.random.default_rng(0), 80, task, **options)
    if task == "binary":
        scores = replace(scores, scores=scores.scores.round(1).clip(0.1, 0.9))
    push = np.random.default_rng(1).normal(size=80)
    up, down = (
        compute_values(EvaluationSet.of(replace(scores, weight=scores.weight * (1 + step * push))))
        for step in (1e-6, -1e-6)
    )
    for name in up if objective else up.keys() & rankable_metrics(task):
        data = EvaluationSet.of(scores)
        slope = METRICS[name].formula_for(data).estimate(data).influence @ push
        assert slope == pytest.approx((up[name] - down[name]) / 2e-6, abs=1e-7), name


def test_a_perfect_model_on_few_positives_is_not_certain():
    scores = sample(np.random.default_rng(0), 100)
    actual = (np.arange(100) < 5).astype(int)
    found = build_report(replace(scores, actual=actual, predicted=actual, scores=actual * 0.9))
    assert found.intervals["recall"] == pytest.approx(binomtest(5, 5).proportion_ci(0.95, "wilson"))
    for name in ("roc_auc", "average_precision", "f1", "mcc", "g_mean", "balanced_accuracy"):
        low, high = found.intervals[name]
        assert 0.3 < low < 0.9 < high == pytest.approx(1), name


@pytest.mark.parametrize("task", TASKS)
def test_repeats_and_the_scale_of_weights_add_no_certainty(task):
    once, often = (sample(np.random.default_rng(0), 500, task, repeats=n) for n in (1, 5))
    expected = compute_intervals(EvaluationSet.of(once))
    for scores in (often, replace(once, weight=once.weight * 1e90)):
        for name, ends in compute_intervals(EvaluationSet.of(scores)).items():
            assert ends == pytest.approx(expected[name], abs=2e-3), name


@pytest.mark.parametrize("task", TASKS)
def test_one_group_gives_no_intervals(task):
    scores = sample(np.random.default_rng(0), 50, task, group_size=50)
    assert set(build_report(scores).intervals.values()) == {None}


def test_a_paired_difference_covers_zero_for_equally_good_models():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        scores = sample(rng, 300, group_size=10)
        one, other = (replace(scores, scores=scores.scores * rng.random(300)) for _ in "12")
        difference, low, high = paired_difference(one, other, "roc_auc")
        assert difference == metric_value(one, "roc_auc") - metric_value(other, "roc_auc")
        covered.append(low <= 0 <= high)
    assert 0.92 <= np.mean(covered) <= 0.99
    assert paired_difference(one, one, "f1") == (0, 0, 0)
