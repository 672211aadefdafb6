"""Child processes, for work that may crash or have to be stopped.

Compiled kernels cannot be interrupted, so the only way to stop one is to kill its process.
"""

import ctypes
import gc
import multiprocessing
import os
import pkgutil
import platform
import signal
import struct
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

_SLICE_NANOSECONDS = 5_000_000
_SCHED_SETATTR = {("Linux", "x86_64"): 314, ("Linux", "aarch64"): 274}
"""The number of a system call for which Python has no function."""


@dataclass(frozen=True)
class Ready:
    """A child's first message, which says that it has finished loading."""


class ChildDiedError(Exception):
    """The child process ended while its parent was using it."""

    def __init__(self, exit_code: int | None) -> None:
        super().__init__(f"the job process ended with exit code {exit_code}")
        self.exit_code = exit_code


class Child:
    """The parent's handle on a child process, and the pipe between them."""

    def __init__(self, main: str, settings: Settings, *, niceness: int) -> None:
        """`main` names a function as `module:name`, so that only the child has to import it.

        The function is called with the settings and the child's end of the pipe. `niceness` lowers
        the child's scheduling priority, so that the API stays responsive.
        """
        self._pipe, child_end = SPAWN.Pipe()
        self._process = SPAWN.Process(
            target=_main, args=(main, settings, child_end, tempfile.tempdir, niceness)
        )
        self._process.start()
        child_end.close()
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
            raise self._died_error() from error

    def receive(self, timeout: float) -> Any:
        """The next message, or None if none arrives within `timeout` seconds."""
        try:
            message = self._pipe.recv() if self._pipe.poll(timeout) else None
        except (EOFError, OSError) as error:
            raise self._died_error() from error
        self.ready |= isinstance(message, Ready)
        return message

    def resident_bytes(self) -> int:
        try:
            return self._usage.memory_info().rss
        except psutil.NoSuchProcess as error:
            raise self._died_error() from error

    def private_bytes(self) -> int:
        """Resident memory without mapped files, whose pages the kernel can drop.

        Only Linux reports the difference. Elsewhere this equals `resident_bytes`.
        """
        try:
            memory = self._usage.memory_info()
        except psutil.NoSuchProcess as error:
            raise self._died_error() from error
        return memory.rss - getattr(memory, "shared", 0)

    def cpu_seconds(self) -> float:
        try:
            return sum(self._usage.cpu_times()[:2])
        except psutil.NoSuchProcess as error:
            raise self._died_error() from error

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self.killed = True

    def _died_error(self) -> ChildDiedError:
        self._process.join(timeout=1)
        return ChildDiedError(self._process.exitcode)


def when_parent_ends(action: Callable[[], None]) -> None:
    """Call `action` on a background thread when the parent process exits or is killed."""
    parent = multiprocessing.parent_process()

    def watch() -> None:
        if parent is not None:
            parent.join()
            action()

    threading.Thread(target=watch, daemon=True).start()


def _lower_priority(niceness: int) -> None:
    """Take a smaller share of the processor, and give way at once when the API wakes.

    Niceness alone leaves the API waiting for the next timer tick, up to 4 ms. Since Linux 6.12, a
    process that asks for a longer time slice is preempted by any that has the default one.
    """
    niceness = os.nice(niceness)
    if number := _SCHED_SETATTR.get((platform.system(), platform.machine())):
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline and period.
        fields = 48, os.sched_getscheduler(0), 0, niceness, 0, _SLICE_NANOSECONDS, 0, 0
        ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)


def _main(
    main: str, settings: Settings, pipe: Connection, temporary_folder: str | None, niceness: int
) -> None:
    _lower_priority(niceness)  # Linux sets this per thread, so it must come before any starts.
    with suppress(OSError):  # This makes Linux's OOM killer choose a child rather than its parent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Terminals and init systems signal the whole process group, but only the parent should react.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_parent_ends(lambda: os._exit(1))
    configure_logging(settings)
    tempfile.tempdir = temporary_folder
    gc.disable()  # Imports leave no garbage, and the collector slows them by a third.
    run = pkgutil.resolve_name(main)
    gc.freeze()
    gc.enable()
    run(settings, pipe)
