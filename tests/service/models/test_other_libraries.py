"""LightGBM's and XGBoost's models in a running service."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.api import CSV, NEW_ROWS, ROWS, as_csv, error_detail, ok, run_job, trained
from tests.servers import until
from woodlot_service.client import Client

LABELS = {"target": "left", "classes": "No,Yes"}
RECALL = {"method": "min_recall", "value": 0.9}


def frame(rows):
    return pd.DataFrame(rows)[["months", "plan"]].astype({"plan": "category"})


def has_left(rows):
    return np.array([row["left"] == "Yes" for row in rows])


@pytest.fixture(scope="module")
def booster():
    data = lightgbm.Dataset(frame(ROWS), has_left(ROWS))
    params = {"objective": "binary", "min_data_per_group": 5, "verbose": -1, "num_threads": 1}
    return lightgbm.train(params, data, 20)


@pytest.fixture
def imported(api, booster):
    return ok(api.post("/models", params=LABELS, content=booster.model_to_string()), 201)["id"]


@pytest.fixture(scope="module")
def new_id(api):
    """Its names are spelled in another way than the model's."""
    rows = [{name.title(): value for name, value in row.items()} for row in NEW_ROWS]
    return ok(api.post("/datasets", content=as_csv(rows)), 201)["id"]


def evaluate(api, model_id, dataset_id, **fields):
    job = run_job(api, "/evaluations", model_id=model_id, dataset_id=dataset_id, **fields)
    return ok(api.get(f"/metrics/{job['id']}"))


def test_it_is_served_and_explained(api, booster, imported):
    reply = ok(api.post("/predict", json={"model_id": imported, "rows": NEW_ROWS, "explain": True}))
    np.testing.assert_allclose(reply["scores"], booster.predict(frame(NEW_ROWS)))
    plans = [each["contributions"]["plan"] for each in reply["explanations"]]
    np.testing.assert_allclose(plans, booster.predict(frame(NEW_ROWS), pred_contrib=True)[:, 1])
    model = ok(api.get(f"/models/{imported}"))
    assert (model["algorithm"], model["positive_class"], model["trees"]) == ("lightgbm", "Yes", 20)
    assert "months" in api.get(f"/models/{imported}/trees/0?format=text").text
    ok(api.post("/models", content=api.get(f"/models/{imported}/download").content), 201)


def test_the_client_gives_what_a_file_lacks(server, api, tmp_path):
    values = frame(ROWS).assign(plan=lambda rows: rows["plan"].cat.codes).to_numpy()
    estimator = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(values, has_left(ROWS))
    estimator.save_model(path := tmp_path / "model.ubj")
    names = {"columns": ["months", "plan"], "categories": {"plan": ["basic", "plus", "pro"]}}
    with Client(server.url) as client:
        model = client.import_model(path, classes=np.array([False, True]), **names)
        assert client.import_model(path, classes="5,3").classes == [3, 5]
    reply = ok(api.post(f"/predict?model_id={model.id}", content=CSV))
    np.testing.assert_allclose(reply["scores"], estimator.predict_proba(values)[:, 1], 1e-6)
    assert json.dumps(model.classes) == "[false, true]"


def test_a_pickle_and_a_damaged_file_are_refused(api, booster):
    reply = api.post("/models", content=pickle.dumps(booster))
    assert "save_model" in error_detail(reply, 422, "unsupported_model")
    error_detail(
        api.post("/models", content=booster.model_to_string()[:3000]), 422, "damaged_model"
    )


def test_it_is_compared_and_exchanged_with_a_trained_model(api, imported, model_id, new_id):
    assert "roc_auc" in evaluate(api, imported, new_id, against=model_id)["comparison"]
    for id in (imported, model_id, imported):
        assert api.put("/aliases/moving", json={"model_id": id}).is_success
    assert api.delete("/aliases/moving").is_success


def test_an_evaluation_supplies_a_threshold_and_effects(api, booster, imported, model_id, new_id):
    copies, effects = f"/models/{imported}/copies", f"/models/{imported}/effects?column=plan"
    refused = api.post(copies, json={"threshold": RECALL})
    assert "POST /evaluations" in error_detail(refused, 422, "no_held_out_scores")
    assert "POST /evaluations" in error_detail(api.get(effects), 409, "no_effects")

    evaluation = evaluate(api, imported, new_id, against=model_id)
    copy = ok(api.post(copies, json={"threshold": RECALL}), 201)
    recall = (booster.predict(frame(NEW_ROWS)) >= copy["threshold"])[has_left(NEW_ROWS)].mean()
    report = ok(api.get(f"/metrics/{copy['id']}"))
    assert 0.9 <= recall == pytest.approx(report["metrics"]["recall"])
    assert copy["evaluation_id"] == evaluation["id"]
    assert "comparison" not in report
    assert set(ok(api.get(effects))["values"]) == {"basic", "plus", "pro"}
    pages = [
        f"/ui/models/{id}{tab}" for id in (imported, copy["id"]) for tab in ("", "/manage", "/try")
    ]
    for path in [*pages, f"/ui/evaluations/{copy['id']}", f"/metrics/{copy['id']}/report"]:
        assert api.get(path).status_code == 200, path


