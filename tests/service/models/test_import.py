"""Importing model archives, including damaged ones."""

import os
import random

import lightgbm
import pandas as pd
import pytest

import woodlot
from tests import archives
from tests.api import ROWS, WANT_CSV, as_csv, error_detail, finished, ok, trained
from tests.explain.models import prepared
from tests.learners.boosting.blends import fit_blend
from woodlot.model import archive
from woodlot.model.trained import TrainedModel
from woodlot.predictor import Predictor
from woodlot.training.catalogue import ALGORITHMS

TABLE = [
    row
    | {
        "joined": f"2024-{1 + int(row['spend']) // 16 % 12:02}-{1 + at % 28:02} {at % 24:02}:00",
        "called": f"{at % 24:02}:30",
        "member": at % 3 == 0,
    }
    for at, row in enumerate(ROWS[:120])
]
FEATURES = ["months", "plan", "joined", "called", "member"]
TREE = {"algorithm": "decision_tree", "params": {"max_depth": 3}}
LINEAR = {"algorithm": "linear"}
DAMAGES_EACH = int(os.environ.get("ARCHIVE_DAMAGES", "8"))


def small(algorithm):
    learner = ALGORITHMS[algorithm].classifier()
    params = {"n_estimators": 3, "n_rounds": 2, "estimators": [TREE, LINEAR], "cv": 2}
    return {name: value for name, value in params.items() if name in learner.get_params()}


def download(api, model_id):
    return api.get(f"/models/{model_id}/download").raise_for_status().content


def predictions(api, model_id):
    body = {"model_id": model_id, "rows": TABLE[:6], "explain": True}
    return ok(api.post("/predict", json=body)) | {"model_id": None}


@pytest.fixture(scope="module")
def table_id(api):
    return ok(api.post("/datasets", content=as_csv(TABLE)), 201)["id"]


@pytest.fixture(scope="module")
def train(api, table_id):
    def train(algorithm, target, **fields):
        fields = {"params": small(algorithm), "validation": {"method": "holdout"}} | fields
        choices = {"algorithm": algorithm, "target": target, "features": FEATURES}
        return trained(api, dataset_id=table_id, **choices, **fields)

    return train


@pytest.fixture(scope="module")
def samples(api, train):
    """Archives that together contain every kind of predictor."""
    patches = {"estimator": LINEAR, "n_estimators": 2, "max_features": 3}
    models = [
        train("random_forest", "left", calibration="isotonic"),
        train("extreme_boosting", "mood", calibration="sigmoid"),
        train("gradient_boosting", "left"),
        train("adaboost", "spend"),
        train("voting", "spend"),
        train("stacking", "mood", rotation="pca"),
        train("bagging", "left", params=patches),
    ]
    data, schema, target = prepared(TABLE, "left", FEATURES)
    blend = TrainedModel(schema, target, fit_blend("binary", data), request={"algorithm": "auto"})
    frame = pd.DataFrame(TABLE).astype({"plan": "category"})
    rows = lightgbm.Dataset(frame[["months", "plan", "member"]], frame["left"] == "Yes")
    params = {
        "objective": "binary",
        "zero_as_missing": True,
        "min_data_per_group": 5,
        "verbose": -1,
    }
    text = lightgbm.train(params, rows, 3).model_to_string()
    models.append(ok(api.post("/models?target=left&classes=No,Yes", content=text), 201)["id"])
    return [*(download(api, model_id) for model_id in models), archive.to_bytes(blend)]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_download_is_imported_as_the_same_model(api, train, algorithm):
    can_regress = ALGORITHMS[algorithm].regressor is not None
    for target in ("left", "spend" if can_regress else "mood"):
        original = ok(api.get(f"/models/{train(algorithm, target)}"))
        data = download(api, original["id"])
        copy = ok(api.post("/models", content=data), 201)
        own = dict.fromkeys(["id", "name", "created_at", "dataset_id", "job_id", "warnings"])
        assert copy | own == original | own
        assert predictions(api, copy["id"]) == predictions(api, original["id"])
        assert download(api, copy["id"]) == data


