"""How a request of any kind becomes a job, or is refused before anything is stored."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Request, Response
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.schema import Label, Task
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import size_of_reading
from woodlot_service.datasets.uploads import Upload, storing_upload, upload_folder
from woodlot_service.errors import NotFoundError, ServiceError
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
from woodlot_service.storage.database import advisory_lock, find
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

Checked = TypeVar("Checked", bound=BaseModel)

_RETRY_SECONDS = 10
_CHECKED_CELLS_PER_CELL = 4
"""A check works on whole columns, so it is quicker than work on single values."""


@dataclass(frozen=True)
class Submission(Generic[Checked]):
    """A request whose fields are valid, and whose table has not been looked at yet."""

    request: Checked
    fields: dict[str, Any]
    """The request as JSON values, as it was sent, but for its rows."""
    table: Body | None = None
    """The file or the rows that came with the request."""
    upload: Upload | None = None
    """That table, once it has been read. It is stored with the job."""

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
    read: Callable[[Backend, Body, Path], Submission[Checked]]
    """It may keep the request's rows in the folder."""
    plan: Callable[[Backend, Submission[Checked]], PlannedJob]
    """Checks a request against its table."""
    read_table: Callable[[Backend, Submission[Checked], Path], Upload] | None = None
    """For a kind whose requests can bring one."""


def read_fields(
    schema: type[Checked], backend: Backend, body: Body, _: Path
) -> Submission[Checked]:
    """Read a request that names stored things and brings no table."""
    fields = body.fields_without_file(schema, backend.settings)
    return Submission(validate(schema, fields), fields)


def check_room(backend: Backend, key: str | None) -> None:
    """Refuse early if the queue is full, unless the request may be a retry that is owed its job."""
    with backend.database.read() as session:
        if key is None or session.get(IdempotencyKeyRecord, key) is None:
            _refuse_if_full(session, backend.settings)


async def submit(
    service: Service, kind: JobKind[Checked], body: Body, given_key: str | None
) -> JobRecord:
    """Queue a job, unless this Idempotency-Key already has one."""

    async def queue() -> JobRecord:
        received = submission
        if submission.table and kind.read_table:
            size = submission.table.size_as_table
            upload = await service.run(size, kind.read_table, submission, folder)
            received = replace(submission, upload=upload)
        size = await run_in_threadpool(_size_of_check, service, received)
        planned = await service.run(size, _plan, kind, received)
        return await run_in_threadpool(_queue, service, kind, received, planned, key)

    with upload_folder() as folder:
        size = Size.SMALL if body.is_form else Size.of_bytes(body.size)
        submission = await service.run(size, kind.read, body, folder)
        key = await IdempotentRequest.of(given_key, kind.name, submission.fields, submission.table)
        return await run_once(service.database, key, JobRecord, queue)


def _size_of_check(backend: Backend, submission: Submission[Checked]) -> Size:
    request, upload = submission.request, submission.upload
    ids = [
        getattr(each, "dataset_id", None)
        for each in (request, getattr(request, "validation", None))
    ]
    with backend.database.read() as session:
        datasets = [find(session, DatasetRecord, each) for each in ids if each]
        model = find(session, ModelRecord, resolve_alias(session, getattr(request, "model_id", "")))
    tables = filter(None, [upload.record if upload else None, *datasets])
    sizes = [size_of_reading(each, each.rows // _CHECKED_CELLS_PER_CELL) for each in tables]
    return max([size_of_loading(model) if model else Size.SMALL, *sizes])


def _plan(backend: Backend, kind: JobKind[Checked], submission: Submission[Checked]) -> PlannedJob:
    # Some checks load the table as the job will.
    settings = backend.settings
    backend.allow_memory(max(0, settings.job_memory_mb - settings.request_memory_mb) * MEGABYTE)
    return kind.plan(backend, submission)


def _queue(
    backend: Backend,
    kind: JobKind[Checked],
    submission: Submission[Checked],
    planned: PlannedJob,
    key: IdempotentRequest | None,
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
    )
    _enqueue(backend, job, submission.upload, key)
    log.info("Job %s: queued", job.id, extra=log_fields(job_id=job.id))
    return job


def _enqueue(
    backend: Backend, job: JobRecord, upload: Upload | None, key: IdempotentRequest | None
) -> None:
    with storing_upload(backend, upload) if upload else backend.database.write() as session:
        advisory_lock(session, b"enqueue")
        _refuse_if_full(session, backend.settings)
        session.add(job)
        record_key(session, key, job)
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


def job_route(content: dict[str, Any], *statuses: int) -> dict[str, Any]:
    """The options of a route with these bodies, and these refusals beside the usual ones."""
    located = reply_headers("Location")
    ended = {"model": Job, "description": "The job ended within `wait`, in any status."}
    return {
        "status_code": 202,
        "response_description": "The job is queued or running.",
        "responses": {200: ended | located, 202: located}
        | error_responses(*sorted([404, 413, 429, *statuses])),
        "openapi_extra": request_body(content),
    }


@dataclass(frozen=True)
class _Intake:
    service: CurrentService
    watcher: CurrentWatcher
    request: Request
    response: Response
    wait: Wait = 0
    idempotency_key: IdempotencyKey = None

    async def queue(self, kind: JobKind[Checked]) -> Job:
        service, key = self.service, self.idempotency_key
        await run_in_threadpool(check_room, service, key)  # Before any of the body is read.
        async with IncomingBody(self.request, service, "max_json_mb") as body:
            job = await submit(service, kind, body, key)
        service.load.release()  # Waiting costs nothing.
        job = await self.watcher.wait(job, self.wait)
        self.response.headers["Location"] = f"/jobs/{job.id}"
        self.response.status_code = 200 if self.wait and job.status not in UNFINISHED else 202
        return Job.of(job)


Intake = Annotated[_Intake, Depends()]
