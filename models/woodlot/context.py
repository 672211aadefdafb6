"""What a fit may use, and how it reports back."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from woodlot.errors import Notice
from woodlot.hosts import Hosts, Result
from woodlot.threads import run_all


@dataclass(frozen=True)
class FitContext:
    """Threads, randomness, time and a way to report, handed down through nested fits."""

    n_threads: int = 1
    seed: int = 0
    deadline: float = math.inf
    """The `time.monotonic()` after which work that can stop early should."""
    listener: Callable[[float, str], None] | None = None
    """Called, from any thread and often, with the overall progress (0 to 1) and the stage."""
    notices: list[Notice] = field(default_factory=list)
    cluster: Hosts | None = None
    """Takes the members of forests and bagging."""
    is_provisional: bool = False
    """True where the model is only measured, and another is then fitted on all rows."""
    stage: str = ""
    progress_span: tuple[float, float] = (0.0, 1.0)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def report(self, done: float) -> None:
        """Say what share of this context's work is done."""
        if self.listener is not None:
            self.listener(self._overall(done), self.stage)

    def warn(self, code: str, message: str, column: str | None = None) -> None:
        notice = Notice(code, message, column)
        if notice not in self.notices:
            self.notices.append(notice)

    def step(
        self, index: int, count: int, stage: str | None = None, *, length: int = 1
    ) -> "FitContext":
        """For `length` of `count` consecutive steps, with their share of the time left."""
        now = time.monotonic()
        return replace(
            self,
            deadline=now + (self.deadline - now) * length / (count - index),
            stage=self.stage if stage is None else stage,
            progress_span=(self._overall(index / count), self._overall((index + length) / count)),
        )

    def run_members(
        self, make: Callable[[int], Result], count: int, collect: Callable[[int, Result], None]
    ) -> None:
        """Make an ensemble's members side by side: on the cluster, or else on threads."""
        finished = itertools.count(1)

        def finish(index: int, member: Result) -> None:
            collect(index, member)
            self.report(next(finished) / count)

        if self.cluster is None:
            run_all(lambda index: finish(index, make(index)), range(count), self.n_threads)
            return
        for index, member in enumerate(self.cluster.map(make, range(count))):
            finish(index, member)

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on another machine has one thread, another clock, and nobody to report to."""
        return _on_arrival, (self.seed, self.deadline - time.monotonic(), self.notices)

    def _overall(self, done: float) -> float:
        start, stop = self.progress_span
        return start + done * (stop - start)


def _on_arrival(seed: int, seconds_left: float, notices: list[Notice]) -> FitContext:
    return FitContext(seed=seed, deadline=time.monotonic() + seconds_left, notices=notices)
