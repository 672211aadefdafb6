"""Streams a stored table as JSON rows or CSV, or sends it as a Parquet or xlsx file.

Text formats are produced one piece at a time, each by a separate call to the process pool. Within a
piece, cells become Python objects in smaller parts.
"""

import codecs
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa
from fastapi import Response
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from woodlot.io import StoredTable
from woodlot.runtime.threads import spans
from woodlot.schema import json_rows
from woodlot.schema.numbers import EXACT_DIGITS
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.xlsx import write_workbook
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
            is_first = index == 0 and remaining == requested
            yield (b"" if is_first else b",") + json_text(json_rows(part))[1:-1]

    return Reply(chunks(), n_rows=len(piece))


def _csv_piece(
    backend: Backend, dataset_id: str, remaining: range, _: range, *, dialect: CsvDialect
) -> Reply:
    piece = _first_piece(backend, dataset_id, remaining, with_original_cells=True)
    return Reply(csv_body(_in_parts(piece), dialect), n_rows=len(piece))


def _write_xlsx(backend: Backend, dataset_id: str, path: Path) -> None:
    with store.stored_table(backend, dataset_id) as table:
        write_workbook(table.header, table.n_rows, _download_parts(backend, dataset_id), path)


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
