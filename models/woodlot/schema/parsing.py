"""Parses whole columns by their rules, and converts typed values to and from floats.

`CellParser` defines what a cell means, and runs once per distinct cell. Two fast paths give the
same values without a Python loop over rows: a pyarrow cast for plain numbers and ISO dates, and
`CellShapes` for long columns in any other format. Cells that they cannot handle go to `CellParser`.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.schema.cells import (
    DistinctCells,
    cell_texts,
    is_text,
    isin,
    python_cells,
    text_bytes,
)
from woodlot.schema.columns import CellParser, Column, UnreadableCellError, Zone
from woodlot.schema.datetimes import EPOCH, match_datetime
from woodlot.schema.numbers import EXACT_DIGITS

_ZERO = ord("0")
_EXPONENT = re.compile(r"[0-9.,][eE][-+]?[0-9]")
_LARGEST_EXACT_POWER = 22
_CLOCK_FIELDS = {"hour": (24, 3600), "minute": (60, 60), "second": (60, 1)}
"""Each field's exclusive upper limit, and its length in seconds."""
_MICROSECOND_DIGITS = 6

STORAGE_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "category": pa.string(),
    "text": pa.string(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
}
_MICROSECOND = timedelta(microseconds=1)
_TRIAL_ROWS = 64
_MIN_ROWS_FOR_SHAPES = 500
_INFINITY_AS_FEATURE = float(np.finfo(np.float32).max)


def parse_column(cells: pa.ChunkedArray, column: Column, first_row: int = 0) -> pa.ChunkedArray:
    """The column's values in its storage type. An unreadable cell is an `InputError`."""
    values, is_unreadable = convert_readable(cells, column)
    if is_unreadable.any():
        row = int(is_unreadable.argmax())
        raise CellParser(column).error_for(python_cells(cells[row : row + 1])[0], first_row + row)
    return values


def convert_readable(cells: pa.ChunkedArray, column: Column) -> tuple[pa.ChunkedArray, Bools]:
    """`parse_cells`, but by a fast cast if every cell is plain."""
    plain = cast_plain(cells, column)
    return parse_cells(cells, column) if plain is None else (plain, np.zeros(len(cells), bool))


def parse_cells(cells: pa.ChunkedArray, column: Column) -> tuple[pa.ChunkedArray, Bools]:
    """The parsed values, and a mask of the unreadable cells, which become null."""
    is_unreadable = np.zeros(len(cells), bool)
    if column.holds_strings and is_text(cells):
        return _without_missing(cell_texts(cells), column), is_unreadable
    is_long = cells.type == pa.string() and len(cells) > _MIN_ROWS_FOR_SHAPES
    if not is_long or column.type not in ("number", "datetime") or column.serial_dates:
        return _parse_distinct(cells, column)
    read = _numbers_by_shape if column.type == "number" else _timestamps_by_shape
    values = pa.concat_arrays([read(chunk, column) for chunk in cells.chunks if len(chunk)])
    needs_parser = pc.and_(values.is_null(), cells.is_valid()).to_numpy()
    if column.missing:
        needs_parser = needs_parser | isin(cell_texts(cells), column.missing)
    if needs_parser.any():
        others, is_unreadable[needs_parser] = _parse_distinct(cells.filter(needs_parser), column)
        values = pc.replace_with_mask(values, needs_parser, others.combine_chunks())
    return pa.chunked_array([values]), is_unreadable


