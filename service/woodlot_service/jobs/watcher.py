"""Lets requests wait for jobs without holding a thread or a connection.

One task polls the database for all awaited jobs together, and only while a request waits.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, NoReturn

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot_service.http.state import app_state
from woodlot_service.jobs import queue
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import UNFINISHED, JobRecord, utc_now

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
# Polling at that rate takes a tenth of a core, so the interval grows with the newest job's age.
_POLLS_PER_JOB_AGE = 50
_MAX_INTERVAL = timedelta(seconds=0.25)


class JobWatcher:
    """Only the event loop may use it. `run` must be running for waiters to see changes."""

    def __init__(self, database: Database, forget_aliases: Callable[[], None]) -> None:
        self._database, self._forget_aliases = database, forget_aliases
        self._waiters: dict[asyncio.Future[JobRecord], JobRecord] = {}
        self._has_waiters = asyncio.Event()
        self.is_closed = False
        self.last_poll_failed = False
        """Whether the last poll of the database failed."""

    async def wait(self, job: JobRecord, seconds: float) -> JobRecord:
        """Return the job when it ends, or as it is after `seconds`."""
        deadline = time.monotonic() + seconds
        while job.status in UNFINISHED and not self.is_closed:
            if (seconds := deadline - time.monotonic()) <= 0:
                break
            job = await self.next_change(job, seconds)
        # A client that learns of a promotion must get the new model in its next prediction.
        if job.details.get("promotion", {}).get("promoted"):
            self._forget_aliases()
        return job

    async def next_change(self, job: JobRecord, seconds: float) -> JobRecord:
        """Return the job when it changes, or unchanged on a timeout, database error or shutdown."""
        waiter: asyncio.Future[JobRecord] = asyncio.Future()
        self._waiters[waiter] = job
        self._has_waiters.set()
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            del self._waiters[waiter]
        return waiter.result() if waiter.done() else job

    def close(self) -> None:
        """Wake all waiters, so that they do not delay a shutdown."""
        self.is_closed = True
        self._wake_all()

    async def run(self) -> NoReturn:
        polled_at = utc_now()
        while True:
            await self._has_waiters.wait()
            await asyncio.sleep(_POLL_SECONDS)
            if not self._waiters:
                self._has_waiters.clear()
                continue
            if abs(utc_now() - polled_at) < self._interval():
                continue
            polled_at = utc_now()
            try:
                await self._wake_changed()
                self.last_poll_failed = False
            except SQLAlchemyError as error:
                log.warning("Cannot check on awaited jobs: %s", error)
                self.last_poll_failed = True
                self._wake_all()
                await asyncio.sleep(1)

    def _interval(self) -> timedelta:
        age = utc_now() - max(job.created_at for job in self._waiters.values())
        return min(age / _POLLS_PER_JOB_AGE, _MAX_INTERVAL)

    async def _wake_changed(self) -> None:
        # A waiter that is added during the queries may already have a newer state than they return.
        waiters = dict(self._waiters)
        awaited = {job.id for job in waiters.values()}
        states = await run_in_threadpool(queue.find_states, self._database, awaited)
        outdated = {
            waiter: job.id
            for waiter, job in waiters.items()
            if states.get(job.id) != queue.JobState.of(job)
        }
        if outdated:
            records = await run_in_threadpool(queue.find_jobs, self._database, {*outdated.values()})
            jobs = {job.id: job for job in records}
            for waiter, job_id in outdated.items():
                if job_id in jobs and not waiter.done():
                    waiter.set_result(jobs[job_id])

    def _wake_all(self) -> None:
        for waiter, job in self._waiters.items():
            if not waiter.done():
                waiter.set_result(job)


CurrentWatcher = Annotated[JobWatcher, app_state("watcher")]
