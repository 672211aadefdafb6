"""`POST /batch-predictions`: a job that scores a dataset, and stores the result as another."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import WarningItem, unique_warnings
from woodlot.batch.predict import (
    ScoringRequest,
    check_scoring,
    kept_text_columns,
    original_cells,
    plan_scoring,
    score_table,
)
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import (
    CELLS_FILE,
    find_original_cells,
    find_source,
    get_dataset,
    stored_table,
    warnings_for_models,
    write_table,
)
from woodlot_service.http.fields import Name
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_MODEL_ID, json_body
from woodlot_service.jobs.execution import cluster_for, ran_in, stage_dataset, success_with_dataset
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
from woodlot_service.models.cache import ServedModel
from woodlot_service.models.store import get_model, load_model
from woodlot_service.monitors.batches import log_batch
from woodlot_service.monitors.watches import Watches
from woodlot_service.predictions.schemas import Logged
from woodlot_service.storage.tables import JobRecord
from woodlot_service.vocabulary import CLASS_COSTS_MESSAGE

router = APIRouter(tags=["predictions"])

_EXAMPLES = {
    "Keeping a column": {
        "model_id": EXAMPLE_MODEL_ID,
        "dataset_id": EXAMPLE_DATASET_ID,
        "keep": ["plan"],
    }
}


class BatchPredictionBody(ScoringRequest):
    model_id: str = Field(
        description="A model's id, or an alias, which is resolved when the job is queued."
    )
    dataset_id: str = Field(description="A stored table with the model's inputs.")
    name: Name = None
    log: Logged = True


@router.post("/batch-predictions", **job_route(json_body(BatchPredictionBody, _EXAMPLES), 409))
async def predict_batch(submitter: Submitter) -> Job:
    """Queue a job that scores a dataset of any size. Its `result_dataset_id` is the new table."""
    kind = JobKind("predict", ScoringRequest, partial(read_fields, BatchPredictionBody), _check)
    return await submitter.submit(kind)


def _check(backend: Backend, submission: Submission[BatchPredictionBody]) -> CheckedJob:
    request = submission.request
    model = get_model(backend.database, request.model_id)
    dataset = get_dataset(backend, request.dataset_id)
    with stored_table(backend, dataset.id) as table:
        source = find_source(backend, dataset.id)
        plan = plan_scoring(request, load_model(backend, model.id), table, source)
        warnings = check_scoring(plan, source)
    warnings = unique_warnings([*warnings_for_models(dataset), *warnings])
    if plan.model.decision_rule == "class_costs" and request.threshold is None:
        warnings.append(WarningItem(code="class_costs", message=CLASS_COSTS_MESSAGE))
    watches = Watches.load(backend.database).of(request.model_id, model.id) if request.log else ()
    return CheckedJob(
        name=request.name or (dataset.name and f"{dataset.name} (scored)"),
        dataset_id=dataset.id,
        model_id=model.id,
        task=plan.model.target.task,
        positive_class=plan.model.target.positive_class,
        warnings=warnings,
        details={"monitor_ids": [watch.monitor_id for watch in watches]},
    )


def run(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 1, "reading").report_progress(0)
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
            if source and (names := kept_text_columns(plan, source)):
                write_table(backend, dataset_id, original_cells(source.read(), names), CELLS_FILE)
            parts = score_table(plan, source, find_original_cells(backend, dataset_id), scoring)
            write_table(backend, dataset_id, parts)

        dataset = stage_dataset(backend, job, write)
        if watches := Watches.load(backend.database).with_ids(job.details.get("monitor_ids", [])):
            context.step(9, 10, "logging").report_progress(0)
            with stored_table(backend, dataset.id) as result:
                served = ServedModel(job.model_id, model)
                log_batch(backend, job, watches, served, (table, source), result)
        place = ran_in(cluster, was_streamed=len(table.groups) > 1)
    return success_with_dataset(job, dataset, context.warnings, ran_in=place)
