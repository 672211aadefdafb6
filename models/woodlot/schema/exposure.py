"""Reads a model's exposure column, an input that scales the prediction and is not a feature."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.base.onnx_graph import Graph, Tensor
from woodlot.base.warnings import WarningItem
from woodlot.schema.columns import UnreadableCellError
from woodlot.schema.encoders import ModelColumn, NumberEncoder
from woodlot.schema.sources import find_columns, locate
from woodlot.schema.tables import match_names, missing_columns

EXPOSURE_RANGE = (1e-30, 1e30)
"""Outside this range, rates and their weights may overflow or underflow."""
_ADVICE = "it is the model's exposure, so add it with each row's positive amount"


class _RequiredColumn(ModelColumn):
    may_be_empty = False


class ExposureReader:
    """Parses exposures by the format that the column had in training."""

    def __init__(self, column: ModelColumn) -> None:
        self.name, self._encoder = column.name, NumberEncoder(_RequiredColumn(**dict(column)))

    def find(self, names: Sequence[str]) -> str:
        """The column's name as a table with these columns spells it."""
        return find_columns([self._encoder.column], names, _ADVICE)[0]

    def read_unchecked(self, source: Any) -> tuple[Floats, list[WarningItem]]:
        """A table's exposures, with NaN where one is missing."""
        (column,) = locate(source, [self._encoder.column], _ADVICE)
        values, warnings = self._encoder.encode_column(column)
        return values[:, 0], warnings

    def read(self, source: Any) -> tuple[Floats, list[WarningItem]]:
        exposures, warnings = self.read_unchecked(source)
        self._check(exposures, getattr(source, "first_row", 0))
        return exposures, warnings

    def read_rows(
        self, rows: Sequence[Mapping[str, Any]], first_row: int
    ) -> tuple[Floats, list[WarningItem]]:
        """What `read` returns, for JSON rows."""
        cells = [self._cell_of(row, index) for index, row in enumerate(rows, first_row)]
        numbers = [self._number_of(cell, index) for index, cell in enumerate(cells, first_row)]
        exposures = np.array(numbers, np.float64)
        self._check(exposures, first_row)
        return exposures, self._encoder.cell_warnings(cells, exposures)

    def to_onnx(self, graph: Graph, input_name: str) -> Tensor:
        """The input as rows by 1. A graph cannot refuse a row, so an unusable exposure is NaN."""
        (exposures,), (smallest, largest) = self._encoder.to_onnx(graph, input_name), EXPOSURE_RANGE
        is_usable = (exposures >= smallest).apply("And", exposures.apply("LessOrEqual", largest))
        return is_usable.choose(exposures, np.nan)

    def _cell_of(self, row: Mapping[str, Any], index: int) -> Any:
        key = self.name if self.name in row else match_names([self.name], row).get(self.name)
        if key is None:
            raise missing_columns([self.name], row, index, _ADVICE)
        return row[key]

    def _number_of(self, cell: Any, index: int) -> float:
        number = self._encoder.encode_plain(cell)
        try:
            return self._encoder.encode_cell(cell) if number is None else number
        except UnreadableCellError:
            raise self._encoder.parser.error_for(cell, index) from None

    def _check(self, exposures: Floats, first_row: int) -> None:
        is_usable = is_usable_exposure(exposures)
        if not is_usable.all():
            row = int(is_usable.argmin())
            raise InputError(
                "invalid_exposure",
                f"row {first_row + row + 1}, column {self.name!r}: the exposure "
                f"{describe_exposure(exposures[row])}; give a positive amount, or 1 to get a rate",
            )


def is_usable_exposure(exposures: Floats) -> Any:
    smallest, largest = EXPOSURE_RANGE
    return (exposures >= smallest) & (exposures <= largest)


def describe_exposure(value: float) -> str:
    """What is wrong with an unusable exposure, as a verb phrase."""
    if math.isnan(value):
        return "is empty"
    beyond = ", outside {:g} to {:g}".format(*EXPOSURE_RANGE) if value > 0 else ""
    return f"is {value:g}{beyond}"
