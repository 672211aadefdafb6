"""The API's side of the queue: adding, finding and cancelling jobs."""

import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from woodlot_service.database.engine import Database, find
from woodlot_service.database.tables import (
    UNFINISHED,
    DatasetRecord,
    JobDatasetRecord,
    JobRecord,
    JobStatus,
    ModelRecord,
    new_id,
)
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.jobs.queue import ended

_MAKERS = {"model": ["train"], "report": ["train", "evaluate"]}


def submit_once(
    database: Database,
    kind: str,
    queue: Callable[[JobRecord], None],
    *,
    key: str | None,
    content: Any,
) -> JobRecord:
    """Have `queue` fill in and enqueue a new job, unless this Idempotency-Key already has one.

    `content` is the request as JSON values, in any key order.
    """
    fingerprint = None
    if key is not None:
        text = json.dumps([kind, content], sort_keys=True)
        fingerprint = hashlib.sha256(text.encode()).hexdigest()
    if earlier := _find_repeated(database, key=key, fingerprint=fingerprint):
        return earlier
    job = JobRecord(id=new_id(), kind=kind, idempotency_key=key, fingerprint=fingerprint)
    try:
        queue(job)
    except IntegrityError:  # A simultaneous request with the same key got there first.
        if earlier := _find_repeated(database, key=key, fingerprint=fingerprint):
            return earlier
        raise
    return job


def enqueue(session: Session, job: JobRecord, *, dataset_ids: Sequence[str]) -> None:
    """Queue a job, and keep the datasets that it reads from being deleted meanwhile."""
    session.add(job)
    for dataset_id in dataset_ids:
        if find(session, DatasetRecord, dataset_id, lock=True) is None:
            raise NotFoundError("dataset", dataset_id)
        session.add(JobDatasetRecord(dataset_id=dataset_id, job_id=job.id))


def _find_repeated(
    database: Database, *, key: str | None, fingerprint: str | None
) -> JobRecord | None:
    """The job that an earlier request with this Idempotency-Key queued."""
    if key is None:
        return None
    with database.read() as session:
        job = session.scalar(select(JobRecord).where(JobRecord.idempotency_key == key))
    if job is not None and job.fingerprint != fingerprint:
        raise ServiceError(
            422,
            "idempotency_key_reused",
            f"this Idempotency-Key queued job {job.id} for a different request; use a new key",
        )
    return job


def get_job(database: Database, job_id: str) -> JobRecord:
    with database.read() as session:
        job = find(session, JobRecord, job_id)
    if job is None:
        raise NotFoundError("job", job_id)
    return job


def find_ended(database: Database, job_ids: Collection[str]) -> Sequence[JobRecord]:
    with database.read() as session:
        return session.scalars(
            select(JobRecord).where(JobRecord.id.in_(job_ids), JobRecord.status.not_in(UNFINISHED))
        ).all()


def cancel(database: Database, job_id: str) -> JobRecord:
    """End a job at once. Its worker finds that it no longer holds the job, and stops the work."""
    with database.write() as session:
        session.connection().execute(
            update(JobRecord)
            .where(JobRecord.id == job_id, JobRecord.status.in_(UNFINISHED))
            .values(ended(JobStatus.CANCELLED))
        )
    job = get_job(database, job_id)
    if job.status != JobStatus.CANCELLED:
        raise ServiceError(409, "job_finished", f"job {job_id} has already {job.status}")
    return job


def refuse_model_in_use(session: Session, model_id: str) -> None:
    """Lock a model against new jobs, and refuse if an unfinished one reads it."""
    find(session, ModelRecord, model_id, lock=True)
    reads_it = JobRecord.details["model_id"].as_string() == model_id
    job_id = session.scalar(select(JobRecord.id).where(JobRecord.status.in_(UNFINISHED), reads_it))
    if job_id is not None:
        message = f"job {job_id} uses this model; wait for it or cancel it first"
        raise ServiceError(409, "model_in_use", message)


def refuse_missing_result(session: Session, resource: str, id: str) -> NoReturn:
    """Say why there is no model or report with this id, which it would share with its job."""
    job = find(session, JobRecord, id)
    if job is None or job.status == JobStatus.SUCCEEDED or job.kind not in _MAKERS[resource]:
        raise NotFoundError(resource, id)
    if job.status in UNFINISHED:
        reason = f"is {job.status}; wait for it with GET /jobs/{id}?wait=60"
    elif job.status == JobStatus.FAILED:
        reason = f"failed: {job.error_message}"
    else:
        reason = "was cancelled"
    raise ServiceError(409, f"{resource}_not_ready", f"there is no {resource}: its job {reason}")
