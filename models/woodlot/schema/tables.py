"""A table before and after typing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any

import pyarrow as pa

from woodlot.base.arrays import Integers
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.schema.cells import python_cells
from woodlot.schema.columns import Column
from woodlot.schema.letter_case import merge_variants
from woodlot.schema.names import unknown_column
from woodlot.schema.options import Reading, ReadOptions


@dataclass
class RawTable:
    """Cells as they stand in the source: text from CSV, and their own types from the others.

    A long file comes as several of these, its parts.
    """

    cells: pa.Table
    reading: Reading
    warnings: list[WarningItem] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)
    """What the user said about this file, which a model heeds when it reads the cells."""
    first_row_without: dict[str, int] = field(default_factory=dict)
    """For each key that some JSON rows lack, the first such row."""
    row_numbers: Integers | None = None
    """Where each row stood under the header, from 1, if lines between rows were left out."""
    first_row: int = 0
    """How many rows the earlier parts hold."""
    top: pa.Table | None = None
    """In a later part, the file's first rows, which show how it writes numbers and dates."""


@dataclass
class Table:
    """Typed values, with the rules by which each column was read."""

    data: pa.Table
    columns: list[Column]
    warnings: list[WarningItem] = field(default_factory=list)

    def column(self, name: str) -> Column:
        return self.select([name]).columns[0]

    def select(self, names: Sequence[str]) -> "Table":
        """These columns in this order, with the warnings that concern them or the whole table."""
        by_name = {column.name: column for column in self.columns}
        for name in names:
            if name not in by_name:
                raise unknown_column(name, by_name)
        concerned = {None, *names}
        return Table(
            self.data.select(list(names)),
            [by_name[name] for name in names],
            [warning for warning in self.warnings if warning.get("column") in concerned],
        )

    def with_case_merged(self) -> "Table":
        """The table with each category in its commonest spelling, as training sees it."""
        data = self.data
        for index, column in enumerate(self.columns):
            if column.case_variants:
                merged = merge_variants(data[column.name], column.case_variants)
                data = data.set_column(index, column.name, merged)
        return Table(data, self.columns, self.warnings)

    def holding(self, data: pa.Table) -> "Table":
        """Other rows of the same columns."""
        ordered = data.select(self.data.column_names).replace_schema_metadata()
        return Table(ordered, self.columns, self.warnings)


def json_rows(data: pa.Table) -> list[dict[str, Any]]:
    """Rows for strict JSON: dates, times and infinities as text, and null for NaN."""
    if data.num_columns == 0:
        return [{} for _ in range(data.num_rows)]
    names = data.column_names
    columns = [map(json_cell, python_cells(column)) for column in data.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def json_cell(cell: Any) -> Any:
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list):
        return [json_cell(item) for item in cell]
    if isinstance(cell, dict):
        return {key: json_cell(item) for key, item in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell
