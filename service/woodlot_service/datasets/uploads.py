"""Reads the table in a request's body, and makes a dataset of it."""

import operator
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from woodlot.schema import ReadOptions, StoredTable, read_parts, type_parts, write_parquet
from woodlot.schema.parts import read_ahead
from woodlot.schema.tables import RawTable, Table
from woodlot.threads import run_all
from woodlot_service.backend import Backend
from woodlot_service.database.tables import DatasetRecord, new_id
from woodlot_service.datasets.drafts import drafting, settle_draft
from woodlot_service.datasets.store import SOURCE_FILE, TABLE_FILE, add_file
from woodlot_service.http.bodies import Body
from woodlot_service.limits import parsing_limits
from woodlot_service.notices import as_warnings
from woodlot_service.settings import Settings


@dataclass(frozen=True)
class Upload:
    """A table that has been read and typed into a temporary file, but not stored."""

    source: Path | bytes
    table_file: Path
    record: DatasetRecord


@contextmanager
def reading_upload(
    backend: Backend, body: Body, options: ReadOptions, name: str | None
) -> Iterator[Upload]:
    body.check_has_table()
    given = options.model_dump(
        mode="json", include=set(ReadOptions.model_fields), exclude_unset=True
    )
    with tempfile.NamedTemporaryFile(prefix="table-") as file:
        table_file = Path(file.name)
        arguments = backend.settings, body.content, ReadOptions(**given), table_file
        if body.is_small_text:
            found = _type_into_file(*arguments, n_threads=1)
        else:
            found = backend.readers.run(_type_into_file, *arguments, backend.n_threads)
        record = DatasetRecord(id=new_id(), name=name, read_options=given, **found)
        yield Upload(body.content, table_file, record)


def _type_into_file(
    settings: Settings, source: Path | bytes, options: ReadOptions, path: Path, n_threads: int
) -> dict[str, Any]:
    """The fields of the dataset's record that the file gives."""
    found: dict[str, Any] = {}
    # Reading, typing and writing each work on a part of their own.
    ahead = read_ahead if n_threads > 1 else iter

    def read() -> Iterator[RawTable]:
        for part in ahead(read_parts(source, options, limits)):
            found["reading"] = part.reading.model_dump(mode="json")
            yield part

    def write(parts: Iterator[Table]) -> None:
        write_parquet(ahead(parts), path)

    with parsing_limits(settings) as limits:
        _, profiles = type_parts(read, options, write, n_threads)
    table = StoredTable(path)
    columns = [profile.model_dump(mode="json") for profile in profiles]
    return found | {
        "rows": table.n_rows,
        "columns": columns,
        "warnings": as_warnings(table.head.notices),
    }


@contextmanager
def storing(backend: Backend, upload: Upload) -> Iterator[Session]:
    """Write a dataset's files, and lend the transaction that adds its row. Both go if it fails."""
    record = upload.record
    with drafting(backend.database, backend.storage, record.id, backend.settings.lease_seconds):
        writes = [
            partial(add_file, backend, record.id, TABLE_FILE, upload.table_file),
            partial(add_file, backend, record.id, SOURCE_FILE, upload.source),
        ]
        run_all(operator.call, writes, backend.n_threads)
        with backend.database.write() as session:
            settle_draft(session, record.id)
            session.add(record)
            yield session


def create_dataset(
    backend: Backend, body: Body, options: ReadOptions, name: str | None
) -> DatasetRecord:
    name = name or body.filename
    with reading_upload(backend, body, options, name) as upload, storing(backend, upload):
        return upload.record
