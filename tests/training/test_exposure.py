"""An objective and an exposure, from the request to the served model and its exports."""

import functools
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_tweedie_score, mean_pinball_loss, mean_poisson_deviance

import woodlot
from tests.model.onnx_runtime import Runtime
from tests.training.tables import (
    assert_rejected,
    checked,
    codes,
    planned,
    rows_of,
    served_on,
    table_of,
    trained,
)
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.batch.evaluate import EvaluationRequest, evaluate_model, plan_evaluation
from woodlot.batch.training_table import effects_on_table
from woodlot.evaluation import metric_value
from woodlot.io import StoredTable, write_parquet
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.training.evaluation_tables import LoadedEvaluationTable

CLAIMS = {"target": "claims", "exposure": "years"}
BOOSTING = {
    "algorithm": "extreme_boosting",
    "params": {"n_estimators": 10, "max_depth": 1, "learning_rate": 0.6},
}
HOLDOUT = {"validation": {"method": "holdout"}}


def policies(size=1500, seed=0):
    """The rate depends on `risk` alone. `fleet` goes with long exposures, so with high totals."""
    rng = np.random.default_rng(seed)
    risk, fleet = rng.normal(size=size), rng.random(size) < 0.5
    years = rng.uniform(0.01, 1, size) * np.where(fleet, 5, 1)
    claims = rng.poisson(true_rates(risk) * years)
    return {
        "risk": risk,
        "fleet": np.where(fleet, "fleet", "car"),
        "years": years,
        "claims": claims,
    }


def true_rates(risk):
    return np.where(risk > 0, 0.6, 0.15)


def changed(columns, row, **cells):
    copy = {name: np.array(values, object) for name, values in columns.items()}
    for name, cell in cells.items():
        copy[name][row] = cell
    return copy


@functools.cache
def poisson():
    return trained(policies(), **CLAIMS, **BOOSTING, **HOLDOUT)


def evaluation(model, columns):
    table = table_of(columns)
    return plan_evaluation(EvaluationRequest(), model, LoadedEvaluationTable(table, table))


@pytest.mark.parametrize(
    "fields",
    [{"exposure": "years"}, {"objective": "poisson"}, {"candidates": [{"objective": "huber"}]}],
)
def test_either_field_makes_a_target_of_zeros_and_ones_a_regression(fields):
    columns = policies(200)
    columns["claims"] = columns["claims"].clip(0, 1)
    assert checked(columns, target="claims")[0].task == "binary"
    assert checked(columns, target="claims", **fields)[0].task == "regression"


@pytest.mark.parametrize(
    ("cells", "fields", "message"),
    [
        ({}, {"task": "multiclass"}, "'exposure' is for a regression target, but 'task'"),
        ({}, {"resampler": "smote"}, "'resampler' is for classes"),
        ({}, {"threshold": {"value": 0.2}, "exposure": None, "objective": "gamma"}, "'threshold'"),
        ({}, {"features": ["risk", "years"]}, "in both 'exposure' and 'features'"),
        ({}, {"exposure": "fleet"}, "must hold numbers"),
        ({"claims": -1}, {}, "is -1 in data row 8, .* 'squared'"),
        ({"claims": -1}, {"exposure": None, "objective": "tweedie"}, "is -1 in data row 8"),
        ({}, {"objective": "gamma"}, r"is 0 in data row \d+ \(and \d+ more .* above 0"),
        ({"years": 0, "claims": 2}, {}, "is 0 in data row 8, where 'claims' is 2"),
        ({"years": -0.5, "claims": 0}, {}, "is -0.5 in data row 8"),
        ({"years": None, "claims": 0}, {}, "is empty in data row 8"),
    ],
)
def test_a_bad_request_or_row_is_refused_at_submission(cells, fields, message):
    columns = changed(changed(policies(200), 2, claims=None), 7, **cells)
    assert_rejected(columns, message, **CLAIMS | fields)


def test_rows_without_exposure_or_target_are_left_out():
    columns = changed(changed(policies(200), 0, years=0, claims=0), 1, years=None, claims=None)
    plan = planned(changed(columns, 2, claims=-3), **CLAIMS, objective="squared")
    assert plan.rows.positions.tolist() == list(range(2, 200))
    assert codes(plan) == ["missing_target", "zero_exposure"]


