"""Accepts a resampling request, or refuses it before anything is stored."""

from woodlot.training.resample import ResamplingRequest, plan_resampling
from woodlot_service.backend import Backend
from woodlot_service.database.tables import JobRecord
from woodlot_service.datasets import store as datasets
from woodlot_service.errors import as_warnings
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.jobs import store as jobs
from woodlot_service.jobs.schemas import JobDetails
from woodlot_service.resampling.schemas import ResampleBody


def submit_resampling(backend: Backend, body: Body, *, key: str | None) -> JobRecord:
    fields = body.fields_without_file(ResampleBody, backend.settings)
    request = validate(ResampleBody, fields)

    def plan_and_queue(job: JobRecord) -> None:
        dataset = datasets.get_dataset(backend, request.dataset_id)
        plan = plan_resampling(request, datasets.load_table(backend, dataset.id))
        job.request = {
            name: fields[name] for name in fields.keys() & ResamplingRequest.model_fields
        }
        job.name = request.name or (dataset.name and f"{dataset.name} (resampled)")
        job.warnings = as_warnings(plan.notices, after=dataset.warnings)
        details = JobDetails(dataset_id=dataset.id, task=plan.target.task, links={})
        job.details = details.model_dump()
        with backend.database.write() as session:
            jobs.enqueue(session, job, dataset_ids=[dataset.id])

    return jobs.submit_once(backend.database, "resample", plan_and_queue, key=key, content=fields)
