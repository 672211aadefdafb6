"""Streams a stored table as JSON rows or CSV, or sends it as a Parquet or xlsx file.

Text formats are produced one piece at a time, each by a separate call to the process pool. Within a
piece, cells become Python objects in smaller parts.
"""

import codecs
import math
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import date, datetime, time
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa
import xlsxwriter
from fastapi import Response
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.io import StoredTable
from woodlot.runtime.threads import spans
from woodlot.schema import Table, json_rows
from woodlot.schema.numbers import EXACT_DIGITS
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.http.load import Size
from woodlot_service.http.replies import CSV, JSON, Reply, csv_chunks, json_text, stream
from woodlot_service.http.state import Service
from woodlot_service.storage.tables import DatasetRecord

Format: TypeAlias = Literal["csv", "parquet", "xlsx"]

MEDIA_TYPES = {
    "csv": CSV,
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_CELLS_PER_PIECE, _CELLS_PER_PART = 250_000, 50_000
_MAX_PIECES_PER_GROUP = 8
"""This bounds repeated work, because each piece decodes its whole Parquet row group."""
_XLSX_CELL_COST = 20
"""Writing a cell to xlsx takes this many times as long as other work on a cell."""
_XLSX_MAX_ROWS, _XLSX_MAX_COLUMNS, _XLSX_MAX_CHARACTERS = 1_048_575, 16_384, 32_767
_XLSX_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_XLSX_FIRST_YEAR = 1901


class CsvDialect(NamedTuple):
    """How a CSV file is written. The default is the API's."""

    delimiter: str = ","
    decimal: str = "."
    """The decimal mark of typed numbers in a spreadsheet. Text cells are never respelled."""
    for_spreadsheet: bool = False
    """Adds the byte order mark that Excel needs to read UTF-8, and drops the T of timestamps."""


async def rows_reply(
    service: Service, dataset: DatasetRecord, rows: range, next_cursor: str | None
) -> Response:
    """A page of the typed rows, as JSON."""

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in _stream_pieces(service, dataset, rows, _json_piece):
            yield chunk
        yield b'],"next_cursor":' + json_text(next_cursor) + b"}"

    return await stream(b'{"items":[', chunks(), JSON)


async def download_reply(
    service: Service, dataset: DatasetRecord, format: Format, dialect: CsvDialect | None = None
) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    if format == "csv":
        dialect = dialect or CsvDialect()
        write = partial(_csv_piece, dialect=dialect)
        chunks = _stream_pieces(service, dataset, range(dataset.rows), write)
        return await stream(csv_header(dataset, dialect), chunks, CSV, headers)
    if format == "parquet":
        file = await run_in_threadpool(store.open_table, service, dataset.id)
    else:
        size = store.size_of_reading(dataset, _XLSX_CELL_COST * dataset.rows)
        with tempfile.TemporaryDirectory(prefix="download-") as folder:
            await service.run(size, _write_xlsx, dataset.id, path := Path(folder, "table.xlsx"))
            file = pa.OSFile(str(path))  # The open file stays readable after it is deleted.
    return Reply(file, MEDIA_TYPES[format], headers).response()


def csv_header(dataset: DatasetRecord, dialect: CsvDialect) -> bytes:
    (line,) = csv_chunks(iter([[column["name"] for column in dataset.columns]]), dialect.delimiter)
    return codecs.BOM_UTF8 + line if dialect.for_spreadsheet else line


def csv_body(parts: Iterable[pa.Table], dialect: CsvDialect) -> Iterator[bytes]:
    return csv_chunks(
        (row for part in parts for row in _csv_rows(part, dialect)), dialect.delimiter
    )


async def _stream_pieces(
    service: Service, dataset: DatasetRecord, rows: range, write: Callable[..., Reply]
) -> AsyncIterator[bytes]:
    """Produce each piece only when the client is ready, so that a slow one occupies no process."""
    service.load.admit(size := store.size_of_reading(dataset, len(rows)))
    remaining = rows
    while remaining:
        piece = await service.make_reply(min(size, Size.MEDIUM), write, dataset.id, remaining, rows)
        async for chunk in iterate_in_threadpool(piece.chunks()):
            yield chunk
        remaining = remaining[piece.n_rows :]
        size = max(size, Size.MEDIUM)


def _json_piece(backend: Backend, dataset_id: str, remaining: range, requested: range) -> Reply:
    piece = _first_piece(backend, dataset_id, remaining, with_original_cells=False)

    def chunks() -> Iterator[bytes]:
        for index, part in enumerate(_in_parts(piece)):
            yield b"," * (index > 0 or remaining != requested) + json_text(json_rows(part))[1:-1]

    return Reply(chunks(), n_rows=len(piece))


def _csv_piece(
    backend: Backend, dataset_id: str, remaining: range, _: range, *, dialect: CsvDialect
) -> Reply:
    piece = _first_piece(backend, dataset_id, remaining, with_original_cells=True)
    return Reply(csv_body(_in_parts(piece), dialect), n_rows=len(piece))


def _write_xlsx(backend: Backend, dataset_id: str, path: Path) -> None:
    with store.stored_table(backend, dataset_id) as table:
        _write_workbook(table.header, table.n_rows, _download_parts(backend, dataset_id), path)


def _download_parts(backend: Backend, dataset_id: str) -> Iterator[pa.Table]:
    """The typed table in parts, with the uploaded file's own spelling wherever it was stored."""
    remaining = range(store.get_dataset(backend, dataset_id).rows)
    while remaining:
        piece = _first_piece(backend, dataset_id, remaining, with_original_cells=True)
        yield from _in_parts(piece)
        remaining = remaining[len(piece) :]


def _first_piece(
    backend: Backend, dataset_id: str, rows: range, *, with_original_cells: bool
) -> pa.Table:
    """Read a prefix of `rows` that lies within one row group."""
    with store.expecting_file(backend, dataset_id, store.TABLE_FILE):
        table, original = _open_tables(backend, dataset_id)
        group = next(group for group in table.groups if rows.start < group.stop)
        n_rows = max(
            1 + _CELLS_PER_PIECE // len(table.header.columns),
            1 + (group.stop - group.start) // _MAX_PIECES_PER_GROUP,
        )
        span = rows[: min(n_rows, group.stop - rows.start)]
        piece = table.rows(span)
        if original is None or not with_original_cells:
            return piece
        cells = original.rows(span)
    return table.header.with_data(piece).with_original_cells(cells).data


@lru_cache(2)
def _open_tables(backend: Backend, dataset_id: str) -> tuple[StoredTable, StoredTable | None]:
    """Cached, because a wide table's Parquet footer takes longer to read than a piece."""
    with store.stored_table(backend, dataset_id) as table:
        return table, store.find_original_cells(backend, dataset_id)


def _in_parts(piece: pa.Table) -> Iterator[pa.Table]:
    """Split a piece into parts that are small enough to hold as Python objects."""
    return (piece[rows] for rows in spans(len(piece), 16 + _CELLS_PER_PART // piece.num_columns))


def _csv_rows(part: pa.Table, dialect: CsvDialect) -> Iterator[Iterable[Any]]:
    def for_spreadsheet(cell: Any, arrow_type: pa.DataType) -> Any:
        if cell and pa.types.is_timestamp(arrow_type):
            return cell.replace("T", " ")
        return str(cell).replace(".", dialect.decimal) if isinstance(cell, float) else cell

    types = part.schema.types
    for row in json_rows(part):
        cells = map(_without_point_zero, row.values())
        yield map(for_spreadsheet, cells, types) if dialect.for_spreadsheet else cells


def _without_point_zero(cell: Any) -> Any:
    """Write 3 rather than 3.0, unless so long an integer would be read back as an identifier."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 10**EXACT_DIGITS
    return int(cell) if is_whole else cell


def _write_workbook(head: Table, n_rows: int, parts: Iterable[pa.Table], path: Path) -> None:
    """Write an xlsx file. Text is stored as strings, so formulas need no escaping.

    `head` gives the column types. `parts` may hold a number or a date as its original text.
    """
    if n_rows > _XLSX_MAX_ROWS or len(head.columns) > _XLSX_MAX_COLUMNS:
        raise _too_large(f"{_XLSX_MAX_ROWS:,} rows and {_XLSX_MAX_COLUMNS:,} columns")
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent}
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet, style = (
            workbook.add_worksheet(),
            cache(lambda pattern: workbook.add_format({"num_format": pattern})),
        )

        def write(row: int, position: int, cell: Any, column_type: str) -> None:
            if isinstance(cell, bool):
                sheet.write_boolean(row, position, cell)
            elif (
                isinstance(cell, time | date)
                and getattr(cell, "year", _XLSX_FIRST_YEAR) >= _XLSX_FIRST_YEAR
            ):
                sheet.write_datetime(row, position, cell, style(_XLSX_FORMATS[type(cell)]))
            elif column_type == "number" and _is_exact(cell):
                cell_style = style("0.0") if isinstance(cell, str) and cell.endswith(".0") else None
                sheet.write_number(row, position, float(cell), cell_style)
            elif len(text := str(cell)) <= _XLSX_MAX_CHARACTERS:
                sheet.write_string(row, position, text)
            else:
                raise _too_large(f"{_XLSX_MAX_CHARACTERS:,} characters in a cell")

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
