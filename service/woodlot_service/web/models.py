"""The pages where a model is used: on one row, on a file, beside others, and elsewhere."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import select

from woodlot.evaluation import RANKABLE_METRICS
from woodlot_service.database.tables import JobRecord, ReportRecord
from woodlot_service.errors import ServiceError
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.registry.schemas import ModelDetail
from woodlot_service.registry.store import get_model
from woodlot_service.web import lookups, report_charts
from woodlot_service.web.chart import SERIES_COLOURS
from woodlot_service.web.rendering import page
from woodlot_service.web.report_view import stored_report

router = APIRouter()

_MOST_COMPARED = SERIES_COLOURS


def about_model(service: Service, reference: str) -> dict[str, Any]:
    """What the head of each of a model's pages shows."""
    model = ModelDetail.in_full(get_model(service.database, reference))
    return {
        "model": model,
        "dataset": lookups.dataset_if_any(service, model.dataset_id),
        "aliases": lookups.aliases_by_model(service),
    }


@router.get("/ui/models/{id}/try")
def try_row(
    service: CurrentService, request: Request, id: str, row: Annotated[int, Query(ge=0)] = 0
) -> Response:
    about = about_model(service, id)
    example = {}
    if dataset := about["dataset"]:
        row %= dataset.rows
        (example,) = lookups.rows_of(service, dataset, row, 1)
    return page(request, "models/try.html", example=example, row=row, **about)


@router.get("/ui/models/{id}/score")
def score_file(
    service: CurrentService, request: Request, id: str, threshold: float | None = None
) -> Response:
    tables, about = lookups.uploaded_tables(service), about_model(service, id)
    return page(request, "models/score.html", tables=tables, threshold=threshold, **about)


@router.get("/ui/models/{id}/test")
def evaluate_on_file(service: CurrentService, request: Request, id: str) -> Response:
    about = about_model(service, id)
    query = (
        select(JobRecord)
        .join(ReportRecord, ReportRecord.id == JobRecord.id)
        .where(JobRecord.model_id == about["model"].id)
        .order_by(JobRecord.serial.desc())
    )
    with service.database.read() as session:
        tests = list(session.scalars(query))
    return page(
        request,
        "models/test.html",
        tables=lookups.uploaded_tables(service),
        tests=tests,
        metrics=lookups.metrics_of(service, [test.id for test in tests]),
        **about,
    )


@router.get("/ui/models/{id}/manage")
def manage_model(service: CurrentService, request: Request, id: str) -> Response:
    return page(request, "models/manage.html", **about_model(service, id))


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
        same_question=same_question,
        same_rows=len(splits) == 1,
        directions=RANKABLE_METRICS[models[0].task] if same_question else {},
        charts=report_charts.compared(reports) if same_question else [],
        aliases=lookups.aliases_by_model(service),
    )
