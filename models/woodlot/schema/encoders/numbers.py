"""The encoders of numbers and booleans."""

import math
from typing import Any

from woodlot.base.arrays import Floats
from woodlot.base.onnx_graph import Graph, Tensor
from woodlot.base.warnings import WarningItem
from woodlot.schema.conventions import first_ambiguous, grouping_warnings
from woodlot.schema.encoders.base import Feature, ModelColumn, ScalarEncoder
from woodlot.schema.numbers import OTHER_MARK
from woodlot.schema.sources import SourceColumn

_MAX_EXACT_INTEGER = 2.0**53


class NumberEncoder(ScalarEncoder):
    """A number is its own feature."""

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._accepts_any_number = not column.missing and column.unit != "%"
        # Numbers within these limits need neither parsing nor a warning.
        self._low, self._high, self._smallest = -_MAX_EXACT_INTEGER, _MAX_EXACT_INTEGER, 0.0
        if limits := column.range:
            self._low, self._high = max(self._low, limits.low), min(self._high, limits.high)
            self._smallest = limits.smallest

    def features(self) -> list[Feature]:
        return [Feature(self.column)]

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        return [self._onnx_numbers(graph, input_name, self.parser.missing_numbers)]

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        features, warnings = super().encode_column(source)
        if not source.column.has_thousands_marks:
            cell = first_ambiguous(source.cells, OTHER_MARK[source.column.decimal])
            warnings = grouping_warnings(source.column, cell) + warnings
        return features, source.warnings + warnings + self._range_warnings(features[:, 0])

    def encode_plain(self, cell: Any) -> float | None:
        if type(cell) is float or type(cell) is int:
            is_usual = self._low < cell < self._high and not 0 < cell < self._smallest
            return cell if is_usual and self._accepts_any_number else None
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        ambiguous = [warning for cell in cells for warning in grouping_warnings(self.column, cell)]
        return ambiguous[:1] + super().cell_warnings(cells, numbers) + self._range_warnings(numbers)

    def _range_warnings(self, numbers: Floats) -> list[WarningItem]:
        limits = self.column.range
        return limits.warnings(self.column.name, numbers) if limits else []


class BooleanEncoder(ScalarEncoder):
    """False is 0 and true is 1."""

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="boolean")]

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        # 0 and 1 are how false and true are sent, even if the file used them for missing values.
        return [self._onnx_numbers(graph, input_name, self.parser.missing_numbers - {0, 1})]
