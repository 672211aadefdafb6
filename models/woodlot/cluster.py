"""A Dask cluster as hosts. It needs the `dask` extra, and the same Woodlot on every worker.

Tasks travel as one pickle of our own, so that arrays arrive writable and aligned, as the
compiled kernels expect them. A call to an actor goes straight to its worker.
"""

import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic

import numpy as np
import psutil
from distributed import Client, KilledWorker, get_worker

from woodlot.hosts import Actor, Ask, HostLimits, HostLostError, Hosts, Item, Result

_CONNECT_SECONDS = 30
_CHECK_SECONDS = 1
_SHARE_OF_MEMORY = 0.55
"""Of a worker's limit, up to which it keeps rows in memory. Dask pauses one that passes 0.8."""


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
        with _noticing_loss():
            threads, running = self._checked_workers(), deque[Any]()
            (sent_task,) = self._client.scatter([_Pickled(task)], broadcast=True, hash=False)
            for item in items:
                running.append(self._client.submit(_run, sent_task, _Pickled(item), pure=False))
                if len(running) > 3 * sum(threads.values()):
                    yield pickle.loads(self._result(running.popleft()))
            while running:
                yield pickle.loads(self._result(running.popleft()))

    def start_actors(
        self, make: Callable[[Sequence[Item], HostLimits], Actor], items: Sequence[Item]
    ) -> Ask[Actor]:
        with _noticing_loss():
            threads, starting = self._checked_workers(), []
            stops = np.cumsum([*threads.values()]) * len(items) // sum(threads.values())
            for worker, start, stop in zip(threads, [0, *stops], stops, strict=False):
                if start < stop:
                    share = _Pickled((make, items[start:stop]))
                    (sent,) = self._client.scatter([share], workers=[worker], hash=False)
                    options = {"workers": [worker], "actor": True, "pure": False}
                    starting.append(self._client.submit(_DaskActor, sent, **options))
            actors = [self._result(future) for future in starting]

        def ask(question: Callable[[Actor], Any]) -> list[Any]:
            # An actor is not told its client, and looks for the current one.
            with _noticing_loss(), self._client.as_current():
                sent, check = pickle.dumps(question), partial(_require_alive, starting)
                try:
                    calls = [actor.answer(sent) for actor in actors]
                except RuntimeError:  # Dask's word for an actor that it knows to be lost.
                    check()
                    raise
                return [_awaited(call, check) for call in calls]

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
        """Each one's threads, by its address."""
        with self._lock:
            if self._client is None:
                self._client = Client(
                    self.address,
                    timeout=_CONNECT_SECONDS,
                    set_as_default=False,
                    direct_to_workers=True,
                )
        if self._client.status != "running":
            raise HostLostError(f"the connection to the Dask scheduler at {self.address} was lost")
        try:
            self._client.wait_for_workers(1, _CONNECT_SECONDS)
        except TimeoutError:
            message = f"the Dask scheduler at {self.address} has no workers, or all are paused"
            raise HostLostError(message) from None
        return dict(sorted(self._client.nthreads().items()))

    def _result(self, future: Any) -> Any:
        """Dask would wait for ever for a worker, if the last one is gone."""
        return _awaited(future, self._workers)


def _awaited(future: Any, check: Callable[[], object]) -> Any:
    while not future.done():
        with suppress(TimeoutError):
            return future.result(_CHECK_SECONDS)
        check()
    return future.result()


def _require_alive(actors: Sequence[Any]) -> None:
    """A call to an actor that is gone never ends."""
    if any(future.status != "finished" for future in actors):
        raise HostLostError("a Dask worker that held rows was lost")


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except HostLostError:
        raise
    except (OSError, CancelledError, KilledWorker) as error:
        needs = "it must be running, and its workers must be able to read the storage"
        raise HostLostError(f"the Dask cluster failed ({error}); {needs}") from error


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
        limits = HostLimits(worker.state.nthreads, [Path(worker.local_directory)], n_bytes)
        self._actor: Actor = make(items, limits)

    def answer(self, question: bytes) -> Any:
        """Dask sends the arrays uncopied, in under half the time. They may arrive read-only."""
        return pickle.loads(question)(self._actor)
