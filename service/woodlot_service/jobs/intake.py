"""What every route that queues a job takes, does and answers."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot_service.http.bodies import IncomingBody
from woodlot_service.http.idempotency import IdempotencyKey
from woodlot_service.http.openapi import error_responses, reply_headers, request_body
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.schemas import Job, Wait
from woodlot_service.jobs.submission import Checked, JobKind, check_room, submit
from woodlot_service.storage.tables import UNFINISHED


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
        job = await service.watcher.wait(job, self.wait)
        self.response.headers["Location"] = f"/jobs/{job.id}"
        self.response.status_code = 200 if self.wait and job.status not in UNFINISHED else 202
        return Job.of(job)


Intake = Annotated[_Intake, Depends()]
