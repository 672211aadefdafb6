"""Prometheus figures: this process's own counts, and the state of the shared database."""

import logging
from collections.abc import Iterator
from functools import cache
from http import HTTPMethod

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot_service.models.cache import ModelCache
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import DatasetRecord, JobRecord, JobStatus, ModelRecord, utc_now

log = logging.getLogger(__name__)

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Figures:
    def __init__(self, database: Database, models: ModelCache) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        requests = Counter(
            "woodlot_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        seconds = Histogram(
            "woodlot_request_duration_seconds",
            "From a request's head to its reply's last byte.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self.predicted_rows = Counter(
            "woodlot_predicted_rows", "Rows scored in requests.", registry=registry
        )
        cached = Gauge("woodlot_model_cache_bytes", "Loaded models' memory.", registry=registry)
        cached.set_function(lambda: models.n_bytes)
        ProcessCollector(registry=registry)
        registry.register(_DatabaseCollector(database))

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        """`route` is a template, so that no client can make the series grow."""
        method = method if method in HTTPMethod.__members__ else "other"
        self._requests(method, route, status).inc()
        self._seconds(method, route).observe(seconds)


class _DatabaseCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        try:
            with self._database.read() as session:
                found = list(_stored_figures(session))
        except SQLAlchemyError as error:
            log.warning("Cannot count jobs and models: %s", error)
            found = []
        yield GaugeMetricFamily("woodlot_database_up", "Whether it answered.", int(bool(found)))
        yield from found


def _stored_figures(session: Session) -> Iterator[Metric]:
    by_status = select(JobRecord.status, func.count()).group_by(JobRecord.status)
    counts = dict(session.execute(by_status).all())
    jobs = GaugeMetricFamily("woodlot_jobs", "Jobs by status.", labels=["status"])
    for status in JobStatus:
        jobs.add_metric([status], counts.get(status, 0))
    yield jobs
    queued = select(JobRecord.created_at).where(JobRecord.status == JobStatus.QUEUED)
    oldest = session.scalar(queued.order_by(JobRecord.serial).limit(1))
    age = (utc_now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("woodlot_oldest_queued_job_seconds", "0 if none is queued.", age)
    for name, table in (("models", ModelRecord), ("datasets", DatasetRecord)):
        count = session.execute(select(func.count()).select_from(table)).scalar_one()
        yield GaugeMetricFamily(f"woodlot_{name}", f"Stored {name}.", count)
