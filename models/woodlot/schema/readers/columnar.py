"""Parquet and Arrow files, which are measured before they are unpacked."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woodlot.errors import InputError, Notice
from woodlot.schema.names import require_distinct_names, tidy_name
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.readers import arrow_messages
from woodlot.schema.readers.arrow_types import plain_column
from woodlot.schema.readers.content import Content
from woodlot.schema.readers.limits import Limits
from woodlot.schema.tables import RawTable

_BYTES_A_VALUE = 8
_CAUTIOUS_BATCH_ROWS = 1024
_UNNAMED_INDEX = "__index_level_"


def read_parquet_file(data: Content, options: ReadOptions, limits: Limits) -> RawTable:
    with _refusing_damage("Parquet"):
        metadata = pq.read_metadata(pa.BufferReader(data))
        limits.check_columns(metadata.num_columns)
        # A column chunk's metadata would tell more, but pyarrow aborts on a damaged one.
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        limits.check_rows(sum(group.num_rows for group in groups))
        row_bytes = metadata.num_columns * _BYTES_A_VALUE
        limits.check_size(sum(max(g.total_byte_size, g.num_rows * row_bytes) for g in groups))
        # Repeated text stays in its dictionary until its full size is known.
        texts = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
        with suppress(OSError):  # pyarrow cannot read the delta encodings in that way
            return _read_groups(data, texts, limits)
        return _read_groups(data, [], limits, batch_rows=_CAUTIOUS_BATCH_ROWS)


def _read_groups(
    data: Content, dictionaries: list[str], limits: Limits, batch_rows: int = 2**16
) -> RawTable:
    file = pq.ParquetFile(
        pa.BufferReader(data), read_dictionary=dictionaries, coerce_int96_timestamp_unit="us"
    )
    batches = (
        batch
        for group in range(file.num_row_groups)
        for batch in file.iter_batches(batch_rows, row_groups=[group])
    )
    return _read_batches(file.schema_arrow, batches, Reading(format="parquet"), limits)


def read_arrow_file(data: Content, options: ReadOptions, limits: Limits) -> RawTable:
    """Either form: the file, which Feather is too, or the stream."""
    buffer = pa.py_buffer(data)
    with _refusing_damage("Arrow"):
        limits.check_rows(arrow_messages.row_count(buffer))
        limits.check_size(arrow_messages.unpacked_size(buffer))
        if arrow_messages.is_file(buffer):
            reader = pa.ipc.open_file(buffer)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(buffer)
        limits.check_columns(len(reader.schema))
        return _read_batches(reader.schema, batches, Reading(format="arrow"), limits)


@contextmanager
def _refusing_damage(format: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, EOFError, ValueError, IndexError, struct.error) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            "unreadable_file", f"the {format} file is damaged or cut short ({cause}); send it again"
        ) from None


def _read_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], reading: Reading, limits: Limits
) -> RawTable:
    kept, size = [], 0
    for batch in batches:
        batch.validate(full=True)  # pyarrow's functions trust offsets and indices.
        size += sum(map(_decoded_size, batch.columns))
        limits.check_size(size)
        kept.append(batch)
    table = pa.Table.from_batches(kept, schema)
    names, columns, notices = [], [], []
    for position, (field, cells) in enumerate(zip(schema, table.columns, strict=True), 1):
        if field.name.startswith(_UNNAMED_INDEX) and pa.types.is_integer(field.type):
            message = f"left out {field.name!r}, the row numbers of a pandas frame"
            notices.append(Notice("index_column", message))
            continue
        names.append(tidy_name(field.name, position))
        cells, found = plain_column(field.with_name(names[-1]), cells)
        columns.append(cells)
        notices += found
    for name, numbers in _named_ranges(schema, table.num_rows).items():
        if name not in names:
            names.append(name)
            columns.append(numbers)
    require_distinct_names(names)
    if not columns or table.num_rows == 0:
        raise InputError("empty_table", "the file has no rows with values; send at least one")
    return RawTable(pa.table(columns, names=names), reading, notices)


def _named_ranges(schema: pa.Schema, n_rows: int) -> dict[str, pa.Array]:
    """pandas saves an index of evenly spaced numbers, such as years, in the metadata alone."""
    with suppress(LookupError, TypeError, ValueError, OverflowError, AttributeError):
        (index,) = schema.pandas_metadata["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        if index["name"] and len(numbers) == n_rows:
            return {index["name"].strip(): pa.array(numbers, pa.int64())}
    return {}


def _decoded_size(cells: pa.Array) -> int:
    """About the bytes that these cells take once each repeated value is written out."""
    kind, types = cells.type, pa.types
    least = len(cells) * _BYTES_A_VALUE
    if isinstance(cells, pa.ExtensionArray):
        return _decoded_size(cells.storage)
    if types.is_dictionary(kind) and kind.value_type in (pa.string(), pa.binary()):
        lengths = pc.binary_length(cells.dictionary).take(cells.indices)
        return least + int(pc.sum(lengths, min_count=0).as_py())
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        values = cells.dictionary if types.is_dictionary(kind) else cells.values
        return least + len(cells) * _decoded_size(values) // max(1, len(values))
    if types.is_string_view(kind) or types.is_binary_view(kind):
        # Views may share their bytes. Each is four integers, of which the first is its length.
        views = pa.Array.from_buffers(
            pa.int32(), 4 * len(cells), [None, cells.buffers()[1]], offset=4 * cells.offset
        )
        return least + int(views.to_numpy()[::4].clip(0).sum(dtype="int64"))
    if types.is_struct(kind):
        return least + sum(map(_decoded_size, cells.flatten()))
    if types.is_nested(kind) and not types.is_union(kind):
        return least + _decoded_size(cells.values)
    return max(least, int(cells.nbytes))
