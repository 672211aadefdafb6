"""Prediction intervals, on generated rows whose true distribution is known."""

import contextlib
import dataclasses
import functools
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import woodlot
from tests.archives import damage_array, members_of, with_array
from tests.servers import settings_of
from tests.training.tables import codes, customers, planned, table_of, trained
from woodlot import InputError
from woodlot.base.context import FitContext
from woodlot.batch.evaluate import EvaluationRequest, evaluate_model, plan_evaluation
from woodlot.model import archive
from woodlot.training.conformal import with_intervals
from woodlot.training.evaluation_tables import LoadedEvaluationTable
from woodlot_service.backend import Backend
from woodlot_service.models.store import load_model
from woodlot_service.reports.store import get_report, load_scores
from woodlot_service.storage.migrate import migrate

RELEASE = Path(__file__).parents[1] / "released" / "0.1.0"
FOLDS = {"method": "kfold", "folds": 3}
# A handful of training rows spans only a part of the new rows' range.
BEYOND_TRAINING = pytest.mark.filterwarnings("ignore:.*far outside the range of training")


def noisy(size, seed=0):
    """The mean follows `x`. The errors are skewed, and five times larger where `z` is above 0.5."""
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, size))
    errors = np.where(z > 0.5, 5, 1) * (rng.exponential(size=size) - 1)
    return {"x": x, "z": z, "y": 10 * x - 5 + errors}


def counts(size, seed=0, rate=1.0):
    rng = np.random.default_rng(seed)
    x, years = rng.random(size), 10 ** rng.uniform(-1, 2, size)
    return {"x": x, "years": years, "y": rng.poisson(rate * (0.5 + x) * years)}


def fit(columns, **fields):
    defaults = {"algorithm": "linear", "validation": FOLDS, "task": "regression"}
    return trained(columns, target="y", **defaults | fields)


def bounds(result, columns, coverage=0.9):
    return woodlot.Model(result.model).predict_interval(pd.DataFrame(columns), coverage).T


def covered(result, columns, coverage=0.9):
    lower, upper = bounds(result, columns, coverage)
    return (lower <= columns["y"]) & (columns["y"] <= upper)


def reported_coverage(scores):
    return np.mean((scores.lower <= scores.actual) & (scores.actual <= scores.upper))


@functools.cache
def fitted():
    return fit(noisy(3000))


NEW = noisy(6000, seed=1)


@pytest.mark.parametrize("coverage", [0.2, 0.5, 0.9, 0.99])
def test_new_rows_are_covered_as_often_as_asked(coverage):
    error = np.sqrt(coverage * (1 - coverage) / 2000)

    assert covered(fitted(), NEW, coverage).mean() == pytest.approx(coverage, abs=3 * error)


def test_bounds_are_near_the_true_quantiles_of_quiet_and_of_noisy_rows():
    lower, upper = bounds(fitted(), NEW)
    spread = np.where(NEW["z"] > 0.5, 5, 1)
    for rows in (spread == 1, spread == 5):
        found = [np.mean(((each - 10 * NEW["x"] + 5) / spread)[rows]) for each in (lower, upper)]
        assert found == pytest.approx(stats.expon.ppf([0.05, 0.95]) - 1, abs=0.3)


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "decision_tree", "validation": {"method": "holdout", "test_size": 0.5}},
        {
            "algorithm": "random_forest",
            "params": {"n_estimators": 20},
            "validation": {"method": "oob"},
        },
        {"algorithm": "gradient_boosting", "params": {"loss": "quantile", "n_estimators": 20}},
        {"validation": FOLDS | {"repeats": 2}},
    ],
)
def test_any_models_intervals_are_nested_around_its_predictions(fields):
    result = fit(noisy(1200), **fields)
    predictions = woodlot.Model(result.model).predict(pd.DataFrame(NEW))
    lowers, uppers = np.stack([bounds(result, NEW, c) for c in (0.01, 0.5, 0.9, 0.995)], axis=1)

    assert (np.diff([*lowers[::-1], predictions, *uppers], axis=0) >= 0).all()
    assert covered(result, NEW).mean() == pytest.approx(0.9, abs=0.035)
    assert reported_coverage(result.scores) == pytest.approx(0.9, abs=0.035)


