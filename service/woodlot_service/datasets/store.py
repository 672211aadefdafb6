"""Stores and finds datasets. A dataset's files are whole before its row commits."""

import operator
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import pyarrow as pa
from sqlalchemy.orm import Session

from woodlot.errors import InputError
from woodlot.schema import (
    RawTable,
    Reading,
    ReadOptions,
    StoredTable,
    Table,
    infer_table,
    profile_columns,
    read_file,
    write_parquet,
)
from woodlot.threads import run_all
from woodlot.training import Dataset
from woodlot.training.placement import check_loading_fits
from woodlot.training.scoring import Source
from woodlot_service.backend import Backend
from woodlot_service.database.engine import find
from woodlot_service.database.tables import DatasetRecord, new_id
from woodlot_service.datasets.drafts import (
    abandon_folder,
    dataset_folder,
    discard_draft,
    drafting,
    settle_draft,
)
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.jobs.store import refuse_if_in_use
from woodlot_service.limits import RowLimit, parsing_limits
from woodlot_service.notices import WarningItem, as_warnings
from woodlot_service.settings import MEGABYTE, Settings

_TABLE_FILE = "table.parquet"
_SOURCE_FILE = "source"
_RAW_CELL_BYTES = 40  # In the file, and again as text in a table.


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
    writes = [
        partial(write_table, backend, record.id, [upload.table]),
        partial(_write_source, backend, record.id, upload.source),
    ]
    with drafting(backend.database, backend.storage, record.id, backend.settings.lease_seconds):
        run_all(operator.call, writes, backend.n_threads)
        with backend.database.write() as session:
            settle_draft(session, record.id)
            session.add(record)
            yield session


def create_dataset(backend: Backend, upload: Upload, name: str | None) -> DatasetRecord:
    record = describe_upload(upload, name)
    with storing(backend, upload, record):
        return record


def get_dataset(backend: Backend, dataset_id: str) -> DatasetRecord:
    with backend.database.read() as session:
        record = find(session, DatasetRecord, dataset_id)
    if record is None:
        raise NotFoundError("dataset", dataset_id)
    return record


def warnings_for_models(dataset: DatasetRecord) -> list[WarningItem]:
    """What a dataset says of its columns is about its own typing, which a model ignores."""
    return [warning for warning in dataset.warnings if "column" not in warning]


@contextmanager
def stored_table(backend: Backend, dataset_id: str) -> Iterator[StoredTable]:
    with _expecting_files(backend, dataset_id):
        yield StoredTable(*backend.storage.locate(dataset_folder(dataset_id), _TABLE_FILE))


def load_table(backend: Backend, dataset_id: str) -> Table:
    with stored_table(backend, dataset_id) as table:
        _check_fits(backend, table.n_rows * len(table.head.columns))
        return table.read()


def _check_fits(backend: Backend, n_cells: int) -> None:
    memory_bytes = backend.settings.job_memory_mb * MEGABYTE
    check_loading_fits(n_cells, memory_bytes, "this job", "send the rows as smaller tables")


def find_source(backend: Backend, dataset_id: str) -> Source | None:
    """The file as it was uploaded. A table that a job made has only its typed form."""
    record = get_dataset(backend, dataset_id)
    if record.read_options is None:
        return None
    options, n_cells = ReadOptions(**record.read_options), record.rows * len(record.columns)

    def read() -> RawTable:
        _check_fits(backend, n_cells)
        with _expecting_files(backend, dataset_id), open_source(backend, dataset_id) as file:
            return read_file(file.read(), options)

    fits = n_cells * _RAW_CELL_BYTES < backend.settings.job_memory_mb * MEGABYTE / 2
    reading = Reading.model_validate(record.reading)
    # A batch prediction may need the cells twice: for its inputs and for its kept columns.
    return Source(reading, options, cache(read) if fits else read, fits)


def load_dataset(backend: Backend, dataset_id: str) -> Dataset:
    """A table in the form in which a model is measured on it."""
    source, table = find_source(backend, dataset_id), load_table(backend, dataset_id)
    return Dataset(table, source.read() if source else table)


def delete_dataset(backend: Backend, dataset_id: str) -> None:
    with backend.database.write() as session:
        record = find(session, DatasetRecord, dataset_id, lock=True)
        if record is None:
            raise NotFoundError("dataset", dataset_id)
        refuse_if_in_use(session, "dataset", dataset_id)
        session.delete(record)
        abandon_folder(session, record.id)
    discard_draft(backend.database, backend.storage, record.id)


def open_table(backend: Backend, dataset_id: str) -> pa.NativeFile:
    return _open_file(backend, dataset_id, _TABLE_FILE)


def open_source(backend: Backend, dataset_id: str) -> pa.NativeFile:
    return _open_file(backend, dataset_id, _SOURCE_FILE)


def _open_file(backend: Backend, dataset_id: str, name: str) -> pa.NativeFile:
    with _expecting_files(backend, dataset_id):
        return backend.storage.open(dataset_folder(dataset_id), name)


@contextmanager
def _expecting_files(backend: Backend, dataset_id: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        message = f"the files of dataset {dataset_id!r} are not under WOODLOT_STORAGE_URL"
        raise ServiceError(404, "dataset_not_found", message) from error
    except OSError:
        get_dataset(backend, dataset_id)  # Unlike an open file, an object can go while it is read.
        raise


def _write_source(backend: Backend, dataset_id: str, source: Body) -> None:
    folder = dataset_folder(dataset_id)
    with source.open() as content, backend.storage.create(folder, _SOURCE_FILE) as sink:
        shutil.copyfileobj(content, sink, MEGABYTE)


def write_table(backend: Backend, dataset_id: str, parts: Iterable[Table]) -> None:
    with backend.storage.create(dataset_folder(dataset_id), _TABLE_FILE) as sink:
        write_parquet(parts, sink)
