"""Large values, such as model archives and held-out scores, stored in the database in chunks.

Each chunk is written in its own short transaction, so that heartbeats get through while a model is
saved. A blob is published when a model or a report refers to it. Until then it is invisible.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import IO, Any, Literal, TypeVar

from sqlalchemy import ColumnElement, Select, delete, exists, func, insert, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot.base.errors import InputError
from woodlot_service.errors import ServiceError
from woodlot_service.storage.database import Database, DatabaseClock
from woodlot_service.storage.tables import (
    BlobRecord,
    ChunkRecord,
    JobRecord,
    ModelRecord,
    ReportRecord,
    is_running,
    new_id,
)
from woodlot_service.storage.vacuum import reclaim_space, require_room

Owner = Literal["model", "report"]
"""What a blob belongs to, for the 404 response if it is deleted during a read."""
Value = TypeVar("Value")

CHUNK_BYTES = 4 << 20
_LEASE_SECONDS = 3600
_CHUNKS_PER_DELETION = 64


def write_blob(database: Database, data: bytes, *, job_id: str, attempt: int) -> str:
    """Write a blob for a job's attempt and return its id. It is kept while the attempt runs."""
    blob_id = new_id()
    _write(database, blob_id, io.BytesIO(data), job_id=job_id, attempt=attempt)
    return blob_id


@contextmanager
def publishing_blobs(database: Database, *files: IO[bytes]) -> Iterator[tuple[Session, list[str]]]:
    """Write a request's blobs, and yield their ids with the transaction that must refer to them."""
    blob_ids = [new_id() for _ in files]
    is_written = BlobRecord.id.in_(blob_ids)
    try:
        for blob_id, file in zip(blob_ids, files, strict=True):
            _write(database, blob_id, file, lease_expires=DatabaseClock() + _LEASE_SECONDS)
        with database.write() as session:
            yield session, blob_ids
            session.execute(update(BlobRecord).where(is_written).values(lease_expires=None))
    except BaseException:
        with suppress(SQLAlchemyError):  # If this fails, a later sweep deletes them.
            _delete_unpublished(database, is_written)
        raise


def blob_size(database: Database, blob_id: str, owner: Owner) -> int:
    return _fetch(database, select(BlobRecord.size).where(BlobRecord.id == blob_id), owner)


def stream_blob(database: Database, blob_id: str, owner: Owner) -> Iterator[bytes]:
    """Read lazily. No connection is held between chunks, so a slow download blocks nobody."""
    file = _BlobFile(database, blob_id, owner)
    return map(file.chunk, range(math.ceil(file.size / CHUNK_BYTES)))


def read_blob(database: Database, blob_id: str, owner: Owner) -> bytes:
    return b"".join(stream_blob(database, blob_id, owner))


@contextmanager
def open_blob(database: Database, blob_id: str, owner: Owner) -> Iterator[IO[bytes]]:
    """Open a blob as a seekable file that holds one chunk in memory at a time."""
    try:
        yield io.BufferedReader(_BlobFile(database, blob_id, owner))
    except InputError as error:  # The archive reader reports every failure as a damaged file.
        if isinstance(error.__cause__, SQLAlchemyError | ServiceError):
            raise error.__cause__ from None
        raise


def sweep_blobs(database: Database) -> None:
    """Delete the unpublished blobs whose attempt has ended or whose lease has expired."""
    _delete_unpublished(
        database,
        func.coalesce(BlobRecord.lease_expires, 0) < DatabaseClock(),
        ~exists().where(is_running(BlobRecord.job_id, BlobRecord.attempt)),
    )


def discard_blobs(database: Database, job: JobRecord) -> None:
    """Delete a failed attempt's blobs, which may have left no space to record the failure."""
    _delete_unpublished(database, BlobRecord.job_id == job.id, BlobRecord.attempt == job.attempt)


def _write(database: Database, blob_id: str, file: IO[bytes], **writer: Any) -> None:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    require_room(database, size)
    with database.write() as session:
        session.execute(insert(BlobRecord).values(id=blob_id, size=size, **writer))
    for position, chunk in enumerate(iter(partial(file.read, CHUNK_BYTES), b"")):
        with database.write() as session:
            session.execute(
                insert(ChunkRecord).values(blob_id=blob_id, position=position, data=chunk)
            )


class _BlobFile(io.RawIOBase):
    def __init__(self, database: Database, blob_id: str, owner: Owner) -> None:
        self._database, self._id, self._owner = database, blob_id, owner
        self.size, self._offset = blob_size(database, blob_id, owner), 0
        self._position, self._chunk = -1, b""

    def chunk(self, position: int) -> bytes:
        if position != self._position:
            query = select(ChunkRecord.data).filter_by(blob_id=self._id, position=position)
            self._position, self._chunk = position, _fetch(self._database, query, self._owner)
        return self._chunk

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = max(0, offset + (0, self._offset, self.size)[whence])
        return self._offset

    def readinto(self, buffer: Any) -> int:
        if self._offset >= self.size:
            return 0
        position, start = divmod(self._offset, CHUNK_BYTES)
        data = memoryview(self.chunk(position))[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def _fetch(database: Database, query: Select[Value], owner: Owner) -> Value:
    with database.read() as session:
        value = session.scalar(query)
    if value is None:
        raise ServiceError(404, f"{owner}_not_found", f"the {owner} was deleted while being read")
    return value


def _delete_unpublished(database: Database, *conditions: ColumnElement[bool]) -> None:
    unused = select(BlobRecord.id, BlobRecord.size).where(
        ~exists().where(ModelRecord.archive_id == BlobRecord.id),
        ~exists().where(ReportRecord.scores_id == BlobRecord.id),
        *conditions,
    )
    with database.read() as session:
        blobs = session.execute(unused).all()
    for blob_id, size in blobs:
        # Delete in small batches from the end, so that each write fits in the disk reserve.
        for first in reversed(range(0, size // CHUNK_BYTES, _CHUNKS_PER_DELETION)):
            chunks = delete(ChunkRecord).filter_by(blob_id=blob_id)
            database.write_on_full_disk(
                methodcaller("execute", chunks.where(ChunkRecord.position > first))
            )
        database.write_on_full_disk(
            methodcaller("execute", delete(BlobRecord).filter_by(id=blob_id))
        )
    reclaim_space(database)
