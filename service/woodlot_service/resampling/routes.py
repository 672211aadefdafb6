"""/resample: the request, its checks before queueing, and the route."""

from functools import partial

from fastapi import APIRouter
from pydantic import Field

from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.training.resample import ResamplingRequest
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import get_dataset
from woodlot_service.http.fields import Name
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, json_body
from woodlot_service.jobs.intake import Intake, job_route
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.submission import JobKind, PlannedJob, Submission, read_fields
from woodlot_service.resampling.job import plan_for_dataset

router = APIRouter(tags=["datasets"])

_TABLE = {"dataset_id": EXAMPLE_DATASET_ID, "target": "left"}
_EXAMPLES = {
    "By name": _TABLE | {"resampler": "smote"},
    "With parameters": _TABLE | {"resampler": {"name": "smote", "params": {"k_neighbors": 3}}},
}


class ResampleBody(ResamplingRequest):
    dataset_id: str = Field(description="A table stored by `POST /datasets`.")
    name: Name = None


def _plan(backend: Backend, submission: Submission[ResampleBody]) -> PlannedJob:
    request = submission.request
    dataset = get_dataset(backend, request.dataset_id)
    plan = plan_for_dataset(backend, request, dataset.id)
    return PlannedJob(
        name=request.name or (dataset.name and f"{dataset.name} (resampled)"),
        dataset_id=dataset.id,
        task=plan.target.task,
        warnings=unique_warnings([*dataset.warnings, *plan.warnings]),
    )


RESAMPLING = JobKind("resample", ResamplingRequest, partial(read_fields, ResampleBody), _plan)


@router.post("/resample", **job_route(json_body(ResampleBody, _EXAMPLES)))
async def resample(intake: Intake) -> Job:
    """Queue a job that balances a table's classes. Its `result_dataset_id` is the new table."""
    return await intake.queue(RESAMPLING)
