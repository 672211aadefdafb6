"""Buffers the predictions of one API process, and writes them to their monitors' logs.

A request only appends references to a bounded queue. One thread converts and writes them in bulk,
and retries for as long as the database is unavailable. Rows that do not fit are counted as lost.
"""

import asyncio
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from itertools import chain
from typing import Annotated, NamedTuple, NoReturn

from sqlalchemy import exists, select, update
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.http.state import app_state
from woodlot_service.monitors.recording import (
    ScoredChunk,
    convertible_together,
    memory_of,
    rows_by_monitor,
    to_segments,
)
from woodlot_service.monitors.spool import Spool
from woodlot_service.monitors.watches import Watches
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import ModelRecord, MonitorRecord, SegmentRecord, utc_now

log = logging.getLogger(__name__)

_WRITE_SECONDS = 1
_RETRY_SECONDS = 0.2
_RECHECK_SECONDS = 0.5
_FLUSH_SECONDS = 5
"""The longest that a read of the log, or a shutdown, waits for a write that makes no progress."""
_BYTES_PER_SPOOL = MEGABYTE
"""An open file takes this much of the buffer, which bounds their number."""
_MEMORY_PER_BODY_BYTE = 10
"""About what JSON takes once it is parsed, including the columns that are not logged."""
_BYTES_PER_TRANSACTION = 8 * MEGABYTE
_OUTAGES = (OperationalError, PoolTimeoutError)


class _Backlog(NamedTuple):
    """Buffered rows, which are converted as they are written."""

    transactions: Iterator[list[SegmentRecord]]
    unwritten: Counter[str]
    """The number of rows by monitor. Those that are left at the end are lost."""
    n_bytes: int
    n_spooled_bytes: int = 0


