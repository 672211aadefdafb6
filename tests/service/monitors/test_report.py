"""Outcomes, the report, its alerts and the dataset of a log, through the API."""

import io
import re
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.api import (
    NEW_ROWS,
    POLICIES,
    ROWS,
    all_items,
    as_csv,
    error_detail,
    ok,
    run_job,
    trained,
)
from tests.evaluation import oracle
from tests.servers import Server, until

QUANTILE = {
    "target": "spend",
    "algorithm": "extreme_boosting",
    "objective": {"name": "quantile", "params": {"level": 0.8}},
    "params": {"n_estimators": 10},
    "validation": {"method": "holdout"},
}


@contextmanager
def monitoring(api, model_id, key="customer"):
    id = ok(api.post("/monitors", json={"model_id": model_id, "key": key}), 201)["id"]
    yield f"/monitors/{id}"
    assert api.delete(f"/monitors/{id}").status_code == 204


@pytest.fixture
def monitor(api, model_id):
    with monitoring(api, model_id) as path:
        yield path


def predict(api, model_id, rows, **options):
    return ok(api.post("/predict", json={"model_id": model_id, "rows": rows, **options}))


def send(api, monitor, rows):
    return ok(api.post(f"{monitor}/outcomes", json={"rows": rows}))


def column(rows, name):
    return np.array([row[name] for row in rows])


def codes(items):
    return [item["code"] for item in items]


def gauge(api, monitor, code):
    pattern = rf'woodlot_monitor_alerts{{code="{code}",.*"{monitor.split("/")[-1]}"}} (\S+)'
    found = re.search(pattern, api.get("/metrics").text)
    return found and float(found[1])


def flipped(rows):
    return [row | {"left": "No" if row["left"] == "Yes" else "Yes"} for row in rows]


def test_an_empty_log_one_row_and_one_class_are_reported(api, model_id, monitor):
    empty = ok(api.get(monitor))
    assert (empty["predictions"], empty["labelled"], empty["metrics"]) == (0, 0, {})
    assert empty["windows"] == empty["alerts"] == empty["drift"] == []
    error_detail(api.post(f"{monitor}/datasets"), 422, "empty_table")
    for rows in (
        NEW_ROWS[:1],
        [row for row in NEW_ROWS[1:9] if row["left"] == NEW_ROWS[0]["left"]],
    ):
        predict(api, model_id, rows)
        send(api, monitor, rows)
        report = ok(api.get(monitor))
        assert report["metrics"]["roc_auc"] is None
        assert 0 <= report["metrics"]["accuracy"] <= 1
        assert report["alerts"] == []


def test_binary_metrics_are_of_the_decisions_that_were_served(api, model_id, monitor):
    replies = [
        predict(api, model_id, NEW_ROWS[:60]),
        predict(api, model_id, NEW_ROWS[60:], threshold=0.1),
    ]
    before = ok(api.get(monitor))
    send(api, monitor, NEW_ROWS[:100])
    report, training = ok(api.get(monitor)), ok(api.get(f"/metrics/{model_id}"))

    scores, labels = (
        np.concatenate([r[name] for r in replies]) for name in ("scores", "predictions")
    )
    positive, weights = report["positive_class"], np.ones(100)
    actual, flagged = column(NEW_ROWS[:100], "left") == positive, labels[:100] == positive
    expected = oracle.class_metrics(actual, flagged, scores[:100], weights, 1.0)
    oracle.assert_metrics(report, expected | oracle.losses(actual, scores[:100], weights))
    assert (report["predictions"], report["labelled"], report["alerts"]) == (120, 100, [])
    assert report["training"] == {name: training[name] for name in ("metrics", "intervals")}
    assert report["intervals"].keys() == training["intervals"].keys()
    assert report["mean_score"] == pytest.approx(scores.mean())
    assert sum(window["labelled"] for window in report["windows"]) == 100
    assert before["metrics"] == {}
    right = np.where(labels == positive, scores, 1 - scores)
    assert before["estimate"]["estimated"] is True
    assert before["estimate"]["metrics"]["accuracy"] == pytest.approx(right.mean())


