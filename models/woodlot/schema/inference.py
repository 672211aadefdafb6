"""Infers one column's type and parsing rules from its distinct cells and their counts.

An ambiguous column gets a warning, with an example and the option that resolves it. A column that
mixes units or time zones is rejected.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.schema.cells import (
    MIXED,
    DistinctCells,
    cell_text,
    counted,
    is_text,
    isin,
    quote,
    quote_some,
)
from woodlot.schema.columns import (
    MISSING_VALUE_MARKERS,
    CellParser,
    Column,
    UnreadableCellError,
    Zone,
    zone_of,
)
from woodlot.schema.conventions import Conventions
from woodlot.schema.datetimes import parse_datetime
from woodlot.schema.identifiers import (
    colliding_spellings,
    find_codes,
    is_saved_index,
    left_out_message,
    may_be_versions,
    may_hold_codes,
    string_missing_markers,
)
from woodlot.schema.numbers import (
    DURATION,
    common_suffix,
    duration_warning,
    is_number,
    is_range,
    sign_in,
)
from woodlot.schema.options import ColumnType
from woodlot.schema.parsing import cast_plain, convert_readable, narrowed, parse_cells, zone_of_type

Key = TypeVar("Key")

_VALUE_TYPES: dict[ColumnType, str] = {
    "boolean": "booleans",
    "number": "numbers",
    "time": "times",
    "datetime": "dates",
}
_TRIAL_CELLS = 200
_MOSTLY = 0.75
_NEARLY_ALL = 0.95
_FEW_STRAY_STRINGS = 3
_MAX_STRAY_STRINGS = 20
_FEW_VALUES = 10
_MAX_GRADES = 50
_MAX_SPELLINGS = 256


@dataclass
class InferredColumn:
    """A column's inferred rules. Strings are a `category` until a full count shows `text`."""

    column: Column
    warnings: list[WarningItem] = field(default_factory=list)
    digit_code: str | None = None
    """An example such as 007, if the strings are all digits."""


def infer_column(
    name: str, distinct: DistinctCells, conventions: Conventions, given: ColumnType | None
) -> InferredColumn:
    """Infer a column's rules, and its type unless the `types` option has `given` it."""
    inference = _Inference(name, distinct, conventions)
    found = inference.as_given(given) if given else inference.as_detected()
    column, cells = found.column, distinct.values
    if column.type in ("number", "datetime"):
        values, _ = convert_readable(cells, column)
        column.whole = narrowed(values).type != values.type
    is_sent_as_text = conventions.reading.format != "csv" and not conventions.reading.is_workbook
    has_suffix = column.unit and not all(map(is_number, inference.texts))
    has_labels = column.type in ("number", "boolean") and len(cells) <= _MAX_SPELLINGS
    if has_labels and is_text(cells) and (is_sent_as_text or has_suffix) and not given:
        column.label_spellings = distinct.texts.drop_null().to_pylist()
    return found


