"""/resample"""

from fastapi import APIRouter, Request, Response

from woodlot_service.http import examples
from woodlot_service.http.bodies import receive_body
from woodlot_service.http.description import json_body, problems, request_forms
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.routes import ENDED_WITHIN_WAIT, answer_queued
from woodlot_service.jobs.schemas import IdempotencyKey, Job, Wait
from woodlot_service.resampling.schemas import ResampleBody
from woodlot_service.resampling.submit import submit_resampling

router = APIRouter(tags=["datasets"])

_TABLE = {"dataset_id": examples.DATASET_ID, "target": "left"}
_EXAMPLES = {
    "By name": _TABLE | {"resampler": "smote"},
    "With parameters": _TABLE | {"resampler": {"name": "smote", "params": {"k_neighbors": 3}}},
}


@router.post(
    "/resample",
    status_code=202,
    response_description="The job is queued or running.",
    responses=ENDED_WITHIN_WAIT | problems(404, 413),
    openapi_extra=request_forms(json_body(ResampleBody, _EXAMPLES)),
)
async def resample(
    service: CurrentService,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a job that balances a table's classes. Its `result_dataset_id` is the new table."""
    async with receive_body(request, service.settings) as body:
        job = await service.run_heavy(lambda: submit_resampling(service, body, key=idempotency_key))
    return await answer_queued(service, job, wait, response)
