"""Reads a monitor's log, one part of one segment at a time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlalchemy import Select, and_, bindparam, exists, or_, select
from sqlalchemy.orm import Session

from woodlot.base.arrays import Array, Floats, Integers
from woodlot_service.monitors import segments
from woodlot_service.storage.database import Database, find_or_404
from woodlot_service.storage.tables import (
    JobRecord,
    JobStatus,
    ModelRecord,
    MonitorRecord,
    SegmentRecord,
)

END_OF_TIME = 2**63 - 1

IS_PUBLISHED = or_(
    SegmentRecord.job_id.is_(None),
    exists().where(
        JobRecord.id == SegmentRecord.job_id,
        JobRecord.attempt == SegmentRecord.attempt,
        JobRecord.status == JobStatus.SUCCEEDED,
    ),
)
HAS_MODEL = or_(
    SegmentRecord.model_id.is_(None), exists().where(ModelRecord.id == SegmentRecord.model_id)
)
IS_VISIBLE = and_(IS_PUBLISHED, HAS_MODEL)


class Segment(NamedTuple):
    """A segment's rows in some period. The times and counts are of those rows only."""

    serial: int
    model_id: str | None
    """None for outcomes."""
    labels: list[Any]
    first_time: int
    last_time: int
    n_rows: int
    n_without_key: int
    rows: slice = slice(None)
    """Which of the stored rows these are."""

    @property
    def is_whole(self) -> bool:
        return self.rows == slice(None)


class Outputs(NamedTuple):
    """What a model answered, in the form of the same fields of `HeldOutScores`."""

    predicted: Array
    """Class indices, at each request's own threshold, or values. With an exposure, totals."""
    scores: Floats | None = None
    """Binary: the positive class's probability. Multiclass: a column for each class."""
    exposure: Floats | None = None

    def take(self, rows: slice | Integers) -> "Outputs":
        given = {name: each for name, each in self._asdict().items() if each is not None}
        return Outputs(**{name: values[rows] for name, values in given.items()})

    def scores_or_rates(self) -> Floats:
        """What `ScoredRows.outputs` was."""
        if self.scores is not None:
            return self.scores
        return self.predicted if self.exposure is None else self.predicted / self.exposure


@dataclass(frozen=True)
class Log:
    """A monitor's unexpired rows from `start` up to but not including `end`, in nanoseconds.

    Segments are listed by their first time. Those of different processes overlap, so only `times`
    gives the order of rows.
    """

    session: Session
    monitor: MonitorRecord
    start: int
    end: int
    _stored: list[Segment]

    def between(self, start: int | None = None, end: int | None = None) -> "Log":
        """The part of this log that lies in a period."""
        start, end = max(self.start, start or 0), self.end if end is None else min(self.end, end)
        return Log(self.session, self.monitor, start, end, self._stored)

    @cached_property
    def predictions(self) -> list[Segment]:
        return self._in_period([each for each in self._stored if each.model_id is not None])

    @cached_property
    def outcomes(self) -> list[Segment]:
        """The outcomes that were received in the period."""
        return self._in_period([each for each in self._stored if each.model_id is None])

    def times(self, segment: Segment) -> Integers:
        return segments.decode_times(self._read(segment, "times"))[segment.rows]

    def keys(self, segment: Segment) -> Integers:
        """The hashes of the keys, with `NO_KEY` for a row that had none."""
        return segments.decode_keys(self._read(segment, "keys"))[segment.rows]

    def outputs(self, segment: Segment) -> Outputs:
        return Outputs(**self._numbers(segment))

    def values(self, segment: Segment) -> Floats:
        """The values of outcomes: amounts, or indices into `segment.labels`."""
        return self._numbers(segment)["value"]

    def cells(self, segment: Segment, names: Sequence[str] | None = None) -> pa.Table:
        """The logged columns of predictions, or those of them that are in `names`.

        `KEY_COLUMN` has the keys' text. The model's inputs follow, typed by its rules. Last come
        the other columns that its training request names, as text, and null where not sent.
        """
        return segments.decode_table(self._read(segment, "cells"), names)[segment.rows]

    def stored_bin_counts(self, segment: Segment) -> Integers | None:
        """The counts of a whole segment, if it has any. Otherwise its cells must be counted."""
        data = self._read(segment, "bin_counts") if segment.is_whole else None
        return None if data is None else segments.decode_integers(data)

    def _numbers(self, segment: Segment) -> dict[str, Array]:
        table = segments.decode_table(self._read(segment, "numbers"))
        return {name: values[segment.rows] for name, values in segments.numbers_of(table).items()}

    def _read(self, segment: Segment, part: str) -> Any:
        found = self.session.connection().execute(_query_of(part), {"serial": segment.serial})
        return found.scalar_one()

    def _in_period(self, stored: list[Segment]) -> list[Segment]:
        overlapping = [s for s in stored if s.last_time >= self.start and s.first_time < self.end]
        return list(filter(None, map(self._cut, overlapping)))

    def _cut(self, whole: Segment) -> Segment | None:
        if self.start <= whole.first_time and whole.last_time < self.end:
            return whole
        times = self.times(whole)
        rows = slice(*np.searchsorted(times, [self.start, self.end]).tolist())
        if not len(times := times[rows]):
            return None
        n_keyed = np.count_nonzero(self.keys(whole)[rows]) if whole.n_without_key else len(times)
        return whole._replace(
            first_time=int(times[0]),
            last_time=int(times[-1]),
            n_rows=len(times),
            n_without_key=len(times) - int(n_keyed),
            rows=rows,
        )


@cache
def _query_of(part: str) -> Select[Any]:
    """A report reads thousands of parts, and building a query takes longer than running it."""
    columns = SegmentRecord.__table__.columns
    return select(columns[part]).where(columns["serial"] == bindparam("serial"))


@contextmanager
def open_log(database: Database, monitor_id: str) -> Iterator[Log]:
    """The log as it is now. Writes, merges and deletions during the block do not change it.

    The block holds a connection, so it must not open another: load any models before it.
    """
    columns = [getattr(SegmentRecord, name) for name in Segment._fields if name != "rows"]
    query = select(*columns).where(SegmentRecord.monitor_id == monitor_id, IS_VISIBLE)
    with database.snapshot() as session:
        monitor = find_monitor(session, monitor_id)
        rows = session.execute(query.order_by(SegmentRecord.first_time, SegmentRecord.serial))
        stored = [Segment(*row) for row in rows]
        yield Log(session, monitor, oldest_kept(monitor.keep_days), END_OF_TIME, stored)


def oldest_kept(keep_days: float) -> int:
    """The time before which rows have expired."""
    return max(0, time.time_ns() - round(keep_days * segments.DAY))


def find_monitor(session: Session, monitor_id: str, *, lock: bool = False) -> MonitorRecord:
    return find_or_404(session, MonitorRecord, monitor_id, lock=lock)


def get_monitor(database: Database, monitor_id: str) -> MonitorRecord:
    with database.read() as session:
        return find_monitor(session, monitor_id)
