"""Arrow's many types as the few that the parser reads, with the values that CSV would show."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.io.chunks import Rechunker
from woodlot.io.content import Content, refusing_damage
from woodlot.runtime.threads import spans
from woodlot.schema.cells import as_mixed
from woodlot.schema.numbers import duration_warning
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.parsing import STORAGE_TYPES
from woodlot.schema.sources import TICKS_PER_SECOND, duration_seconds
from woodlot.schema.tables import RawTable, require_distinct_names, tidy_name

_TICKS_A_DAY = {pa.date32(): 1, pa.date64(): 86_400_000}
_FIRST_AND_LAST_SECOND = [
    (moment - datetime(1970, 1, 1)).total_seconds() for moment in (datetime.min, datetime.max)
]


def plain_column(
    field: pa.Field, cells: pa.ChunkedArray
) -> tuple[pa.ChunkedArray, list[WarningItem]]:
    try:
        plain = plain_cells(cells)
    except (pa.ArrowException, OverflowError, ValueError, KeyError) as error:
        raise InputError(
            "unsupported_type",
            f"column {field.name!r}, of the type {str(field.type)[:80]}, cannot be read "
            f"({str(error)[:200]}); convert it to numbers, text, dates or times",
        ) from None
    if pa.types.is_duration(field.type):
        return plain, [duration_warning(field.name)]
    unregistered = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    extension = getattr(field.type, "extension_name", unregistered.decode(errors="replace"))
    if not extension or extension.startswith("arrow."):
        return plain, []
    message = (
        f"column {field.name!r} has the type {extension}, and was read as the values that "
        "store it; convert it to numbers, text, dates or times"
    )
    return plain, [warn("stored_values", message, field.name)]


def plain_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    kind, types = cells.type, pa.types
    if kind == pa.uuid():
        return _as_texts([cell and str(cell) for cell in cells.to_pylist()])
    if kind == pa.bool8():
        return cells.cast(pa.int8()).cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType):
        return plain_cells(cells.cast(kind.storage_type))
    if types.is_dictionary(kind):
        parts = [
            plain_cells(pa.chunked_array([c.dictionary])).take(c.indices) for c in cells.chunks
        ]
        if len({part.type for part in parts}) == 1:
            return pa.chunked_array([c for part in parts for c in part.chunks], parts[0].type)
        return plain_cells(cells.cast(kind.value_type))
    if types.is_run_end_encoded(kind):
        return plain_cells(pc.run_end_decode(cells))
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_float64(kind):
        return cells
    if types.is_floating(kind):
        # By its shortest spelling, a float32 of 0.1 stays 0.1 and not 0.10000000149.
        return cells.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    if types.is_decimal(kind):
        return _decimals(cells)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return _temporal(cells)
    if types.is_nested(kind) or types.is_interval(kind):
        return pa.chunked_array([as_mixed(cells.to_pylist())])
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are not text
        return _as_texts([cell if cell is None else cell.hex() for cell in cells.to_pylist()])


def _as_texts(texts: list[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([texts], pa.string())


def _decimals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole numbers keep every digit. Others go by their text, which rounds them as in CSV."""
    with suppress(pa.ArrowInvalid):
        digits = cells.cast(pa.decimal256(76, 0)).cast(pa.string())
        with suppress(pa.ArrowInvalid):
            return digits.cast(pa.int64())
        return digits
    return cells.cast(pa.string()).cast(pa.float64())


def _temporal(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = cells.type
    if pa.types.is_time(kind):
        return cells.cast(STORAGE_TYPES["time"], safe=False)
    if pa.types.is_duration(kind):
        return duration_seconds(cells)
    ticks = cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    is_date = pa.types.is_date(kind)
    a_second = _TICKS_A_DAY[kind] / 86_400 if is_date else TICKS_PER_SECOND[kind.unit]
    seconds = pc.divide(ticks.cast(pa.float64(), safe=False), float(a_second))
    first, last = _FIRST_AND_LAST_SECOND
    if pc.any(pc.or_(pc.less(seconds, first), pc.greater(seconds, last))).as_py():
        raise ValueError("a date lies outside the years 1 to 9999")
    return cells.cast(pa.date32() if is_date else pa.timestamp("us", kind.tz), safe=False)


# MERGED from woodlot.schema.readers.columnar:
# Parquet and Arrow files.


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
    rows = Rechunker(chain([schema.empty_table()], _validated(batches, limits)))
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
