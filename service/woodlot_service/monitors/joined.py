"""A log's predictions joined to its outcomes, and the selections of rows that a report measures.

Every row of the log has a *position*, which counts through the segments in their listed order.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from sqlalchemy import func, select

from woodlot.base.arrays import Array, Bools, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.monitoring.join import BYTES_PER_OUTCOME, UNLABELLED, join_outcomes
from woodlot.schema import Target
from woodlot.schema.labels import find_label, numeric_value
from woodlot_service.backend import Backend
from woodlot_service.monitors.log import END_OF_TIME, Log, Segment
from woodlot_service.monitors.periods import Period
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import SegmentRecord

_BYTES_PER_PREDICTION = 56


@dataclass(frozen=True, eq=False)
class Run:
    """Consecutive rows of one segment, which are in order of time."""

    segment: Segment
    offset: int
    """The position of the segment's first row."""
    rows: range
    """Their positions."""
    joined: "JoinedLog"

    @property
    def model_id(self) -> str:
        assert self.segment.model_id is not None
        return self.segment.model_id

    @property
    def times(self) -> Integers:
        return self.joined.times[self.rows.start : self.rows.stop]

    @property
    def in_segment(self) -> slice:
        return slice(self.rows.start - self.offset, self.rows.stop - self.offset)

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == self.segment.n_rows

    @property
    def is_labelled(self) -> Bools:
        outcomes = self.joined.outcome_of_row[self.rows.start : self.rows.stop]
        return np.asarray(outcomes != UNLABELLED)

    @cached_property
    def n_labelled(self) -> int:
        return int(np.count_nonzero(self.is_labelled))

    def between(self, start: int, end: int = END_OF_TIME) -> "Run":
        first, stop = np.searchsorted(self.times, [start, end]).tolist()
        return Run(self.segment, self.offset, self.rows[first:stop], self.joined)


class JoinedLog:
    """The prediction that an outcome labels may lie outside any period, so all rows are joined."""

    def __init__(self, backend: Backend, log: Log) -> None:
        self.log = log
        self._offsets = list(accumulate((each.n_rows for each in log.predictions), initial=0))
        self._outcome_offsets = list(accumulate((s.n_rows for s in log.outcomes), initial=0))
        n_rows, n_outcomes = self._offsets[-1], self._outcome_offsets[-1]
        backend.allow_memory(_BYTES_PER_PREDICTION * n_rows + 3 * BYTES_PER_OUTCOME * n_outcomes)
        self.times = concatenate_parts(log.predictions, log.times)
        if n_outcomes:
            keys = concatenate_parts(log.outcomes, log.keys)
            arrivals = concatenate_parts(log.outcomes, log.times)
            # The segments are already in order, unless uploads overlapped.
            is_sorted = all(a.last_time <= b.first_time for a, b in pairwise(log.outcomes))
            order = None if is_sorted else np.argsort(arrivals, kind="stable")
            found, self.matched, self.unmatched = join_outcomes(
                keys if order is None else keys[order],
                arrivals if order is None else arrivals[order],
                concatenate_parts(log.predictions, log.keys),
                self.times,
            )
            self.outcome_of_row = found if order is None else np.append(order, UNLABELLED)[found]
        else:
            self.outcome_of_row = np.full(n_rows, UNLABELLED, np.int32)
            self.matched = self.unmatched = 0

    def select(self, period: Period) -> "Selection":
        """The rows of a period, with one run for each segment that has any."""
        spans = zip(self.log.predictions, pairwise(self._offsets), strict=True)
        runs = (Run(segment, start, range(start, stop), self) for segment, (start, stop) in spans)
        return Selection([cut for run in runs if (cut := run.between(*period)).rows])

    def actual(self, positions: Integers, target: Target) -> Floats:
        """The rows' outcomes as class indices or amounts, and NaN if `target` cannot have one."""
        outcomes = self.outcome_of_row[positions]
        actual, labelled = np.full(len(outcomes), np.nan), np.flatnonzero(outcomes != UNLABELLED)
        actual[labelled] = self._values[outcomes[labelled]]
        for segment, (start, stop) in zip(
            self.log.outcomes, pairwise(self._outcome_offsets), strict=True
        ):
            if segment.labels != target.classes:  # They were sent for an earlier or later model.
                own = (start <= outcomes) & (outcomes < stop)
                actual[own] = translate_labels(actual[own], segment.labels, target)
        return actual

    @cached_property
    def _values(self) -> Floats:
        has_amounts = not all(segment.labels for segment in self.log.outcomes)
        return concatenate_parts(self.log.outcomes, self.log.values, "f8" if has_amounts else "f4")


