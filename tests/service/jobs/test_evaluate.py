import pytest

from tests.api import (
    ENDLESS,
    NEW_ROWS,
    ROWS,
    all_items,
    as_csv,
    error_detail,
    finished,
    ok,
    submit,
    trained,
)
from tests.evaluation.oracle import assert_report_matches_scikit_learn
from tests.servers import TIMEOUT_SECONDS


def stored(api, rows, **dialect):
    return ok(api.post("/datasets", content=as_csv(rows, **dialect)), 201)["id"]


def post(api, model_id, dataset_id, headers=None, wait=TIMEOUT_SECONDS, **fields):
    body = {"model_id": model_id, "dataset_id": dataset_id, **fields}
    return api.post("/evaluations", json=body, params={"wait": wait}, headers=headers)


def report_of(api, *ids, **fields):
    job = ok(post(api, *ids, **fields))
    assert (job["kind"], job["status"]) == ("evaluate", "succeeded"), job
    return ok(api.get(job["links"]["metrics"]))


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


def test_the_report_is_of_what_the_model_serves(api, model_id):
    report = report_of(api, model_id, stored(api, NEW_ROWS, delimiter=";"), slices=["plan"])
    items = all_items(api, f"/metrics/{report['id']}/scores")
    served = ok(api.post("/predict", json={"model_id": model_id, "rows": NEW_ROWS}))
    assert [item["score"] for item in items] == served["scores"]
    assert [item["predicted"] for item in items] == served["predictions"]
    assert [item["actual"] for item in items] == [row["left"] for row in NEW_ROWS]
    assert_report_matches_scikit_learn(report, items)
    sizes = {each["label"]: each["rows"] for each in report["slices"]["plan"]}
    assert sizes == {plan: sum(row["plan"] == plan for row in NEW_ROWS) for plan in sizes}
    assert ok(api.get(f"/metrics/{report['id']}?beta=1")) == report
    assert sum(row["left"] == "Yes" for row in NEW_ROWS) < 50
    assert codes(report) == {"few_positives"}
    error_detail(api.get(f"/models/{report['id']}"), 404, "model_not_found")


def test_cells_are_read_by_the_rules_of_training(api):
    codes_of = {"basic": "1.10", "plus": "1.1", "pro": "x"}
    rows = [row | {"plan": codes_of[row["plan"]]} for row in ROWS]
    model_id = trained(api, dataset_id=stored(api, rows))
    like_numbers = [row for row in rows if row["plan"] != "x"]
    report = report_of(api, model_id, stored(api, like_numbers))
    served = ok(api.post("/predict", json={"model_id": model_id, "rows": like_numbers}))
    items = all_items(api, f"/metrics/{report['id']}/scores")
    assert [item["score"] for item in items] == served["scores"]


def test_rows_keep_their_weights_and_positions(api):
    rows = [row | {"w": 1 + index % 3} for index, row in enumerate(ROWS)]
    model_id = trained(api, dataset_id=stored(api, rows), weight="w", target="spend")
    report = report_of(api, model_id, stored(api, [rows[0] | {"spend": None}, *rows[1:4]]))
    items = all_items(api, f"/metrics/{report['id']}/scores")
    assert [(item["row"], item["weight"]) for item in items] == [(1, 2), (2, 3), (3, 1)]
    assert "missing_target" in codes(report)
    assert "column_absent" in codes(report_of(api, model_id, stored(api, NEW_ROWS)))


def test_a_later_export_is_evaluated_on_its_new_rows(api, model_id):
    report = report_of(api, model_id, stored(api, ROWS + NEW_ROWS))
    items = all_items(api, f"/metrics/{report['id']}/scores")
    assert [item["actual"] for item in items] == [row["left"] for row in NEW_ROWS]
    assert "training_rows" in codes(report)


def test_a_table_that_would_mislead_brings_a_warning(api, model_id, dataset_id):
    assert "training_dataset" in codes(report_of(api, model_id, dataset_id))
    assert "training_dataset" in codes(report_of(api, model_id, stored(api, ROWS)))
    assert "training_dataset" not in codes(report_of(api, model_id, stored(api, NEW_ROWS)))
    body = {"dataset_id": dataset_id, "target": "left", "resampler": "smote"}
    balanced = finished(api, ok(api.post("/resample", json=body), 202)["id"])["result_dataset_id"]
    assert "resampled_dataset" in codes(report_of(api, model_id, balanced))
    stayers = report_of(api, model_id, stored(api, [row for row in ROWS if row["left"] == "No"]))
    assert "class_absent" in codes(stayers)
    assert stayers["metrics"]["roc_auc"] is stayers["intervals"]["roc_auc"] is None


