"""All that a report shows, for the page and for the file alike."""

import re
from typing import Any

from markupsafe import Markup
from starlette.concurrency import run_in_threadpool

from woodlot.explain.drawing import draw
from woodlot_service.http.state import Service
from woodlot_service.jobs.schemas import Job
from woodlot_service.jobs.store import get_job
from woodlot_service.reports.routes import read_metrics
from woodlot_service.reports.schemas import Metrics
from woodlot_service.reports.store import get_report, size_of_scores
from woodlot_service.web import fold_summary, lookups, report_charts
from woodlot_service.web.training_summary import threshold_goal, training_summary

TREE_DEPTH = 3

# It serves a drawing that stands alone, and a page's policy would refuse it.
_STYLE_SHEET = re.compile(r"<style>.*?</style>")


def stored_report(service: Service, id: str) -> Metrics:
    record = get_report(service.database, id)
    return Metrics(id=record.id, warnings=record.warnings, **record.figures)


async def read_report(service: Service, id: str, **what_if: float | None) -> Metrics:
    return Metrics.model_validate(await read_metrics(service, id, **what_if))


async def report_view(service: Service, id: str, **what_if: float | None) -> dict[str, Any]:
    report = await read_report(service, id, **what_if)
    view = await run_in_threadpool(_surroundings, service, report)
    has_trees = not view["is_evaluation"] and view["model"] and view["model"].trees
    return view | {
        "is_what_if": what_if.get("threshold") is not None,
        "scarce_classes": await _scarce_classes(service, report),
        "tree": await drawn_tree(service, report.id, 0, TREE_DEPTH) if has_trees else None,
    }


async def drawn_tree(service: Service, model_id: str, number: int, depth: int) -> Markup:
    _, model = await service.models.get(model_id)
    drawing = await run_in_threadpool(lambda: draw(model.tree(number, depth=depth)))
    return Markup(_STYLE_SHEET.sub("", drawing, count=1))


async def _scarce_classes(service: Service, report: Metrics) -> str:
    if not fold_summary.has_weak_fold(report):
        return ""
    record = await run_in_threadpool(get_report, service.database, report.id)
    size = await run_in_threadpool(size_of_scores, service.database, record)
    return await service.run(size, fold_summary.scarce_classes, record, report)


def _surroundings(service: Service, report: Metrics) -> dict[str, Any]:
    job = Job.of(get_job(service.database, report.id))
    model = lookups.model_if_any(service, job.model_id or job.id)
    as_stored = stored_report(service, report.id)
    training = None
    if model and model.dataset_id:  # An imported model has no training here.
        own = as_stored if model.id == report.id else stored_report(service, model.id)
        training = {"summary": training_summary(service, model, own), "report": own}
    return {
        "report": report,
        "goal": threshold_goal(as_stored),
        "own_beta": as_stored.beta,
        "training": training,
        "job": job,
        "is_evaluation": job.kind == "evaluate",
        "model": model,
        "dataset": lookups.dataset_if_any(service, job.dataset_id),
        "charts": report_charts.of_report(report),
        "trade_off": report_charts.trade_off(report),
    }
