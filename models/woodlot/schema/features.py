"""`Schema`: a model's input columns, and the way from a table or JSON rows to its features.

The schema finds each column by name, hands it to that column's encoder, and puts the encoders'
features side by side. A row gets the same features in a table as in JSON, and in any batch.
"""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot.schema.cells import cell_text, is_text
from woodlot.schema.chunked_inference import infer_table
from woodlot.schema.columns import Column, UnreadableCellError
from woodlot.schema.content import with_content_of
from woodlot.schema.encoders import (
    BooleanEncoder,
    CategoryEncoder,
    CodeEncoder,
    DatetimeEncoder,
    Encoder,
    ExactCategoryEncoder,
    ExactOrdinalEncoder,
    Feature,
    ModelColumn,
    NumberEncoder,
    OrdinalEncoder,
    ScalarEncoder,
    StatefulEncoder,
    TextEncoder,
    TimeEncoder,
)
from woodlot.schema.exposure import ExposureReader
from woodlot.schema.labels import find_case_variants
from woodlot.schema.numbers import is_number, parse_number
from woodlot.schema.options import ColumnType, Reading, ReadOptions
from woodlot.schema.orders import common_order, is_ordered
from woodlot.schema.parsing import parse_column, zone_of_type
from woodlot.schema.sources import column_type_of, frame_to_arrow, locate
from woodlot.schema.tables import RawTable, Table, match_names, missing_columns, require_object

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 200

ENCODERS: dict[ColumnType, type[Encoder]] = {
    "number": NumberEncoder,
    "boolean": BooleanEncoder,
    "time": TimeEncoder,
    "datetime": DatetimeEncoder,
    "category": CategoryEncoder,
    "text": TextEncoder,
}
"""The encoder of each column type. A loaded model finds its encoders here by its stored types."""


def encoder_for(column: ModelColumn) -> Encoder:
    if column.matching == "codes":
        return CodeEncoder(column)
    if column.matching == "names":
        return (ExactOrdinalEncoder if column.ordered else ExactCategoryEncoder)(column)
    return (OrdinalEncoder if column.ordered else ENCODERS[column.type])(column)


