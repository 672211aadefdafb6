"""Large requests run outside the API process in bounded memory, and do not delay small ones."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.api import CSV, ROWS, WANT_CSV, as_csv, error_detail, finished, ok, read_csv, trained
from tests.io.formats import as_parquet, as_zip
from tests.servers import TIMEOUT_SECONDS, Server, has_ended, spawned_by, until

MANY_ROWS = ROWS * 160
"""Over 4 MB as JSON."""
N_LONG = 300_000


@pytest.fixture(scope="module")
def large_server(tmp_path_factory):
    settings = {"max_large_requests": 2, "request_processes": 1}
    with Server(tmp_path_factory.mktemp("load"), **settings) as running:
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def served(large_server):
    return trained(large_server.client)


@pytest.fixture(scope="module")
def long_id(large_server):
    n = np.arange(N_LONG)
    table = pa.table({"n": n, "half": n / 2, "odd": n % 2 == 1, "word": np.char.mod("w%d", n % 7)})
    return ok(large_server.client.post("/datasets", content=as_parquet(table)), 201)["id"]


def begin_request(server, head, body=b""):
    connection = socket.create_connection(
        ("127.0.0.1", server.client.base_url.port), TIMEOUT_SECONDS
    )
    connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode() + body)
    return connection


def test_a_large_json_request_predicts_the_same_as_a_small_one(large_server, served):
    api, options = large_server.client, {"model_id": served, "keep": ["*"]}
    late = [*MANY_ROWS, ROWS[0] | {"plan": "unheard of", "late": 1}]
    few = ok(api.post("/predict", json=options | {"rows": ROWS}))
    many = ok(api.post("/predict", json={"rows": late} | options))

    assert many.keys() == few.keys()
    for field in ("predictions", "probabilities", "scores"):
        assert many[field][:-1] == few[field] * 160
    assert many["kept"] == [{"late": None} | row for row in late]
    assert [warning["code"] for warning in many["warnings"]] == ["unseen_category"]
    table = read_csv(api.post("/predict", json=options | {"rows": late}, headers=WANT_CSV))
    assert [float(row["probability_Yes"]) for row in table] == many["scores"]
    assert [row["customer"] for row in table] == [row["customer"] for row in late]


@pytest.mark.parametrize(
    ("last", "expected"),
    [('{"months": "soon", "plan": "pro"}', "row 48001"), ("7", "row 48001"), ("{]", "valid JSON")],
)
def test_an_error_in_the_last_of_many_rows_is_located(large_server, served, last, expected):
    rows = json.dumps(MANY_ROWS)[:-1] + f", {last}]"
    reply = large_server.client.post(
        "/predict", content=f'{{"model_id": "{served}", "rows": {rows}}}'
    )
    assert expected in ok(reply, 422)["detail"].replace("48,001", "48001")


def test_the_other_protocols_take_many_rows_too(large_server, served):
    api, rows = large_server.client, MANY_ROWS * 2
    scores = ok(api.post("/predict", json={"model_id": served, "rows": ROWS}))["scores"] * 320
    columns = {name: [row[name] for row in rows] for name in ("months", "plan")}
    lists = {"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}
    for form in ({"dataframe_records": rows}, {"dataframe_split": lists}, {"inputs": columns}):
        body = form | {"params": {"predict_method": "predict_proba"}}
        reply = ok(api.post(f"/models/{served}/invocations", json=body))
        assert [yes for _, yes in reply["predictions"]] == scores
    inputs = [
        {"name": name, "datatype": kind, "shape": [len(rows)], "data": columns[name]}
        for name, kind in [("months", "FP64"), ("plan", "BYTES")]
    ]
    outputs = ok(api.post(f"/v2/models/{served}/infer", json={"inputs": inputs}))["outputs"]
    assert outputs[-1]["data"] == scores


def test_many_rows_in_a_training_request_become_its_table(large_server):
    request = {"rows": MANY_ROWS, "target": "left", "algorithm": "decision_tree"}
    job = ok(large_server.client.post("/train", json=request | {"features": ["plan"]}), 202)
    stored = ok(large_server.client.get(f"/datasets/{job['dataset_id']}/rows?limit=100000"))
    assert stored == {"items": MANY_ROWS, "next_cursor": None}
    assert finished(large_server.client, job["id"])["status"] == "succeeded"


@pytest.mark.parametrize(
    ("start", "limit"), [(0, 1_000_000), (131_070, 5), (25_001, 200_000), (N_LONG, 9)]
)
def test_a_page_of_any_length_holds_exactly_its_rows(large_server, long_id, start, limit):
    page = ok(large_server.client.get(f"/datasets/{long_id}/rows?limit={limit}&cursor={start}"))
    stop = min(start + limit, N_LONG)
    assert page["next_cursor"] == (str(stop) if stop < N_LONG else None)
    assert page["items"] == [
        {"n": n, "half": n / 2, "odd": n % 2 == 1, "word": f"w{n % 7}"} for n in range(start, stop)
    ]


def test_large_requests_over_the_limit_get_429_before_their_body_is_read(
    large_server, served, long_id
):
    api, upload = large_server.client, "POST /datasets HTTP/1.1\r\nContent-Length: 100000000"
    page = f"/datasets/{long_id}/rows?limit=1000000"

    def status_of_page():
        with api.stream("GET", page) as reply:
            return reply.status_code

    with ExitStack() as stack:
        stack.enter_context(begin_request(large_server, upload))
        # A client that has stopped reading keeps its slot, but occupies no process.
        assert (
            stack.enter_context(begin_request(large_server, f"GET {page} HTTP/1.1"))
            .recv(12)
            .endswith(b"200")
        )
        until(lambda: status_of_page() == 429)
        assert "2 large requests (WOODLOT_MAX_LARGE_REQUESTS)" in error_detail(
            busy := api.get(page), 429, "too_busy"
        )
        assert int(busy.headers["Retry-After"]) > 0
        with begin_request(large_server, upload) as another:
            assert another.recv(12) == b"HTTP/1.1 429"
        ok(api.post("/datasets", content=as_zip({"t.csv": CSV})), 201)
        ok(api.post("/predict", json={"model_id": served, "rows": ROWS[:3], "explain": True}))
    until(lambda: status_of_page() == 200, "the slots to be freed")


def test_a_large_request_blocks_no_small_one_and_stops_on_disconnect(tmp_path):
    with Server(tmp_path, workers=0, request_processes=1) as server:
        api, packed = server.client, as_zip({"t.csv": CSV})
        ok(api.post("/datasets", content=packed), 201)
        (stuck,) = spawned_by(server.process)
        stuck.suspend()
        large = as_csv(MANY_ROWS * 3)
        with begin_request(
            server, f"POST /datasets HTTP/1.1\r\nContent-Length: {len(large)}", large
        ):
            until(lambda: len(spawned_by(server.process)) == 2, "the large one to start")
            for content in (CSV, packed):
                ok(api.post("/datasets", content=content), 201)
            assert not has_ended(stuck)
        until(lambda: has_ended(stuck), "the work to stop")
        assert len(ok(api.get("/datasets"))["items"]) == 3


def test_a_short_but_wide_table_is_read_outside_the_api(tmp_path):
    wide = as_csv([{f"c{n}": n + row for n in range(300)} for row in range(3)])
    with Server(tmp_path, workers=0, request_processes=1) as server, ThreadPoolExecutor() as pool:
        ok(server.client.post("/datasets", content=as_zip({"t.csv": CSV})), 201)
        (reader,) = spawned_by(server.process)
        reader.suspend()
        upload = pool.submit(server.client.post, "/datasets", content=wide)
        try:
            with pytest.raises(TimeoutError):
                upload.result(2)
            ok(server.client.post("/datasets", content=CSV), 201)
        finally:
            reader.resume()
        assert len(ok(upload.result(), 201)["columns"]) == 300


def test_a_small_file_with_a_large_table_moves_to_the_large_requests(large_server):
    """Both slots for large requests are taken, so the move shows as a 429."""
    slow_to_read = as_zip({"t.csv": b"day,n\n" + b"1 Feb 2024 10:30,$1.50\n" * 20_000_000})
    upload = "POST /datasets HTTP/1.1\r\nContent-Length: 100000000"
    with begin_request(large_server, upload), begin_request(large_server, upload):
        error_detail(large_server.client.post("/datasets", content=slow_to_read), 429, "too_busy")


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
def test_the_apis_memory_does_not_grow_with_request_size(large_server, served, long_id):
    def peak_megabytes():
        with open(f"/proc/{large_server.process.pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024

    api, body = (
        large_server.client,
        json.dumps({"model_id": served, "rows": MANY_ROWS * 8}).encode(),
    )
    ok(api.get(f"/datasets/{long_id}/rows"))
    before = peak_megabytes()
    with ThreadPoolExecutor() as pool:
        page = pool.submit(api.get, f"/datasets/{long_id}/rows?limit=1000000")
        assert api.post("/predict?keep=*", content=body).status_code == 200
        assert page.result().status_code == 200
    assert peak_megabytes() - before < len(body) / 2**20
