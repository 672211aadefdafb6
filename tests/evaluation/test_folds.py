"""Rankings within folds of groups or periods."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.evaluation.simulation import sample
from woodlot.evaluation import ValidationSummary, build_report, paired_difference


def in_periods(scores, fold):
    validation = ValidationSummary(method="time", rows=len(fold))
    return replace(scores, fold=fold, validation=validation)


@pytest.mark.parametrize(
    ("name", "oracle"), [("roc_auc", roc_auc_score), ("average_precision", average_precision_score)]
)
def test_each_fold_with_both_classes_counts_by_its_weight(name, oracle):
    drawn = sample(np.random.default_rng(0), 600, weighted=True)
    fold = np.digitize(drawn.row, [100, 250, 550])
    scores = in_periods(replace(drawn, actual=drawn.actual * (fold < 3)), fold)
    parts = [scores.take(np.flatnonzero(fold == number)) for number in range(3)]
    expected = np.average(
        [oracle(part.actual, part.scores, sample_weight=part.weight) for part in parts],
        weights=[part.weight.sum() for part in parts],
    )
    assert build_report(scores).within_folds.metrics[name] == pytest.approx(expected)


def test_stratified_folds_and_single_splits_have_no_such_part():
    drawn = sample(np.random.default_rng(0), 200)
    assert build_report(replace(drawn, fold=drawn.row % 4)).within_folds is None
    assert build_report(in_periods(drawn, drawn.fold)).within_folds is None


def test_the_interval_holds_the_truth():
    rng = np.random.default_rng(0)
    population = sample(rng, 200_000)
    truth, held = roc_auc_score(population.actual, population.scores), []
    for _ in range(200):
        scores = in_periods(sample(rng, 400), np.arange(400) // 100)
        low, high = build_report(scores, points=2).within_folds.intervals["roc_auc"]
        held.append(low <= truth <= high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.04)


def test_a_comparison_gives_no_credit_for_telling_folds_apart():
    rng = np.random.default_rng(0)
    fold = np.arange(2000) // 1000
    actual = (rng.random(2000) < 0.1 + 0.6 * fold).astype(int)
    blind = in_periods(replace(sample(rng, 2000), actual=actual), fold)
    following = replace(blind, scores=(blind.scores + fold) / 2)
    assert build_report(following).metrics["roc_auc"] > 0.75
    assert paired_difference(following, blind, "roc_auc")[0] == pytest.approx(0)
