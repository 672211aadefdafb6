"""The registry, and what a new formula gets from its base class."""

from dataclasses import replace

import numpy as np
import pytest

from tests.evaluation.simulation import sample
from woodlot.evaluation import DEFAULT_METRICS, METRICS, build_report, rankable_metrics
from woodlot.evaluation.confusion import FP, TN, BinaryRate
from woodlot.evaluation.formulas import EvaluationSet, Formula
from woodlot.evaluation.intervals import Estimate


class MeanError(Formula):
    def estimate(self, data):
        scores = data.held_out
        errors, fractions = scores.predicted - scores.actual, scores.weight / scores.weight.sum()
        return Estimate(errors @ fractions, fractions * (errors - errors @ fractions))


@pytest.mark.parametrize("task", DEFAULT_METRICS)
def test_the_default_metric_can_rank_its_task(task):
    assert DEFAULT_METRICS[task] in rankable_metrics(task)


def test_a_formula_with_only_an_estimate_gets_an_interval_and_a_mean_over_folds(monkeypatch):
    entry = replace(METRICS["mae"], name="bias", formula=MeanError(), within_folds=True)
    monkeypatch.setitem(METRICS, "bias", entry)
    scores = sample(np.random.default_rng(0), 400, "regression", folds=4)
    errors = scores.predicted - scores.actual
    margin = 1.96 * errors.std() / 20

    report = build_report(scores)

    assert report.within_folds.metrics["bias"] == pytest.approx(errors.mean())
    expected = (errors.mean() - margin, errors.mean() + margin)
    assert report.intervals["bias"] == pytest.approx(expected, abs=0.05 * margin)


def test_a_rate_is_reported_for_each_class_and_has_the_right_influence(monkeypatch):
    formula = BinaryRate(TN, FP)
    monkeypatch.setitem(METRICS, "trial", replace(METRICS["tnr"], name="trial", formula=formula))
    rng = np.random.default_rng(0)
    for part in build_report(sample(rng, 200, "multiclass")).per_class:
        assert part.metrics["trial"] == part.metrics["tnr"]

    scores, step = sample(rng, 200, weighted=True), 1e-6 * rng.normal(size=200)
    before = formula.estimate(EvaluationSet.of(scores))
    after = formula.value(EvaluationSet.of(replace(scores, weight=scores.weight * (1 + step))))
    assert after - before.value == pytest.approx(before.influence @ step, rel=1e-4)
