"""Finds and deletes datasets, and reads and writes their files."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa
from sqlalchemy.orm import Session

from woodlot.base.warnings import WarningItem
from woodlot.batch.predict import SourceFile
from woodlot.io import StoredTable, read_chunks, write_parquet
from woodlot.io.chunks import concat_chunks
from woodlot.schema import RawTable, Reading, ReadOptions, Table
from woodlot.training.evaluation_tables import LoadedEvaluationTable, ScannedEvaluationTable
from woodlot.training.placement import check_loading_fits
from woodlot_service.backend import Backend, limits_of
from woodlot_service.errors import ServiceError
from woodlot_service.http.load import Size
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.database import find_or_404
from woodlot_service.storage.pending import dataset_folder, discard_pending, mark_for_deletion
from woodlot_service.storage.references import check_not_in_use
from woodlot_service.storage.tables import DatasetRecord

TABLE_FILE = "table.parquet"
SOURCE_FILE = "source"
CELLS_FILE = "cells.parquet"


def get_dataset(backend: Backend, dataset_id: str) -> DatasetRecord:
    with backend.database.read() as session:
        return find_or_404(session, DatasetRecord, dataset_id)


def size_of_reading(dataset: DatasetRecord, n_rows: int) -> Size:
    """The size class of a read of `n_rows`. Opening a column costs as much as 250 cells."""
    return Size.of_cells(len(dataset.columns) * (n_rows + 250))


def warnings_for_models(dataset: DatasetRecord) -> list[WarningItem]:
    """The dataset's warnings that still apply when a model reads it.

    Column warnings are about the dataset's own type inference, which a model does not use.
    """
    return [warning for warning in dataset.warnings if "column" not in warning]


@contextmanager
def stored_table(backend: Backend, dataset_id: str) -> Iterator[StoredTable]:
    """Open a dataset's typed table, without reading its rows."""
    with expecting_file(backend, dataset_id, TABLE_FILE):
        yield StoredTable(*backend.storage.locate(dataset_folder(dataset_id), TABLE_FILE))


def load_table(backend: Backend, dataset_id: str) -> Table:
    """Read a whole dataset, if it fits in a job's memory."""
    with stored_table(backend, dataset_id) as table:
        _check_fits_in_job(backend, table)
        return table.read()


def _check_fits_in_job(backend: Backend, table: StoredTable) -> None:
    n_cells, limits = table.n_rows * len(table.header.columns), limits_of(backend.settings)
    check_loading_fits(n_cells, limits, "this job", "send the rows as smaller tables")


def find_source(backend: Backend, dataset_id: str) -> SourceFile | None:
    """The uploaded file, to be read again as it first was. None for a table that a job made."""
    record = get_dataset(backend, dataset_id)
    if record.read_options is None:
        return None
    options, reading = ReadOptions(**record.read_options), Reading.model_validate(record.reading)

    def read() -> Iterator[RawTable]:
        with (
            expecting_file(backend, dataset_id, SOURCE_FILE),
            _local_source(backend, dataset_id) as file,
        ):
            for chunk in read_chunks(file, reading.as_options(options)):
                # An earlier release may have dropped one more row as a totals row.
                if chunk.first_row < record.rows:
                    yield replace(chunk, cells=chunk.cells[: record.rows - chunk.first_row])

    return SourceFile(reading, options, read)


@contextmanager
def _local_source(backend: Backend, dataset_id: str) -> Iterator[Path | IO[bytes]]:
    """The source file's path, or a temporary copy if the storage is remote."""
    if path := backend.storage.local_path(dataset_folder(dataset_id), SOURCE_FILE):
        yield path
        return
    with open_source(backend, dataset_id) as remote, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(remote, copy, MEGABYTE)
        copy.flush()
        yield copy


def load_dataset(backend: Backend, dataset_id: str) -> LoadedEvaluationTable:
    """Read a table for evaluating a model: its typed form, and its raw cells if it has any."""
    source, table = find_source(backend, dataset_id), load_table(backend, dataset_id)
    return LoadedEvaluationTable(table, concat_chunks(source.read()) if source else table)


def scan_dataset(backend: Backend, dataset_id: str) -> ScannedEvaluationTable:
    """What `load_dataset` gives, for a check in the API, which reads it a chunk at a time."""
    source = find_source(backend, dataset_id)
    with stored_table(backend, dataset_id) as table:
        _check_fits_in_job(backend, table)

    def read(names: list[str] | None, group: int | None = None) -> Table:
        with expecting_file(backend, dataset_id, TABLE_FILE):
            return table.read(names, group)

    def read_row_groups() -> Iterator[Table]:
        return (read(None, group) for group in range(len(table.groups)))

    return ScannedEvaluationTable(table.header, read, source.read if source else read_row_groups)


def find_original_cells(backend: Backend, dataset_id: str) -> StoredTable | None:
    """A batch prediction's kept columns as the uploaded file spelled them, if they were stored."""
    if not _has_file(backend, dataset_id, CELLS_FILE):
        return None
    return StoredTable(*backend.storage.locate(dataset_folder(dataset_id), CELLS_FILE))


def delete_dataset(backend: Backend, dataset_id: str) -> None:
    """Delete the row, and then the files. If the process dies in between, a sweep deletes them."""

    def delete(session: Session) -> None:
        record = find_or_404(session, DatasetRecord, dataset_id, lock=True)
        check_not_in_use(session, "dataset", dataset_id)
        session.delete(record)
        mark_for_deletion(session, record.id)

    backend.database.write_on_full_disk(delete)
    discard_pending(backend.database, backend.storage, dataset_id)
    backend.database.reserve.refill()


def open_table(backend: Backend, dataset_id: str) -> pa.NativeFile:
    return _open_file(backend, dataset_id, TABLE_FILE)


def open_source(backend: Backend, dataset_id: str) -> pa.NativeFile:
    return _open_file(backend, dataset_id, SOURCE_FILE)


def _has_file(backend: Backend, dataset_id: str, name: str) -> bool:
    return name in backend.storage.names_in(dataset_folder(dataset_id))


def _open_file(backend: Backend, dataset_id: str, name: str) -> pa.NativeFile:
    with expecting_file(backend, dataset_id, name):
        return backend.storage.open(dataset_folder(dataset_id), name)


@contextmanager
def expecting_file(backend: Backend, dataset_id: str, name: str) -> Iterator[None]:
    """Turn an OSError in the block into a 404, but only if this dataset file is missing.

    The block may be a whole job, whose other I/O errors must pass through.
    """
    try:
        yield
    except OSError as error:  # A file that is deleted during a read can raise any OSError.
        if _has_file(backend, dataset_id, name):
            raise
        get_dataset(backend, dataset_id)  # This raises if the dataset itself was deleted.
        message = f"the files of dataset {dataset_id!r} are not under WOODLOT_STORAGE_URL"
        raise ServiceError(404, "dataset_not_found", message) from error


def add_file(backend: Backend, dataset_id: str, name: str, content: Path | bytes) -> None:
    if isinstance(content, Path):
        backend.storage.add(dataset_folder(dataset_id), name, content)
        return
    with backend.storage.create(dataset_folder(dataset_id), name) as sink:
        sink.write(content)


def write_table(
    backend: Backend, dataset_id: str, chunks: Iterable[Table], name: str = TABLE_FILE
) -> None:
    with backend.storage.create(dataset_folder(dataset_id), name) as sink:
        write_parquet(chunks, sink)
