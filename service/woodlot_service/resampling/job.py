"""The resampling job, as the worker's child runs it."""

from functools import partial

from woodlot.context import FitContext
from woodlot.training.resample import ResamplingRequest, plan_resampling, resample_table
from woodlot_service.backend import Backend, training_limits
from woodlot_service.database.tables import JobRecord
from woodlot_service.datasets.results import stage_result, succeed_with
from woodlot_service.datasets.store import load_table, write_table
from woodlot_service.jobs.queue import Success


def run_resampling(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 2, "resampling").report(0)
    request = ResamplingRequest.model_validate(job.request)
    plan = plan_resampling(
        request, load_table(backend, job.dataset_id), training_limits(backend.settings)
    )
    table = resample_table(plan, context)
    context.step(1, 2, "saving").report(0)
    dataset = stage_result(backend, job, partial(write_table, backend, parts=[table]))
    return succeed_with(job, dataset, table.notices)
