"""Creates the tables for datasets, jobs, blobs, models, aliases and reports."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_resource(
        "datasets",
        sa.Column("name", sa.Text),
        _required("rows", sa.BigInteger),
        _required("columns", sa.JSON),
        sa.Column("reading", sa.JSON),
        sa.Column("read_options", sa.JSON),
    )
    op.create_table(
        "draft_datasets",
        _required("dataset_id", sa.Text),
        sa.Column("lease_expires", sa.Double),
        sa.Column("job_id", sa.Text),
        sa.Column("attempt", sa.Integer),
        sa.PrimaryKeyConstraint("dataset_id", name="pk_draft_datasets"),
    )
    _create_jobs()
    _create_blobs()
    _create_resource(
        "models",
        sa.Column("name", sa.Text),
        sa.Column("dataset_id", sa.Text),
        _reference("models", "archive_id", "blobs.id"),
        _required("summary", sa.JSON),
        _required("description", sa.JSON),
    )
    op.create_index("ix_models_dataset_id", "models", ["dataset_id"])
    op.create_index("ix_models_archive_id", "models", ["archive_id"])
    _create_resource(
        "aliases",
        _reference("aliases", "model_id", "models.id"),
        _required("previous_model_ids", sa.JSON),
        _required("history", sa.JSON),
    )
    op.create_index("ix_aliases_model_id", "aliases", ["model_id"])
    _create_resource(
        "reports",
        _reference("reports", "scores_id", "blobs.id"),
        _required("metrics", sa.JSON),
        _required("figures", sa.JSON),
    )
    op.create_index("ix_reports_scores_id", "reports", ["scores_id"])


def _create_jobs() -> None:
    _create_resource(
        "jobs",
        _required("kind", sa.Text),
        sa.Column("name", sa.Text),
        _required("dataset_id", sa.Text),
        sa.Column("validation_dataset_id", sa.Text),
        sa.Column("model_id", sa.Text),
        _required("request", sa.JSON),
        _required("details", sa.JSON),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        _required("status", sa.Text),
        _required("progress", sa.Double),
        sa.Column("stage", sa.Text),
        _required("attempt", sa.Integer),
        _required("lost_attempts", sa.Integer),
        sa.Column("lease_expires", sa.Double),
        sa.Column("error_code", sa.Text),
        sa.Column("error_message", sa.Text),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
    )
    op.create_index("ix_jobs_status", "jobs", ["status", "serial"])
    op.create_index("ix_jobs_model_id", "jobs", ["model_id"])


def _create_blobs() -> None:
    op.create_table(
        "blobs",
        _required("id", sa.Text),
        _required("size", sa.BigInteger),
        sa.Column("job_id", sa.Text),
        sa.Column("attempt", sa.Integer),
        sa.Column("lease_expires", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_blobs"),
    )
    op.create_table(
        "blob_chunks",
        _reference("blob_chunks", "blob_id", "blobs.id", ondelete="CASCADE"),
        _required("position", sa.Integer),
        _required("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("blob_id", "position", name="pk_blob_chunks"),
    )


def _create_resource(table: str, *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        _required("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        _required("id", sa.Text),
        _required("created_at", sa.DateTime),
        _required("warnings", sa.JSON),
        *items,
        sa.PrimaryKeyConstraint("serial", name=f"pk_{table}"),
        sa.UniqueConstraint("id", name=f"uq_{table}_id"),
        sqlite_autoincrement=True,
    )


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _reference(table: str, name: str, target: str, ondelete: str | None = None) -> sa.Column[str]:
    key = sa.ForeignKey(target, name=f"fk_{table}_{name}", ondelete=ondelete)
    return sa.Column(name, sa.Text, key, nullable=False)
