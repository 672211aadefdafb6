"""Lets requests wait for jobs without holding a thread or a connection.

One task asks the database about all the awaited jobs at once, and only while somebody waits.
"""

import asyncio
import logging
from datetime import timedelta
from typing import NoReturn

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot_service.database.engine import Database
from woodlot_service.database.tables import UNFINISHED, JobRecord, utc_now
from woodlot_service.jobs import store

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

    async def wait(self, job: JobRecord, seconds: float) -> JobRecord:
        """The job as it is when it ends or when the time is up."""
        if seconds == 0 or job.status not in UNFINISHED or self.is_closed:
            return job
        waiter: asyncio.Future[JobRecord] = asyncio.Future()
        self._waiters[waiter] = job
        self._wanted.set()
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            del self._waiters[waiter]
        if waiter.done() and not waiter.cancelled():
            return waiter.result()
        return await run_in_threadpool(store.get_job, self._database, job.id)

    def close(self) -> None:
        """Answer everybody now, so that waiting requests do not hold up a shutdown."""
        self.is_closed = True
        for waiter in self._waiters:
            waiter.cancel()

    async def run(self) -> NoReturn:
        asked_at = utc_now()
        while True:
            await self._wanted.wait()
            await asyncio.sleep(_POLL_SECONDS)
            if not self._waiters:
                self._wanted.clear()
                continue
            age = utc_now() - max(job.created_at for job in self._waiters.values())
            if abs(utc_now() - asked_at) < min(age / _LOOKS_PER_AGE, _LONGEST_PAUSE):
                continue
            asked_at = utc_now()
            try:
                await self._answer_ended()
            except SQLAlchemyError as error:
                log.warning("Cannot check on awaited jobs: %s", error)
                await asyncio.sleep(1)

    async def _answer_ended(self) -> None:
        awaited = {job.id for job in self._waiters.values()}
        jobs = await run_in_threadpool(store.find_ended, self._database, awaited)
        ended = {job.id: job for job in jobs}
        for waiter, job in self._waiters.items():
            if job.id in ended and not waiter.done():
                waiter.set_result(ended[job.id])
