"""What a fit may use, and how it reports back.

Time is shared out through two deadlines. At the first, an ensemble adds no more members or rounds.
Work that is worth little unfinished, such as one tree or a neighbour search, goes on until the
hard deadline, and so takes time from the steps that follow.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from woodlot.base.warnings import (
    WarningCode,
    WarningItem,
    warn,
)
from woodlot.runtime.hosts import Hosts, Item, Result
from woodlot.runtime.threads import run_all

_LEAST_SHARE = 1 / 12
"""Of all the time, for a step among many. Fewer steps are then taken, but each is of some use."""
_LEAST_HARD_SHARE = 0.5
_LEAST_GROWING, _FAIR_GROWING = 0.25, 2
"""The time for growing trees, as a multiple of the time that resampling and binning took."""


@dataclass(frozen=True)
class FitContext:
    """Threads, randomness, time and a way to report, handed down through nested fits."""

    n_threads: int = 1
    seed: int = 0
    deadline: float = math.inf
    """The `time.monotonic()` after which work that can stop early should."""
    grace: float = 0.0
    """The seconds from `deadline` to `hard_deadline`."""
    started: float = field(default_factory=time.monotonic)
    on_progress: Callable[[float, str], None] | None = None
    """Called, from any thread and often, with the overall progress (0 to 1) and the stage."""
    warnings: list[WarningItem] = field(default_factory=list)
    cluster: Hosts | None = None
    """Takes the members of forests and bagging."""
    is_provisional: bool = False
    """True where the model is only measured, and another is then fitted on all rows."""
    stage: str = ""
    progress_span: tuple[float, float] = (0.0, 1.0)

    @property
    def hard_deadline(self) -> float:
        return self.deadline + self.grace

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    @property
    def seconds_left(self) -> float:
        """Until the hard deadline."""
        return max(0.0, self.hard_deadline - time.monotonic())

    def report_progress(self, done: float) -> None:
        """Say what share of this context's work is done."""
        if self.on_progress is not None:
            self.on_progress(self._overall(done), self.stage)

    def warn(self, code: WarningCode, message: str, column: str | None = None) -> None:
        self._add_warning(warn(code, message, column))

    def _add_warning(self, warning: WarningItem) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def warn_time_limit(self, what_was_cut: str) -> None:
        self.warn("time_limit_reached", f"at the time limit, {what_was_cut}; raise time_limit")

    def with_deadlines(self, deadline: float, hard_deadline: float) -> "FitContext":
        grace = hard_deadline - deadline if hard_deadline > deadline else 0.0
        return replace(self, deadline=deadline, grace=grace)

    def step(
        self, index: int, count: int, stage: str | None = None, *, length: int = 1
    ) -> "FitContext":
        """For `length` of `count` consecutive steps, with their share of the time left."""
        now, share = time.monotonic(), length / (count - index)
        least = min(self.deadline, now + _LEAST_SHARE * (self.deadline - self.started))
        return replace(
            self,
            started=now,
            stage=self.stage if stage is None else stage,
            progress_span=(self._overall(index / count), self._overall((index + length) / count)),
        ).with_deadlines(
            max(least, now + (self.deadline - now) * share),
            now + (self.hard_deadline - now) * max(share, _LEAST_HARD_SHARE),
        )

    def after_preparation(self) -> "FitContext":
        """With time to grow trees, even if resampling and binning used up this step's share."""
        if self.started >= self.hard_deadline:
            return self
        now = time.monotonic()
        took = now - self.started
        growing = max(_LEAST_GROWING * took, min(_FAIR_GROWING * took, self.seconds_left))
        deadline = max(self.deadline, now + growing)
        return self.with_deadlines(deadline, self.hard_deadline)

    def until_deadline(self, items: Iterable[Item], what_was_cut: str) -> Iterator[Item]:
        """The first item, and then each further one while there is time."""
        for index, item in enumerate(items):
            if index and self.out_of_time:
                self.warn_time_limit(what_was_cut)
                return
            yield item

    def run_members(
        self,
        make: Callable[[int], tuple[Result, list[WarningItem]]],
        count: int,
        collect: Callable[[int, Result], None],
    ) -> int:
        """Make an ensemble's members side by side: on the cluster, or else on threads.

        `make` also gives its warnings, which on a cluster would otherwise stay there.
        Returns how many to keep, which the deadline can lower to one. They are the first ones.
        """
        finished, first_skipped = itertools.count(1), [count]

        def finish(index: int, made: tuple[Result, list[WarningItem]]) -> None:
            member, warnings = made
            for warning in warnings:
                self._add_warning(warning)
            collect(index, member)
            self.report_progress(next(finished) / count)

        def make_in_time(index: int) -> None:
            if index and self.out_of_time:
                first_skipped.append(index)
            else:
                finish(index, make(index))

        if self.cluster is None:
            run_all(make_in_time, range(count), self.n_threads)
        else:
            for index, made in enumerate(self.cluster.map(make, range(count))):
                finish(index, made)
                if self.out_of_time:
                    first_skipped.append(index + 1)
                    break
        if (n_kept := min(first_skipped)) < count:
            self.warn_time_limit("a forest or bagging stopped with fewer members than n_estimators")
        return n_kept

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on another machine has one thread, another clock, and nobody to report to."""
        return _on_arrival, (self.seed, self.deadline - time.monotonic(), self.grace, self.warnings)

    def _overall(self, done: float) -> float:
        start, stop = self.progress_span
        return start + done * (stop - start)


def _on_arrival(seed: int, seconds: float, grace: float, warnings: list[WarningItem]) -> FitContext:
    return FitContext(
        seed=seed, deadline=time.monotonic() + seconds, grace=grace, warnings=warnings
    )


def hit_time_limit(warnings: Iterable[WarningItem]) -> bool:
    return any(each["code"] == "time_limit_reached" for each in warnings)
