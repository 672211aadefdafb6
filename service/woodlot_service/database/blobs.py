"""Large values, stored in chunks.

Each chunk has a short transaction of its own, so heartbeats get through while a model is saved.
Nobody can reach a blob until a model or a report refers to it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from sqlalchemy import delete, exists, func, insert, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot_service.database.engine import Database, DatabaseClock
from woodlot_service.database.tables import (
    BlobRecord,
    ChunkRecord,
    ModelRecord,
    ReportRecord,
    is_running,
    new_id,
)
from woodlot_service.errors import ServiceError

Owner = Literal["model", "report"]

CHUNK_BYTES = 4 << 20
_LEASE_SECONDS = 3600


def write_blob(database: Database, data: bytes, *, job_id: str, attempt: int) -> str:
    blob_id = new_id()
    _write(database, blob_id, data, job_id=job_id, attempt=attempt)
    return blob_id


@contextmanager
def publishing_blob(database: Database, data: bytes) -> Iterator[tuple[Session, str]]:
    """Write a blob outside any job, and give the transaction in which to refer to it."""
    blob_id = new_id()
    is_this = BlobRecord.id == blob_id
    try:
        _write(database, blob_id, data, lease_expires=DatabaseClock() + _LEASE_SECONDS)
        with database.write() as session:
            yield session, blob_id
            session.execute(update(BlobRecord).where(is_this).values(lease_expires=None))
    except BaseException:
        with suppress(SQLAlchemyError), database.write() as session:  # Or else a sweep will.
            session.execute(delete(BlobRecord).where(is_this))
        raise


def _write(database: Database, blob_id: str, data: bytes, **writer: Any) -> None:
    with database.write() as session:
        session.execute(insert(BlobRecord).values(id=blob_id, size=len(data), **writer))
    for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
        chunk = data[start : start + CHUNK_BYTES]
        with database.write() as session:
            session.execute(
                insert(ChunkRecord).values(blob_id=blob_id, position=position, data=chunk)
            )


def read_chunks(database: Database, blob_id: str, owner: Owner) -> Iterator[bytes]:
    """No connection is held between chunks, so a slow download keeps nobody waiting."""
    position = received = 0
    while True:
        with database.read() as session:
            found = session.execute(
                select(ChunkRecord.data, BlobRecord.size)
                .join(BlobRecord)
                .where(BlobRecord.id == blob_id, ChunkRecord.position == position)
            ).first()
        if found is None:
            message = f"the {owner} was deleted while being read"
            raise ServiceError(404, f"{owner}_not_found", message)
        yield found.data
        position, received = position + 1, received + len(found.data)
        if received == found.size:
            return


def read_blob(database: Database, blob_id: str, owner: Owner) -> bytes:
    return b"".join(read_chunks(database, blob_id, owner))


def sweep_blobs(database: Database) -> None:
    """Delete the blobs that nothing refers to and that no attempt or request may yet publish."""
    unused = select(BlobRecord.id).where(
        func.coalesce(BlobRecord.lease_expires, 0) < DatabaseClock(),
        ~exists().where(ModelRecord.archive_id == BlobRecord.id),
        ~exists().where(ReportRecord.scores_id == BlobRecord.id),
        ~exists().where(is_running(BlobRecord.job_id, BlobRecord.attempt)),
    )
    with database.read() as session:
        blob_ids = session.scalars(unused).all()
    for blob_id in blob_ids:
        with database.write() as session:
            session.execute(delete(BlobRecord).where(BlobRecord.id == blob_id))