class _Inference:
    def __init__(self, name: str, distinct: DistinctCells, conventions: Conventions) -> None:
        self.name, self.distinct, self.conventions = name, distinct, conventions
        self.missing = [text.strip() for text in conventions.options.missing or ()]
        self.warnings: list[WarningItem] = []

    @cached_property
    def present(self) -> Integers:
        texts = self.distinct.texts
        is_usual = isin(texts, MISSING_VALUE_MARKERS, lower=True)
        return np.flatnonzero(~(is_usual | isin(texts, self.missing)))

    @cached_property
    def cells(self) -> list[Any]:
        return [self.distinct.cells[index] for index in self.present.tolist()]

    @cached_property
    def texts(self) -> list[str]:
        return [cell.strip() for cell in self.cells if isinstance(cell, str)]

    def as_given(self, kind: ColumnType) -> InferredColumn:
        if kind not in _VALUE_TYPES:
            return InferredColumn(self._string_rules(kind))
        column, warnings = self.conventions.resolve(self._rules(kind), self.cells)
        if kind == "number":
            column.reads_censored = any(map(CellParser(column).is_censored, self.cells))
        if kind == "datetime":
            column.serial_dates = any(is_number(cell_text(cell)) for cell in self.cells)
        with suppress(InputError):  # A user who sets `types` has accepted mixed units.
            self._resolve_scale(column)
        return InferredColumn(column, warnings)

    def as_detected(self) -> InferredColumn:
        column = self._as_plain_numbers() or self._as_plain_dates()
        if column is not None and not self._colliding:
            return InferredColumn(column, self.warnings)
        texts = self.distinct.texts.take(self.present)
        holds_codes, code = find_codes(texts)
        if self._colliding and all(map(is_number, self.texts)) and may_be_versions(texts):
            return InferredColumn(self._string_rules("category"), digit_code=self._colliding[1])
        for kind in _VALUE_TYPES if len(texts) and not holds_codes else ():
            if column := self._try_type(kind):
                self._resolve_scale(column)
                return InferredColumn(column, self.warnings)
        return self._as_strings(code)

    @cached_property
    def _colliding(self) -> list[str]:
        is_typed = not is_text(self.distinct.values)
        return [] if is_typed else colliding_spellings(self.distinct.texts)

    def _rules(self, kind: ColumnType) -> Column:
        unit = self._suffix if kind == "number" else None
        return Column(name=self.name, type=kind, missing=self.missing, unit=unit)

    @cached_property
    def _suffix(self) -> str | None:
        return common_suffix(self.texts)

    def _warning(self, code: WarningCode, message: str) -> None:
        self.warnings.append(warn(code, f"column {self.name!r} {message}", self.name))

    def _as_plain_numbers(self) -> Column | None:
        cells, top = self.distinct.values, self.conventions.top
        bare = Column(name=self.name, type="number", missing=self.missing, unit="")
        column = self.conventions.resolve_plain(bare, cells)
        values = cast_plain(cells, bare) if column else None
        if column is None or values is None or values.null_count == len(values):
            return None
        if self.name == top.column_names[0] and self._is_index(cast_plain(top[0], bare)):
            self._warning("identifier", left_out_message("numbers the rows"))
            return self._string_rules("text")
        if self.conventions.reading.is_workbook and pc.max(pc.abs(values)).as_py() <= 1:
            column.unit = None  # The sheet may have shown these as percentages.
        return None if may_hold_codes(cells, values) else column

    def _is_index(self, top: pa.ChunkedArray | None) -> bool:
        has_header = self.conventions.reading.header_row != 0
        return top is not None and is_saved_index(self.name, top, has_header=has_header)

    def _as_plain_dates(self) -> Column | None:
        cells = self.distinct.values
        column = self.conventions.resolve(self._rules("datetime"), [])[0]
        column.zone = zone_of_type(cells.type)
        values = cast_plain(cells, column)
        return None if values is None or values.null_count == len(values) else column

    def _try_type(self, kind: ColumnType) -> Column | None:
        """The rules for this type, or None unless all cells but a few stray strings parse as it."""
        trial, counts = self.cells[:_TRIAL_CELLS], self.distinct.counts[self.present]
        column, _ = self.conventions.resolve(self._rules(kind), trial)
        column.reads_censored = kind == "number"
        if sum(_unreadable(column, trial)) > max(len(trial) / 2, _MAX_STRAY_STRINGS):
            return None
        column, warnings = self.conventions.resolve(self._rules(kind), self.cells)
        is_stray = np.fromiter(_unreadable(column, self.cells), bool)
        if kind == "number" and is_stray.any():
            is_censored = _censored_among(column, self.cells, is_stray, counts)
            if is_censored.any():
                column.reads_censored = True
                is_stray &= ~is_censored
                warnings.append(self._censored_warning(is_censored, counts))
        if strays := [self.cells[index] for index in np.flatnonzero(is_stray)]:
            found = (
                f"holds {_VALUE_TYPES[kind]}, but also {quote_some(strays)} in "
                f"{counted(int(counts[is_stray].sum()), 'row')}"
            )
            if not _are_missing(counts[is_stray], counts[~is_stray]):
                if counts[~is_stray].sum() >= _MOSTLY * counts.sum():
                    fix = f"list those in `missing` to read the others as {_VALUE_TYPES[kind]}"
                    self._warning("stray_values", f"{found}, so it was read as strings; {fix}")
                return None
            fix = "confirm that with `missing`, or set `types` to category to keep them"
            self._warning("stray_values", f"{found}, which were read as missing; {fix}")
            column.missing = [*column.missing, *map(cell_text, strays)]
        if kind == "number" and self._colliding:
            message = "which are one number; set `types` to category if they are different codes"
            self._warning("digit_codes", f"holds {quote_some(self._colliding)}, {message}")
        self.warnings += warnings
        return column

    def _censored_warning(self, is_censored: Array, counts: Integers) -> WarningItem:
        found = quote_some([self.cells[index] for index in np.flatnonzero(is_censored)])
        message = (
            f"column {self.name!r} holds numbers, but also {found} in "
            f"{counted(int(counts[is_censored].sum()), 'row')}; a bound is read as just beyond "
            "its number and a range as its middle, so set `types` to number to confirm that, or "
            "list those cells in `missing`"
        )
        return warn("censored_values", message, self.name)

    def _resolve_scale(self, column: Column) -> None:
        """Set the column's unit or kind of time zone, and reject a mixture."""
        if column.unit == DURATION:
            self.warnings.append(duration_warning(self.name))
        elif column.type == "number" and column.unit is None:
            samples = self._units(column)
            if "%" not in samples and len(samples) > 1:
                samples.pop("", None)  # A spreadsheet often shows the currency in some rows only.
            column.unit = self._only(samples, "units", "number to ignore them") or ""
        elif column.type == "datetime":
            zones = self._zones(column)
            in_utc = zones.pop("utc", None)
            column.zone = self._only(zones, "zones", "datetime to take those without one for UTC")
            column.zone = column.zone if column.zone == "offset" or not in_utc else "utc"

    def _units(self, column: Column) -> dict[str, Any]:
        """An example of each unit. Zero fits any unit, and a typed fraction fits a percentage."""
        parser, samples = CellParser(column), dict[str, Any]()
        for cell in self.cells:
            with suppress(UnreadableCellError):
                number = parser(cell) or 0
                if 0 < abs(number) < math.inf and (isinstance(cell, str) or abs(number) > 1):
                    samples.setdefault(sign_in(cell_text(cell)), cell)
        return samples or {sign_in(text): text for text in self.texts[:1]}

    def _zones(self, column: Column) -> dict[Zone, Any]:
        samples: dict[Zone, Any] = {}
        for cell in self.cells:
            written = cell if isinstance(cell, datetime) else None
            if written := written or parse_datetime(cell_text(cell), column.day_first):
                samples.setdefault(zone_of(written), cell)
        return samples

    def _only(self, samples: dict[Key, Any], what: str, remedy: str) -> Key | None:
        if len(samples) > 1:
            first, second, *_ = map(quote, samples.values())
            raise InputError(
                "mixed_units",
                f"column {self.name!r} mixes {what}, as in {first} and {second}; write them alike, "
                f"or set `types` to text to keep them as written, or to {remedy}",
            )
        return next(iter(samples), None)

    def _as_strings(self, digit_code: str | None) -> InferredColumn:
        column = self._string_rules("category")
        if parse_cells(self.distinct.texts, column)[0].null_count == len(self.distinct.values):
            column.type = "text"
            self._warning("empty_column", "has no values, so it is left out of training")
        elif self.distinct.values.type == MIXED and any(
            isinstance(cell, list | dict) for cell in self.cells
        ):
            column.type = "text"
            self._warning("nested_values", left_out_message("holds arrays or objects"))
        return InferredColumn(column, self.warnings, digit_code)

    def _string_rules(self, kind: ColumnType) -> Column:
        column = self._rules(kind)
        if self.conventions.options.missing is None:
            column.missing = string_missing_markers(self.distinct.texts)
        return column