def test_bounds_follow_the_exposure_as_poisson_quantiles_do():
    result = fit(counts(3000), exposure="years")
    years = np.array([0.2, 20, 80, 10_000])
    lower, upper = bounds(result, {"x": np.full(4, 0.5), "years": years})

    assert lower[0] == 0
    assert upper - lower == pytest.approx(
        np.diff(stats.poisson.interval(0.9, years), axis=0)[0], rel=0.35
    )
    assert covered(result, counts(4000, seed=1)).mean() == pytest.approx(0.9, abs=0.03)


def test_rows_that_are_nearly_always_zero_leave_the_others_their_coverage():
    result, new = fit(counts(4000, rate=0.02), exposure="years"), counts(9000, seed=1, rate=0.02)

    floors = woodlot.Model(result.model).predict(pd.DataFrame(new)).clip(max=0)
    assert (bounds(result, new)[0] >= floors).all()
    assert covered(result, new)[new["years"] > 10].mean() > 0.87


def test_coverage_is_of_the_weighted_rows():
    rng = np.random.default_rng(0)
    is_heavy = rng.random(2000) < 0.5
    y, x = rng.normal(size=2000) * np.where(is_heavy, 1, 10), rng.random(2000)
    result = fit({"x": x, "y": y, "w": np.where(is_heavy, 1000, 1)}, weight="w")

    assert bounds(result, {"x": x}).mean(axis=1) == pytest.approx([-1.645, 1.645], abs=0.2)


def test_a_group_is_never_calibrated_on_its_own_errors():
    def sites(n_sites, seed):
        rng = np.random.default_rng(seed)
        site = np.arange(n_sites).repeat(20)
        errors = rng.normal(size=n_sites) * np.exp(rng.normal(size=n_sites))
        return {"site": site, "y": errors[site]} | {n: rng.random(n_sites)[site] for n in "abc"}

    by_site = {"method": "group", "column": "site"}
    results, new = [fit(sites(100, seed), validation=by_site) for seed in range(6)], sites(500, 6)

    assert np.mean([covered(result, new) for result in results]) > 0.85


def test_the_report_shows_that_growing_errors_escape_intervals_from_the_past():
    rng, day = np.random.default_rng(0), np.arange(2000)
    columns = {
        "day": day,
        "x": rng.random(2000),
        "y": rng.normal(size=2000) * (1 + 9 * (day > 1750)),
    }
    result = fit(columns, validation={"method": "time", "column": "day", "test_size": 0.5})

    assert reported_coverage(result.scores.take(np.arange(750, 1000))) < 0.3


@pytest.mark.parametrize("jump", [-5, 5])
def test_intervals_hold_whether_or_not_the_held_out_periods_shift_recurs(jump):
    rng, day = np.random.default_rng(0), np.arange(3000) // 10
    columns = {"day": day, "y": rng.normal(size=3000) + jump * (day >= 240)}
    validation = {"method": "time", "column": "day"}
    result = fit(columns, algorithm="decision_tree", params={"max_depth": 1}, validation=validation)

    for level in (jump, 2 * jump):
        later = {"day": np.full(3000, 300), "y": rng.normal(size=3000) + level}
        assert covered(result, later).mean() > 0.88


@BEYOND_TRAINING
def test_a_coverage_beyond_the_held_out_rows_is_refused_with_the_rows_that_it_needs():
    result = fit(noisy(19), validation=FOLDS | {"repeats": 6})

    assert np.isfinite(bounds(result, NEW, 0.95)).all()
    with pytest.raises(InputError, match=r"needs 99 held-out rows.* on 19; ask for at most 0\.95,"):
        bounds(result, NEW, 0.99)


@pytest.mark.parametrize("size", [2, 8])
@BEYOND_TRAINING
def test_a_tiny_table_trains_and_its_report_has_no_bounds(size):
    result = fit(noisy(size), validation={"method": "holdout"})

    assert result.scores.lower is None
    assert np.isfinite(bounds(result, NEW, 0.5)).all()


def test_predictions_without_error_get_intervals_without_width():
    x = np.arange(200) % 4
    result = fit({"x": x, "y": 3 * x}, algorithm="decision_tree")

    assert bounds(result, {"x": x}) == pytest.approx(np.array([3 * x, 3 * x]), abs=1e-6)


