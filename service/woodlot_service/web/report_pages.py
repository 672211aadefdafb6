"""A report as a page, as the fragments that its sliders reload, and as HTML and SVG files.

The page and the HTML file render the same template values, from `_report_view`.
"""

import re
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.explain.drawing import draw
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.jobs.queue import get_job
from woodlot_service.jobs.schemas import Job
from woodlot_service.models.cache import CurrentModelCache, ModelCache
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.reports.routes import Beta, Metrics, Threshold, read_metrics
from woodlot_service.reports.store import content_of, get_report, size_of_scores
from woodlot_service.web import charts, fold_summary, lookups
from woodlot_service.web.rendering import page, security_headers, self_contained
from woodlot_service.web.training_summary import threshold_goal, training_record

router = APIRouter()
api_router = APIRouter(tags=["reports"])

_SVG = "image/svg+xml"
_TREE_DEPTH = 3
_EFFECTS_ON_PAGE, _EFFECTS_IN_FILE = 9, 60
_STYLE_SHEET = re.compile(r"<style>.*?</style>")


@api_router.get(
    "/metrics/{id}/report",
    response_class=Response,
    responses={200: {"content": {"text/html": {}}}} | error_responses(404, 409),
)
async def get_report_file(
    service: CurrentService,
    model_cache: CurrentModelCache,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> HTMLResponse:
    """The model's document, with its data, request and results, as one HTML file to print."""
    view = await _report_view(
        service, model_cache, id, _EFFECTS_IN_FILE, beta=beta, threshold=threshold
    )
    return await run_in_threadpool(self_contained, "report/file.html", **view)


@api_router.get(
    "/metrics/{id}/roc.svg",
    response_class=Response,
    responses={200: {"content": {_SVG: {}}}} | error_responses(404, 409),
)
def get_roc_drawing(service: CurrentService, id: str) -> Response:
    """The ROC curve alone. With more than two classes, one for each against the rest."""
    chart = charts.roc(stored_report(service, id))
    if chart is None:
        message = "this report has no ROC curve, which needs held-out rows of two or more classes"
        raise InputError("no_roc_curve", message)
    return Response(chart.as_file(), 200, security_headers("style-src 'none'"), _SVG)


@router.get("/ui/models/{id}")
async def show_model(
    service: CurrentService,
    model_cache: CurrentModelCache,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    view = await run_in_threadpool(lookups.about_model, service, id)
    if view["model"].dataset_id is None:
        return await run_in_threadpool(page, request, "models/imported.html", **view)
    view |= await _report_view(
        service, model_cache, view["model"].id, beta=beta, threshold=threshold
    )
    return await run_in_threadpool(page, request, "models/report.html", **view)


@router.get("/ui/evaluations/{id}")
async def show_evaluation(
    service: CurrentService,
    model_cache: CurrentModelCache,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    view = await _report_view(service, model_cache, id, beta=beta, threshold=threshold)
    return await run_in_threadpool(page, request, "report/evaluation.html", **view)


@router.get("/ui/reports/{id}/what-if")
async def show_what_if(
    service: CurrentService,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    report = await _read_report(service, id, beta=beta, threshold=threshold)
    return await run_in_threadpool(
        page,
        request,
        "report/what_if.html",
        report=report,
        trade_off=charts.trade_off(report),
        is_what_if=threshold is not None,
        goal=threshold_goal(report),
        rival=await run_in_threadpool(_rival, service, report),
        is_file=False,
    )


@router.get("/ui/models/{id}/tree")
async def show_tree(model_cache: CurrentModelCache, id: str, number: int, depth: int) -> Response:
    drawing = await _draw_tree(model_cache, id, number, max(depth, 1))
    return HTMLResponse(drawing, headers=security_headers("style-src 'none'"))


def stored_report(service: Service, id: str) -> Metrics:
    return Metrics.model_validate(content_of(get_report(service.database, id)))


async def _read_report(service: Service, id: str, **what_if: float | None) -> Metrics:
    return Metrics.model_validate(await read_metrics(service, id, **what_if))


async def _report_view(
    service: Service,
    model_cache: ModelCache,
    id: str,
    n_effects: int = _EFFECTS_ON_PAGE,
    **what_if: float | None,
) -> dict[str, Any]:
    report = await _read_report(service, id, **what_if)
    view = await run_in_threadpool(_template_values, service, report)
    model = None if view["is_evaluation"] else view["model"]
    has_trees = model and model.trees
    return view | {
        "is_what_if": what_if.get("threshold") is not None,
        "scarce_classes": await _scarce_classes(service, report),
        "effects": await _effects(model_cache, model, n_effects) if model else [],
        "tree": await _draw_tree(model_cache, report.id, 0, _TREE_DEPTH) if has_trees else None,
    }


async def _effects(model_cache: ModelCache, detail: ModelDetail, count: int) -> list[charts.Chart]:
    """The partial dependence charts of the most important columns."""
    _, model = await model_cache.get(detail.id)
    if model.dependence is None:
        return []
    permutation = detail.importance_kinds.permutation
    ranked = permutation.columns if permutation else detail.importances
    free = {
        each.name for each in detail.input_schema if each.type == "text" and not each.categories
    }
    names = [name for name in ranked if name not in free][:count]
    return await run_in_threadpool(lambda: charts.effects(detail, map(model.effects, names)))


async def _draw_tree(model_cache: ModelCache, model_id: str, number: int, depth: int) -> Markup:
    _, model = await model_cache.get(model_id)
    drawing = await run_in_threadpool(lambda: draw(model.tree(number, depth=depth)))
    # The Content Security Policy forbids the drawing's inline styles. The page has its own.
    return Markup(_STYLE_SHEET.sub("", drawing, count=1))


async def _scarce_classes(service: Service, report: Metrics) -> str:
    if not fold_summary.has_weak_fold(report):
        return ""
    record = await run_in_threadpool(get_report, service.database, report.id)
    size = await run_in_threadpool(size_of_scores, service.database, record)
    return await service.run(size, fold_summary.scarce_classes, record, report)


def _rival(service: Service, report: Metrics) -> ModelDetail | None:
    return lookups.model_if_any(service, report.against.model_id) if report.against else None


def _template_values(service: Service, report: Metrics) -> dict[str, Any]:
    model = lookups.model_if_any(service, report.id)
    job_id = model and (model.job_id or model.evaluation_id)
    job = Job.of(get_job(service.database, job_id or report.id))
    model = model or lookups.model_if_any(service, job.model_id)
    as_stored = stored_report(service, report.id)
    training = None
    if model and model.dataset_id:  # An imported model has no training here.
        own = as_stored if model.id == report.id else stored_report(service, model.id)
        training = training_record(service, model, own)
    return {
        "report": report,
        "goal": threshold_goal(as_stored),
        "own_beta": as_stored.beta,
        "training": training,
        "job": job,
        "subject": model if job.kind == "train" and model else job,
        "is_evaluation": job.kind == "evaluate",
        "model": model,
        "rival": _rival(service, report),
        "model_names": lookups.names_of(service, [job.id, job.against_model_id or ""]),
        "dataset": lookups.dataset_if_any(service, job.result_dataset_id or job.dataset_id),
        "charts": charts.of_report(report),
        "trade_off": charts.trade_off(report),
    }