def test_the_model_learns_rates_and_is_measured_on_totals():
    result, columns, new = poisson(), policies(), policies(seed=1)
    scores, scored = result.scores, served_on(result, new)
    assert np.abs(scored.rates / true_rates(new["risk"]) - 1).mean() < 0.15
    assert scored.predictions == (scored.rates * new["years"]).tolist()
    assert scores.actual.tolist() == columns["claims"][scores.row].tolist()
    assert scores.exposure.tolist() == columns["years"][scores.row].tolist()
    deviance = mean_poisson_deviance(scores.actual, scores.predicted)
    assert metric_value(scores, "deviance") == pytest.approx(deviance)
    (curve,) = scores.learning_curve
    assert (curve.metric, curve.losses[-1]) == ("deviance", pytest.approx(deviance))
    claims, years = (np.delete(columns[name], scores.row).sum() for name in ("claims", "years"))
    assert scores.folds[0].baseline == [pytest.approx(claims / years)]
    assert scores.objective == result.model.objective
    assert result.model.request["objective"] == {"name": "poisson", "params": {}}
    assert result.model.request["features"] == list(result.model.importances()) == ["risk", "fleet"]


def test_permutation_importance_is_the_drop_in_deviance_explained():
    result = trained(policies(), **CLAIMS, **BOOSTING, objective="poisson", refit=False, **HOLDOUT)
    held_out = {name: cells[result.scores.row] for name, cells in policies().items()}
    rng, rates = np.random.default_rng(0), held_out["claims"] / held_out["years"]

    def explained(risk):
        predicted = served_on(result, held_out | {"risk": risk}).rates
        return d2_tweedie_score(rates, predicted, sample_weight=held_out["years"], power=1)

    shuffled = np.mean([explained(rng.permutation(held_out["risk"])) for _ in range(10)])
    measured = result.model.permutation
    drop, error = measured.drops[0], measured.standard_errors[0]
    assert drop == pytest.approx(explained(held_out["risk"]) - shuffled, abs=2 * error)
    assert drop > 3 * error


def test_the_default_algorithm_chooses_once_and_says_why(monkeypatch):
    choose, calls = woodlot.AutoRegressor._choose_objective, []
    monkeypatch.setattr(
        woodlot.AutoRegressor, "_choose_objective", lambda *given: calls.append(1) or choose(*given)
    )
    result = trained(policies(300), **CLAIMS, validation={"method": "kfold", "folds": 2})
    assert len(calls) == 1
    assert result.scores.objective["name"] == result.model.request["objective"]["name"] == "poisson"
    assert "exposure" in result.scores.objective["reason"]


@pytest.mark.parametrize(
    ("algorithm", "validation"),
    [("random_forest", "oob"), ("bagging", "holdout"), ("decision_tree", "time")],
)
def test_fully_grown_trees_get_leaves_that_can_estimate_a_rate(algorithm, validation):
    params = {} if algorithm == "decision_tree" else {"n_estimators": 20}
    fields = CLAIMS | {
        "algorithm": algorithm,
        "params": params,
        "validation": {"method": validation},
    }
    result, new = trained(policies(), **fields), policies(seed=1)
    scored = served_on(result, new)
    assert np.abs(scored.rates / true_rates(new["risk"]) - 1).mean() < 0.3
    total = sum(served_on(result, policies()).predictions)
    assert total == pytest.approx(policies()["claims"].sum(), rel=0.02)
    assert metric_value(result.scores, "deviance_explained") > 0
    assert result.scores.objective["name"] == "poisson"
    assert (
        served_on(trained(policies(), **result.model.request), new).predictions
        == scored.predictions
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"algorithm": "decision_tree", "params": {"min_samples_leaf": 1}}, "is 0 where"),
        ({"algorithm": "linear"}, "is negative"),
    ],
)
def test_an_impossible_rate_brings_a_warning(fields, message):
    warnings = trained(policies(), **CLAIMS, **HOLDOUT, **fields).warnings
    assert [message in each["message"] for each in warnings] == [True]


