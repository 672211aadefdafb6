"""Inspects a service's database and storage from outside, and injects faults into them.

Everything in the fault tests that differs between SQLite and PostgreSQL is here.
"""

import sqlite3
from contextlib import closing, contextmanager

import psutil
import psycopg
from sqlalchemy import select, text

from tests.servers import settings_of, until
from woodlot_service.storage.database import Database
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.pending import DATASETS
from woodlot_service.storage.tables import (
    BlobRecord,
    DatasetRecord,
    ModelRecord,
    PendingDatasetRecord,
    ReportRecord,
)

_ENDLESS_QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
)


def open_stores(data_dir):
    return (_OnPostgresql if settings_of(data_dir).database_url else _OnSqlite)(data_dir)


class _Stores:
    def __init__(self, data_dir):
        self._settings = settings_of(data_dir)
        self.database = Database(self._settings)
        self.storage = FileStorage(self._settings)

    def close(self):
        self.database.close()

    def values(self, column, *conditions):
        with self.database.read() as session:
            return set(session.scalars(select(column).where(*conditions)))

    def blobs_of(self, job_id):
        return self.values(BlobRecord.id, BlobRecord.job_id == job_id)

    def folders(self):
        return set(self.storage.names_in(DATASETS))

    def leftovers(self):
        """The stored data that belongs to nothing a user can see, by kind."""
        published = self.values(ModelRecord.archive_id) | self.values(ReportRecord.scores_id)
        by_kind = {
            "blobs": self.values(BlobRecord.id) - published,
            "pending": self.values(PendingDatasetRecord.dataset_id),
            "folders": self.folders() - self.values(DatasetRecord.id),
            "uploads": set(self._settings.folder("uploads").glob("*/*")),
        }
        return {kind: items for kind, items in by_kind.items() if items}

    def until_clean(self):
        until(lambda: not self.leftovers(), "the leftovers to be swept")
        assert self.folders() == self.values(DatasetRecord.id)


class _OnSqlite(_Stores):
    def pause(self, process):
        """Suspend a process while it is not writing, so that it blocks no other writer."""
        with self.database.write() as session:
            session.connection()
            process.suspend()
            until(lambda: process.status() == psutil.STATUS_STOPPED)

    @contextmanager
    def stalling(self, table, condition):
        """Hang the transaction that inserts a matching row. The block must kill its process."""
        self._execute(
            f"CREATE TRIGGER stall AFTER INSERT ON {table} WHEN {condition} "
            f"BEGIN SELECT ({_ENDLESS_QUERY}); END"
        )
        yield
        self._execute("DROP TRIGGER stall")

    def is_stalled(self):
        try:
            self._execute("BEGIN IMMEDIATE", timeout=0.5)
        except sqlite3.OperationalError:
            return True
        return False

    @contextmanager
    def failing_on_jobs(self):
        self._execute("ALTER TABLE jobs RENAME TO away")
        try:
            yield
        finally:
            self._execute("ALTER TABLE away RENAME TO jobs")

    def empty_the_log(self):
        """Truncate the WAL, so that the next writes stay below a limit on file size."""
        until(lambda: self._execute("PRAGMA wal_checkpoint(TRUNCATE)") == (0, 0, 0))

    def _execute(self, statement, timeout=60):
        file = self.database.engine.url.database
        with closing(sqlite3.connect(file, timeout=timeout, isolation_level=None)) as connection:
            return connection.execute(statement).fetchone()


class _OnPostgresql(_Stores):
    def pause(self, process):
        while True:
            process.suspend()
            until(lambda: process.status() == psutil.STATUS_STOPPED)
            if not self._backends("backend_xid IS NOT NULL"):
                return
            process.resume()

    @contextmanager
    def stalling(self, table, condition):
        self._execute(
            "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF {condition} THEN PERFORM pg_sleep(3600); END IF; RETURN NEW; END $$; "
            f"CREATE TRIGGER stall AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION stall()"
        )
        yield
        # A backend that sleeps does not notice that its client has gone.
        for pid in self._backends("wait_event = 'PgSleep'"):
            self._execute(f"SELECT pg_terminate_backend({pid})")
        self._execute("DROP FUNCTION stall CASCADE")

    def is_stalled(self):
        return bool(self._backends("wait_event = 'PgSleep'"))

    def drop_connections(self):
        """Drop every connection, as a database restart does."""
        for pid in self._backends("pid <> pg_backend_pid()"):
            self._execute(f"SELECT pg_terminate_backend({pid})")

    def read_only(self):
        """Make the database read-only, like the old primary after a failover."""
        change, undo = (f"SET default_transaction_read_only = {x}" for x in ("on", "off"))
        # A session keeps the setting that it began with, so those of the outage must end with it.
        return self._altered(change, undo, reconnects_after=True)

    def failing_on_jobs(self):
        return self._altered("ALLOW_CONNECTIONS false", "ALLOW_CONNECTIONS true")

    @contextmanager
    def _altered(self, change, undo, reconnects_after=False):
        url = self.database.engine.url
        others = url.set(drivername="postgresql", database="postgres").render_as_string()
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        with psycopg.connect(others, autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {url.database} {change}")
            connection.execute(ending, [url.database])
            try:
                yield
            finally:
                connection.execute(f"ALTER DATABASE {url.database} {undo}")
                if reconnects_after:
                    connection.execute(ending.replace("(pid)", "(pid, 5000)"), [url.database])

    def _backends(self, condition):
        query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND "
        with self.database.read() as session:
            return session.scalars(text(query + condition)).all()

    def _execute(self, statement):
        with self.database.write() as session:
            session.execute(text(statement))
