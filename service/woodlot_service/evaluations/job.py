"""The evaluation job, as the worker's child runs it."""

from woodlot.context import FitContext
from woodlot.training.evaluate import EvaluationPlan, EvaluationRequest, evaluate, plan_evaluation
from woodlot_service.backend import Backend
from woodlot_service.database.tables import JobRecord
from woodlot_service.datasets.store import load_dataset
from woodlot_service.jobs.queue import Success
from woodlot_service.registry.store import load_model
from woodlot_service.reports.store import stage_report


def load_plan(
    backend: Backend, request: EvaluationRequest, model_id: str, dataset_id: str
) -> EvaluationPlan:
    model = load_model(backend.database, model_id)
    return plan_evaluation(request, model, load_dataset(backend, dataset_id))


def run_evaluation(backend: Backend, job: JobRecord, context: FitContext) -> Success:
    context.step(0, 3, "reading").report(0)
    request = EvaluationRequest.model_validate(job.request)
    assert job.model_id is not None
    plan = load_plan(backend, request, job.model_id, job.dataset_id)
    context.step(1, 3, "scoring").report(0)
    scores = evaluate(plan, context)
    context.step(2, 3, "saving").report(0)
    return Success([stage_report(backend.database, job, scores, job.warnings)], job.warnings)
