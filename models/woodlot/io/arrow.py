"""Reads Parquet and Arrow files in chunks.

Arrow's many types are converted to the few that `CellParser` reads, with the values that the same
table would have as CSV.
"""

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
from woodlot.base.warnings import WarningItem, warn
from woodlot.io.chunks import Rechunker
from woodlot.io.content import Content, corruption_errors
from woodlot.runtime.threads import spans
from woodlot.schema.cells import as_mixed
from woodlot.schema.numbers import duration_warning
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.orders import common_order, is_ordered
from woodlot.schema.parsing import STORAGE_TYPES
from woodlot.schema.sources import TICKS_PER_SECOND, duration_seconds
from woodlot.schema.tables import RawTable, require_distinct_names, tidy_name

_TICKS_PER_DAY = {pa.date32(): 1, pa.date64(): 86_400_000}
_FIRST_AND_LAST_SECOND = [
    (timestamp - datetime(1970, 1, 1)).total_seconds() for timestamp in (datetime.min, datetime.max)
]

_BYTES_PER_VALUE = 8
_CHUNK_CELLS, _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 2**22, 2**9, 2**16
_MAX_BUFFER_BYTES, _MAX_BUFFER_BYTES_PER_COLUMN = 2**26, 2**21
_UNNAMED_INDEX = "__index_level_"
_READ_ERRORS = (pa.ArrowException, OSError, ValueError)