def concatenate_parts(
    segments: Sequence[Segment], read: Callable[[Segment], Array], dtype: str = "i8"
) -> Array:
    """Like `np.concatenate`, without holding all the parts as well."""
    joined, start = np.empty(sum(segment.n_rows for segment in segments), dtype), 0
    for segment in segments:
        joined[start : start + segment.n_rows] = read(segment)
        start += segment.n_rows
    return joined


def translate_labels(values: Array, labels: list[Any], target: Target) -> Floats:
    """Turn indices into `labels`, or amounts if there are none, into the target's own or NaN."""

    def own_value(label: Any) -> float | None:
        if not target.classes:
            return numeric_value(label)
        with suppress(InputError):
            return find_label(target.classes, label)
        return None

    distinct, indices = np.unique(values, return_inverse=True)
    sent = [labels[int(each)] if labels else each for each in distinct.tolist()]
    return np.array(list(map(own_value, sent)), np.float64)[indices]


class Selection:
    """The rows of some runs, such as those of one window."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.n_rows = sum(len(run.rows) for run in runs)
        self.n_labelled = sum(run.n_labelled for run in runs)

    @property
    def first_time(self) -> int:
        return min(int(run.times[0]) for run in self.runs)

    @property
    def last_time(self) -> int:
        return max(int(run.times[-1]) for run in self.runs)

    def by_model(self) -> dict[str, "Selection"]:
        ids = dict.fromkeys(run.model_id for run in self.runs)
        return {id: Selection([run for run in self.runs if run.model_id == id]) for id in ids}

    def sample(self, size: int, *, labelled: bool = False) -> Integers:
        """The positions of all rows or all labelled ones, or of a random `size` of them."""
        counts = [run.n_labelled if labelled else len(run.rows) for run in self.runs]
        taken = np.array(counts, np.int64)
        # A fixed seed gives the same report until the log changes.
        random = np.random.default_rng(0)
        if sum(counts) > size:
            taken = random.multinomial(size, taken / taken.sum()).clip(max=taken)
        parts = [np.zeros(0, np.int64)]
        for run, count, n_taken in zip(self.runs, counts, taken.tolist(), strict=True):
            rows = np.arange(count) if n_taken == count else random.choice(count, n_taken, False)
            if count < len(run.rows):
                rows = np.flatnonzero(run.is_labelled)[rows]
            parts.append(run.rows.start + rows)
        return np.concatenate(parts)

    def latest(self, size: int, *, labelled: bool = False) -> "Selection":
        """The rows from the time of the last `size` rows, or labelled rows."""
        times = np.zeros(0, np.int64)
        for run in sorted(self.runs, key=lambda run: -run.times[-1]):
            if len(times) == size and run.times[-1] < times[0]:
                break
            own = run.times[run.is_labelled] if labelled else run.times
            times = np.sort(np.append(times, own[-size:]))[-size:]
        return self.since(int(times[0]) if len(times) else END_OF_TIME)

    def since(self, start: int) -> "Selection":
        return Selection([cut for run in self.runs if (cut := run.between(start)).rows])


def count_stored_rows(database: Database, monitor_id: str) -> int:
    """The predictions and outcomes that a join would read, at most."""
    query = select(func.sum(SegmentRecord.n_rows)).where(SegmentRecord.monitor_id == monitor_id)
    with database.read() as session:
        return int(session.scalar(query) or 0)
