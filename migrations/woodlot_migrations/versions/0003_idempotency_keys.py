"""Moves the jobs' idempotency keys to a table that serves every kind of request."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "idempotency_keys",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("request_digest", sa.Text, nullable=False),
        sa.Column("result_id", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_idempotency_keys"),
    )
    op.execute(
        "INSERT INTO idempotency_keys (key, request_digest, result_id) "
        "SELECT idempotency_key, request_digest, id FROM jobs WHERE idempotency_key IS NOT NULL"
    )
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        jobs.drop_constraint("uq_jobs_idempotency_key", type_="unique")
        jobs.drop_column("idempotency_key")
        jobs.drop_column("request_digest")
