"""Reads long columns of numbers or timestamps, in any spelling, without a Python loop over rows.

A cell's shape is its text with each digit made 1, so $1,234.50 has the shape $1,111.11. A column
has few shapes. `CellParser` reads each one, and NumPy then puts the digits back.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.schema.cells import DistinctCells, text_bytes
from woodlot.schema.columns import CellParser, UnreadableCellError
from woodlot.schema.moments import match_datetime
from woodlot.schema.numerals import EXACT_DIGITS

_ZERO = ord("0")
_EXPONENT = re.compile(r"[0-9.,][eE][-+]?[0-9]")
_LARGEST_EXACT_POWER = 22
_CLOCK_FIELDS = {"hour": (24, 3600), "minute": (60, 60), "second": (60, 1)}
"""Each with the value that it must stay below, and the seconds that it counts."""
_MICROSECOND_DIGITS = 6


@dataclass(frozen=True)
class Shapes:
    cells: pa.Array
    text: NDArray[np.int8]
    offsets: NDArray[np.int32]
    is_digit: Bools
    distinct: DistinctCells

    @classmethod
    def of(cls, cells: pa.Array) -> Self:
        """A zero that starts a run of digits stays, since 0,123 and 007 differ in kind."""
        text, offsets = text_bytes(cells)
        is_digit = (text - _ZERO).view(np.uint8) < 10
        follows_digit = np.concatenate([[False], is_digit])
        follows_digit[offsets] = False
        becomes_one = is_digit & (follows_digit[:-1] | (text != _ZERO))
        shapes = _holding(text + becomes_one * (_ZERO + 1 - text), offsets, _is_valid(cells))
        return cls(cells, text, offsets, is_digit, DistinctCells.of(pa.chunked_array([shapes])))

    def numbers(self, parser: CellParser) -> Floats:
        """NaN for each cell that must be read on its own."""
        shapes = [shape or "" for shape in self.distinct.cells]
        digits = [re.sub("[^0-9]", "", shape) for shape in shapes]
        scales = np.array([_scale(parser, *pair) for pair in zip(shapes, digits, strict=True)])
        index = self.distinct.index_of_row
        n_digits = np.array(list(map(len, digits)), np.int32)[index]
        offsets = np.concatenate([[0], np.cumsum(n_digits)]).astype(np.int32)
        if offsets[-1] != np.count_nonzero(self.is_digit):  # Arrow allows bytes behind a null.
            return np.full(len(index), np.nan)
        whole = _holding(self.text[self.is_digit], offsets, n_digits > 0).cast(pa.float64())
        numbers: Floats = whole.to_numpy(zero_copy_only=False) * scales[index, 0] / scales[index, 1]
        return numbers

    def without_clocks(self) -> tuple[pa.Array, Integers]:
        """The cells with 00:00:00 as their time, and that time in microseconds, or -1 if invalid.

        Few different cells are then left: one or two for each day.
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
        midnights = _holding(text, self.offsets, _is_valid(self.cells))
        return midnights, np.where(is_valid, microseconds, -1)


def _scale(parser: CellParser, shape: str, digits: str) -> tuple[float, float]:
    """What multiplies and what divides a shape's digits. Both are exact, so it rounds once."""
    is_bare_fraction = parser.column.unit == "%" and "%" not in shape  # Only its size can tell.
    if 0 < len(digits) <= EXACT_DIGITS and not (_EXPONENT.search(shape) or is_bare_fraction):
        with suppress(UnreadableCellError):
            if (number := parser(shape)) and math.isfinite(number) and int(digits):
                power = round(math.log10(abs(number) / int(digits)))
                if abs(power) <= _LARGEST_EXACT_POWER and float(f"{digits}e{power}") == abs(number):
                    return math.copysign(10 ** max(power, 0), number), 10.0 ** max(-power, 0)
    return math.nan, 1.0


def _clock_spans(shape: str, found: re.Match[str]) -> tuple[tuple[int, int], ...]:
    """Where each field of the clock lies among the shape's bytes. An absent one is empty."""
    padding = len(shape) - len(shape.lstrip())

    def in_bytes(position: int) -> int:
        return len(shape[: padding + position].encode()) if position >= 0 else 0

    spans = (found.span(name) for name in (*_CLOCK_FIELDS, "fraction"))
    return tuple((in_bytes(start), in_bytes(stop)) for start, stop in spans)


def _take_digits(text: NDArray[np.int8], starts: Integers, span: tuple[int, int]) -> Integers:
    """The number at one place of each cell. Zeros are left there."""
    values = np.zeros(len(starts), np.int64)
    for position in range(*span):
        places = starts + np.int64(position)
        values = 10 * values + (text[places] - _ZERO)
        text[places] = _ZERO
    return values


def _is_valid(cells: pa.Array) -> Bools:
    return np.asarray(cells.is_valid().to_numpy(zero_copy_only=False))


def _holding(text: NDArray[np.int8], offsets: NDArray[np.int32], is_valid: Bools) -> pa.Array:
    buffers = [np.packbits(is_valid, bitorder="little"), offsets, text]
    return pa.Array.from_buffers(pa.string(), len(is_valid), list(map(pa.py_buffer, buffers)))