def test_one_wild_target_does_not_widen_a_robust_models_intervals():
    columns, params = noisy(600), {"loss": "absolute_error", "n_estimators": 20}
    columns["y"][0] = 1e15
    result = fit(columns, algorithm="gradient_boosting", params=params)

    assert covered(result, NEW).mean() == pytest.approx(0.9, abs=0.04)


def test_what_has_no_interval_is_refused(tmp_path):
    rows = pd.DataFrame(noisy(50))
    woodlot.save(woodlot.DecisionTreeRegressor().fit(rows[["x"]], rows["y"]), tmp_path / "saved")
    classifier = trained(customers(), target="churn", features=["income"], algorithm="linear").model

    with pytest.raises(InputError, match="train it again"):
        woodlot.load(tmp_path / "saved").predict_interval(rows)
    with pytest.raises(InputError, match="needs a regression model"):
        woodlot.Model(classifier).predict_interval([{"income": 1}])
    for coverage in (0, 1, 90, np.nan):
        with pytest.raises(InputError, match="above 0 and below 1"):
            bounds(fitted(), rows, coverage)


def test_out_of_time_the_intervals_still_cover_and_a_warning_says_that_they_adapt_less():
    plan = planned(noisy(3000), target="y", algorithm="linear", validation=FOLDS)
    context = FitContext(deadline=0)
    model, _ = with_intervals(plan, fitted().model, fitted().scores, context)
    late = dataclasses.replace(fitted(), model=model, warnings=context.warnings)

    assert codes(late) == ["time_limit_reached"]
    assert covered(late, NEW).mean() == pytest.approx(0.9, abs=0.02)


def test_an_evaluation_measures_the_served_models_own_intervals():
    table = table_of(NEW)
    plan = plan_evaluation(EvaluationRequest(), fitted().model, LoadedEvaluationTable(table, table))
    scores = evaluate_model(plan, FitContext())

    assert np.array_equal([scores.lower, scores.upper], bounds(fitted(), NEW))


def test_an_archive_keeps_the_intervals_and_damage_never_crosses_them():
    data, rows = archive.to_bytes(fitted().model), pd.DataFrame(noisy(20))

    def intervals_of(stored):
        return woodlot.Model(archive.from_bytes(stored)).predict_interval(rows)

    assert np.array_equal(intervals_of(data).T, bounds(fitted(), rows))
    for seed in range(100):
        with contextlib.suppress(InputError):
            lower, upper = intervals_of(damage_array(data, random.Random(seed))).T
            assert (lower <= upper).all()


@pytest.mark.parametrize(
    ("find", "array"),
    [
        (lambda stored: stored["scale"]["features"], np.array([0, 2])),
        (lambda stored: stored["scale"]["features"], np.zeros(0, np.int64)),
        (lambda stored: stored["family"]["knots"], np.zeros(12)),
        (lambda stored: stored["scores"], np.zeros(1)),
    ],
)
def test_a_calibration_whose_parts_do_not_fit_is_refused(find, array):
    data = archive.to_bytes(fitted().model)
    name = find(json.loads(members_of(data)["manifest.json"])["conformal"])["array"]

    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(with_array(data, name, array))


def test_a_model_that_the_first_release_stored_is_calibrated_on_its_scores(tmp_path):
    shutil.copytree(RELEASE / "data", tmp_path / "data")
    replies = json.loads((RELEASE / "replies.json").read_text())
    backend = Backend(settings_of(tmp_path / "data"))
    migrate(backend.database)
    for request in (
        each["request"]["json"] for each in replies.values() if each["request"]["url"] == "/predict"
    ):
        model = load_model(backend, request["model_id"])
        if model.target.task == "regression":
            break
    scores = load_scores(backend, get_report(backend.database, request["model_id"]))
    backend.database.close()

    scored = model.score(model.schema.encode_rows(request["rows"])[0], interval=0.8)

    errors = np.sort(scores.actual - scores.predicted)
    rank = (len(errors) + 1) // 10  # Each side of a split conformal interval.
    low, high = errors[rank - 1], errors[-rank]
    assert np.median(scored.upper - scored.lower) == pytest.approx(high - low, rel=0.3)
