"""The pages where a model is used: on one row, on a file, beside others, and elsewhere."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from woodlot.evaluation import RANKABLE_METRICS
from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.state import CurrentService
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.models.store import get_model
from woodlot_service.storage.tables import JobRecord, ReportRecord
from woodlot_service.web import lookups, report_charts
from woodlot_service.web.chart import SERIES_COLOURS
from woodlot_service.web.rendering import Visit, page
from woodlot_service.web.report_view import stored_report
from woodlot_service.web.row_form import row_form
from woodlot_service.web.training_summary import training_summary

router = APIRouter()

_MOST_COMPARED = SERIES_COLOURS
_MOST_TESTS = 50


def about_model(backend: Backend, reference: str) -> dict[str, Any]:
    """What the head of each of a model's pages shows."""
    model = ModelDetail.in_full(get_model(backend.database, reference))
    return {
        "model": model,
        "dataset": lookups.dataset_if_any(backend, model.dataset_id),
        "aliases": lookups.aliases_by_model(backend),
    }


@router.get("/ui/models/{id}/try")
async def try_row(
    service: CurrentService, request: Request, id: str, row: Annotated[int, Query(ge=0)] = 0
) -> Response:
    model = await run_in_threadpool(get_model, service.database, id)
    size = await run_in_threadpool(lookups.size_of_preview, service, model.dataset_id)
    return await service.run(size, _row_page, Visit.of(request), model.id, row)


def _row_page(backend: Backend, visit: Visit, id: str, row: int) -> Response:
    about = about_model(backend, id)
    example = {}
    if dataset := about["dataset"]:
        row %= dataset.rows
        (example,) = lookups.rows_of(backend, dataset, row, 1)
    fields = row_form(get_model(backend.database, id).description["input_schema"], example)
    return page(visit, "models/try.html", fields=fields, is_filled=bool(example), row=row, **about)


@router.get("/ui/models/{id}/score")
def score_file(
    service: CurrentService, request: Request, id: str, threshold: float | None = None
) -> Response:
    tables, about = lookups.uploaded_tables(service), about_model(service, id)
    return page(request, "models/score.html", tables=tables, threshold=threshold, **about)


@router.get("/ui/models/{id}/test")
def evaluate_on_file(
    service: CurrentService, request: Request, id: str, cursor: str | None = None
) -> Response:
    about = about_model(service, id)
    has_report = JobRecord.id.in_(select(ReportRecord.id))
    of_model = JobRecord.model_id == about["model"].id
    tests = lookups.listed_jobs(service, has_report, of_model, limit=_MOST_TESTS, cursor=cursor)
    tables = lookups.uploaded_tables(service)
    return page(request, "models/test.html", tables=tables, tests=tests, **about)


@router.get("/ui/models/{id}/manage")
def manage_model(
    service: CurrentService, request: Request, id: str, alias: str = "production"
) -> Response:
    served, about = lookups.served_models(service), about_model(service, id)
    steps = lookups.rollback_steps(service, about["model"].id)
    return page(
        request, "models/manage.html", served=served, alias=alias, rollback_steps=steps, **about
    )


@router.get("/ui/compare")
def compare_models(service: CurrentService, request: Request) -> Response:
    ids = list(dict.fromkeys(request.query_params.getlist("id")))
    if not 2 <= len(ids) <= _MOST_COMPARED:
        message = f"tick from 2 to {_MOST_COMPARED} models in the list to compare them"
        raise ServiceError(422, "invalid_field", message)
    models = [ModelDetail.in_full(get_model(service.database, id)) for id in ids]
    reports = [stored_report(service, model.id) for model in models]
    same_question = len({(each.target, each.task, each.positive_class) for each in models}) == 1
    splits = {
        (model.dataset_id, report.validation.model_dump_json(exclude={"reason"}))
        for model, report in zip(models, reports, strict=True)
    }
    return page(
        request,
        "models/compare.html",
        models=models,
        reports=reports,
        summaries=[training_summary(service, *pair) for pair in zip(models, reports, strict=True)],
        served=lookups.served_models(service),
        same_question=same_question,
        same_rows=len(splits) == 1,
        directions=RANKABLE_METRICS[models[0].task] if same_question else {},
        charts=report_charts.compared(reports) if same_question else [],
        aliases=lookups.aliases_by_model(service),
    )