def test_multiclass_metrics_and_no_estimate_from_a_deep_tree(api, dataset_id):
    model_id = trained(
        api, dataset_id=dataset_id, target="mood", algorithm="decision_tree", params={}
    )
    with monitoring(api, model_id) as monitor:
        reply = predict(api, model_id, NEW_ROWS)
        send(api, monitor, NEW_ROWS)
        report = ok(api.get(monitor))
    served = np.array(reply["predictions"]), np.array(reply["probabilities"])
    expected = oracle.macro_metrics(column(NEW_ROWS, "mood"), *served, np.ones(120), 1.0)
    oracle.assert_metrics(report, expected)
    assert report["estimate"] is None


@pytest.mark.parametrize("kind", ["exposure", "quantile"])
def test_regression_metrics(api, dataset_id, claims_model, kind):
    model_id, target = claims_model, "claims"
    rows = [row | {"customer": number} for number, row in enumerate(POLICIES)]
    if kind == "quantile":
        model_id, target, rows = trained(api, dataset_id=dataset_id, **QUANTILE), "spend", NEW_ROWS
    with monitoring(api, model_id) as monitor:
        reply = predict(api, model_id, rows, interval=0.9)
        send(api, monitor, rows)
        report = ok(api.get(monitor))
    columns = {name: np.array(reply[name]) for name in ("lower", "upper")} | {
        "actual": column(rows, target),
        "predicted": np.array(reply["predictions"]),
        "weight": np.ones(len(rows)),
    }
    columns |= {"exposure": column(rows, "years")} if kind == "exposure" else {}
    objective = ok(api.get(f"/metrics/{model_id}"))["objective"]
    oracle.assert_metrics(report, oracle.regression_metrics(columns, objective))
    assert report["metrics"].keys() == report["training"]["metrics"].keys()
    assert report["estimate"] is None


def test_outcomes_come_early_twice_blank_and_corrected(api, model_id, monitor):
    def outcomes(text):
        receipt = ok(api.post(f"{monitor}/outcomes", content=f"Customer;left\n{text}".encode()))
        return [receipt[name] for name in ("rows", "blank", "repeated", "matched", "unmatched")]

    assert outcomes("007;yes\n7;Yes\n7;NO\n8;\nother;No\n") == [5, 1, 1, 0, 3]
    predict(api, model_id, [NEW_ROWS[1] | {"customer": key} for key in ("007", 7, 8, 7.0)])
    assert outcomes("007;No\n7;\n") == [2, 1, 0, 1, 0]
    pq.write_table(pa.table({"customer": [8], "left": ["Yes"]}), file := io.BytesIO())
    ok(api.post(f"{monitor}/outcomes", files={"file": file.getvalue()}))

    report = ok(api.get(monitor))
    assert (report["labelled"], report["outcomes"]) == (3, {"matched": 3, "unmatched": 1})
    stored = all_items(api, f"/datasets/{ok(api.post(f'{monitor}/datasets'), 201)['id']}/rows")
    pairs = [(row["customer"], row["left"]) for row in stored]
    assert pairs == [("007", "No"), ("7", None), ("8", "Yes"), ("7", "No")]


def test_an_outcome_stays_with_its_prediction_when_the_key_is_scored_again(api, model_id, monitor):
    row = NEW_ROWS[1] | {"left": "Yes"}
    predict(api, model_id, [row | {"months": 1}, row | {"months": 2}])
    send(api, monitor, [row])
    predict(api, model_id, [row | {"months": 3}])
    stored = all_items(api, f"/datasets/{ok(api.post(f'{monitor}/datasets'), 201)['id']}/rows")
    assert [each["left"] for each in stored] == [None, "Yes", None]
    send(api, monitor, flipped([row]))
    stored = all_items(api, f"/datasets/{ok(api.post(f'{monitor}/datasets'), 201)['id']}/rows")
    assert [each["left"] for each in stored] == [None, "Yes", "No"]


