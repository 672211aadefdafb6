"""Request processes: children of the API that do heavy work within memory and time limits.

In the API's own process that work would hold the GIL and stall every other request. Also, a small
file can unpack to gigabytes or crash its parser, and then only one child is lost.
"""

import asyncio
import atexit
import contextlib
import importlib
import math
import signal
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from woodlot.base.errors import InputError
from woodlot.runtime.memory import release_unused_memory
from woodlot_service.backend import Backend
from woodlot_service.children import Child, ChildDiedError, Ready
from woodlot_service.errors import ServiceError
from woodlot_service.settings import MEGABYTE, Settings

Result = TypeVar("Result")

_CHECK_SECONDS, _CHECKS_PER_WAIT = 0.02, 10
_IDLE_SECONDS = 60
_MAX_IDLE_BYTES = 400 * MEGABYTE
_LOADED_BYTES_PER_SECOND = 100 * MEGABYTE
_NICENESS = 10
_SIZE_ADVICE = "send fewer rows or columns, or save the table as CSV"


class CpuLimitError(Exception):
    """Medium work has used up its processor time, and should be restarted as large work."""


@dataclass(frozen=True)
class _Finished:
    """From the child: the work's result, or the exception that it raised."""

    result: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class _MoreMemory:
    """From the child: raise the current work's memory limit by this much."""

    n_bytes: int


@dataclass(frozen=True)
class _Cached:
    """From the child: it is loading this much, and will keep it between requests."""

    n_bytes: int


class RequestProcesses:
    """The pool. Only the event loop may use it, and the caller limits how much runs at once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle = asyncio.LifoQueue[Child]()
        self._all: set[Child] = set()
        self._cached_bytes: dict[Child, int] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._n_running = {"quick": 0, "long": 0}
        self._threads = anyio.CapacityLimiter(math.inf)
        self._used_at = 0.0
        self._is_closed = False

    async def run(
        self,
        work: Callable[..., Result],
        arguments: tuple[Any, ...],
        *,
        check: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint,
        cpu_seconds: float = math.inf,
    ) -> Result:
        """Return `work(backend, *arguments)`, run in a child.

        `check` is awaited several times a second, and can raise to kill the work.
        """
        kind = "long" if cpu_seconds == math.inf else "quick"
        self._n_running[kind] += 1
        child = finished = None
        try:
            child = await self._acquire()
            call = _Call(child, self._settings, cpu_seconds)
            await self._on_thread(child.send, (work, arguments))
            while (finished := await self._on_thread(call.wait)) is None:
                await check()
            if call.cached_bytes is not None:
                self._cached_bytes[child] = call.cached_bytes
        except ChildDiedError as error:
            raise _error_for(error) from error
        finally:
            self._n_running[kind] -= 1
            if child is not None:
                self._release(child, is_reusable=finished is not None)
        if finished.error is not None:
            raise finished.error
        result: Result = finished.result
        return result

    def start_missing(self) -> None:
        """Start children until there is one for each running call, and at least one for quick work.

        A child takes seconds to import its libraries, so quick work must not wait for a new one.
        """
        while len(self._all) < self._n_wanted and not self._is_closed:
            child = Child(f"{__name__}:serve", self._settings, niceness=_NICENESS)
            self._all.add(child)
            # Exit handlers run in reverse order, and this one must kill the children before
            # multiprocessing's handler waits for them.
            atexit.unregister(self.close)
            atexit.register(self.close)
            task = asyncio.create_task(self._add_when_ready(child))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def retire_idle(self) -> None:
        """A background loop that kills surplus or memory-heavy children once the pool is idle."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 4)
            if time.monotonic() - self._used_at < _IDLE_SECONDS:
                continue
            for child in [self._idle.get_nowait() for _ in range(self._idle.qsize())]:
                has_large_cache = self._cached_bytes.get(child, 0) > _MAX_IDLE_BYTES
                if has_large_cache or len(self._all) > self._n_wanted:
                    self._kill(child)
                    self.start_missing()
                else:
                    self._idle.put_nowait(child)

    def close(self) -> None:
        self._is_closed = True
        while self._all:
            self._all.pop().kill()

    @property
    def _n_wanted(self) -> int:
        return self._n_running["long"] + max(1, self._n_running["quick"])

    async def _add_when_ready(self, child: Child) -> None:
        with contextlib.suppress(ChildDiedError):  # `_acquire` reports a child that died here.
            while not child.ready:
                await self._on_thread(child.receive, _CHECK_SECONDS * _CHECKS_PER_WAIT)
        self._idle.put_nowait(child)

    async def _acquire(self) -> Child:
        while True:
            self.start_missing()
            child = await self._idle.get()
            if child.is_alive:
                return child
            self._kill(child)
            if not child.ready:
                raise ChildDiedError(None)

    def _release(self, child: Child, *, is_reusable: bool) -> None:
        self._used_at = time.monotonic()
        with contextlib.suppress(ChildDiedError):
            max_bytes = _MAX_IDLE_BYTES + self._cached_bytes.get(child, 0)
            if is_reusable and child.private_bytes() <= max_bytes:
                self._idle.put_nowait(child)
                return
        self._kill(child)
        self.start_missing()

    def _kill(self, child: Child) -> None:
        """Kill a child on a thread, because a process takes a while to free its memory."""
        self._all.discard(child)
        self._cached_bytes.pop(child, None)
        asyncio.get_running_loop().run_in_executor(None, child.kill)

    async def _on_thread(self, action: Callable[..., Result], *arguments: Any) -> Result:
        return await anyio.to_thread.run_sync(action, *arguments, limiter=self._threads)


