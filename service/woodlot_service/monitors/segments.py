"""The format of a monitor's log: runs of predictions or outcomes, stored by column.

A segment's parts can be read separately, so a report never loads the rows' cells:

- `times`: when each row was scored or received, in ascending order, as compressed differences.
- `keys`: the hashes of the keys, as int64.
- `numbers`: the model's outputs or the outcomes' values, as an Arrow stream.
- `cells`: the text of the keys and the model's inputs, as a compressed Arrow stream.
- `bin_counts`: the inputs and scores in the bins of the model's reference, as compressed int64.

Times are in nanoseconds, and the rows of one request are a nanosecond apart. So the order of times
is the order of rows, however segments overlap or are merged.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.evaluation.scores import from_arrow_column, to_arrow_column
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.tables import SegmentRecord

MAX_ROWS = 65_536
MAX_BYTES = 32 * MEGABYTE
SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR

KEY_COLUMN = ""
"""The name of the keys' text among the cells. A key may also be an input, which has its name."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_INT64 = np.dtype("<i8")


def to_nanoseconds(timestamp: datetime) -> int:
    """The log's form of a time with a zone. A time beyond the range of int64 becomes its end."""
    return max(0, min((timestamp - _EPOCH) // _MICROSECOND * 1000, np.iinfo(np.int64).max))


def to_datetime(nanoseconds: int) -> datetime:
    return _EPOCH + int(nanoseconds) // 1000 * _MICROSECOND


@dataclass(frozen=True)
class Rows:
    """The content of a segment in memory, for writing and merging."""

    times: Integers
    keys: Integers
    numbers: pa.Table
    cells: pa.Table | None = None
    bin_counts: Integers | None = None
    """None if they are not known. A reader then counts the cells."""
    model_id: str | None = None
    labels: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, record: SegmentRecord) -> Self:
        return cls(
            decode_times(record.times),
            decode_keys(record.keys),
            decode_table(record.numbers),
            None if record.cells is None else decode_table(record.cells),
            None if record.bin_counts is None else decode_integers(record.bin_counts),
            record.model_id,
            record.labels,
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> "Rows":
        """The rows of one model, or outcomes with the same labels, in order of time."""
        first = parts[0]
        counts = [part.bin_counts for part in parts if part.bin_counts is not None]
        can_add = len(counts) == len(parts) and len(set(map(len, counts))) == 1
        joined = cls(
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.keys for part in parts]),
            pa.concat_tables(part.numbers for part in parts),
            None if first.cells is None else pa.concat_tables(part.cells for part in parts),
            model_id=first.model_id,
            labels=first.labels,
        )
        order = np.argsort(joined.times, kind="stable")
        return joined.take(order, np.sum(counts, axis=0) if can_add else None)

    def take(self, rows: Integers, bin_counts: Integers | None = None) -> "Rows":
        cells = None if self.cells is None else self.cells.take(rows)
        columns = self.times[rows], self.keys[rows], self.numbers.take(rows), cells
        return Rows(*columns, bin_counts, self.model_id, self.labels)

    def record(self, monitor_id: str) -> SegmentRecord:
        tables = [table for table in (self.numbers, self.cells) if table is not None]
        return SegmentRecord(
            monitor_id=monitor_id,
            model_id=self.model_id,
            first_time=int(self.times[0]),
            last_time=int(self.times[-1]),
            n_rows=len(self.times),
            n_without_key=len(self.keys) - int(np.count_nonzero(self.keys)),
            n_bytes=self.times.nbytes + self.keys.nbytes + sum(table.nbytes for table in tables),
            labels=self.labels,
            bin_counts=None if self.bin_counts is None else _encode_integers(self.bin_counts),
            times=_encode_integers(np.diff(self.times, prepend=0)),
            keys=self.keys.astype(_INT64).tobytes(),
            numbers=_encode_table(self.numbers, None),
            cells=None if self.cells is None else _encode_table(self.cells, "zstd"),
        )


def outcome_segments(
    monitor_id: str, keys: Integers, values: Floats, labels: Sequence[Any] = ()
) -> list[SegmentRecord]:
    """The records to add for outcomes that are received now.

    For a classifier, `values` are indices into `labels`. NaN is no value.
    """
    times, records = time.time_ns() + np.arange(len(keys)), []
    # Every index of a class is exact in float32, which halves what a report reads.
    values = values.astype(np.float32 if labels else np.float64)
    for start in range(0, len(keys), MAX_ROWS):
        part = slice(start, start + MAX_ROWS)
        rows = Rows(times[part], keys[part], pa.table({"value": values[part]}), labels=[*labels])
        records.append(rows.record(monitor_id))
    return records


def numbers_table(columns: dict[str, Array | None]) -> pa.Table:
    """The `numbers` of a segment. A column may be a matrix, and is left out if it is None."""
    given = {name: values for name, values in columns.items() if values is not None}
    return pa.table({name: to_arrow_column(values) for name, values in given.items()})


def numbers_of(table: pa.Table) -> dict[str, Array]:
    """The inverse of `numbers_table`. The arrays may be read-only."""
    return {name: from_arrow_column(table[name]) for name in table.column_names}


def decode_times(data: bytes) -> Integers:
    return np.cumsum(decode_integers(data))


def decode_keys(data: bytes) -> Integers:
    return np.frombuffer(data, _INT64)


def decode_integers(data: bytes) -> Integers:
    n_bytes = int.from_bytes(data[:8], "little")
    return np.frombuffer(pa.decompress(data[8:], n_bytes, "zstd"), _INT64)


def decode_table(data: bytes, names: Sequence[str] | None = None) -> pa.Table:
    """A stored table, or those of `names` that it has. Other columns are not decompressed."""
    reader = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))
    if names is None:
        return reader.read_all()
    fields = [index for index, name in enumerate(reader.schema.names) if name in names]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields or [0])
    return pa.ipc.open_stream(data, options=options).read_all().select(range(len(fields)))


def _encode_integers(values: Integers) -> bytes:
    raw = values.astype(_INT64).tobytes()
    return len(raw).to_bytes(8, "little") + bytes(pa.compress(raw, "zstd", asbytes=True))


def _encode_table(table: pa.Table, compression: str | None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue().to_pybytes())
