"""A table as an xlsx workbook. Text is stored as text there, so it needs no mark."""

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
from woodlot.schema.numerals import EXACT_DIGITS

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_575, 16_384, 32_767
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_FIRST_YEAR = 1901


def write_workbook(head: Table, n_rows: int, parts: Iterable[pa.Table], path: Path) -> None:
    """`head` has the columns' types. `parts` may hold a number or a date as it was spelled."""
    if n_rows > _MOST_ROWS or len(head.columns) > _MOST_COLUMNS:
        raise _too_large(f"{_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns")
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent}
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet, style = (
            workbook.add_worksheet(),
            cache(lambda x: workbook.add_format({"num_format": x})),
        )

        def write(row: int, at: int, cell: Any, column_type: str) -> None:
            if isinstance(cell, bool):
                sheet.write_boolean(row, at, cell)
            elif (
                isinstance(cell, time | date) and getattr(cell, "year", _FIRST_YEAR) >= _FIRST_YEAR
            ):
                sheet.write_datetime(row, at, cell, style(_FORMATS[type(cell)]))
            elif column_type == "number" and _is_exact(cell):
                shown = style("0.0") if isinstance(cell, str) and cell.endswith(".0") else None
                sheet.write_number(row, at, float(cell), shown)
            elif len(text := str(cell)) <= _MOST_CHARACTERS:
                sheet.write_string(row, at, text)
            else:
                raise _too_large(f"{_MOST_CHARACTERS:,} characters in a cell")

        for at, column in enumerate(head.columns):
            write(0, at, column.name, "text")
        rows = (
            row
            for part in parts
            for row in zip(*(c.to_pylist() for c in part.columns), strict=True)
        )
        for row, cells in enumerate(rows, 1):
            for at, (cell, column) in enumerate(zip(cells, head.columns, strict=True)):
                if cell is not None and cell != "":
                    write(row, at, cell, column.type)


def _is_exact(cell: Any) -> bool:
    """Whether a sheet's number would keep it."""
    number = float(cell)
    return math.isfinite(number) and (isinstance(cell, float) or abs(number) < 10**EXACT_DIGITS)


def _too_large(limit: str) -> InputError:
    return InputError("not_exportable", f"a sheet holds at most {limit}; download CSV or Parquet")
