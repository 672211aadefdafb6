"""Large values, stored in chunks.

Each chunk has a short transaction of its own, so heartbeats get through while a model is saved.
Nobody can reach a blob until a model or a report refers to it.
"""

from collections.abc import Iterator

from sqlalchemy import delete, exists, insert, select

from woodlot_service.database.engine import Database
from woodlot_service.database.tables import (
    BlobRecord,
    ChunkRecord,
    JobRecord,
    JobStatus,
    ModelRecord,
    ReportRecord,
    new_id,
)
from woodlot_service.errors import ServiceError

CHUNK_BYTES = 4 << 20


def write_blob(database: Database, data: bytes, *, job_id: str, attempt: int) -> str:
    blob_id = new_id()
    with database.write() as session:
        session.add(BlobRecord(id=blob_id, size=len(data), job_id=job_id, attempt=attempt))
    for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
        chunk = data[start : start + CHUNK_BYTES]
        with database.write() as session:
            session.execute(
                insert(ChunkRecord).values(blob_id=blob_id, position=position, data=chunk)
            )
    return blob_id


def read_chunks(database: Database, blob_id: str) -> Iterator[bytes]:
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
            raise ServiceError(404, "model_not_found", "the model was deleted while being read")
        yield found.data
        position, received = position + 1, received + len(found.data)
        if received == found.size:
            return


def read_blob(database: Database, blob_id: str) -> bytes:
    return b"".join(read_chunks(database, blob_id))


def sweep_blobs(database: Database) -> None:
    """Delete the blobs that nothing refers to and that no running attempt may yet publish."""
    unused = select(BlobRecord.id).where(
        ~exists().where(ModelRecord.archive_id == BlobRecord.id),
        ~exists().where(ReportRecord.scores_id == BlobRecord.id),
        ~exists().where(
            JobRecord.id == BlobRecord.job_id,
            JobRecord.attempt == BlobRecord.attempt,
            JobRecord.status == JobStatus.RUNNING,
        ),
    )
    with database.read() as session:
        blob_ids = session.scalars(unused).all()
    for blob_id in blob_ids:
        with database.write() as session:
            session.execute(delete(BlobRecord).where(BlobRecord.id == blob_id))
