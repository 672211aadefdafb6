"""Parquet and Arrow files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    warn,
)
from woodlot.schema.names import require_distinct_names, tidy_name
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.parts import Recut
from woodlot.schema.readers.arrow_types import plain_column
from woodlot.schema.readers.content import Content, refusing_damage
from woodlot.schema.tables import RawTable
from woodlot.threads import spans

_BYTES_A_VALUE = 8
_PART_CELLS, _FEWEST_PART_ROWS, _MOST_PART_ROWS = 2**22, 2**9, 2**16
_MOST_HELD_BYTES, _MOST_HELD_BYTES_A_COLUMN = 2**26, 2**21
_UNNAMED_INDEX = "__index_level_"
_DAMAGE = (pa.ArrowException, OSError, ValueError)


def read_parquet_file(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    with refusing_damage("Parquet file", *_DAMAGE):
        file = pq.ParquetFile(
            pa.BufferReader(data), pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        n_rows, n_columns = file.metadata.num_rows, file.metadata.num_columns
        limits.check_columns(n_columns)
        limits.check_rows(n_rows)
        limits.check_size(n_rows * n_columns * _BYTES_A_VALUE)
        batches = chain.from_iterable(
            _batches_of_group(file, group, limits) for group in range(file.num_row_groups)
        )
        yield from _read_batches(file.schema_arrow, batches, Reading(format="parquet"), limits)


def _batches_of_group(file: pq.ParquetFile, group: int, limits: Limits) -> Iterator[pa.RecordBatch]:
    """pyarrow holds a page and a dictionary of each column, which for many columns is gigabytes.

    So those are read a few at a time into a scratch file, and put side by side from there.
    """
    schema, sizes = file.schema_arrow, file.metadata.row_group(group)
    read = partial(file.iter_batches, _rows_a_part(sizes.num_columns), [group])
    n_bytes = min(sizes.total_byte_size, sizes.num_columns * _MOST_HELD_BYTES_A_COLUMN)
    is_flat = len(set(schema.names)) == sizes.num_columns
    if n_bytes <= _MOST_HELD_BYTES or not is_flat:
        yield from read()
        return
    with tempfile.TemporaryFile() as scratch:
        slabs: list[list[tuple[int, int]]] = []
        for columns in spans(len(schema), 1 + len(schema) * _MOST_HELD_BYTES // n_bytes):
            slabs.append([])
            for batch in read(schema.names[columns]):
                offset, stream = scratch.tell(), pa.BufferOutputStream()
                with pa.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write_batch(batch)
                slabs[-1].append((offset, scratch.write(stream.getvalue())))
                limits.check_size(scratch.tell())
        for side_by_side in zip(*slabs, strict=True):
            arrays = []
            for offset, length in side_by_side:
                scratch.seek(offset)
                arrays += pa.ipc.open_stream(scratch.read(length)).read_next_batch().columns
            yield pa.record_batch(arrays, schema)


def read_arrow_file(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Either form: the file, which Feather is too, or the stream."""
    with refusing_damage("Arrow file", *_DAMAGE):
        if data[:1] == b"A":
            reader = pa.ipc.open_file(pa.py_buffer(data))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(pa.py_buffer(data))
        limits.check_columns(len(reader.schema))
        yield from _read_batches(reader.schema, batches, Reading(format="arrow"), limits)


def _rows_a_part(n_columns: int) -> int:
    return min(max(_PART_CELLS // max(1, n_columns), _FEWEST_PART_ROWS), _MOST_PART_ROWS)


def _validated(batches: Iterable[pa.RecordBatch], limits: Limits) -> Iterator[pa.Table]:
    n_rows = 0
    for batch in batches:
        n_rows += batch.num_rows
        limits.check_rows(n_rows)
        limits.check_size(n_rows * batch.num_columns * _BYTES_A_VALUE)
        batch.validate(full=True)  # pyarrow's functions trust offsets and indices.
        yield pa.table(batch)


def _read_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], reading: Reading, limits: Limits
) -> Iterator[RawTable]:
    rows = Recut(chain([schema.empty_table()], _validated(batches, limits)))
    index, n_rows, n_bytes = _named_range(schema), 0, 0
    while (table := rows.take(_rows_a_part(len(schema)))).num_rows:
        names, columns, warnings = [], [], []
        for position, (field, cells) in enumerate(zip(schema, table.columns, strict=True), 1):
            if field.name.startswith(_UNNAMED_INDEX) and pa.types.is_integer(field.type):
                message = f"left out {field.name!r}, the row numbers of a pandas frame"
                warnings.append(warn("index_column", message))
                continue
            names.append(tidy_name(field.name, position))
            cells, found = plain_column(field.with_name(names[-1]), cells)
            columns.append(cells)
            warnings += found
        for name, numbers in index.items():
            if name not in names and len(own := numbers[n_rows:][: table.num_rows]) == len(table):
                names.append(name)
                columns.append(pa.array(own, pa.int64()))
        require_distinct_names(names)
        part = RawTable(pa.table(columns, names=names), reading, [] if n_rows else warnings)
        n_rows, n_bytes = n_rows + table.num_rows, n_bytes + part.cells.nbytes
        limits.check_size(n_bytes)
        if columns:
            yield part


def _named_range(schema: pa.Schema) -> dict[str, range]:
    """pandas saves an index of evenly spaced numbers, such as years, in the metadata alone."""
    with suppress(LookupError, TypeError, ValueError, OverflowError, AttributeError):
        (index,) = schema.pandas_metadata["index_columns"]
        return {index["name"].strip(): range(index["start"], index["stop"], index["step"])}
    return {}
