"""Real processes are killed, paused and restarted.

To catch a job mid-run on a machine of any speed, a worker's child is frozen before the job is sent.
"""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.api import ENDLESS, ROWS, finished, ok, submit, trained, until_job
from tests.servers import Command, Server, has_ended, spawned_by, until


@pytest.fixture(scope="module")
def bare_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("faults"), workers=0) as running:
        yield running


@pytest.fixture
def api(bare_server):
    return bare_server.client


@pytest.fixture
def start_worker(bare_server):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            Command(bare_server.data_dir, "worker", **settings)
        )


def hold_a_job(api, worker):
    """Queue a job that this worker claims but cannot finish. Returns it and the frozen child."""
    worker.until_logged("Worker ready")
    (child,) = spawned_by(worker.process)
    child.suspend()
    job_id = submit(api)
    until_job(api, job_id, lambda job: job["status"] == "running")
    return job_id, child


def pause_between_transactions(worker):
    database = worker.data_dir / "woodlot.db"
    with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        worker.process.suspend()
        until(lambda: worker.process.status() == psutil.STATUS_STOPPED)


def test_a_job_outlives_a_killed_child_and_a_paused_worker_cannot_publish(api, start_worker):
    paused = start_worker(lease_seconds=0.5)
    job_id, child = hold_a_job(api, paused)
    pause_between_transactions(paused)
    child.resume()

    successor = start_worker()
    job = finished(api, job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2)
    paused.process.resume()
    paused.until_logged("attempt 1 dropped")
    assert paused.terminate() == 0
    assert finished(api, job_id) == job
    assert [model["id"] for model in ok(api.get("/models"))["items"]].count(job_id) == 1

    job_id, child = hold_a_job(api, successor)
    child.kill()
    job = finished(api, job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("setting", "value", "code"),
    [("job_timeout", 0.2, "job_timeout"), ("job_memory_mb", 20, "out_of_memory")],
)
def test_a_job_past_a_hard_limit_fails_and_is_stopped(api, start_worker, setting, value, code):
    worker = start_worker(**{setting: value})
    worker.until_logged("Worker ready")
    (child,) = spawned_by(worker.process)
    job = finished(api, submit(api, ENDLESS))
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 1, code)
    assert f"WOODLOT_{setting.upper()}" in job["error"]["message"]
    until(lambda: has_ended(child))


def test_serve_replaces_a_killed_worker_and_everything_survives_a_restart(tmp_path):
    def answers(api):
        scored = api.post("/predict", json={"model_id": model_id, "rows": ROWS})
        return ok(scored), ok(api.get(f"/metrics/{model_id}")), ok(api.get(f"/models/{model_id}"))

    with Server(tmp_path, lease_seconds=0.5) as server, ThreadPoolExecutor(1) as pool:
        api = server.client
        model_id = trained(api)
        before = answers(api)
        job_id = submit(api, ENDLESS)
        until_job(api, job_id, lambda job: job["progress"] > 0)
        (worker,) = spawned_by(server.process)
        (child,) = spawned_by(worker)
        worker.kill()
        until(lambda: has_ended(child), "the child to die with its worker")

        waiting = pool.submit(finished, api, job_id)
        until_job(api, job_id, lambda job: job["attempts"] == 2)
        queued_id = submit(api)
        family = server.process.children(recursive=True)
        assert server.terminate() == 0
        assert waiting.result()["status"] == "running"
        assert "attempt 2 handed back" in server.log
        until(lambda: all(map(has_ended, family)), "the workers to end with the server")

    with Server(tmp_path, workers=0) as server:
        assert answers(server.client) == before
        queued = ok(server.client.get("/jobs", params={"status": "queued"}))["items"]
        assert [job["id"] for job in queued] == [queued_id, job_id]
