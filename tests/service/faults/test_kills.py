"""Each process is killed, paused or told to stop, at each stage of its work."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import update

from tests.api import CSV, ENDLESS, ROWS, all_items, error_detail, finished, ok, submit, until_job
from tests.servers import has_ended, until
from woodlot_service.storage.blobs import sweep_blobs
from woodlot_service.storage.tables import BlobRecord

pytestmark = pytest.mark.slow


def is_first_attempt(job_id):
    return f"(SELECT attempt FROM jobs WHERE id = '{job_id}') = 1"


def assert_invisible(api, job_id):
    error_detail(api.get(f"/models/{job_id}"), 409, "model_not_ready")
    error_detail(api.get(f"/metrics/{job_id}"), 409, "report_not_ready")


def assert_published_once(api, job_id, *, like):
    assert [model["id"] for model in all_items(api, "/models")].count(job_id) == 1
    scores = [
        ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS}))["scores"]
        for model_id in (job_id, like)
    ]
    assert scores[0] == scores[1]


def test_a_child_killed_while_storing_its_model(deployment, served):
    job_id, child = deployment.hold_a_job()
    with deployment.stores.stalling("blob_chunks", is_first_attempt(job_id)):
        child.resume()
        until(lambda: deployment.stores.blobs_of(job_id) and deployment.stores.is_stalled())
        assert_invisible(deployment.api, job_id)
        child.kill()
    assert deployment.status_and_attempts(job_id) == ("succeeded", 2)
    assert_published_once(deployment.api, job_id, like=served)


def test_a_worker_killed_while_publishing(deployment, served):
    job_id, child = deployment.hold_a_job()
    with deployment.stores.stalling("reports", is_first_attempt(job_id)):
        child.resume()
        until(
            lambda: len(deployment.stores.blobs_of(job_id)) == 2 and deployment.stores.is_stalled()
        )
        deployment.worker.process.kill()
    until(lambda: has_ended(child), "the child to end with its worker")
    assert_invisible(deployment.api, job_id)
    deployment.start_worker()
    assert deployment.status_and_attempts(job_id) == ("succeeded", 2)
    assert_published_once(deployment.api, job_id, like=served)


def test_an_api_killed_while_storing_an_upload(deployment, served):
    job_id, child = deployment.hold_a_job()
    deployment.stores.pause(deployment.worker.process)
    before = all_items(deployment.api, "/datasets")
    with (
        deployment.stores.stalling("datasets", "NEW.name = 'doomed'"),
        ThreadPoolExecutor(1) as pool,
    ):
        upload = pool.submit(deployment.api.post, "/datasets", files={"file": ("doomed", CSV)})
        until(lambda: "folders" in deployment.stores.leftovers() and deployment.stores.is_stalled())
        deployment.server.process.kill()
        assert isinstance(upload.exception(), httpx.TransportError)
    assert deployment.stores.leftovers().keys() == {"pending", "folders", "uploads"}
    deployment.worker.process.resume()
    child.resume()
    deployment.worker.until_logged(f"{job_id}: attempt 1 succeeded")  # With no API at all.
    assert all_items(deployment.api, "/datasets") == before
    assert_published_once(deployment.api, job_id, like=served)


def test_an_api_killed_while_importing_a_model(deployment, served):
    archive = deployment.api.get(f"/models/{served}/download").content
    before = all_items(deployment.api, "/models")
    deployment.stores.pause(deployment.worker.process)
    with deployment.stores.stalling("models", "NEW.name = 'doomed'"), ThreadPoolExecutor(1) as pool:
        upload = pool.submit(deployment.api.post, "/models?name=doomed", content=archive)
        until(lambda: "blobs" in deployment.stores.leftovers() and deployment.stores.is_stalled())
        deployment.server.process.kill()
        assert isinstance(upload.exception(), httpx.TransportError)
    deployment.worker.process.resume()
    assert all_items(deployment.api, "/models") == before
    # The blob's lease has not expired, so a sweep must keep it.
    sweep_blobs(deployment.stores.database)
    assert "blobs" in deployment.stores.leftovers()
    with deployment.stores.database.write() as session:
        session.execute(update(BlobRecord).values(lease_expires=BlobRecord.lease_expires - 3601))
    deployment.stores.until_clean()


def test_a_worker_paused_past_its_lease_cannot_publish(deployment, stored):
    request = {"dataset_id": stored, "target": "left", "resampler": "smote"}
    job_id, child = deployment.hold_a_job("/resample", request)
    paused, before = deployment.worker, deployment.stores.folders()
    deployment.stores.pause(paused.process)
    child.resume()
    until(lambda: deployment.stores.folders() > before, "the late attempt's table")

    deployment.start_worker()
    job = finished(deployment.api, job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2)
    paused.process.resume()
    paused.until_logged(f"{job_id}: attempt 1 dropped")
    assert paused.terminate() == 0
    assert finished(deployment.api, job_id) == job
    deployment.stores.until_clean()
    assert deployment.stores.folders() == before | {job["result_dataset_id"]}


def test_a_job_that_exhausts_its_memory_fails_and_the_next_one_runs(deployment):
    idle_megabytes = deployment.ready_child().memory_info().rss >> 20
    assert deployment.worker.terminate() == 0
    deployment.start_worker(job_memory_mb=idle_megabytes + 150)
    child = deployment.ready_child()
    # The estimate before the work counts cells, so it does not foresee copies of long texts.
    rows = [row | {"note": f"{number} " + "word " * 2000} for number, row in enumerate(ROWS[:40])]
    dataset_id = ok(deployment.api.post("/datasets", json=rows), 201)["id"]
    resampler = {"name": "random_over", "params": {"sampling_strategy": {"Yes": 100_000}}}
    request = {"dataset_id": dataset_id, "target": "left", "resampler": resampler}
    large_job, small_job = (
        ok(deployment.api.post("/resample", json=request), 202)["id"],
        submit(deployment.api),
    )
    assert deployment.status_and_attempts(large_job) == ("out_of_memory", 1)
    assert "WOODLOT_JOB_MEMORY_MB" in finished(deployment.api, large_job)["error"]["message"]
    assert has_ended(child)
    assert deployment.status_and_attempts(small_job) == ("succeeded", 1)


def test_cancelling_stops_the_work_within_two_seconds_of_processor_time(deployment):
    child, worker = deployment.ready_child(), deployment.worker.process
    job_id = submit(deployment.api, ENDLESS)
    until_job(deployment.api, job_id, lambda job: job["progress"] > 0)
    deployment.stores.pause(worker)
    ok(deployment.api.post(f"/jobs/{job_id}/cancel"))
    # A child's processor time is added to its parent's counters when it is reaped.
    at_cancel = sum(worker.cpu_times()[2:4]) + sum(child.cpu_times()[:2])
    worker.resume()
    until(lambda: not child.is_running(), "the child to be reaped")
    assert sum(worker.cpu_times()[2:4]) - at_cancel < 2


def test_sigterm_spends_no_attempt_and_a_killed_child_spends_one(deployment):
    job_id = submit(deployment.api, ENDLESS)
    until_job(deployment.api, job_id, lambda job: job["progress"] > 0)
    child = deployment.ready_child()
    assert deployment.worker.terminate() == 0
    assert has_ended(child)
    assert ok(deployment.api.get(f"/jobs/{job_id}"))["status"] == "queued"

    strict = deployment.start_worker(job_attempts=1)
    until_job(deployment.api, job_id, lambda job: job["progress"] > 0)
    deployment.ready_child().kill()
    assert deployment.status_and_attempts(job_id) == ("job_lost", 2)
    message = finished(deployment.api, job_id)["error"]["message"]
    assert "lost 1 time(s), the limit set by WOODLOT_JOB_ATTEMPTS" in message
    assert strict.terminate() == 0


def test_a_job_that_times_out_fails_and_is_stopped(deployment):
    deployment.worker.process.kill()
    strict = deployment.start_worker(job_timeout=0.2)
    child = deployment.ready_child()
    job_id = submit(deployment.api, ENDLESS)
    assert deployment.status_and_attempts(job_id) == ("job_timeout", 1)
    assert "WOODLOT_JOB_TIMEOUT" in finished(deployment.api, job_id)["error"]["message"]
    assert has_ended(child)
    assert strict.terminate() == 0
