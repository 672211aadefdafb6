"""`Schema`: a model's input columns, and the way from a table or JSON rows to its features.

The schema finds each column by name, hands it to that column's encoder, and puts the encoders'
features side by side. A row gets the same features in a table as in JSON, and in any batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.warnings import WarningItem
from woodlot.runtime.threads import run_all
from woodlot.schema.columns import Column
from woodlot.schema.encoders import (
    Encoder,
    Feature,
    ModelColumn,
    StatefulEncoder,
)
from woodlot.schema.exposure import ExposureReader
from woodlot.schema.feature_layout import FeatureLayout
from woodlot.schema.model_columns import frame_column, model_column
from woodlot.schema.sources import frame_to_arrow, locate
from woodlot.schema.tables import Table

_MIN_ROWS_TO_THREAD = 50_000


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
        return cls(columns=list(map(model_column, columns, values)))

    @classmethod
    def of_frame(cls, frame: Any) -> "Schema":
        """The schema of every column of a data frame, typed by its dtype."""
        table = frame_to_arrow(frame)
        return cls(columns=[frame_column(name, table[name]) for name in table.column_names])

    @classmethod
    def of_array(cls, n_features: int) -> "Schema":
        """Numeric columns named x0, x1 and so on."""
        return cls(columns=[ModelColumn(name=f"x{i}", type="number") for i in range(n_features)])

    def with_exposure(self, column: Column) -> "Schema":
        # A missing exposure is an error, so it needs no warning.
        with_gap = pa.chunked_array([pa.nulls(1, pa.float64())])
        return Schema(columns=self.columns, exposure=model_column(column, with_gap))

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
    def _layout(self) -> FeatureLayout:
        return FeatureLayout(self.columns)

    @cached_property
    def exposure_reader(self) -> ExposureReader | None:
        return None if self.exposure is None else ExposureReader(self.exposure)

    def encode(self, source: Any, n_threads: int = 1) -> tuple[FeatureMatrix, list[WarningItem]]:
        """The features of a `Table`, a `RawTable` or a data frame, matched by column name."""
        layout = self._layout
        columns = locate(source, self.columns)
        n_rows = len(columns[0].cells) if columns else 0
        values = np.empty((n_rows, len(layout.features)), order="F")
        prepared = dict.fromkeys(layout.stateful)

        def encode_column(index: int) -> list[WarningItem]:
            encoder, span = layout.encoders[index], layout.spans[index]
            if isinstance(encoder, StatefulEncoder):
                prepared[index], warnings = encoder.prepare_column(columns[index])
                values[:, span] = encoder.transform_prepared(prepared[index])
            else:
                values[:, span], warnings = encoder.encode_column(columns[index])
            return warnings

        n_threads = n_threads if n_rows >= _MIN_ROWS_TO_THREAD else 1
        by_column = run_all(encode_column, range(len(columns)), n_threads)
        warnings = [warning for own in by_column for warning in own]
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