class _Call:
    """Watches one call in a child, and enforces its memory and time limits."""

    def __init__(self, child: Child, settings: Settings, cpu_seconds: float) -> None:
        self._child, self._settings = child, settings
        self._max_bytes = child.private_bytes() + settings.request_memory_mb * MEGABYTE
        self._max_cpu_seconds = child.cpu_seconds() + cpu_seconds
        self._deadline = time.monotonic() + settings.request_timeout
        self.cached_bytes: int | None = None
        """The size of the child's cache, if this call changed it."""

    def wait(self) -> _Finished | None:
        """Wait briefly for the call to finish. Returns None if it is still running."""
        child, settings = self._child, self._settings
        for _ in range(_CHECKS_PER_WAIT):
            message = child.receive(_CHECK_SECONDS)
            if isinstance(message, _Finished):
                return message
            if isinstance(message, _MoreMemory):
                self._max_bytes += message.n_bytes
            if isinstance(message, _Cached):
                self.cached_bytes = message.n_bytes
                self._max_cpu_seconds += message.n_bytes / _LOADED_BYTES_PER_SECOND
            if child.private_bytes() > self._max_bytes:
                limit = settings.describe_limit("request_memory_mb", "MB")
                raise _too_large(f"more memory than {limit}")
        if time.monotonic() > self._deadline:
            limit = settings.describe_limit("request_timeout", "seconds")
            raise _too_large(f"longer than {limit}")
        if child.cpu_seconds() > self._max_cpu_seconds:
            raise CpuLimitError
        return None


def _too_large(amount: str) -> InputError:
    return InputError("too_large", f"the request takes {amount}; {_SIZE_ADVICE}")


def _error_for(error: ChildDiedError) -> Exception:
    if error.exit_code in (None, -signal.SIGKILL):
        message = (
            "the process that worked on the request was ended, perhaps because the system ran out "
            "of memory; nothing was changed, so try again"
        )
        return ServiceError(503, "request_lost", message)
    message = "the file crashed its parser: it is damaged, or claims a table too large to hold"
    return InputError("unreadable_file", f"{message}; {_SIZE_ADVICE}")


class _ChildBackend(Backend):
    """The backend inside a request process, which reports its memory needs to the API."""

    def __init__(self, settings: Settings, pipe: Connection) -> None:
        super().__init__(settings)
        self._pipe = pipe

    def allow_memory(self, n_bytes: int) -> None:
        self._pipe.send(_MoreMemory(n_bytes))

    def allow_cached(self, n_bytes: int) -> None:
        self._pipe.send(_Cached(n_bytes))


def serve(settings: Settings, pipe: Connection) -> None:
    """The main loop of a request process."""
    for name in (
        "datasets.routes",
        "predictions.routes",
        "monitors.report_routes",
        "jobs.kinds.train",
    ):  # Preload the modules that define the work, so that no request waits for an import.
        importlib.import_module(f"woodlot_service.{name}")
    backend = _ChildBackend(settings, pipe)
    with contextlib.suppress(EOFError, ConnectionError):  # The API has exited.
        pipe.send(Ready())
        while True:
            finished = _run(backend, *pipe.recv())
            release_unused_memory()
            pipe.send(finished)


def _run(backend: Backend, work: Callable[..., Any], arguments: tuple[Any, ...]) -> _Finished:
    try:
        return _Finished(work(backend, *arguments))
    except MemoryError:
        return _Finished(error=_too_large("more memory than there is"))
    except Exception as error:
        error.add_note(traceback.format_exc())  # Tracebacks are not pickled.
        return _Finished(error=error.with_traceback(None))