def cast_plain(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """Cast a column of plain numbers or ISO dates. None if any cell needs the parser."""
    if column.type == "number":
        return _cast_numbers(cells, column)
    if column.type != "datetime" or (is_text(cells) and column.missing):
        return None
    if not is_text(cells):
        is_typed = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
        fits = is_typed and column.takes_zone(zone_of_type(cells.type))
        return cells.cast(STORAGE_TYPES["datetime"], safe=False) if fits else None
    timestamps = _cast_text(cells, STORAGE_TYPES["datetime"]) if column.takes_zone("none") else None
    if timestamps is None and column.takes_zone("offset"):
        timestamps = _cast_text(cells, pa.timestamp("us", "UTC"))
    if timestamps is None:
        return None
    # pyarrow knows the years 0 and 10000, which Python does not.
    first, last = ((end - EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))
    least, most = pc.min_max(timestamps.cast(pa.int64())).as_py().values()
    is_inside = least is None or first <= least <= most <= last
    return timestamps.cast(STORAGE_TYPES["datetime"]) if is_inside else None


def zone_of_type(kind: pa.DataType) -> Zone:
    name = getattr(kind, "tz", None)
    return "none" if name is None else "utc" if name in ("UTC", "Etc/UTC", "+00:00") else "offset"


def as_floats(values: pa.ChunkedArray) -> Floats:
    """Stored values as features: NaN if missing, seconds for a date or a time, and never inf."""
    if pa.types.is_temporal(values.type):
        return as_floats(values.cast(pa.int64())) / 1e6
    floats: Floats = values.cast(pa.float64(), safe=False).to_numpy()
    if pa.types.is_floating(values.type) and (is_infinite := np.isinf(floats)).any():
        return np.where(is_infinite, np.copysign(_INFINITY_AS_FEATURE, floats), floats)
    return floats


def as_float(value: float | datetime | time | None) -> float:
    """What `as_floats` gives for one value."""
    if value is None:
        return np.nan
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value, tzinfo=None)
    if isinstance(value, datetime):
        return float((value - EPOCH) // _MICROSECOND) / 1e6
    return math.copysign(_INFINITY_AS_FEATURE, value) if math.isinf(value) else float(value)


def from_floats(floats: Floats, column: Column) -> pa.ChunkedArray:
    """The inverse of `as_floats`. It accepts interpolated values, such as SMOTE's."""
    is_missing = np.isnan(floats)
    if column.type == "boolean":
        return pa.chunked_array([pa.array(floats >= 0.5, mask=is_missing)])
    if column.type == "number":
        return pa.chunked_array([pa.array(floats, pa.float64(), mask=is_missing)])
    microseconds = np.round(np.nan_to_num(floats) * 1e6).astype(np.int64)
    return pa.chunked_array(
        [pa.array(microseconds, mask=is_missing).cast(STORAGE_TYPES[column.type])]
    )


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


@dataclass(frozen=True)
class CellShapes:
    """Parses many numbers or timestamps by parsing each of their few shapes once.

    A cell's shape is its text with every digit replaced by 1, so $1,234.50 has the shape $1,111.11.
    `CellParser` parses each shape, and NumPy then substitutes each cell's digits.
    """

    cells: pa.Array
    text: NDArray[np.int8]
    offsets: NDArray[np.int32]
    is_digit: Bools
    distinct: DistinctCells

    @classmethod
    def of(cls, cells: pa.Array) -> Self:
        """The shapes of a string array. Leading zeros stay, since they affect how 0,123 parses."""
        text, offsets = text_bytes(cells)
        is_digit = (text - _ZERO).view(np.uint8) < 10
        follows_digit = np.concatenate([[False], is_digit])
        follows_digit[offsets] = False
        becomes_one = is_digit & (follows_digit[:-1] | (text != _ZERO))
        shapes = _string_array(text + becomes_one * (_ZERO + 1 - text), offsets, _is_valid(cells))
        return cls(cells, text, offsets, is_digit, DistinctCells.of(pa.chunked_array([shapes])))

    def numbers(self, parser: CellParser) -> Floats:
        """The cells as numbers, with NaN for each one that must be parsed individually."""
        shapes = [shape or "" for shape in self.distinct.cells]
        digits = [re.sub("[^0-9]", "", shape) for shape in shapes]
        scales = np.array([_scale(parser, *pair) for pair in zip(shapes, digits, strict=True)])
        index = self.distinct.index_of_row
        n_digits = np.array(list(map(len, digits)), np.int32)[index]
        offsets = np.concatenate([[0], np.cumsum(n_digits)]).astype(np.int32)
        if offsets[-1] != np.count_nonzero(self.is_digit):  # Arrow allows bytes behind a null.
            return np.full(len(index), np.nan)
        whole = _string_array(self.text[self.is_digit], offsets, n_digits > 0).cast(pa.float64())
        numbers: Floats = whole.to_numpy(zero_copy_only=False) * scales[index, 0] / scales[index, 1]
        return numbers

    def without_clocks(self) -> tuple[pa.Array, Integers]:
        """The cells with their time set to 00:00:00, and that time in microseconds (-1 if invalid).

        This leaves only one or two distinct cells per day to parse.
        """
        text, index = self.text.copy(), self.distinct.index_of_row
        microseconds, is_valid = np.zeros(len(index), np.int64), np.ones(len(index), bool)
        layouts: dict[tuple[tuple[int, int], ...], list[int]] = {}
        has_half_day = np.zeros(len(self.distinct.cells), bool)
        for at, shape in enumerate(self.distinct.cells):
            if shape and (found := match_datetime(shape.strip())) and found["hour"]:
                layouts.setdefault(_clock_spans(shape, found), []).append(at)
                has_half_day[at] = found["half"] is not None
        for (*spans, fraction), shapes in layouts.items():
            rows = np.flatnonzero(np.isin(index, shapes, kind="table"))
            starts, total = self.offsets[rows], np.zeros(len(rows), np.int64)
            for (name, (limit, seconds)), span in zip(_CLOCK_FIELDS.items(), spans, strict=True):
                values = _take_digits(text, starts, span)
                if name == "hour" and has_half_day.any():
                    is_half = has_half_day[index[rows]]
                    values = np.where(is_half, np.where(values > 12, limit, values % 12), values)
                is_valid[rows[values >= limit]] = False
                total += values * seconds
            n_digits = fraction[1] - fraction[0]
            part = _take_digits(text, starts, fraction) * 10**_MICROSECOND_DIGITS // 10**n_digits
            microseconds[rows] = total * 10**_MICROSECOND_DIGITS + part
        midnights = _string_array(text, self.offsets, _is_valid(self.cells))
        return midnights, np.where(is_valid, microseconds, -1)


def _scale(parser: CellParser, shape: str, digits: str) -> tuple[float, float]:
    """The multiplier and divisor of a shape's digits. Both are exact, so the result rounds once."""
    is_bare_fraction = parser.column.unit == "%" and "%" not in shape  # Valid only if small.
    if 0 < len(digits) <= EXACT_DIGITS and not (_EXPONENT.search(shape) or is_bare_fraction):
        with suppress(UnreadableCellError):
            if (number := parser(shape)) and math.isfinite(number) and int(digits):
                power = round(math.log10(abs(number) / int(digits)))
                if abs(power) <= _LARGEST_EXACT_POWER and float(f"{digits}e{power}") == abs(number):
                    return math.copysign(10 ** max(power, 0), number), 10.0 ** max(-power, 0)
    return math.nan, 1.0


def _clock_spans(shape: str, found: re.Match[str]) -> tuple[tuple[int, int], ...]:
    """The byte range of each time field in a shape. An absent field has an empty range."""
    padding = len(shape) - len(shape.lstrip())

    def in_bytes(position: int) -> int:
        return len(shape[: padding + position].encode()) if position >= 0 else 0

    spans = (found.span(name) for name in (*_CLOCK_FIELDS, "fraction"))
    return tuple((in_bytes(start), in_bytes(stop)) for start, stop in spans)


def _take_digits(text: NDArray[np.int8], starts: Integers, span: tuple[int, int]) -> Integers:
    """Read the integer at `span` in each cell, and overwrite it with zeros."""
    values = np.zeros(len(starts), np.int64)
    for position in range(*span):
        places = starts + np.int64(position)
        values = 10 * values + (text[places] - _ZERO)
        text[places] = _ZERO
    return values


def _is_valid(cells: pa.Array) -> Bools:
    return np.asarray(cells.is_valid().to_numpy(zero_copy_only=False))


def _string_array(text: NDArray[np.int8], offsets: NDArray[np.int32], is_valid: Bools) -> pa.Array:
    buffers = [np.packbits(is_valid, bitorder="little"), offsets, text]
    return pa.Array.from_buffers(pa.string(), len(is_valid), list(map(pa.py_buffer, buffers)))


def _without_missing(texts: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    is_missing = isin(texts, ["", *column.missing])
    return pc.if_else(is_missing, None, texts) if is_missing.any() else texts


def _parse_distinct(cells: pa.ChunkedArray, column: Column) -> tuple[pa.ChunkedArray, Bools]:
    distinct = DistinctCells.of(cells)
    has_days = column.type == "datetime" and is_text(cells) and len(cells) > _MIN_ROWS_FOR_SHAPES
    parser = _cached_parser(column.model_dump_json()) if has_days else CellParser(column)
    values, is_unreadable = [None] * len(distinct.cells), np.zeros(len(distinct.cells), bool)
    for index, cell in enumerate(distinct.cells):
        try:
            values[index] = parser(cell)
        except UnreadableCellError:
            is_unreadable[index] = True
    typed = pa.chunked_array([pa.array(values, STORAGE_TYPES[column.type])])
    return typed.take(distinct.index_of_row), is_unreadable[distinct.index_of_row]


@lru_cache(maxsize=8)
def _cached_parser(rules: str) -> Callable[[Any], Any]:
    """A parser with a cache, because the chunks of a long table repeat the same dates."""
    return lru_cache(maxsize=2**14)(CellParser(Column.model_validate_json(rules)))


def _numbers_by_shape(cells: pa.Array, column: Column) -> pa.Array:
    parser = CellParser(column)
    numbers = CellShapes.of(cells).numbers(parser)
    needs_parser = np.isnan(numbers) | np.isin(numbers, list(parser.missing_numbers))
    return pa.array(numbers, mask=needs_parser)


def _timestamps_by_shape(cells: pa.Array, column: Column) -> pa.Array:
    midnights, microseconds = CellShapes.of(cells).without_clocks()
    days = _parse_distinct(pa.chunked_array([midnights]), column)[0].combine_chunks()
    return pc.add(days, pa.array(microseconds, pa.duration("us"), mask=microseconds < 0))


def _cast_numbers(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
    elif is_text(cells) and column.decimal == ".":
        numbers = _cast_text(cells, pa.float64())
    else:
        return None
    if numbers is None or pc.any(pc.is_inf(numbers)).as_py():
        return None
    is_missing = pc.is_nan(numbers)
    for sentinel in CellParser(column).missing_numbers if column.missing else ():
        is_missing = pc.or_(is_missing, pc.equal(numbers, sentinel))
    if pc.any(is_missing).as_py():
        numbers = pc.if_else(is_missing, None, numbers)
    if column.unit == "%" and not column.takes_unit("", pc.max(pc.abs(numbers)).as_py() or 0):
        return None
    return numbers


def _cast_text(cells: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray | None:
    # A failing cast is slow, because it formats an error for every cell. Try a few cells first.
    with suppress(pa.ArrowInvalid):
        cells[:_TRIAL_ROWS].cast(to)
        return cells.cast(to)
    return None
