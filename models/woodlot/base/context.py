"""`FitContext`: the threads, seed and time that a fit may use, and its progress and warnings.

A fit has two deadlines. At the soft one, an ensemble stops adding members or boosting rounds.
Work that is useless unless finished, such as one tree or a neighbour search, continues until the
hard deadline, and so takes time from later steps.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.runtime.hosts import Hosts, Item, Result
from woodlot.runtime.threads import run_all

_MIN_STEP_FRACTION = 1 / 12
"""Each step gets at least this fraction of the total time, even if later steps are then skipped."""
_MIN_HARD_STEP_FRACTION = 0.5
"""A step may overrun its soft deadline until it has used this fraction of the remaining time."""
_MIN_GROWING_RATIO, _PREFERRED_GROWING_RATIO = 0.25, 2
"""The time for growing trees, as a multiple of the time that resampling and binning took."""


@dataclass(frozen=True)
class FitContext:
    """The resources and the reporting channels of a fit. Nested fits get modified copies."""

    n_threads: int = 1
    seed: int = 0
    deadline: float = math.inf
    """The soft deadline, as a `time.monotonic()` value."""
    grace: float = 0.0
    """The seconds from `deadline` to `hard_deadline`."""
    started: float = field(default_factory=time.monotonic)
    on_progress: Callable[[float, str], None] | None = None
    """Receives the overall progress (0 to 1) and the stage. Any thread may call it, and often."""
    warnings: list[WarningItem] = field(default_factory=list)
    cluster: Hosts | None = None
    """If set, the members of forests and bagging are fitted on this cluster."""
    is_provisional: bool = False
    """True if the model is only for validation, and will be refitted on all rows."""
    stage: str = ""
    progress_span: tuple[float, float] = (0.0, 1.0)
    """The range of the overall progress that this context's work covers."""

    @property
    def hard_deadline(self) -> float:
        return self.deadline + self.grace

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    @property
    def seconds_left(self) -> float:
        """The time until the hard deadline."""
        return max(0.0, self.hard_deadline - time.monotonic())

    def report_progress(self, done: float) -> None:
        """Report the fraction of this context's work that is done."""
        if self.on_progress is not None:
            self.on_progress(self._overall(done), self.stage)

    def warn(self, code: WarningCode, message: str, column: str | None = None) -> None:
        self._add_warning(warn(code, message, column))

    def _add_warning(self, warning: WarningItem) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def warn_time_limit(self, consequence: str) -> None:
        self.warn("time_limit_reached", f"at the time limit, {consequence}; raise time_limit")

    def with_deadlines(self, deadline: float, hard_deadline: float) -> "FitContext":
        grace = hard_deadline - deadline if hard_deadline > deadline else 0.0
        return replace(self, deadline=deadline, grace=grace)

    def step(
        self, index: int, count: int, stage: str | None = None, *, length: int = 1
    ) -> "FitContext":
        """The context for `length` of `count` consecutive steps, starting at step `index`.

        The steps get a proportional part of the remaining time and of the progress range.
        """
        now, fraction = time.monotonic(), length / (count - index)
        earliest = min(self.deadline, now + _MIN_STEP_FRACTION * (self.deadline - self.started))
        return replace(
            self,
            started=now,
            stage=self.stage if stage is None else stage,
            progress_span=(self._overall(index / count), self._overall((index + length) / count)),
        ).with_deadlines(
            max(earliest, now + (self.deadline - now) * fraction),
            now + (self.hard_deadline - now) * max(fraction, _MIN_HARD_STEP_FRACTION),
        )

    def after_preparation(self) -> "FitContext":
        """Extend the deadline so that trees can grow, even if resampling and binning overran."""
        if self.started >= self.hard_deadline:
            return self
        now = time.monotonic()
        elapsed = now - self.started
        growing = max(
            _MIN_GROWING_RATIO * elapsed, min(_PREFERRED_GROWING_RATIO * elapsed, self.seconds_left)
        )
        deadline = max(self.deadline, now + growing)
        return self.with_deadlines(deadline, self.hard_deadline)

    def until_deadline(self, items: Iterable[Item], consequence: str) -> Iterator[Item]:
        """Yield the first item, and then further items until the soft deadline."""
        for index, item in enumerate(items):
            if index and self.out_of_time:
                self.warn_time_limit(consequence)
                return
            yield item

    def run_members(
        self,
        fit_member: Callable[[int], tuple[Result, list[WarningItem]]],
        count: int,
        collect: Callable[[int, Result], None],
    ) -> int:
        """Fit an ensemble's members in parallel, on the cluster if there is one or else on threads.

        `fit_member` also returns its warnings, because a cluster's workers cannot add them here.
        Returns n such that the first n members are fitted. The deadline can lower n to 1.
        """
        finished, first_skipped = itertools.count(1), [count]

        def finish(index: int, result: tuple[Result, list[WarningItem]]) -> None:
            member, warnings = result
            for warning in warnings:
                self._add_warning(warning)
            collect(index, member)
            self.report_progress(next(finished) / count)

        def fit_unless_late(index: int) -> None:
            if index and self.out_of_time:
                first_skipped.append(index)
            else:
                finish(index, fit_member(index))

        if self.cluster is None:
            run_all(fit_unless_late, range(count), self.n_threads)
        else:
            for index, result in enumerate(self.cluster.map(fit_member, range(count))):
                finish(index, result)
                if self.out_of_time:
                    first_skipped.append(index + 1)
                    break
        if (n_kept := min(first_skipped)) < count:
            self.warn_time_limit("a forest or bagging stopped with fewer members than n_estimators")
        return n_kept

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle for another machine, which has one thread, its own clock and no callback."""
        return _unpickle_context, (
            self.seed,
            self.deadline - time.monotonic(),
            self.grace,
            self.warnings,
        )

    def _overall(self, done: float) -> float:
        start, stop = self.progress_span
        return start + done * (stop - start)


def _unpickle_context(
    seed: int, seconds: float, grace: float, warnings: list[WarningItem]
) -> FitContext:
    return FitContext(
        seed=seed, deadline=time.monotonic() + seconds, grace=grace, warnings=warnings
    )


def hit_time_limit(warnings: Iterable[WarningItem]) -> bool:
    return any(warning["code"] == "time_limit_reached" for warning in warnings)
