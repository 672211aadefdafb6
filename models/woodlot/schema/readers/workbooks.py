"""One sheet of an xlsx workbook. It is laid out like CSV, but its cells keep their types."""

import zlib
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from woodlot.errors import InputError, Notice, did_you_mean
from woodlot.schema.cells import cell_text, counted, quote_some
from woodlot.schema.names import match_names
from woodlot.schema.numerals import EXACT_DIGITS
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.readers import layout
from woodlot.schema.readers.arrow_types import duration_notice
from woodlot.schema.readers.content import Content, unsupported_format
from woodlot.schema.readers.data_rows import table_of_rows
from woodlot.schema.readers.json_objects import column_of
from woodlot.schema.readers.limits import Limits
from woodlot.schema.readers.records import Record
from woodlot.schema.readers.sheet_sizes import WORKBOOK_PART, SheetSize, measure_sheets
from woodlot.schema.tables import RawTable

# calamine reads these too, but they are not measured first, and it aborts when memory runs out.
_OTHER_WORKBOOKS = {
    "content.xml": "an OpenDocument file",
    "xl/workbook.bin": "a binary Excel workbook",
}
_DAMAGE = (
    BadZipFile, zlib.error, EOFError, OSError, RuntimeError,
    ExpatError, LookupError, ValueError, OverflowError, CalamineError,
)  # fmt: skip
_BYTES_A_CELL = 32
_SMALL_SHEET_CELLS = 2_000_000
_MOST_CELLS_PER_VALUE = 100
_LONGEST_IDENTIFIER = 20
"""Digits, as on a SIM card. A longer number is a measurement."""


def read_workbook(data: Content, options: ReadOptions, limits: Limits) -> RawTable:
    try:
        sheet, size, notices = _load_sheet(data, options.sheet, limits)
        rows = sheet.to_python(skip_empty_area=False)
        _restore_early_dates(rows, size)
    except InputError:
        raise
    except BaseException as error:
        # A panic in calamine, as over a date far out of range, has no class to import.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            "unreadable_file",
            f"the zip file or workbook is damaged or cut short ({str(error)[:200]}); send it again",
        ) from None

    def record(line: int) -> Record:
        return Record(line, [cell_text(cell) for cell in rows[line - 1]], line)

    top = layout.top_records(map(record, range(1, len(rows) + 1)), options.header_row)
    header, header_notices = layout.choose_header(top, options.header_row)
    start = header.line if header else top[0].line - 1
    last = list(map(record, range(start + 1, len(rows) + 1)[-layout.LONGEST_FOOTER :]))
    n_notes = layout.footer_length(last, len(rows[0])) if len(rows[0]) > 1 else 0
    footer = last[len(last) - n_notes :]
    body = rows[start : len(rows) - len(footer)]
    grid = [[row[index] for row in body] for index in range(len(rows[0]))]
    columns = [pa.chunked_array([column_of(list(map(_plain, cells)))]) for cells in grid]
    reading = Reading(format="xlsx", sheet=sheet.name, header_row=header.line if header else 0)
    raw = table_of_rows(columns, header, footer, reading)
    names = layout.column_names(header, len(grid))
    doubts = chain(*map(_column_notices, names, grid))
    merges = _merge_notices(sheet, range(start, start + len(body)))
    raw.notices = [*notices, *header_notices, *raw.notices, *merges, *doubts]
    return raw


def _load_sheet(
    data: Content, wanted: str | None, limits: Limits
) -> tuple[CalamineSheet, SheetSize, list[Notice]]:
    with ZipFile(pa.BufferReader(data)) as archive:
        parts = {name.lower() for name in archive.namelist()}
        for part in parts.intersection(_OTHER_WORKBOOKS):
            raise unsupported_format(_OTHER_WORKBOOKS[part])
        if WORKBOOK_PART not in parts:
            raise unsupported_format(f"a zip archive of {quote_some(archive.namelist())}")
        limits.check_size(sum(member.file_size for member in archive.infolist()))
        sizes = measure_sheets(archive)
    limits.check_cell(max((s.longest_shared for s in sizes.values()), default=0), "the workbook")
    with CalamineWorkbook.from_filelike(pa.BufferReader(data)) as workbook:
        visible = SheetVisibleEnum.Visible
        shown = {each.name for each in workbook.sheets_metadata if each.visible == visible}
        name, notices = (_named(wanted, sizes), []) if wanted else _first_table(sizes, shown)
        _check_size(name, sizes[name], limits)
        return workbook.get_sheet_by_name(name), sizes[name], notices


