"""A job's page: its progress, and then the way to its result."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from woodlot_service.database.tables import JobRecord
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.store import get_job
from woodlot_service.web import lookups
from woodlot_service.web.datasets import PREVIEW_ROWS
from woodlot_service.web.rendering import page
from woodlot_service.web.spreadsheet import dialect_of

router = APIRouter()


@router.get("/ui/jobs/{id}")
def show_job(service: CurrentService, request: Request, id: str) -> Response:
    record = get_job(service.database, id)
    job = Job.of(record)
    if made := lookups.dataset_if_any(service, job.result_dataset_id):
        if job.kind == "predict":
            return _show_scored(service, request, job, made, record.request)
        return RedirectResponse(f"/ui/datasets/{made.id}", 303)
    if lookups.metrics_of(service, [id]):
        return RedirectResponse(
            f"/ui/{'models' if job.kind == 'train' else 'evaluations'}/{id}", 303
        )
    return page(
        request,
        "jobs/job.html",
        job=job,
        listed=lookups.listed_jobs(service, JobRecord.id == id, limit=1),
        dataset=lookups.dataset_if_any(service, job.dataset_id),
    )


def _show_scored(
    service: Service, request: Request, job: Job, scored: Dataset, asked: dict[str, Any]
) -> Response:
    n_kept = [column.name for column in scored.columns].index("prediction")
    return page(
        request,
        "jobs/scored.html",
        scored=scored,
        dataset=lookups.dataset_if_any(service, job.dataset_id),
        model=lookups.model_if_any(service, job.model_id),
        threshold=asked.get("threshold"),
        warnings=job.warnings,
        results=scored.columns[n_kept:],
        kept=scored.columns[:n_kept],
        rows=lookups.rows_of(service, scored, 0, PREVIEW_ROWS),
        semicolons=dialect_of(service, job.dataset_id).delimiter == ";",
    )
