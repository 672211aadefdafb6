"""Runs jobs inside the worker's child process, which stays warm between them.

The child never changes a job's row. It sends progress and a result to the worker through a pipe.
"""

import contextlib
import logging
import threading
import time
from multiprocessing.connection import Connection

from sqlalchemy.exc import IntegrityError, OperationalError

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.runtime.hosts import HostLostError, HostsUnavailableError
from woodlot.runtime.memory import release_unused_memory
from woodlot.training import warm_up
from woodlot_service.backend import Backend
from woodlot_service.children import Ready
from woodlot_service.errors import ServiceError
from woodlot_service.job_kinds import load_job_kinds
from woodlot_service.jobs.queue import (
    AttemptResult,
    Failure,
    JobProgress,
    LostAttempt,
    Postponement,
    Success,
)
from woodlot_service.logs import log_context
from woodlot_service.settings import Settings
from woodlot_service.storage.disk import DISK_FULL, is_disk_full
from woodlot_service.storage.tables import JobRecord

log = logging.getLogger(__name__)

_KINDS = load_job_kinds()
_PROGRESS_SECONDS = 0.05
_SLOW_START_SECONDS = 2


def run_jobs(settings: Settings, pipe: Connection) -> None:
    """The child's main loop."""
    backend = Backend(settings)
    _load_kernels()
    with contextlib.suppress(EOFError, ConnectionError):  # The worker has exited.
        pipe.send(Ready())
        while True:
            # Settings come with each job, as its memory limit depends on the number of workers.
            job, backend.settings = pipe.recv()
            log_context.set(
                {"job_id": job.id} | ({"model_id": job.model_id} if job.model_id else {})
            )
            context = FitContext(n_threads=backend.n_threads, on_progress=_ProgressSender(pipe))
            pipe.send(_run(backend, job, context))
            release_unused_memory()


def _load_kernels() -> None:
    started = time.monotonic()

    def on_step(step: str) -> None:
        if time.monotonic() - started > _SLOW_START_SECONDS:
            log.info("Loading kernels (a first start compiles them): %s", step)

    log.info("Loading kernels; jobs stay queued until that is done")
    warm_up(on_step)


def _run(backend: Backend, job: JobRecord, context: FitContext) -> AttemptResult:
    """Run one job, and translate any exception into the attempt's result."""
    try:
        success: Success = _KINDS[job.kind].run(backend, job, context)
        return success
    except (InputError, ServiceError) as error:
        return Failure(error.code, error.message)
    except MemoryError:
        return Failure("out_of_memory", "the job ran out of memory; use fewer rows or trees")
    except HostsUnavailableError as error:
        return Postponement(f"waiting: {error}")
    except HostLostError as error:
        return LostAttempt(str(error))
    except (OSError, OperationalError, IntegrityError) as error:
        if is_disk_full(error):
            return Failure(DISK_FULL.code, DISK_FULL.message)
        # Either the storage or database failed, or the attempt ended and its writes were removed.
        log.warning("Job %s cannot read or write: %s", job.id, error)
        return LostAttempt("the storage or the database failed; the worker's log says more")
    except Exception as error:
        log.exception("Job %s raised an error", job.id)
        name = type(error).__name__
        return Failure("internal_error", f"the job raised {name}; the worker's log has the details")


class _ProgressSender:
    """Sends progress to the worker at a limited rate, but sends each new stage at once."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self._sent = JobProgress(0.0, "")
        self._next_time = 0.0

    def __call__(self, done: float, stage: str) -> None:
        with self._lock:
            now = time.monotonic()
            if now >= self._next_time or stage != self._sent.stage:
                self._sent = JobProgress(min(max(float(done), self._sent.done), 1.0), stage)
                self._next_time = now + _PROGRESS_SECONDS
                self._pipe.send(self._sent)
