"""The API's side of the queue: finding and cancelling jobs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.jobs.queue import ended
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import UNFINISHED, JobRecord, JobStatus


class JobState(NamedTuple):
    """The columns to poll. Every change that a user can see changes at least one of them."""

    status: str
    progress: float
    stage: str | None
    attempt: int

    @classmethod
    def of(cls, job: JobRecord) -> "JobState":
        return cls(job.status, job.progress, job.stage, job.attempt)


def get_job(database: Database, job_id: str) -> JobRecord:
    with database.read() as session:
        job = find(session, JobRecord, job_id)
    if job is None:
        raise NotFoundError("job", job_id)
    return job


def find_jobs(database: Database, job_ids: Collection[str]) -> Sequence[JobRecord]:
    with database.read() as session:
        return session.scalars(select(JobRecord).where(JobRecord.id.in_(job_ids))).all()


def find_states(database: Database, job_ids: Collection[str]) -> dict[str, JobState]:
    query = select(JobRecord.id, *(getattr(JobRecord, name) for name in JobState._fields))
    with database.read() as session:
        rows = session.execute(query.where(JobRecord.id.in_(job_ids)))
        return {id: JobState(*values) for id, *values in rows}


def cancel(session: Session, job_id: str) -> JobRecord:
    """Mark a job as cancelled. Its worker sees that it has lost the job, and stops the work."""
    session.connection().execute(
        update(JobRecord)
        .where(JobRecord.id == job_id, JobRecord.status.in_(UNFINISHED))
        .values(ended(JobStatus.CANCELLED))
    )
    job = find(session, JobRecord, job_id)
    if job is None:
        raise NotFoundError("job", job_id)
    if job.status != JobStatus.CANCELLED:
        raise ServiceError(409, "job_finished", f"job {job_id} has already {job.status}")
    return job
