"""Arrow's many types as the few that the parser reads, with the values that CSV would show."""

from contextlib import suppress
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import as_mixed
from woodlot.schema.conversion import STORAGE_TYPES
from woodlot.schema.units import duration_warning

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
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
    ticks = cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    is_date = pa.types.is_date(kind)
    a_second = _TICKS_A_DAY[kind] / 86_400 if is_date else _TICKS_A_SECOND[kind.unit]
    seconds = pc.divide(ticks.cast(pa.float64(), safe=False), float(a_second))
    if pa.types.is_duration(kind):
        return seconds
    first, last = _FIRST_AND_LAST_SECOND
    if pc.any(pc.or_(pc.less(seconds, first), pc.greater(seconds, last))).as_py():
        raise ValueError("a date lies outside the years 1 to 9999")
    return cells.cast(pa.date32() if is_date else pa.timestamp("us", kind.tz), safe=False)
