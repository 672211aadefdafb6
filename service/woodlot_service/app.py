"""Puts the API together."""

import asyncio
import gc
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import Depends, FastAPI

from woodlot import __version__
from woodlot.training import warm_up_prediction
from woodlot_service.datasets import routes as datasets
from woodlot_service.http.access import AccessGuard, describe_access
from woodlot_service.http.load import LoadTracker
from woodlot_service.http.openapi import (
    complete_description,
    error_responses,
    refuse_unknown_parameters,
)
from woodlot_service.http.problems import answer_with_problems
from woodlot_service.http.shortcut import Shortcut
from woodlot_service.http.state import Service
from woodlot_service.jobs import routes as jobs
from woodlot_service.jobs.kinds import evaluate as evaluations
from woodlot_service.jobs.kinds import predict as batch_predictions
from woodlot_service.jobs.kinds import resample as resampling
from woodlot_service.jobs.kinds import train as training
from woodlot_service.models import aliases
from woodlot_service.models import routes as registry
from woodlot_service.monitoring import routes as monitoring
from woodlot_service.predictions import routes as predictions
from woodlot_service.protocols import mlflow, v2
from woodlot_service.reports import routes as reports
from woodlot_service.reports.store import correct_reports
from woodlot_service.web import routes as web

log = logging.getLogger(__name__)

_RESOURCES = (
    training, predictions, batch_predictions, reports, evaluations, jobs, registry, aliases,
    datasets, resampling, web, monitoring,
)  # fmt: skip


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Woodlot",
        summary="Send a table, name a target, and get a model, an honest report and predictions.",
        version=__version__,
        lifespan=_lifespan,
        dependencies=[Depends(refuse_unknown_parameters)],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,  # Behind a proxy, the redirect would lead to plain HTTP.
        docs_url=None,  # The pages serve it, with no file from elsewhere.
        redoc_url=None,
    )
    app.state.service = service
    for resource in _RESOURCES:
        app.include_router(resource.router, responses=error_responses(422, "default"))
    for protocol in (v2, mlflow):
        app.include_router(protocol.router)
    app.include_router(web.pages, include_in_schema=False)
    app.add_middleware(Shortcut, path="/predict", post=partial(predictions.predict, service))
    app.add_middleware(LoadTracker, load=service.load)
    app.add_middleware(AccessGuard, settings=service.settings)  # The last added comes first.
    answer_with_problems(app)
    complete_description(app)
    describe_access(app.openapi())
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    correct_reports(service.database)
    # A daemon, so that a shutdown during the first compilation does not wait for it.
    threading.Thread(
        target=_warm_up, args=(service, asyncio.get_running_loop()), daemon=True
    ).start()
    chores = [service.watcher.run, service.models.follow_changes, service.processes.retire_idle]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(chore()) for chore in chores]
        yield
        for task in tasks:
            task.cancel()
    service.processes.close()
    service.database.close()


def _warm_up(service: Service, loop: asyncio.AbstractEventLoop) -> None:
    try:
        warm_up_prediction()
    except Exception:
        log.exception("The prediction kernels cannot be loaded, so /ready will not pass")
        return
    finally:
        gc.freeze()  # Or else requests pause while the collector walks the libraries' objects.
        gc.enable()
    service.warm = True
    log.info("Ready to predict")
    with suppress(RuntimeError):  # The API has stopped meanwhile.
        loop.call_soon_threadsafe(service.processes.start_missing)
