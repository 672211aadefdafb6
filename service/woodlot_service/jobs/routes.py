"""`/jobs`: listing, polling, streaming and cancelling jobs."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Response
from fastapi.responses import StreamingResponse
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, record_key, run_once
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs import queue
from woodlot_service.jobs.schemas import Job, JobPage, Wait
from woodlot_service.jobs.watcher import CurrentWatcher, JobWatcher
from woodlot_service.storage.tables import UNFINISHED, JobRecord, JobStatus

_EVENT_STREAM = "text/event-stream"
_FINAL_EVENT_ID = "end"
_KEEP_ALIVE_SECONDS = 15


router = APIRouter(tags=["jobs"])


@router.get("/jobs")
def list_jobs(
    service: CurrentService,
    status: JobStatus | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> JobPage:
    conditions = [] if status is None else [JobRecord.status == status]
    records, next_cursor = newest_first(
        service.database, JobRecord, *conditions, limit=limit, cursor=cursor
    )
    return JobPage(items=list(map(Job.of, records)), next_cursor=next_cursor)


@router.get("/jobs/{id}", responses=error_responses(404))
async def get_job(service: CurrentService, watcher: CurrentWatcher, id: str, wait: Wait = 0) -> Job:
    record = await run_in_threadpool(queue.get_job, service.database, id)
    return Job.of(await watcher.wait(record, wait))


@router.get(
    "/jobs/{id}/events",
    response_class=Response,
    responses={
        200: {"content": {_EVENT_STREAM: {}}},
        204: {"description": "`Last-Event-ID` names the final event."},
        **error_responses(404),
    },
)
def get_job_events(
    service: CurrentService,
    watcher: CurrentWatcher,
    id: str,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
) -> Response:
    """Server-sent events: the job as it is now, and after each change until it has ended."""
    return _event_stream(watcher, queue.get_job(service.database, id), last_event_id)


@router.post("/jobs/{id}/cancel", responses=error_responses(404, 409))
async def cancel_job(
    service: CurrentService, id: str, idempotency_key: IdempotencyKey = None
) -> Job:
    """Stop a queued or running job. Cancelling twice is harmless."""
    key = await IdempotentRequest.of(idempotency_key, "cancel", {"id": id})

    def cancel(session: Session) -> JobRecord:
        return record_key(session, key, queue.cancel(session, id))

    write = partial(run_in_threadpool, service.database.write_on_full_disk, cancel)
    return Job.of(await run_once(service.database, key, JobRecord, write))


def _event_stream(watcher: JobWatcher, job: JobRecord, last_event_id: str | None) -> Response:
    """A reply of server-sent events. Each event's data is the whole job."""
    # A browser keeps reconnecting to a closed stream until it gets a 204.
    if last_event_id == _FINAL_EVENT_ID:
        return Response(status_code=204)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(watcher, job), media_type=_EVENT_STREAM, headers=headers)


async def _events(watcher: JobWatcher, job: JobRecord) -> AsyncIterator[str]:
    """If the service stops or its database fails, the stream ends without the final event."""
    sent = None
    while job.status in UNFINISHED:
        yield ": waiting\n\n" if job is sent else f"data: {Job.of(job).model_dump_json()}\n\n"
        if watcher.is_closed:
            return
        sent, job = job, await watcher.next_change(job, _KEEP_ALIVE_SECONDS)
        if job is sent and watcher.last_poll_failed:
            return
    yield f"id: {_FINAL_EVENT_ID}\ndata: {Job.of(job).model_dump_json()}\n\n"
