"""Reasons: each row's largest positive contributions, in every form that they are served in."""

import io

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import woodlot
from tests.api import CSV, ROWS, WANT_CSV, as_csv, error_detail, ok, read_csv, run_job, trained

_SLOPES = {"price": 2.0, "age": -3.0, "rooms": 5.0}
_HOUSES = [{"price": at % 17 * 100, "age": at % 11, "rooms": at % 5} for at in range(187)]


@pytest.fixture(scope="module")
def linear(api):
    """A model that is exactly `_SLOPES`, and whose first column is written as money."""
    rows = [
        row | {"price": f"${row['price']:,}", "y": sum(_SLOPES[name] * row[name] for name in row)}
        for row in _HOUSES
    ]
    fit = {"algorithm": "linear", "params": {"alpha": 1e-9}, "validation": {"method": "holdout"}}
    return trained(api, rows=rows, target="y", features=list(_SLOPES), **fit)


def downloaded(api, job):
    return read_csv(api.get(job["links"]["download"]))


def test_reasons_are_the_terms_that_raise_a_row_with_the_cells_as_sent(api, linear):
    rows = [
        {"Price": "$1,500", "age": 0, "rooms": "4", "id": 7},
        {"price": 0, "age": 9, "rooms": 3},
        {"price": 0, "age": 9, "rooms": 0},
    ]
    means = pd.DataFrame(_HOUSES).mean()

    def reason(column, value, number):
        term = _SLOPES[column] * (number - means[column])
        return {"column": column, "value": value, "contribution": pytest.approx(term, abs=1e-4)}

    reply = ok(api.post("/predict", json={"model_id": linear, "rows": rows, "reasons": 2}))

    assert reply["reasons"] == [
        [reason("price", "$1,500", 1500), reason("age", 0, 0)],
        [reason("rooms", 3, 3)],
        [],
    ]
    assert (reply["explanation_scale"], "explanations" in reply) == ("value", False)


@pytest.mark.parametrize("target", ["left", "mood"])
def test_every_route_gives_the_reasons_that_the_explanation_implies(
    api, dataset_id, model_id, target, tmp_path
):
    if target == "mood":
        model_id = trained(api, dataset_id=dataset_id, target=target)
    fields = {"model_id": model_id, "reasons": 9, "explain": True}
    reply = ok(api.post("/predict", json=fields | {"rows": ROWS}))
    for row, reasons, explanation in zip(
        ROWS, reply["reasons"], reply["explanations"], strict=True
    ):
        assert reasons == [
            {"column": name, "value": row[name], "contribution": amount}
            for name, amount in explanation["contributions"].items()
            if amount > 1e-12
        ]
    (tmp_path / "model").write_bytes(api.get(f"/models/{model_id}/download").content)
    model = woodlot.load(tmp_path / "model")
    assert model.reasons(ROWS, 9) == model.reasons(pd.DataFrame(ROWS), 9) == reply["reasons"]

    flat = read_csv(api.post("/predict", params=fields, content=CSV, headers=WANT_CSV))
    batch = downloaded(api, run_job(api, "/batch-predictions", dataset_id=dataset_id, **fields))
    for row, reasons in zip(flat, reply["reasons"], strict=True):
        cells = [str("" if cell is None else cell) for each in reasons for cell in each.values()]
        assert [row[name] for name in row if name.startswith("reason_")] == [*cells, *[""] * 6][:6]
        assert row["explanation_class"] == ("Yes" if target == "left" else row["prediction"])
    frames = (pd.read_csv(io.BytesIO(as_csv(each))) for each in (batch, flat))
    pd.testing.assert_frame_equal(*frames, check_dtype=False)


def test_a_batch_explains_more_rows_than_a_request_may(api, linear):
    rows = [{"price": f"${at % 1700:,}", "age": 9, "rooms": 0} for at in range(25_000)]
    content = as_csv(rows)
    asked = {"model_id": linear, "reasons": 1}
    error_detail(api.post("/predict", params=asked, content=content), 413, "too_many_rows")
    dataset_id = ok(api.post("/datasets", content=content), 201)["id"]

    job = run_job(api, "/batch-predictions", dataset_id=dataset_id, **asked)

    parquet = api.get(job["links"]["download"], params={"format": "parquet"}).content
    table, rise = pq.read_table(io.BytesIO(parquet)), 2.0 * (np.arange(len(rows)) % 1700 - 800)
    is_clear = rise != 0
    assert table["reason_1_value"].filter(is_clear).to_pylist() == [
        row["price"] if each > 0 else None for row, each in zip(rows, rise, strict=True) if each
    ]
    found = table["reason_1_contribution"].fill_null(0).to_numpy()
    assert found == pytest.approx(rise.clip(0), abs=1e-4)


def test_a_reason_never_runs_as_a_formula(api):
    rows = [{"=kind": ["=1+1", "plain"][at % 2], "y": 1.5 - at % 2} for at in range(60)]
    model_id = trained(api, rows=rows, target="y", features=["=kind"])
    fields = {"model_id": model_id, "reasons": 1}
    dataset_id = ok(api.post("/datasets", json=rows), 201)["id"]
    replies = [
        read_csv(api.post("/predict", json=fields | {"rows": rows}, headers=WANT_CSV)),
        downloaded(api, run_job(api, "/batch-predictions", dataset_id=dataset_id, **fields)),
    ]
    for first, *_ in replies:
        assert (first["reason_1_column"], first["reason_1_value"]) == ("'=kind", "'=1+1")


@pytest.mark.parametrize("count", [0, -1, 1.5, "all"])
def test_a_count_that_is_no_count_is_refused(api, model_id, count):
    reply = api.post("/predict", json={"model_id": model_id, "rows": ROWS[:1], "reasons": count})
    assert "reasons" in error_detail(reply, 422, "invalid_field")
