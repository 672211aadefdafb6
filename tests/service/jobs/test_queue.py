"""Claims, leases and fencing in the job queue, on a real database but without processes."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from tests.service.records import add_job, count
from woodlot_service.errors import ServiceError
from woodlot_service.jobs.queue import Failure, JobProgress, Queue, Success, cancel, get_job
from woodlot_service.reports.store import delete_report, get_report
from woodlot_service.storage.blobs import CHUNK_BYTES, read_blob, sweep_blobs, write_blob
from woodlot_service.storage.references import check_not_in_use
from woodlot_service.storage.tables import ChunkRecord, JobRecord, ReportRecord


@pytest.fixture
def queue(database, settings):
    return Queue(database, settings)


def expire_leases(database):
    with database.write() as session:
        session.execute(update(JobRecord).values(lease_expires=0))


def staged(database, job, data):
    blob_id = write_blob(database, data, job_id=job.id, attempt=job.attempt)
    report = ReportRecord(id=job.id, warnings=[], metrics={}, content={}, scores_id=blob_id)
    return Success([report])


@pytest.mark.parametrize(
    "column", ["dataset_id", "validation_dataset_id", "model_id", "against_model_id"]
)
def test_what_a_job_reads_is_in_use_until_it_ends(database, column):
    job_id, resource = add_job(database, **{column: "read"}), column.split("_")[-2]
    with database.read() as session, pytest.raises(ServiceError, match=job_id):
        check_not_in_use(session, resource, "read")
    with database.write() as session:
        cancel(session, job_id)
    with database.read() as session:
        check_not_in_use(session, resource, "read")


def test_each_job_is_claimed_once_and_the_oldest_first(database, queue):
    ids = [add_job(database) for _ in range(12)]
    assert queue.claim().id == ids[0]
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda _: queue.claim(), range(20)))
    assert sorted(job.id for job in claims if job) == sorted(ids[1:])


def test_a_postponed_job_that_is_due_goes_after_untried_ones(database, queue):
    postponed, untried = add_job(database), add_job(database)
    queue.postpone(queue.claim(), "waiting")
    with database.write() as session:
        session.execute(update(JobRecord).filter_by(id=postponed).values(lease_expires=1))
    assert [queue.claim().id, queue.claim().id] == [untried, postponed]


def test_a_late_attempt_changes_nothing_and_its_blobs_are_swept(database, queue):
    job_id = add_job(database)
    late = queue.claim()
    late_result = staged(database, late, b"late")
    expire_leases(database)
    current = queue.claim()
    data = random.Random(0).randbytes(CHUNK_BYTES + 1)
    result = staged(database, current, data)

    assert not queue.heartbeat(late, JobProgress(0.5, "late"))
    assert not queue.publish(late, late_result)
    assert not queue.fail(late, Failure("late", "late"))
    queue.hand_back(late)
    sweep_blobs(database)
    assert (count(database, ReportRecord), count(database, ChunkRecord)) == (0, 2)

    assert queue.publish(current, result)
    sweep_blobs(database)
    assert get_job(database, job_id).status == "succeeded"
    assert read_blob(database, result.records[0].scores_id, "report") == data


def test_a_report_that_is_deleted_while_being_read_is_not_found(database, queue):
    job_id = add_job(database, kind="evaluate")
    job = queue.claim()
    queue.publish(job, staged(database, job, b"scores"))
    report = get_report(database, job_id)
    delete_report(database, job_id)
    with pytest.raises(ServiceError) as caught:
        read_blob(database, report.scores_id, "report")
    assert caught.value.code == "report_not_found"


def test_a_cancelled_job_cannot_be_published(database, queue):
    add_job(database)
    job = queue.claim()
    with database.write() as session:
        cancel(session, job.id)
    assert not queue.publish(job, staged(database, job, b"result"))
    assert count(database, ReportRecord) == 0


def test_a_heartbeat_keeps_the_lease(database, queue):
    add_job(database)
    job = queue.claim()
    expire_leases(database)
    assert queue.heartbeat(job, JobProgress(0.5, "fitting"))
    assert queue.claim() is None


def test_lost_attempts_are_capped_and_handed_back_ones_are_not(database, queue):
    job_id = add_job(database)
    for _ in range(3):
        queue.hand_back(queue.claim())
    for _ in range(2):
        assert queue.claim().id == job_id
        expire_leases(database)
    assert queue.claim() is None
    job = get_job(database, job_id)
    assert (job.status, job.error_code) == ("failed", "job_lost")
