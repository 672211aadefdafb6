"""Accepts an evaluation request, or refuses it before anything is stored."""

from woodlot.errors import Notice
from woodlot.training.evaluate import EvaluationRequest
from woodlot_service.backend import Backend
from woodlot_service.database.engine import find
from woodlot_service.database.tables import JobRecord, ModelRecord
from woodlot_service.datasets.store import get_dataset
from woodlot_service.errors import NotFoundError, as_warnings
from woodlot_service.evaluations.job import load_plan
from woodlot_service.evaluations.schemas import EvaluationBody
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.jobs import store as jobs
from woodlot_service.jobs.schemas import JobDetails
from woodlot_service.registry.store import get_model

_OWN_TABLE = Notice(
    "training_dataset",
    "the model was trained on this dataset, so these figures are too hopeful; its own report "
    "comes from held-out rows",
)


def submit_evaluation(backend: Backend, body: Body, *, key: str | None) -> JobRecord:
    fields = body.fields_without_file(EvaluationBody, backend.settings)
    request = validate(EvaluationBody, fields)

    def plan_and_queue(job: JobRecord) -> None:
        model = get_model(backend.database, request.model_id)
        dataset = get_dataset(backend, request.dataset_id)
        plan = load_plan(backend, request, model.id, dataset.id)
        job.request = request.model_dump(include=set(EvaluationRequest.model_fields))
        job.name = request.name or dataset.name
        notices = [_OWN_TABLE] if model.summary["dataset_id"] == dataset.id else []
        # What the dataset says of its columns is about its own typing, which the model ignores.
        about_table = [warning for warning in dataset.warnings if "column" not in warning]
        job.warnings = as_warnings(notices + plan.notices, after=about_table)
        job.details = JobDetails(
            dataset_id=dataset.id,
            model_id=model.id,
            task=plan.model.target.task,
            positive_class=plan.model.target.positive_class,
            links={"model": f"/models/{model.id}", "metrics": f"/metrics/{job.id}"},
        ).model_dump()
        with backend.database.write() as session:
            if find(session, ModelRecord, model.id, lock=True) is None:
                raise NotFoundError("model", model.id)
            jobs.enqueue(session, job, dataset_ids=[dataset.id])

    return jobs.submit_once(backend.database, "evaluate", plan_and_queue, key=key, content=fields)
