"""Resolves ambiguous formats: whether 1.234 is about one, and whether 01/02 is in January.

A read option decides first, then the column's other cells, then the table's other columns. A choice
that rests only on a default gets a warning.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import cell_text, is_text, python_cells, quote
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.datetimes import (
    choose_first_year,
    has_ambiguous_order,
    may_open_with_years,
    orders_proven,
    parse_datetime,
    short_years,
)
from woodlot.schema.numbers import (
    OTHER_MARK,
    ambiguous_mark,
    marks_proven,
    parse_either_way,
    parse_number,
    without_suffix,
)
from woodlot.schema.options import DecimalMark
from woodlot.schema.tables import RawTable

SAMPLE_ROWS = 200
_RECENT_YEARS, _NEAR_FUTURE_YEARS = 60, 5
_BIRTH_NAME = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])")


class Conventions:
    """The decimal mark and date order of one table, inferred from its first rows."""

    def __init__(self, raw: RawTable) -> None:
        self.options = raw.options
        self.reading = raw.reading
        self.top = (raw.cells if raw.top is None else raw.top)[:SAMPLE_ROWS]
        # Spreadsheets use semicolons as the delimiter in locales with a decimal comma.
        self._default_mark: DecimalMark = "," if raw.reading.delimiter == ";" else "."

    def _sample(self) -> Iterator[Any]:
        for cells in filter(is_text, self.top.columns):
            yield from set(_top(cells))

    @cached_property
    def _marks(self) -> set[DecimalMark]:
        return marks_proven(self._sample())

    @cached_property
    def _orders(self) -> set[bool]:
        return orders_proven(self._sample())

    def resolve(self, column: Column, cells: Sequence[Any]) -> tuple[Column, list[WarningItem]]:
        """The column with its decimal mark or date format inferred from these distinct cells."""
        if column.type == "number":
            numerals = [without_suffix(text, column.unit)[0] for text in _texts(cells)]
            return self._resolve_numbers(column, numerals)
        if column.type == "datetime":
            texts = _texts(cells)
            column, warnings = self._resolve_dates(column, texts)
            column, year_warnings = _resolve_years(column, texts)
            return column, warnings + year_warnings
        return column, []

    def resolve_plain(self, column: Column, cells: pa.ChunkedArray) -> Column | None:
        """The column with its decimal mark, or None if a plain cast might misread the numbers."""
        if not is_text(cells):
            return column
        top = _top(cells)
        mark = self.options.decimal or next(
            (mark for cell in top for mark in marks_proven([cell])), None
        )
        if mark is None and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        if mark is None and self.reading.delimiter != "," and self._marks == {","}:
            mark = ","
        return column.model_copy(update={"decimal": mark or "."})

    def _resolve_numbers(
        self, column: Column, texts: list[str]
    ) -> tuple[Column, list[WarningItem]]:
        ambiguous = next((text for text in texts if ambiguous_mark(text)), None)
        proven = {self.options.decimal} if self.options.decimal else marks_proven(texts)
        if len(proven) == 1:
            mark, is_sure = next(iter(proven)), True
        elif len(self._marks) == 1:
            mark = next(iter(self._marks))
            is_sure = mark == "." or ambiguous_mark(ambiguous) == mark
        else:
            mark = "." if ambiguous_mark(ambiguous) == "." else self._default_mark
            is_sure = False
        is_grouped = any(OTHER_MARK[mark] in text and parse_number(text, mark) for text in texts)
        column = column.model_copy(update={"decimal": mark, "has_thousands_marks": is_grouped})
        warnings = [_number_warning(column, ambiguous)] if ambiguous and not is_sure else []
        return column, warnings

    def _resolve_dates(self, column: Column, texts: list[str]) -> tuple[Column, list[WarningItem]]:
        if self.options.day_first is not None:
            return column.model_copy(update={"day_first": self.options.day_first}), []
        proven = orders_proven(texts)
        if len(proven) == 1:
            return column.model_copy(update={"day_first": proven.pop()}), []
        ambiguous = next(filter(has_ambiguous_order, texts), None)
        if ambiguous is None:
            return column, []
        day_first = "." in ambiguous[:3] or self._default_mark == ","
        if len(self._orders) == 1:
            day_first = next(iter(self._orders))
        column = column.model_copy(update={"day_first": day_first})
        return column, [_date_warning(column, ambiguous)]

    def adapt(
        self, column: Column, name: str, cells: pa.ChunkedArray
    ) -> tuple[Column, list[WarningItem]]:
        """A model's rules for a column, adjusted to how this table writes numbers and dates."""
        options, changes = self.options, dict[str, Any]()
        if options.missing:
            changes["missing"] = [*column.missing, *map(str.strip, options.missing)]
        if options.decimal:
            changes |= {"decimal": options.decimal, "has_thousands_marks": True}
        if options.day_first is not None:
            changes["day_first"] = options.day_first
        column = column.model_copy(update=changes)
        if self.reading.format in ("json", "jsonl"):
            return column, []
        if column.type == "number" and not options.decimal:
            return self._adapt_numbers(column, name, cells)
        if column.type == "datetime" and column.day_first is None and len(self._orders) == 1:
            column.day_first = next(iter(self._orders))
        return column, []

    def _adapt_numbers(
        self, column: Column, name: str, cells: pa.ChunkedArray
    ) -> tuple[Column, list[WarningItem]]:
        proven = marks_proven(_top(self.top[name])) or self._marks
        if proven == {column.decimal}:
            return column.model_copy(update={"has_thousands_marks": True}), []
        ambiguous = first_ambiguous(cells, ".,")
        if ambiguous is None:
            return column, []
        as_trained = ambiguous_mark(ambiguous) == column.decimal or column.has_thousands_marks
        if len(proven) == 1:
            mark = next(iter(proven))
        elif not as_trained:
            mark = self._default_mark
        elif self.reading.delimiter and column.decimal != self._default_mark:
            mark = column.decimal
        else:
            return column, []
        column = column.model_copy(update={"decimal": mark, "has_thousands_marks": True})
        return column, [_number_warning(column, ambiguous)]


