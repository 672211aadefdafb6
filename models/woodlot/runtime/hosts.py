"""`Hosts`: the machines that work on a streamed table, which are this one or a Dask cluster.

Hosts run two kinds of work. A task is a stateless function call. An actor is an object that stays
on its host between calls, such as a host's binned rows during boosting.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from woodlot.runtime.threads import run_all, spans

Item = TypeVar("Item")
Result = TypeVar("Result")
Actor = TypeVar("Actor")

CallActors: TypeAlias = Callable[[Callable[[Actor], Any]], list[Any]]
"""Applies a function to every host's actor in parallel, and returns the results."""


class HostLostError(ConnectionError):
    """The cluster, or a machine that held rows, was lost. The job has to start again."""


class HostsUnavailableError(HostLostError):
    """The scheduler cannot be reached, or no worker is running. The job is not at fault."""


@dataclass(frozen=True)
class HostResources:
    """The threads, disk and memory that one host may use."""

    n_threads: int
    scratch_folders: Sequence[Path]
    n_bytes: int = 0
    """The memory for rows. Rows that need more are spilled to the scratch folders."""


class Hosts(ABC):
    """Runs tasks and actors. Functions, items and results must be picklable."""

    @property
    def bins_fit_in_memory(self) -> bool:
        """Whether boosting can keep a streamed table's bins in this process's memory."""
        return False

    @abstractmethod
    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `task(item)` in order. Each task has one thread, and only a few run ahead."""

    @abstractmethod
    def start_actors(
        self, make: Callable[[Sequence[Item], HostResources], Actor], items: Sequence[Item]
    ) -> CallActors[Actor]:
        """Divide the items among the hosts, each of which builds an actor from its items.

        The actors live as long as the returned function does.
        """


@dataclass(frozen=True)
class ThisMachine(Hosts):
    """Runs tasks on the thread pool, and keeps a single actor in this process."""

    resources: HostResources
    bins_fit_in_memory: bool = False

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        for batch in spans(len(items), 2 * self.resources.n_threads):
            yield from run_all(task, items[batch], self.resources.n_threads)

    def start_actors(
        self, make: Callable[[Sequence[Item], HostResources], Actor], items: Sequence[Item]
    ) -> CallActors[Actor]:
        actor = make(items, self.resources)
        return lambda function: [function(actor)]
