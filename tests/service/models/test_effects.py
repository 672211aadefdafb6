"""`GET /models/{id}/effects`, and the notes and orders that a model shows."""

import io
import shutil

import pandas as pd
import pytest

from tests.api import CSV, ROWS, error_detail, ok, run_job, trained
from tests.released.test_stored import RELEASES
from tests.servers import Server


def effects(api, model_id, column):
    return api.get(f"/models/{model_id}/effects", params={"column": column})


def mean_score(api, model_id, rows):
    scores = ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))["scores"]
    return sum(scores) / len(scores)


def test_effects_outlive_the_dataset_and_travel_with_the_archive(api):
    dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]
    plans = ["pro", "plus", "basic"]
    model_id = trained(api, dataset_id=dataset_id, orders={"plan": plans}, notes="For\n<b>Q3</b>")
    api.delete(f"/datasets/{dataset_id}").raise_for_status()

    curve = ok(effects(api, model_id, "plan"))
    means = [mean_score(api, model_id, [row | {"plan": plan} for row in ROWS]) for plan in plans]
    assert curve == {"column": "plan", "values": plans, "means": pytest.approx(means)}
    model = ok(api.get(f"/models/{model_id}"))
    assert (model["notes"], model["input_schema"][1]["ordered"]) == ("For\n<b>Q3</b>", True)
    archive = api.get(f"/models/{model_id}/download").content
    imported = ok(api.post("/models?notes=Copied", content=archive), 201)
    assert (ok(effects(api, imported["id"], "plan")), imported["notes"]) == (curve, "Copied")
    assert "did you mean 'plan'" in error_detail(
        effects(api, model_id, "pan"), 422, "unknown_column"
    )


def test_a_first_release_model_needs_its_dataset(tmp_path):
    shutil.copytree(RELEASES[0] / "data", tmp_path / "data")
    with Server(tmp_path / "data", workers=0) as server:
        api = server.client
        models = ok(api.get("/models"))["items"]
        model = next(each for each in models if each["dataset_id"] and each["task"] == "binary")
        dataset = f"/datasets/{model['dataset_id']}"
        column = next(iter(ok(api.get(f"/models/{model['id']}"))["importances"]))
        rows = ok(api.get(f"{dataset}/rows", params={"limit": 1000}))["items"]

        curve = ok(effects(api, model["id"], column))
        changed = [row | {column: curve["values"][-1]} for row in rows]
        assert curve["means"][-1] == pytest.approx(mean_score(api, model["id"], changed))

        for job in ok(api.get("/jobs?status=queued"))["items"]:
            api.post(f"/jobs/{job['id']}/cancel").raise_for_status()
        api.delete(dataset).raise_for_status()
        assert "was deleted" in error_detail(effects(api, model["id"], column), 409, "no_effects")


def test_a_resampled_table_keeps_a_files_order(api):
    frame = pd.DataFrame(ROWS)[["months", "plan", "left"]]
    frame["plan"] = pd.Categorical(frame["plan"], ["pro", "plus", "basic"], ordered=True)
    frame.to_parquet(file := io.BytesIO())
    dataset_id = ok(api.post("/datasets", content=file.getvalue()), 201)["id"]
    job = run_job(api, "/resample", dataset_id=dataset_id, target="left", resampler="smote")
    model_id = trained(api, dataset_id=job["result_dataset_id"])
    assert ok(effects(api, model_id, "plan"))["values"] == ["pro", "plus", "basic"]
