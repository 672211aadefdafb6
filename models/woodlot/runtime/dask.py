"""A Dask cluster as hosts. It needs the `dask` extra, and the same Woodlot on every worker.

Tasks travel as one pickle of our own, so that arrays arrive writable and aligned, as the
compiled kernels expect them. A call to an actor goes straight to its worker.

Dask pauses a worker that is short of memory. Such a worker finishes the tasks that it has begun
and still answers calls to its actors, but it starts no task, and keeps those that it was given.
"""

import pickle
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic

import numpy as np
import psutil
from distributed import Client, KilledWorker, get_worker

from woodlot.runtime.hosts import (
    Actor,
    Ask,
    HostLostError,
    HostResources,
    Hosts,
    HostsUnavailableError,
    Item,
    Result,
)

_CONNECT_SECONDS = 30
_CHECK_SECONDS = 1
_SHARE_OF_MEMORY = 0.55
"""Of a worker's limit, up to which it keeps rows in memory. Dask pauses one that passes 0.8."""


class _Task:
    """A call on the cluster, which can be made again on another worker."""

    def __init__(self, client: Any, *call: Any, **options: Any) -> None:
        self.submit = partial(client.submit, *call, pure=False, **options)
        self.future = self.submit()


class DaskCluster(Hosts):
    """Connects when it is first used. The workers drop what they hold for it when it closes."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._lock = threading.Lock()
        self._client: Any = None
        self._checked: set[str] = set()

    @property
    def was_used(self) -> bool:
        return self._client is not None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        with self._noticing_loss():
            threads, tasks = self._checked_workers(), deque[_Task]()
            sent_task = self._scatter(_Pickled(task), broadcast=True)
            for item in items:
                tasks.append(_Task(self._client, _run, sent_task, _Pickled(item)))
                if len(tasks) > 3 * sum(threads.values()):
                    yield pickle.loads(self._next_result(tasks))
            while tasks:
                yield pickle.loads(self._next_result(tasks))

    def start_actors(
        self, make: Callable[[Sequence[Item], HostResources], Actor], items: Sequence[Item]
    ) -> Ask[Actor]:
        with self._noticing_loss():
            threads, tasks = self._checked_workers(), list[_Task]()
            stops = np.cumsum([*threads.values()]) * len(items) // sum(threads.values())
            for worker, start, stop in zip(threads, [0, *stops], stops, strict=False):
                if start < stop:
                    sent = self._scatter(_Pickled((make, items[start:stop])), workers=[worker])
                    options = {"workers": [worker], "allow_other_workers": True, "actor": True}
                    tasks.append(_Task(self._client, _DaskActor, sent, **options))
            waiting = deque(tasks)
            actors = [self._next_result(waiting) for _ in tasks]
            starting = [each.future for each in tasks]

        def ask(question: Callable[[Actor], Any]) -> list[Any]:
            # An actor is not told its client, and looks for the current one.
            with self._noticing_loss(), self._client.as_current():
                sent, check = pickle.dumps(question), partial(_require_alive, starting)
                try:
                    calls = [actor.answer(sent) for actor in actors]
                except RuntimeError:  # Dask's word for an actor that it knows to be lost.
                    check()
                    raise
                return [_answer(call, check) for call in calls]

        weakref.finalize(ask, self._dismiss, starting)
        return ask

    def _dismiss(self, actors: Sequence[Any]) -> None:
        """Dask's own references would keep them until the garbage is next collected."""
        if self._client.status == "running":
            self._client.loop.add_callback(self._client.cancel, actors, asynchronous=True)

    def _checked_workers(self) -> dict[str, int]:
        """Dask compares only its own packages. A pickle names our code, but does not carry it."""
        threads, own = self._workers(), version("woodlot")
        if not threads.keys() <= self._checked:
            for worker, has in self._client.get_versions(packages=["woodlot"])["workers"].items():
                if (theirs := has["packages"]["woodlot"]) != own:
                    message = f"needs Woodlot {own}, and has {theirs or 'none'}"
                    raise HostLostError(f"the Dask worker at {worker} {message}")
                self._checked.add(worker)
        return threads

    def _workers(self) -> dict[str, int]:
        """The threads of each one that is not paused, by its address. Waits a while for one."""
        give_up = time.monotonic() + _CONNECT_SECONDS
        while not (threads := self._running_workers()):
            if time.monotonic() > give_up:
                message = f"the Dask scheduler at {self.address} has no workers, or all are paused"
                raise HostsUnavailableError(message)
            time.sleep(_CHECK_SECONDS / 10)
        return dict(sorted(threads.items()))

    def _running_workers(self) -> dict[str, int]:
        try:
            with self._lock:
                if self._client is None:
                    self._client = Client(
                        self.address,
                        timeout=_CONNECT_SECONDS,
                        set_as_default=False,
                        direct_to_workers=True,
                    )
            if (scheduler := self._client.scheduler) and self._client.status == "running":
                return dict(self._client.sync(scheduler.ncores_running))
        except OSError as error:
            message = f"the Dask scheduler at {self.address} cannot be reached ({error})"
            raise HostsUnavailableError(message) from error
        message = f"the connection to the Dask scheduler at {self.address} was lost"
        raise HostsUnavailableError(message)

    def _scatter(self, content: "_Pickled", **options: Any) -> Any:
        scatter = partial(self._client.scatter, [content], hash=False)
        try:
            return scatter(timeout=_CHECK_SECONDS, **options)[0]
        except TimeoutError:  # The workers have paused since they were chosen, so any will do.
            self._workers()
            return scatter(**options | {"workers": None})[0]

    def _next_result(self, tasks: deque[_Task]) -> Any:
        """Take the first task's result. Dask would wait for ever for a paused or absent worker."""
        while not tasks[0].future.done():
            with suppress(TimeoutError):
                result = tasks[0].future.result(_CHECK_SECONDS)
                tasks.popleft()
                return result
            self._move_off_paused_workers(tasks)
        return tasks.popleft().future.result()

    def _move_off_paused_workers(self, tasks: Iterable[_Task]) -> None:
        try:
            running = self._workers()
        except HostsUnavailableError as error:
            self._running_workers()  # Raises again if the scheduler is what failed.
            # The job's own memory may be the cause, and then waiting would never end.
            raise HostLostError("all Dask workers paused or left during the job") from error
        assigned = self._client.processing()
        stuck = {key for worker in assigned.keys() - running.keys() for key in assigned[worker]}
        if stuck:
            begun = self._client.call_stack(keys=[*stuck])
            stuck -= {key for keys in begun.values() for key in keys}
        for task in tasks:
            if task.future.key in stuck:
                task.future = task.submit()  # Dask drops a task that no future refers to.

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except HostLostError:
            raise
        except (OSError, CancelledError, KilledWorker) as error:
            self._running_workers()  # Raises the better error if the scheduler is what failed.
            needs = "its workers must keep running, and be able to read the storage"
            raise HostLostError(f"the Dask cluster failed ({error}); {needs}") from error