@pytest.mark.parametrize(
    ("rows", "fields", "code", "named"),
    [
        ([{"months": 1, "left": "No"}], {}, "missing_column", "plan"),
        ([{"months": 1, "plan": "pro"}], {}, "missing_column", "left"),
        ([ROWS[1] | {"left": "Maybe"}], {}, "unknown_label", "Maybe"),
        ([ROWS[1] | {"left": None}], {}, "invalid_target", "left"),
        ([ROWS[1] | {"months": "many"}], {}, "unreadable_value", "many"),
        (ROWS[:5], {"slices": ["plna"]}, "unknown_column", "'plan'"),
    ],
)
def test_what_cannot_be_evaluated_is_rejected_before_queueing(
    api, model_id, rows, fields, code, named
):
    assert named in error_detail(post(api, model_id, stored(api, rows), **fields), 422, code)


@pytest.mark.parametrize(
    ("classes", "label", "listed"),
    [((0, 1), "maybe", "0, 1"), ((False, True), "gone", "false, true")],
)
def test_a_label_of_another_type_is_rejected_with_the_classes(api, classes, label, listed):
    model_id = trained(api, rows=[row | {"left": classes[row["left"] == "Yes"]} for row in ROWS])
    reply = post(api, model_id, stored(api, [ROWS[1] | {"left": label}]))
    detail = error_detail(reply, 422, "unknown_label").replace("'", "").lower()
    assert detail == f"row 1, column left: there is no class {label}; the classes are {listed}"


def test_yes_and_no_are_evaluated_against_a_model_of_ones_and_zeros(api, dataset_id):
    numbered = [row | {"left": int(row["left"] == "Yes")} for row in ROWS]
    model_id = trained(api, rows=numbered)
    jobs = [ok(post(api, model_id, table), 200) for table in (dataset_id, stored(api, numbered))]
    worded, plain = (ok(api.get(f"/metrics/{job['id']}"))["confusion_matrix"] for job in jobs)
    assert worded == plain
    assert sum(worded["counts"][1]) == sum(row["left"] for row in numbered)


def test_a_table_without_the_target_is_asked_for_true_values(api, model_id):
    reply = post(api, model_id, stored(api, [{"months": 1, "plan": "pro", "lft": "No"}]))
    detail = error_detail(reply, 422, "missing_column")
    assert "true value" in detail
    assert "is it 'lft'?" in detail
    assert "empty" not in detail


def test_a_key_returns_the_first_job(api, model_id, dataset_id):
    first, again = (ok(post(api, model_id, dataset_id, {"Idempotency-Key": "e"})) for _ in "12")
    assert first["id"] == again["id"]


def test_a_model_stays_while_it_is_evaluated_and_the_report_outlives_it(api, dataset_id):
    model_id, blocker = trained(api, dataset_id=dataset_id), submit(api, ENDLESS)
    try:
        job_id = ok(post(api, model_id, dataset_id, wait=0), 202)["id"]
        assert job_id in error_detail(api.delete(f"/models/{model_id}"), 409, "model_in_use")
        error_detail(api.get(f"/metrics/{job_id}"), 409, "report_not_ready")
        error_detail(post(api, blocker, dataset_id), 409, "model_not_ready")
    finally:
        ok(api.post(f"/jobs/{blocker}/cancel"))
    finished(api, job_id)
    error_detail(api.delete(f"/metrics/{model_id}"), 409, "report_in_use")
    assert api.delete(f"/models/{model_id}").status_code == 204
    error_detail(post(api, model_id, dataset_id), 404, "model_not_found")
    assert ok(api.get(f"/metrics/{job_id}?beta=2"))["beta"] == 2
    assert api.delete(f"/metrics/{job_id}").status_code == 204
    error_detail(api.get(f"/metrics/{job_id}/scores"), 404, "report_not_found")
