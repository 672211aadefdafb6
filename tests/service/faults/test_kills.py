"""Each process is killed, paused or told to stop, at each stage of its work."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import update

from tests.api import (
    CSV,
    ENDLESS,
    ROWS,
    all_items,
    error_detail,
    finished,
    ok,
    submit,
    until_job,
)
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


def test_a_child_killed_while_storing_its_model(site, served):
    job_id, child = site.hold_a_job()
    with site.stores.stalling("blob_chunks", is_first_attempt(job_id)):
        child.resume()
        until(lambda: site.stores.blobs_of(job_id) and site.stores.is_stalled())
        assert_invisible(site.api, job_id)
        child.kill()
    assert site.outcome(job_id) == ("succeeded", 2)
    assert_published_once(site.api, job_id, like=served)


def test_a_worker_killed_while_publishing(site, served):
    job_id, child = site.hold_a_job()
    with site.stores.stalling("reports", is_first_attempt(job_id)):
        child.resume()
        until(lambda: len(site.stores.blobs_of(job_id)) == 2 and site.stores.is_stalled())
        site.worker.process.kill()
    until(lambda: has_ended(child), "the child to end with its worker")
    assert_invisible(site.api, job_id)
    site.start_worker()
    assert site.outcome(job_id) == ("succeeded", 2)
    assert_published_once(site.api, job_id, like=served)


def test_an_api_killed_while_storing_an_upload(site, served):
    job_id, child = site.hold_a_job()
    site.stores.pause(site.worker.process)
    before = all_items(site.api, "/datasets")
    with site.stores.stalling("datasets", "NEW.name = 'doomed'"), ThreadPoolExecutor(1) as pool:
        upload = pool.submit(site.api.post, "/datasets", files={"file": ("doomed", CSV)})
        until(lambda: "folders" in site.stores.leftovers() and site.stores.is_stalled())
        site.server.process.kill()
        assert isinstance(upload.exception(), httpx.TransportError)
    assert site.stores.leftovers().keys() == {"drafts", "folders", "uploads"}
    site.worker.process.resume()
    child.resume()
    site.worker.until_logged(f"{job_id}: attempt 1 succeeded")  # With no API at all.
    assert all_items(site.api, "/datasets") == before
    assert_published_once(site.api, job_id, like=served)


def test_an_api_killed_while_importing_a_model(site, served):
    archive = site.api.get(f"/models/{served}/download").content
    before = all_items(site.api, "/models")
    site.stores.pause(site.worker.process)
    with site.stores.stalling("models", "NEW.name = 'doomed'"), ThreadPoolExecutor(1) as pool:
        upload = pool.submit(site.api.post, "/models?name=doomed", content=archive)
        until(lambda: "blobs" in site.stores.leftovers() and site.stores.is_stalled())
        site.server.process.kill()
        assert isinstance(upload.exception(), httpx.TransportError)
    site.worker.process.resume()
    assert all_items(site.api, "/models") == before
    # For all that a sweep can tell, the import is still going on.
    sweep_blobs(site.stores.database)
    assert "blobs" in site.stores.leftovers()
    with site.stores.database.write() as session:
        session.execute(update(BlobRecord).values(lease_expires=BlobRecord.lease_expires - 3601))
    site.stores.until_tidy()


def test_a_worker_paused_past_its_lease_cannot_publish(site, stored):
    request = {"dataset_id": stored, "target": "left", "resampler": "smote"}
    job_id, child = site.hold_a_job("/resample", request)
    paused, before = site.worker, site.stores.folders()
    site.stores.pause(paused.process)
    child.resume()
    until(lambda: site.stores.folders() > before, "the late attempt's table")

    site.start_worker()
    job = finished(site.api, job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2)
    paused.process.resume()
    paused.until_logged(f"{job_id}: attempt 1 dropped")
    assert paused.terminate() == 0
    assert finished(site.api, job_id) == job
    site.stores.until_tidy()
    assert site.stores.folders() == before | {job["result_dataset_id"]}


def test_a_job_that_exhausts_its_memory_fails_and_the_next_one_runs(site, stored):
    at_rest = site.ready_child().memory_info().rss >> 20
    assert site.worker.terminate() == 0
    site.start_worker(job_memory_mb=at_rest + 150)
    child = site.ready_child()
    resampler = {"name": "smote", "params": {"sampling_strategy": {"Yes": 10_000_000}}}
    request = {"dataset_id": stored, "target": "left", "resampler": resampler}
    greedy, modest = ok(site.api.post("/resample", json=request), 202)["id"], submit(site.api)
    assert site.outcome(greedy) == ("out_of_memory", 1)
    assert "WOODLOT_JOB_MEMORY_MB" in finished(site.api, greedy)["error"]["message"]
    assert has_ended(child)
    assert site.outcome(modest) == ("succeeded", 1)


def test_cancelling_stops_the_work_within_two_seconds_of_processor_time(site):
    child, worker = site.ready_child(), site.worker.process
    job_id = submit(site.api, ENDLESS)
    until_job(site.api, job_id, lambda job: job["progress"] > 0)
    site.stores.pause(worker)
    ok(site.api.post(f"/jobs/{job_id}/cancel"))
    # A process is credited with all its child's time when it reaps it.
    at_cancel = sum(worker.cpu_times()[2:4]) + sum(child.cpu_times()[:2])
    worker.resume()
    until(lambda: not child.is_running(), "the child to be reaped")
    assert sum(worker.cpu_times()[2:4]) - at_cancel < 2


def test_sigterm_spends_no_attempt_and_a_killed_child_spends_one(site):
    job_id = submit(site.api, ENDLESS)
    until_job(site.api, job_id, lambda job: job["progress"] > 0)
    child = site.ready_child()
    assert site.worker.terminate() == 0
    assert has_ended(child)
    assert ok(site.api.get(f"/jobs/{job_id}"))["status"] == "queued"

    strict = site.start_worker(job_attempts=1)
    until_job(site.api, job_id, lambda job: job["progress"] > 0)
    site.ready_child().kill()
    assert site.outcome(job_id) == ("job_lost", 2)
    message = finished(site.api, job_id)["error"]["message"]
    assert "lost 1 time(s), the limit set by WOODLOT_JOB_ATTEMPTS" in message
    assert strict.terminate() == 0


def test_a_job_past_its_time_fails_and_is_stopped(site):
    site.worker.process.kill()
    strict = site.start_worker(job_timeout=0.2)
    child = site.ready_child()
    job_id = submit(site.api, ENDLESS)
    assert site.outcome(job_id) == ("job_timeout", 1)
    assert "WOODLOT_JOB_TIMEOUT" in finished(site.api, job_id)["error"]["message"]
    assert has_ended(child)
    assert strict.terminate() == 0
