"""`/health`, `/ready` and `/metrics`: the probes and Prometheus metrics for operators."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import (
    CollectorRegistry,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot_service.app.request_counts import RequestCounts
from woodlot_service.errors import ServiceError
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.state import CurrentService, app_state
from woodlot_service.models.cache import ModelCache
from woodlot_service.monitors.gauges import AlertGauges
from woodlot_service.monitors.writer import CurrentLogWriter
from woodlot_service.predictions.counts import PredictionCounts
from woodlot_service.predictions.scoring import Scorer
from woodlot_service.storage.database import Database
from woodlot_service.storage.disk import DISK_FULL, is_disk_full
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.tables import DatasetRecord, JobRecord, JobStatus, ModelRecord, utc_now

log = logging.getLogger(__name__)
router = APIRouter(tags=["monitoring"])

_PROBE_TIMEOUT_SECONDS = 5


class Health(BaseModel):
    status: Literal["ok"]


class Readiness:
    """Checks that the database and the file storage accept writes."""

    def __init__(self, database: Database, storage: FileStorage) -> None:
        self._probes: dict[str, Callable[[], None]] = {
            "database": partial(database.check, writes=True),
            "storage": storage.check,
        }
        self._running: dict[str, asyncio.Task[ServiceError | None]] = {}

    async def check(self) -> None:
        """Raise a 503 error unless both stores pass.

        Concurrent requests share a running probe, so that a hung store does not accumulate threads.
        """
        for name, probe in self._probes.items():
            task = self._running.get(name)
            if task is None or task.done():
                task = asyncio.create_task(asyncio.to_thread(_run_probe, name, probe))
                self._running[name] = task
            await asyncio.wait([task], timeout=_PROBE_TIMEOUT_SECONDS)
            if error := task.result() if task.done() else _unavailable(name, "does not answer"):
                raise error


def _run_probe(name: str, probe: Callable[[], None]) -> ServiceError | None:
    try:
        probe()
    except (OSError, SQLAlchemyError) as error:
        log.warning("The %s is not ready: %s", name, error)
        if is_disk_full(error):
            return ServiceError(503, DISK_FULL.code, "the service's disk is full")
        return _unavailable(name, "fails, or refuses writes; the log says why")
    return None


def _unavailable(name: str, reason: str) -> ServiceError:
    return ServiceError(503, f"{name}_unavailable", f"the {name} {reason}")


class PrometheusMetrics:
    """This process's request metrics, and counts read from the shared database at each scrape."""

    def __init__(self, database: Database, models: ModelCache, scorer: Scorer) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.requests = RequestCounts()
        registry.register(self.requests)
        registry.register(_PredictionsCollector(scorer.counts))
        cached = Gauge("woodlot_model_cache_bytes", "Size of cached models.", registry=registry)
        cached.set_function(lambda: models.n_bytes)
        ProcessCollector(registry=registry)
        registry.register(_DatabaseCollector(database))


class _PredictionsCollector(Collector):
    def __init__(self, counts: PredictionCounts) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        n_rows = self._counts.n_rows
        yield CounterMetricFamily("woodlot_predicted_rows", "Rows scored in requests.", n_rows)
        family = partial(CounterMetricFamily, labels=["model"])
        requests = family("woodlot_model_requests", "Prediction requests answered.")
        rows = family("woodlot_model_predicted_rows", "Rows scored in requests.")
        warnings = family(
            "woodlot_model_warnings", "Requests that got a warning.", labels=["model", "code"]
        )
        # The event loop may add to the counts meanwhile, so they are copied.
        for model_id, counts in list(self._counts.by_model.items()):
            requests.add_metric([model_id], counts.n_requests)
            rows.add_metric([model_id], counts.n_rows)
            for code, count in list(counts.warnings.items()):
                warnings.add_metric([model_id, code], count)
        yield from (requests, rows, warnings)


class _DatabaseCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        try:
            with self._database.read() as session:
                metrics = list(_database_metrics(session))
        except SQLAlchemyError as error:
            log.warning("Cannot count jobs and models: %s", error)
            metrics = []
        is_up = int(bool(metrics))
        yield GaugeMetricFamily("woodlot_database_up", "1 if the database is up.", is_up)
        yield from metrics


def _database_metrics(session: Session) -> Iterator[Metric]:
    by_status = select(JobRecord.status, func.count()).group_by(JobRecord.status)
    counts = dict(session.execute(by_status).all())
    jobs = GaugeMetricFamily("woodlot_jobs", "Jobs by status.", labels=["status"])
    for status in JobStatus:
        jobs.add_metric([status], counts.get(status, 0))
    yield jobs
    queued = select(JobRecord.created_at).where(JobRecord.status == JobStatus.QUEUED)
    oldest = session.scalar(queued.order_by(JobRecord.serial).limit(1))
    age = (utc_now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("woodlot_oldest_queued_job_seconds", "Age, or 0 with no queue.", age)
    for name, table in (("models", ModelRecord), ("datasets", DatasetRecord)):
        count = session.execute(select(func.count()).select_from(table)).scalar_one()
        yield GaugeMetricFamily(f"woodlot_{name}", f"Stored {name}.", count)


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def get_health() -> Health:
    """Passes while the process is alive."""
    return Health(status="ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready", responses=error_responses(503))
async def get_readiness(
    service: CurrentService, readiness: Annotated[Readiness, app_state("readiness")]
) -> Health:
    """Passes when the API can predict and store data, with or without a worker.

    Otherwise the error's code gives the cause.
    """
    service.check_warm()
    await readiness.check()
    return Health(status="ok")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_prometheus_metrics(
    metrics: Annotated[PrometheusMetrics, app_state("metrics")],
    alerts: Annotated[AlertGauges, app_state("alert_gauges")],
    writer: CurrentLogWriter,
    request: Request,
) -> Response:
    """Requests, jobs, models and alerts, for Prometheus. A model's report is at `/metrics/{id}`."""
    await alerts.refresh(writer)
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(await run_in_threadpool(encode, metrics.registry), media_type=media_type)
