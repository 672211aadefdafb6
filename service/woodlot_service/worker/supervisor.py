"""A worker: claims jobs, keeps their leases, enforces their limits and publishes their results."""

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
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.blobs import discard_blobs, sweep_blobs
from woodlot_service.storage.database import Database
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.pending import sweep_pending
from woodlot_service.storage.tables import JobRecord
from woodlot_service.worker.liveness import LivenessFile
from woodlot_service.worker.memory import MemoryShare

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1
"""How often a running job is checked for cancellation and against its limits."""
_POLL_SECONDS = 0.02
_QUIET_AFTER_SECONDS, _QUIET_POLL_SECONDS = 10, 0.1  # Looking at full pace takes 5% of a core.
_BACK_OFF_SECONDS = 1
_NICENESS = 10


def run_worker(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT, or until the `woodlot serve` that started this has gone."""
    configure_logging(settings)
    with closing(Database(settings)) as database:
        memory = MemoryShare(settings)
        worker = Worker(database, settings, memory)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: worker.stop())
        when_parent_ends(worker.stop)
        with memory.taken():
            worker.run()


class Worker:
    def __init__(self, database: Database, settings: Settings, memory: MemoryShare) -> None:
        self._database = database
        self._memory = memory
        self._settings = settings
        self._queue = Queue(database, settings)
        self._storage = FileStorage(settings)
        self._pulse = LivenessFile(settings)
        self._stopping = False
        self._next_sweep = 0.0
        self._takes_over_from = 0.0

    def stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        while not self._stopping:
            child = Child(
                "woodlot_service.worker.runner:run_jobs", self._settings, niceness=_NICENESS
            )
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
        """Give the child jobs for as long as it lives."""
        while not (child.ready or self._stopping):
            self._sweep_if_due()
            child.receive(_CHECK_SECONDS)
            self._pulse.beat()
        if child.ready:
            log.info("Worker ready, with process %d", child.pid)
        busy_at = time.monotonic()
        while not (child.killed or self._stopping):
            self._sweep_if_due()
            try:
                job = self._claim()
            except (OperationalError, OSError) as error:
                log.warning("Cannot take a job: %s", getattr(error, "orig", error))
                # Other workers could not renew their leases either, so they get time to do so.
                self._takes_over_from = time.monotonic() + self._settings.lease_seconds
                child.receive(_BACK_OFF_SECONDS)
                continue
            self._pulse.beat()
            if job is None:
                is_quiet = time.monotonic() - busy_at > _QUIET_AFTER_SECONDS
                pause = _QUIET_POLL_SECONDS if is_quiet else _POLL_SECONDS
                child.receive(pause)  # Sleeps, and notices a dead child.
            else:
                copy_context().run(self._attempt, child, job)
                busy_at = time.monotonic()

    def _claim(self) -> JobRecord | None:
        if not self._queue.has_work():
            return None
        self._check_stores()
        return self._queue.claim(takes_over=time.monotonic() >= self._takes_over_from)

    def _check_stores(self) -> None:
        """Jobs wait in the queue for as long as their results could not be stored."""
        self._database.check(writes=True)
        self._storage.check(writes=True)

    def _attempt(self, child: Child, job: JobRecord) -> None:
        log_context.set({"job_id": job.id})
        log.info("Job %s: attempt %d started", job.id, job.attempt)
        outcome = self._follow(child, job)
        self._conclude(job, None if self._is_due_to_outage(job, outcome) else outcome)
        self._next_sweep = 0.0

    def _is_due_to_outage(self, job: JobRecord, outcome: AttemptResult | None) -> bool:
        if not isinstance(outcome, Failure | LostAttempt):
            return False
        try:
            # If the disk has room without the job's own writes, the job was too large for it.
            discard_blobs(self._database, job)
            self._check_stores()
        except (OperationalError, OSError):
            return True
        return False

    def _sweep_if_due(self) -> None:
        """Delete what ended attempts and killed processes wrote but did not publish."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + self._settings.lease_seconds
        try:
            sweep_pending(self._database, self._storage)
            sweep_blobs(self._database)
        except OperationalError as error:
            log.warning("Cannot sweep up: %s", error.orig)

    def _follow(self, child: Child, job: JobRecord) -> AttemptResult | None:
        """Run an attempt until its work has stopped. None when it was cut short blamelessly."""
        settings = self._memory.settings_now()
        attempt = Attempt(job, self._queue, settings)
        outcome: AttemptResult | None = None
        try:
            child.send((job, settings))
            while not self._stopping:
                message = child.receive(_CHECK_SECONDS)
                if isinstance(message, AttemptResult):
                    return message
                if isinstance(message, JobProgress):
                    attempt.progress = message
                if (outcome := attempt.overrun(child)) or not attempt.is_still_held():
                    break
                if not attempt.is_cut_off:
                    self._pulse.beat()
        except ChildDiedError as death:
            outcome = LostAttempt(f"{death}, perhaps because the system ran out of memory")
        child.kill()  # Before any write, which may have to wait.
        return outcome

    def _conclude(self, job: JobRecord, outcome: AttemptResult | None) -> None:
        """Record an attempt's end. A result is kept for as long as the database refuses it."""
        while True:
            try:
                log.info("Job %s: attempt %d %s", job.id, job.attempt, self._record(job, outcome))
                return
            except OperationalError as error:
                log.warning("Job %s: cannot record its end: %s", job.id, error.orig)
                if self._stopping:
                    return
                time.sleep(_BACK_OFF_SECONDS)

    def _record(self, job: JobRecord, outcome: AttemptResult | None) -> str:
        match outcome:
            case Success():
                held, verdict = self._queue.publish(job, outcome), "succeeded"
            case Failure():
                held, verdict = self._queue.fail(job, outcome), f"failed: {outcome.message}"
            case LostAttempt():
                held, verdict = self._queue.retry(job, outcome.cause), f"lost: {outcome.cause}"
            case Postponement():
                held, verdict = self._queue.postpone(job, outcome.stage), outcome.stage
            case None:
                held, verdict = self._queue.hand_back(job), "handed back"
        return verdict if held else "dropped"


log = logging.getLogger(__name__)

_PROGRESS_WRITE_SECONDS = 0.2


class Attempt:
    def __init__(self, job: JobRecord, queue: Queue, settings: Settings) -> None:
        self._job = job
        self._queue = queue
        self._settings = settings
        self._started = self._written_at = time.monotonic()
        self.progress = self._written = JobProgress(0.0, "starting")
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


log = logging.getLogger(__name__)

_RESTART_SECONDS = 0.5
_GRACE_SECONDS = 8


@contextmanager
def running_workers(settings: Settings, count: int) -> Iterator[None]:
    workers = [_start(settings) for _ in range(count)]
    stopping = threading.Event()

    def restart_the_dead() -> None:
        while not stopping.wait(_RESTART_SECONDS):
            for slot, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning("Worker %s ended with exit code %s", worker.pid, worker.exitcode)
                    workers[slot] = _start(settings)

    keeper = threading.Thread(target=restart_the_dead, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(_GRACE_SECONDS)
            worker.kill()


def _start(settings: Settings) -> BaseProcess:
    worker = SPAWN.Process(target=run_worker, args=(settings,))
    worker.start()
    return worker
