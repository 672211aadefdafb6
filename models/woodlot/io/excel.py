"""Reads one sheet of a workbook. Its layout is detected as in CSV, but cells keep their types.

calamine loads the whole sheet, at 32 bytes per cell. Rows become Python values one chunk at a time.
"""

import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Literal
from zipfile import ZipFile

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.limits import Limits
from woodlot.base.warnings import WarningItem, warn
from woodlot.io import layout
from woodlot.io.content import Content, corruption_errors, unsupported_format, zip_members
from woodlot.io.data_rows import Grid, data_chunks
from woodlot.io.layout import RawRow
from woodlot.schema.cells import cell_text, json_column, quote_some
from woodlot.schema.numbers import EXACT_DIGITS, duration_warning
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.tables import RawTable, match_names

WorkbookFormat = Literal["xlsx", "xls", "xlsb", "ods"]

_FORMAT_OF_MEMBER: dict[str, WorkbookFormat] = {
    "xl/workbook.xml": "xlsx",
    "xl/workbook.bin": "xlsb",
    "content.xml": "ods",
}
_CHUNK_CELLS = 2**19
_BYTES_PER_CELL = 32
_MAX_IDENTIFIER_DIGITS = 20
"""The most digits in an identifier, as in a SIM card number. Longer numbers are quantities."""


def workbook_format(data: Content, limits: Limits) -> WorkbookFormat | None:
    """The workbook's format, or None for a zip archive that is not a workbook."""
    if data[:2] != b"PK":
        return "xls"
    members = map(str.lower, zip_members(data, limits))
    return next(
        (_FORMAT_OF_MEMBER[member] for member in members if member in _FORMAT_OF_MEMBER), None
    )


