"""Child processes that do the heavy part of requests, within limits on memory and time.

In the API's own process such work would hold the GIL, and so stall every other request. Also, a
small file can unpack to gigabytes or crash its parser, and then only its process is lost.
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
_MOST_IDLE_BYTES = 400 * MEGABYTE
_LOADED_BYTES_PER_SECOND = 100 * MEGABYTE
_NICENESS = 10
_SMALLER = "send fewer rows or columns, or save the table as CSV"


class NotQuickError(Exception):
    """Work that was expected to be quick has used up its processor time."""


@dataclass(frozen=True)
class _Outcome:
    result: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class _MoreMemory:
    n_bytes: int


@dataclass(frozen=True)
class _Cached:
    n_bytes: int


class RequestProcesses:
    """The pool. Only the event loop uses it, and the caller bounds how much runs at once."""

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
        """`work(backend, *arguments)`. `check` is awaited often, and may raise to stop the work."""
        kind = "long" if cpu_seconds == math.inf else "quick"
        self._n_running[kind] += 1
        child = outcome = None
        try:
            child = await self._take()
            call = _Call(child, self._settings, cpu_seconds)
            await self._on_thread(child.send, (work, arguments))
            while (outcome := await self._on_thread(call.wait)) is None:
                await check()
            if call.cached_bytes is not None:
                self._cached_bytes[child] = call.cached_bytes
        except ChildDiedError as death:
            raise _refusal_for(death) from death
        finally:
            self._n_running[kind] -= 1
            if child is not None:
                self._give_back(child, is_reusable=outcome is not None)
        if outcome.error is not None:
            raise outcome.error
        result: Result = outcome.result
        return result

    def start_missing(self) -> None:
        """A process takes seconds to import its libraries, so one is kept ready for quick work."""
        while len(self._all) < self._n_wanted and not self._is_closed:
            child = Child(f"{__name__}:serve", self._settings, niceness=_NICENESS)
            self._all.add(child)
            # Registered last, it runs before multiprocessing would wait for the children.
            atexit.unregister(self.close)
            atexit.register(self.close)
            task = asyncio.create_task(self._offer_once_ready(child))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def retire_idle(self) -> None:
        """Runs for as long as the API does."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 4)
            if time.monotonic() - self._used_at < _IDLE_SECONDS:
                continue
            for child in [self._idle.get_nowait() for _ in range(self._idle.qsize())]:
                holds_much = self._cached_bytes.get(child, 0) > _MOST_IDLE_BYTES
                if holds_much or len(self._all) > self._n_wanted:
                    self._end(child)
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

    async def _offer_once_ready(self, child: Child) -> None:
        with contextlib.suppress(ChildDiedError):  # Whoever takes it reports that.
            while not child.ready:
                await self._on_thread(child.receive, _CHECK_SECONDS * _CHECKS_PER_WAIT)
        self._idle.put_nowait(child)

    async def _take(self) -> Child:
        while True:
            self.start_missing()
            child = await self._idle.get()
            if child.is_alive:
                return child
            self._end(child)
            if not child.ready:
                raise ChildDiedError(None)

    def _give_back(self, child: Child, *, is_reusable: bool) -> None:
        self._used_at = time.monotonic()
        with contextlib.suppress(ChildDiedError):
            most_bytes = _MOST_IDLE_BYTES + self._cached_bytes.get(child, 0)
            if is_reusable and child.private_bytes() <= most_bytes:
                self._idle.put_nowait(child)
                return
        self._end(child)
        self.start_missing()

    def _end(self, child: Child) -> None:
        """On a thread, since a process takes a while to give up its memory."""
        self._all.discard(child)
        self._cached_bytes.pop(child, None)
        asyncio.get_running_loop().run_in_executor(None, child.kill)

    async def _on_thread(self, action: Callable[..., Result], *arguments: Any) -> Result:
        return await anyio.to_thread.run_sync(action, *arguments, limiter=self._threads)


class _Call:
    """Watches one piece of work against its limits."""

    def __init__(self, child: Child, settings: Settings, cpu_seconds: float) -> None:
        self._child, self._settings = child, settings
        self._most_bytes = child.private_bytes() + settings.request_memory_mb * MEGABYTE
        self._most_cpu_seconds = child.cpu_seconds() + cpu_seconds
        self._deadline = time.monotonic() + settings.request_timeout
        self.cached_bytes: int | None = None
        """What the process now keeps between requests, if this work changed that."""

    def wait(self) -> _Outcome | None:
        """None if the work is still going after a moment."""
        child, settings = self._child, self._settings
        for _ in range(_CHECKS_PER_WAIT):
            message = child.receive(_CHECK_SECONDS)
            if isinstance(message, _Outcome):
                return message
            if isinstance(message, _MoreMemory):
                self._most_bytes += message.n_bytes
            if isinstance(message, _Cached):
                self.cached_bytes = message.n_bytes
                self._most_cpu_seconds += message.n_bytes / _LOADED_BYTES_PER_SECOND
            if child.private_bytes() > self._most_bytes:
                limit = settings.describe_limit("request_memory_mb", "MB")
                raise _too_large(f"more memory than {limit}")
        if time.monotonic() > self._deadline:
            limit = settings.describe_limit("request_timeout", "seconds")
            raise _too_large(f"longer than {limit}")
        if child.cpu_seconds() > self._most_cpu_seconds:
            raise NotQuickError
        return None


def _too_large(amount: str) -> InputError:
    return InputError("too_large", f"the request takes {amount}; {_SMALLER}")


def _refusal_for(death: ChildDiedError) -> Exception:
    if death.exit_code in (None, -signal.SIGKILL):
        message = (
            "the process that worked on the request was ended, perhaps because the system ran out "
            "of memory; nothing was changed, so try again"
        )
        return ServiceError(503, "request_lost", message)
    message = "the file crashed its parser: it is damaged, or claims a table too large to hold"
    return InputError("unreadable_file", f"{message}; {_SMALLER}")


class _ChildBackend(Backend):
    def __init__(self, settings: Settings, pipe: Connection) -> None:
        super().__init__(settings)
        self._pipe = pipe

    def allow_memory(self, n_bytes: int) -> None:
        self._pipe.send(_MoreMemory(n_bytes))

    def allow_cached(self, n_bytes: int) -> None:
        self._pipe.send(_Cached(n_bytes))


def serve(settings: Settings, pipe: Connection) -> None:
    """The child's own loop."""
    for name in (
        "datasets.routes",
        "predictions.routes",
        "jobs.kinds.train",
    ):  # So that no request waits for imports.
        importlib.import_module(f"woodlot_service.{name}")
    backend = _ChildBackend(settings, pipe)
    with contextlib.suppress(EOFError, ConnectionError):  # The API has gone.
        pipe.send(Ready())
        while True:
            outcome = _run(backend, *pipe.recv())
            release_unused_memory()
            pipe.send(outcome)


def _run(backend: Backend, work: Callable[..., Any], arguments: tuple[Any, ...]) -> _Outcome:
    try:
        return _Outcome(work(backend, *arguments))
    except MemoryError:
        return _Outcome(error=_too_large("more memory than there is"))
    except Exception as error:
        error.add_note(traceback.format_exc())  # A traceback does not cross a pipe.
        return _Outcome(error=error.with_traceback(None))
