"""A job's page: its progress, and then the way to its result."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.store import get_job
from woodlot_service.storage.tables import JobRecord
from woodlot_service.web import lookups
from woodlot_service.web.datasets import PREVIEW_ROWS
from woodlot_service.web.rendering import Visit, page
from woodlot_service.web.spreadsheet import dialect_of

router = APIRouter()


@router.get("/ui/jobs/{id}")
async def show_job(service: CurrentService, request: Request, id: str) -> Response:
    record = await run_in_threadpool(get_job, service.database, id)
    made_id = Job.of(record).result_dataset_id
    size = await run_in_threadpool(lookups.size_of_preview, service, made_id)
    return await service.run(size, _job_page, Visit.of(request), record)


def _job_page(backend: Backend, visit: Visit, record: JobRecord) -> Response:
    id, job = record.id, Job.of(record)
    if made := lookups.dataset_if_any(backend, job.result_dataset_id):
        if job.kind == "predict":
            return _show_scored(backend, visit, job, made, record.request)
        return RedirectResponse(f"/ui/datasets/{made.id}", 303)
    if lookups.metrics_of(backend, [id]):
        return RedirectResponse(
            f"/ui/{'models' if job.kind == 'train' else 'evaluations'}/{id}", 303
        )
    return page(
        visit,
        "jobs/job.html",
        job=job,
        listed=lookups.listed_jobs(backend, JobRecord.id == id, limit=1),
        dataset=lookups.dataset_if_any(backend, job.dataset_id),
    )


def _show_scored(
    backend: Backend, visit: Visit, job: Job, scored: Dataset, asked: dict[str, Any]
) -> Response:
    n_kept = [column.name for column in scored.columns].index("prediction")
    return page(
        visit,
        "jobs/scored.html",
        scored=scored,
        dataset=lookups.dataset_if_any(backend, job.dataset_id),
        model=lookups.model_if_any(backend, job.model_id),
        threshold=asked.get("threshold"),
        warnings=job.warnings,
        results=scored.columns[n_kept:],
        kept=scored.columns[:n_kept],
        rows=lookups.rows_of(backend, scored, 0, PREVIEW_ROWS),
        semicolons=dialect_of(backend, job.dataset_id).delimiter == ";",
    )
