"""Turns an HTTP request into a queued job, in the same three steps for every kind of job.

1. Read: parse the body, and the table if the request includes one.
2. Check: compare the request with its dataset and model.
3. Queue: insert the job's row. Nothing is stored before this step.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Request, Response
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot.base.warnings import WarningItem
from woodlot.schema import Label, Task
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import size_of_reading
from woodlot_service.datasets.uploads import Upload, storing_upload, upload_folder
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body, IncomingBody
from woodlot_service.http.fields import validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, record_key, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import error_responses, reply_headers, request_body
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.jobs.schemas import Job, Wait
from woodlot_service.jobs.watcher import CurrentWatcher
from woodlot_service.logs import log_fields
from woodlot_service.models.store import resolve_alias, size_of_loading
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.database import advisory_lock, find, find_or_404
from woodlot_service.storage.tables import (
    UNFINISHED,
    DatasetRecord,
    IdempotencyKeyRecord,
    JobRecord,
    JobStatus,
    ModelRecord,
    new_id,
)

log = logging.getLogger(__name__)

RequestT = TypeVar("RequestT", bound=BaseModel)

_RETRY_SECONDS = 10
_CHECK_SPEEDUP = 4
"""A check is vectorised, so a cell costs this many times less than in a Python loop."""


@dataclass(frozen=True)
class Submission(Generic[RequestT]):
    """A request with valid fields, which has not been checked against its table yet."""

    request: RequestT
    fields: dict[str, Any]
    """The request's JSON values as they were sent, without inline rows."""
    table: Body | None = None
    """The file or the inline rows that came with the request."""
    upload: Upload | None = None
    """`table` after parsing. It is stored as a dataset in the job's transaction."""

    def fields_of(self, schema: type[BaseModel]) -> dict[str, Any]:
        return {name: value for name, value in self.fields.items() if name in schema.model_fields}


@dataclass(frozen=True)
class CheckedJob:
    """A job that is ready to queue. Its datasets and models cannot be deleted until it ends."""

    name: str | None
    dataset_id: str
    task: Task
    warnings: list[WarningItem]
    positive_class: Label | None = None
    model_id: str | None = None
    against_model_id: str | None = None
    validation_dataset_id: str | None = None
    request: dict[str, Any] | None = None
    """What the worker runs, if that is not the request that was sent."""
    details: dict[str, Any] = field(default_factory=dict)
    """Fields to add to the job's representation."""


@dataclass(frozen=True)
class JobKind(Generic[RequestT]):
    """How to read and check one kind of job. The functions may run in a request process."""

    name: str
    """The kind's key in `JOB_KINDS`."""
    stored_request: type[BaseModel]
    """The fields of this schema are stored with the job, for the worker."""
    read: Callable[[Backend, Body, Path], Submission[RequestT]]
    """Parses the body. It may save inline rows in the given temporary folder."""
    check: Callable[[Backend, Submission[RequestT]], CheckedJob]
    """Checks the request against its dataset and model, and stores nothing."""
    read_table: Callable[[Backend, Submission[RequestT], Path], Upload] | None = None
    """Parses `Submission.table`, for a kind whose requests can include one."""
    size_of_check: Callable[[Backend, Submission[RequestT]], Size] | None = None
    """For a kind whose check reads more than the datasets and models that the request names."""


def read_fields(
    schema: type[RequestT], backend: Backend, body: Body, _: Path
) -> Submission[RequestT]:
    """The `JobKind.read` of a request that only refers to stored datasets and models."""
    fields = body.fields_without_file(schema, backend.settings)
    return Submission(validate(schema, fields), fields)


def job_route(
    content: dict[str, Any], *error_statuses: int, required: bool = True
) -> dict[str, Any]:
    """The FastAPI options of a route that queues a job. `content` describes its request bodies."""
    location = reply_headers("Location")
    finished = {"model": Job, "description": "The job ended within `wait`, in any status."}
    return {
        "status_code": 202,
        "response_description": "The job is queued or running.",
        "responses": {200: finished | location, 202: location}
        | error_responses(*sorted([404, 413, 429, *error_statuses])),
        "openapi_extra": request_body(content, required=required),
    }


@dataclass(frozen=True)
class _Submitter:
    """A FastAPI dependency that holds the parameters shared by all routes that queue a job."""

    service: CurrentService
    watcher: CurrentWatcher
    request: Request
    response: Response
    wait: Wait = 0
    idempotency_key: IdempotencyKey = None

    async def submit(self, kind: JobKind[RequestT]) -> Job:
        """Queue the job, and wait up to `wait` seconds for it to end."""
        service, key = self.service, self.idempotency_key
        await run_in_threadpool(_check_queue_early, service, key)
        async with IncomingBody(self.request, service, "max_json_mb") as body:
            job = await _read_check_and_queue(service, kind, body, key)
        service.load.release()  # A request that only waits does not count as load.
        job = await self.watcher.wait(job, self.wait)
        self.response.headers["Location"] = f"/jobs/{job.id}"
        self.response.status_code = 200 if self.wait and job.status not in UNFINISHED else 202
        return Job.of(job)