def _unreadable(column: Column, cells: list[Any]) -> Iterator[bool]:
    parser = CellParser(column)
    for cell in cells:
        if column.type == "boolean":  # "Yes" and "1" are booleans only if `types` says so.
            yield cell_text(cell).lower() not in ("true", "false")
            continue
        try:
            parser(cell)
        except UnreadableCellError:
            yield True
        else:
            yield False


def _censored_among(column: Column, cells: list[Any], is_stray: Array, counts: Integers) -> Array:
    """A mask of the stray cells that are bounds or ranges, such as >500 among numbers."""
    parser, is_censored = CellParser(column), is_stray.copy()
    is_censored[is_stray] = [parser.is_censored(cells[at]) for at in np.flatnonzero(is_stray)]
    # Many different ranges are codes with a hyphen, such as 555-1234.
    n_ranges = sum(is_range(cell_text(cells[at])) for at in np.flatnonzero(is_censored))
    are_numbers = (
        is_censored.any()
        and n_ranges <= _MAX_STRAY_STRINGS
        and _are_missing(counts[is_censored].sum(keepdims=True), counts[~is_stray])
    )
    if not are_numbers:  # "3+" may be a category among few values, but an infinity never is.
        is_censored[is_censored] = [
            math.isinf(parser.censored(cells[at]) or 0) for at in np.flatnonzero(is_censored)
        ]
    return is_censored if (~is_stray).any() else np.zeros_like(is_censored)


def _are_missing(stray_counts: Integers, value_counts: Integers) -> bool:
    """Whether stray strings among typed values mean missing, judged by the row counts of each."""
    n_values = value_counts.sum()
    fraction = n_values / (n_values + stray_counts.sum())
    if len(value_counts) <= _FEW_VALUES:
        # Among a few repeated values, as in 0, 1, 2, 3+, a string is one more category.
        return bool(fraction >= _MOSTLY and n_values < 2 * len(value_counts))
    if len(stray_counts) > 1 and fraction < 0.5 and len(value_counts) <= _MAX_GRADES:
        # Several strings that fill most rows, as A, B, C do beside 1 to 12, are grades or codes.
        return False
    max_strays = _MAX_STRAY_STRINGS if fraction >= _NEARLY_ALL else _FEW_STRAY_STRINGS
    return len(stray_counts) <= max_strays
