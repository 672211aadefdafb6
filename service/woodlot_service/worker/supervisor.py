"""A worker: claims jobs, keeps their leases, enforces their limits and publishes their results."""

import logging
import signal
import time
from contextlib import closing

from sqlalchemy.exc import SQLAlchemyError

from woodlot_service.database.blobs import sweep_blobs
from woodlot_service.database.engine import Database
from woodlot_service.database.tables import JobRecord
from woodlot_service.datasets.drafts import sweep_drafts
from woodlot_service.jobs.queue import Failure, Progress, Queue, Success
from woodlot_service.logs import configure_logging
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage import Storage
from woodlot_service.worker.child import Child, ChildDiedError, when_parent_ends
from woodlot_service.worker.pulse import Pulse

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1
"""How often a running job is checked for cancellation and against its limits."""
_PROGRESS_WRITE_SECONDS = 0.2
_BACK_OFF_SECONDS = 1


def run_worker(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, or until the `woodlot serve` that started this has gone."""
    configure_logging()
    with closing(Database(settings)) as database:
        worker = Worker(database, settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: worker.stop())
        when_parent_ends(worker.stop)
        worker.run()


class Worker:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._queue = Queue(database, settings)
        self._storage = Storage(settings)
        self._pulse = Pulse(settings)
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        while not self._stopping:
            child = Child(self._settings)
            try:
                self._keep_busy(child)
                continue
            except (ChildDiedError, SQLAlchemyError) as error:
                # A job that was in hand is retried when its lease runs out, if not before.
                log.warning("Starting afresh: %s", error)
            finally:
                child.kill()
            time.sleep(_BACK_OFF_SECONDS)

    def _keep_busy(self, child: Child) -> None:
        """Give the child jobs until it has to be killed."""
        self._sweep()
        while not (child.ready or self._stopping):
            child.receive(_CHECK_SECONDS)
            self._pulse.beat()
        if child.ready:
            log.info("Worker ready")
        while not self._stopping:
            job = self._queue.claim()
            self._pulse.beat()
            if job is None:
                child.receive(self._settings.poll_seconds)  # Sleeps, and notices a dead child.
            elif self._run_job(child, job):
                self._sweep()
            else:
                return

    def _sweep(self) -> None:
        """Delete what ended attempts wrote but did not publish."""
        sweep_blobs(self._database)
        sweep_drafts(self._database, self._storage)

    def _run_job(self, child: Child, job: JobRecord) -> bool:
        """See one attempt through. False when the child is still working on it."""
        log.info("Job %s: attempt %d started", job.id, job.attempt)
        try:
            child.start_job(job)
            result = self._follow(child, job)
        except ChildDiedError as death:
            self._queue.retry(job, str(death))
            raise
        if result is None:
            return False
        if isinstance(result, Success):
            outcome = "succeeded" if self._queue.publish(job, result) else "dropped"
        else:
            outcome = f"failed: {result.message}" if self._queue.fail(job, result) else "dropped"
        log.info("Job %s: attempt %d %s", job.id, job.attempt, outcome)
        return True

    def _follow(self, child: Child, job: JobRecord) -> Success | Failure | None:
        """Wait for the child's result. None when the attempt was ended without one."""
        started = written_at = time.monotonic()
        latest = written = Progress(0.0, "starting")
        while not self._stopping:
            message = child.receive(_CHECK_SECONDS)
            if isinstance(message, Success | Failure):
                return message
            if isinstance(message, Progress):
                latest = message
            now = time.monotonic()
            if overrun := self._overrun(child, now - started):
                self._queue.fail(job, overrun)
                log.info("Job %s: attempt %d failed: %s", job.id, job.attempt, overrun.message)
                return None
            renewal_due = now - written_at > self._settings.lease_seconds / 4
            if renewal_due or (latest != written and now - written_at > _PROGRESS_WRITE_SECONDS):
                held = self._queue.heartbeat(job, latest)
                written, written_at = latest, now
            else:
                held = self._queue.holds(job)
            if not held:
                log.info("Job %s: attempt %d dropped", job.id, job.attempt)
                return None
            self._pulse.beat()
        self._queue.hand_back(job)
        log.info("Job %s: attempt %d handed back", job.id, job.attempt)
        return None

    def _overrun(self, child: Child, elapsed: float) -> Failure | None:
        seconds, megabytes = self._settings.job_timeout, self._settings.job_memory_mb
        if elapsed > seconds:
            return Failure(
                "job_timeout",
                f"the job ran past WOODLOT_JOB_TIMEOUT ({seconds:g} seconds); "
                "ask for less work or a lower time_limit, or raise the setting",
            )
        if megabytes is not None and child.resident_bytes() > megabytes * MEGABYTE:
            return Failure(
                "out_of_memory",
                f"the job needed more than WOODLOT_JOB_MEMORY_MB ({megabytes} MB); "
                "use fewer rows, columns or trees, or raise the setting",
            )
        return None
