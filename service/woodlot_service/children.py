"""A child process for work that may have to be stopped, or may crash.

Compiled code cannot be interrupted, so stopping it means killing its process.
"""

import gc
import multiprocessing
import os
import pkgutil
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from woodlot_service.logs import configure_logging
from woodlot_service.settings import Settings

SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Ready:
    """A child's first message: it has loaded what it needs."""


class ChildDiedError(Exception):
    def __init__(self, exit_code: int | None) -> None:
        super().__init__(f"the job process ended with exit code {exit_code}")
        self.exit_code = exit_code


class Child:
    def __init__(self, main: str, settings: Settings, *, niceness: int) -> None:
        """`main` names a function as `module:name`, so that only the child has to import it.

        A higher `niceness` gives way to the API when both want the processor.
        """
        self._pipe, far_end = SPAWN.Pipe()
        self._process = SPAWN.Process(
            target=_main, args=(main, settings, far_end, tempfile.tempdir, niceness)
        )
        self._process.start()
        far_end.close()
        self.pid = self._process.pid
        self._usage = psutil.Process(self.pid)
        self.ready = self.killed = False

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def send(self, work: object) -> None:
        try:
            self._pipe.send(work)
        except OSError as error:
            raise self._death() from error

    def receive(self, timeout: float) -> Any:
        """The next message, or None if none comes in time."""
        try:
            message = self._pipe.recv() if self._pipe.poll(timeout) else None
        except (EOFError, OSError) as error:
            raise self._death() from error
        self.ready |= isinstance(message, Ready)
        return message

    def resident_bytes(self) -> int:
        try:
            return self._usage.memory_info().rss
        except psutil.NoSuchProcess as error:
            raise self._death() from error

    def private_bytes(self) -> int:
        """Without mapped files, whose pages the system can drop. Only Linux tells them apart."""
        try:
            memory = self._usage.memory_info()
        except psutil.NoSuchProcess as error:
            raise self._death() from error
        return memory.rss - getattr(memory, "shared", 0)

    def cpu_seconds(self) -> float:
        try:
            return sum(self._usage.cpu_times()[:2])
        except psutil.NoSuchProcess as error:
            raise self._death() from error

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self.killed = True

    def _death(self) -> ChildDiedError:
        self._process.join(timeout=1)
        return ChildDiedError(self._process.exitcode)


def when_parent_ends(action: Callable[[], None]) -> None:
    """Act when the process that spawned this one is gone, however it went."""
    parent = multiprocessing.parent_process()

    def watch() -> None:
        if parent is not None:
            parent.join()
            action()

    threading.Thread(target=watch, daemon=True).start()


def _main(
    main: str, settings: Settings, pipe: Connection, temporary_folder: str | None, niceness: int
) -> None:
    os.nice(niceness)  # Before any thread starts, since each has a priority of its own.
    with suppress(OSError):  # If memory runs out, Linux then ends a child rather than its parent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Terminals and init systems signal the whole process group. The parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_parent_ends(lambda: os._exit(1))
    configure_logging(settings)
    tempfile.tempdir = temporary_folder
    gc.disable()  # It finds nothing among imports, and slows them by a third.
    run = pkgutil.resolve_name(main)
    gc.freeze()
    gc.enable()
    run(settings, pipe)