def read_workbook(data: Content, options: ReadOptions, limits: Limits) -> Iterator[RawTable]:
    if (format := workbook_format(data, limits)) is None:
        raise unsupported_format("a zip archive inside another archive")
    with _workbook_errors():
        sheet, warnings = _choose_sheet(data, options.sheet)
        height, width = (last + 1 for last in sheet.end or (-1, -1))
        limits.check_columns(width, f"the sheet {sheet.name!r}")
        limits.check_size(height * width * _BYTES_PER_CELL, f"the sheet {sheet.name!r}")
        top = layout.top_records(_records(_rows(sheet), 1), options.header_row)
        header, body, header_lines, header_warnings = layout.find_layout(top, options)
        start = body[0].line - 1 if body else top[-1].line
        last = deque(islice(_rows(sheet), start, None), layout.MAX_FOOTER_LINES if width > 1 else 0)
        ending = list(_records(iter(last), height - len(last) + 1))
        footer = ending[len(ending) - layout.footer_length(ending, width, options) :]
        lines, names = range(start, height - len(footer)), layout.column_names(header, width)

        def read_grids() -> Iterator[Grid]:
            rows = _rows_with_early_dates(data, sheet) if format == "xlsx" else _rows(sheet)
            rows, reported = islice(rows, lines.start, lines.stop), set[tuple[str, str | None]]()
            while batch := list(islice(rows, max(1000, _CHUNK_CELLS // width))):
                grid = list(zip(*batch, strict=True))
                found = chain(*map(_column_warnings, names, grid))
                new = [each for each in found if (each["code"], each.get("column")) not in reported]
                reported |= {(each["code"], each.get("column")) for each in new}
                yield Grid(
                    [pa.chunked_array([json_column(list(map(_json_value, x)))]) for x in grid], new
                )

        reading = Reading(
            format=format,
            sheet=sheet.name,
            header_row=header.line if header else 0,
            header_lines=header_lines,
        )
        warnings += header_warnings + _merge_warnings(sheet, lines)
        yield from data_chunks(
            read_grids, header, footer, RawTable(pa.table({}), reading, warnings, options)
        )


@contextmanager
def _workbook_errors() -> Iterator[None]:
    with corruption_errors("workbook", CalamineError, LookupError, OverflowError, ValueError):
        try:
            yield
        except PasswordError:
            raise unsupported_format("a workbook with a password") from None
        except BaseException as error:
            if "Cell limit" in str(error):
                message = "a sheet spans too many cells; clear those that lie far from the table"
                raise InputError("too_large", message) from None
            # calamine panics on a date far out of range, and the exception class cannot be
            # imported.
            if type(error).__name__ == "PanicException":
                raise ValueError(error) from None
            raise


def _choose_sheet(data: Content, wanted: str | None) -> tuple[CalamineSheet, list[WarningItem]]:
    """The named sheet, or the first with a table. Hidden and one-column sheets rank last."""
    with CalamineWorkbook.from_filelike(pa.BufferReader(data)) as workbook:
        if wanted:
            return workbook.get_sheet_by_name(_find_sheet_name(wanted, workbook.sheet_names)), []
        best, shown = None, []
        for each in workbook.sheets_metadata:
            if each.typ != SheetTypeEnum.WorkSheet:
                continue
            is_hidden = each.visible != SheetVisibleEnum.Visible
            if (sheet := workbook.get_sheet_by_name(each.name)).end is not None:
                shown += [] if is_hidden else [each.name]
                rank = is_hidden, min(sheet.height, sheet.width) < 2
                best = (rank, sheet) if best is None or rank < best[0] else best
    if best is None:
        raise InputError("empty_table", "every sheet is empty; send a header and at least one row")
    name, others = best[1].name, [other for other in shown if other != best[1].name]
    message = f"read the sheet {name!r} and not {quote_some(others, 10)}; set `sheet` to choose"
    return best[1], [warn("several_sheets", message)] if others else []


def _find_sheet_name(wanted: str, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    name = match_names([wanted], names).get(wanted) or by_number.get(wanted)
    if name is None:
        hint = did_you_mean(wanted, names) or f"; the sheets are {quote_some(names, 20)}"
        raise InputError("unknown_sheet", f"the workbook has no sheet {wanted!r}{hint}")
    return name


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """The rows from cell A1, restoring the empty leading columns that calamine omits."""
    if sheet.start is not None:
        margin = [""] * sheet.start[1]
        yield from (margin + row for row in sheet.iter_rows())


def _records(rows: Iterator[list[Any]], first_line: int) -> Iterator[RawRow]:
    return (RawRow(n, list(map(cell_text, row)), n) for n, row in enumerate(rows, first_line))


def _rows_with_early_dates(data: Content, sheet: CalamineSheet) -> Iterator[list[Any]]:
    """The rows, with dates before the workbook's epoch restored.

    calamine returns such a date as a time of day. Reading a copy of the workbook without its styles
    gives the serial number instead.
    """
    if not any(time in map(type, row) for row in sheet.iter_rows()):
        yield from _rows(sheet)
        return
    with ZipFile(pa.BufferReader(data)) as archive, ZipFile(bare := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, b"<styleSheet/>" if name == "xl/styles.xml" else archive.read(name))
        from_1904 = re.search(rb'date1904="(1|true)"', archive.read("xl/workbook.xml"))
    first_day = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30)
    numbers = CalamineWorkbook.from_filelike(io.BytesIO(bare.getvalue())).get_sheet_by_name(
        sheet.name
    )
    for row, days in zip(_rows(sheet), _rows(numbers), strict=True):
        for at, cell in enumerate(row):
            if isinstance(cell, time) and isinstance(days[at], float) and days[at] <= -1:
                timestamp = first_day + timedelta(milliseconds=round(days[at] * 86_400_000))
                row[at] = timestamp.date() if days[at].is_integer() else timestamp
        yield row


def _json_value(cell: Any) -> Any:
    """A cell as a JSON value. calamine returns "" for an empty cell and for a formula error."""
    if isinstance(cell, float):
        if not cell.is_integer() or abs(cell) >= 10**_MAX_IDENTIFIER_DIGITS:
            return cell
        return int(cell if abs(cell) < 2**53 else Decimal(repr(cell)))  # the digits as written
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return None if cell == "" else cell


def _column_warnings(name: str, cells: tuple[Any, ...]) -> list[WarningItem]:
    warnings = [duration_warning(name)] if timedelta in map(type, cells) else []
    numbers = [cell for cell in cells if isinstance(cell, float)]
    longest = _json_value(max(numbers, key=abs, default=0))
    is_long = isinstance(longest, int) and abs(longest) >= 10**EXACT_DIGITS
    if is_long and all(map(float.is_integer, numbers)):
        message = (
            f"column {name!r} holds numbers such as {longest}, of which a workbook keeps only "
            f"{EXACT_DIGITS} digits; enter identifiers as text, or set `types` to number"
        )
        warnings.append(warn("rounded_digits", message, name))
    return warnings


def _merge_warnings(sheet: CalamineSheet, body: range) -> list[WarningItem]:
    lines = [first[0] + 1 for first, _ in sheet.merged_cell_ranges or () if first[0] in body]
    if not lines:
        return []
    message = (
        f"the table has merged cells, first on line {min(lines)}; only the first of each holds "
        "the value and the others are missing, so unmerge and fill them if they share it"
    )
    return [warn("merged_cells", message)]
