"""Thread counts, and the thread pool that runs serial kernels in parallel."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_LIMIT_LOCK = threading.Lock()
_thread_controller = functools.cache(ThreadpoolController)


@functools.cache
def available_threads() -> int:
    """The CPUs this process may use, within its affinity mask and its container's quota."""
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None, 0 and -1 mean every available CPU, -2 all but one, and so on."""
    if not n_jobs:
        return available_threads()
    return n_jobs if n_jobs > 0 else max(1, available_threads() + 1 + n_jobs)


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, because their results vary with the thread count.

    The limit is process-wide, so a lock admits one caller at a time.
    """
    with _THREAD_LIMIT_LOCK, _thread_controller().limit(limits=1):
        yield


def spans(length: int, size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def run_all(task: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """Apply `task` to each item on up to `n_threads` threads, and return the results in order.

    The calling thread takes items too, so nested calls cannot deadlock on a full pool.
    """
    if n_threads <= 1 or len(items) <= 1:
        return [task(item) for item in items]
    results: dict[int, Result] = {}
    pending = iter(range(len(items)))

    def work() -> None:
        try:
            for position in pending:
                results[position] = task(items[position])
        finally:
            for _ in pending:  # After an error or an interrupt, drop the remaining items.
                pass

    futures = [_pool(os.getpid()).submit(work) for _ in range(min(n_threads, len(items)) - 1)]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[position] for position in range(len(items))]


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork. Threads start on demand."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="woodlot")