class LogWriter:
    def __init__(self, backend: Backend) -> None:
        self.watches = Watches()
        self._database = backend.database
        self._max_bytes = backend.settings.monitor_buffer_mb * MEGABYTE
        self._max_spooled_bytes = backend.settings.max_unpacked_mb * MEGABYTE
        self._refreshing = asyncio.Lock()
        self._wake = threading.Event()
        self._is_stopped = False
        self._n_writes = 0
        self._unsettled: list[SegmentRecord] | None = None
        """The records of a transaction that failed, and is to be tried again."""
        self._backlogs = deque[_Backlog]()
        # The lock guards the rest, and is never held during a write.
        self._lock = threading.Lock()
        self._chunks: list[ScoredChunk] = []
        self._chunk_bytes = self._n_bytes = self._n_spooled_bytes = 0
        self._lost = Counter[str]()
        self._flushes: list[Future[None]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Write during the block, and once more at its end."""
        self.watches = Watches.load(self._database)
        # A daemon thread, so that a shutdown does not wait for a locked database.
        threading.Thread(target=self._write_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            await self.flush()
            self._is_stopped = True
            if self._n_bytes or self._lost:
                log.warning("Stopping with predictions that could not be logged")

    async def follow_changes(self) -> NoReturn:
        """A background loop that picks up the changes that other processes make."""
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            await self.refresh()

    async def refresh(self) -> None:
        """Pick up a change to the monitors or their aliases at once."""
        async with self._refreshing:  # Otherwise an older answer could replace a newer one.
            try:
                self.watches = await run_in_threadpool(Watches.load, self._database)
            except SQLAlchemyError as error:
                if self.watches.by_reference:
                    log.warning("Cannot check on monitors: %s", getattr(error, "orig", error))

    def add(self, chunks: Sequence[ScoredChunk], n_body_bytes: int) -> None:
        """Buffer the rows of a request that has succeeded."""
        n_bytes = _MEMORY_PER_BODY_BYTE * n_body_bytes + sum(map(memory_of, chunks))
        with self._lock:
            if self._has_room(n_bytes):
                self._chunks += chunks
                self._chunk_bytes += n_bytes
                self._n_bytes += n_bytes
            else:
                self._lost += rows_by_monitor(chunks)
        if self._chunk_bytes > self._max_bytes // 4:
            self._wake.set()

    def add_spooled(self, spool: Spool) -> None:
        """The same for a request process's rows. The spool's path may then be deleted."""
        if not spool.rows:
            return
        with self._lock:
            if self._n_spooled_bytes < self._max_spooled_bytes and self._has_room(_BYTES_PER_SPOOL):
                self._n_bytes += _BYTES_PER_SPOOL
                self._n_spooled_bytes += spool.n_bytes
                backlog = _Backlog(spool.read(), spool.rows, _BYTES_PER_SPOOL, spool.n_bytes)
                self._backlogs.append(backlog)
            else:
                self._lost += spool.rows
        self._wake.set()

    async def flush(self) -> None:
        """Write what is buffered. A route awaits this before it reads a log."""
        with self._lock:
            if not (self._n_bytes or self._lost):
                return
            self._flushes.append(done := Future[None]())
        self._wake.set()
        waiter, n_writes = asyncio.wrap_future(done), None
        while not waiter.done() and n_writes != self._n_writes:
            n_writes = self._n_writes
            await asyncio.wait([waiter], timeout=_FLUSH_SECONDS)

    def _has_room(self, n_bytes: int) -> bool:
        """An empty buffer takes any request, which is in memory already."""
        return not self._n_bytes or self._n_bytes + n_bytes <= self._max_bytes

    def _write_until_stopped(self) -> None:
        is_down = False
        while not self._is_stopped:
            self._wake.wait(_WRITE_SECONDS)
            self._wake.clear()
            with self._lock:
                flushes, self._flushes = self._flushes, []
            try:
                self._write_buffer()
                is_down = False
            except Exception as error:
                if not is_down:
                    log.warning("Cannot log predictions for now: %s", getattr(error, "orig", error))
                is_down = True
            for done in flushes:
                done.set_result(None)
            if is_down:
                time.sleep(_RETRY_SECONDS)

    def _write_buffer(self) -> None:
        self._write_backlogs()  # What an outage left comes first.
        with self._lock:
            chunks, n_bytes = self._chunks, self._chunk_bytes
            self._chunks, self._chunk_bytes = [], 0
        if chunks:
            transactions = _convert(self._database, chunks)
            self._backlogs.append(_Backlog(transactions, rows_by_monitor(chunks), n_bytes))
            self._write_backlogs()
        with self._lock:
            lost = self._lost.copy()
        if lost:
            count_lost(self._database, lost)
            log.warning(
                "Predictions were lost, by monitor: %s. Unless an earlier line gives a cause, the "
                "database was too slow for WOODLOT_MONITOR_BUFFER_MB",
                dict(lost),
            )
            with self._lock:
                self._lost -= lost

    def _write_backlogs(self) -> None:
        for _ in range(len(self._backlogs)):
            backlog = self._backlogs[0]
            try:
                self._write(backlog)
            except _OUTAGES:
                raise
            except Exception:
                log.exception("Some predictions cannot be logged")
                self._unsettled = None
            with self._lock:
                self._backlogs.popleft()
                self._lost += backlog.unwritten
                self._n_bytes -= backlog.n_bytes
                self._n_spooled_bytes -= backlog.n_spooled_bytes

    def _write(self, backlog: _Backlog) -> None:
        retried = [] if self._unsettled is None else [self._unsettled]
        for records in chain(retried, backlog.transactions):
            self._unsettled = records
            with self._database.write() as session:
                written = [record for record in records if _insert(session, record)]
            self._unsettled = None
            self._n_writes += 1
            for record in written:
                backlog.unwritten[record.monitor_id] -= record.n_rows


CurrentLogWriter = Annotated[LogWriter, app_state("log_writer")]


def count_lost(database: Database, lost: Counter[str]) -> None:
    with database.write() as session:
        for monitor_id, n_rows in sorted(lost.items()):
            values = {"lost_rows": MonitorRecord.lost_rows + n_rows, "last_lost_at": utc_now()}
            session.execute(update(MonitorRecord).filter_by(id=monitor_id).values(values))


def _convert(database: Database, chunks: Sequence[ScoredChunk]) -> Iterator[list[SegmentRecord]]:
    """The segments, gathered into transactions of a few megabytes."""
    records = list[SegmentRecord]()
    groups = (_convert_group(database, group) for group in convertible_together(chunks))
    for segment in chain.from_iterable(groups):
        records.append(segment)
        if sum(record.n_bytes for record in records) > _BYTES_PER_TRANSACTION:
            yield records
            records = []
    if records:
        yield records


def _convert_group(database: Database, chunks: Sequence[ScoredChunk]) -> list[SegmentRecord]:
    """A request that cannot be converted is found by bisection, and costs no other its rows."""
    try:
        return to_segments(database, chunks)
    except Exception as error:
        if not (middle := len(chunks) // 2):
            log.warning("Cannot log some predictions: %s", type(error).__name__)
            return []
    return _convert_group(database, chunks[:middle]) + _convert_group(database, chunks[middle:])


def _insert(session: Session, record: SegmentRecord) -> bool:
    """Add a segment and return True, unless its monitor or its model has just been deleted."""
    identity = ("monitor_id", "model_id", "first_time", "last_time", "keys")
    query = select(
        exists().where(MonitorRecord.id == record.monitor_id)
        & exists().where(ModelRecord.id == record.model_id),
        # A commit can succeed although its connection is lost, and is then retried.
        select(SegmentRecord.serial)
        .filter_by(**{name: getattr(record, name) for name in identity})
        .exists(),
    )
    is_wanted, is_stored = session.execute(query).one()
    if is_wanted and not is_stored:
        session.merge(record)  # merge() copies, so a failed commit can be retried.
    return bool(is_wanted)
