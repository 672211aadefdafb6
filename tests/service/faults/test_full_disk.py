"""A full disk, simulated by a limit on file size or by a small tmpfs. Neither needs root."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.api import (
    CSV,
    QUICK,
    ROWS,
    all_items,
    as_csv,
    error_detail,
    finished,
    ok,
    submit,
    trained,
    until_job,
)
from tests.servers import Server, spawned_by, workers_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not psutil.LINUX, reason="limits another running process"),
]

SMALL_FILE_BYTES = 300_000
"""Enough for the database's bookkeeping, but not for a table or a model."""


@contextmanager
def files_limited(deployment, process, size):
    deployment.stores.empty_the_log()
    previous = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, previous[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, previous)


@pytest.mark.parametrize(
    ("rows", "as_form"),
    [(100_000, False), (200_000, False), (200_000, True)],
    ids=["on the way into storage", "in transit", "in transit as a form"],
)
def test_an_upload_that_does_not_fit_is_refused_and_leaves_nothing(deployment, rows, as_form):
    table = as_csv([{"n": n} for n in range(rows)])
    body = {"files": {"file": table}} if as_form else {"content": table}
    before = all_items(deployment.api, "/datasets")
    with files_limited(deployment, deployment.server.process, SMALL_FILE_BYTES):
        assert "disk is full" in error_detail(
            deployment.api.post("/datasets", **body), 507, "storage_full"
        )
        assert not deployment.stores.leftovers()
        assert all_items(deployment.api, "/datasets") == before
    assert ok(deployment.api.post("/datasets", **body), 201)["rows"] == rows


def test_a_full_database_refuses_writes_and_goes_on_serving(deployment, stored, served):
    api, jobs = deployment.api, all_items(deployment.api, "/jobs")
    with files_limited(deployment, deployment.server.process, 0):
        for reply in (
            api.post("/datasets", content=CSV),
            api.post("/train", json=QUICK | {"dataset_id": stored}),
            api.delete(f"/datasets/{stored}"),
            api.delete(f"/models/{served}"),
        ):
            error_detail(reply, 507, "storage_full")
        ok(api.post("/predict", json={"model_id": served, "rows": ROWS}))
        ok(api.get(f"/metrics/{served}"))
        assert all_items(api, "/jobs") == jobs
    trained(api, dataset_id=stored)


def test_a_worker_waits_for_disk_space_to_claim_and_to_publish(deployment):
    child, worker = deployment.ready_child(), deployment.worker
    with files_limited(deployment, worker.process, 0):
        job_id = submit(deployment.api)
        worker.until_logged("Cannot take a job")
    assert deployment.status_and_attempts(job_id) == ("succeeded", 1)

    job_id, _ = deployment.hold_a_job()
    with files_limited(deployment, worker.process, 0):
        worker.until_logged(f"{job_id}: cannot renew the lease")
        child.resume()
        worker.until_logged(f"{job_id}: cannot record its end")
        error_detail(deployment.api.get(f"/models/{job_id}"), 409, "model_not_ready")
    assert deployment.status_and_attempts(job_id) == ("succeeded", 1)
    ok(deployment.api.post("/predict", json={"model_id": job_id, "rows": ROWS}))
    assert deployment.ready_child() == child


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/train", QUICK | {"params": {"n_estimators": 200}, "validation": {"method": "holdout"}}),
        (
            "/resample",
            {
                "target": "left",
                "resampler": {"name": "smote", "params": {"sampling_strategy": {"Yes": 60_000}}},
            },
        ),
    ],
    ids=["model", "table"],
)
def test_a_result_that_does_not_fit_fails_its_job_with_storage_full(
    deployment, stored, path, fields
):
    def run():
        reply = deployment.api.post(path, json=fields | {"dataset_id": stored})
        return finished(deployment.api, ok(reply, 202)["id"])

    child = deployment.ready_child()
    with files_limited(deployment, child, SMALL_FILE_BYTES):
        job = run()
    assert (job["status"], job["error"]["code"]) == ("failed", "storage_full")
    assert run()["status"] == "succeeded"


def on_a_small_disk(folder, megabytes):
    mount = f'mount -t tmpfs -o size={megabytes}m tmpfs "{folder}" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this host lets no process have a mount of its own")
    return launcher


def test_a_model_that_fills_a_real_disk_is_discarded_and_other_jobs_wait(tmp_path):
    random = np.random.default_rng(0)
    noise = as_csv(
        [dict(zip("abcy", row, strict=True)) for row in random.random((20_000, 4)).round(6)]
    )

    with Server(tmp_path, launcher=on_a_small_disk(tmp_path, 32), job_attempts=1) as server:
        api, disk = server.client, Path(f"/proc/{server.process.pid}/root{tmp_path}")
        dataset_id = ok(api.post("/datasets", content=noise), 201)["id"]

        def forest(n_trees):
            params = {"n_estimators": n_trees, "min_samples_leaf": 1}
            request = {"algorithm": "random_forest", "params": params, "target": "y"}
            return submit(api, request, dataset_id=dataset_id, validation={"method": "oob"})

        def megabytes_used():
            return shutil.disk_usage(disk).used / 2**20

        assert finished(api, forest(100))["error"]["code"] == "storage_full"
        assert megabytes_used() < 16
        ok(api.get("/ready"))

        fits = forest(8)
        assert finished(api, fits)["status"] == "succeeded"
        used, size = megabytes_used(), ok(api.get(f"/models/{fits}"))["size_bytes"] / 2**20
        (child,) = spawned_by(*workers_of(server.process))
        child.suspend()
        waiting = forest(2)
        server.until_logged(f"{waiting}: attempt 1 started")
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(2**16)):
                pass
        child.resume()
        error_detail(api.get("/ready"), 503, "storage_full")
        until_job(api, waiting, lambda job: job["status"] != "running")

        assert api.delete(f"/models/{fits}").status_code == 204
        assert finished(api, waiting)["status"] == "succeeded"
        (disk / "filler").unlink()
        assert megabytes_used() < used - size / 4
        assert "Traceback" not in server.log, server.log


def test_a_really_full_disk_can_be_freed_through_the_api(tmp_path):
    large = as_csv([{"n": n} for n in range(80_000)])
    with Server(tmp_path, workers=0, launcher=on_a_small_disk(tmp_path, 5)) as server:
        api = server.client
        dataset_id = ok(api.post("/datasets", content=large), 201)["id"]
        job_id = submit(api)
        while (reply := api.post("/datasets", content=CSV)).is_success:
            pass
        error_detail(reply, 507, "storage_full")
        request = QUICK | {"dataset_id": ok(api.get(f"/jobs/{job_id}"))["dataset_id"]}
        while (reply := api.post("/train", json=request)).is_success:
            pass
        error_detail(reply, 507, "storage_full")

        ok(api.post(f"/jobs/{job_id}/cancel"))
        assert api.delete(f"/datasets/{dataset_id}").status_code == 204
        ok(api.post("/datasets", content=CSV), 201)
