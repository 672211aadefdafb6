"""`Hosts` on a Dask cluster. It needs the `dask` extra, and the same Woodlot on every worker.

We pickle tasks ourselves, so that arrays arrive writable and aligned, as the kernels expect.
A call to an actor bypasses the scheduler.

Dask pauses a worker that is short of memory. A paused worker finishes its running tasks and still
answers actor calls, but it neither starts its queued tasks nor gives them up. So every wait here
polls, and resubmits the tasks that are stuck on a paused worker.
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
    CallActors,
    HostLostError,
    HostResources,
    Hosts,
    HostsUnavailableError,
    Item,
    Result,
)

_CONNECT_SECONDS = 30
_POLL_SECONDS = 1
_MEMORY_FRACTION = 0.55
"""A worker keeps rows in memory up to this fraction of its limit. Dask pauses it at 0.8."""


class _Task:
    """A submitted call that can be resubmitted to another worker."""

    def __init__(self, client: Any, *call: Any, **options: Any) -> None:
        self.submit = partial(client.submit, *call, pure=False, **options)
        self.future = self.submit()


class DaskCluster(Hosts):
    """A client that connects on first use. Closing it frees its data on the workers."""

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
        with self._translating_errors():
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
    ) -> CallActors[Actor]:
        with self._translating_errors():
            threads, tasks = self._checked_workers(), list[_Task]()
            stops = np.cumsum([*threads.values()]) * len(items) // sum(threads.values())
            for worker, start, stop in zip(threads, [0, *stops], stops, strict=False):
                if start < stop:
                    sent = self._scatter(_Pickled((make, items[start:stop])), workers=[worker])
                    options = {"workers": [worker], "allow_other_workers": True, "actor": True}
                    tasks.append(_Task(self._client, _DaskActor, sent, **options))
            waiting = deque(tasks)
            actors = [self._next_result(waiting) for _ in tasks]
            actor_futures = [task.future for task in tasks]

        def call_actors(function: Callable[[Actor], Any]) -> list[Any]:
            # Dask's actor proxies look up the current client, so ours must be current.
            with self._translating_errors(), self._client.as_current():
                sent, check = pickle.dumps(function), partial(_require_alive, actor_futures)
                try:
                    calls = [actor.call(sent) for actor in actors]
                except RuntimeError:  # Dask raises this for an actor that it knows is lost.
                    check()
                    raise
                return [_wait_for(call, check) for call in calls]

        weakref.finalize(call_actors, self._release_actors, actor_futures)
        return call_actors

    def _release_actors(self, actors: Sequence[Any]) -> None:
        """Free the actors now. Dask's references would keep them until the next GC cycle."""
        if self._client.status == "running":
            self._client.loop.add_callback(self._client.cancel, actors, asynchronous=True)

    def _checked_workers(self) -> dict[str, int]:
        """Like `_workers`, and verifies that each worker has this version of Woodlot.

        A pickle refers to our code by name, and Dask compares only its own packages' versions.
        """
        threads, own = self._workers(), version("woodlot")
        if not threads.keys() <= self._checked:
            for worker, versions in self._client.get_versions(packages=["woodlot"])[
                "workers"
            ].items():
                if (theirs := versions["packages"]["woodlot"]) != own:
                    message = f"needs Woodlot {own}, and has {theirs or 'none'}"
                    raise HostLostError(f"the Dask worker at {worker} {message}")
                self._checked.add(worker)
        return threads

    def _workers(self) -> dict[str, int]:
        """The thread count of each running worker, by address. Waits briefly if there is none."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not (threads := self._running_workers()):
            if time.monotonic() > deadline:
                message = f"the Dask scheduler at {self.address} has no workers, or all are paused"
                raise HostsUnavailableError(message)
            time.sleep(_POLL_SECONDS / 10)
        return dict(sorted(threads.items()))

    def _running_workers(self) -> dict[str, int]:
        """Connect if necessary, and ask the scheduler for the workers that are not paused."""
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
            return scatter(timeout=_POLL_SECONDS, **options)[0]
        except TimeoutError:  # The chosen workers have paused since, so accept any worker.
            self._workers()
            return scatter(**options | {"workers": None})[0]

    def _next_result(self, tasks: deque[_Task]) -> Any:
        """Pop the first task and return its result. Polls, since Dask would wait for ever."""
        while not tasks[0].future.done():
            with suppress(TimeoutError):
                result = tasks[0].future.result(_POLL_SECONDS)
                tasks.popleft()
                return result
            self._move_off_paused_workers(tasks)
        return tasks.popleft().future.result()

    def _move_off_paused_workers(self, tasks: Iterable[_Task]) -> None:
        """Resubmit the tasks that are queued on a paused worker and have not started."""
        try:
            running = self._workers()
        except HostsUnavailableError as error:
            self._running_workers()  # Raises again if the scheduler is what failed.
            # This job's own memory use may have paused them, and then they would never resume.
            raise HostLostError("all Dask workers paused or left during the job") from error
        assigned = self._client.processing()
        stuck = {key for worker in assigned.keys() - running.keys() for key in assigned[worker]}
        if stuck:
            running_tasks = self._client.call_stack(keys=[*stuck])
            stuck -= {key for keys in running_tasks.values() for key in keys}
        for task in tasks:
            if task.future.key in stuck:
                task.future = task.submit()  # Dask drops a task that no future refers to.

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Translate Dask's failures into `HostLostError`."""
        try:
            yield
        except HostLostError:
            raise
        except (OSError, CancelledError, KilledWorker) as error:
            self._running_workers()  # Raises a clearer error if the scheduler is what failed.
            needs = "its workers must keep running, and be able to read the storage"
            raise HostLostError(f"the Dask cluster failed ({error}); {needs}") from error


def _wait_for(call: Any, check: Callable[[], object]) -> Any:
    """Wait for an actor call, and run `check` between polls."""
    while not call.done():
        with suppress(TimeoutError):
            return call.result(_POLL_SECONDS)
        check()
    return call.result()


def _require_alive(actors: Sequence[Any]) -> None:
    """Raise if an actor was lost, because a call to it would never return."""
    if any(future.status != "finished" for future in actors):
        raise HostLostError("a Dask worker that held rows was lost")


class _Pickled:
    """A value that is unpickled once per worker, however many tasks use it there."""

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
    """Builds and holds an actor on a Dask worker, within that worker's resources."""

    def __init__(self, payload: _Pickled) -> None:
        worker = get_worker()
        limit = worker.memory_manager.memory_limit or 2**60
        n_bytes = int(_MEMORY_FRACTION * limit) - psutil.Process().memory_info().rss
        make, items = payload.content
        resources = HostResources(worker.state.nthreads, [Path(worker.local_directory)], n_bytes)
        self._actor: Actor = make(items, resources)

    def call(self, function: bytes) -> Any:
        """Apply a pickled function to the actor.

        The result is not pickled by us, because Dask sends its arrays without a copy, in under
        half the time. They may arrive read-only.
        """
        return pickle.loads(function)(self._actor)
