"""A stored table as a reply of any length, sent a piece at a time."""

import math
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import date, datetime, time
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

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
_MOST_PIECES_PER_GROUP = 8
"""Each piece decodes its whole row group."""
_WORK_OF_A_SHEET_CELL = 20
"""As a multiple of what other work on a table takes for a cell."""


async def rows_reply(
    service: Service, dataset: DatasetRecord, rows: range, next_cursor: str | None
) -> Response:
    """A page of the typed rows, as JSON."""

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in _as_text(service, dataset, rows, _json_piece):
            yield chunk
        yield b'],"next_cursor":' + json_text(next_cursor) + b"}"

    return await stream(b'{"items":[', chunks(), JSON)


async def download_reply(service: Service, dataset: DatasetRecord, format: Format) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    if format == "csv":
        (header,) = csv_chunks(iter([[column["name"] for column in dataset.columns]]))
        chunks = _as_text(service, dataset, range(dataset.rows), _csv_piece)
        return await stream(header, chunks, CSV, headers)
    if format == "parquet":
        file = await run_in_threadpool(store.open_table, service, dataset.id)
    else:
        size = store.size_of_reading(dataset, _WORK_OF_A_SHEET_CELL * dataset.rows)
        with tempfile.TemporaryDirectory(prefix="download-") as folder:
            await service.run(size, _write_xlsx, dataset.id, path := Path(folder, "table.xlsx"))
            file = pa.OSFile(str(path))  # It outlives its name.
    return Reply(file, MEDIA_TYPES[format], headers).response()


async def _as_text(
    service: Service, dataset: DatasetRecord, rows: range, write: Callable[..., Reply]
) -> AsyncIterator[bytes]:
    """Each piece is made when the client is ready for it, so a slow one holds no process."""
    service.load.admit(size := store.size_of_reading(dataset, len(rows)))
    rest = rows
    while rest:
        piece = await service.make_reply(min(size, Size.MEDIUM), write, dataset.id, rest, rows)
        async for chunk in iterate_in_threadpool(piece.chunks()):
            yield chunk
        rest = rest[piece.n_rows :]
        size = max(size, Size.MEDIUM)


def _json_piece(backend: Backend, dataset_id: str, rest: range, whole: range) -> Reply:
    piece = _first_piece(backend, dataset_id, rest, with_own_cells=False)

    def chunks() -> Iterator[bytes]:
        for index, part in enumerate(_in_parts(piece)):
            yield b"," * (index > 0 or rest != whole) + json_text(json_rows(part))[1:-1]

    return Reply(chunks(), n_rows=len(piece))


def _csv_piece(backend: Backend, dataset_id: str, rest: range, _: range) -> Reply:
    piece = _first_piece(backend, dataset_id, rest, with_own_cells=True)
    return Reply(csv_chunks(cell_rows(_in_parts(piece))), n_rows=len(piece))


def _write_xlsx(backend: Backend, dataset_id: str, path: Path) -> None:
    with store.stored_table(backend, dataset_id) as table:
        write_workbook(table.header, table.n_rows, download_parts(backend, dataset_id), path)


def download_parts(backend: Backend, dataset_id: str) -> Iterator[pa.Table]:
    """The typed table, with the user's own cells wherever they were kept."""
    rest = range(store.get_dataset(backend, dataset_id).rows)
    while rest:
        piece = _first_piece(backend, dataset_id, rest, with_own_cells=True)
        yield from _in_parts(piece)
        rest = rest[len(piece) :]


def _first_piece(
    backend: Backend, dataset_id: str, rows: range, *, with_own_cells: bool
) -> pa.Table:
    """Some of the first rows, all from one row group."""
    with store.expecting_file(backend, dataset_id, store.TABLE_FILE):
        table, own = _files_of(backend, dataset_id)
        group = next(group for group in table.groups if rows.start < group.stop)
        n_rows = max(
            1 + _CELLS_PER_PIECE // len(table.header.columns),
            1 + (group.stop - group.start) // _MOST_PIECES_PER_GROUP,
        )
        wanted = rows[: min(n_rows, group.stop - rows.start)]
        piece = table.rows(wanted)
        if own is None or not with_own_cells:
            return piece
        cells = own.rows(wanted)
    columns = dict(zip(piece.column_names, piece.columns, strict=True))
    return pa.table(columns | dict(zip(cells.column_names, cells.columns, strict=True)))


@lru_cache(2)
def _files_of(backend: Backend, dataset_id: str) -> tuple[StoredTable, StoredTable | None]:
    """A wide table's footer takes longer to read than a piece."""
    with store.stored_table(backend, dataset_id) as table:
        return table, store.find_original_cells(backend, dataset_id)


def _in_parts(piece: pa.Table) -> Iterator[pa.Table]:
    """Few enough cells to be Python objects at once."""
    return (piece[rows] for rows in spans(len(piece), 16 + _CELLS_PER_PART // piece.num_columns))


def cell_rows(parts: Iterator[pa.Table]) -> Iterator[list[Any]]:
    return (list(map(_shortest, row.values())) for part in parts for row in json_rows(part))


def _shortest(cell: Any) -> Any:
    """3 rather than 3.0, unless so many digits would be read back as a code."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 10**EXACT_DIGITS
    return int(cell) if is_whole else cell


# MERGED from woodlot_service.datasets.workbook:
# A table as an xlsx workbook. Text is stored as text there, so it needs no mark.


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
