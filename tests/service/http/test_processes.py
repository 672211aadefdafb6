"""Large and binary files are read in request processes, whose failures harm nothing else."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.api import CSV, ROWS, error_detail, finished, ok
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

        for sent, status, expected in [
            (signal.SIGSTOP, 413, "WOODLOT_REQUEST_TIMEOUT"),
            (signal.SIGABRT, 422, "crashed its parser"),
            (signal.SIGKILL, 503, "try again"),
        ]:
            assert ok(api.post("/datasets", content=SHEET), 201)["rows"] == len(ROWS)
            children = spawned_by(process)
            for child in children:
                child.suspend()
            with ThreadPoolExecutor() as pool:
                upload = pool.submit(api.post, "/datasets", content=SHEET)
                ok(api.post("/datasets", content=CSV), 201)
                time.sleep(0.5)
                for child in children:
                    child.send_signal(sent)
                    if sent != signal.SIGSTOP:
                        with suppress(psutil.NoSuchProcess):
                            child.resume()
            assert expected in ok(upload.result(), status)["detail"]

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
