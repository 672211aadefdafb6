"""A worker's upkeep of the logs: it deletes what has expired, and merges small segments.

Any number of workers may do this at once. Each change replaces whole segments in one transaction,
and is dropped if another worker has removed one of them first.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, delete, exists, or_, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot_service.monitors.log import HAS_MODEL, IS_PUBLISHED, IS_VISIBLE, oldest_kept
from woodlot_service.monitors.segments import DAY, HOUR, MAX_BYTES, MAX_ROWS, Rows
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import MonitorRecord, SegmentRecord, is_running

log = logging.getLogger(__name__)

_HOURLY_FOR = 2 * DAY
"""Segments stay within an hour for this long, and then within a day. So few windows cut one."""
_MAX_SEGMENTS_PER_WRITE = 1000
_TRIM_AFTER = 0.05
"""A segment is rewritten once a row is overdue by this fraction of `keep_days`, or by an hour."""


class _Stored(NamedTuple):
    serial: int
    model_id: str | None
    labels: list[Any]
    first_time: int
    n_rows: int
    n_bytes: int


@contextmanager
def tidying_logs(database: Database, seconds: float) -> Iterator[None]:
    """Run `tidy_logs` at this interval on a thread, so that a long job does not hold it up."""
    done = threading.Event()

    def tidy_until_done() -> None:
        while not done.wait(seconds):
            with _logging_failure("the monitors' logs"):
                tidy_logs(database)

    threading.Thread(target=tidy_until_done, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def tidy_logs(database: Database) -> None:
    is_abandoned = ~IS_PUBLISHED & ~exists().where(
        is_running(SegmentRecord.job_id, SegmentRecord.attempt)
    )
    has_monitor = exists().where(MonitorRecord.id == SegmentRecord.monitor_id)
    delete_segments(database, or_(~has_monitor, ~HAS_MODEL, is_abandoned))
    with database.read() as session:
        monitors = session.execute(select(MonitorRecord.id, MonitorRecord.keep_days)).all()
    for monitor_id, keep_days in monitors:
        with _logging_failure(f"the log of monitor {monitor_id}"):
            _tidy_log(database, monitor_id, keep_days)


@contextmanager
def _logging_failure(what: str) -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        log.warning("Cannot tidy %s: %s", what, getattr(error, "orig", error))
    except Exception:
        log.exception("Cannot tidy %s", what)


def _tidy_log(database: Database, monitor_id: str, keep_days: float) -> None:
    cutoff, is_own = oldest_kept(keep_days), SegmentRecord.monitor_id == monitor_id
    delete_segments(database, is_own & (SegmentRecord.last_time < cutoff))
    overdue = cutoff - min(HOUR, _TRIM_AFTER * keep_days * DAY)
    for run in _runs_to_merge(_list(database, is_own)):
        if len(run) > 1 or run[0].first_time < overdue:
            _rewrite(database, monitor_id, [each.serial for each in run], cutoff)


def delete_segments(database: Database, condition: ColumnElement[bool]) -> None:
    """Delete in short transactions, so that other writes get through in between."""
    with database.read() as session:
        stored = [_Stored(*row) for row in session.execute(_listing().where(condition))]
    for run in _pack(stored):
        statement = delete(SegmentRecord).where(SegmentRecord.serial.in_(s.serial for s in run))
        _write_in_turn(database, methodcaller("execute", statement))


def _write_in_turn(database: Database, change: Callable[[Session], object]) -> None:
    """Write, and then rest as long. SQLite's waiting writers poll, so a busy one starves them."""
    started = time.monotonic()
    database.write_on_full_disk(change)
    if database.sqlite_file:
        time.sleep(min(0.1, time.monotonic() - started))


def _listing() -> Any:
    columns = (getattr(SegmentRecord, name) for name in _Stored._fields)
    return select(*columns).order_by(SegmentRecord.first_time, SegmentRecord.serial)


def _list(database: Database, condition: ColumnElement[bool]) -> list[_Stored]:
    with database.read() as session:
        return [_Stored(*row) for row in session.execute(_listing().where(condition, IS_VISIBLE))]


def _runs_to_merge(stored: Sequence[_Stored]) -> Iterator[list[_Stored]]:
    """Every segment, in runs that should each be one segment."""
    now, groups = time.time_ns(), dict[tuple[Any, ...], list[_Stored]]()
    for each in stored:
        day_end = (each.first_time // DAY + 1) * DAY
        end = day_end if day_end < now - _HOURLY_FOR else (each.first_time // HOUR + 1) * HOUR
        groups.setdefault((end, each.model_id, repr(each.labels)), []).append(each)
    for (end, *_), group in groups.items():
        for run in _pack(group):
            # While rows still arrive, a segment waits until as many have followed it. Then a row
            # is rewritten only a logarithmic number of times.
            while end > now and len(run) > 1 and run[0].n_rows > sum(s.n_rows for s in run[1:]):
                yield [run.pop(0)]
            yield run


def _pack(stored: Sequence[_Stored]) -> Iterator[list[_Stored]]:
    """Consecutive segments, in runs that are within the limits of one."""
    run, n_rows, n_bytes = list[_Stored](), 0, 0
    for each in stored:
        n_rows, n_bytes = n_rows + each.n_rows, n_bytes + each.n_bytes
        if run and (
            n_rows > MAX_ROWS or n_bytes > MAX_BYTES or len(run) == _MAX_SEGMENTS_PER_WRITE
        ):
            yield run
            run, n_rows, n_bytes = [], each.n_rows, each.n_bytes
        run.append(each)
    if run:
        yield run


def _rewrite(database: Database, monitor_id: str, serials: list[int], cutoff: int) -> None:
    """Replace some segments by one, without the rows that have expired."""
    is_listed = SegmentRecord.serial.in_(serials)
    with database.read() as session:
        query = select(SegmentRecord).where(is_listed).order_by(SegmentRecord.serial)
        records = session.scalars(query).all()
    if len(records) < len(serials):
        return
    rows = Rows.merge(list(map(Rows.of, records)))
    if rows.times[0] < cutoff:
        rows = rows.take(np.flatnonzero(rows.times >= cutoff))
    merged = [rows.record(monitor_id)] if len(rows.times) else []
    _write_in_turn(database, partial(_replace, serials, merged))


def _replace(serials: list[int], records: list[SegmentRecord], session: Session) -> None:
    is_listed = SegmentRecord.serial.in_(serials)
    locked = select(SegmentRecord.serial).where(is_listed).with_for_update(skip_locked=True)
    if len(session.scalars(locked).all()) == len(serials):
        session.execute(delete(SegmentRecord).where(is_listed))
        for record in records:
            session.merge(record)  # merge() copies, so a failed commit can be retried.
