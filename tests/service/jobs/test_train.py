import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api import CSV, QUICK, ROWS, all_items, as_csv, error_detail, finished, ok, trained
from tests.servers import TIMEOUT_SECONDS

QUICK_FORM = {
    "target": "left",
    "features": "months,plan",
    "algorithm": "random_forest",
    "params": json.dumps(QUICK["params"]),
}


def test_a_job_is_accepted_and_then_succeeds(api, dataset_id):
    reply = api.post("/train", json=QUICK | {"dataset_id": dataset_id, "name": "churn"})
    job = ok(reply, 202)
    assert reply.headers["location"] == f"/jobs/{job['id']}"
    assert (job["status"], job["task"], job["positive_class"]) == ("queued", "binary", "Yes")

    job = finished(api, job["id"])
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert ok(api.get("/jobs", params={"status": "succeeded"}))["items"][0] == job
    assert ok(api.get(job["links"]["metrics"]))["id"] == job["id"]
    assert ok(api.get(job["links"]["model"]))["name"] == "churn"
    error_detail(api.post(f"/jobs/{job['id']}/cancel"), 409, "job_finished")


def test_the_three_forms_give_the_same_report(api, model_id):
    semicolons = as_csv(ROWS, delimiter=";")
    forms = [
        {"json": QUICK | {"rows": ROWS}},
        {"files": {"file": semicolons}, "data": QUICK_FORM | {"delimiter": ";", "seed": "0"}},
    ]
    expected = ok(api.get(f"/metrics/{model_id}"))["metrics"]
    for form in forms:
        job = ok(api.post("/train", params={"wait": TIMEOUT_SECONDS}, **form))
        assert ok(api.get(f"/metrics/{job['id']}"))["metrics"] == expected


def test_only_a_file_and_a_target_are_needed(api):
    form = {"files": {"file": ("customers.csv", CSV)}, "data": {"target": "left"}}
    job = ok(api.post("/train", params={"wait": TIMEOUT_SECONDS}, **form))
    assert (job["status"], job["name"]) == ("succeeded", "customers.csv")
    assert "customer" in {warning.get("column") for warning in job["warnings"]}


@pytest.mark.parametrize(
    ("column", "options", "features", "code"),
    [
        ("customer", {}, None, "identifier"),
        ("blank", {}, None, "empty_column"),
        ("customer", {"types": '{"customer": "text"}'}, None, "text_column"),
        ("customer", {}, ["customer", "months"], "identifier_feature"),
    ],
)
def test_a_text_column_is_warned_of_once(api, column, options, features, code):
    table = as_csv([row | {"blank": None} for row in ROWS])
    dataset = ok(api.post("/datasets", content=table, params=options), 201)
    job_id = trained(api, dataset_id=dataset["id"], features=features)
    for route in ("jobs", "models", "metrics"):
        warnings = ok(api.get(f"/{route}/{job_id}"))["warnings"]
        assert [each["code"] for each in warnings if each.get("column") == column] == [code]


def test_a_models_resolved_request_trains_it_again(api, model_id, dataset_id):
    model = ok(api.get(f"/models/{model_id}"))
    assert model["request"]["validation"]["method"] == "kfold"
    assert model["input_schema"] == [
        {"name": "months", "type": "number", "categories": None},
        {"name": "plan", "type": "category", "categories": ["basic", "plus", "pro"]},
    ]
    assert sum(model["importances"].values()) == pytest.approx(1)
    again = trained(api, request=model["request"], dataset_id=dataset_id)
    assert ok(api.get(f"/models/{again}"))["importances"] == model["importances"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"target": "lfet"}, "did you mean 'left'?"),
        ({"algoritm": "auto"}, "did you mean 'algorithm'?"),
        ({"algorithm": "random_forrest"}, "random_forest"),
        ({"params": {"n_estimator": 5}}, "n_estimators"),
        ({"validation": {"method": "kfold", "fold": 3}}, "did you mean 'folds'?"),
        ({"validation": {"method": "kfold", "folds": 1}}, "folds"),
        ({"threshold": 0.3}, "JSON object, whose 'method' is one of fixed (with value), f_beta"),
        ({"positive_class": "Maybe"}, "Maybe"),
        ({"target": "spend", "resampler": "smote"}, "regression"),
        ({"dataset_id": "also"}, "only one of"),
        ({"rows": None}, "dataset_id"),
        ({"rows": []}, "rows"),
    ],
)
def test_a_rejected_request_names_its_cause_and_leaves_nothing(api, server, fields, cause):
    def stored():
        newest = [ok(api.get(path))["items"][:1] for path in ("/datasets", "/jobs")]
        return newest, server.storage.names_in("datasets")

    before = stored()
    assert cause in ok(api.post("/train", json=QUICK | {"rows": ROWS} | fields), 422)["detail"]
    assert stored() == before


