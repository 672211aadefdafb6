"""A job's progress as server-sent events. Each event's data is the whole job."""

from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.watcher import JobWatcher
from woodlot_service.storage.tables import UNFINISHED, JobRecord

EVENT_STREAM = "text/event-stream"

_LAST_ID = "end"
_KEEP_ALIVE_SECONDS = 15


def events_reply(watcher: JobWatcher, job: JobRecord, last_event_id: str | None) -> Response:
    if last_event_id == _LAST_ID:  # A browser reconnects to a closed stream until it gets this.
        return Response(status_code=204)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(watcher, job), media_type=EVENT_STREAM, headers=headers)


async def _events(watcher: JobWatcher, job: JobRecord) -> AsyncIterator[str]:
    """Without the last event, a stream ends when the service stops or its database fails."""
    sent = None
    while job.status in UNFINISHED:
        yield ": waiting\n\n" if job is sent else f"data: {Job.of(job).model_dump_json()}\n\n"
        if watcher.is_closed:
            return
        sent, job = job, await watcher.next_change(job, _KEEP_ALIVE_SECONDS)
        if job is sent and watcher.is_cut_off:
            return
    yield f"id: {_LAST_ID}\ndata: {Job.of(job).model_dump_json()}\n\n"