class Schema(BaseModel):
    """The columns that a model reads, each with the format and categories it had in training."""

    columns: list[ModelColumn]
    """The columns that give features."""
    exposure: ModelColumn | None = Field(None, exclude_if=lambda column: column is None)
    """A column that every row needs too, but that only turns a predicted rate into a total."""

    @classmethod
    def of_table(cls, table: Table, names: Sequence[str]) -> "Schema":
        """The schema of the named columns of a typed table."""
        columns = table.select(names).columns
        return cls.of_columns(columns, [table.data[column.name] for column in columns])

    @classmethod
    def of_header(cls, header: Table, names: Sequence[str]) -> "Schema":
        """A schema with the same features as `of_table` gives, for checks that read no rows."""
        columns, name = header.select(names).columns, pa.chunked_array([["name"]])
        return cls.of_columns(
            columns, [name if c.holds_words else header.data[c.name][:0] for c in columns]
        )

    @classmethod
    def of_columns(cls, columns: Sequence[Column], values: Sequence[pa.ChunkedArray]) -> "Schema":
        """`values` need only hold each column's distinct strings, and a null if it has one."""
        return cls(columns=list(map(_model_column, columns, values)))

    @classmethod
    def of_frame(cls, frame: Any) -> "Schema":
        """The schema of every column of a data frame, typed by its dtype."""
        table = frame_to_arrow(frame)
        return cls(columns=[_frame_column(name, table[name]) for name in table.column_names])

    @classmethod
    def of_array(cls, n_features: int) -> "Schema":
        """Numeric columns named x0, x1 and so on."""
        return cls(columns=[ModelColumn(name=f"x{i}", type="number") for i in range(n_features)])

    def with_exposure(self, column: Column) -> "Schema":
        # A missing exposure is an error, so it needs no warning.
        with_gap = pa.chunked_array([pa.nulls(1, pa.float64())])
        return Schema(columns=self.columns, exposure=_model_column(column, with_gap))

    def for_classes(self, n_classes: int) -> "Schema":
        """The schema for a target with this many classes, or 0. Text has a score for each."""
        columns = list(self.columns)
        for index, encoder in self._layout.stateful.items():
            columns[index] = encoder.column_for_classes(n_classes)
        return Schema(columns=columns, exposure=self.exposure) if self.is_stateful else self

    def with_states(self, states: Mapping[int, Any]) -> "Schema":
        """The schema with what the encoders of the columns at these positions learnt."""
        columns = list(self.columns)
        for index, state in states.items():
            columns[index] = columns[index].model_copy(update={"state": state})
        return Schema(columns=columns, exposure=self.exposure)

    @cached_property
    def unfitted(self) -> "Schema":
        """The schema before its encoders learnt anything. Rows are compared by its features."""
        return self.with_states(dict.fromkeys(self._layout.stateful))

    @cached_property
    def features_only(self) -> "Schema":
        """The schema without its exposure, for work that needs only rates."""
        return Schema(columns=self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def text_names(self) -> list[str]:
        """The columns whose words are read."""
        return [column.name for column in self.columns if column.type == "text"]

    @property
    def inputs(self) -> list[ModelColumn]:
        """Every column that a row needs: `columns`, and then the exposure."""
        return self.columns if self.exposure is None else [*self.columns, self.exposure]

    def blank_row(self) -> dict[str, Any]:
        """A valid JSON row in which every feature is missing."""
        return dict.fromkeys(self.names) | ({self.exposure.name: 1} if self.exposure else {})

    @property
    def encoders(self) -> list[Encoder]:
        return self._layout.encoders

    @property
    def features(self) -> list[Feature]:
        """A description of each column of the feature matrix."""
        return list(self._layout.features)

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._layout.features]

    @property
    def feature_columns(self) -> list[int]:
        """For each feature, the position of the input column that it comes from."""
        return list(self._layout.feature_columns)

    @property
    def category_counts(self) -> Integers:
        """For each feature, its number of categories, or 0 if it is not categorical."""
        return self._layout.category_counts

    @property
    def is_stateful(self) -> bool:
        """Whether `fit_transform` has any encoder to fit."""
        return bool(self._layout.stateful)

    @cached_property
    def _layout(self) -> "_FeatureLayout":
        return _FeatureLayout(self.columns)

    @cached_property
    def exposure_reader(self) -> ExposureReader | None:
        return None if self.exposure is None else ExposureReader(self.exposure)

    def encode(self, source: Any) -> tuple[FeatureMatrix, list[WarningItem]]:
        """The features of a `Table`, a `RawTable` or a data frame, matched by column name."""
        layout, warnings = self._layout, []
        columns = locate(source, self.columns)
        n_rows = len(columns[0].cells) if columns else 0
        values = np.empty((n_rows, len(layout.features)), order="F")
        prepared = {}
        for index, (encoder, span) in enumerate(zip(layout.encoders, layout.spans, strict=True)):
            if isinstance(encoder, StatefulEncoder):
                prepared[index], column_warnings = encoder.prepare_column(columns[index])
                values[:, span] = encoder.transform_prepared(prepared[index])
            else:
                values[:, span], column_warnings = encoder.encode_column(columns[index])
            warnings += column_warnings
        reader = self.exposure_reader
        exposures, exposure_warnings = reader.read(source) if reader else (None, [])
        features = FeatureMatrix(
            values, layout.category_counts, layout.kinds, prepared, exposures, layout.text_spans
        )
        return features, warnings + exposure_warnings

    def encode_rows(
        self, rows: Sequence[Mapping[str, Any]], first_row: int = 0
    ) -> tuple[FeatureMatrix, list[WarningItem]]:
        """What `encode` returns, for JSON rows and without the cost of building a table."""
        layout = self._layout
        values, warnings = layout.encode_rows(rows, first_row)
        reader = self.exposure_reader
        exposures, exposure_warnings = reader.read_rows(rows, first_row) if reader else (None, [])
        features = FeatureMatrix(
            values, layout.category_counts, layout.kinds, {}, exposures, layout.text_spans
        )
        return features, warnings + exposure_warnings

    def decode(self, features: FeatureMatrix) -> pa.Table:
        """Feature rows as typed columns again."""
        pairs = zip(self._layout.encoders, self._layout.spans, strict=True)
        columns = [encoder.inverse_transform(features.values[:, span]) for encoder, span in pairs]
        return pa.table(columns, names=self.names)

    def fit_transform(
        self, data: TrainingSet, splits: Sequence[tuple[Integers, Integers]], context: FitContext
    ) -> tuple["Schema", TrainingSet]:
        """Fit the stateful encoders on rows from `encode`. Returns a new schema and new rows."""
        layout, states, values = self._layout, {}, data.features.values.copy(order="F")
        for step, (index, encoder) in enumerate(layout.stateful.items()):
            prepared = data.features.source_values[index]
            states[index], values[:, layout.spans[index]] = encoder.fit_transform(
                prepared, data, splits, context.step(step, len(layout.stateful))
            )
        return self.with_states(states), replace(data, features=data.features.with_values(values))

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        """Recompute the stateful encoders' features, for rows that were encoded before the fit."""
        layout = self._layout
        if not layout.stateful:
            return features
        values = features.values.copy(order="F")
        for index, encoder in layout.stateful.items():
            prepared = features.source_values[index]
            values[:, layout.spans[index]] = encoder.transform_prepared(prepared)
        return features.with_values(values)


