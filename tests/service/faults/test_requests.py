"""Requests that are cut off, that race each other, or that find the queue full."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests import shared_stores
from tests.api import (
    CSV,
    NEW_ROWS,
    QUICK,
    ROWS,
    all_items,
    as_csv,
    error_detail,
    finished,
    ok,
    trained,
)
from tests.servers import TIMEOUT_SECONDS, until
from tests.service.faults.deployment import MAX_QUEUED_JOBS

pytestmark = pytest.mark.slow

FORM_OPENING = b'--x\r\nContent-Disposition: form-data; name="file"; filename="t.csv"\r\n\r\n'


def begin_upload(server, path, content_type="text/csv"):
    """Open a connection that declares a large body, and sends none of it."""
    url = server.client.base_url
    connection = socket.create_connection((url.host, url.port), TIMEOUT_SECONDS)
    headers = f"Host: {url.host}\r\nContent-Type: {content_type}\r\nContent-Length: 100000000"
    connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
@pytest.mark.parametrize(
    ("path", "content_type", "opening"),
    [("/datasets", "text/csv", b""), ("/train", "multipart/form-data; boundary=x", FORM_OPENING)],
    ids=["raw", "form"],
)
def test_an_upload_cut_off_midway_leaves_nothing(deployment, path, content_type, opening):
    def bytes_are_spooled():  # A form's spool has no name, so look at what the API has open.
        for descriptor in Path(f"/proc/{deployment.server.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if descriptor.readlink().match("uploads/*/*"):
                    return True
        return False

    before = all_items(deployment.api, "/datasets"), all_items(deployment.api, "/jobs")
    with begin_upload(deployment.server, path, content_type) as connection:
        connection.sendall(opening + CSV * 200)
        until(bytes_are_spooled, "the upload to reach the disk")
    until(lambda: not bytes_are_spooled(), "the spool to be closed")
    assert (all_items(deployment.api, "/datasets"), all_items(deployment.api, "/jobs")) == before


def test_what_any_kind_of_job_reads_stays_until_the_job_ends(deployment, served):
    api = deployment.api
    training, checking, resampled, scored = (
        ok(api.post("/datasets", content=content), 201)["id"]
        for content in (CSV, as_csv(NEW_ROWS), CSV, CSV)
    )
    validation = {"method": "dataset", "dataset_id": checking}
    running, child = deployment.hold_a_job(
        request=QUICK | {"dataset_id": training, "validation": validation}
    )
    request = {"dataset_id": resampled, "target": "left", "resampler": "smote"}
    resampling = ok(api.post("/resample", json=request), 202)["id"]
    request = {"dataset_id": scored, "model_id": served}
    evaluation = ok(api.post("/evaluations", json=request), 202)["id"]
    uses = [
        ("dataset", training, running),
        ("dataset", checking, running),
        ("dataset", resampled, resampling),
        ("dataset", scored, evaluation),
        ("model", served, evaluation),
    ]
    for kind, id, job_id in uses:
        assert job_id in error_detail(api.delete(f"/{kind}s/{id}"), 409, f"{kind}_in_use")
    child.resume()
    for kind, id, job_id in uses:
        assert deployment.status_and_attempts(job_id) == ("succeeded", 1)
        assert api.delete(f"/{kind}s/{id}").status_code == 204
    ok(api.post("/predict", json={"model_id": running, "rows": ROWS}))


def test_a_deletion_that_races_a_submission_lets_only_one_win(deployment):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            dataset_id = ok(deployment.api.post("/datasets", content=CSV), 201)["id"]
            request = {"dataset_id": dataset_id, "target": "left", "resampler": "random_over"}
            submitted = pool.submit(deployment.api.post, "/resample", json=request)
            deleted = deployment.api.delete(f"/datasets/{dataset_id}")
            if submitted.result().is_success:
                assert deployment.status_and_attempts(submitted.result().json()["id"]) == (
                    "succeeded",
                    1,
                )
            else:
                error_detail(submitted.result(), 404, "dataset_not_found")
                assert deleted.status_code == 204


def test_a_full_queue_refuses_before_reading_the_body(deployment, stored, served):
    api, request = deployment.api, QUICK | {"rows": ROWS}
    _, child = deployment.hold_a_job()
    key = {"Idempotency-Key": "before the rush"}
    first = ok(api.post("/train", json=request, headers=key), 202)["id"]
    with ThreadPoolExecutor(12) as pool:
        burst = list(pool.map(lambda _: api.post("/train", json=request), range(12)))
    accepted = [reply.json()["id"] for reply in burst if reply.is_success]
    assert len(accepted) == MAX_QUEUED_JOBS - 1
    assert not deployment.stores.leftovers()

    for reply in (
        *(reply for reply in burst if not reply.is_success),
        api.post("/evaluations", json={"dataset_id": stored, "model_id": served}),
        api.post("/resample", json={"dataset_id": stored, "target": "left", "resampler": "smote"}),
    ):
        assert "WOODLOT_MAX_QUEUED_JOBS" in error_detail(reply, 429, "queue_full")
        assert int(reply.headers["Retry-After"]) > 0
    with begin_upload(deployment.server, "/train") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 429")
    assert ok(api.post("/train", json=request, headers=key), 202)["id"] == first

    ok(api.post(f"/jobs/{first}/cancel"))
    accepted.append(ok(api.post("/train", json=request), 202)["id"])
    child.resume()
    assert {finished(api, job_id)["status"] for job_id in accepted} == {"succeeded"}


@pytest.mark.skipif(not shared_stores.IN_USE, reason="SQLite has no connections to lose")
def test_work_goes_on_after_the_database_drops_every_connection(deployment, stored):
    job_id, child = deployment.hold_a_job()
    deployment.stores.drop_connections()
    child.resume()

    assert deployment.status_and_attempts(job_id)[0] == "succeeded"
    ok(deployment.api.get(f"/datasets/{stored}"))


def test_a_nul_in_a_label_or_an_id_is_harmless(deployment):
    rows = [row | {"left": row["left"] + "\0!"} for row in ROWS]
    job_id = trained(deployment.api, rows=rows)
    model = ok(deployment.api.get(f"/models/{job_id}"))

    assert model["classes"] == ["No\0!", "Yes\0!"]
    monitor = ok(deployment.api.post("/monitors", json={"model_id": job_id}), 201)
    pages = ["/ui/models", f"/ui/datasets/{model['dataset_id']}", f"/ui/monitors/{monitor['id']}"]
    for address in (*pages, f"/ui/models/{job_id}/test", f"/jobs?cursor={2**40}"):
        assert deployment.api.get(address).status_code == 200, address
    assert deployment.api.delete(f"/monitors/{monitor['id']}").status_code == 204
    error_detail(deployment.api.get("/models/%00"), 404, "model_not_found")
    assert deployment.api.delete(f"/models/{job_id}").status_code == 204