def test_an_imported_model_has_no_report_until_it_is_evaluated(api, model_id, dataset_id):
    reply = api.post("/models", files={"file": ("churn.woodlot", download(api, model_id))})
    model = ok(reply, 201)
    assert (model["name"], model["dataset_id"]) == ("churn.woodlot", None)
    assert ok(api.get(reply.headers["location"])) == model
    assert ok(api.get("/models"))["items"][0]["id"] == model["id"]
    for path in (f"/metrics/{model['id']}", f"/metrics/{model['id']}/scores"):
        assert "POST /evaluations" in error_detail(api.get(path), 404, "report_not_found")
    pair = {"model_id": model["id"], "dataset_id": dataset_id}
    job = finished(api, ok(api.post("/evaluations", json=pair), 202)["id"])
    assert ok(api.get(f"/metrics/{job['id']}"))["metrics"]["roc_auc"] > 0.8
    assert api.delete(f"/models/{model['id']}").status_code == 204
    error_detail(api.get(f"/models/{model['id']}"), 404, "model_not_found")


def test_an_estimator_saved_by_the_library_is_served(api, tmp_path):
    tree = woodlot.DecisionTreeClassifier().fit([[0.0], [1.0], [2.0], [3.0]], [3, 3, 7, 7])
    woodlot.save(tree, tmp_path / "tree")
    model = ok(api.post("/models?name=mine", content=(tmp_path / "tree").read_bytes()), 201)
    assert (model["name"], model["algorithm"], model["classes"]) == ("mine", None, [3, 7])
    body = {"model_id": model["id"], "rows": [{"x0": 0.5}, {"x0": 9}]}
    assert ok(api.post("/predict", json=body))["predictions"] == [3, 7]
    table_id = ok(api.post("/datasets", content=b"x0,y\n0,3\n3,7\n"), 201)["id"]
    pair = {"model_id": model["id"], "dataset_id": table_id}
    job = finished(api, ok(api.post("/evaluations", json=pair), 202)["id"])
    assert ok(api.get(f"/metrics/{job['id']}"))["metrics"]["accuracy"] == 1


def test_a_refused_import_names_its_cause_and_stores_nothing(api, model_id):
    before, data = ok(api.get("/models")), download(api, model_id)
    error_detail(api.post("/models"), 422, "missing_data")
    assert "not a Woodlot" in error_detail(
        api.post("/models", content=b"a,b"), 422, "damaged_model"
    )
    newer = archives.with_manifest(data, lambda manifest: manifest.update(version=99))
    assert "upgrade" in error_detail(api.post("/models", content=newer), 422, "newer_format")
    oversized = archives.with_manifest(data, lambda manifest: manifest.update(note="x" * 2**20))
    assert "MAX_JSON_MB" in error_detail(api.post("/models", content=oversized), 413, "too_large")
    assert ok(api.get("/models")) == before


def test_the_samples_hold_every_kind_of_predictor(samples):
    manifests = "".join(archives.members_of(data)["manifest.json"].decode() for data in samples)
    assert {kind for kind in Predictor.kinds if f'"kind": "{kind}"' not in manifests} == {"curve"}


def use_in_every_way(api, model, table_id, *, with_evaluation):
    rows = [*TABLE[:3], dict.fromkeys(FEATURES), TABLE[0] | {"plan": "new", "months": 1e300}]
    body = {"model_id": model["id"], "rows": rows}
    yield api.post("/predict", json=body)
    yield api.post("/predict", json=body | {"explain": True}, headers=WANT_CSV)
    yield api.post("/predict", params={"model_id": model["id"]}, content=as_csv(TABLE[:20]))
    for number, form in ((0, "json"), (0, "text"), (model["trees"] - 1, "svg")):
        yield api.get(f"/models/{model['id']}/trees/{number}", params={"format": form})
    yield api.get("/models?limit=1")
    if with_evaluation:
        pair = {"model_id": model["id"], "dataset_id": table_id}
        yield api.post("/evaluations?wait=60", json=pair)


@pytest.mark.parametrize(
    "damage", [archives.damage_bytes, archives.damage_manifest, archives.damage_array]
)
def test_a_damaged_archive_is_refused_or_else_safe_to_use(api, samples, table_id, damage):
    statuses = set()
    for seed in range(DAMAGES_EACH * len(samples)):
        data = damage(samples[seed % len(samples)], random.Random(seed))
        reply = api.post("/models", content=data)
        statuses.add(reply.status_code)
        assert reply.status_code in (201, 422), (seed, reply.text)
        if reply.status_code == 201:
            for use in use_in_every_way(api, reply.json(), table_id, with_evaluation=seed % 4 == 0):
                assert not use.is_server_error, (seed, use.url)
                assert "internal_error" not in use.text, (seed, use.url)
            assert api.delete(reply.headers["location"]).status_code == 204
    assert statuses == {201, 422}