class _FeatureLayout:
    """A schema's encoders and the positions of their features, cached so that one row is cheap."""

    def __init__(self, columns: list[ModelColumn]) -> None:
        self.encoders = list(map(encoder_for, columns))
        by_column = [encoder.features() for encoder in self.encoders]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(map(len, by_column), initial=0))]
        self.feature_columns = [i for i, features in enumerate(by_column) for _ in features]
        self.features = [
            feature._replace(owner=i)
            for i, features in enumerate(by_column)
            for feature in features
        ]
        self.kinds = tuple(feature.kind for feature in self.features)
        counts = [
            max(1, len(feature.column.categories)) if feature.kind == "categorical" else 0
            for feature in self.features
        ]
        self.category_counts = np.array(counts, np.int64)
        indexed = list(enumerate(self.encoders))
        self.stateful = {i: e for i, e in indexed if isinstance(e, StatefulEncoder)}
        self.text_spans = tuple(self.spans[i] for i, e in indexed if isinstance(e, TextEncoder))
        self._scalar = {i: e for i, e in indexed if isinstance(e, ScalarEncoder)}
        self._names = dict.fromkeys(column.name for column in columns)
        self._fast_paths = [
            self._scalar[i].encode_plain if i in self._scalar else _placeholder for i, _ in indexed
        ]
        self._columnwise = [
            i
            for i, column in enumerate(columns)
            if i not in self._scalar or len(by_column[i]) > 1 or column.ordered
        ]
        """The columns whose features are not simply each cell's number."""

    def encode_rows(
        self, rows: Sequence[Mapping[str, Any]], first_row: int
    ) -> tuple[Floats, list[WarningItem]]:
        """Encode one number per cell, row by row, and then the remaining features by column."""
        parsed: set[int] = set()
        cells = [self._cells_of(row, index) for index, row in enumerate(rows, first_row)]
        encoded = [
            self._numbers_of(row, index, parsed) for index, row in enumerate(cells, first_row)
        ]
        numbers = np.array(encoded, np.float64).reshape(len(rows), len(self.encoders))
        warnings = []
        for index in sorted(parsed):
            column = [row[index] for row in cells]
            warnings += self._scalar[index].cell_warnings(column, numbers[:, index])
        values = numbers[:, self.feature_columns] if self._columnwise else numbers
        for index in self._columnwise:
            encoder, span = self.encoders[index], self.spans[index]
            if isinstance(encoder, ScalarEncoder):
                values[:, span] = encoder.expand(numbers[:, index])
            else:
                column = [row[index] for row in cells]
                values[:, span], column_warnings = encoder.encode_cells(column, first_row)
                warnings += column_warnings
        return values, warnings

    def _cells_of(self, row: Mapping[str, Any], row_index: int) -> list[Any]:
        """A JSON row's cells in the order of the schema."""
        require_object(row, row_index)
        if self._names.keys() <= row.keys():
            return [row[name] for name in self._names]
        keys = match_names(self._names, row)
        if absent := [name for name in self._names if name not in keys]:
            raise missing_columns(absent, set(row).difference(keys.values()), row_index)
        return [row[keys[name]] for name in self._names]

    def _numbers_of(self, cells: list[Any], row_index: int, parsed: set[int]) -> list[Any]:
        """One number per cell. Columns that miss the fast path are added to `parsed`."""
        numbers = list(map(operator.call, self._fast_paths, cells))
        for index, number in enumerate(numbers):
            if number is None:
                parsed.add(index)
                try:
                    numbers[index] = self._scalar[index].encode_cell(cells[index])
                except UnreadableCellError:
                    raise self._scalar[index].parser.error_for(cells[index], row_index) from None
        return numbers