def test_an_evaluation_supplies_a_monitors_standard(api, imported, dataset_id):
    created = ok(api.post("/monitors", json={"model_id": imported, "key": "customer"}), 201)
    path = f"/monitors/{created['id']}"
    later = [
        row | {"plan": "basic", "left": "No" if row["left"] == "Yes" else "Yes"} for row in ROWS
    ]
    ok(api.post("/predict", json={"model_id": imported, "rows": later}))
    report = until(lambda: (got := ok(api.get(path)))["predictions"] and got, "the log")
    assert [each["code"] for each in report["warnings"]] == ["no_reference", "no_training_report"]
    assert all("POST /evaluations" in each["message"] for each in report["warnings"])

    evaluate(api, imported, dataset_id)
    ok(api.post(f"{path}/outcomes", json={"rows": later}))
    alerts = ok(api.get(path))["alerts"]
    found = {(each["code"], each.get("column")) for each in alerts}
    assert {("input_drift", "plan"), ("performance_drop", None)} <= found
    assert ("input_drift", "months") not in found

    evaluate(api, imported, ok(api.post("/datasets", content=as_csv(later)), 201)["id"])
    assert ok(api.get(path))["alerts"] == alerts
    assert api.delete(path).is_success


def test_the_reference_reads_the_table_by_the_models_rules(api):
    """Other rules would read NA as missing and trim the cells, so the rows would seem to drift."""
    names = {"plus": "NA", "pro": " basic", "basic": "basic"}
    rows = [row | {"plan": names[row["plan"]]} for row in ROWS]
    data = xgboost.DMatrix(frame(rows), has_left(rows), enable_categorical=True)
    file = bytes(xgboost.train({"objective": "binary:logistic", "nthread": 1}, data, 3).save_raw())
    id = ok(api.post("/models", params=LABELS, content=file), 201)["id"]
    evaluate(api, id, ok(api.post("/datasets", content=as_csv(rows)), 201)["id"])
    path = f"/monitors/{ok(api.post('/monitors', json={'model_id': id}), 201)['id']}"
    ok(api.post("/predict", json={"model_id": id, "rows": rows}))
    report = until(lambda: (got := ok(api.get(path)))["predictions"] and got, "the log")
    assert [each["distance"] for each in report["drift"]] == pytest.approx([0, 0], abs=1e-6)
    assert api.delete(path).is_success


def test_an_alias_moves_only_where_codes_and_booleans_are_still_read(api, model_id):
    rows = [row | {"pro": row["plan"] == "pro", "plan": len(row["plan"])} for row in ROWS]
    table = pd.DataFrame(rows)[["plan", "pro"]]
    data = lightgbm.Dataset(table, has_left(rows), categorical_feature=["plan"])
    text = lightgbm.train({"objective": "binary", "verbose": -1}, data, 2).model_to_string()
    coded = ok(api.post("/models", params=LABELS, content=text), 201)["id"]
    own = trained(api, rows=rows, features=["plan", "pro"], validation={"method": "holdout"})
    for id in (own, coded, own):
        assert api.put("/aliases/coded", json={"model_id": id}).is_success
    assert api.put("/aliases/coded", json={"model_id": model_id, "force": True}).is_success
    refused = api.put("/aliases/coded", json={"model_id": coded})
    assert "integer codes" in error_detail(refused, 409, "incompatible_model")
    assert api.delete("/aliases/coded").is_success


@pytest.mark.parametrize(
    ("fields", "advice"),
    [({}, "again with `target`"), ({"target": "outcome"}, "it is the target")],
)
def test_an_evaluation_says_when_the_target_was_not_named(api, booster, new_id, fields, advice):
    model = ok(api.post("/models", params=fields, content=booster.model_to_string()), 201)
    refused = api.post("/evaluations", json={"model_id": model["id"], "dataset_id": new_id})
    assert advice in error_detail(refused, 422, "missing_column")


def test_an_evaluation_says_when_the_labels_were_not_given(api, booster):
    model = ok(api.post("/models?target=left", content=booster.model_to_string()), 201)
    rows = [row | {"left": "gone" if row["left"] == "Yes" else "here"} for row in NEW_ROWS]
    table = ok(api.post("/datasets", content=as_csv(rows)), 201)
    refused = api.post("/evaluations", json={"model_id": model["id"], "dataset_id": table["id"]})
    assert "with the labels in `classes`" in error_detail(refused, 422, "unknown_label")


def test_a_list_as_python_prints_it_is_explained(api, booster):
    fields = {"classes": str(["No", "Yes"])}
    refused = api.post("/models", params=fields, content=booster.model_to_string())
    assert "double quotes" in error_detail(refused, 422, "invalid_json")
