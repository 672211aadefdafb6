"""The monitors' alerts as Prometheus metrics.

A scrape has the alerts of changed monitors worked out again, and waits for that only briefly. The
results are kept in the database, so every API process gives the same answer. Without scrapes, or
without changes, nothing is computed.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel
from sqlalchemy import func, select, update
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.errors import NotFoundError
from woodlot_service.http.load import Size
from woodlot_service.http.state import Service
from woodlot_service.monitors.alerts import has_lost_rows
from woodlot_service.monitors.log import IS_VISIBLE
from woodlot_service.monitors.periods import Period
from woodlot_service.monitors.report import current_alerts, size_of_log_work
from woodlot_service.monitors.report_schemas import Alert, AlertCode
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import AliasRecord, MonitorRecord, SegmentRecord

log = logging.getLogger(__name__)

_WAIT_SECONDS = 1.0
_QUICK_SECONDS = 0.75
"""A check that took longer is not waited for, and is followed by a rest."""
_REST_PER_SECOND = 20
_MODEL_CODES = ("input_drift", "score_drift", "performance_drop")


class Check(BaseModel):
    """A monitor's alerts, and the state of the monitor for which they hold."""

    model_id: str
    state: list[Any]
    alerts: list[Alert]
    checked_at: float
    seconds: float
    """The processor time that it took."""


class _Watched(NamedTuple):
    id: str
    model_id: str
    state: list[Any]
    """It changes when rows arrive, expire or are lost, but not when segments are merged."""
    check: Check | None

    @property
    def is_quick(self) -> bool:
        return self.check is None or self.check.seconds <= _QUICK_SECONDS

    @property
    def is_current(self) -> bool:
        check = self.check
        return check is not None and (check.model_id, check.state) == (self.model_id, self.state)

    @property
    def is_due(self) -> bool:
        if self.check is None or self.is_quick:
            return not self.is_current
        rested_at = self.check.checked_at + _REST_PER_SECOND * (self.check.seconds - _QUICK_SECONDS)
        return not self.is_current and time.time() > rested_at


class AlertGauges(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._database = service, service.database
        self._queue = asyncio.Queue[_Watched]()
        self._pending: dict[str, asyncio.Event] = {}

    async def refresh(self, writer: LogWriter) -> None:
        """Queue the checks that are due, and wait a moment for the quick ones."""
        with suppress(TimeoutError, SQLAlchemyError):
            async with asyncio.timeout(_WAIT_SECONDS):
                await writer.flush()
                monitors = await asyncio.to_thread(_list_watched, self._database)
                due = sorted((m for m in monitors if m.is_due), key=lambda m: not m.is_quick)
                for monitor in due:
                    if monitor.id not in self._pending:
                        self._pending[monitor.id] = asyncio.Event()
                        self._queue.put_nowait(monitor)
                for done in [self._pending[each.id] for each in due if each.is_quick]:
                    await done.wait()

    async def run(self) -> NoReturn:
        """A background loop that makes the queued checks, one at a time."""
        while True:
            monitor = await self._queue.get()
            try:
                await self._check(monitor)
            except NotFoundError:
                pass
            except Exception as error:
                log.warning("Cannot find the alerts of monitor %s: %s", monitor.id, error)
            finally:
                self._pending.pop(monitor.id).set()

    async def _check(self, monitor: _Watched) -> None:
        service = self._service
        if await run_in_threadpool(size_of_log_work, self._database, monitor.id) is Size.SMALL:
            check = await run_in_threadpool(_make_check, service, monitor)
        else:
            limit = service.settings.request_timeout
            check = await service.processes.run(_make_check, (monitor,), cpu_seconds=limit)
        await run_in_threadpool(_store_check, self._database, monitor.id, check)

    def describe(self) -> list[Metric]:
        """Otherwise registering would query the database."""
        return []

    def collect(self) -> Iterator[Metric]:
        try:
            monitors = _list_watched(self._database)
        except SQLAlchemyError:
            return
        counts, columns, ages = (
            GaugeMetricFamily(f"woodlot_monitor_{name}", meaning, labels=["monitor", *labels])
            for name, meaning, labels in (
                ("alerts", "A monitor's current alerts.", ["model", "code"]),
                ("drifted_column", "1 for each column with an alert.", ["model", "column"]),
                ("alerts_lag_seconds", "How old the alerts are, if the log has changed.", []),
            )
        )
        for monitor in monitors:
            if (check := monitor.check) is None:
                continue
            is_own, labels = check.model_id == monitor.model_id, [monitor.id, monitor.model_id]
            alerts = [each for each in check.alerts if is_own or each.code not in _MODEL_CODES]
            by_code = Counter(alert.code for alert in alerts)
            for code in get_args(AlertCode):
                counts.add_metric([*labels, code], by_code[code])
            for column in filter(None, (alert.column for alert in alerts)):
                columns.add_metric([*labels, column], 1)
            ages.add_metric(
                [monitor.id], 0 if monitor.is_current else time.time() - check.checked_at
            )
        yield from (counts, columns, ages)


def _list_watched(database: Database) -> list[_Watched]:
    followed = func.coalesce(AliasRecord.model_id, MonitorRecord.model_id)
    monitors = select(MonitorRecord, followed).outerjoin(
        AliasRecord, AliasRecord.id == MonitorRecord.model_id
    )
    totals = select(
        SegmentRecord.monitor_id, func.sum(SegmentRecord.n_rows), func.max(SegmentRecord.last_time)
    )
    with database.read() as session:
        rows = session.execute(totals.where(IS_VISIBLE).group_by(SegmentRecord.monitor_id))
        logs = {id: [int(n_rows), last_time] for id, n_rows, last_time in rows}
        return [
            _Watched(
                monitor.id,
                model_id,
                [*logs.get(monitor.id, ()), has_lost_rows(monitor, Period())],
                Check.model_validate(monitor.last_check) if monitor.last_check else None,
            )
            for monitor, model_id in session.execute(monitors)
        ]


def _make_check(backend: Backend, monitor: _Watched) -> Check:
    checked_at, started = time.time(), time.thread_time()
    return Check(
        model_id=monitor.model_id,
        state=monitor.state,
        alerts=current_alerts(backend, monitor.id),
        checked_at=checked_at,
        seconds=time.thread_time() - started,
    )


def _store_check(database: Database, monitor_id: str, check: Check) -> None:
    statement = update(MonitorRecord).where(MonitorRecord.id == monitor_id)
    database.write_on_full_disk(
        lambda session: session.execute(statement.values(last_check=check.model_dump()))
    )
