"""Assembles the API from the resources' routers, the middleware and the shared state.

A request passes through `RequestLogger` (added in server.py), `AccessGuard`, `LoadTracker` and
`_PredictShortcut`, and then reaches FastAPI's router.
"""

import asyncio
import gc
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import Depends, FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from woodlot import __version__
from woodlot.training import warm_up_prediction
from woodlot_service.app import monitoring
from woodlot_service.app.access import AccessGuard, describe_access
from woodlot_service.app.errors import EXPECTED_ERRORS, add_error_handlers, handle_error
from woodlot_service.datasets import routes as datasets
from woodlot_service.http.load import LoadTracker
from woodlot_service.http.openapi import complete_openapi, error_responses
from woodlot_service.http.query import check_query, collect_api_routes
from woodlot_service.http.state import Service
from woodlot_service.job_kinds import load_job_kinds
from woodlot_service.jobs import routes as jobs
from woodlot_service.jobs.watcher import JobWatcher
from woodlot_service.models import aliases
from woodlot_service.models import routes as models
from woodlot_service.models.cache import ModelCache
from woodlot_service.monitors import report_routes as monitor_reports
from woodlot_service.monitors import routes as monitors
from woodlot_service.monitors.gauges import AlertGauges
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.predictions import mlflow
from woodlot_service.predictions import routes as predictions
from woodlot_service.predictions.open_inference import routes as open_inference
from woodlot_service.predictions.scoring import Scorer
from woodlot_service.reports import copies, effects
from woodlot_service.reports import routes as reports
from woodlot_service.reports.upgrade import correct_reports
from woodlot_service.web import routes as web

log = logging.getLogger(__name__)

_RESOURCES = (
    *load_job_kinds().values(), predictions, reports, jobs, models, copies, effects, aliases,
    datasets, monitors, monitor_reports, web, monitoring,
)  # fmt: skip


def create_app(service: Service) -> FastAPI:
    """Build the application. Routes get the objects on `app.state` through dependencies."""
    app = FastAPI(
        title="Woodlot",
        summary="Send a table, name a target, and get a model, an honest report and predictions.",
        version=__version__,
        lifespan=_lifespan,
        dependencies=[Depends(check_query)],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,  # Behind a TLS proxy, the redirect would point to plain HTTP.
        docs_url=None,  # The web package serves /docs from local files, not from a CDN.
        redoc_url=None,
        # Otherwise each request looks for OpenTelemetry, which the service does not use.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    state = app.state
    state.service = service
    state.model_cache = ModelCache(service)
    state.log_writer = LogWriter(service)
    state.model_cache.on_alias_change = state.log_writer.refresh
    state.scorer = Scorer(service, state.model_cache, state.log_writer)
    state.watcher = JobWatcher(service.database, state.model_cache.forget_aliases)
    state.readiness = monitoring.Readiness(service.database, service.storage)
    state.metrics = monitoring.PrometheusMetrics(service.database, state.model_cache, state.scorer)
    state.alert_gauges = AlertGauges(service)
    state.metrics.registry.register(state.alert_gauges)
    for resource in _RESOURCES:
        app.include_router(resource.router, responses=error_responses(422, "default"))
    for protocol in (open_inference, mlflow):
        app.include_router(protocol.router)
    app.include_router(web.pages, include_in_schema=False)
    app.add_middleware(
        _PredictShortcut, path="/predict", post=partial(predictions.predict, state.scorer, [])
    )
    app.add_middleware(LoadTracker, load=service.load)
    app.add_middleware(AccessGuard, settings=service.settings)  # The last one added runs first.
    state.api_routes = collect_api_routes(app)
    add_error_handlers(app)
    complete_openapi(app)
    describe_access(app.openapi())
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    correct_reports(service.database)
    # A daemon thread, so that a shutdown does not wait for the first compilation.
    threading.Thread(
        target=_warm_up, args=(service, asyncio.get_running_loop()), daemon=True
    ).start()
    background_loops = [
        app.state.watcher.run,
        app.state.model_cache.follow_changes,
        app.state.log_writer.follow_changes,
        app.state.alert_gauges.run,
        service.processes.retire_idle,
    ]
    async with app.state.log_writer.running(), asyncio.TaskGroup() as group:
        tasks = [group.create_task(run()) for run in background_loops]
        yield
        for task in tasks:
            task.cancel()
    service.processes.close()
    service.database.close()


def _warm_up(service: Service, loop: asyncio.AbstractEventLoop) -> None:
    """Load the prediction kernels, and then let `/ready` pass."""
    try:
        warm_up_prediction()
    except Exception:
        log.exception("The prediction kernels cannot be loaded, so /ready will not pass")
        return
    finally:
        gc.freeze()  # Otherwise requests pause while the collector scans the libraries' objects.
        gc.enable()
    service.warm = True
    log.info("Ready to predict")
    with suppress(RuntimeError):  # The API has stopped meanwhile.
        loop.call_soon_threadsafe(service.processes.start_missing)


class _PredictShortcut:
    """Middleware that calls the `POST /predict` route directly, bypassing the router.

    FastAPI's routing and dependency resolution cost a one-row prediction more than all its other
    work. A request with a query string still goes through the router, which checks the query.
    """

    def __init__(
        self, app: ASGIApp, path: str, post: Callable[[Request], Awaitable[Response]]
    ) -> None:
        self._app = app
        self.path = path
        self._post = post

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != self.path or scope["method"] != "POST" or scope["query_string"]:
            await self._app(scope, receive, send)
            return
        # The logger reads `.path` from this, as it would from FastAPI's route.
        scope["route"] = self
        request = Request(scope, receive)
        try:
            reply = await self._post(request)
        except EXPECTED_ERRORS as error:
            reply = await handle_error(request, error)
        await reply(scope, receive, send)
