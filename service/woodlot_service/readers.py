"""Child processes that work on whole tables for the API, within limits on memory and time.

A small file can unpack to gigabytes or crash its parser. Then only its reader is lost.
"""

import atexit
import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import pyarrow as pa

from woodlot.errors import InputError
from woodlot.memory import release_unused_memory
from woodlot.threads import available_threads
from woodlot_service.children import Child, ChildDiedError, Ready
from woodlot_service.settings import MEGABYTE, Settings

Item = TypeVar("Item")

_CHECK_SECONDS = 0.01
_MOST_IDLE = 2
_MOST_IDLE_BYTES = 500 * MEGABYTE
_SMALLER = "send fewer rows or columns, or save the table as CSV"


@dataclass(frozen=True)
class _Reply:
    item: Any = None
    is_last: bool = False
    error: BaseException | None = None


class Readers:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._idle: list[Child] = []
        self._all: set[Child] = set()
        self._is_closed = False

    def keep_one_ready(self) -> None:
        """A reader takes seconds to import its libraries."""
        with self._lock:
            if not (self._idle or self._is_closed):
                self._idle.append(self._start())

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._all:
                self._all.pop().kill()

    def run(self, work: Callable[..., Item], *arguments: Any, memory_mb: int = 0) -> Item:
        (result,) = self.iterate(_once, work, *arguments, memory_mb=memory_mb)
        return result  # type: ignore[no-any-return]

    def iterate(
        self, work: Callable[..., Iterator[Item]], *arguments: Any, memory_mb: int = 0
    ) -> Generator[Item, None, None]:
        """What `work` yields in a reader. `memory_mb` can raise the reader's own limit."""
        child, is_reusable = self._take(), False
        limit, seconds = max(memory_mb, self._settings.read_memory_mb), self._settings.read_timeout
        try:
            while not child.ready:
                child.receive(1)
            memory_before = child.resident_bytes()
            child.send((work, arguments))
            while not is_reusable:
                started = time.monotonic()
                reply = child.receive(_CHECK_SECONDS)
                seconds -= time.monotonic() - started
                if reply is None:
                    self._check_limits(child.resident_bytes() - memory_before, limit, seconds)
                elif not (is_reusable := reply.is_last):
                    yield reply.item
        except ChildDiedError as error:
            if not child.ready:
                raise
            message = (
                "the file stopped its reader: it is damaged, or claims a table too large to hold"
            )
            raise InputError("unreadable_file", f"{message}; {_SMALLER}") from error
        finally:
            self._give_back(child, is_reusable=is_reusable)
        if reply.error is not None:
            raise reply.error

    def _check_limits(self, added_bytes: int, memory_mb: int, seconds_left: float) -> None:
        if added_bytes > memory_mb * MEGABYTE:
            limit = f"more memory than WOODLOT_READ_MEMORY_MB ({memory_mb:,} MB)"
        elif seconds_left < 0:
            limit = f"longer than WOODLOT_READ_TIMEOUT ({self._settings.read_timeout:g} s)"
        else:
            return
        raise InputError("too_large", f"reading the table takes {limit}; {_SMALLER}")

    def _start(self) -> Child:
        child = Child(f"{__name__}:serve", self._settings)
        self._all.add(child)
        # Registered last, it runs before multiprocessing would wait for the children.
        atexit.unregister(self.close)
        atexit.register(self.close)
        return child

    def _take(self) -> Child:
        with self._lock:
            while self._idle:
                if (child := self._idle.pop()).is_alive:
                    return child
                self._all.discard(child)
            return self._start()

    def _give_back(self, child: Child, *, is_reusable: bool) -> None:
        with self._lock, contextlib.suppress(ChildDiedError):
            has_room = is_reusable and len(self._idle) < _MOST_IDLE
            if has_room and child.resident_bytes() <= _MOST_IDLE_BYTES:
                self._idle.append(child)
                return
        self._all.discard(child)
        child.kill()
        self.keep_one_ready()


def _once(work: Callable[..., Item], *arguments: Any) -> Iterator[Item]:
    yield work(*arguments)


def serve(settings: Settings, pipe: Connection) -> None:
    """The reader's own loop."""
    pa.set_cpu_count(settings.threads or available_threads())
    with contextlib.suppress(EOFError, ConnectionError):  # The API has gone.
        pipe.send(Ready())
        while True:
            work, arguments = pipe.recv()
            error = _send_items(pipe, work, arguments)
            del work, arguments
            release_unused_memory()
            pipe.send(_Reply(is_last=True, error=error))


def _send_items(
    pipe: Connection, work: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]
) -> Exception | None:
    try:
        for item in work(*arguments):
            pipe.send(_Reply(item))
    except MemoryError:
        return InputError("too_large", f"the table does not fit in memory; {_SMALLER}")
    except Exception as error:
        error.add_note(traceback.format_exc())  # A traceback does not cross a pipe.
        return error.with_traceback(None)
    return None