def _placeholder(cell: Any) -> float:
    """Stands in for the number of a cell whose column is encoded as a whole."""
    return 0.0


def _model_column(column: Column, values: pa.ChunkedArray) -> ModelColumn:
    if column.order:
        return OrdinalEncoder.model_column(column, values)
    if column.holds_words:
        return ENCODERS["text"].model_column(column, values)
    return ENCODERS["category" if column.holds_strings else column.type].model_column(
        column, values
    )


def _frame_column(name: str, cells: pa.ChunkedArray) -> ModelColumn:
    column = Column(name=name, type=column_type_of(name, cells.type))
    if column.type == "datetime":
        column.zone = zone_of_type(cells.type)
    if is_ordered(cells.type):
        column.order = common_order(pa.chunked_array([part.dictionary]) for part in cells.chunks)
    # A categorical dtype declares its categories, as `types` does for a file.
    if not is_text(cells):
        return _model_column(column, parse_column(cells, column))
    # One cell such as >500 makes pandas and Polars read a column of numbers as strings.
    if censored := _as_censored_numbers(name, cells):
        return censored
    values = parse_column(cells, column)
    column = with_content_of(column, [values])
    if column.content != "free_text":
        column.case_variants = find_case_variants([values])
    return _model_column(column, values)


def _as_censored_numbers(name: str, strings: pa.ChunkedArray) -> ModelColumn | None:
    """A numeric column, if the strings are all numbers, bounds or ranges."""
    sample = strings[:_SAMPLE_ROWS].unique().drop_null()[:_SAMPLE_CELLS]
    if any(is_number(text.strip()) for text in sample.to_pylist()):
        raw = RawTable(pa.table({name: strings.cast(pa.string())}), Reading(format="arrow"))
        with suppress(InputError):  # In a data frame, numbers in mixed units stay strings.
            table = infer_table(raw, ReadOptions())
            if table.columns[0].reads_censored and not table.columns[0].missing:
                return _model_column(table.columns[0], table.data[0])
    return None


def parsed_like_model(
    inputs: Sequence[ModelColumn], header: Table, reading: Reading, options: ReadOptions
) -> bool:
    """Whether a dataset's typed values equal what a model would parse from the dataset's file.

    They usually do, and the model can then score the stored table in chunks. In any doubt this
    returns False, and the file is read again. `header` has the dataset's column for each input.
    """
    # In JSON a row can lack a key, which is an error that the typed table does not show.
    if options.types or reading.format in ("json", "jsonl"):
        return False
    with_warnings = {warning.get("column") for warning in header.warnings}
    for model, stored in zip(inputs, header.columns, strict=True):
        markers = {*model.missing, *map(str.strip, options.missing or ())}
        if model.matching and not all(name == cell_text(name) != "" for name in model.categories):
            agrees = False  # A dataset's strings are trimmed.
        elif model.holds_strings:
            keeps_text = reading.format == "csv" or not any(map(_is_padded, model.categories))
            agrees = stored.holds_strings and markers.issuperset(stored.missing) and keeps_text
        else:
            agrees = stored.name not in with_warnings and _same_format(model, stored, markers)
        if not agrees:
            return False
    return True


def _is_padded(category: str) -> bool:
    """Whether a category such as '07' matches a file's number 7, but not the stored string '7'."""
    number = parse_number(category, ".")
    return number is not None and cell_text(number) != category


def _same_format(model: Column, stored: Column, missing_markers: set[str]) -> bool:
    has_same_scale = model.unit in (None, stored.unit) and model.zone in (None, stored.zone)
    if model.type != stored.type or model.serial_dates or not has_same_scale:
        return False
    if model.type == "number":  # The model's extra sentinels, such as -999, apply to typed numbers.
        return (
            model.decimal == stored.decimal
            and model.has_thousands_marks >= stored.has_thousands_marks
            and missing_markers.issuperset(stored.missing)
        )
    return (
        (model.type != "datetime" or model.first_year == stored.first_year)
        and missing_markers == set(stored.missing)
        and stored.day_first in (None, model.day_first)
    )
