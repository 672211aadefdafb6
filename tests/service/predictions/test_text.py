"""A model with a text column, through every route that scores or describes it."""

import uuid

import pytest

from tests.api import WANT_CSV, as_csv, error_detail, ok, read_csv, run_job, trained
from tests.reviews import review, review_rows

_ROWS = [
    {"review": "=1+1 " + review("Broken!"), "price": 0.5},
    {"review": "Broken lamp, " * 30, "price": 1.5},
    {"review": None, "price": 0.5},
]


def test_every_route_gives_the_same_words(api, reviews_model):
    fields = {"model_id": reviews_model, "explain": True, "reasons": 1}
    reply = ok(api.post("/predict", json=fields | {"rows": _ROWS}))
    words = [each["words"]["review"] for each in reply["explanations"]]
    assert [[word["word"] for word in row[:1]] for row in words] == [["Broken"], ["Broken"], []]
    short = _ROWS[1]["review"][:199] + "…"
    assert reply["reasons"][1][0]["value"] == short

    from_file = ok(api.post("/predict", params=fields, content=as_csv(_ROWS)))
    assert from_file["explanations"] == reply["explanations"]
    dataset = ok(api.post("/datasets", content=as_csv(_ROWS)), 201)
    jobs = [
        run_job(api, "/batch-predictions", dataset_id=dataset["id"], **fields | change)
        for change in ({}, {"reasons": None})
    ]
    flat = read_csv(api.post("/predict", json=fields | {"rows": _ROWS}, headers=WANT_CSV))
    batch, from_stored = (read_csv(api.get(job["links"]["download"])) for job in jobs)
    listed = [", ".join(f"{w['word']} ({w['contribution']:+.3g})" for w in row) for row in words]
    for table in (flat, batch, from_stored):
        assert [row["words_review"] for row in table] == listed
        assert [float(row["probability_Yes"]) for row in table] == reply["scores"]
    for table in (flat, batch):
        assert [row["reason_1_value"] for row in table[:2]] == [f"'{_ROWS[0]['review']}", short]


def test_a_model_without_text_gives_no_words(api, model_id):
    request = {"model_id": model_id, "rows": [{"months": 2, "plan": "basic"}], "explain": True}
    assert "words" not in ok(api.post("/predict", json=request))["explanations"][0]


def test_the_open_inference_protocol_takes_text(api, reviews_model):
    path = f"/v2/models/{reviews_model}"
    inputs = ok(api.get(path))["inputs"]
    assert [each["datatype"] for each in inputs] == ["BYTES", "FP64"]
    tensors = [
        each | {"shape": [3], "data": [row[each["name"]] or "" for row in _ROWS]} for each in inputs
    ]
    outputs = ok(api.post(f"{path}/infer", json={"inputs": tensors}))["outputs"]
    reply = ok(api.post("/predict", json={"model_id": reviews_model, "rows": _ROWS}))
    assert outputs[-1]["data"] == reply["scores"]


def test_a_json_cell_is_held_to_the_limit_of_a_files_cell(api, reviews_model):
    rows = [_ROWS[0], {"review": "é" * 500_001, "price": 1}]
    reply = api.post("/predict", json={"model_id": reviews_model, "rows": rows})
    detail = error_detail(reply, 413, "too_large")
    assert "row 2, column 'review'" in detail
    assert "WOODLOT_MAX_CELL_BYTES" in detail


def test_the_model_is_described_and_drawn(api, reviews_model):
    path = f"/models/{reviews_model}"
    described = ok(api.get(path))["input_schema"][0]
    assert described == {"name": "review", "type": "text", "categories": None}
    root = ok(api.get(f"{path}/trees/0"))["nodes"][0]["split"]
    assert (root["column"], root["part"][:4]) == ("review", "text")
    assert "review (text" in api.get(f"/metrics/{reviews_model}/report").text
    effects = api.get(f"{path}/effects?column=review")
    assert "free text" in error_detail(effects, 422, "effects_not_applicable")
    assert "'review'" in error_detail(
        api.get(f"{path}/download?format=onnx"), 422, "not_exportable"
    )


@pytest.fixture(scope="module")
def category_model(api):
    rows = [row | {"review": row["mood"]} for row in review_rows(100)]
    quick = {"algorithm": "decision_tree", "params": {}, "validation": {"method": "holdout"}}
    return trained(api, rows=rows, target="returned", features=["review", "price"], **quick)


@pytest.mark.parametrize(("to_text", "status"), [(True, 200), (False, 409)])
def test_text_may_follow_a_category_but_not_the_reverse(
    api, reviews_model, category_model, to_text, status
):
    before, after = (category_model, reviews_model) if to_text else (reviews_model, category_model)
    path = f"/aliases/live-{uuid.uuid4().hex[:8]}"
    ok(api.put(path, json={"model_id": before}))
    reply = api.put(path, json={"model_id": after})
    assert reply.status_code == status
    assert to_text or "reads 'review' as categories, not as text" in reply.text
