"""How jobs and monitors pin the datasets and models that they read, and how results are found."""

from typing import NoReturn

from sqlalchemy import SQLColumnExpression, exists, or_, select
from sqlalchemy.orm import Session

from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.job_kinds import produces
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import (
    UNFINISHED,
    JobRecord,
    JobStatus,
    MonitorRecord,
    SegmentRecord,
)

_INPUT_COLUMNS: dict[str, list[SQLColumnExpression[str | None]]] = {
    "model": [JobRecord.model_id, JobRecord.against_model_id],
    "dataset": [JobRecord.dataset_id, JobRecord.validation_dataset_id],
}


def check_not_in_use(session: Session, resource: str, id: str) -> None:
    """Raise a 409 error if an unfinished job reads this model or dataset. Lock its row first."""
    reads_it = or_(*(column == id for column in _INPUT_COLUMNS[resource]))
    job_id = session.scalar(select(JobRecord.id).where(JobRecord.status.in_(UNFINISHED), reads_it))
    if job_id is not None:
        message = f"job {job_id} uses this {resource}; wait for it or cancel it first"
        raise ServiceError(409, f"{resource}_in_use", message)


def check_not_monitored(session: Session, resource: str, id: str) -> None:
    """Raise a 409 error if a monitor needs this model or alias. Lock its row first."""
    monitors = select(MonitorRecord.id)
    has_rows = exists().where(
        SegmentRecord.monitor_id == MonitorRecord.id, SegmentRecord.model_id == id
    )
    if monitor_id := session.scalar(monitors.where(MonitorRecord.model_id == id)):
        message = f"monitor {monitor_id} watches this {resource}; delete the monitor first"
    elif monitor_id := session.scalar(monitors.where(has_rows)):
        message = (
            f"monitor {monitor_id} needs this model to report on its logged predictions; wait "
            "until they have expired, or delete the monitor"
        )
    else:
        return
    raise ServiceError(409, f"{resource}_in_use", message)


def raise_missing_result(session: Session, resource: str, id: str) -> NoReturn:
    """Raise the error for an absent model or report, which shares its id with its job.

    The status is 409 if that job is unfinished, failed or cancelled, and otherwise 404.
    """
    job = find(session, JobRecord, id)
    if not job or job.status == JobStatus.SUCCEEDED or not produces(job.kind, resource):
        raise NotFoundError(resource, id)
    code, prefix = f"{resource}_not_ready", f"there is no {resource}: its job"
    if job.status in UNFINISHED:
        message = f"{prefix} is {job.status}; wait for it with GET /jobs/{id}?wait=60"
        raise ServiceError(409, code, message)
    if job.status == JobStatus.FAILED:
        # A job's error may quote training data, which not every key may see.
        message = f"{prefix} failed: {job.error_message}"
        raise ServiceError(409, code, message, redacted=f"{prefix} failed")
    raise ServiceError(409, code, f"{prefix} was cancelled")