def first_ambiguous(cells: pa.ChunkedArray, marks: str) -> str | None:
    """The first ambiguous numeral, such as 1.234, that has one of these marks."""
    if is_text(cells):
        cells = cells.filter(pc.match_substring_regex(cells, rf"[{marks}][0-9]{{3}}([^0-9]|$)"))
        candidates = pc.unique(cells).to_pylist()
    else:
        candidates = python_cells(cells) if isinstance(cells.type, pa.JsonType) else []
    return next((cell for cell in candidates if (ambiguous_mark(cell) or "?") in marks), None)


def grouping_warnings(column: Column, cell: Any) -> list[WarningItem]:
    """Warn if a cell is read with a thousands separator that its column never had in training."""
    is_new = not column.has_thousands_marks and ambiguous_mark(cell) == OTHER_MARK[column.decimal]
    return [_number_warning(column, cell.strip())] if is_new else []


def _top(cells: pa.ChunkedArray) -> list[Any]:
    return python_cells(cells[:SAMPLE_ROWS])


def _texts(cells: Sequence[Any]) -> list[str]:
    return [cell.strip() for cell in cells if isinstance(cell, str)]


def _number_warning(column: Column, text: str) -> WarningItem:
    number = parse_either_way(text.strip(), column.decimal) or CellParser(column).censored(text)
    message = (
        f"column {column.name!r} holds {quote(text)}, which was read as {cell_text(number)}; "
        f"set `decimal` to {OTHER_MARK[column.decimal]!r} if that is wrong"
    )
    return warn("ambiguous_number", message, column.name)


def _date_warning(column: Column, text: str) -> WarningItem:
    day = cell_text(parse_datetime(text, column.day_first, column.first_year))[:10]
    message = (
        f"column {column.name!r} holds {quote(text)}, which was read as {day}; "
        f"set `day_first` to {cell_text(not column.day_first)} if that is wrong"
    )
    return warn("ambiguous_date", message, column.name)


def _resolve_years(column: Column, texts: list[str]) -> tuple[Column, list[WarningItem]]:
    """Choose the century of two-digit years, and warn unless they are recent or birth dates."""
    years, are_births = short_years(texts), bool(_BIRTH_NAME.search(column.name))
    first_year = choose_first_year(
        set(years.values()) or {date.today().year % 100}, are_past=are_births
    )
    column = column.model_copy(update={"first_year": first_year})
    is_ambiguous = may_open_with_years(years)
    for text in years:
        timestamp = parse_datetime(text, column.day_first, first_year)
        is_far = (
            timestamp
            and not -_RECENT_YEARS <= timestamp.year - date.today().year <= _NEAR_FUTURE_YEARS
        )
        if timestamp and (is_ambiguous or (is_far and not are_births)):
            message = (
                f"column {column.name!r} holds {quote(text)}, which was read as "
                f"{timestamp.date()}; write the years with four digits if that is wrong"
            )
            return column, [warn("ambiguous_year", message, column.name)]
    return column, []
