"""The worker: claims jobs, renews their leases, enforces their limits and records their results.

A job runs in the worker's child process, which stays warm between jobs. To cancel a job or enforce
a limit, the worker kills the child and starts another.
"""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from multiprocessing.process import BaseProcess

from sqlalchemy.exc import OperationalError, SQLAlchemyError

from woodlot_service.children import SPAWN, Child, ChildDiedError, when_parent_ends
from woodlot_service.jobs.queue import (
    AttemptResult,
    Failure,
    JobProgress,
    LostAttempt,
    Postponement,
    Queue,
    Success,
)
from woodlot_service.logs import configure_logging, log_context
from woodlot_service.monitors.upkeep import tidying_logs
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.blobs import discard_blobs, sweep_blobs
from woodlot_service.storage.database import Database
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.pending import sweep_pending
from woodlot_service.storage.tables import JobRecord
from woodlot_service.worker.liveness import LivenessFile
from woodlot_service.worker.memory import SharedMemoryLimit

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1
"""How often a running job is checked for cancellation and against its limits."""
_POLL_SECONDS = 0.02
# Polling at the full rate takes 5% of a core, so an idle worker slows down.
_IDLE_AFTER_SECONDS, _IDLE_POLL_SECONDS = 10, 0.1
_BACK_OFF_SECONDS = 1
_NICENESS = 10
_PROGRESS_WRITE_SECONDS = 0.2
_RESTART_SECONDS = 0.5
_GRACE_SECONDS = 8