def read_parquet_file(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Read a Parquet file in chunks, after checking the sizes in its footer against `limits`."""
    with corruption_errors("Parquet file", *_READ_ERRORS):
        file = pq.ParquetFile(
            pa.BufferReader(data), pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        n_rows, n_columns = file.metadata.num_rows, file.metadata.num_columns
        limits.check_columns(n_columns)
        limits.check_rows(n_rows)
        limits.check_size(n_rows * n_columns * _BYTES_PER_VALUE)
        batches = chain.from_iterable(
            _batches_of_group(file, group, limits) for group in range(file.num_row_groups)
        )
        yield from _read_batches(file.schema_arrow, batches, Reading(format="parquet"), limits)


def read_arrow_file(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    """Read an Arrow IPC file (which includes Feather 2) or an Arrow IPC stream in chunks."""
    with corruption_errors("Arrow file", *_READ_ERRORS):
        if data[:1] == b"A":
            reader = pa.ipc.open_file(pa.py_buffer(data))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(pa.py_buffer(data))
        limits.check_columns(len(reader.schema))
        yield from _read_batches(reader.schema, batches, Reading(format="arrow"), limits)


def _simplify_column(
    field: pa.Field, cells: pa.ChunkedArray
) -> tuple[pa.ChunkedArray, list[WarningItem]]:
    """The column in a supported type, with a warning if the conversion may change its meaning."""
    try:
        plain = _simplify_cells(cells)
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


def _simplify_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    arrow_type, types = cells.type, pa.types
    if arrow_type == pa.uuid():
        return _as_texts([cell and str(cell) for cell in cells.to_pylist()])
    if arrow_type == pa.bool8():
        return cells.cast(pa.int8()).cast(pa.bool_())
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _simplify_cells(cells.cast(arrow_type.storage_type))
    if types.is_dictionary(arrow_type):
        chunks = [
            _simplify_cells(pa.chunked_array([c.dictionary])).take(c.indices) for c in cells.chunks
        ]
        if len({chunk.type for chunk in chunks}) == 1:
            return pa.chunked_array([c for chunk in chunks for c in chunk.chunks], chunks[0].type)
        return _simplify_cells(cells.cast(arrow_type.value_type))
    if types.is_run_end_encoded(arrow_type):
        return _simplify_cells(pc.run_end_decode(cells))
    if types.is_boolean(arrow_type) or types.is_integer(arrow_type) or types.is_float64(arrow_type):
        return cells
    if types.is_floating(arrow_type):
        # Casting through text keeps a float32 of 0.1 as 0.1, rather than 0.10000000149.
        return cells.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    if types.is_decimal(arrow_type):
        return _decimals(cells)
    if types.is_temporal(arrow_type) and not types.is_interval(arrow_type):
        return _temporal(cells)
    if types.is_nested(arrow_type) or types.is_interval(arrow_type):
        return pa.chunked_array([as_mixed(cells.to_pylist())])
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are not text
        return _as_texts([cell if cell is None else cell.hex() for cell in cells.to_pylist()])


def _as_texts(texts: list[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([texts], pa.string())


def _decimals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decimals as numbers. Integers keep every digit, and fractions round as they do in CSV."""
    with suppress(pa.ArrowInvalid):
        digits = cells.cast(pa.decimal256(76, 0)).cast(pa.string())
        with suppress(pa.ArrowInvalid):
            return digits.cast(pa.int64())
        return digits
    return cells.cast(pa.string()).cast(pa.float64())


def _temporal(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    arrow_type = cells.type
    if pa.types.is_time(arrow_type):
        return cells.cast(STORAGE_TYPES["time"], safe=False)
    if pa.types.is_duration(arrow_type):
        return duration_seconds(cells)
    ticks = cells.cast(pa.int32() if arrow_type.bit_width == 32 else pa.int64())
    is_date = pa.types.is_date(arrow_type)
    per_second = (
        _TICKS_PER_DAY[arrow_type] / 86_400 if is_date else TICKS_PER_SECOND[arrow_type.unit]
    )
    seconds = pc.divide(ticks.cast(pa.float64(), safe=False), float(per_second))
    first, last = _FIRST_AND_LAST_SECOND
    if pc.any(pc.or_(pc.less(seconds, first), pc.greater(seconds, last))).as_py():
        raise ValueError("a date lies outside the years 1 to 9999")
    return cells.cast(pa.date32() if is_date else pa.timestamp("us", arrow_type.tz), safe=False)


def _batches_of_group(file: pq.ParquetFile, group: int, limits: Limits) -> Iterator[pa.RecordBatch]:
    """The record batches of one row group.

    pyarrow holds a page and a dictionary of every column it reads, which takes gigabytes for a wide
    file. Such a file is copied to a scratch file a few columns at a time, and its batches are
    assembled from there.
    """
    schema, sizes = file.schema_arrow, file.metadata.row_group(group)
    read = partial(file.iter_batches, _rows_per_chunk(sizes.num_columns), [group])
    n_bytes = min(sizes.total_byte_size, sizes.num_columns * _MAX_BUFFER_BYTES_PER_COLUMN)
    is_flat = len(set(schema.names)) == sizes.num_columns
    if n_bytes <= _MAX_BUFFER_BYTES or not is_flat:
        yield from read()
        return
    with tempfile.TemporaryFile() as scratch:
        column_groups: list[list[tuple[int, int]]] = []
        for columns in spans(len(schema), 1 + len(schema) * _MAX_BUFFER_BYTES // n_bytes):
            column_groups.append([])
            for batch in read(schema.names[columns]):
                offset, stream = scratch.tell(), pa.BufferOutputStream()
                with pa.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write_batch(batch)
                column_groups[-1].append((offset, scratch.write(stream.getvalue())))
                limits.check_size(scratch.tell())
        for locations in zip(*column_groups, strict=True):
            arrays = []
            for offset, length in locations:
                scratch.seek(offset)
                arrays += pa.ipc.open_stream(scratch.read(length)).read_next_batch().columns
            yield pa.record_batch(arrays, schema)


def _rows_per_chunk(n_columns: int) -> int:
    return min(max(_CHUNK_CELLS // max(1, n_columns), _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)


def _validated(batches: Iterable[pa.RecordBatch], limits: Limits) -> Iterator[pa.Table]:
    n_rows = 0
    for batch in batches:
        n_rows += batch.num_rows
        limits.check_rows(n_rows)
        limits.check_size(n_rows * batch.num_columns * _BYTES_PER_VALUE)
        batch.validate(full=True)  # pyarrow's kernels do not check offsets and indices.
        yield pa.table(batch)


def _read_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], reading: Reading, limits: Limits
) -> Iterator[RawTable]:
    rows = Rechunker(chain([schema.empty_table()], _validated(batches, limits)))
    index, n_rows, n_bytes = _named_range(schema), 0, 0
    orders: dict[str, list[str]] = {}
    while (table := rows.take(_rows_per_chunk(len(schema)))).num_rows:
        names, columns, warnings = [], [], []
        for position, (field, cells) in enumerate(zip(schema, table.columns, strict=True), 1):
            if field.name.startswith(_UNNAMED_INDEX) and pa.types.is_integer(field.type):
                message = f"left out {field.name!r}, the row numbers of a pandas frame"
                warnings.append(warn("index_column", message))
                continue
            names.append(tidy_name(field.name, position))
            plain, found = _simplify_column(field.with_name(names[-1]), cells)
            if is_ordered(field.type) and (not n_rows or orders[names[-1]]):
                parts = [pa.chunked_array([part.dictionary]) for part in cells.chunks]
                order = common_order(map(_simplify_cells, parts), orders.get(names[-1], ()))
                orders[names[-1]] = order
            columns.append(plain)
            warnings += found
        for name, numbers in index.items():
            if name not in names and len(own := numbers[n_rows:][: table.num_rows]) == len(table):
                names.append(name)
                columns.append(pa.array(own, pa.int64()))
        require_distinct_names(names)
        chunk = RawTable(pa.table(columns, names=names), reading, [] if n_rows else warnings)
        chunk.orders = dict(orders)
        n_rows, n_bytes = n_rows + table.num_rows, n_bytes + chunk.cells.nbytes
        limits.check_size(n_bytes)
        if columns:
            yield chunk


def _named_range(schema: pa.Schema) -> dict[str, range]:
    """A named pandas `RangeIndex`, such as years, which pandas stores only in the metadata."""
    with suppress(LookupError, TypeError, ValueError, OverflowError, AttributeError):
        (index,) = schema.pandas_metadata["index_columns"]
        return {index["name"].strip(): range(index["start"], index["stop"], index["step"])}
    return {}
