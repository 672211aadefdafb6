"""The resampling job, as the worker's child runs it."""

from functools import partial

from woodlot.context import FitContext
from woodlot.training.resample import (
    ResamplingPlan,
    ResamplingRequest,
    plan_resampling,
    resample_table,
)
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.results import stage_result, succeed_with
from woodlot_service.datasets.store import load_table, stored_table, write_table
from woodlot_service.jobs.queue import Success
from woodlot_service.storage.tables import JobRecord


def plan_for_dataset(
    backend: Backend, request: ResamplingRequest, dataset_id: str
) -> ResamplingPlan:
    limits = limits_of(backend.settings)
    with stored_table(backend, dataset_id) as table:
        return plan_resampling(request, table, limits)


def run_resampling(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 2, "resampling").report(0)
    request = ResamplingRequest.model_validate(job.request)
    plan = plan_for_dataset(backend, request, job.dataset_id)
    table = resample_table(plan, load_table(backend, job.dataset_id), context)
    context.step(1, 2, "saving").report(0)
    dataset = stage_result(backend, job, partial(write_table, backend, parts=[table]))
    return succeed_with(job, dataset, table.warnings)
