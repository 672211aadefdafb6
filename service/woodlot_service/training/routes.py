"""/train"""

from fastapi import APIRouter, Request, Response

from woodlot.training import Catalogue, describe_catalogue
from woodlot_service.http import examples
from woodlot_service.http.bodies import receive_body
from woodlot_service.http.description import form_body, json_body, problems, request_forms
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.routes import ENDED_WITHIN_WAIT, answer_queued
from woodlot_service.jobs.schemas import IdempotencyKey, Job, Wait
from woodlot_service.training.schemas import TrainBody, TrainForm
from woodlot_service.training.submit import submit_training

router = APIRouter(tags=["training"])

_EXAMPLES = {
    "Rows inline": {"target": "left", "rows": examples.ROWS},
    "A stored dataset, with choices": {
        "dataset_id": examples.DATASET_ID,
        "target": "left",
        "algorithm": "random_forest",
        "params": {"n_estimators": 50},
        "resampler": {"name": "smote", "params": {"k_neighbors": 3}},
        "validation": {"method": "kfold", "folds": 4},
    },
}


@router.post(
    "/train",
    status_code=202,
    response_description="The job is queued or running.",
    responses=ENDED_WITHIN_WAIT | problems(404, 413),
    openapi_extra=request_forms(
        json_body(TrainBody, _EXAMPLES) | form_body(TrainForm, {"target": "left"})
    ),
)
async def train(
    service: CurrentService,
    request: Request,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a training job. Its id also names the model and the report that it produces."""
    async with receive_body(request, service.settings) as body:
        job = await service.run_heavy(lambda: submit_training(service, body, key=idempotency_key))
    return await answer_queued(service, job, wait, response)


@router.get("/algorithms")
def list_algorithms() -> Catalogue:
    """The learners and resamplers, with each parameter's type, range and default."""
    return describe_catalogue()
