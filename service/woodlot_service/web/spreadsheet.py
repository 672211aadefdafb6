"""Downloads a table for a spreadsheet, in the dialect of the user's own file.

This is the API's download with another dialect and file name. The one exception is an uploaded CSV
file, which is read again so that every cell comes back as the user wrote it.
"""

import itertools
import re
from typing import Literal
from urllib.parse import quote

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.batch.predict import original_cells
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.download import CsvDialect, csv_body, csv_header, download_reply
from woodlot_service.http.replies import CSV, Reply
from woodlot_service.http.state import Service
from woodlot_service.storage.tables import DatasetRecord
from woodlot_service.web import lookups

_EXTENSIONS = re.compile(r"(?i)\.(csv|tsv|txt|xls[xmb]?|ods|parquet|arrow|jsonl?|gz|zip)\b")
_DELIMITERS = (",", ";", "\t", "|")
_COMMAS = CsvDialect(",", ".", for_spreadsheet=True)
_SEMICOLONS = CsvDialect(";", ",", for_spreadsheet=True)


async def spreadsheet_reply(
    service: Service, dataset_id: str, format: Literal["csv", "xlsx"], *, semicolons: bool | None
) -> Response:
    """If `semicolons` is given, it overrides the dialect of the uploaded file."""
    dataset = await run_in_threadpool(store.get_dataset, service, dataset_id)
    dialect = _SEMICOLONS if semicolons else _COMMAS
    if format == "csv" and semicolons is None:
        dialect = await service.run(store.size_of_reading(dataset, 0), dialect_of, dataset.id)
    if format == "csv" and dataset.reading and dataset.reading["format"] == "csv":
        size = store.size_of_reading(dataset, dataset.rows)
        reply = (await service.make_reply(size, _uploaded_csv, dataset, dialect)).response()
    else:
        reply = await download_reply(service, dataset, format, dialect)
    filename = quote(f"{_EXTENSIONS.sub('', dataset.name or 'table')}.{format}", safe="")
    reply.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{filename}"
    return reply


def dialect_of(backend: Backend, dataset_id: str) -> CsvDialect:
    """The dialect of the uploaded file that a table came from, directly or through jobs."""
    dataset = lookups.dataset_if_any(backend, dataset_id)
    if dataset is None:
        return _COMMAS
    if dataset.reading is None:
        job = lookups.jobs_that_made(backend, [dataset_id]).get(dataset_id)
        return dialect_of(backend, job.dataset_id) if job else _COMMAS
    delimiter = dataset.reading.delimiter
    if delimiter not in _DELIMITERS:
        return _COMMAS
    with store.stored_table(backend, dataset_id) as table:
        columns = table.header.columns
    marks = [column.decimal for column in columns if column.type == "number" and not column.whole]
    decimal = max(marks, key=marks.count, default="," if delimiter == ";" else ".")
    return CsvDialect(delimiter, decimal, for_spreadsheet=True)


def _uploaded_csv(backend: Backend, dataset: DatasetRecord, dialect: CsvDialect) -> Reply:
    source = store.find_source(backend, dataset.id)
    assert source is not None
    names = {column["name"]: column["name"] for column in dataset.columns}
    body = csv_body((part.data for part in original_cells(source.read(), names)), dialect)
    return Reply(itertools.chain([csv_header(dataset, dialect)], body), CSV)
