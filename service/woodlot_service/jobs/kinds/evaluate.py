"""`POST /evaluations`: a job that evaluates a model on a labelled dataset, and stores a report."""

import contextlib
from functools import partial

from fastapi import APIRouter
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import unique_warnings
from woodlot.batch.compare import evaluate_pair, plan_comparison
from woodlot.batch.evaluate import (
    EvaluationRequest,
    evaluate_model,
    plan_evaluation,
    with_training_hashes,
)
from woodlot.model.trained import TrainedModel
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import (
    get_dataset,
    load_dataset,
    scan_dataset,
    stored_table,
    warnings_for_models,
)
from woodlot_service.errors import NotFoundError
from woodlot_service.http.fields import Name
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_MODEL_ID, json_body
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
from woodlot_service.models.store import get_model, load_model
from woodlot_service.reports.store import stage_report
from woodlot_service.storage.tables import JobRecord

router = APIRouter(tags=["reports"])

_IDS = {"model_id": EXAMPLE_MODEL_ID, "dataset_id": EXAMPLE_DATASET_ID}
_EXAMPLES = {
    "All rows": _IDS,
    "Also by subgroup": _IDS | {"slices": ["plan"]},
    "Against a second model": _IDS | {"against": EXAMPLE_MODEL_ID},
}
_COMPARED_ROWS = "Both models were measured on the rows of this report."


class EvaluationBody(EvaluationRequest):
    model_id: str = Field(description="The model to evaluate: its id or an alias.")
    against: str | None = Field(
        None,
        description="A second model with the same target, by its id or an alias. The report then "
        "has a `comparison` on the rows that neither model was trained on.",
    )
    dataset_id: str = Field(description="A stored table with the model's inputs and its target.")
    name: Name = None


@router.post("/evaluations", **job_route(json_body(EvaluationBody, _EXAMPLES), 409))
async def evaluate(submitter: Submitter) -> Job:
    """Queue a job that evaluates a model on a labelled dataset. Its id also names the report."""
    kind = JobKind("evaluate", EvaluationRequest, partial(read_fields, EvaluationBody), _check)
    return await submitter.submit(kind)


def _check(backend: Backend, submission: Submission[EvaluationBody]) -> CheckedJob:
    request = submission.request
    model = get_model(backend.database, request.model_id)
    dataset = get_dataset(backend, request.dataset_id)
    trained = load_model(backend, model.id)
    second = None if request.against is None else get_model(backend.database, request.against)
    table = scan_dataset(backend, dataset.id)
    if second is None:
        warnings = plan_evaluation(request, trained, table).warnings
    else:
        warnings = plan_comparison(request, trained, load_model(backend, second.id), table).warnings
    return CheckedJob(
        name=request.name or dataset.name,
        dataset_id=dataset.id,
        model_id=model.id,
        against_model_id=second.id if second else None,
        task=trained.target.task,
        positive_class=trained.target.positive_class,
        warnings=unique_warnings([*warnings_for_models(dataset), *warnings]),
    )


def run(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 3, "reading").report_progress(0)
    request = EvaluationRequest.model_validate(job.request)
    assert job.model_id is not None
    model = _load_with_training_hashes(backend, job.model_id)
    table = load_dataset(backend, job.dataset_id)
    context.step(1, 3, "scoring").report_progress(0)
    if (second_id := job.against_model_id) is None:
        plan = plan_evaluation(request, model, table)
        scores, warnings = evaluate_model(plan, context), plan.warnings
    else:
        second = _load_with_training_hashes(backend, second_id)
        pair = plan_comparison(request, model, second, table)
        scores, warnings = evaluate_pair(pair, second_id, _COMPARED_ROWS, context), pair.warnings
    context.step(2, 3, "saving").report_progress(0)
    dataset = get_dataset(backend, job.dataset_id)
    warnings = unique_warnings([*warnings_for_models(dataset), *warnings])
    return Success([stage_report(backend.database, job, dataset, scores, warnings)], warnings)


def _load_with_training_hashes(backend: Backend, model_id: str) -> TrainedModel:
    """Load a model. If it has no row hashes, compute them from its dataset if that still exists."""
    model = load_model(backend, model_id)
    dataset_id = get_model(backend.database, model_id).dataset_id
    if model.training_hashes is None and dataset_id is not None:
        with contextlib.suppress(NotFoundError), stored_table(backend, dataset_id) as table:
            return with_training_hashes(model, table)
    return model
