"""Connections and transactions, on SQLite or PostgreSQL.

A transaction opens and closes within one call on one thread, and never waits for a second
connection. So a pool of any size serves any number of requests without deadlock.

SQLite needs two kinds of upkeep, which are at the end of this file. Its write-ahead log is
checkpointed by hand, and the pages of deleted rows are returned to the disk.
"""

import errno
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Double,
    create_engine,
    event,
    false,
    func,
    make_url,
    select,
    text,
    update,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from woodlot_service.errors import StartupError
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.disk import Reserve, check_room, is_disk_full
from woodlot_service.storage.tables import JobRecord, Resource

log = logging.getLogger(__name__)

ResourceT = TypeVar("ResourceT", bound=Resource)
Result = TypeVar("Result")

SQLITE_BUSY_SECONDS = 60
MAX_LOG_BYTES = 4 << 20

_POSTGRESQL = "postgresql+psycopg"
_POSTGRESQL_DEFAULTS = {"connect_timeout": "10", "tcp_user_timeout": "30000"}
_IDLE_TRANSACTION_SECONDS = 60
_READ_ONLY, _IDLE_TOO_LONG = "25006", "25P03"
_BAD_URL_MESSAGE = (
    "WOODLOT_DATABASE_URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME, "
    "with any @ in the password written as %40"
)
_CHECKPOINT_WAIT_SECONDS = 0.2
_PAGES_PER_VACUUM_STEP = 256
"""Each incremental vacuum writes its pages to the log, so it must fit in the disk reserve."""
_INCREMENTAL_VACUUM = 2
_MAX_VACUUM_BYTES = 1024 * MEGABYTE


class Database:
    """The connection pool, and the only way to open a transaction."""

    def __init__(self, settings: Settings) -> None:
        url = database_url(settings)
        self.engine = create_engine(
            url,
            pool_size=settings.database_pool_size,
            max_overflow=0,
            pool_timeout=2 * SQLITE_BUSY_SECONDS,
            pool_pre_ping=url.drivername == _POSTGRESQL,
            hide_parameters=True,
        )
        self._writer = self.engine.execution_options(writes=True)
        self.sqlite_file: str | None = None
        if url.drivername == "sqlite":
            # Symbolic links are resolved, because the log is kept beside the real file.
            self.sqlite_file = str(Path(url.database or "").resolve())
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            event.listen(self.engine, "connect", _configure_postgresql)
            event.listen(self.engine, "handle_error", _raise_as_outage)
        self.reserve = Reserve(settings)

    def read(self) -> Session:
        """A read transaction for a `with` block. It blocks no other transaction."""
        return Session(self.engine)

    def snapshot(self) -> Session:
        """Like `read`, but every query sees the same commits, as it always does on SQLite."""
        if self.sqlite_file:
            return self.read()
        return Session(self.engine.execution_options(isolation_level="REPEATABLE READ"))

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that commits when the block ends.

        Keep it short, because SQLite allows one writer at a time.
        """
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
        if self.sqlite_file:
            checkpoint_if_due(self.sqlite_file)

    def write_on_full_disk(self, change: Callable[[Session], Result]) -> Result:
        """Run a write that frees space or ends a job, using the reserve if the disk is full."""
        try:
            with self.write() as session:
                return change(session)
        except DBAPIError as error:
            if not is_disk_full(error):
                raise
            if self.sqlite_file:
                _checkpoint(self.sqlite_file)  # This lets SQLite reuse the log's space.
            self.reserve.release()
            with self.write() as session:
                return change(session)
        finally:
            self.reserve.refill()

    def check(self, *, writes: bool) -> None:
        """Raise unless the database answers and, with `writes`, also accepts writes."""
        if not writes:
            with self.read() as session:
                session.execute(select(JobRecord.serial).limit(1))
            return
        with self.write() as session:
            session.execute(update(JobRecord).where(false()).values(stage=None))
        if self.sqlite_file:
            check_room(Path(self.sqlite_file).parent)

    @contextmanager
    def write_schema(self) -> Iterator[Session]:
        """A transaction for migrations, in which SQLite does not enforce foreign keys.

        Altering a SQLite table copies and drops it, which would cascade to the rows that refer to
        it.
        """
        with self._writer.connect() as connection:
            connection.detach()  # It must not return to the pool with foreign keys off.
            if self.sqlite_file:
                connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            with Session(connection) as session, session.begin():
                yield session

    def close(self) -> None:
        self.engine.dispose()


def database_url(settings: Settings) -> URL:
    """The validated URL of the database. The default is a SQLite file in the data directory."""
    default = URL.create("sqlite", database=str(settings.folder() / "woodlot.db"))
    try:
        url = make_url(settings.database_url or default)
    except (ArgumentError, ValueError):  # Their messages may quote the password.
        raise StartupError(_BAD_URL_MESSAGE) from None
    if "@" in (url.host or ""):
        raise StartupError(_BAD_URL_MESSAGE)
    if url.drivername in ("postgres", "postgresql", _POSTGRESQL):
        return url.set(drivername=_POSTGRESQL, query=_POSTGRESQL_DEFAULTS | dict(url.query))
    # With an in-memory database, each connection would see different data.
    if url.drivername != "sqlite" or not url.database or url.database == ":memory:":
        raise StartupError(_BAD_URL_MESSAGE)
    return url.set(database=str(Path(url.database).expanduser()))


def find(
    session: Session, table: type[ResourceT], id: str, *, lock: bool = False
) -> ResourceT | None:
    """The row with this public id, or None. `lock` holds the row until the transaction ends."""
    query = select(table).where(table.id == id)
    return session.scalar(query.with_for_update() if lock else query)


def advisory_lock(session: Session, name: bytes) -> None:
    """Wait for other transactions that hold the lock with this name, of up to 7 bytes.

    This does nothing on SQLite, where all writes are serialised anyway.
    """
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(int.from_bytes(name))))


class DatabaseClock(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, so that leases ignore the hosts' clocks."""

    type = Double()
    inherit_cache = True


