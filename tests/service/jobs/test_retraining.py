"""A monitor's model is trained again on the labelled rows, and promoted only if it wins."""

from contextlib import contextmanager

import pytest

from tests.api import ENDLESS, all_items, error_detail, finished, ok, submit, trained
from tests.retraining.test_plan import TREE, cases, flipped, ids
from tests.servers import TIMEOUT_SECONDS

CHANGED = cases(200, 800, slope=-2)
IF_BETTER = {"promote": "if_better"}


def train(api, rows=None, **fields):
    return trained(api, request=TREE, rows=rows or cases(0, 200), **fields)


def watch(api, model_id, rows, alias=None):
    """Create a monitor, and send it the rows and their outcomes."""
    if alias:
        ok(api.put(f"/aliases/{alias}", json={"model_id": model_id}))
    monitor = ok(api.post("/monitors", json={"model_id": alias or model_id, "key": "id"}), 201)
    if rows:
        predict(api, alias or model_id, rows)
        label(api, monitor["id"], rows)
    return monitor["id"]


def predict(api, model_id, rows):
    inputs = [{name: cell for name, cell in row.items() if name != "y"} for row in rows]
    return ok(api.post("/predict", json={"model_id": model_id, "rows": inputs}))


def label(api, monitor_id, rows):
    outcomes = [{"id": row["id"], "y": row["y"]} for row in rows]
    assert api.post(f"/monitors/{monitor_id}/outcomes", json={"rows": outcomes}).is_success


def post(api, monitor_id, body=None, wait=TIMEOUT_SECONDS):
    return api.post(f"/monitors/{monitor_id}/retrain", json=body, params={"wait": wait})


def retrain(api, monitor_id, body=None):
    job = ok(post(api, monitor_id, body))
    assert (job["kind"], job["status"]) == ("train", "succeeded"), job
    return job


def training_rows(api, job):
    return all_items(api, f"/datasets/{job['result_dataset_id']}/rows", limit=1000)


@contextmanager
def busy_worker(api):
    blocker = submit(api, ENDLESS)
    try:
        yield
    finally:
        api.post(f"/jobs/{blocker}/cancel")


@pytest.fixture(scope="module")
def old_model(api):
    return train(api, name="Risk", notes="For Ann")


def test_a_real_change_is_promoted_and_the_next_retraining_builds_on_it(api, old_model):
    monitor_id = watch(api, old_model, CHANGED, "changed")
    job = retrain(api, monitor_id, IF_BETTER)
    served = predict(api, "changed", cases(5000, 1))
    assert served["model_id"] == job["id"]
    promotion, auc = job["promotion"], job["comparison"]["roc_auc"]
    assert (promotion["promoted"], promotion["metric"]) == (True, "roc_auc")
    assert f"{auc['value']:.4g} against {auc['against']:.4g}" in promotion["reason"]
    alias = ok(api.get("/aliases/changed"))
    assert alias["previous_model_id"] == job["against_model_id"] == old_model
    assert alias["history"][0]["note"] == promotion["reason"]

    model, report = ok(api.get(f"/models/{job['id']}")), ok(api.get(job["links"]["metrics"]))
    assert (model["name"], model["notes"]) == ("Risk (retrained)", "For Ann")
    assert model["dataset_id"] == report["dataset"]["id"] == job["result_dataset_id"]
    assert (report["comparison"], report["against"]["rows"]) == (job["comparison"], 200)
    assert ids(training_rows(api, job)) == ids(cases(0, 800))
    assert api.get(f"/ui/jobs/{job['id']}").headers["location"] == f"/ui/models/{job['id']}"

    # The model that was promoted is the one that was compared.
    held_back = ok(api.post("/datasets", json=CHANGED[600:]), 201)["id"]
    request = {"model_id": "changed", "against": old_model, "dataset_id": held_back}
    evaluation = ok(api.post("/evaluations", json=request, params={"wait": TIMEOUT_SECONDS}))
    again = ok(api.get(evaluation["links"]["metrics"]))["comparison"]["roc_auc"]
    assert again["interval"] == pytest.approx(auc["interval"])

    later = cases(1000, 200, slope=-2)
    predict(api, "changed", later)
    label(api, monitor_id, [flipped(CHANGED[0]), *later])
    second = retrain(api, monitor_id)
    rows = training_rows(api, second)
    assert ids(rows) == ids(cases(0, 1100))
    assert rows[200]["y"] != CHANGED[0]["y"]
    assert (second["name"], second["promotion"]["promoted"]) == ("Risk (retrained)", False)


