"""Where the work on a table that is not in memory is done: here, or on a cluster's machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from woodlot.runtime.threads import run_all, spans

Item = TypeVar("Item")
Result = TypeVar("Result")
Actor = TypeVar("Actor")

Ask: TypeAlias = Callable[[Callable[[Actor], Any]], list[Any]]
"""Has every host apply a function to its actor, all at once, and gives their answers."""


class HostLostError(ConnectionError):
    """The cluster, or a machine that held rows, is gone. The work can only start again."""


class HostsUnavailableError(HostLostError):
    """The scheduler cannot be reached, or no worker is running. The work is not at fault."""


@dataclass(frozen=True)
class HostResources:
    """What one host may use."""

    n_threads: int
    scratch_folders: Sequence[Path]
    n_bytes: int = 0
    """Rows that take more than this go to the scratch folders."""


class Hosts(ABC):
    """Functions and their results may be pickled on the way."""

    @abstractmethod
    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order. Each task gets one thread, and only a few run ahead."""

    @abstractmethod
    def start_actors(
        self, make: Callable[[Sequence[Item], HostResources], Actor], items: Sequence[Item]
    ) -> Ask[Actor]:
        """Share out the items. Each host makes an actor of its own, kept as long as the result."""


@dataclass(frozen=True)
class ThisMachine(Hosts):
    resources: HostResources

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        for wave in spans(len(items), 2 * self.resources.n_threads):
            yield from run_all(task, items[wave], self.resources.n_threads)

    def start_actors(
        self, make: Callable[[Sequence[Item], HostResources], Actor], items: Sequence[Item]
    ) -> Ask[Actor]:
        actor = make(items, self.resources)
        return lambda question: [question(actor)]
