"""Turns an uploaded table into a dataset, in two steps.

`read_upload` parses and types the table into a temporary file. It stores nothing, so it can run in
a request process. `storing_upload` then moves the files into storage and adds the row.
"""

import operator
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot.base.warnings import unique_warnings
from woodlot.io import StoredTable, read_chunks, write_parquet
from woodlot.io.chunks import read_ahead
from woodlot.runtime.threads import run_all
from woodlot.schema import ReadOptions, infer_chunks
from woodlot.schema.tables import RawTable, Table
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.schemas import DatasetOptions
from woodlot_service.datasets.store import SOURCE_FILE, TABLE_FILE, add_file
from woodlot_service.http.bodies import Body
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.http.load import Size
from woodlot_service.http.state import Service
from woodlot_service.settings import Settings
from woodlot_service.storage.pending import pending_dataset, publish_pending
from woodlot_service.storage.tables import DatasetRecord, new_id


@dataclass(frozen=True)
class Upload:
    """A table that has been read and typed into a temporary file, but not stored."""

    source: Path | bytes | None
    """None for a table that the service made."""
    table_file: Path
    record: DatasetRecord


async def create_dataset(
    service: Service, body: Body, options: DatasetOptions, key: IdempotentRequest | None
) -> DatasetRecord:
    name = options.name or body.filename
    with upload_folder() as folder:
        upload = await service.run(body.size_as_table, read_upload, body, options, name, folder)
        return await run_in_threadpool(store_upload, service, upload, key)


def store_upload(backend: Backend, upload: Upload, key: IdempotentRequest | None) -> DatasetRecord:
    with storing_upload(backend, upload) as session:
        record_key(session, key, upload.record)
    return upload.record


@contextmanager
def upload_folder() -> Iterator[Path]:
    """A temporary folder for an upload. The API owns it, because its child may be killed."""
    with tempfile.TemporaryDirectory(prefix="table-") as folder:
        yield Path(folder)


def read_upload(
    backend: Backend, body: Body, options: ReadOptions, name: str | None, folder: Path
) -> Upload:
    """Parse a table and infer its column types, writing the result into `folder`."""
    body.check_has_table()
    explicit = options.model_dump(
        mode="json", include=set(ReadOptions.model_fields), exclude_unset=True
    )
    table_file = folder / TABLE_FILE
    n_threads = 1 if body.size_of_work is Size.SMALL else backend.n_threads
    fields = _type_into_file(
        backend.settings, body.content, ReadOptions(**explicit), table_file, n_threads
    )
    record = DatasetRecord(id=new_id(), name=name, read_options=explicit, **fields)
    return Upload(body.content, table_file, record)


def _type_into_file(
    settings: Settings, source: Path | bytes, options: ReadOptions, path: Path, n_threads: int
) -> dict[str, Any]:
    """Write the typed table to `path`, and return the record's fields that describe it."""
    fields: dict[str, Any] = {}
    # With prefetching, reading, typing and writing run in parallel on successive chunks.
    prefetch = read_ahead if n_threads > 1 else iter

    def read() -> Iterator[RawTable]:
        for chunk in prefetch(read_chunks(source, options, limits_of(settings))):
            fields["reading"] = chunk.reading.model_dump(mode="json")
            yield chunk

    def write(chunks: Iterator[Table]) -> None:
        write_parquet(prefetch(chunks), path)

    _, profiles = infer_chunks(read, options, write, n_threads)

    table = StoredTable(path)
    columns = [profile.model_dump(mode="json") for profile in profiles]
    return fields | {
        "rows": table.n_rows,
        "columns": columns,
        "warnings": unique_warnings(table.header.warnings),
    }


@contextmanager
def storing_upload(backend: Backend, upload: Upload) -> Iterator[Session]:
    """Store a dataset's files, and yield the transaction that adds its row.

    If the block fails, both the row and the files are removed.
    """
    record = upload.record
    with pending_dataset(
        backend.database, backend.storage, record.id, backend.settings.lease_seconds
    ):
        writes = [partial(add_file, backend, record.id, TABLE_FILE, upload.table_file)]
        if upload.source is not None:
            writes.append(partial(add_file, backend, record.id, SOURCE_FILE, upload.source))
        run_all(operator.call, writes, backend.n_threads)
        with backend.database.write() as session:
            publish_pending(session, record.id)
            session.add(record)
            yield session