def test_without_a_change_the_alias_stays_and_says_why(api, old_model):
    monitor_id = watch(api, old_model, cases(200, 120), "steady")
    before = ok(api.get("/aliases/steady"))
    promotion = retrain(api, monitor_id, IF_BETTER | {"metric": "brier"})["promotion"]
    assert not promotion["promoted"]
    assert "is not clearly better" in promotion["reason"]
    assert "lower is better" in promotion["reason"]
    after = ok(api.get("/aliases/steady"))
    kept = after["history"].pop(0)
    assert (kept["action"], kept["note"], after) == ("keep", promotion["reason"], before)


def test_an_alias_that_changed_meanwhile_is_left_alone(api, old_model):
    monitor_id, other = watch(api, old_model, CHANGED, "raced"), train(api)
    with busy_worker(api):
        cancelled, job = (ok(post(api, monitor_id, IF_BETTER, wait=0), 202) for _ in range(2))
        ok(api.post(f"/jobs/{cancelled['id']}/cancel"))
        ok(api.put("/aliases/raced", json={"model_id": other}))
    assert (job["promotion"]["metric"], job["promotion"]["promoted"]) == ("roc_auc", None)
    job = finished(api, job["id"])
    assert job["comparison"]["roc_auc"]["verdict"] == "better"
    assert f"was switched to {other} meanwhile" in job["promotion"]["reason"]
    alias = ok(api.get("/aliases/raced"))
    assert (alias["model_id"], len(alias["history"])) == (other, 3)


def test_a_copy_keeps_its_threshold_after_its_original_is_deleted(api):
    original = train(api, weight="w", rows=cases(0, 200, w=[1, 3] * 100))
    copy = ok(api.post(f"/models/{original}/copies", json={"threshold": 0.2}), 201)["id"]
    assert api.delete(f"/models/{original}").status_code == 204
    job = retrain(api, watch(api, copy, cases(200, 60, w=["4", None] * 30)))
    assert ok(api.get(f"/models/{job['id']}"))["threshold"] == 0.2
    assert [row["w"] for row in training_rows(api, job)[200:202]] == [4, pytest.approx(2.26, 0.01)]
    assert "column_absent" in {warning["code"] for warning in job["warnings"]}


def test_rows_that_were_logged_without_one_of_the_models_inputs_are_left_out(api, old_model):
    def with_z(first, count):
        return cases(first, count, z=[number % 7 for number in range(count)])

    monitor_id = watch(api, old_model, with_z(200, 100), "widened")
    wider = {"model_id": train(api, with_z(0, 200)), "force": True}
    ok(api.put("/aliases/widened", json=wider))
    assert "100 labelled" in error_detail(post(api, monitor_id), 422, "too_few_labelled_rows")
    predict(api, "widened", later := with_z(300, 60))
    label(api, monitor_id, later)
    job = retrain(api, monitor_id)
    assert ids(training_rows(api, job)[200:]) == ids(later[:30])
    assert "inputs_not_logged" in {warning["code"] for warning in job["warnings"]}


def test_what_cannot_be_retrained_is_refused_with_its_cause(api):
    model_id = train(api)
    monitor_id = watch(api, model_id, [])
    assert "no prediction" in error_detail(post(api, monitor_id), 422, "too_few_labelled_rows")
    error_detail(post(api, monitor_id, IF_BETTER), 422, "alias_required")
    error_detail(post(api, monitor_id, {"metric": "rmse"}), 422, "invalid_metric")
    error_detail(post(api, monitor_id, {"promote": "always"}), 422, "invalid_field")
    error_detail(post(api, "nothing"), 404, "monitor_not_found")

    rows = [row | {"y": "no"} for row in cases(200, 40)]
    predict(api, model_id, rows)
    label(api, monitor_id, rows[:5])
    assert "has 5" in error_detail(post(api, monitor_id), 422, "too_few_labelled_rows")
    label(api, monitor_id, rows)
    error_detail(post(api, monitor_id), 422, "one_class")
    error_detail(post(api, monitor_id, {"from": "2999-01-01"}), 422, "too_few_labelled_rows")

    imported = ok(api.post("/models", content=api.get(f"/models/{model_id}/download").content), 201)
    reply = post(api, watch(api, imported["id"], []))
    assert "imported" in error_detail(reply, 409, "no_training_table")
    api.delete(f"/datasets/{ok(api.get(f'/models/{model_id}'))['dataset_id']}")
    assert "deleted" in error_detail(post(api, monitor_id), 409, "no_training_table")