def test_a_resent_table_does_not_label_newer_predictions(api, model_id, monitor):
    def labelled_after(rows, **options):
        receipt = ok(api.post(f"{monitor}/outcomes", json={"rows": rows}, params=options))
        return ok(api.get(monitor))["labelled"], [each["code"] for each in receipt["warnings"]]

    rows = [NEW_ROWS[0] | {"customer": key, "left": ["Yes", "No"][key % 2]} for key in range(50)]
    old, one_changed = rows[:40], flipped(rows[:1]) + rows[1:40]
    predict(api, model_id, old)
    assert labelled_after(old) == labelled_after(old) == (40, [])
    predict(api, model_id, rows)
    assert labelled_after(old) == (40, ["resent_outcomes"])
    assert labelled_after(rows) == (50, ["resent_outcomes"])
    assert labelled_after(old[:1], resent=True) == (50, [])
    assert labelled_after(old, resent=False) == (90, [])
    predict(api, model_id, old)
    assert labelled_after(one_changed) == (130, [])


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("3/4/2024 9:00", "3/18/2024 0:00", {}),
        ("04.03.2024 09:00", "18.03.24", {}),
        ("4-Mar-2024 9:00 AM", "2024/03/18", {}),
        ("45355.375", "45369", {}),
        ("4/3/2024 9:00", "2024-03-18", {"day_first": True}),
    ],
)
def test_date_keys_match_as_a_spreadsheet_saves_them(
    api, model_id, monitor, first, second, options
):
    keys = ["1/2/2024", "2024-03-04 09:00:00", "2024-04-03 09:00:00", "2024-03-18"]
    predict(api, model_id, [NEW_ROWS[1] | {"customer": key} for key in keys])
    table = f"customer,left\n1/2/2024,No\n{first},Yes\n{second},No\n"

    assert ok(api.post(f"{monitor}/outcomes", content=table, params=options))["warnings"] == []

    stored = all_items(api, f"/datasets/{ok(api.post(f'{monitor}/datasets'), 201)['id']}/rows")
    assert [row["left"] for row in stored] == ["No", "Yes", None, "No"]


def test_a_date_key_in_an_unknown_order_is_refused(api, model_id, monitor):
    predict(api, model_id, [NEW_ROWS[1] | {"customer": "2024-03-04"}])
    reply = api.post(f"{monitor}/outcomes", content="customer,left\nx,\ny,No\n3/4/2024,No\n")
    assert re.match("row 3, .*day_first", error_detail(reply, 422, "unreadable_value"))


def test_an_unmatched_key_is_shown_beside_a_logged_one(api, model_id, monitor):
    rows = [NEW_ROWS[1] | {"customer": key} for key in ("100", "7", "007")]
    assert send(api, monitor, rows)["warnings"] == []
    predict(api, model_id, rows[::2])

    (warning,) = send(api, monitor, rows)["warnings"]

    assert warning["code"] == "unmatched_keys"
    assert re.match("row 2, .* '7'.* '007'", warning["message"])


def test_a_retried_upload_does_not_undo_a_correction(api, model_id, monitor):
    row, key = NEW_ROWS[1] | {"left": "Yes"}, {"Idempotency-Key": monitor}
    predict(api, model_id, [row])
    ok(api.post(f"{monitor}/outcomes", json={"rows": [row]}, headers=key))
    send(api, monitor, flipped([row]))
    ok(api.post(f"{monitor}/outcomes", json={"rows": [row]}, headers=key))
    matrix = ok(api.get(monitor))["confusion_matrix"]
    assert sum(matrix["counts"][matrix["labels"].index("No")]) == 1


@pytest.mark.parametrize(
    ("table", "code", "cause"),
    [
        ("customer,left\na,Yes\nb,Maybe\n", "unknown_label", "row 2, column 'left'"),
        ("customer,left\na,Yes\n,No\n", "missing_key", "row 2, column 'customer'"),
        ("id,left\na,Yes\n", "missing_column", "no column 'customer'"),
        ("customer,gone\na,Yes\n", "missing_column", "no column 'left'"),
        ("customer,claims\na,1\nb,many\nc,2\n", "unreadable_value", "row 2, column 'claims'"),
        ("customer,claims\na,1\nb,-2\n", "invalid_target", "row 2, column 'claims': -2"),
    ],
)
def test_a_bad_table_is_refused_whole(api, model_id, claims_model, table, code, cause):
    with monitoring(api, claims_model if "claims" in table else model_id) as monitor:
        assert cause in error_detail(api.post(f"{monitor}/outcomes", content=table), 422, code)
        assert ok(api.get(monitor))["outcomes"] == {"matched": 0, "unmatched": 0}


