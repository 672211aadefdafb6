"""The first page, and the lists of tables, models and jobs."""

from fastapi import APIRouter, Request, Response

from woodlot_service.aliases.routes import list_aliases
from woodlot_service.database.tables import JobStatus
from woodlot_service.datasets.routes import dataset_page
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.routes import list_jobs
from woodlot_service.web import lookups
from woodlot_service.web.rendering import page

router = APIRouter()

_RECENT, _PER_PAGE = 5, 50
_HISTORY_LENGTH = 20


@router.get("/")
def show_home(service: CurrentService, request: Request) -> Response:
    return page(
        request,
        "home.html",
        jobs=[
            job
            for status in (JobStatus.RUNNING, JobStatus.QUEUED)
            for job in list_jobs(service, status, _RECENT).items
        ],
        datasets=dataset_page(service, _RECENT),
        **lookups.listed_models(service, limit=_RECENT),
    )


@router.get("/ui/datasets")
def show_datasets(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    return page(request, "datasets/list.html", datasets=dataset_page(service, _PER_PAGE, cursor))


@router.get("/ui/jobs")
def show_jobs(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    return page(request, "jobs/list.html", jobs=list_jobs(service, None, _PER_PAGE, cursor))


@router.get("/ui/models")
def show_models(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    promoted = list_aliases(service).items
    ids = {switch.model_id for alias in promoted for switch in alias.history[:_HISTORY_LENGTH]}
    ids |= {alias.previous_model_id for alias in promoted if alias.previous_model_id}
    return page(
        request,
        "models/list.html",
        promoted=promoted,
        served=lookups.models_by_id(service, ids),
        history_length=_HISTORY_LENGTH,
        **lookups.listed_models(service, limit=_PER_PAGE, cursor=cursor),
    )