def test_a_search_over_objectives_is_ranked_by_one_loss():
    space = {
        "objective": ["squared", "poisson", {"name": "tweedie", "params": {"power": 1.8}}, "gamma"]
    }
    result = trained(policies(), **CLAIMS, **BOOSTING, **HOLDOUT, search={"space": space})
    by_name = {row.candidate["objective"]["name"]: row for row in result.scores.leaderboard}
    assert (
        {row.metric for row in by_name.values()} == {result.model.request["metric"]} == {"deviance"}
    )
    scores = poisson().scores
    assert by_name["poisson"].score == pytest.approx(
        mean_poisson_deviance(scores.actual, scores.predicted)
    )
    assert by_name["tweedie"].score == pytest.approx(by_name["poisson"].score, rel=0.1)
    assert "data row" in by_name["gamma"].error["message"]
    assert result.model.objective["reason"].endswith("ranked by deviance (poisson).")


def test_a_quantile_is_compared_with_a_mean_by_its_pinball_loss():
    upper = {"name": "quantile", "params": {"level": 0.9}}
    candidates = [{"algorithm": "linear"}, BOOSTING | {"objective": upper}]
    result = trained(policies(), target="risk", candidates=candidates, refit=False, **HOLDOUT)
    scores, training = result.scores, np.delete(policies()["risk"], result.scores.row)
    assert [row.metric for row in scores.leaderboard] == ["pinball"] * 2
    assert result.model.request["objective"] == upper
    assert scores.folds[0].quantile == pytest.approx(np.quantile(training, 0.9), abs=0.01)
    expected = mean_pinball_loss(scores.actual, scores.predicted, alpha=0.9)
    assert metric_value(scores, "pinball") == pytest.approx(expected)


@pytest.mark.parametrize(("spread", "method"), [(0, "kfold"), (1, "group")])
def test_an_entity_leaks_through_its_rate_and_not_its_size(spread, method):
    rng, site = np.random.default_rng(0), np.arange(1200) // 8
    hours = rng.lognormal(3, 1, 150)[site] * rng.uniform(0.9, 1.1, 1200)
    claims = rng.poisson(hours * rng.lognormal(0, spread, 150)[site])
    columns = {"site_id": site, "depth": rng.random(150)[site], "wind": rng.random(1200)}
    plan = planned(columns | {"years": hours, "claims": claims}, **CLAIMS)
    assert ("group" if plan.validation.method == "group" else "kfold") == method


def test_a_copy_of_the_total_is_a_leak_but_a_copy_of_the_exposure_is_not():
    rng = np.random.default_rng(0)
    years = rng.lognormal(6, 1.5, 600)
    claims = rng.poisson(years)
    columns = {"days": years * 365, "paid": claims * 9.5, "years": years, "claims": claims}
    result = trained(columns, **CLAIMS, algorithm="linear", **HOLDOUT)
    assert [each["column"] for each in result.warnings if each["code"] == "target_leak"] == ["paid"]


