"""Creates the tables for monitors and their logs, and lets a job name a second model."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("models", sa.Column("reference", sa.LargeBinary))
    op.add_column("jobs", sa.Column("against_model_id", sa.Text))
    op.create_table(
        "monitors",
        _required("serial", _SERIAL),
        _required("id", sa.Text),
        _required("created_at", sa.DateTime),
        _required("warnings", sa.JSON),
        sa.Column("name", sa.Text),
        _required("model_id", sa.Text),
        sa.Column("key", sa.Text),
        _required("keep_days", sa.Double),
        _required("lost_rows", sa.BigInteger),
        sa.Column("last_lost_at", sa.DateTime),
        sa.Column("last_check", sa.JSON),
        sa.PrimaryKeyConstraint("serial", name="pk_monitors"),
        sa.UniqueConstraint("id", name="uq_monitors_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_monitors_model_id", "monitors", ["model_id"])
    op.create_table(
        "log_segments",
        _required("serial", _SERIAL),
        _required("monitor_id", sa.Text),
        sa.Column("model_id", sa.Text),
        sa.Column("job_id", sa.Text),
        sa.Column("attempt", sa.Integer),
        _required("first_time", sa.BigInteger),
        _required("last_time", sa.BigInteger),
        _required("n_rows", sa.Integer),
        _required("n_without_key", sa.Integer),
        _required("n_bytes", sa.BigInteger),
        _required("labels", sa.JSON),
        sa.Column("bin_counts", sa.LargeBinary),
        _required("times", sa.LargeBinary),
        _required("keys", sa.LargeBinary),
        _required("numbers", sa.LargeBinary),
        sa.Column("cells", sa.LargeBinary),
        sa.PrimaryKeyConstraint("serial", name="pk_log_segments"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_log_segments_monitor_id", "log_segments", ["monitor_id", "first_time"])
    op.create_index("ix_log_segments_model_id", "log_segments", ["model_id"])


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)