def _answer(call: Any, check: Callable[[], object]) -> Any:
    while not call.done():
        with suppress(TimeoutError):
            return call.result(_CHECK_SECONDS)
        check()
    return call.result()


def _require_alive(actors: Sequence[Any]) -> None:
    """A call to an actor that is gone never ends."""
    if any(future.status != "finished" for future in actors):
        raise HostLostError("a Dask worker that held rows was lost")


class _Pickled:
    """Unpickled once on each worker, however many tasks use it there."""

    def __init__(self, content: Any) -> None:
        self._bytes = pickle.dumps(content)

    @cached_property
    def content(self) -> Any:
        return pickle.loads(self._bytes)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_bytes": self._bytes}


def _run(task: _Pickled, item: _Pickled) -> bytes:
    return pickle.dumps(task.content(item.content))


class _DaskActor(Generic[Actor]):
    def __init__(self, share: _Pickled) -> None:
        worker = get_worker()
        limit = worker.memory_manager.memory_limit or 2**60
        n_bytes = int(_SHARE_OF_MEMORY * limit) - psutil.Process().memory_info().rss
        make, items = share.content
        resources = HostResources(worker.state.nthreads, [Path(worker.local_directory)], n_bytes)
        self._actor: Actor = make(items, resources)

    def answer(self, question: bytes) -> Any:
        """Dask sends the arrays uncopied, in under half the time. They may arrive read-only."""
        return pickle.loads(question)(self._actor)
