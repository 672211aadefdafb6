"""A report as a page, as the parts that its controls redraw, and as files."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.state import CurrentService
from woodlot_service.reports.routes import Beta, Threshold
from woodlot_service.web import report_charts
from woodlot_service.web.models import about_model
from woodlot_service.web.rendering import guarding_headers, page, self_contained
from woodlot_service.web.report_view import drawn_tree, read_report, report_view, stored_report
from woodlot_service.web.training_summary import threshold_goal

router = APIRouter()
files = APIRouter(tags=["reports"])

_SVG = "image/svg+xml"


@files.get(
    "/metrics/{id}/report",
    response_class=Response,
    responses={200: {"content": {"text/html": {}}}} | error_responses(404, 409),
)
async def get_report_file(
    service: CurrentService, id: str, beta: Beta = None, threshold: Threshold = None
) -> HTMLResponse:
    """The report with its charts, as one HTML file to keep, mail or print."""
    view = await report_view(service, id, beta=beta, threshold=threshold)
    return await run_in_threadpool(self_contained, "report/file.html", **view)


@files.get(
    "/metrics/{id}/roc.svg",
    response_class=Response,
    responses={200: {"content": {_SVG: {}}}} | error_responses(404, 409),
)
def get_roc_drawing(service: CurrentService, id: str) -> Response:
    """The ROC curve alone. With more than two classes, one for each against the rest."""
    chart = report_charts.roc(stored_report(service, id))
    if chart is None:
        message = "this report has no ROC curve, which needs held-out rows of two or more classes"
        raise InputError("no_roc_curve", message)
    return Response(chart.as_file(), 200, guarding_headers("style-src 'none'"), _SVG)


@router.get("/ui/models/{id}")
async def show_model(
    service: CurrentService,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    view = await run_in_threadpool(about_model, service, id)
    if view["model"].dataset_id is None:
        return await run_in_threadpool(page, request, "models/imported.html", **view)
    view |= await report_view(service, view["model"].id, beta=beta, threshold=threshold)
    return await run_in_threadpool(page, request, "models/report.html", **view)


@router.get("/ui/evaluations/{id}")
async def show_evaluation(
    service: CurrentService,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    view = await report_view(service, id, beta=beta, threshold=threshold)
    return await run_in_threadpool(page, request, "report/evaluation.html", **view)


@router.get("/ui/reports/{id}/what-if")
async def show_what_if(
    service: CurrentService,
    request: Request,
    id: str,
    beta: Beta = None,
    threshold: Threshold = None,
) -> Response:
    report = await read_report(service, id, beta=beta, threshold=threshold)
    return await run_in_threadpool(
        page,
        request,
        "report/what_if.html",
        report=report,
        trade_off=report_charts.trade_off(report),
        is_what_if=threshold is not None,
        goal=threshold_goal(report),
        is_file=False,
    )


@router.get("/ui/models/{id}/tree")
async def show_tree(service: CurrentService, id: str, number: int, depth: int) -> Response:
    drawing = await drawn_tree(service, id, number, max(depth, 1))
    return HTMLResponse(drawing, headers=guarding_headers("style-src 'none'"))
