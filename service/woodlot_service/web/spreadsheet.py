"""A stored table as a file for a spreadsheet, written the way that the user's own file was."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import pyarrow as pa
from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.batch.predict import own_cells
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.download import cell_rows, download_parts, download_reply
from woodlot_service.http.replies import CSV, Reply, csv_chunks
from woodlot_service.http.state import Service
from woodlot_service.web import lookups

# Without it, Excel reads the file in the system's own encoding.
_BYTE_ORDER_MARK = codecs.BOM_UTF8
_EXTENSIONS = re.compile(r"(?i)\.(csv|tsv|txt|xls[xmb]?|ods|parquet|arrow|jsonl?|gz|zip)\b")
_DELIMITERS = (",", ";", "\t", "|")


class Dialect(NamedTuple):
    delimiter: str = ","
    decimal: str = "."
    """For typed numbers. The user's own cells are never respelled."""


async def spreadsheet_reply(
    service: Service, dataset_id: str, format: Literal["csv", "xlsx"], *, semicolons: bool | None
) -> Response:
    """`semicolons` overrides the dialect of the uploaded file, and brings decimal commas."""
    dataset = await run_in_threadpool(store.get_dataset, service, dataset_id)
    if format == "xlsx":
        reply = await download_reply(service, dataset, format)
    else:
        size = store.size_of_reading(dataset, dataset.rows)
        reply = (await service.make_reply(size, _as_csv, dataset.id, semicolons)).response()
    filename = quote(f"{_EXTENSIONS.sub('', dataset.name or 'table')}.{format}", safe="")
    reply.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{filename}"
    return reply


def _as_csv(backend: Backend, dataset_id: str, semicolons: bool | None) -> Reply:
    if semicolons is None:
        dialect = dialect_of(backend, dataset_id)
    else:
        dialect = Dialect(";", ",") if semicolons else Dialect()
    return Reply(itertools.chain([_BYTE_ORDER_MARK], csv_text(backend, dataset_id, dialect)), CSV)


def dialect_of(backend: Backend, dataset_id: str) -> Dialect:
    """That of the uploaded file which the table came from, directly or through jobs."""
    dataset = lookups.dataset_if_any(backend, dataset_id)
    if dataset is None:
        return Dialect()
    if dataset.reading is None:
        job = lookups.jobs_that_made(backend, [dataset_id]).get(dataset_id)
        return dialect_of(backend, job.dataset_id) if job else Dialect()
    delimiter = dataset.reading.delimiter
    if delimiter not in _DELIMITERS:
        return Dialect()
    with store.stored_table(backend, dataset_id) as table:
        columns = table.header.columns
    marks = [column.decimal for column in columns if column.type == "number" and not column.whole]
    customary = "," if delimiter == ";" else "."
    return Dialect(delimiter, max(marks, key=marks.count, default=customary))


def csv_text(backend: Backend, dataset_id: str, dialect: Dialect) -> Iterator[bytes]:
    """An uploaded text file gives its own cells, and any other table its typed values."""
    names = [column["name"] for column in store.get_dataset(backend, dataset_id).columns]
    source = store.find_source(backend, dataset_id)
    parts: Iterator[pa.Table]
    if source and source.reading.format == "csv":
        parts = (part.data for part in own_cells(source.read(), {name: name for name in names}))
    else:
        parts = download_parts(backend, dataset_id)
    rows = (row for part in parts for row in _spelled(part, dialect.decimal))
    yield from csv_chunks(itertools.chain([names], rows), dialect.delimiter)


def _spelled(part: pa.Table, decimal: str) -> Iterator[Iterator[Any]]:
    """Typed values as a spreadsheet reads them. The user's own cells are text, and stay."""

    def spell(cell: Any, kind: pa.DataType) -> Any:
        if cell and pa.types.is_timestamp(kind):
            return cell.replace("T", " ")
        return str(cell).replace(".", decimal) if isinstance(cell, float) else cell

    kinds = part.schema.types
    return (map(spell, row, kinds) for row in cell_rows(iter([part])))
