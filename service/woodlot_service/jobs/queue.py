"""The job queue, which is the jobs table. Workers use `Queue`; the API finds and cancels jobs.

A claim raises the job's attempt number and takes a lease. Every later write by that worker is one
update conditional on the job still running under that number, so a worker that was paused, cut
off or cancelled changes nothing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import and_, exists, func, or_, select, update
from sqlalchemy.orm import Session

from woodlot.base.warnings import WarningItem
from woodlot_service.errors import ServiceError
from woodlot_service.settings import Settings
from woodlot_service.storage.database import Database, DatabaseClock, find_or_404
from woodlot_service.storage.tables import (
    UNFINISHED,
    BaseRecord,
    JobRecord,
    JobStatus,
    is_running,
    utc_now,
)

_LEASE_END = func.coalesce(JobRecord.lease_expires, 0)
_IS_DUE = DatabaseClock() > _LEASE_END
_QUEUED = and_(JobRecord.status == JobStatus.QUEUED, _IS_DUE)
_EXPIRED = and_(JobRecord.status == JobStatus.RUNNING, _IS_DUE)
_ANY_WORK = select(or_(exists().where(_QUEUED), exists().where(_EXPIRED)))
_REQUEUED: dict[str, Any] = {
    "status": JobStatus.QUEUED,
    "progress": 0.0,
    "stage": None,
    "started_at": None,
    "lease_expires": None,
}


@dataclass(frozen=True)
class JobProgress:
    done: float
    stage: str


@dataclass(frozen=True)
class Success:
    """What a job produced. The records become visible together with its new status."""

    records: Sequence[BaseRecord]
    warnings: list[WarningItem] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """Fields to add to the job's representation."""
    on_publish: Callable[[Session], dict[str, Any]] | None = None
    """Runs in the transaction that inserts the records, and returns further `details`."""


@dataclass(frozen=True)
class Failure:
    """An error that a retry would not fix."""

    code: str
    message: str


@dataclass(frozen=True)
class LostAttempt:
    """An attempt that ended through no fault of the job, which is retried."""

    cause: str


@dataclass(frozen=True)
class Postponement:
    """A resource such as the cluster is unavailable. The job waits, and others may overtake it."""

    stage: str


AttemptResult = Success | Failure | LostAttempt | Postponement


class Queue:
    """A method that writes returns False if the attempt no longer holds the job."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._lease_end = DatabaseClock() + settings.lease_seconds
        self._max_attempts = settings.job_attempts

    def has_work(self) -> bool:
        """Whether `claim` may find a job. It only reads, so idle workers take no write lock."""
        with self._database.engine.connect() as connection:
            return bool(connection.scalar(_ANY_WORK))

    def claim(self, *, takes_over: bool = True) -> JobRecord | None:
        """Take the oldest queued job. `takes_over` first requeues jobs with expired leases."""
        # Postponed jobs go last, or a few of them could keep a worker busy for ever.
        jobs = select(JobRecord).order_by(_LEASE_END, JobRecord.serial)
        jobs = jobs.with_for_update(skip_locked=True)
        with self._database.write() as session:
            for abandoned in session.scalars(jobs.where(_EXPIRED)).all() if takes_over else ():
                values = self._after_lost_attempt(abandoned, "its worker stopped answering")
                _fenced_update(session, abandoned, **values)
            job = session.scalar(
                jobs.where(_QUEUED).limit(1).execution_options(populate_existing=True)
            )
            if job is not None:
                job.status, job.started_at = JobStatus.RUNNING, utc_now()
                job.attempt += 1
                session.flush()
                _fenced_update(session, job, lease_expires=self._lease_end, stage="starting")
            return job

    def holds(self, job: JobRecord) -> bool:
        with self._database.read() as session:
            return bool(session.scalar(select(exists().where(is_running(job.id, job.attempt)))))

    def heartbeat(self, job: JobRecord, progress: JobProgress) -> bool:
        """Renew the lease and record progress."""
        with self._database.write() as session:
            return _fenced_update(
                session,
                job,
                lease_expires=self._lease_end,
                progress=progress.done,
                stage=progress.stage,
            )

    def publish(self, job: JobRecord, success: Success) -> bool:
        """Mark the job as succeeded and insert its records, in one transaction."""

        def write(session: Session) -> bool:
            details = job.details | success.details
            held = _fenced_update(
                session,
                job,
                **_ended(JobStatus.SUCCEEDED),
                progress=1.0,
                warnings=success.warnings,
                details=details,
            )
            for record in success.records if held else ():
                session.merge(record)  # merge() copies, so a failed commit can be retried.
            if held and success.on_publish:
                session.flush()
                details |= success.on_publish(session)
                session.execute(update(JobRecord).filter_by(id=job.id).values(details=details))
            return held

        return self._database.write_on_full_disk(write)

    def fail(self, job: JobRecord, failure: Failure) -> bool:
        return self._end_attempt(job, _failed(failure))

    def retry(self, job: JobRecord, cause: str) -> bool:
        """Requeue the job after a lost attempt, or fail it if too many attempts were lost."""
        return self._end_attempt(job, self._after_lost_attempt(job, cause))

    def hand_back(self, job: JobRecord) -> bool:
        """Return a job to the queue without counting the attempt against it."""
        return self._end_attempt(job, _REQUEUED)

    def postpone(self, job: JobRecord, stage: str) -> bool:
        """Like `hand_back`, but no worker claims the job for the duration of one lease."""
        waiting = {"stage": stage, "lease_expires": self._lease_end}
        return self._end_attempt(job, _REQUEUED | waiting)

    def _end_attempt(self, job: JobRecord, values: dict[str, Any]) -> bool:
        return self._database.write_on_full_disk(partial(_fenced_update, job=job, **values))

    def _after_lost_attempt(self, job: JobRecord, cause: str) -> dict[str, Any]:
        lost = job.lost_attempts + 1
        message = (
            f"the job was lost {lost} time(s), the limit set by WOODLOT_JOB_ATTEMPTS; last, {cause}"
        )
        values = _REQUEUED if lost < self._max_attempts else _failed(Failure("job_lost", message))
        return values | {"lost_attempts": lost}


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
        return find_or_404(session, JobRecord, job_id)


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
        .values(_ended(JobStatus.CANCELLED))
    )
    job = find_or_404(session, JobRecord, job_id)
    if job.status != JobStatus.CANCELLED:
        raise ServiceError(409, "job_finished", f"job {job_id} has already {job.status}")
    return job


def requeue_running(session: Session) -> None:
    """Requeue all running jobs. Use it only while no worker is connected, as after a restore."""
    session.execute(
        update(JobRecord).where(JobRecord.status == JobStatus.RUNNING).values(_REQUEUED)
    )


def _ended(status: JobStatus) -> dict[str, Any]:
    """The columns that change whenever a job ends."""
    return {"status": status, "stage": None, "finished_at": utc_now()}


def _failed(failure: Failure) -> dict[str, Any]:
    return _ended(JobStatus.FAILED) | {"error_code": failure.code, "error_message": failure.message}


def _fenced_update(session: Session, job: JobRecord, **values: Any) -> bool:
    fenced = update(JobRecord).where(is_running(job.id, job.attempt)).values(values)
    return session.connection().execute(fenced).rowcount == 1