def test_outcomes_need_a_key(api, model_id):
    with monitoring(api, model_id, None) as monitor:
        reply = api.post(f"{monitor}/outcomes", content=as_csv(NEW_ROWS))
        error_detail(reply, 409, "monitor_has_no_key")
        predict(api, model_id, NEW_ROWS)
        assert ok(api.get(monitor))["alerts"] == []
        assert ok(api.post(f"{monitor}/datasets"), 201)["rows"] == len(NEW_ROWS)


def test_periods(api, model_id, monitor):
    predict(api, model_id, NEW_ROWS[:5])
    now = datetime.now(UTC)
    predict(api, model_id, NEW_ROWS[5:7])

    def count(query):
        return ok(api.get(f"{monitor}?{query}"))["predictions"]

    naive = now.replace(tzinfo=None)
    assert count(f"from={naive.isoformat()}") == count(f"from={naive.isoformat()}Z") == 2
    assert count(f"to={(naive + timedelta(hours=2)).isoformat()}+02:00") == 5
    assert count(f"from={now.date() - timedelta(1)}&to={now.date() + timedelta(1)}") == 7
    assert count("from=0001-01-01&to=9999-12-31") == count("from=&to=") == 7
    assert count("to=2001-01-01") == count("from=9999-01-01") == 0
    for query in ("from=today", "to=2026-13-01", "from=2026-02-01&to=2026-01-01", "window=0s"):
        error_detail(api.get(f"{monitor}?{query}"), 422, "invalid_field")


def test_each_window_has_its_own_rows_metrics_and_rates(api, model_id, monitor):
    changed = [row | {"months": None, "plan": "new"} for row in NEW_ROWS[60:]]
    replies = [predict(api, model_id, NEW_ROWS[:60])]
    time.sleep(1)
    replies.append(predict(api, model_id, changed))
    send(api, monitor, NEW_ROWS[:61])
    report = ok(api.get(monitor, params={"window": "1s"}))

    first, second = report["windows"]
    assert [(w["predictions"], w["labelled"]) for w in (first, second)] == [(60, 60), (60, 1)]
    is_right = np.concatenate([each["predictions"] for each in replies]) == column(NEW_ROWS, "left")
    assert first["metrics"]["accuracy"] == pytest.approx(is_right[:60].mean())
    assert (second["metrics"]["accuracy"], second["metrics"]["roc_auc"]) == (is_right[60], None)
    assert not any(each["drifted"] for each in first["drift"])
    drifted = {each["column"]: each for each in second["drift"] if each["drifted"]}
    assert drifted.keys() == {"months", "plan"}
    assert drifted["months"]["missing_rate"] == drifted["plan"]["unseen_rate"] == 1
    importances = [each["importance"] for each in report["drift"]]
    assert importances == sorted(importances, reverse=True)


def test_alerts_reach_prometheus_and_end_when_the_alias_moves(api, dataset_id, model_id):
    other_id = trained(api, dataset_id=dataset_id, seed=1)
    ok(api.put("/aliases/reported", json={"model_id": model_id}))
    with monitoring(api, "reported") as monitor:
        predict(api, "reported", ROWS)
        send(api, monitor, flipped(ROWS))
        in_days = [row | {"months": 30 * (row["months"] or 1), "customer": None} for row in ROWS]
        predict(api, "reported", in_days[:200])
        until(lambda: gauge(api, monitor, "input_drift") == 1)
        assert gauge(api, monitor, "performance_drop") == 1
        alerts = ok(api.get(monitor))["alerts"]
        assert codes(alerts) == ["input_drift", "score_drift", "performance_drop", "missing_keys"]
        assert alerts[0]["column"] == "months"

        ok(api.put("/aliases/reported", json={"model_id": other_id}))
        assert gauge(api, monitor, "input_drift") == 0
        predict(api, "reported", [row | {"customer": f"N{at}"} for at, row in enumerate(NEW_ROWS)])
        report = ok(api.get(monitor, params={"window": "520w"}))
        assert (report["report_model_id"], report["metrics"]) == (other_id, {})
        assert (report["predictions"], report["labelled"], report["without_key"]) == (620, 300, 200)
        assert (codes(report["alerts"]), codes(report["warnings"])) == (
            ["missing_keys"],
            ["several_models"],
        )
        assert [(w["model_id"], w["predictions"]) for w in report["windows"]] == [
            (model_id, 500),
            (other_id, 120),
        ]
        assert ok(api.get(monitor, params={"model_id": model_id}))["alerts"][:3] == alerts[:3]
    assert api.delete("/aliases/reported").status_code == 204


