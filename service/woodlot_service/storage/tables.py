"""The declared schema. Every change here needs a migration; a test compares the two.

JSON columns are stored formats too. A field that a later release adds to one needs a default where
it is read. Nothing is searched for inside them, since PostgreSQL cannot look into a document that
holds a NUL.
"""

import enum
import uuid
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    SQLColumnExpression,
    Text,
    TypeDecorator,
    and_,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from woodlot.base.warnings import (
    WarningItem,
)


def new_id() -> str:
    return uuid.uuid4().hex


def utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so every database holds plain UTC times."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class PlainText(TypeDecorator[str]):
    """PostgreSQL refuses the character NUL, so no database is given one."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class BaseRecord(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: PlainText,
        float: Double,
        datetime: UtcDateTime,
        dict[str, Any]: JSON,
        list[dict[str, Any]]: JSON,
        list[str]: JSON,
        list[WarningItem]: JSON,
    }


class Resource(BaseRecord):
    """Something with a public id. Lists are ordered by `serial`."""

    __abstract__ = True
    # SQLite would otherwise use a deleted row's serial again, behind a cursor that had passed it.
    __table_args__: Any = {"sqlite_autoincrement": True}  # noqa: RUF012

    serial: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True
    )
    id: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    warnings: Mapped[list[WarningItem]]


class DatasetRecord(Resource):
    __tablename__ = "datasets"

    name: Mapped[str | None]
    rows: Mapped[int] = mapped_column(BigInteger)
    columns: Mapped[list[dict[str, Any]]]
    reading: Mapped[dict[str, Any] | None]
    """None, like the options, for a table that a job made: it has no source file."""
    read_options: Mapped[dict[str, Any] | None]
    """The uploader's options, without which the source file may not read the same again."""


class JobStatus(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (JobStatus.QUEUED, JobStatus.RUNNING)


class JobRecord(Resource):
    """A job outlives its datasets and its model, so their ids are no foreign keys."""

    __tablename__ = "jobs"
    __table_args__ = (Index("ix_jobs_status", "status", "serial"), Resource.__table_args__)

    kind: Mapped[str]
    name: Mapped[str | None]
    dataset_id: Mapped[str]
    validation_dataset_id: Mapped[str | None]
    model_id: Mapped[str | None] = mapped_column(index=True)
    request: Mapped[dict[str, Any]]
    """What the job's kind needs in order to run it."""
    details: Mapped[dict[str, Any]]
    """Further fields of its reply, which depend on its kind."""
    status: Mapped[str] = mapped_column(default=JobStatus.QUEUED)
    progress: Mapped[float] = mapped_column(default=0.0)
    stage: Mapped[str | None]
    attempt: Mapped[int] = mapped_column(default=0)
    """Raised by every claim. A worker's writes count only while this is still its own."""
    lost_attempts: Mapped[int] = mapped_column(default=0)
    lease_expires: Mapped[float | None]
    """Seconds since 1970 on the database's clock. A queued job is not claimed before then."""
    error_code: Mapped[str | None]
    error_message: Mapped[str | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


def is_running(
    job_id: str | SQLColumnExpression[Any], attempt: int | SQLColumnExpression[Any]
) -> ColumnElement[bool]:
    """The fence: that this attempt at a job is still the one that runs."""
    return and_(
        JobRecord.id == job_id, JobRecord.attempt == attempt, JobRecord.status == JobStatus.RUNNING
    )


class IdempotencyKeyRecord(BaseRecord):
    """An Idempotency-Key that has been used. It outlives what its request made."""

    __tablename__ = "idempotency_keys"

    key: Mapped[str] = mapped_column(primary_key=True)
    request_digest: Mapped[str]
    result_id: Mapped[str]


class PendingDatasetRecord(BaseRecord):
    """A dataset's folder that is being written or deleted."""

    __tablename__ = "draft_datasets"

    dataset_id: Mapped[str] = mapped_column(primary_key=True)
    lease_expires: Mapped[float | None]
    """Set while the files are being written."""
    job_id: Mapped[str | None]
    """Set, with the attempt, once a job has written them."""
    attempt: Mapped[int | None]


class BlobRecord(BaseRecord):
    """A large value, and the attempt that wrote it if a job did."""

    __tablename__ = "blobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    job_id: Mapped[str | None]
    attempt: Mapped[int | None]
    lease_expires: Mapped[float | None]
    """Until when a request that is writing it may still publish it."""


class ChunkRecord(BaseRecord):
    __tablename__ = "blob_chunks"

    blob_id: Mapped[str] = mapped_column(
        ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[bytes]


class ModelRecord(Resource):
    __tablename__ = "models"

    name: Mapped[str | None]
    dataset_id: Mapped[str | None] = mapped_column(index=True)
    """None if the model was imported. The dataset may since be deleted."""
    archive_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), index=True)
    summary: Mapped[dict[str, Any]]
    """The fields that a list shows."""
    description: Mapped[dict[str, Any]]
    """The further fields of `GET /models/{id}`."""


class AliasRecord(Resource):
    """Its `id` is the name that a user gave it."""

    __tablename__ = "aliases"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    previous_model_ids: Mapped[list[str]]
    """Where rollbacks lead, the next one last. These models may since be deleted."""
    history: Mapped[list[dict[str, Any]]]


class ReportRecord(Resource):
    __tablename__ = "reports"

    scores_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), index=True)
    metrics: Mapped[dict[str, Any]]
    """A copy of that part of `content`, so that a list need not load the curves."""
    content: Mapped[dict[str, Any]] = mapped_column("figures")
    """The whole report, at the request's own beta and threshold."""
