"""The progress bar of a fit in the library. The service reports progress through its jobs."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from woodlot.base.errors import InputError

_QUIET_SECONDS = 2.0
_SECONDS_PER_REDRAW = 0.1
_WIDTH = 24


@contextmanager
def progress_bar(title: str, verbose: object) -> Iterator[Callable[[float, str], None] | None]:
    """Yield a `FitContext.on_progress` that draws on stderr, or None if no bar is wanted.

    With `verbose=None`, a bar appears only where a person is watching, and only on a long fit.
    """
    if not isinstance(verbose, int | np.integer | np.bool_ | None):
        raise InputError("invalid_parameter", f"verbose must be True or False, not {verbose!r}")
    if not (_is_watched() if verbose is None else verbose > 0):
        yield None
        return
    bar = _Bar(title, _QUIET_SECONDS if verbose is None else 0.0)
    try:
        yield bar.update
    except BaseException:
        bar.close(bar.done)
        raise
    bar.close(1.0)


def _can_redraw() -> bool:
    """Whether stderr is a terminal or a notebook, and not a log."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or bool(getattr(sys.stderr, "isatty", bool)())


def _is_watched() -> bool:
    """The workers of a parallel search share the terminal, and would draw over each other."""
    is_main_process = multiprocessing.current_process().name == "MainProcess"
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_process and is_main_thread and _can_redraw()


class _Bar:
    """One line that a carriage return redraws. Rich's bar would need ipywidgets in a notebook."""

    def __init__(self, title: str, quiet_seconds: float) -> None:
        self._title, self._redraws = title, _can_redraw()
        self._started = time.monotonic()
        self._next_draw, self._is_shown = self._started + quiet_seconds, not quiet_seconds
        self._lock = threading.Lock()
        self.done = 0.0

    def update(self, done: float, stage: str) -> None:
        with self._lock:
            self.done = max(self.done, done)
            if self._redraws and (now := time.monotonic()) >= self._next_draw:
                self._next_draw, self._is_shown = now + _SECONDS_PER_REDRAW, True
                self._draw(self.done, end="")

    def close(self, done: float) -> None:
        if self._is_shown:
            self._draw(done, end="\n")

    def _draw(self, done: float, end: str) -> None:
        bar, seconds = "#" * round(done * _WIDTH), time.monotonic() - self._started
        line = f"{self._title} [{bar:{_WIDTH}}] {done:4.0%} {seconds:.0f} s"
        print("\r" * self._redraws + line, end=end, file=sys.stderr, flush=True)
