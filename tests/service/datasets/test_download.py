"""A scored table is downloaded with the cells as the user's file spelled them."""

import io

import openpyxl
import pytest

from tests.api import QUICK, ROWS, as_csv, finished, ok, read_csv

ORIGINAL_CELLS = {
    "weight": ["2.0", "3.5"],
    "rate": ["0.00001", "1e-05"],
    "note": ["-", "=1+1"],
    "owed": ["-$5.00", "$1,200.00"],
    "key": ["1.10", "1.20"],
    "day": ["1 Feb 2024", "NA"],
}


@pytest.fixture(scope="module")
def scored_id(api, model_id):
    rows = [
        {name: ROWS[at + 1][name] for name in QUICK["features"]}
        | {name: cells[at] for name, cells in ORIGINAL_CELLS.items()}
        for at in range(2)
    ]
    dataset = ok(api.post("/datasets", content=as_csv(rows)), 201)
    request = {"model_id": model_id, "dataset_id": dataset["id"], "keep": ["*"]}
    job = ok(api.post("/batch-predictions", json=request), 202)
    return finished(api, job["id"])["result_dataset_id"]


def test_a_scored_csv_file_escapes_only_formulas(api, scored_id):
    rows = read_csv(api.get(f"/datasets/{scored_id}/download"))
    actual = {name: [row[name] for row in rows] for name in ORIGINAL_CELLS}
    assert actual == ORIGINAL_CELLS | {"note": ["-", "'=1+1"]}


def test_a_scored_workbook_needs_no_escaping(api, scored_id):
    reply = api.get(f"/datasets/{scored_id}/download?format=xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(reply.content)).active
    actual = {cells[0].value: [cell.value for cell in cells[1:]] for cells in sheet.columns}
    assert {name: actual[name] for name in ORIGINAL_CELLS} == ORIGINAL_CELLS | {"weight": [2, 3.5]}
    assert all(0 <= value <= 1 for value in actual["probability_Yes"])
    assert not any(cell.data_type == "f" for cells in sheet.columns for cell in cells)
