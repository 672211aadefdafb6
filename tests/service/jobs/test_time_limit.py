"""Jobs that could never finish, or never fit in memory, through the service."""

import re

import numpy as np
import pytest

import woodlot
from tests.api import QUICK, ROWS, error_detail, ok, run_job
from tests.model.onnx_runtime import Runtime

BILLION = 10**9
SMOTE = {"name": "smote", "params": {"sampling_strategy": {"Yes": BILLION}}}
DRAWS = {"max_samples": 2 * BILLION}


def time_limit_messages(job):
    return " ".join(w["message"] for w in job["warnings"] if w["code"] == "time_limit_reached")


@pytest.mark.parametrize("method", ["oob", "holdout"])
def test_an_endless_forest_is_served_with_the_trees_it_has(api, dataset_id, method, tmp_path):
    fields = {"params": {"n_estimators": 100_000}, "validation": {"method": method}}

    job = run_job(api, "/train", **QUICK | fields, dataset_id=dataset_id, time_limit=0.5)

    n_trees = int(
        re.search(r"got ([\d,]+) of 100,000 members", time_limit_messages(job))[1].replace(",", "")
    )
    download = f"/models/{job['id']}/download"
    (tmp_path / "model").write_bytes(api.get(download).content)
    model, rows = woodlot.load(tmp_path / "model"), [{"months": 3.0, "plan": ROWS[0]["plan"]}]
    assert len(model._trained.predictor.trees) == n_trees
    assert sum(model.importances().values()) == pytest.approx(1)
    ok(api.post("/predict", json={"model_id": job["id"], "rows": rows, "explain": True}))
    exported = Runtime(api.get(download, params={"format": "onnx"}).content).run(rows)
    assert np.allclose(exported["probabilities"], model.predict_proba(rows), atol=1e-5)


def test_endless_folds_give_a_report_on_those_that_ran(api, dataset_id):
    folds = {"method": "kfold", "folds": 50, "repeats": 100}
    fields = {"params": {"n_estimators": 100_000}, "validation": folds, "time_limit": 1}

    job = run_job(api, "/train", **QUICK | fields, dataset_id=dataset_id)

    assert "of the 5,000 folds" in time_limit_messages(job)
    assert ok(api.get(f"/metrics/{job['id']}"))["validation"]["rows"] > 0
    assert api.get(f"/ui/models/{job['id']}").status_code == 200


@pytest.mark.parametrize(
    "name",
    ["random_over", "smote", "borderline_smote", "adasyn", "smote_tomek", "smote_enn"],
)
@pytest.mark.parametrize("path", ["/train", "/resample"])
def test_a_billion_new_rows_are_rejected(api, dataset_id, path, name):
    request = {"dataset_id": dataset_id, "target": "left", "resampler": SMOTE | {"name": name}}

    detail = error_detail(api.post(path, json=request), 422, "too_little_memory")

    assert re.search("adds 999,999,.*'sampling_strategy'", detail)


@pytest.mark.parametrize(
    "fields",
    [
        {"candidates": [{}, {"resampler": SMOTE}]},
        {"search": {"space": {"resampler": [None, SMOTE]}}},
        {"params": DRAWS},
        {"algorithm": "bagging", "params": DRAWS},
        {
            "algorithm": "voting",
            "params": {"estimators": [{"algorithm": "random_forest", "params": DRAWS}]},
        },
    ],
    ids=["candidate", "search", "forest", "bagging", "member"],
)
def test_other_ways_to_ask_for_them_are_rejected(api, dataset_id, fields):
    request = QUICK | fields | {"dataset_id": dataset_id}

    error_detail(api.post("/train", json=request), 422, "too_little_memory")