@contextmanager
def running_workers(settings: Settings, count: int) -> Iterator[None]:
    """Run worker processes for `woodlot serve` until the block ends, restarting any that die."""
    workers = [_start_worker(settings) for _ in range(count)]
    stopping = threading.Event()

    def restart_dead_workers() -> None:
        while not stopping.wait(_RESTART_SECONDS):
            for slot, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning("Worker %s ended with exit code %s", worker.pid, worker.exitcode)
                    workers[slot] = _start_worker(settings)

    monitor = threading.Thread(target=restart_dead_workers, daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stopping.set()
        monitor.join()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(_GRACE_SECONDS)
            worker.kill()


def _start_worker(settings: Settings) -> BaseProcess:
    worker = SPAWN.Process(target=run_worker, args=(settings,))
    worker.start()
    return worker


def run_worker(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, or until the parent `woodlot serve` process ends."""
    configure_logging(settings)
    with closing(Database(settings)) as database:
        memory = SharedMemoryLimit(settings)
        worker = Worker(database, settings, memory)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: worker.stop())
        when_parent_ends(worker.stop)
        with memory.registered(), tidying_logs(database, settings.lease_seconds):
            worker.run()


class Worker:
    """Runs one job at a time."""

    def __init__(self, database: Database, settings: Settings, memory: SharedMemoryLimit) -> None:
        self._database = database
        self._memory = memory
        self._settings = settings
        self._queue = Queue(database, settings)
        self._storage = FileStorage(settings)
        self._liveness = LivenessFile(settings)
        self._stopping = False
        self._next_sweep = 0.0
        self._reclaim_after = 0.0

    def stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        """Start a child and feed it jobs, replacing it whenever it ends, until `stop` is called."""
        while not self._stopping:
            child = Child(
                "woodlot_service.worker.runner:run_jobs", self._settings, niceness=_NICENESS
            )
            try:
                self._feed_jobs(child)
                continue
            except (ChildDiedError, SQLAlchemyError) as error:
                # A job that was running is retried when its lease expires, at the latest.
                log.warning("Restarting the job process: %s", error)
            finally:
                child.kill()
            time.sleep(_BACK_OFF_SECONDS)

    def _feed_jobs(self, child: Child) -> None:
        """Wait for the child to load, and then give it jobs for as long as it lives."""
        while not (child.ready or self._stopping):
            self._sweep_if_due()
            child.receive(_CHECK_SECONDS)
            self._liveness.touch()
        if child.ready:
            log.info("Worker ready, with process %d", child.pid)
        busy_at = time.monotonic()
        while not (child.killed or self._stopping):
            self._sweep_if_due()
            try:
                job = self._claim()
            except (OperationalError, OSError) as error:
                log.warning("Cannot take a job: %s", getattr(error, "orig", error))
                # Other workers could not renew their leases either. Give them time to do so before
                # reclaiming their jobs.
                self._reclaim_after = time.monotonic() + self._settings.lease_seconds
                child.receive(_BACK_OFF_SECONDS)
                continue
            self._liveness.touch()
            if job is None:
                is_idle = time.monotonic() - busy_at > _IDLE_AFTER_SECONDS
                pause = _IDLE_POLL_SECONDS if is_idle else _POLL_SECONDS
                child.receive(pause)  # This sleeps, but raises if the child dies.
            else:
                copy_context().run(self._run_attempt, child, job)
                busy_at = time.monotonic()

    def _claim(self) -> JobRecord | None:
        if not self._queue.has_work():
            return None
        self._check_stores()
        return self._queue.claim(takes_over=time.monotonic() >= self._reclaim_after)

    def _check_stores(self) -> None:
        """Raise unless both stores accept writes. Jobs stay queued until they do."""
        self._database.check(writes=True)
        self._storage.check(writes=True)

    def _run_attempt(self, child: Child, job: JobRecord) -> None:
        log_context.set({"job_id": job.id} | ({"model_id": job.model_id} if job.model_id else {}))
        log.info("Job %s: attempt %d started", job.id, job.attempt)
        result = self._supervise(child, job)
        self._finish(job, None if self._is_due_to_outage(job, result) else result)
        self._next_sweep = 0.0

    def _is_due_to_outage(self, job: JobRecord, result: AttemptResult | None) -> bool:
        """Whether the attempt failed because a store is down, which is not the job's fault."""
        if not isinstance(result, Failure | LostAttempt):
            return False
        try:
            # If the disk has space without the job's own blobs, the job was too large for it.
            discard_blobs(self._database, job)
            self._check_stores()
        except (OperationalError, OSError):
            return True
        return False

    def _sweep_if_due(self) -> None:
        """Delete what finished attempts and killed processes wrote but did not publish."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + self._settings.lease_seconds
        try:
            sweep_pending(self._database, self._storage)
            sweep_blobs(self._database)
        except OperationalError as error:
            log.warning("Cannot sweep unpublished data: %s", error.orig)

    def _supervise(self, child: Child, job: JobRecord) -> AttemptResult | None:
        """Run an attempt until its work has stopped.

        Returns None if it was interrupted by a shutdown, a cancellation or a lost lease.
        """
        settings = self._memory.current_settings()
        attempt = _Attempt(job, self._queue, settings)
        result: AttemptResult | None = None
        try:
            child.send((job, settings))
            while not self._stopping:
                message = child.receive(_CHECK_SECONDS)
                if isinstance(message, AttemptResult):
                    return message
                if isinstance(message, JobProgress):
                    attempt.progress = message
                if (result := attempt.exceeded_limit(child)) or not attempt.is_still_held():
                    break
                if not attempt.heartbeat_failed:
                    self._liveness.touch()
        except ChildDiedError as error:
            result = LostAttempt(f"{error}, perhaps because the system ran out of memory")
        child.kill()  # Kill first, because the database write that follows may have to wait.
        return result

    def _finish(self, job: JobRecord, result: AttemptResult | None) -> None:
        """Record how an attempt ended, retrying for as long as the database is unavailable."""
        while True:
            try:
                log.info("Job %s: attempt %d %s", job.id, job.attempt, self._record(job, result))
                return
            except OperationalError as error:
                log.warning("Job %s: cannot record its end: %s", job.id, error.orig)
                if self._stopping:
                    return
                time.sleep(_BACK_OFF_SECONDS)

    def _record(self, job: JobRecord, result: AttemptResult | None) -> str:
        """Write the attempt's result to the queue, and return a summary for the log."""
        match result:
            case Success():
                held, summary = self._queue.publish(job, result), "succeeded"
            case Failure():
                held, summary = self._queue.fail(job, result), f"failed: {result.message}"
            case LostAttempt():
                held, summary = self._queue.retry(job, result.cause), f"lost: {result.cause}"
            case Postponement():
                held, summary = self._queue.postpone(job, result.stage), result.stage
            case None:
                held, summary = self._queue.hand_back(job), "handed back"
        return summary if held else "dropped"


class _Attempt:
    """Tracks one attempt at a job: its lease, its progress, and its time and memory limits."""

    def __init__(self, job: JobRecord, queue: Queue, settings: Settings) -> None:
        self._job = job
        self._queue = queue
        self._settings = settings
        self._started = self._written_at = time.monotonic()
        self.progress = self._written = JobProgress(0.0, "starting")
        self.heartbeat_failed = False

    def is_still_held(self) -> bool:
        """Send a heartbeat if one is due, and return whether this attempt still holds the job.

        The job keeps running while the database is down. If its lease is lost meanwhile, the
        fencing token rejects its result.
        """
        elapsed = time.monotonic() - self._written_at
        has_progress = self.progress != self._written and elapsed > _PROGRESS_WRITE_SECONDS
        try:
            if not self._queue.holds(self._job):  # This is a read, so it waits for no writer.
                return False
            if has_progress or elapsed > self._settings.lease_seconds / 4:
                self._written, self._written_at = self.progress, time.monotonic()
                self._queue.heartbeat(self._job, self.progress)
                self.heartbeat_failed = False
        except OperationalError as error:
            if not self.heartbeat_failed:
                log.warning("Job %s: cannot renew the lease: %s", self._job.id, error.orig)
            self.heartbeat_failed = True
        return True

    def exceeded_limit(self, child: Child) -> Failure | None:
        settings = self._settings
        if time.monotonic() - self._started > settings.job_timeout:
            return Failure(
                "job_timeout",
                f"the job ran past {settings.describe_limit('job_timeout', 'seconds')}; "
                "ask for less work or a lower time_limit, or raise the setting",
            )
        if child.resident_bytes() > settings.job_memory_mb * MEGABYTE:
            return Failure(
                "out_of_memory",
                f"the job needed more than {settings.describe_limit('job_memory_mb', 'MB')}; "
                "use fewer rows, columns or trees, or raise the setting",
            )
        return None
