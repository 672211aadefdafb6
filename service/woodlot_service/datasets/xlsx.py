"""Writes a table as an xlsx workbook, in which no cell loses a digit or runs as a formula."""

import math
from collections.abc import Iterable
from datetime import date, datetime, time
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import xlsxwriter

from woodlot.base.errors import InputError
from woodlot.schema import Table
from woodlot.schema.numbers import EXACT_DIGITS

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_FIRST_YEAR = 1901


def write_workbook(head: Table, n_rows: int, parts: Iterable[pa.Table], path: Path) -> None:
    """Write an xlsx file. Text is stored as strings, so formulas need no escaping.

    `head` gives the column types. `parts` may hold a number or a date as its original text.
    """
    if n_rows > _MAX_ROWS or len(head.columns) > _MAX_COLUMNS:
        raise _too_large(f"{_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns")
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent}
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet = workbook.add_worksheet()
        style = cache(lambda pattern: workbook.add_format({"num_format": pattern}))

        def write(row: int, position: int, cell: Any, column_type: str) -> None:
            if isinstance(cell, bool):
                sheet.write_boolean(row, position, cell)
            elif (
                isinstance(cell, time | date) and getattr(cell, "year", _FIRST_YEAR) >= _FIRST_YEAR
            ):
                sheet.write_datetime(row, position, cell, style(_FORMATS[type(cell)]))
            elif column_type == "number" and _is_exact(cell):
                cell_style = style("0.0") if isinstance(cell, str) and cell.endswith(".0") else None
                sheet.write_number(row, position, float(cell), cell_style)
            elif len(text := str(cell)) <= _MAX_CHARACTERS:
                sheet.write_string(row, position, text)
            else:
                raise _too_large(f"{_MAX_CHARACTERS:,} characters in a cell")

        for position, column in enumerate(head.columns):
            write(0, position, column.name, "text")
        rows = (
            row
            for part in parts
            for row in zip(*(column.to_pylist() for column in part.columns), strict=True)
        )
        for row, cells in enumerate(rows, 1):
            for position, (cell, column) in enumerate(zip(cells, head.columns, strict=True)):
                if cell is not None and cell != "":
                    write(row, position, cell, column.type)


def _is_exact(cell: Any) -> bool:
    """Whether a spreadsheet's floating-point number can hold the cell exactly."""
    number = float(cell)
    return math.isfinite(number) and (isinstance(cell, float) or abs(number) < 10**EXACT_DIGITS)


def _too_large(limit: str) -> InputError:
    return InputError("not_exportable", f"a sheet holds at most {limit}; download CSV or Parquet")