@compiles(DatabaseClock)
def _postgresql_clock(*_: Any, **__: Any) -> str:
    return "EXTRACT(EPOCH FROM clock_timestamp())"


@compiles(DatabaseClock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "((julianday('now') - julianday('1970-01-01')) * 86400)"


def _configure_postgresql(connection: Any, _: object) -> None:
    # Otherwise a process that is paused or disconnected mid-transaction holds its locks for ever.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_SECONDS}s'")
    # After waiting for a lock we must see its holder's writes, whatever the server's default.
    connection.execute("SET default_transaction_isolation = 'read committed'")
    connection.commit()


def _raise_as_outage(context: ExceptionContext) -> None:
    """Treat a read-only server or a timed-out transaction as a lost connection.

    Both are temporary, and after a failover a new connection may reach the new primary.
    """
    cause = context.original_exception
    if getattr(cause, "sqlstate", None) in (_READ_ONLY, _IDLE_TOO_LONG):
        context.is_disconnect = True
        raise OperationalError(None, None, cause)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` opens transactions, not the driver.
    connection.execute(f"PRAGMA busy_timeout = {SQLITE_BUSY_SECONDS * 1000}")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")  # A commit survives a power cut.
    # Some builds overwrite deleted content, which needs log space that a full disk lacks.
    connection.execute("PRAGMA secure_delete = FAST")
    _disable_automatic_checkpoints(connection)


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads and then writes fails at once if another has committed in between.
    # Taking the write lock at the start makes it wait instead.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _disable_automatic_checkpoints(connection: sqlite3.Connection) -> None:
    """Leave checkpoints to `_checkpoint`, which holds the write lock.

    SQLite's own checkpoints run concurrently with writes. Before version 3.51.3, which few systems
    have, a write that restarts the log just as a checkpoint begins can corrupt the file.
    """
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # A restarted log is truncated to this size, so a longer file means that a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit = {MAX_LOG_BYTES}")


def checkpoint_if_due(file: str) -> None:
    with suppress(FileNotFoundError):
        if Path(f"{file}-wal").stat().st_size > MAX_LOG_BYTES:
            _checkpoint(file)


def _checkpoint(file: str) -> None:
    """Copy the write-ahead log into the database file while nothing can write.

    If the disk is full or a writer is busy this does nothing, and the next write tries again.
    """
    # The checkpoint modes that take the write lock also wait for readers, such as a backup. So a
    # second connection holds the lock during a passive checkpoint.
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(file, timeout=_CHECKPOINT_WAIT_SECONDS)) as lock_holder,
        closing(sqlite3.connect(file, timeout=_CHECKPOINT_WAIT_SECONDS)) as copier,
    ):
        lock_holder.execute("BEGIN IMMEDIATE")
        if _checkpoint_fits(file, lock_holder):
            copier.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _checkpoint_fits(file: str, connection: sqlite3.Connection) -> bool:
    """Whether the database file has space to grow by what the log holds.

    A checkpoint that failed halfway would use up the space that a deletion needs for the log.
    """
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    n_bytes: int = connection.execute(query).fetchone()[0]
    disk = shutil.disk_usage(file)
    return n_bytes - Path(file).stat().st_size <= disk.total - disk.used


def enable_incremental_vacuum(database: Database, file: str) -> None:
    """Rebuild the SQLite file once so that it can shrink, unless that would delay start-up long."""
    with closing(database.engine.raw_connection()) as connection:
        cursor = connection.cursor()
        cursor.execute("PRAGMA auto_vacuum")
        if cursor.fetchone() == (_INCREMENTAL_VACUUM,):
            return
        if Path(file).stat().st_size > _MAX_VACUUM_BYTES:
            log.warning("The database file is too large to rebuild now, so it will not shrink")
            return
        try:
            cursor.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL_VACUUM}")
            cursor.execute("VACUUM")
        except sqlite3.OperationalError as error:
            log.warning("The database file cannot be rebuilt, so it will not shrink: %s", error)
    _checkpoint(file)


def require_room(database: Database, n_bytes: int) -> None:
    """Raise ENOSPC for data that cannot fit, before it fills the disk and fails other writes."""
    if (file := database.sqlite_file) is None:
        return
    with database.read() as session:
        reusable = _free_pages(session) * session.execute(text("PRAGMA page_size")).scalar_one()
    if n_bytes > shutil.disk_usage(Path(file).parent).free + reusable:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def reclaim_space(database: Database) -> None:
    """Shrink the SQLite file by its free pages, which SQLite would otherwise keep."""
    if (file := database.sqlite_file) is None:
        return
    with database.read() as session:
        can_shrink = session.scalar(text("PRAGMA auto_vacuum")) == _INCREMENTAL_VACUUM
        n_steps = _free_pages(session) // _PAGES_PER_VACUUM_STEP if can_shrink else 0
    for _ in range(n_steps):
        database.write_on_full_disk(_vacuum_step)
    if n_steps:
        _checkpoint(file)


def _free_pages(session: Session) -> int:
    n_pages: int = session.execute(text("PRAGMA freelist_count")).scalar_one()
    return n_pages


def _vacuum_step(session: Session) -> None:
    # Python's driver stops this statement after one page, whatever count it is given.
    connection = session.connection()
    for _ in range(_PAGES_PER_VACUUM_STEP):
        connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
