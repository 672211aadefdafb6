"""Finds and deletes datasets, and reads and writes their files."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

import pyarrow as pa

from woodlot.schema import (
    RawTable,
    Reading,
    ReadOptions,
    StoredTable,
    Table,
    read_file,
    write_parquet,
)
from woodlot.training import Dataset
from woodlot.training.placement import check_loading_fits
from woodlot.training.scoring import Source
from woodlot_service.backend import Backend
from woodlot_service.database.engine import find
from woodlot_service.database.tables import DatasetRecord
from woodlot_service.datasets.drafts import abandon_folder, dataset_folder, discard_draft
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.jobs.store import refuse_if_in_use
from woodlot_service.notices import WarningItem
from woodlot_service.settings import MEGABYTE

_TABLE_FILE = "table.parquet"
_SOURCE_FILE = "source"
_RAW_CELL_BYTES = 40  # In the file, and again as text in a table.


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
    with _expecting_file(backend, dataset_id, _TABLE_FILE):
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
        with (
            _expecting_file(backend, dataset_id, _SOURCE_FILE),
            open_source(backend, dataset_id) as file,
        ):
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
    with _expecting_file(backend, dataset_id, name):
        return backend.storage.open(dataset_folder(dataset_id), name)


@contextmanager
def _expecting_file(backend: Backend, dataset_id: str, name: str) -> Iterator[None]:
    """The block may be a whole job, so the dataset is blamed only if its file is gone."""
    try:
        yield
    except OSError as error:  # Of any kind, for an object that goes while it is read.
        if name in backend.storage.names_in(dataset_folder(dataset_id)):
            raise
        get_dataset(backend, dataset_id)  # Refuses, if the dataset was deleted.
        message = f"the files of dataset {dataset_id!r} are not under WOODLOT_STORAGE_URL"
        raise ServiceError(404, "dataset_not_found", message) from error


def write_source(backend: Backend, dataset_id: str, content: IO[bytes]) -> None:
    with backend.storage.create(dataset_folder(dataset_id), _SOURCE_FILE) as sink:
        shutil.copyfileobj(content, sink, MEGABYTE)


def write_table(backend: Backend, dataset_id: str, parts: Iterable[Table]) -> None:
    with backend.storage.create(dataset_folder(dataset_id), _TABLE_FILE) as sink:
        write_parquet(parts, sink)
