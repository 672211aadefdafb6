"""A stored table as a reply of any length, sent a part at a time."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pyarrow as pa
from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.schema import json_rows
from woodlot.schema.numerals import EXACT_DIGITS
from woodlot.schema.parts import Recut
from woodlot.schema.stored import open_parquet
from woodlot.threads import spans
from woodlot_service.backend import Backend
from woodlot_service.database.tables import DatasetRecord
from woodlot_service.datasets import store
from woodlot_service.datasets.workbook import write_workbook
from woodlot_service.http.load import Size
from woodlot_service.http.replies import CSV, JSON, Reply, csv_chunks, json_text, stream
from woodlot_service.http.state import Service
from woodlot_service.settings import MEGABYTE

Format: TypeAlias = Literal["csv", "parquet", "xlsx"]

MEDIA_TYPES = {
    "csv": CSV,
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_CELLS_PER_PART, _BYTES_PER_PART = 100_000, 2 * MEGABYTE
_BUFFER_BYTES = 65_536
_WORK_OF_A_SHEET_CELL = 20
"""As a multiple of what other work on a table takes for a cell."""


async def rows_reply(
    service: Service, dataset: DatasetRecord, rows: range, next_cursor: str | None
) -> Response:
    """A page of the typed rows, as JSON."""
    service.load.admit(size := Size.of_cells(len(rows) * len(dataset.columns)))
    parts = _parts(await run_in_threadpool(store.open_table, service, dataset.id), rows)

    async def chunks() -> AsyncIterator[bytes]:
        separator = b""
        async for items in service.format_parts(size, parts, _as_json_items):
            yield separator + items
            separator = b","
        yield b'],"next_cursor":' + json_text(next_cursor) + b"}"

    return await stream(b'{"items":[', chunks(), JSON)


def _as_json_items(part: pa.Table) -> bytes:
    return json_text(json_rows(part))[1:-1]


async def download_reply(service: Service, dataset: DatasetRecord, format: Format) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    if format == "csv":
        service.load.admit(size := Size.of_cells(store.count_cells(dataset)))
        parts = await run_in_threadpool(download_parts, service, dataset.id)
        (header,) = csv_chunks(iter([[column["name"] for column in dataset.columns]]))
        return await stream(header, service.format_parts(size, parts, _as_csv), CSV, headers)
    if format == "parquet":
        file = await run_in_threadpool(store.open_table, service, dataset.id)
    else:
        size = Size.of_cells(_WORK_OF_A_SHEET_CELL * store.count_cells(dataset))
        with tempfile.TemporaryDirectory(prefix="download-") as folder:
            await service.run(size, _write_xlsx, dataset.id, path := Path(folder, "table.xlsx"))
            file = pa.OSFile(str(path))  # It outlives its name.
    return Reply(file, MEDIA_TYPES[format], headers).response()


def _as_csv(part: pa.Table) -> bytes:
    return b"".join(csv_chunks(cell_rows(iter([part]))))


def _write_xlsx(backend: Backend, dataset_id: str, path: Path) -> None:
    with store.stored_table(backend, dataset_id) as table:
        write_workbook(table.head, table.n_rows, download_parts(backend, dataset_id), path)


def download_parts(backend: Backend, dataset_id: str) -> Iterator[pa.Table]:
    """The typed table, with the user's own cells wherever they were kept.

    The files are opened at once, so that a deletion cannot cut a download short.
    """
    typed = _parts(store.open_table(backend, dataset_id))
    cells = store.open_own_cells(backend, dataset_id)
    return typed if cells is None else _overlaid(typed, Recut(_parts(cells)))


def _parts(file: pa.NativeFile, rows: range | None = None) -> Iterator[pa.Table]:
    with file:
        parquet, start = open_parquet(file, pre_buffer=False, buffer_size=_BUFFER_BYTES), 0
        rows = range(parquet.metadata.num_rows) if rows is None else rows
        n_rows = 1 + _CELLS_PER_PART // len(parquet.schema_arrow)
        for group in range(parquet.num_row_groups):
            if (stop := start + parquet.metadata.row_group(group).num_rows) <= rows.start:
                start = stop
                continue
            for batch in parquet.iter_batches(n_rows, [group], use_threads=False):
                yield from _cut(batch[max(0, rows.start - start) : max(0, rows.stop - start)])
                if (start := start + len(batch)) >= rows.stop:
                    return


def _cut(batch: pa.RecordBatch) -> Iterator[pa.Table]:
    """Long text makes shorter parts. They are copies, since a pickled slice holds its whole."""
    for rows in spans(len(batch), 1 + len(batch) * _BYTES_PER_PART // max(1, batch.nbytes)):
        yield pa.table(batch if rows == slice(0, len(batch)) else pa.concat_batches([batch[rows]]))


def _overlaid(parts: Iterator[pa.Table], own: Recut) -> Iterator[pa.Table]:
    for part in parts:
        cells = own.take(part.num_rows)
        columns = dict(zip(part.column_names, part.columns, strict=True))
        yield pa.table(columns | dict(zip(cells.column_names, cells.columns, strict=True)))


def cell_rows(parts: Iterator[pa.Table]) -> Iterator[list[Any]]:
    return (list(map(_shortest, row.values())) for part in parts for row in json_rows(part))


def _shortest(cell: Any) -> Any:
    """3 rather than 3.0, unless so many digits would be read back as a code."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 10**EXACT_DIGITS
    return int(cell) if is_whole else cell
