"""The schema, transactions and pending datasets, on a real database."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from zipfile import ZipFile

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import delete, text, update

from tests.service.records import add_job, count
from woodlot_service.backup import restore
from woodlot_service.errors import ServiceError, StartupError
from woodlot_service.http.paging import newest_first
from woodlot_service.jobs.queue import get_job
from woodlot_service.settings import Settings
from woodlot_service.storage.blobs import read_blob, sweep_blobs, write_blob
from woodlot_service.storage.checkpoints import MAX_LOG_BYTES, checkpoint_if_due
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.pending import (
    DATASETS,
    dataset_folder,
    pending_dataset,
    publish_pending,
    sweep_pending,
)
from woodlot_service.storage.tables import BaseRecord, ChunkRecord, JobRecord, PendingDatasetRecord


def test_the_migrations_build_the_declared_schema(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), BaseRecord.metadata) == []


def test_a_newer_releases_database_is_refused(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match=r"version 9999.* newer release"):
        migrate(database)


def test_a_backups_version_is_checked_before_its_layout(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer.db")) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    with ZipFile(tmp_path / "backup.zip", "x") as backup:
        backup.write(tmp_path / "newer.db", "woodlot.db")
        backup.writestr("added/later", "")
    with pytest.raises(StartupError, match=r"version 9999.* newer release"):
        restore(Settings(data_dir=tmp_path / "restored"), tmp_path / "backup.zip")


def test_a_later_migration_can_rebuild_a_table_that_others_refer_to(database):
    blob_id = write_blob(database, b"kept", job_id="none", attempt=1)
    with database.write_schema() as session:
        operations = Operations(MigrationContext.configure(session.connection()))
        with operations.batch_alter_table("blobs") as blobs:
            blobs.alter_column("size", nullable=True)
    assert read_blob(database, blob_id, "model") == b"kept"
    sweep_blobs(database)
    assert count(database, ChunkRecord) == 0


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "mysql://localhost/woodlot"])
def test_an_in_memory_or_unsupported_database_is_refused(tmp_path, url):
    with pytest.raises(StartupError, match="sqlite:///PATH"):
        Database(Settings(data_dir=tmp_path, database_url=url))


def test_a_new_item_never_appears_behind_a_cursor(database):
    oldest, *_ = [add_job(database) for _ in range(3)]
    _, cursor = newest_first(database, JobRecord, limit=1, cursor=None)
    with database.write() as session:
        session.execute(delete(JobRecord).where(JobRecord.id != oldest))
    add_job(database)
    rest, _ = newest_first(database, JobRecord, limit=9, cursor=cursor)
    assert [job.id for job in rest] == [oldest]


def test_read_modify_write_transactions_lose_no_update(database):
    if database.engine.dialect.name == "postgresql":  # An operator's default must not matter.
        with database.write() as session:
            strict = "SET default_transaction_isolation = serializable"
            session.execute(text(f"ALTER DATABASE {database.engine.url.database} {strict}"))
        database.close()
    job_id = add_job(database)

    def increment(_):
        with database.write() as session:
            find(session, JobRecord, job_id, lock=True).attempt += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(40)))
    assert get_job(database, job_id).attempt == 40


def test_the_wal_is_checkpointed_only_under_the_write_lock_and_stays_short(database, tmp_path):
    if database.engine.dialect.name != "sqlite":
        pytest.skip("only SQLite has such a log")
    file, log = tmp_path / "woodlot.db", tmp_path / "woodlot.db-wal"
    with database.engine.begin() as connection:
        connection.execute(text(f"CREATE TABLE filler AS SELECT zeroblob({2 * MAX_LOG_BYTES})"))
    with database.write() as session:
        session.execute(text("SELECT 1"))
        checkpoint_if_due(str(file))
        assert file.stat().st_size < MAX_LOG_BYTES < log.stat().st_size
    assert file.stat().st_size > 2 * MAX_LOG_BYTES

    for _ in range(12):
        with database.write() as session:
            session.execute(text(f"INSERT INTO filler SELECT zeroblob({MAX_LOG_BYTES // 4})"))
        assert log.stat().st_size < 1.5 * MAX_LOG_BYTES


def test_an_upload_that_stalls_past_its_lease_is_swept_and_cannot_be_published(database, settings):
    storage = FileStorage(settings)
    with pending_dataset(database, storage, "late", settings.lease_seconds):
        with storage.create(dataset_folder("late"), "source"):
            pass
        sweep_pending(database, storage)
        assert storage.names_in(DATASETS) == ["late"]
        with database.write() as session:
            session.execute(update(PendingDatasetRecord).values(lease_expires=0))
        sweep_pending(database, storage)
        assert storage.names_in(DATASETS) == []
        with pytest.raises(ServiceError, match="send it again"), database.write() as session:
            publish_pending(session, "late")