def test_simultaneous_requests_with_one_key_queue_one_job(api, server):
    def send(fields):
        form = {"files": {"file": ("keyed.csv", CSV)}, "data": fields}
        return api.post("/train", headers={"Idempotency-Key": "once"}, **form)

    with ThreadPoolExecutor(6) as pool:
        (job_id,) = {ok(reply, 202)["id"] for reply in pool.map(send, [QUICK_FORM] * 6)}
    assert finished(api, job_id)["status"] == "succeeded"
    assert ok(send(QUICK_FORM), 202)["id"] == job_id
    error_detail(send(QUICK_FORM | {"seed": "1"}), 422, "idempotency_key_reused")

    datasets = all_items(api, "/datasets")
    assert [dataset["name"] for dataset in datasets].count("keyed.csv") == 1
    assert len(server.storage.names_in("datasets")) == len(datasets)


@pytest.mark.parametrize("labels", [("0", "1"), ('"no"', '"yes"')])
def test_a_target_too_large_for_a_float_is_rejected(api, labels):
    cells = [*labels * 20, "1e999"]
    rows = "[" + ",".join(f'{{"x": {x}, "y": {y}}}' for x, y in enumerate(cells)) + "]"
    reply = api.post("/train", content=f'{{"target": "y", "rows": {rows}}}')
    assert "row 41" in error_detail(reply, 422, "invalid_target")


def test_an_infinite_label_in_a_file_is_rejected(api):
    table = "x,y\n" + "1,0\n2,1\n" * 20 + "3,inf\n"
    reply = api.post("/train", files={"file": ("t.csv", table)}, data={"target": "y"})
    assert "infinite" in error_detail(reply, 422, "invalid_target")


def test_a_comparison_by_group_is_reported_and_its_winner_decides_as_asked(api):
    rows = [row | {"branch": index % 30} for index, row in enumerate(ROWS)]
    job = trained(
        api,
        rows=rows,
        candidates=[{}, {"resampler": "smote"}, {"algorithm": "linear"}],
        validation={"method": "group", "column": "branch", "folds": 3},
        threshold={"method": "min_recall", "value": 0.9},
        slices=["mood"],
    )
    report, model = ok(api.get(f"/metrics/{job}")), ok(api.get(f"/models/{job}"))
    assert model["algorithm"] == report["leaderboard"][0]["candidate"]["algorithm"]
    assert report["metrics"]["recall"] == pytest.approx(0.9, abs=0.07)
    assert [each["label"] for each in report["slices"]["mood"]] == ["calm", "cross", "mixed"]
    reply = ok(api.post("/predict", json={"model_id": job, "rows": rows}))
    assert reply["threshold"] == report["threshold"] < 0.5


def test_validation_on_another_dataset(api):
    first, second = (
        ok(api.post("/datasets", content=as_csv(rows)), 201)["id"]
        for rows in (ROWS[:200], ROWS[200:])
    )
    job = trained(api, dataset_id=first, validation={"method": "dataset", "dataset_id": second})
    summary = ok(api.get(f"/metrics/{job}"))["validation"]
    assert summary == {
        "method": "dataset",
        "dataset_id": second,
        "rows": 100,
        "reason": "The request asked for this method.",
    }
    for other, status, code in [
        (first, 422, "invalid_validation"),
        ("x", 404, "dataset_not_found"),
    ]:
        fields = {"dataset_id": first, "validation": {"method": "dataset", "dataset_id": other}}
        error_detail(api.post("/train", json=QUICK | fields), status, code)
