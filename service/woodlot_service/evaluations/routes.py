"""/evaluations"""

from fastapi import APIRouter, Request, Response

from woodlot_service.evaluations.schemas import EvaluationBody
from woodlot_service.evaluations.submit import submit_evaluation
from woodlot_service.http import examples
from woodlot_service.http.bodies import receive_body
from woodlot_service.http.description import json_body, problems, request_forms
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.routes import ENDED_WITHIN_WAIT, answer_queued
from woodlot_service.jobs.schemas import IdempotencyKey, Job, Wait

router = APIRouter(tags=["reports"])

_PAIR = {"model_id": examples.MODEL_ID, "dataset_id": examples.DATASET_ID}
_EXAMPLES = {"All rows": _PAIR, "Also by subgroup": _PAIR | {"slices": ["plan"]}}


@router.post(
    "/evaluations",
    status_code=202,
    response_description="The job is queued or running.",
    responses=ENDED_WITHIN_WAIT | problems(404, 409, 413),
    openapi_extra=request_forms(json_body(EvaluationBody, _EXAMPLES)),
)
async def evaluate(
    service: CurrentService,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a job that measures a model on a labelled dataset. Its id also names the report."""
    async with receive_body(request, service.settings) as body:
        job = await service.run_heavy(lambda: submit_evaluation(service, body, key=idempotency_key))
    return await answer_queued(service, job, wait, response)
