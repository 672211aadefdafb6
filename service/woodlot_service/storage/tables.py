"""The database schema. Every change here needs a migration, and a test compares the two.

The contents of JSON columns are a stored format too, so a field that is added to one needs a
default where it is read. A query looks inside them only through `json_field`.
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
    cast,
    func,
    type_coerce,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from woodlot.base.warnings import WarningItem


def new_id() -> str:
    return uuid.uuid4().hex


def utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """A time stored as UTC without a zone, because SQLite does not keep time zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class PlainText(TypeDecorator[str]):
    """Text with NUL characters replaced, on every database, because PostgreSQL rejects them."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


def json_field(column: SQLColumnExpression[Any], key: str) -> ColumnElement[str]:
    """A field of a JSON column, as `PlainText`.

    PostgreSQL fails a whole query if any document in it holds a NUL, as a class label may.
    """
    without_nul = func.replace(cast(column, Text), r"\u0000", r"\ufffd")
    document = type_coerce(cast(without_nul, JSON().with_variant(Text, "sqlite")), JSON)
    return type_coerce(document[key].as_string(), PlainText)


class BaseRecord(DeclarativeBase):
    """The base class of the ORM models. A record is one row of a database table."""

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
    """A record with a public id. Lists are ordered and paged by `serial`."""

    __abstract__ = True
    # Otherwise SQLite reuses a deleted row's serial, and a new row could appear behind a cursor.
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
    """How the source file was read. None for a table that a job made, which has no source file."""
    read_options: Mapped[dict[str, Any] | None]
    """The uploader's options, which are needed to read the source file the same way again."""


class JobStatus(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (JobStatus.QUEUED, JobStatus.RUNNING)


class JobRecord(Resource):
    """A job and its queue entry.

    A job outlives its datasets and its model, so their ids are not foreign keys.
    """

    __tablename__ = "jobs"
    __table_args__ = (Index("ix_jobs_status", "status", "serial"), Resource.__table_args__)

    kind: Mapped[str]
    name: Mapped[str | None]
    dataset_id: Mapped[str]
    validation_dataset_id: Mapped[str | None]
    model_id: Mapped[str | None] = mapped_column(index=True)
    against_model_id: Mapped[str | None]
    """The model that an evaluation or a retraining compares with."""
    request: Mapped[dict[str, Any]]
    """The request that the worker runs. Its fields depend on the job's kind."""
    details: Mapped[dict[str, Any]]
    """Further fields of `GET /jobs/{id}`, which depend on the job's kind."""
    status: Mapped[str] = mapped_column(default=JobStatus.QUEUED)
    progress: Mapped[float] = mapped_column(default=0.0)
    stage: Mapped[str | None]
    attempt: Mapped[int] = mapped_column(default=0)
    """The fencing token. Each claim increments it, and a worker's writes must match it."""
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
    """The SQL condition that this attempt still holds the job. It fences a worker's writes."""
    return and_(
        JobRecord.id == job_id, JobRecord.attempt == attempt, JobRecord.status == JobStatus.RUNNING
    )


class IdempotencyKeyRecord(BaseRecord):
    """An Idempotency-Key that has been used. It is kept after its result is deleted."""

    __tablename__ = "idempotency_keys"

    key: Mapped[str] = mapped_column(primary_key=True)
    request_digest: Mapped[str]
    result_id: Mapped[str]


class PendingDatasetRecord(BaseRecord):
    """A dataset folder that is being written or deleted. See `storage/pending.py`."""

    __tablename__ = "draft_datasets"

    dataset_id: Mapped[str] = mapped_column(primary_key=True)
    lease_expires: Mapped[float | None]
    """Set while the files are being written."""
    job_id: Mapped[str | None]
    """Set together with `attempt` once a job has written the files."""
    attempt: Mapped[int | None]


class BlobRecord(BaseRecord):
    """A large value. If a job wrote it, `job_id` and `attempt` say which."""

    __tablename__ = "blobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    job_id: Mapped[str | None]
    attempt: Mapped[int | None]
    lease_expires: Mapped[float | None]
    """Set while a request is writing the blob, which protects it from being swept."""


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
    notes: Mapped[str | None]
    dataset_id: Mapped[str | None] = mapped_column(index=True)
    """None if the model was imported. The dataset may have been deleted since."""
    archive_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), index=True)
    summary: Mapped[dict[str, Any]]
    """The fields of `GET /models`."""
    description: Mapped[dict[str, Any]]
    """The further fields of `GET /models/{id}`."""
    reference: Mapped[bytes | None] = mapped_column(deferred=True)
    """What drift is measured from. None until it is first needed, and empty if there is none."""


class AliasRecord(Resource):
    """A movable name for a model. Its `id` is that name."""

    __tablename__ = "aliases"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    previous_model_ids: Mapped[list[str]]
    """The stack of rollback targets, most recent last. These models may have been deleted."""
    history: Mapped[list[dict[str, Any]]]


class ReportRecord(Resource):
    __tablename__ = "reports"

    scores_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), index=True)
    metrics: Mapped[dict[str, Any]]
    """The leading metric, so that a list need not load the curves. Release 0.1.0 kept them all."""
    content: Mapped[dict[str, Any]] = mapped_column("figures")
    """The whole report, at the request's own beta and threshold."""


class MonitorRecord(Resource):
    """A request to log the predictions of a model or an alias."""

    __tablename__ = "monitors"

    name: Mapped[str | None]
    model_id: Mapped[str] = mapped_column(index=True)
    """A model's id, or the name of an alias."""
    key: Mapped[str | None]
    """The column that identifies a row. Without one, no outcome can be joined."""
    keep_days: Mapped[float]
    lost_rows: Mapped[int] = mapped_column(BigInteger, default=0)
    """How many predictions could not be logged, since the monitor was created."""
    last_lost_at: Mapped[datetime | None]
    last_check: Mapped[dict[str, Any] | None] = mapped_column(JSON)
    """The alerts that were last worked out for Prometheus, as a `monitors.gauges.Check`."""


class SegmentRecord(BaseRecord):
    """A run of a monitor's predictions or outcomes. `monitors/segments.py` has the format.

    A segment never changes. It has no foreign keys, so that a log can be deleted a little at a
    time. The large columns come last, because SQLite must skip over those before the one it reads.
    """

    __tablename__ = "log_segments"
    __table_args__ = (
        Index("ix_log_segments_monitor_id", "monitor_id", "first_time"),
        Resource.__table_args__,
    )

    serial: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True
    )
    monitor_id: Mapped[str]
    model_id: Mapped[str | None] = mapped_column(index=True)
    """The model that made the predictions. None for outcomes."""
    job_id: Mapped[str | None]
    attempt: Mapped[int | None]
    """A batch prediction's segments are visible only if this attempt at the job succeeded."""
    first_time: Mapped[int] = mapped_column(BigInteger)
    last_time: Mapped[int] = mapped_column(BigInteger)
    """Nanoseconds since 1970."""
    n_rows: Mapped[int]
    n_without_key: Mapped[int]
    n_bytes: Mapped[int] = mapped_column(BigInteger)
    """The size of the rows in memory."""
    labels: Mapped[list[Any]] = mapped_column(JSON)
    """The classes that the values of outcomes are indices of. Otherwise empty."""
    bin_counts: Mapped[bytes | None]
    times: Mapped[bytes]
    keys: Mapped[bytes]
    numbers: Mapped[bytes]
    cells: Mapped[bytes | None]
