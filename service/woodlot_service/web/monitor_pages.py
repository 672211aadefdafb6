"""The list of monitors, a monitor's page, and the tab of a model that starts one."""

from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot_service import vocabulary
from woodlot_service.backend import Backend
from woodlot_service.http.state import CurrentService
from woodlot_service.monitors.periods import Period
from woodlot_service.monitors.report import build_monitor_report, size_of_log_work
from woodlot_service.monitors.schemas import MonitorBody
from woodlot_service.monitors.segments import to_datetime
from woodlot_service.monitors.writer import CurrentLogWriter
from woodlot_service.storage.tables import JobRecord, MonitorRecord, json_field, utc_now
from woodlot_service.web import lookups, monitor_charts
from woodlot_service.web.rendering import Visit, page

router = APIRouter()

_PER_PAGE, _MAX_RETRAININGS = 50, 10


class _Filter(NamedTuple):
    """Which rows a monitor's page describes."""

    period: Period
    days: int | None
    """Set if the period was given as the last so many days."""
    model_id: str | None

    @property
    def times(self) -> dict[str, datetime]:
        """The `from` and `to` that were given."""
        ends = zip(("from", "to"), self.period, Period(), strict=True)
        return {name: to_datetime(time) for name, time, default in ends if time != default}


@router.get("/ui/monitors")
def show_monitors(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    monitors = lookups.listed_monitors(service, limit=_PER_PAGE, cursor=cursor)
    return page(request, "monitors/list.html", monitors=monitors)


@router.get("/ui/models/{id}/monitor")
def start_monitor(
    service: CurrentService, request: Request, id: str, cursor: str | None = None
) -> Response:
    about = lookups.about_model(service, id)
    follows_it = MonitorRecord.model_id.in_(lookups.monitored_names(service, about["model"].id))
    return page(
        request,
        "models/monitor.html",
        monitors=lookups.listed_monitors(service, follows_it, limit=_PER_PAGE, cursor=cursor),
        keep_days=MonitorBody.model_fields["keep_days"].default,
        **about,
    )


@router.get("/ui/monitors/{id}")
async def show_monitor(
    service: CurrentService,
    writer: CurrentLogWriter,
    request: Request,
    id: str,
    start: Annotated[str | None, Query(alias="from")] = None,
    end: Annotated[str | None, Query(alias="to")] = None,
    days: Annotated[int | None, Query(ge=1, le=10_000)] = None,
    model_id: str | None = None,
) -> Response:
    if days:
        start = (utc_now() - timedelta(days)).isoformat(timespec="seconds")
    shown = _Filter(Period.parse(start, end), days, model_id or None)
    await writer.flush()
    size = await run_in_threadpool(size_of_log_work, service.database, id)
    return await service.run(size, _monitor_page, Visit.of(request), id, shown)


def _monitor_page(backend: Backend, visit: Visit, id: str, shown: _Filter) -> Response:
    report = build_monitor_report(backend, id, shown.period, model_id=shown.model_id)
    ids = {report.model_id, report.report_model_id, *(each.model_id for each in report.models)}
    models = lookups.served_models(backend) | lookups.models_by_id(backend, ids)
    retrains_it = json_field(JobRecord.details, "monitor_id") == id
    return page(
        visit,
        "monitors/monitor.html",
        report=report,
        verdict=vocabulary.monitor_verdict(report.model_dump(exclude={"windows"})),
        charts=monitor_charts.of_monitor(report),
        shown=shown,
        models=models,
        followed=models.get(report.model_id),
        retrainings=lookups.listed_jobs(backend, retrains_it, limit=_MAX_RETRAININGS),
    )
