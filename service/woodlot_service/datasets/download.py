"""A stored table as a file, sent a piece at a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import Response
from fastapi.responses import StreamingResponse

from woodlot.schema import json_rows
from woodlot.schema.numerals import EXACT_DIGITS
from woodlot.schema.parts import Recut
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.workbook import write_workbook
from woodlot_service.http.replies import csv_reply
from woodlot_service.settings import MEGABYTE

Format: TypeAlias = Literal["csv", "parquet", "xlsx"]

MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_CELLS_PER_BATCH = 100_000
_WORK_OF_A_SHEET_CELL = 20
"""As a multiple of what other work on a table takes for a cell."""


def download_reply(backend: Backend, dataset_id: str, format: Format) -> Response:
    dataset = store.get_dataset(backend, dataset_id)
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    if format == "csv":
        names = [column["name"] for column in dataset.columns]
        return csv_reply(names, cell_rows(download_parts(backend, dataset.id)), headers)
    if format == "parquet":
        file = store.open_table(backend, dataset.id)
    else:
        with tempfile.NamedTemporaryFile(prefix="download-") as workbook:
            work = _WORK_OF_A_SHEET_CELL * store.count_cells(dataset)
            backend.work_on_table(work, _write_xlsx, dataset.id, Path(workbook.name))
            file = pa.OSFile(workbook.name)  # It outlives its name.
    headers["Content-Length"] = str(file.size())
    return StreamingResponse(file_blocks(file), media_type=MEDIA_TYPES[format], headers=headers)


def _write_xlsx(backend: Backend, dataset_id: str, path: Path) -> None:
    with store.stored_table(backend, dataset_id) as table:
        write_workbook(table.head, table.n_rows, download_parts(backend, dataset_id), path)


def file_blocks(file: pa.NativeFile) -> Iterator[bytes]:
    with file:
        while block := file.read(MEGABYTE):
            yield block


def download_parts(backend: Backend, dataset_id: str) -> Iterator[pa.Table]:
    """The typed table, with the user's own cells wherever they were kept.

    The files are opened at once, so that a deletion cannot cut a download short.
    """
    typed = _batches(store.open_table(backend, dataset_id))
    cells = store.open_own_cells(backend, dataset_id)
    return typed if cells is None else _overlaid(typed, Recut(_batches(cells)))


def _batches(file: pa.NativeFile) -> Iterator[pa.Table]:
    with file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        yield from map(
            pa.table, parquet.iter_batches(1 + _CELLS_PER_BATCH // len(parquet.schema_arrow))
        )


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
