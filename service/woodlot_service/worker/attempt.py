"""Watches one attempt at a job: keeps its lease, records its progress and enforces its limits."""

import logging
import time

from sqlalchemy.exc import OperationalError

from woodlot_service.children import Child
from woodlot_service.database.tables import JobRecord
from woodlot_service.jobs.queue import Failure, Progress, Queue
from woodlot_service.settings import MEGABYTE, Settings

log = logging.getLogger(__name__)

_PROGRESS_WRITE_SECONDS = 0.2


class Attempt:
    def __init__(self, job: JobRecord, queue: Queue, settings: Settings) -> None:
        self._job = job
        self._queue = queue
        self._settings = settings
        self._started = self._written_at = time.monotonic()
        self.progress = self._written = Progress(0.0, "starting")
        self.is_cut_off = False
        """Whether the last heartbeat failed."""

    def is_still_held(self) -> bool:
        """The work goes on while the database fails: the fence keeps a late result out."""
        silence = time.monotonic() - self._written_at
        has_news = self.progress != self._written and silence > _PROGRESS_WRITE_SECONDS
        try:
            if not self._queue.holds(self._job):  # A read, which waits for no writer.
                return False
            if has_news or silence > self._settings.lease_seconds / 4:
                self._written, self._written_at = self.progress, time.monotonic()
                self._queue.heartbeat(self._job, self.progress)
                self.is_cut_off = False
        except OperationalError as error:
            if not self.is_cut_off:
                log.warning("Job %s: cannot renew the lease: %s", self._job.id, error.orig)
            self.is_cut_off = True
        return True

    def overrun(self, child: Child) -> Failure | None:
        seconds, megabytes = self._settings.job_timeout, self._settings.job_memory_mb
        if time.monotonic() - self._started > seconds:
            return Failure(
                "job_timeout",
                f"the job ran past WOODLOT_JOB_TIMEOUT ({seconds:g} seconds); "
                "ask for less work or a lower time_limit, or raise the setting",
            )
        if child.resident_bytes() > megabytes * MEGABYTE:
            return Failure(
                "out_of_memory",
                f"the job needed more than WOODLOT_JOB_MEMORY_MB ({megabytes} MB); "
                "use fewer rows, columns or trees, or raise the setting",
            )
        return None
