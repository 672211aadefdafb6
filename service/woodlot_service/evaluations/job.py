"""The evaluation job, as the worker's child runs it."""

import contextlib

from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.context import FitContext
from woodlot.model.trained import TrainedModel
from woodlot.training.evaluate import (
    EvaluationRequest,
    evaluate,
    plan_evaluation,
    with_training_hashes,
)
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import (
    get_dataset,
    load_dataset,
    stored_table,
    warnings_for_models,
)
from woodlot_service.errors import NotFoundError
from woodlot_service.jobs.queue import Success
from woodlot_service.models.store import get_model, load_model
from woodlot_service.reports.store import stage_report
from woodlot_service.storage.tables import JobRecord


def run_evaluation(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 3, "reading").report(0)
    request = EvaluationRequest.model_validate(job.request)
    assert job.model_id is not None
    model = _load_with_training_hashes(backend, job.model_id)
    plan = plan_evaluation(request, model, load_dataset(backend, job.dataset_id))
    context.step(1, 3, "scoring").report(0)
    scores = evaluate(plan, context)
    context.step(2, 3, "saving").report(0)
    warnings = unique_warnings(
        [*warnings_for_models(get_dataset(backend, job.dataset_id)), *plan.warnings]
    )
    return Success([stage_report(backend.database, job, scores, warnings)], warnings)


def _load_with_training_hashes(backend: Backend, model_id: str) -> TrainedModel:
    """Where the archive has none, the training table gives them, unless it was deleted."""
    model = load_model(backend, model_id)
    dataset_id = get_model(backend.database, model_id).dataset_id
    if model.training_hashes is None and dataset_id is not None:
        with contextlib.suppress(NotFoundError), stored_table(backend, dataset_id) as table:
            return with_training_hashes(model, table)
    return model
