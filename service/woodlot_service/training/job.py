"""The training job, as the worker's child runs it."""

from dataclasses import replace
from functools import partial

from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.context import FitContext
from woodlot.memory import release_unused_memory
from woodlot.training import TrainingRequest, train
from woodlot.training.placement import plan_stored
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.store import load_dataset, stored_table
from woodlot_service.jobs.queue import Success
from woodlot_service.models.store import stage_model
from woodlot_service.placement import cluster_for, local_resources, place_of_work
from woodlot_service.reports.store import stage_report
from woodlot_service.storage.tables import JobRecord


def run_training(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    request = TrainingRequest.model_validate(job.request)
    dataset_id, limits = job.dataset_id, limits_of(backend.settings)
    with (
        stored_table(backend, dataset_id) as table,
        cluster_for(backend, table.n_rows) as cluster,
    ):
        context.step(0, 1, "reading").report(0)
        resources = replace(local_resources(backend), cluster=cluster)
        plan = plan_stored(request, table, resources, partial(load_dataset, backend), limits)
        release_unused_memory()
        outcome = train(plan, replace(context, cluster=cluster))
        place = place_of_work(cluster, was_streamed=plan.data.features.is_streamed)
    del plan  # The report needs the room.
    release_unused_memory()
    context.step(0, 1, "saving").report(1)
    warnings = unique_warnings([*job.warnings, *outcome.warnings])
    model = stage_model(backend, job, outcome.model, warnings)
    report = stage_report(backend.database, job, outcome.scores, warnings)
    return Success([model, report], warnings, {"ran_in": place})
