"""The first page, and the lists of tables, models and jobs."""

from fastapi import APIRouter, Request, Response

from woodlot_service.http.state import CurrentService
from woodlot_service.models.aliases import list_aliases
from woodlot_service.storage.tables import UNFINISHED, JobRecord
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
        jobs=lookups.listed_jobs(service, JobRecord.status.in_(UNFINISHED), limit=2 * _RECENT),
        datasets=lookups.listed_datasets(service, limit=_RECENT),
        models=lookups.listed_models(service, limit=_RECENT),
    )


@router.get("/ui/datasets")
def show_datasets(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    datasets = lookups.listed_datasets(service, limit=_PER_PAGE, cursor=cursor)
    return page(request, "datasets/list.html", datasets=datasets)


@router.get("/ui/jobs")
def show_jobs(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    jobs = lookups.listed_jobs(service, limit=_PER_PAGE, cursor=cursor)
    return page(request, "jobs/list.html", jobs=jobs)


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
        models=lookups.listed_models(service, limit=_PER_PAGE, cursor=cursor),
    )
