"""`FeatureLayout`: where each column's features go, and the encoding of JSON rows into them."""

import operator
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.warnings import WarningItem
from woodlot.schema.columns import UnreadableCellError
from woodlot.schema.encoders import (
    ModelColumn,
    ScalarEncoder,
    StatefulEncoder,
    TextEncoder,
    encoder_for,
)
from woodlot.schema.tables import match_names, missing_columns, require_object


class FeatureLayout:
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
