"""The API's side of the queue: finding and cancelling jobs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

from sqlalchemy import SQLColumnExpression, or_, select, update
from sqlalchemy.orm import Session

from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.jobs.queue import ended
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import UNFINISHED, JobRecord, JobStatus

KINDS_THAT_MAKE = {"model": ["train"], "report": ["train", "evaluate"]}
_INPUT_COLUMNS: dict[str, list[SQLColumnExpression[str | None]]] = {
    "model": [JobRecord.model_id],
    "dataset": [JobRecord.dataset_id, JobRecord.validation_dataset_id],
}


class State(NamedTuple):
    """The columns of which one changes whenever anything that a user sees of a job does."""

    status: str
    progress: float
    stage: str | None
    attempt: int

    @classmethod
    def of(cls, job: JobRecord) -> "State":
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


def find_states(database: Database, job_ids: Collection[str]) -> dict[str, State]:
    query = select(JobRecord.id, *(getattr(JobRecord, name) for name in State._fields))
    with database.read() as session:
        found = session.execute(query.where(JobRecord.id.in_(job_ids)))
        return {id: State(*values) for id, *values in found}


def cancel(session: Session, job_id: str) -> JobRecord:
    """End a job at once. Its worker finds that it no longer holds the job, and stops the work."""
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


def refuse_if_in_use(session: Session, resource: str, id: str) -> None:
    """Refuse if an unfinished job reads a model or a dataset, which the caller has locked."""
    reads_it = or_(*(column == id for column in _INPUT_COLUMNS[resource]))
    job_id = session.scalar(select(JobRecord.id).where(JobRecord.status.in_(UNFINISHED), reads_it))
    if job_id is not None:
        message = f"job {job_id} uses this {resource}; wait for it or cancel it first"
        raise ServiceError(409, f"{resource}_in_use", message)


def refuse_missing_result(session: Session, resource: str, id: str) -> NoReturn:
    """Say why there is no model or report with this id, which it would share with its job."""
    job = find(session, JobRecord, id)
    if not job or job.status == JobStatus.SUCCEEDED or job.kind not in KINDS_THAT_MAKE[resource]:
        raise NotFoundError(resource, id)
    code, lead = f"{resource}_not_ready", f"there is no {resource}: its job"
    if job.status in UNFINISHED:
        message = f"{lead} is {job.status}; wait for it with GET /jobs/{id}?wait=60"
        raise ServiceError(409, code, message)
    if job.status == JobStatus.FAILED:
        # A job's error may quote the cells that it could not use.
        message = f"{lead} failed: {job.error_message}"
        raise ServiceError(409, code, message, redacted=f"{lead} failed")
    raise ServiceError(409, code, f"{lead} was cancelled")
