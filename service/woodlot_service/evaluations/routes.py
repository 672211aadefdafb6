"""/evaluations: the request, its checks before queueing, and the route."""

from functools import partial

from fastapi import APIRouter
from pydantic import Field

from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.training.evaluate import EvaluationRequest, plan_evaluation
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import get_dataset, load_dataset, warnings_for_models
from woodlot_service.http.fields import Name
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_MODEL_ID, json_body
from woodlot_service.jobs.intake import Intake, job_route
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.submission import JobKind, PlannedJob, Submission, read_fields
from woodlot_service.models.store import get_model, load_model

router = APIRouter(tags=["reports"])

_PAIR = {"model_id": EXAMPLE_MODEL_ID, "dataset_id": EXAMPLE_DATASET_ID}
_EXAMPLES = {"All rows": _PAIR, "Also by subgroup": _PAIR | {"slices": ["plan"]}}


class EvaluationBody(EvaluationRequest):
    model_id: str = Field(description="The model to measure: its id or an alias.")
    dataset_id: str = Field(description="A stored table with the model's inputs and its target.")
    name: Name = None


def _plan(backend: Backend, submission: Submission[EvaluationBody]) -> PlannedJob:
    request = submission.request
    model = get_model(backend.database, request.model_id)
    dataset = get_dataset(backend, request.dataset_id)
    trained = load_model(backend, model.id)
    plan = plan_evaluation(request, trained, load_dataset(backend, dataset.id))
    return PlannedJob(
        name=request.name or dataset.name,
        dataset_id=dataset.id,
        model_id=model.id,
        task=plan.model.target.task,
        positive_class=plan.model.target.positive_class,
        warnings=unique_warnings([*warnings_for_models(dataset), *plan.warnings]),
    )


EVALUATION = JobKind("evaluate", EvaluationRequest, partial(read_fields, EvaluationBody), _plan)


@router.post("/evaluations", **job_route(json_body(EvaluationBody, _EXAMPLES), 409))
async def evaluate(intake: Intake) -> Job:
    """Queue a job that measures a model on a labelled dataset. Its id also names the report."""
    return await intake.queue(EVALUATION)
