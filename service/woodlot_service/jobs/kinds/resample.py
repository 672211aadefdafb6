"""`POST /resample`: a job that balances a dataset's classes, and stores the result as another."""

from functools import partial

from fastapi import APIRouter
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import unique_warnings
from woodlot.batch.resample import (
    ResamplingPlan,
    ResamplingRequest,
    plan_resampling,
    resample_table,
)
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.store import get_dataset, load_table, stored_table, write_table
from woodlot_service.http.fields import Name
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, json_body
from woodlot_service.jobs.execution import stage_dataset, success_with_dataset
from woodlot_service.jobs.queue import Success
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.submission import (
    CheckedJob,
    JobKind,
    Submission,
    Submitter,
    job_route,
    read_fields,
)
from woodlot_service.storage.tables import JobRecord

router = APIRouter(tags=["datasets"])

_TABLE = {"dataset_id": EXAMPLE_DATASET_ID, "target": "left"}
_EXAMPLES = {
    "By name": _TABLE | {"resampler": "smote"},
    "With parameters": _TABLE | {"resampler": {"name": "smote", "params": {"k_neighbors": 3}}},
}


class ResampleBody(ResamplingRequest):
    dataset_id: str = Field(description="A table stored by `POST /datasets`.")
    name: Name = None


@router.post("/resample", **job_route(json_body(ResampleBody, _EXAMPLES)))
async def resample(submitter: Submitter) -> Job:
    """Queue a job that balances a table's classes. Its `result_dataset_id` is the new table."""
    kind = JobKind("resample", ResamplingRequest, partial(read_fields, ResampleBody), _check)
    return await submitter.submit(kind)


def _check(backend: Backend, submission: Submission[ResampleBody]) -> CheckedJob:
    request = submission.request
    dataset = get_dataset(backend, request.dataset_id)
    plan = _plan(backend, request, dataset.id)
    return CheckedJob(
        name=request.name or (dataset.name and f"{dataset.name} (resampled)"),
        dataset_id=dataset.id,
        task=plan.target.task,
        warnings=unique_warnings([*dataset.warnings, *plan.warnings]),
    )


def run(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 2, "resampling").report_progress(0)
    request = ResamplingRequest.model_validate(job.request)
    plan = _plan(backend, request, job.dataset_id)
    table = resample_table(plan, load_table(backend, job.dataset_id), context)
    context.step(1, 2, "saving").report_progress(0)
    dataset = stage_dataset(backend, job, partial(write_table, backend, chunks=[table]))
    return success_with_dataset(job, dataset, table.warnings)


def _plan(backend: Backend, request: ResamplingRequest, dataset_id: str) -> ResamplingPlan:
    limits = limits_of(backend.settings)
    with stored_table(backend, dataset_id) as table:
        return plan_resampling(request, table, limits)
