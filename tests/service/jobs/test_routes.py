from concurrent.futures import ThreadPoolExecutor

from tests.api import ENDLESS, ROWS, error_detail, finished, ok, submit, until_job
from tests.servers import TIMEOUT_SECONDS, has_ended, spawned_by, until, workers_of


def test_a_running_job_is_polled_by_a_crowd_and_then_cancelled(api, server):
    job_id, queued_id = submit(api, ENDLESS), submit(api)
    job = until_job(api, job_id, lambda job: job["progress"] > 0 and "fold" in job["stage"])
    assert job["status"] == "running"
    (worker,) = workers_of(server.process)
    (child,) = spawned_by(worker)

    assert job_id in error_detail(
        api.delete(f"/datasets/{job['dataset_id']}"), 409, "dataset_in_use"
    )
    error_detail(api.get(f"/metrics/{job_id}"), 409, "report_not_ready")
    reply = api.post("/predict", json={"model_id": job_id, "rows": ROWS[:1]})
    assert "running" in error_detail(reply, 409, "model_not_ready")
    assert ok(api.post(f"/jobs/{queued_id}/cancel"))["status"] == "cancelled"

    # More waiters than the server has threads, on its pool of two connections.
    with ThreadPoolExecutor(200) as pool:
        waiters = [pool.submit(finished, api, job_id) for _ in range(100)]
        polls = [pool.submit(api.get, f"/jobs/{job_id}?wait=0.05") for _ in range(100)]
        statuses = {ok(poll.result(TIMEOUT_SECONDS))["status"] for poll in polls}
        ok(api.post(f"/jobs/{job_id}/cancel"))
        assert statuses == {"running"}
        assert {waiter.result()["status"] for waiter in waiters} == {"cancelled"}

    until(lambda: has_ended(child), "the work to stop")
    assert ok(api.post(f"/jobs/{job_id}/cancel"))["status"] == "cancelled"
    assert "cancelled" in error_detail(api.get(f"/models/{job_id}"), 409, "model_not_ready")
    assert finished(api, submit(api))["status"] == "succeeded"
    assert finished(api, queued_id)["attempts"] == 0
