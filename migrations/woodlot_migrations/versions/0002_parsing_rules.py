"""Copies each model's parsing rules from its archive to its row, where aliases can compare them."""

import io
import json
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile, ZipFile

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CHUNK_BYTES = 4 << 20
_models = sa.table(
    "models", sa.column("id"), sa.column("archive_id"), sa.column("description", sa.JSON)
)
_blobs = sa.table("blobs", sa.column("id"), sa.column("size"))
_chunks = sa.table("blob_chunks", sa.column("blob_id"), sa.column("position"), sa.column("data"))


def upgrade() -> None:
    connection = op.get_bind()
    archives = sa.select(_models.c.id, _blobs.c.id, _blobs.c.size).where(
        _blobs.c.id == _models.c.archive_id
    )
    for model_id, blob_id, size in connection.execute(archives).all():
        # One damaged archive must not keep the service from starting.
        with suppress(BadZipFile), ZipFile(_Blob(connection, blob_id, size)) as archive:
            columns = json.loads(archive.read("manifest.json"))["schema"]["columns"]
            _store_inputs(connection, model_id, columns)


def _store_inputs(connection: sa.Connection, model_id: str, columns: list[dict[str, Any]]) -> None:
    is_this = _models.c.id == model_id
    description = connection.execute(sa.select(_models.c.description).where(is_this)).scalar_one()
    pairs = zip(columns, description["input_schema"], strict=True)
    description["input_schema"] = [rules | shown for rules, shown in pairs]
    connection.execute(sa.update(_models).where(is_this).values(description=description))


class _Blob(io.RawIOBase):
    """A blob as a seekable file, so that reading the manifest does not fetch the trees."""

    def __init__(self, connection: sa.Connection, blob_id: str, size: int) -> None:
        self._connection, self._id, self._size, self._offset = connection, blob_id, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        start = self._offset
        end = self._size if size < 0 else min(start + size, self._size)
        positions = _chunks.c.position.between(start // _CHUNK_BYTES, (end - 1) // _CHUNK_BYTES)
        query = sa.select(_chunks.c.data).where(_chunks.c.blob_id == self._id, positions)
        chunks = b"".join(self._connection.scalars(query.order_by(_chunks.c.position)))
        self._offset = end
        return chunks[start % _CHUNK_BYTES :][: end - start]
