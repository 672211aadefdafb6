"""A model's inputs, and the way from a table or JSON rows to its feature matrix."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.schema.cells import cell_text, is_text
from woodlot.schema.chunked_inference import infer_table
from woodlot.schema.columns import Column, UnreadableCellError
from woodlot.schema.datetimes import calendar_features
from woodlot.schema.encoders import Encoder, ModelColumn
from woodlot.schema.labels import find_case_variants
from woodlot.schema.numbers import is_number, parse_number
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.parsing import parse_column, zone_of_type
from woodlot.schema.sources import column_type_of, frame_to_arrow, locate
from woodlot.schema.tables import RawTable, Table, match_names, missing_columns, require_object

_TRIAL_ROWS, _TRIAL_CELLS = 10_000, 200


class Schema(BaseModel):
    """The columns that a model reads, each with the rules and categories of its training."""

    columns: list[ModelColumn]

    @classmethod
    def of_table(cls, table: Table, names: Sequence[str]) -> "Schema":
        """The named columns of a table. A text column becomes a category."""
        columns = table.select(names).columns
        return cls.of_columns(columns, [table.data[column.name] for column in columns])

    @classmethod
    def of_columns(cls, columns: Sequence[Column], values: Sequence[pa.ChunkedArray]) -> "Schema":
        """Of each column's values, only its different words and a gap matter."""
        return cls(columns=list(map(ModelColumn.of, columns, values)))

    @classmethod
    def of_frame(cls, frame: Any) -> "Schema":
        """Every column of a data frame, typed by its dtype."""
        table = frame_to_arrow(frame)
        return cls(columns=[_frame_input(name, table[name]) for name in table.column_names])

    @classmethod
    def of_array(cls, n_features: int) -> "Schema":
        return cls(
            columns=[ModelColumn(name=f"x{index}", type="number") for index in range(n_features)]
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def feature_names(self) -> list[str]:
        """A name for each column of the matrix. A date is followed by its calendar parts."""
        return [
            f"{column.name} ({part})" if part else column.name
            for column in self.columns
            for part in ("", *column.calendar_parts)
        ]

    @property
    def feature_columns(self) -> list[int]:
        """For each column of the matrix, the index of the input that it comes from."""
        return list(self._layout.feature_columns)

    @property
    def category_counts(self) -> Integers:
        return self._layout.category_counts

    @cached_property
    def _layout(self) -> "_Layout":
        return _Layout(self.columns)

    def encode(self, source: Any) -> tuple[FeatureMatrix, list[WarningItem]]:
        """The features of a `Table`, a `RawTable` or a data frame, matched by column name."""
        layout, warnings = self._layout, []
        located = locate(source, self.columns)
        inputs = np.empty((len(located[0].cells) if located else 0, len(located)), order="F")
        for index, encoder in enumerate(layout.encoders):
            inputs[:, index], found = encoder.encode_column(located[index])
            warnings += found
        return layout.features(inputs), warnings

    def encode_rows(
        self, rows: Sequence[Mapping[str, Any]], first_row: int = 0
    ) -> tuple[FeatureMatrix, list[WarningItem]]:
        """What `encode` gives for JSON rows, without the cost of building a table."""
        layout = self._layout
        notable: set[int] = set()
        cells = [layout.cells_of(row, index) for index, row in enumerate(rows, first_row)]
        numbers = [
            layout.encode_row(row, index, notable) for index, row in enumerate(cells, first_row)
        ]
        inputs = np.array(numbers, np.float64).reshape(len(rows), len(layout.encoders))
        warnings = []
        for index in sorted(notable):
            column = [row[index] for row in cells]
            warnings += layout.encoders[index].warnings_of_cells(column, inputs[:, index])
        return layout.features(inputs), warnings

    def decode(self, features: FeatureMatrix) -> pa.Table:
        """Feature rows as typed columns again."""
        layout = self._layout
        columns = [
            encoder.decode(np.ascontiguousarray(features.values[:, start], np.float64))
            for encoder, start in zip(layout.encoders, layout.starts, strict=True)
        ]
        return pa.table(columns, names=self.names)


def _frame_input(name: str, cells: pa.ChunkedArray) -> ModelColumn:
    column = Column(name=name, type=column_type_of(name, cells.type))
    if column.type == "datetime":
        column.zone = zone_of_type(cells.type)
    # A categorical dtype declares its categories, as `types` does for a file.
    if not is_text(cells):
        return ModelColumn.of(column, parse_column(cells, column))
    # One cell such as >500 makes pandas and Polars read a column of numbers as text.
    if censored := _as_censored_numbers(name, cells):
        return censored
    values = parse_column(cells, column)
    column.case_variants = find_case_variants([values])
    return ModelColumn.of(column, values)


def _as_censored_numbers(name: str, texts: pa.ChunkedArray) -> ModelColumn | None:
    top = texts[:_TRIAL_ROWS].unique().drop_null()[:_TRIAL_CELLS]
    if any(is_number(text.strip()) for text in top.to_pylist()):
        raw = RawTable(pa.table({name: texts.cast(pa.string())}), Reading(format="arrow"))
        with suppress(InputError):  # In a frame, text in mixed units stays text.
            table = infer_table(raw, ReadOptions())
            if table.columns[0].reads_censored and not table.columns[0].missing:
                return ModelColumn.of(table.columns[0], table.data[0])
    return None


class _Layout:
    """What is worked out once for a schema, so that a single row is cheap."""

    def __init__(self, columns: list[ModelColumn]) -> None:
        self.encoders = [Encoder(column) for column in columns]
        self.names = dict.fromkeys(column.name for column in columns)
        widths = np.array([1 + len(column.calendar_parts) for column in columns], np.int64)
        self.starts = np.cumsum(widths) - widths
        self.feature_columns: list[int] = np.repeat(np.arange(len(columns)), widths).tolist()
        counts = [max(1, len(c.categories)) if c.holds_strings else 0 for c in columns]
        self.category_counts = np.repeat(np.array(counts, np.int64), widths)
        self._dates = [index for index, column in enumerate(columns) if column.type == "datetime"]
        self._not_interpolated = tuple(
            feature
            for feature, index in enumerate(self.feature_columns)
            if columns[index].type in ("boolean", "datetime", "time")
        )

    def cells_of(self, row: Mapping[str, Any], index: int) -> list[Any]:
        require_object(row, index)
        if self.names.keys() <= row.keys():
            return [row[name] for name in self.names]
        spelled = match_names(self.names, row)
        if absent := [name for name in self.names if name not in spelled]:
            raise missing_columns(absent, set(row).difference(spelled.values()), index)
        return [row[spelled[name]] for name in self.names]

    def encode_row(self, cells: list[Any], index: int, notable: set[int]) -> list[Any]:
        """The row's numbers. `notable` gains the inputs that may deserve a warning."""
        numbers = list(map(Encoder.encode_plain, self.encoders, cells))
        for at, number in enumerate(numbers):
            if number is None:
                notable.add(at)
                try:
                    numbers[at] = self.encoders[at].encode_cell(cells[at])
                except UnreadableCellError:
                    raise self.encoders[at].parser.refusal(cells[at], index) from None
        return numbers

    def features(self, inputs: Floats) -> FeatureMatrix:
        """The matrix for one number an input, with each date's calendar parts put in."""
        if not self._dates:
            return FeatureMatrix(inputs, self.category_counts, self._not_interpolated)
        values = inputs[:, self.feature_columns]
        for index in self._dates:
            first, count = self.starts[index] + 1, len(self.encoders[index].column.calendar_parts)
            values[:, first : first + count] = calendar_features(inputs[:, index])[:, :count]
        return FeatureMatrix(values, self.category_counts, self._not_interpolated)


# MERGED from woodlot.schema.same_rules:
# Whether a dataset's typed values are what a model's own rules would make of its file.
#
# They usually are, and the model can then read them a part at a time. In any doubt it reads the file.  # noqa: E501


def parsed_like_model(
    inputs: Sequence[ModelColumn], head: Table, reading: Reading, options: ReadOptions
) -> bool:
    """`head` has the dataset's column for each input, in the same order."""
    if options.types or reading.format in ("json", "jsonl"):  # There a row can lack a key.
        return False
    doubted = {warning.get("column") for warning in head.warnings}
    for own, typed in zip(inputs, head.columns, strict=True):
        gaps = {*own.missing, *map(str.strip, options.missing or ())}
        if own.holds_strings:
            is_text = reading.format == "csv" or not any(map(_is_respelled, own.categories))
            agrees = typed.holds_strings and gaps.issuperset(typed.missing) and is_text
        else:
            agrees = typed.name not in doubted and _same_values(own, typed, gaps)
        if not agrees:
            return False
    return True


def _is_respelled(category: str) -> bool:
    """Whether a file's number 7 would stand for this category, as for '07', but its text not."""
    number = parse_number(category, ".")
    return number is not None and cell_text(number) != category


def _same_values(own: Column, typed: Column, gaps: set[str]) -> bool:
    has_same_scale = own.unit in (None, typed.unit) and own.zone in (None, typed.zone)
    if own.type != typed.type or own.serial_dates or not has_same_scale:
        return False
    if own.type == "number":  # A model's further gaps, such as -999, still apply to numbers.
        return (
            own.decimal == typed.decimal
            and own.has_thousands_marks >= typed.has_thousands_marks
            and gaps.issuperset(typed.missing)
        )
    has_same_century = own.type != "datetime" or own.first_year == typed.first_year
    return (
        has_same_century and gaps == set(typed.missing) and typed.day_first in (None, own.day_first)
    )