def test_api_processes_share_one_log_and_its_alerts(server, api, model_id, monitor):
    with Server(server.data_dir, workers=0) as second:
        other = second.client
        for start in range(0, 200, 20):
            predict(other if start % 40 else api, model_id, ROWS[start : start + 20])
        send(api, monitor, flipped(ROWS))
        until(lambda: [gauge(each, monitor, "performance_drop") for each in (api, other)] == [1, 1])
        until(lambda: ok(other.get(monitor))["labelled"] == 200)
        assert ok(api.get(monitor)) == ok(other.get(monitor))

        predict(other, model_id, ROWS[200:])
        second.terminate()  # It writes what is left as it stops.
    stored = all_items(api, f"/datasets/{ok(api.post(f'{monitor}/datasets'), 201)['id']}/rows")
    assert column(stored, "customer").tolist() == column(ROWS, "customer").tolist()
    assert column(stored, "left").tolist() == column(flipped(ROWS), "left").tolist()


def test_the_dataset_is_trained_on_and_evaluated_without_its_predictions(api):
    def renamed(rows):
        return [row | {"prediction": row["plan"]} for row in rows]

    model_id = trained(api, rows=renamed(ROWS), features=["months", "prediction"], slices=["spend"])
    with monitoring(api, model_id) as monitor:
        reply = predict(api, model_id, renamed(NEW_ROWS))
        send(api, monitor, NEW_ROWS[:100])
        dataset = ok(api.post(f"{monitor}/datasets", json={"name": "log"}), 201)
        assert (
            ok(api.post(f"{monitor}/datasets?labelled_only=true&from=2001-01-01"), 201)["rows"]
            == 100
        )
        report = ok(api.get(monitor))
    stored = all_items(api, f"/datasets/{dataset['id']}/rows")
    for name in ("customer", "months", "spend"):
        assert column(stored, name).tolist() == column(NEW_ROWS, name).tolist()
    assert column(stored, "logged_prediction").tolist() == reply["predictions"]
    scores = column(stored, f"probability_{reply['positive_class']}")
    assert scores.tolist() == reply["scores"]
    assert {row["model_id"] for row in stored} == {model_id}
    assert datetime.fromisoformat(stored[0]["predicted_at"]).year == datetime.now(UTC).year

    evaluation = run_job(api, "/evaluations", model_id=model_id, dataset_id=dataset["id"])
    assert ok(api.get(f"/metrics/{evaluation['id']}"))["metrics"].keys() == report["metrics"].keys()
    new_model = ok(api.get(f"/models/{trained(api, dataset_id=dataset['id'], features=None)}"))
    assert [each["name"] for each in new_model["input_schema"]] == ["months", "prediction", "spend"]


def test_an_imported_model_is_reported_without_a_training_report(api, model_id):
    archive = api.get(f"/models/{model_id}/download").content
    imported = ok(api.post("/models", content=archive), 201)["id"]
    with monitoring(api, imported) as monitor:
        predict(api, imported, NEW_ROWS)
        send(api, monitor, flipped(NEW_ROWS))
        report = ok(api.get(monitor))
    assert (report["training"], report["alerts"], report["labelled"]) == (None, [], 120)
    assert codes(report["warnings"]) == ["no_training_report"]