def _named(wanted: str, sizes: dict[str, SheetSize]) -> str:
    by_number = {str(number): name for number, name in enumerate(sizes, 1)}
    name = match_names([wanted], sizes).get(wanted) or by_number.get(wanted)
    if name is None:
        hint = did_you_mean(wanted, sizes) or f"; the sheets are {quote_some(list(sizes), 20)}"
        raise InputError("unknown_sheet", f"the workbook has no sheet {wanted!r}{hint}")
    return name


def _first_table(sizes: dict[str, SheetSize], shown: set[str]) -> tuple[str, list[Notice]]:
    """The first sheet with values, where hidden sheets and cover notes of one column come last."""
    filled = [name for name in sizes if sizes[name].values]
    if not filled:
        raise InputError("empty_table", "every sheet is empty; send a header and at least one row")
    name = min(filled, key=lambda n: (n not in shown, min(sizes[n].rows, sizes[n].columns) < 2))
    others = [other for other in filled if other != name and other in shown]
    message = f"read the sheet {name!r} and not {quote_some(others, 10)}; set `sheet` to choose"
    return name, [Notice("several_sheets", message)] if others else []


def _check_size(name: str, size: SheetSize, limits: Limits) -> None:
    what = f"the sheet {name!r}, of {counted(size.rows, 'row')} by {size.columns:,} columns,"
    n_cells = size.rows * size.columns
    limits.check_lines(size.filled_rows)
    limits.check_columns(size.columns, f"the sheet {name!r}")
    limits.check_size(n_cells * _BYTES_A_CELL + size.shared_bytes, what)
    if n_cells > max(_SMALL_SHEET_CELLS, _MOST_CELLS_PER_VALUE * size.values):
        raise InputError(
            "too_large",
            f"{what} holds only {counted(size.values, 'value')}, and the limit is "
            f"{_MOST_CELLS_PER_VALUE} cells for each; clear those that lie far from the table",
        )


def _restore_early_dates(rows: list[list[Any]], size: SheetSize) -> None:
    """Less than a day below zero is left as it is: that is a time, and no date."""
    first_day = datetime(1904, 1, 1) if size.counts_from_1904 else datetime(1899, 12, 30)
    for row, column, days in zip(*[iter(size.negatives)] * 3, strict=True):
        cells, at = rows[int(row) - 1], int(column) - 1
        if days <= -1 and isinstance(cells[at], time):
            moment = first_day + timedelta(milliseconds=round(days * 86_400_000))
            cells[at] = moment.date() if days.is_integer() else moment


def _plain(cell: Any) -> Any:
    """A cell as JSON would hold it. calamine gives "" for a gap and for a formula's error."""
    if isinstance(cell, float):
        if not cell.is_integer() or abs(cell) >= 10**_LONGEST_IDENTIFIER:
            return cell
        return int(cell if abs(cell) < 2**53 else Decimal(repr(cell)))  # the digits as written
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return None if cell == "" else cell


def _column_notices(name: str, cells: list[Any]) -> list[Notice]:
    notices = [duration_notice(name)] if timedelta in map(type, cells) else []
    numbers = [cell for cell in cells if isinstance(cell, float)]
    longest = _plain(max(numbers, key=abs, default=0))
    is_long = isinstance(longest, int) and abs(longest) >= 10**EXACT_DIGITS
    if is_long and all(map(float.is_integer, numbers)):
        message = (
            f"column {name!r} holds numbers such as {longest}, of which a workbook keeps only "
            f"{EXACT_DIGITS} digits; enter identifiers as text, or set `types` to number"
        )
        notices.append(Notice("rounded_digits", message, name))
    return notices


def _merge_notices(sheet: CalamineSheet, body: range) -> list[Notice]:
    lines = [first[0] + 1 for first, _ in sheet.merged_cell_ranges or () if first[0] in body]
    if not lines:
        return []
    message = (
        f"the table has merged cells, first on line {min(lines)}; only the first of each holds "
        "the value and the others are missing, so unmerge and fill them if they share it"
    )
    return [Notice("merged_cells", message)]
