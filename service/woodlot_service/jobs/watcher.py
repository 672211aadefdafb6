"""Lets requests wait for jobs without holding a thread or a connection.

One task asks the database about all the awaited jobs at once, and only while somebody waits.
"""

import asyncio
import logging
import time
from datetime import timedelta
from typing import Annotated, NoReturn

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot_service.http.state import app_state
from woodlot_service.jobs import store
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import UNFINISHED, JobRecord, utc_now

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
# That pace takes a tenth of a core, so the pause grows with the youngest awaited job's age.
_LOOKS_PER_AGE = 50
_LONGEST_PAUSE = timedelta(seconds=0.25)


class JobWatcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[asyncio.Future[JobRecord], JobRecord] = {}
        self._wanted = asyncio.Event()
        self.is_closed = False
        self.is_cut_off = False
        """Whether the database failed at the last look."""

    async def wait(self, job: JobRecord, seconds: float) -> JobRecord:
        """The job as it is when it ends or when the time is up."""
        deadline = time.monotonic() + seconds
        while job.status in UNFINISHED and not self.is_closed:
            if (seconds := deadline - time.monotonic()) <= 0:
                break
            job = await self.next_change(job, seconds)
        return job

    async def next_change(self, job: JobRecord, seconds: float) -> JobRecord:
        """The job unchanged if the time is up, the database fails, or the watcher closes."""
        waiter: asyncio.Future[JobRecord] = asyncio.Future()
        self._waiters[waiter] = job
        self._wanted.set()
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            del self._waiters[waiter]
        return waiter.result() if waiter.done() else job

    def close(self) -> None:
        """Answer everybody now, so that waiting requests do not hold up a shutdown."""
        self.is_closed = True
        self._answer_unchanged()

    async def run(self) -> NoReturn:
        asked_at = utc_now()
        while True:
            await self._wanted.wait()
            await asyncio.sleep(_POLL_SECONDS)
            if not self._waiters:
                self._wanted.clear()
                continue
            if abs(utc_now() - asked_at) < self._pause():
                continue
            asked_at = utc_now()
            try:
                await self._answer_changed()
                self.is_cut_off = False
            except SQLAlchemyError as error:
                log.warning("Cannot check on awaited jobs: %s", error)
                self.is_cut_off = True
                self._answer_unchanged()
                await asyncio.sleep(1)

    def _pause(self) -> timedelta:
        age = utc_now() - max(job.created_at for job in self._waiters.values())
        return min(age / _LOOKS_PER_AGE, _LONGEST_PAUSE)

    async def _answer_changed(self) -> None:
        # Whoever starts to wait during the queries may already have newer news.
        waiters = dict(self._waiters)
        awaited = {job.id for job in waiters.values()}
        states = await run_in_threadpool(store.find_states, self._database, awaited)
        behind = {
            waiter: job.id
            for waiter, job in waiters.items()
            if states.get(job.id) != store.State.of(job)
        }
        if behind:
            found = await run_in_threadpool(store.find_jobs, self._database, {*behind.values()})
            jobs = {job.id: job for job in found}
            for waiter, job_id in behind.items():
                if job_id in jobs and not waiter.done():
                    waiter.set_result(jobs[job_id])

    def _answer_unchanged(self) -> None:
        for waiter, job in self._waiters.items():
            if not waiter.done():
                waiter.set_result(job)


CurrentWatcher = Annotated[JobWatcher, app_state("watcher")]
