"""Reports on counts, amounts, quantiles and prediction intervals."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from tests.evaluation.oracle import assert_report_matches_scikit_learn, lorenz_curve
from tests.evaluation.simulation import sample
from tests.evaluation.test_report import as_json
from woodlot.evaluation import FoldRecord, HeldOutScores, Slice, build_report, default_metric

OWN_METRICS = {
    "squared": "rmse",
    "absolute": "mae",
    "huber": "huber",
    "quantile": "pinball",
    "poisson": "deviance",
    "gamma": "deviance",
    "tweedie": "deviance",
}


def scores_of(objective, rows=600, **options):
    return sample(np.random.default_rng(0), rows, "regression", objective=objective, **options)


@pytest.mark.parametrize("has_exposure", [False, True])
@pytest.mark.parametrize("objective", OWN_METRICS)
def test_an_objective_has_its_own_metrics_which_equal_scikit_learns(objective, has_exposure):
    scores = scores_of(objective, weighted=True)
    scores = scores if has_exposure else replace(scores, exposure=None)
    report = as_json(HeldOutScores.from_bytes(scores.to_bytes()))

    assert_report_matches_scikit_learn(report, scores.to_table().to_pylist())
    assert report["headline"][0] == OWN_METRICS[objective]
    assert default_metric("regression", scores.objective) == OWN_METRICS[objective]
    for name, value in report["metrics"].items():
        assert report["intervals"][name][0] < value < report["intervals"][name][1]
        assert report["baseline"]["metrics"][name] is not None


def test_poisson_deviance_is_that_of_the_totals():
    scores = scores_of("poisson")
    expected = metrics.mean_poisson_deviance(scores.actual, scores.predicted)
    assert build_report(scores).metrics["deviance"] == pytest.approx(expected)


def test_the_baseline_predicts_each_folds_training_rate_and_ranks_nothing():
    scores = replace(scores_of("poisson"), fold=np.arange(600) % 2)
    records = [FoldRecord(repeat=0, fold=n, baseline=[1.0 + n], bounds=(0, 3 + n)) for n in (0, 1)]
    baseline = build_report(replace(scores, folds=records)).baseline.metrics

    predicted, upper = (1 + scores.fold) * scores.exposure, (3 + scores.fold) * scores.exposure
    expected = metrics.mean_poisson_deviance(scores.actual, predicted)
    assert baseline["deviance"] == pytest.approx(expected)
    assert baseline["coverage"] == pytest.approx(np.mean(scores.actual <= upper))
    assert baseline["gini"] == 0


@pytest.mark.parametrize("has_records", [False, True])
def test_a_quantiles_baseline_is_the_quantile_even_if_no_fold_recorded_one(has_records):
    scores = replace(scores_of("quantile"), exposure=None)
    if has_records:
        record = FoldRecord(repeat=0, fold=0, baseline=[scores.actual.mean()])
        scores = replace(scores, folds=[record])
    baseline = build_report(scores).baseline.metrics

    constant = np.full(600, np.quantile(scores.actual, 0.8))
    expected = metrics.mean_pinball_loss(scores.actual, constant, alpha=0.8)
    assert baseline["pinball"] == pytest.approx(expected)
    assert baseline["at_or_below"] == pytest.approx(0.8, abs=0.005)
    assert baseline["r2"] == pytest.approx(0)


def test_the_lorenz_curve_is_weighted_by_exposure_and_one_rate_is_one_step():
    scores = scores_of("poisson")
    curve = build_report(scores).lorenz
    expected = lorenz_curve(scores.actual, scores.predicted / scores.exposure, scores.exposure)
    np.testing.assert_allclose([curve.exposure, curve.actual], expected, atol=1e-12)

    flat = build_report(replace(scores, predicted=0.3 * scores.exposure))
    assert (flat.metrics["gini"], flat.lorenz.actual, len(flat.by_decile)) == (0, [0, 1], 1)


def test_differences_between_periods_are_not_skill():
    scores = scores_of("poisson", 3000, folds=3, drift=4)
    knows_the_period = np.exp(scores.fold - 1.0) * scores.exposure
    report = build_report(replace(scores, predicted=knows_the_period))
    assert report.metrics["gini"] == 0
    assert report.metrics["deviance_explained"] < 0

    report = build_report(scores, points=10_000)
    area = metrics.auc(report.lorenz.exposure, report.lorenz.actual)
    assert report.metrics["gini"] == pytest.approx(1 - 2 * area)


def test_deciles_hold_equal_exposure_and_thirds_equal_rows():
    scores = scores_of("gamma")
    scores = replace(scores, predicted=scores.predicted * np.linspace(0.9, 1.1, 600))
    report, rates = build_report(scores), scores.predicted / scores.exposure

    assert [each.label for each in report.by_decile] == [*range(1, 11)]
    for decile in report.by_decile:
        inside = (decile.min - 1e-9 < rates) & (rates < decile.max + 1e-9)
        actual, predicted, exposure = (
            column[inside].sum() for column in (scores.actual, scores.predicted, scores.exposure)
        )
        assert exposure == pytest.approx(scores.exposure.sum() / 10, abs=2)
        assert decile.mean_observed == pytest.approx(actual / exposure)
        assert decile.mean_predicted == pytest.approx(predicted / exposure)
        assert decile.metrics == {"actual_to_expected": pytest.approx(actual / predicted)}
    is_inside = (scores.lower <= scores.actual) & (scores.actual <= scores.upper)
    expected = is_inside[np.argsort(scores.predicted)].reshape(3, -1).mean(axis=1)
    assert [each.metrics["coverage"] for each in report.by_third] == pytest.approx(expected)


def test_a_binary_slice_has_its_predicted_observed_and_flagged_rates_at_any_threshold():
    scores = sample(np.random.default_rng(0), 200, weighted=True)
    sides = Slice.of(pa.chunked_array([["a", "b"] * 100]))
    first, _ = build_report(replace(scores, slices={"side": sides}), threshold=0.2).slices["side"]

    columns = np.array([scores.scores, scores.actual, scores.scores >= 0.2])[:, ::2]
    expected = np.average(columns, axis=1, weights=scores.weight[::2])
    assert [first.mean_predicted, first.mean_observed, first.flagged] == pytest.approx(expected)


def test_what_cannot_be_measured_is_null_or_left_out():
    scores = scores_of("poisson")
    no_claims = as_json(replace(scores, actual=np.zeros(600)))
    assert no_claims["metrics"]["gini"] is None
    assert no_claims["metrics"]["deviance_explained"] is None
    assert "lorenz" not in no_claims
    assert as_json(replace(scores, predicted=scores.predicted - 1))["metrics"]["deviance"] is None

    signed = as_json(sample(np.random.default_rng(0), 100, "regression"))
    assert signed["metrics"].keys() == {"rmse", "mse", "mae", "r2"}
