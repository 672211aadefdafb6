"""Applies a column's rules to all of its cells.

Words, plain numbers and ISO dates go through pyarrow. Whatever its casts refuse goes through
`CellParser`, once for each distinct cell, which gives the same values.
"""

from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.arrays import Floats
from woodlot.schema.cells import DistinctCells, is_among, is_text
from woodlot.schema.columns import MISSING_AMONG_VALUES, CellParser, Column, UnreadableCellError

STORAGE_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "category": pa.string(),
    "text": pa.string(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
}
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_TRIAL_ROWS = 64


def convert(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    """The column's values in its storage type. An unreadable cell is an `InputError`."""
    values = cast_plain(cells, column)
    return parse_distinct(DistinctCells.of(cells), column) if values is None else values


def parse_distinct(distinct: DistinctCells, column: Column) -> pa.ChunkedArray:
    if column.holds_words:
        return distinct_words(distinct, column).take(distinct.index_of_row)
    parser = CellParser(column)
    values = pa.array(_read_each(distinct, parser), STORAGE_TYPES[column.type])
    return pa.chunked_array([values]).take(distinct.index_of_row)


def distinct_words(distinct: DistinctCells, column: Column) -> pa.ChunkedArray:
    """What `CellParser` gives for each distinct cell of a column of words."""
    gaps = is_among(distinct.texts, ["", *column.missing])
    return pc.if_else(gaps, None, distinct.texts) if gaps.any() else distinct.texts


def _read_each(distinct: DistinctCells, parser: CellParser) -> list[Any]:
    values = []
    for index, cell in enumerate(distinct.cells):
        try:
            values.append(parser(cell))
        except UnreadableCellError:
            raise parser.refusal(cell, distinct.first_row(index)) from None
    return values


def cast_plain(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """The values of a number or datetime column, or None unless every cell is plain."""
    if column.type == "number":
        return _cast_numbers(cells, column)
    if column.type != "datetime":
        return None
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.cast(STORAGE_TYPES["datetime"], safe=False)
    if not is_text(cells) or column.missing:
        return None
    moments = _cast_text(cells, column)
    if moments is None:
        moments = _cast_text(cells, column, pa.timestamp("us", "UTC"))
    if moments is None:
        return None
    # pyarrow knows the years 0 and 10000, which Python does not.
    first, last = ((end - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))
    ticks = moments.cast(pa.int64())
    is_outside = pc.or_(pc.less(ticks, first), pc.greater(ticks, last))
    return None if pc.any(is_outside).as_py() else moments.cast(STORAGE_TYPES["datetime"])


def _cast_numbers(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
    elif not is_text(cells):
        return None
    elif column.decimal == ".":
        numbers = _cast_text(cells, column)
    elif pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    else:
        numbers = _cast_text(pc.replace_substring(cells, ",", "."), column)
    if numbers is None or (not column.missing and pc.all(pc.is_finite(numbers)).as_py()):
        return numbers
    if pc.any(pc.is_inf(numbers)).as_py():
        return None
    gaps = pc.is_nan(numbers)
    for sentinel in CellParser(column).missing_numbers if column.missing else ():
        gaps = pc.or_(gaps, pc.equal(numbers, sentinel))
    return pc.if_else(gaps, None, numbers) if pc.any(gaps).as_py() else numbers


def _cast_text(
    cells: pa.ChunkedArray, column: Column, to: pa.DataType = None
) -> pa.ChunkedArray | None:
    to = to or STORAGE_TYPES[column.type]
    # A failing cast is slow, for it words an error for every cell: try a few cells first.
    top = cells[:_TRIAL_ROWS]
    with suppress(pa.ArrowInvalid):
        top.cast(to)
        return cells.cast(to)
    with suppress(pa.ArrowInvalid):
        _tidied(top, column).cast(to)
        return _tidied(cells, column).cast(to)
    return None


def _tidied(texts: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    texts = pc.ascii_trim_whitespace(texts)
    gaps = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING_AMONG_VALUES))
    if column.missing:
        gaps = pc.or_(gaps, pc.is_in(texts, pa.array(column.missing)))
    return pc.if_else(gaps, None, texts)


def as_floats(values: pa.ChunkedArray) -> Floats:
    """Stored values as features: NaN for a gap, and seconds for a date or a time."""
    if pa.types.is_temporal(values.type):
        return as_floats(values.cast(pa.int64())) / 1e6
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy())


def as_float(value: float | datetime | time | None) -> float:
    """What `as_floats` gives for one value."""
    if value is None:
        return np.nan
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value, tzinfo=None)
    if isinstance(value, datetime):
        return float((value - _EPOCH) // _MICROSECOND) / 1e6
    return float(value)


def from_floats(floats: Floats, column: Column) -> pa.ChunkedArray:
    """Features back as stored values. They may lie between those that the column held."""
    gaps = np.isnan(floats)
    if column.type == "boolean":
        return pa.chunked_array([pa.array(floats >= 0.5, mask=gaps)])
    if column.type == "number":
        return pa.chunked_array([pa.array(floats, pa.float64(), mask=gaps)])
    microseconds = np.round(np.nan_to_num(floats) * 1e6).astype(np.int64)
    return pa.chunked_array([pa.array(microseconds, mask=gaps).cast(STORAGE_TYPES[column.type])])


def narrowed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole numbers as integers and whole days as dates, where that loses nothing."""
    if pa.types.is_timestamp(values.type):
        days = values.cast(pa.date32(), safe=False)
        is_whole = pc.all(pc.equal(days.cast(values.type), values), min_count=0).as_py()
        return days if is_whole else values
    if pa.types.is_floating(values.type):
        try:
            integers = values.cast(pa.int64())
            integers.cast(pa.float64())  # refuses those past 2**53
        except pa.ArrowInvalid:
            return values
        return integers
    return values