Submitter = Annotated[_Submitter, Depends()]


async def _read_check_and_queue(
    service: Service, kind: JobKind[RequestT], body: Body, key_header: str | None
) -> JobRecord:
    """Return the new job, or the earlier one if the Idempotency-Key has been used before."""

    async def check_and_queue() -> JobRecord:
        parsed = submission
        if submission.table and kind.read_table:
            size = submission.table.size_as_table
            upload = await service.run(size, kind.read_table, submission, folder)
            parsed = replace(submission, upload=upload)
        size = await run_in_threadpool(kind.size_of_check or _size_of_check, service, parsed)
        checked = await service.run(size, _check, kind, parsed)
        return await run_in_threadpool(_queue, service, kind, parsed, checked, key)

    with upload_folder() as folder:
        size = Size.SMALL if body.is_form else Size.of_bytes(body.size)
        submission = await service.run(size, kind.read, body, folder)
        key = await IdempotentRequest.of(key_header, kind.name, submission.fields, submission.table)
        return await run_once(service.database, key, JobRecord, check_and_queue)


def _size_of_check(backend: Backend, submission: Submission[RequestT]) -> Size:
    """The size class of the largest dataset or model that the request refers to."""
    request, upload = submission.request, submission.upload
    dataset_ids = [
        getattr(part, "dataset_id", None)
        for part in (request, getattr(request, "validation", None))
    ]
    with backend.database.read() as session:
        datasets = [find(session, DatasetRecord, id) for id in dataset_ids if id]
        references = filter(None, (getattr(request, name, "") for name in ("model_id", "against")))
        models = [find(session, ModelRecord, resolve_alias(session, each)) for each in references]
    tables = filter(None, [upload.record if upload else None, *datasets])
    sizes = [size_of_reading(table, table.rows // _CHECK_SPEEDUP) for table in tables]
    return max([Size.SMALL, *map(size_of_loading, filter(None, models)), *sizes])


def _check(
    backend: Backend, kind: JobKind[RequestT], submission: Submission[RequestT]
) -> CheckedJob:
    # A check reads whole columns, so it gets the job's memory limit rather than a request's.
    settings = backend.settings
    backend.allow_memory(max(0, settings.job_memory_mb - settings.request_memory_mb) * MEGABYTE)
    return kind.check(backend, submission)


def _queue(
    backend: Backend,
    kind: JobKind[RequestT],
    submission: Submission[RequestT],
    checked: CheckedJob,
    key: IdempotentRequest | None,
) -> JobRecord:
    """Store the job, its idempotency key and its uploaded table in one transaction."""
    job = JobRecord(
        id=new_id(),
        kind=kind.name,
        name=checked.name,
        dataset_id=checked.dataset_id,
        validation_dataset_id=checked.validation_dataset_id,
        model_id=checked.model_id,
        against_model_id=checked.against_model_id,
        request=checked.request or submission.fields_of(kind.stored_request),
        details={"task": checked.task, "positive_class": checked.positive_class} | checked.details,
        warnings=checked.warnings,
    )
    upload = submission.upload
    with storing_upload(backend, upload) if upload else backend.database.write() as session:
        advisory_lock(session, b"enqueue")
        _reject_if_queue_full(session, backend.settings)
        session.add(job)
        record_key(session, key, job)
        # A deletion takes the same row locks, so either it sees this job or this job gets a 404.
        for model_id in filter(None, [job.model_id, job.against_model_id]):
            find_or_404(session, ModelRecord, model_id, lock=True)
        for dataset_id in filter(None, [job.dataset_id, job.validation_dataset_id]):
            find_or_404(session, DatasetRecord, dataset_id, lock=True)
    log.info("Job %s: queued", job.id, extra=log_fields(job_id=job.id))
    return job


def _check_queue_early(backend: Backend, key: str | None) -> None:
    """Answer 429 before the body is read, unless the request may be a retry of a queued job."""
    with backend.database.read() as session:
        if key is None or session.get(IdempotencyKeyRecord, key) is None:
            _reject_if_queue_full(session, backend.settings)


def _reject_if_queue_full(session: Session, settings: Settings) -> None:
    queued = select(func.count()).where(JobRecord.status == JobStatus.QUEUED)
    if session.execute(queued).scalar_one() >= settings.max_queued_jobs:
        raise ServiceError(
            429,
            "queue_full",
            f"the queue already holds WOODLOT_MAX_QUEUED_JOBS ({settings.max_queued_jobs}) jobs; "
            "send the request again later, cancel some, or add workers",
            headers={"Retry-After": str(_RETRY_SECONDS)},
        )
