"""How a request of any kind becomes a job, or is refused before anything is stored."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from woodlot.schema import Label, Task
from woodlot_service.backend import Backend
from woodlot_service.database.engine import find, take_turns
from woodlot_service.database.tables import (
    DatasetRecord,
    JobRecord,
    JobStatus,
    ModelRecord,
    new_id,
)
from woodlot_service.datasets.store import count_cells
from woodlot_service.datasets.uploads import Upload, storing
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.logs import log_fields
from woodlot_service.notices import WarningItem
from woodlot_service.settings import Settings

log = logging.getLogger(__name__)

Checked = TypeVar("Checked", bound=BaseModel)

_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Submission(Generic[Checked]):
    """A request whose fields are valid, and whose table has not been looked at yet."""

    request: Checked
    fields: dict[str, Any]
    """The request as JSON values, as it was sent."""
    body: Body
    upload: Upload | None = None
    """A table that came with the request, once it has been read. It is stored with the job."""

    def fields_of(self, part: type[BaseModel]) -> dict[str, Any]:
        return {name: value for name, value in self.fields.items() if name in part.model_fields}


@dataclass(frozen=True)
class PlannedJob:
    """A job that can be queued. The datasets and the model that it names stay until it ends."""

    name: str | None
    dataset_id: str
    task: Task
    warnings: list[WarningItem]
    positive_class: Label | None = None
    model_id: str | None = None
    validation_dataset_id: str | None = None


@dataclass(frozen=True)
class JobKind(Generic[Checked]):
    name: str
    stored_request: type[BaseModel]
    """Names the fields that the worker gets. It plans again, with the same result."""
    read: Callable[[Settings, Body], Submission[Checked]]
    plan: Callable[[Backend, Submission[Checked]], PlannedJob]
    """Checks a request against its table. For a large one it runs in a reader."""
    receive: Callable[
        [Backend, Submission[Checked]], AbstractContextManager[Submission[Checked]]
    ] = lambda _, submission: nullcontext(submission)
    """Reads the table that the request brings."""


def read_fields(schema: type[Checked], settings: Settings, body: Body) -> Submission[Checked]:
    """Read a request that names stored things and brings no table."""
    fields = body.fields_without_file(schema, settings)
    return Submission(validate(schema, fields), fields, body)


def check_room(backend: Backend, key: str | None) -> None:
    """Refuse early if the queue is full, unless the request may be a retry that is owed its job."""
    with backend.database.read() as session:
        if _find_by_key(session, key) is None:
            _refuse_if_full(session, backend.settings)


def submit(backend: Backend, kind: JobKind[Checked], body: Body, key: str | None) -> JobRecord:
    """Queue a job, unless this Idempotency-Key already has one."""
    submission = kind.read(backend.settings, body)
    digest = None if key is None else _digest(kind.name, submission)
    if earlier := _find_repeated(backend, key, digest):
        return earlier
    with kind.receive(backend, submission) as received:
        planned = backend.work_on_table(_count_cells(backend, received), kind.plan, received)
        return _queue(backend, kind, received, planned, key, digest)


def _count_cells(backend: Backend, submission: Submission[Checked]) -> int:
    request, upload = submission.request, submission.upload
    ids = [
        getattr(each, "dataset_id", None)
        for each in (request, getattr(request, "validation", None))
    ]
    with backend.database.read() as session:
        datasets = [find(session, DatasetRecord, each) for each in ids if each]
    return sum(count_cells(each) for each in [upload and upload.record, *datasets] if each)


def _queue(
    backend: Backend,
    kind: JobKind[Checked],
    submission: Submission[Checked],
    planned: PlannedJob,
    key: str | None,
    digest: str | None,
) -> JobRecord:
    job = JobRecord(
        id=new_id(),
        kind=kind.name,
        name=planned.name,
        dataset_id=planned.dataset_id,
        validation_dataset_id=planned.validation_dataset_id,
        model_id=planned.model_id,
        request=submission.fields_of(kind.stored_request),
        details={"task": planned.task, "positive_class": planned.positive_class},
        warnings=planned.warnings,
        idempotency_key=key,
        request_digest=digest,
    )
    try:
        _enqueue(backend, job, submission.upload)
    except (IntegrityError, ServiceError):
        # A simultaneous request with the same key may have won, or taken the last place.
        if earlier := _find_repeated(backend, key, digest):
            return earlier
        raise
    log.info("Job %s: queued", job.id, extra=log_fields(job_id=job.id))
    return job


def _enqueue(backend: Backend, job: JobRecord, upload: Upload | None) -> None:
    with storing(backend, upload) if upload else backend.database.write() as session:
        take_turns(session, b"enqueue")
        _refuse_if_full(session, backend.settings)
        session.add(job)
        # A deletion takes these locks too, so either it sees the job or the job is refused.
        if job.model_id and find(session, ModelRecord, job.model_id, lock=True) is None:
            raise NotFoundError("model", job.model_id)
        for dataset_id in filter(None, [job.dataset_id, job.validation_dataset_id]):
            if find(session, DatasetRecord, dataset_id, lock=True) is None:
                raise NotFoundError("dataset", dataset_id)


def _refuse_if_full(session: Session, settings: Settings) -> None:
    queued = select(func.count()).where(JobRecord.status == JobStatus.QUEUED)
    if session.execute(queued).scalar_one() >= settings.max_queued_jobs:
        raise ServiceError(
            429,
            "queue_full",
            f"the queue already holds WOODLOT_MAX_QUEUED_JOBS ({settings.max_queued_jobs}) jobs; "
            "send the request again later, cancel some, or add workers",
            headers={"Retry-After": str(_RETRY_SECONDS)},
        )


def _digest(kind: str, submission: Submission[Checked]) -> str:
    file = submission.body.digest() if submission.body.has_file else None
    text = json.dumps([kind, submission.fields, file], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _find_by_key(session: Session, key: str | None) -> JobRecord | None:
    if key is None:
        return None
    return session.scalar(select(JobRecord).where(JobRecord.idempotency_key == key))


def _find_repeated(backend: Backend, key: str | None, digest: str | None) -> JobRecord | None:
    """The job that an earlier request with this Idempotency-Key queued."""
    with backend.database.read() as session:
        job = _find_by_key(session, key)
    if job is not None and job.request_digest != digest:
        raise ServiceError(
            422,
            "idempotency_key_reused",
            f"this Idempotency-Key queued job {job.id} for a different request; use a new key",
        )
    return job
