"""Runs serial kernels side by side."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def available_threads() -> int:
    """The CPUs this process may use, within its affinity mask and its container's quota."""
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean every available CPU, -2 all but one, and so on."""
    if n_jobs is None:
        return available_threads()
    return n_jobs if n_jobs > 0 else max(1, available_threads() + 1 + n_jobs)


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def run_all(task: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """Apply `task` to each item on up to `n_threads` threads, and return the results in order.

    The caller's thread takes items too, so nested calls cannot starve each other.
    """
    if n_threads <= 1 or len(items) <= 1:
        return [task(item) for item in items]
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for position in waiting:
                results[position] = task(items[position])
        finally:
            for _ in waiting:  # After an error or an interrupt, start nothing more.
                pass

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(n_threads, len(items)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[position] for position in range(len(items))]


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork. Threads start on demand."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="woodlot")