def test_an_evaluation_needs_the_exposure_and_checks_its_rows():
    model, new = poisson().model, policies(300, seed=1)
    plan = evaluation(model, changed(new, 0, years=0, claims=0))
    scores = evaluate_model(plan, FitContext())
    assert codes(plan) == ["zero_exposure"]
    assert scores.predicted.tolist() == served_on(poisson(), new).predictions[1:]
    assert scores.objective == model.objective
    for columns, message in [
        ({name: new[name] for name in ("risk", "fleet", "claims")}, "no column 'years'"),
        (changed(new, 4, years=None), "empty in data row 5"),
        (changed(new, 4, claims=-1), "-1 in data row 5"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluation(model, columns)


@pytest.mark.parametrize("cell", [None, 0, -1, "long"])
def test_scoring_refuses_an_unusable_exposure_by_row(cell):
    schema, rows = poisson().model.schema, rows_of(changed(policies(3), 2, years=cell))
    for encode, source in [(schema.encode_rows, rows), (schema.encode, pd.DataFrame(rows))]:
        with pytest.raises(InputError, match="row 3, column 'years'"):
            encode(source)


def test_onnx_takes_the_exposure_and_gives_totals_and_rates():
    new = policies(50, seed=1)
    scored = served_on(poisson(), new)
    runtime = Runtime(to_onnx(poisson().model))
    outputs = runtime.run(rows_of(changed(new, 0, years=-1)))
    assert runtime.metadata["exposure"] == "years"
    np.testing.assert_allclose(outputs["rate"], scored.rates, rtol=1e-12)
    np.testing.assert_allclose(outputs["prediction"], [np.nan, *scored.predictions[1:]], rtol=1e-12)


def test_a_loaded_model_takes_the_exposure_as_a_column_or_an_argument(tmp_path):
    (path := tmp_path / "model").write_bytes(archive.to_bytes(poisson().model))
    model, new = woodlot.load(path), policies(20, seed=1)
    frame, scored = pd.DataFrame(new), served_on(poisson(), new)
    features = frame[model.feature_names_in_]
    assert (model.exposure, model.objective) == ("years", poisson().model.objective)
    assert (
        model.predict(frame).tolist() == model.predict(rows_of(new)).tolist() == scored.predictions
    )
    assert model.predict(features.to_numpy(), exposure=new["years"]).tolist() == scored.predictions
    assert model.predict(frame, exposure=1).tolist() == scored.rates.tolist()
    assert set(model.explain(features)[0].contributions) == {"risk", "fleet"}
    with pytest.raises(InputError, match=r"no column 'years'.*exposure="):
        model.predict(features)


@pytest.mark.parametrize("name", ["years", None])
def test_a_saved_estimator_remembers_its_exposure(name, tmp_path):
    frame = pd.DataFrame(policies(200))
    features, years = frame[["risk", "fleet"]], frame["years"].rename(name)
    booster = woodlot.ExtremeBoostingRegressor(n_estimators=3, objective="tweedie")
    woodlot.save(booster.fit(features, frame["claims"], exposure=years), tmp_path / "model")
    model, totals = woodlot.load(tmp_path / "model"), booster.predict(features, exposure=years)
    assert model.objective == booster.objective_
    assert model.predict(features.assign(**{name or "exposure": years})).tolist() == totals.tolist()
    with pytest.raises(InputError, match="exposure"):
        model.predict(features)
    woodlot.save(booster.fit(features, frame["claims"]), tmp_path / "model")
    with pytest.raises(InputError, match="without an exposure"):
        woodlot.load(tmp_path / "model").predict(features, exposure=years)


@pytest.mark.parametrize("kind", [woodlot.GradientBoostingRegressor, woodlot.AdaBoostRegressor])
def test_staged_predictions_are_totals_too(kind):
    frame = pd.DataFrame(policies(100))
    X, years = frame[["risk"]], frame["years"]
    booster = kind(n_estimators=3, random_state=0).fit(X, frame["claims"], exposure=years)
    *_, last = booster.staged_predict(X, exposure=years)
    assert last == pytest.approx(booster.predict(X, exposure=1) * years.to_numpy())
    with pytest.raises(InputError, match="fitted with an exposure"):
        next(booster.staged_predict(X))


def test_partial_dependence_from_a_stored_table_reads_its_exposure():
    model, columns = poisson().model, changed(policies(200), 7, years=0.0, claims=0)
    write_parquet([table_of(columns)], file := io.BytesIO())
    curve = effects_on_table(model, "fleet", StoredTable(file))
    exposed = [row | {"fleet": "car"} for row in rows_of(columns) if row["years"]]
    totals = model.score(model.schema.encode_rows(exposed)[0]).predictions
    assert curve["means"][curve["values"].index("car")] == pytest.approx(np.mean(totals))


def test_an_older_archive_gets_its_objective_from_its_request():
    fields = {"algorithm": "gradient_boosting", "params": {"loss": "quantile", "n_estimators": 2}}
    model, older = trained(policies(100), target="risk", **fields, **HOLDOUT).model, io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(archive.to_bytes(model))) as new,
        zipfile.ZipFile(older, "w") as old,
    ):
        manifest = json.loads(new.read("manifest.json"))
        del manifest["objective"], manifest["request"]["objective"]
        for name in new.namelist():
            old.writestr(name, json.dumps(manifest) if name == "manifest.json" else new.read(name))
    for objective in (model.objective, archive.from_file(older).objective):
        assert (objective["name"], objective["params"]) == ("quantile", {"level": 0.9})
