"""Migrations of stored rows, starting from the first release's tables."""

import io
import json
from contextlib import closing
from zipfile import ZipFile

from alembic import command
from alembic.config import Config
from sqlalchemy import insert, select, text

from tests.servers import settings_of
from woodlot_service.storage.blobs import CHUNK_BYTES, write_blob
from woodlot_service.storage.database import Database
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.tables import IdempotencyKeyRecord, ModelRecord


def create_first_tables(database):
    config = Config()
    config.set_main_option("script_location", "woodlot_migrations:")
    with database.write_schema() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")


def archive_with(column, bytes_before):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("0.npy", bytes(bytes_before))
        archive.writestr("manifest.json", json.dumps({"schema": {"columns": [column]}}))
    return file.getvalue()


def test_models_gain_the_parsing_rules_in_their_archives(tmp_path):
    shown = {"name": "joined", "type": "datetime", "categories": None}
    column = shown | {"categories": [], "day_first": True, "missing": ["never"]}
    archives = {
        "small": archive_with(column, 0),
        "manifest in two chunks": archive_with(column, 2 * CHUNK_BYTES - 100),
        "damaged": archive_with(column, 0)[:-30],
    }
    with closing(Database(settings_of(tmp_path))) as database:
        create_first_tables(database)
        for name, data in archives.items():
            model = {"id": name, "warnings": [], "summary": {}}
            model["description"] = {"input_schema": [shown], "trees": 3}
            model["archive_id"] = write_blob(database, data, job_id=name, attempt=1)
            with database.write() as session:  # The ORM would name columns that came later.
                session.execute(insert(ModelRecord.__table__).values(model))
        migrate(database)
        with database.read() as session:
            descriptions = dict(
                session.execute(select(ModelRecord.id, ModelRecord.description)).all()
            )
    migrated = {"input_schema": [column | shown], "trees": 3}
    assert descriptions == {
        "small": migrated,
        "manifest in two chunks": migrated,
        "damaged": {"input_schema": [shown], "trees": 3},
    }


def test_a_jobs_idempotency_key_is_kept(tmp_path):
    job = {"id": "first", "kind": "train", "dataset_id": "table", "status": "queued"}
    job |= {"request": "{}", "details": "{}", "warnings": "[]", "created_at": "2026-01-01 00:00:00"}
    job |= {"progress": 0, "attempt": 0, "lost_attempts": 0}
    job |= {"idempotency_key": "nightly", "request_digest": "1f"}
    with closing(Database(settings_of(tmp_path))) as database:
        create_first_tables(database)
        with database.write() as session:
            values = ", ".join(map(repr, job.values()))
            session.execute(text(f"INSERT INTO jobs ({', '.join(job)}) VALUES ({values})"))
        migrate(database)
        with database.read() as session:
            key = session.get(IdempotencyKeyRecord, "nightly")
    assert (key.request_digest, key.result_id) == ("1f", "first")
