"""Reads the table in a request's body, and makes a dataset of it."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy.orm import Session

from woodlot.errors import InputError
from woodlot.schema import (
    RawTable,
    Reading,
    ReadOptions,
    Table,
    infer_table,
    profile_columns,
    read_file,
)
from woodlot.threads import run_all
from woodlot_service.backend import Backend
from woodlot_service.database.tables import DatasetRecord, new_id
from woodlot_service.datasets.drafts import drafting, settle_draft
from woodlot_service.datasets.store import write_source, write_table
from woodlot_service.http.bodies import Body
from woodlot_service.limits import RowLimit, parsing_limits
from woodlot_service.notices import as_warnings
from woodlot_service.settings import Settings


@dataclass(frozen=True)
class Upload:
    """A table that has been read and typed, but not stored."""

    source: Body
    options: ReadOptions
    reading: Reading
    table: Table


def read_body(
    settings: Settings, body: Body, options: ReadOptions, row_limit: RowLimit | None = None
) -> RawTable:
    if body.size == 0:
        where = "the form field 'file'" if body.is_form else "the body"
        raise InputError("missing_data", f"{where} is empty or absent; send the table in it")
    with parsing_limits(settings, row_limit) as limits:
        return read_file(body.content, options, limits)


def read_upload(settings: Settings, body: Body, options: ReadOptions) -> Upload:
    raw = read_body(settings, body, options)
    return Upload(body, options, raw.reading, infer_table(raw, options))


def describe_upload(upload: Upload, name: str | None) -> DatasetRecord:
    return DatasetRecord(
        id=new_id(),
        name=name or upload.source.filename,
        rows=upload.table.data.num_rows,
        columns=[profile.model_dump(mode="json") for profile in profile_columns(upload.table)],
        warnings=as_warnings(upload.table.notices),
        reading=upload.reading.model_dump(mode="json"),
        read_options=upload.options.model_dump(
            mode="json", include=set(ReadOptions.model_fields), exclude_unset=True
        ),
    )


@contextmanager
def storing(backend: Backend, upload: Upload, record: DatasetRecord) -> Iterator[Session]:
    """Write a dataset's files, and lend the transaction that adds its row. Both go if it fails."""
    with drafting(backend.database, backend.storage, record.id, backend.settings.lease_seconds):
        with upload.source.open() as content:
            writes = [
                partial(write_table, backend, record.id, [upload.table]),
                partial(write_source, backend, record.id, content),
            ]
            run_all(operator.call, writes, backend.n_threads)
        with backend.database.write() as session:
            settle_draft(session, record.id)
            session.add(record)
            yield session


def create_dataset(backend: Backend, upload: Upload, name: str | None) -> DatasetRecord:
    record = describe_upload(upload, name)
    with storing(backend, upload, record):
        return record
