"""`POST /predict` with JSON rows and with files."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import delete

import woodlot
from tests.api import CSV, ROWS, WANT_CSV, as_csv, error_detail, ok, read_csv, trained
from tests.servers import settings_of, until
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import ModelRecord


def predict(api, model_id, rows=ROWS, headers=None, **fields):
    return api.post("/predict", json={"model_id": model_id, "rows": rows} | fields, headers=headers)


@pytest.fixture(scope="module")
def expected(api, model_id):
    return ok(predict(api, model_id))


def test_scores_probabilities_and_labels_are_consistent(expected):
    assert (expected["classes"], expected["positive_class"]) == (["No", "Yes"], "Yes")
    assert expected["scores"] == [probabilities[1] for probabilities in expected["probabilities"]]
    labels = ["Yes" if score >= expected["threshold"] else "No" for score in expected["scores"]]
    assert expected["predictions"] == labels


@pytest.mark.parametrize(
    "form",
    [
        {"content": CSV},
        {"content": gzip.compress(CSV)},
        {"content": as_csv([dict(reversed(row.items())) for row in ROWS], delimiter=";")},
        {"content": json.dumps(ROWS)},
        {"content": "\n".join(map(json.dumps, ROWS))},
        {"json": {"rows": ROWS}},
        {"files": {"file": CSV}},
    ],
)
def test_a_file_predicts_the_same_as_json_rows(api, model_id, expected, form):
    assert ok(api.post("/predict", params={"model_id": model_id}, **form)) == expected


@pytest.mark.parametrize("first", ["threshold", "keep", "rows", "rows per page", "model_id"])
@pytest.mark.parametrize("count", [1, 3])
def test_json_lines_may_open_with_any_column(api, model_id, expected, first, count):
    lines = "".join(json.dumps({first: 1} | row) + "\n" for row in ROWS[:count])
    reply = ok(api.post("/predict", params={"model_id": model_id}, content=lines))
    assert (reply["scores"], reply["threshold"]) == (
        expected["scores"][:count],
        expected["threshold"],
    )


@pytest.mark.parametrize("path", ["/predict?model_id=any", "/train"])
@pytest.mark.parametrize("unknown", ["id", "treshold"])
@pytest.mark.parametrize("indent", [None, 0])
def test_an_unknown_field_before_the_rows_is_refused(api, path, unknown, indent):
    reply = api.post(path, content=json.dumps({unknown: 0.9, "rows": ROWS[:2]}, indent=indent))
    assert f"unknown field {unknown!r}" in error_detail(reply, 422, "unknown_field")


def test_multi_line_json_is_not_mistaken_for_json_lines(api, model_id):
    body = f'{{"threshold": 0.9, "rows": [{json.dumps(ROWS[0])}\n]}}'
    assert ok(api.post("/predict", params={"model_id": model_id}, content=body))["threshold"] == 0.9


def test_eight_simultaneous_predictions_each_get_their_own_answer(api, dataset_id, expected):
    uncached = trained(api, dataset_id=dataset_id)
    parts = [slice(start, start + size) for start in range(4) for size in (1, 250)]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda part: ok(predict(api, uncached, ROWS[part]))["scores"], parts)
    assert list(replies) == [expected["scores"][part] for part in parts]


def test_a_score_at_the_threshold_is_positive(api, model_id, expected):
    row = expected["predictions"].index("No")
    reply = ok(predict(api, model_id, [ROWS[row]], threshold=expected["scores"][row]))
    assert reply["predictions"] == ["Yes"]


def test_a_downloaded_model_predicts_the_same(api, model_id, expected, tmp_path):
    path = tmp_path / "model.woodlot"
    path.write_bytes(api.get(f"/models/{model_id}/download").content)
    assert woodlot.load(path).predict_proba(ROWS).tolist() == expected["probabilities"]


def test_kept_text_is_exact_in_json_and_never_a_formula_in_csv(api, model_id):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "\tx", "-3.5", 'a,"b"\nc', "größe", "007"]
    rows = [ROWS[1] | {"=note": note} for note in notes]
    assert ok(predict(api, model_id, rows, keep=["=note"]))["kept"] == [{"=note": n} for n in notes]
    table = read_csv(predict(api, model_id, rows, WANT_CSV, keep=["=note"]))
    assert list(table[0]) == ["'=note", "prediction", "probability_No", "probability_Yes"]
    assert [row["'=note"] for row in table] == [f"'{note}" for note in notes[:4]] + notes[4:]


def test_a_star_keeps_every_column(api, model_id):
    rows = [{"months": 3, "plan": "pro"}, {"plan": "pro", "months": 4, "note": "late"}]
    assert ok(predict(api, model_id, rows, keep=["*"]))["kept"] == [
        rows[0] | {"note": None},
        rows[1],
    ]
    query = {"model_id": model_id, "keep": "*"}
    table = read_csv(api.post("/predict", params=query, content=CSV, headers=WANT_CSV))
    assert list(table[0]) == [*ROWS[0], "prediction", "probability_No", "probability_Yes"]


def test_a_file_is_scored_into_csv(api, model_id, expected):
    query = {"model_id": model_id, "keep": "customer,plan"}
    table = read_csv(api.post("/predict", params=query, content=CSV, headers=WANT_CSV))
    assert [row["customer"] for row in table] == [row["customer"] for row in ROWS]
    assert [float(row["probability_Yes"]) for row in table] == expected["scores"]


def test_an_unseen_category_is_answered_with_a_warning(api, model_id):
    rows = [{"months": 3, "plan": "trial"}]
    (warning,) = ok(predict(api, model_id, rows))["warnings"]
    assert warning["column"] == "plan"
    assert predict(api, model_id, rows, WANT_CSV).headers["woodlot-warnings"] == warning["code"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rows": [{"months": 3}]}, "'plan'"),
        ({"rows": [{"months": "soon", "plan": "pro"}]}, "'soon'"),
        ({"rows": []}, "rows"),
        ({"keep": ["costumer"]}, "did you mean 'customer'?"),
        ({"threshold": 1.5}, "threshold"),
        ({"treshold": 0.5}, "did you mean 'threshold'?"),
    ],
)
def test_a_bad_request_names_its_cause(api, model_id, fields, cause):
    assert cause in ok(predict(api, model_id, **fields), 422)["detail"]


def test_a_deleted_model_stops_being_served(api, dataset_id):
    model_id = trained(api, dataset_id=dataset_id)
    ok(predict(api, model_id))
    assert api.delete(f"/models/{model_id}").status_code == 204
    error_detail(predict(api, model_id), 404, "model_not_found")
    error_detail(api.get(f"/metrics/{model_id}"), 404, "report_not_found")
    assert model_id not in [model["id"] for model in ok(api.get("/models"))["items"]]


def test_a_deletion_by_another_process_is_noticed(api, server, dataset_id):
    model_id = trained(api, dataset_id=dataset_id)
    ok(predict(api, model_id))
    with closing(Database(settings_of(server.data_dir))) as other, other.write() as session:
        session.execute(delete(ModelRecord).where(ModelRecord.id == model_id))
    until(lambda: predict(api, model_id, ROWS[:1]).status_code == 404)
