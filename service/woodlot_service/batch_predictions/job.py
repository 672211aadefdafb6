"""The batch prediction job, as the worker's child runs it."""

from dataclasses import replace

from woodlot.context import FitContext
from woodlot.training.kept_columns import own_cells
from woodlot.training.scoring import ScoringRequest, plan_scoring, score_table, spelled_in_file
from woodlot_service.backend import Backend
from woodlot_service.datasets.results import stage_result, succeed_with
from woodlot_service.datasets.store import (
    CELLS_FILE,
    find_original_cells,
    find_source,
    stored_table,
    write_table,
)
from woodlot_service.jobs.queue import Success
from woodlot_service.models.store import load_model
from woodlot_service.placement import cluster_for, place_of_work
from woodlot_service.storage.tables import JobRecord


def run_batch(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 1, "reading").report(0)
    request = ScoringRequest.model_validate(job.request)
    assert job.model_id is not None
    model, source = load_model(backend, job.model_id), find_source(backend, job.dataset_id)
    with (
        stored_table(backend, job.dataset_id) as table,
        cluster_for(backend, table.n_rows) as cluster,
    ):
        plan = plan_scoring(request, model, table, source)
        scoring = replace(context.step(0, 10, "scoring", length=9), cluster=cluster)

        def write(dataset_id: str) -> None:
            if source and (names := spelled_in_file(plan, source)):
                write_table(backend, dataset_id, own_cells(source.read(), names), CELLS_FILE)
            parts = score_table(plan, source, find_original_cells(backend, dataset_id), scoring)
            write_table(backend, dataset_id, parts)

        dataset = stage_result(backend, job, write)
        place = place_of_work(cluster, was_streamed=len(table.groups) > 1)
    return succeed_with(job, dataset, context.warnings, ran_in=place)
