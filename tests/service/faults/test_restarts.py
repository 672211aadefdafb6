"""`woodlot serve` as a whole: it replaces its workers, stops cleanly and starts again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api import ENDLESS, ROWS, finished, ok, submit, trained, until_job
from tests.servers import Server, has_ended, spawned_by, until, workers_of

pytestmark = pytest.mark.slow


def test_serve_replaces_a_killed_worker_and_everything_survives_a_restart(tmp_path):
    def answers(api):
        scored = api.post("/predict", json={"model_id": model_id, "rows": ROWS})
        return ok(scored), ok(api.get(f"/metrics/{model_id}")), ok(api.get(f"/models/{model_id}"))

    # The kill loses one attempt. If SIGTERM lost another, the job would fail.
    settings = {"lease_seconds": 0.5, "job_attempts": 2}
    with Server(tmp_path, **settings) as server, ThreadPoolExecutor(1) as pool:
        api = server.client
        model_id = trained(api)
        before = answers(api)
        job_id = submit(api, ENDLESS)
        until_job(api, job_id, lambda job: job["progress"] > 0)
        (worker,) = workers_of(server.process)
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
