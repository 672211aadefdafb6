"""Files are read outside the API, and scored files come back with the user's own cells."""

import io
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pytest

from tests.api import CSV, QUICK, ROWS, as_csv, error_detail, finished, ok, read_csv, trained
from tests.io.formats import as_ods, as_parquet, as_xls, as_zip, grid_of, saved, workbook_of
from tests.servers import Server, spawned_by

SHEET = saved(workbook_of(Data=grid_of(ROWS)))


def sheet_reaching(corner):
    workbook = workbook_of(Data=[("a", "b"), (1, 2)])
    workbook["Data"][corner] = 1
    return saved(workbook)


def test_a_file_that_ends_its_process_harms_nothing_else(tmp_path):
    with Server(tmp_path, workers=0, request_memory_mb=100, request_timeout=3) as server:
        api, process = server.client, psutil.Process(server.process.pid)
        bomb = api.post("/datasets", content=sheet_reaching("BZ1000000"))
        assert "WOODLOT_REQUEST_MEMORY_MB" in error_detail(bomb, 413, "too_large")

        for sent, status, words in [
            (signal.SIGSTOP, 413, "WOODLOT_REQUEST_TIMEOUT"),
            (signal.SIGABRT, 422, "crashed its parser"),
            (signal.SIGKILL, 503, "try again"),
        ]:
            assert ok(api.post("/datasets", content=SHEET), 201)["rows"] == len(ROWS)
            readers = spawned_by(process)
            for reader in readers:
                reader.suspend()
            with ThreadPoolExecutor() as pool:
                upload = pool.submit(api.post, "/datasets", content=SHEET)
                ok(api.post("/datasets", content=CSV), 201)
                time.sleep(0.5)
                for reader in readers:
                    reader.send_signal(sent)
                    if sent != signal.SIGSTOP:
                        with suppress(psutil.NoSuchProcess):
                            reader.resume()
            assert words in ok(upload.result(), status)["detail"]

        assert len(ok(api.get("/datasets"))["items"]) == 6
        assert not list(tmp_path.glob("uploads/*/*"))


@pytest.mark.parametrize("write", [as_xls, as_ods, lambda grid: as_zip({"t.csv": CSV})])
def test_a_model_predicts_the_same_from_each_kind_of_file(api, model_id, write):
    replies = [
        api.post(f"/predict?model_id={model_id}", content=x) for x in (write(grid_of(ROWS)), CSV)
    ]
    assert ok(replies[0])["scores"] == ok(replies[1])["scores"]


def test_a_long_file_is_trained_on_and_predicted_in_parts(api):
    months = np.arange(170_000) % 59
    table = pa.table({"months": months, "plan": months % 2, "left": months < 9})
    content = as_parquet(table)
    form = {"target": "left", "algorithm": "decision_tree"}
    job = ok(api.post("/train", data=form, files={"file": content}), 202)
    assert finished(api, job["id"])["status"] == "succeeded"
    reply = ok(api.post(f"/predict?model_id={job['id']}&keep=months", content=content))
    assert reply["predictions"] == (months < 9).tolist()
    assert [row["months"] for row in reply["kept"]] == months.tolist()
    unknown = api.post("/train", data=form | {"target": "lefts"}, files={"file": content})
    error_detail(unknown, 422, "unknown_column")


def test_mlflow_gets_one_prediction_for_each_line(api):
    model_id = trained(api, features=["months", "spend"])
    content = "months,spend\n1,10\n,\n2,20\n4,35\n7,65\n"
    assert len(ok(api.post(f"/models/{model_id}/invocations", content=content))["predictions"]) == 5


def test_a_float32_matches_the_mark_of_a_missing_value(api):
    rows = [{"x": -99.9 if n % 2 else n, "left": n % 2} for n in range(100)]
    dataset = ok(api.post("/datasets?missing=-99.9", content=as_csv(rows)), 201)
    model_id = trained(api, dataset_id=dataset["id"], features=["x"])
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [float(np.float32(-99.9))]}
    reply = ok(api.post(f"/v2/models/{model_id}/infer", json={"inputs": [tensor]}))
    assert reply["outputs"][0]["data"] == [1]


OWN_CELLS = {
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
        | {name: cells[at] for name, cells in OWN_CELLS.items()}
        for at in range(2)
    ]
    dataset = ok(api.post("/datasets", content=as_csv(rows)), 201)
    request = {"model_id": model_id, "dataset_id": dataset["id"], "keep": ["*"]}
    job = ok(api.post("/batch-predictions", json=request), 202)
    return finished(api, job["id"])["result_dataset_id"]


def test_a_scored_csv_file_marks_only_what_would_run(api, scored_id):
    rows = read_csv(api.get(f"/datasets/{scored_id}/download"))
    found = {name: [row[name] for row in rows] for name in OWN_CELLS}
    assert found == OWN_CELLS | {"note": ["-", "'=1+1"]}


def test_a_scored_workbook_needs_no_marks(api, scored_id):
    reply = api.get(f"/datasets/{scored_id}/download?format=xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(reply.content)).active
    found = {cells[0].value: [cell.value for cell in cells[1:]] for cells in sheet.columns}
    assert {name: found[name] for name in OWN_CELLS} == OWN_CELLS | {"weight": [2, 3.5]}
    assert all(0 <= each <= 1 for each in found["probability_Yes"])
    assert not any(cell.data_type == "f" for cells in sheet.columns for cell in cells)
