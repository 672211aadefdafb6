"""The schema and the queue, on a real database but without processes."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from zipfile import ZipFile

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import delete, func, select, text, update

from tests.servers import settings_of
from woodlot_service.backup import restore
from woodlot_service.errors import ServiceError, StartupError
from woodlot_service.http.paging import newest_first
from woodlot_service.jobs.queue import Failure, JobProgress, Queue, Success
from woodlot_service.jobs.store import cancel, get_job
from woodlot_service.reports.store import delete_report, get_report
from woodlot_service.settings import Settings
from woodlot_service.storage.blobs import CHUNK_BYTES, read_blob, sweep_blobs, write_blob
from woodlot_service.storage.database import MAX_LOG_BYTES, Database, checkpoint_if_due, find
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.pending import (
    DATASETS,
    dataset_folder,
    pending_dataset,
    publish_pending,
    sweep_pending,
)
from woodlot_service.storage.references import check_not_in_use
from woodlot_service.storage.tables import (
    BaseRecord,
    ChunkRecord,
    JobRecord,
    PendingDatasetRecord,
    ReportRecord,
    new_id,
)


@pytest.fixture
def settings(tmp_path):
    return settings_of(tmp_path, job_attempts=2, lease_seconds=3600)


@pytest.fixture
def database(settings):
    with closing(Database(settings)) as database:
        migrate(database)
        yield database


@pytest.fixture
def queue(database, settings):
    return Queue(database, settings)


def add_job(database, **inputs):
    fields = {"kind": "train", "dataset_id": "table", "request": {}, "details": {}, "warnings": []}
    job = JobRecord(id=new_id(), **fields | inputs)
    with database.write() as session:
        session.add(job)
    return job.id


def expire_leases(database):
    with database.write() as session:
        session.execute(update(JobRecord).values(lease_expires=0))


def staged(database, job, data):
    blob_id = write_blob(database, data, job_id=job.id, attempt=job.attempt)
    report = ReportRecord(id=job.id, warnings=[], metrics={}, content={}, scores_id=blob_id)
    return Success([report])


def count(database, table):
    with database.read() as session:
        return session.scalar(select(func.count()).select_from(table))


def test_the_migrations_build_the_declared_schema(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), BaseRecord.metadata) == []


def test_a_newer_releases_database_is_refused(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match=r"version 9999.* newer release"):
        migrate(database)


def test_a_backup_is_judged_by_its_version_before_its_layout(tmp_path):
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
def test_a_database_that_cannot_be_shared_or_spoken_to_is_refused(tmp_path, url):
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


@pytest.mark.parametrize("column", ["dataset_id", "validation_dataset_id", "model_id"])
def test_what_a_job_reads_is_in_use_until_it_ends(database, column):
    job_id, resource = add_job(database, **{column: "read"}), column.split("_")[-2]
    with database.read() as session, pytest.raises(ServiceError, match=job_id):
        check_not_in_use(session, resource, "read")
    with database.write() as session:
        cancel(session, job_id)
    with database.read() as session:
        check_not_in_use(session, resource, "read")


def test_transactions_that_read_and_then_write_take_turns(database):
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


def test_sqlites_log_is_copied_only_under_the_write_lock_and_stays_short(database, tmp_path):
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


def test_each_job_is_claimed_once_and_the_oldest_first(database, queue):
    ids = [add_job(database) for _ in range(12)]
    assert queue.claim().id == ids[0]
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda _: queue.claim(), range(20)))
    assert sorted(job.id for job in claims if job) == sorted(ids[1:])


def test_a_postponed_job_that_is_due_goes_after_untried_ones(database, queue):
    postponed, untried = add_job(database), add_job(database)
    queue.postpone(queue.claim(), "waiting")
    with database.write() as session:
        session.execute(update(JobRecord).filter_by(id=postponed).values(lease_expires=1))
    assert [queue.claim().id, queue.claim().id] == [untried, postponed]


def test_a_late_attempt_changes_nothing_and_its_blobs_are_swept(database, queue):
    job_id = add_job(database)
    late = queue.claim()
    late_result = staged(database, late, b"late")
    expire_leases(database)
    current = queue.claim()
    data = random.Random(0).randbytes(CHUNK_BYTES + 1)
    result = staged(database, current, data)

    assert not queue.heartbeat(late, JobProgress(0.5, "late"))
    assert not queue.publish(late, late_result)
    assert not queue.fail(late, Failure("late", "late"))
    queue.hand_back(late)
    sweep_blobs(database)
    assert (count(database, ReportRecord), count(database, ChunkRecord)) == (0, 2)

    assert queue.publish(current, result)
    sweep_blobs(database)
    assert get_job(database, job_id).status == "succeeded"
    assert read_blob(database, result.records[0].scores_id, "report") == data


def test_a_report_that_is_deleted_while_being_read_is_not_found(database, queue):
    job_id = add_job(database, kind="evaluate")
    job = queue.claim()
    queue.publish(job, staged(database, job, b"scores"))
    report = get_report(database, job_id)
    delete_report(database, job_id)
    with pytest.raises(ServiceError) as caught:
        read_blob(database, report.scores_id, "report")
    assert caught.value.code == "report_not_found"


def test_a_cancelled_job_cannot_be_published(database, queue):
    add_job(database)
    job = queue.claim()
    with database.write() as session:
        cancel(session, job.id)
    assert not queue.publish(job, staged(database, job, b"result"))
    assert count(database, ReportRecord) == 0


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


def test_a_heartbeat_keeps_the_lease(database, queue):
    add_job(database)
    job = queue.claim()
    expire_leases(database)
    assert queue.heartbeat(job, JobProgress(0.5, "fitting"))
    assert queue.claim() is None


def test_lost_attempts_are_capped_and_handed_back_ones_are_not(database, queue):
    job_id = add_job(database)
    for _ in range(3):
        queue.hand_back(queue.claim())
    for _ in range(2):
        assert queue.claim().id == job_id
        expire_leases(database)
    assert queue.claim() is None
    job = get_job(database, job_id)
    assert (job.status, job.error_code) == ("failed", "job_lost")
