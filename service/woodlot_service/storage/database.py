"""Connections and transactions.

A transaction opens and closes inside one call on one thread, and never waits for another, so a
pool of any size serves any number of requests.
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

ResourceT = TypeVar("ResourceT", bound=Resource)
Result = TypeVar("Result")

SQLITE_BUSY_SECONDS = 60
_POSTGRESQL = "postgresql+psycopg"
_POSTGRESQL_DEFAULTS = {"connect_timeout": "10", "tcp_user_timeout": "30000"}
_IDLE_TRANSACTION_SECONDS = 60
_READ_ONLY, _IDLE_TOO_LONG = "25006", "25P03"
_URL_ADVICE = (
    "WOODLOT_DATABASE_URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME, "
    "with any @ in the password written as %40"
)


class Database:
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
            # With links followed, since the log lies beside the real file.
            self.sqlite_file = str(Path(url.database or "").resolve())
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            event.listen(self.engine, "connect", _configure_postgresql)
            event.listen(self.engine, "handle_error", _as_outage)
        self.reserve = Reserve(settings)

    def read(self) -> Session:
        """A transaction, used with `with`, that blocks nobody."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that commits on leaving. Keep it short: SQLite has one writer at a time."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
        if self.sqlite_file:
            checkpoint_if_due(self.sqlite_file)

    def write_on_full_disk(self, change: Callable[[Session], Result]) -> Result:
        """For a write that frees room or ends a job. It may draw on the reserve."""
        try:
            with self.write() as session:
                return change(session)
        except DBAPIError as error:
            if not is_disk_full(error):
                raise
            if self.sqlite_file:
                checkpoint(self.sqlite_file)  # Then the log's own room can be used again.
            self.reserve.give_up()
            with self.write() as session:
                return change(session)
        finally:
            self.reserve.refill()

    def check(self, *, writes: bool) -> None:
        """Raises unless it answers, and with `writes` unless it would take them."""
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
        """A write in which SQLite ignores foreign keys.

        It alters a table by copying and dropping it, which would delete the rows that refer to it.
        """
        with self._writer.connect() as connection:
            connection.detach()  # So that it never returns to the pool.
            if self.sqlite_file:
                connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            with Session(connection) as session, session.begin():
                yield session

    def close(self) -> None:
        self.engine.dispose()


def database_url(settings: Settings) -> URL:
    default = URL.create("sqlite", database=str(settings.folder() / "woodlot.db"))
    try:
        url = make_url(settings.database_url or default)
    except (ArgumentError, ValueError):  # Their words may quote the password.
        raise StartupError(_URL_ADVICE) from None
    if "@" in (url.host or ""):
        raise StartupError(_URL_ADVICE)
    if url.drivername in ("postgres", "postgresql", _POSTGRESQL):
        return url.set(drivername=_POSTGRESQL, query=_POSTGRESQL_DEFAULTS | dict(url.query))
    # In memory, every connection would have a database of its own.
    if url.drivername != "sqlite" or not url.database or url.database == ":memory:":
        raise StartupError(_URL_ADVICE)
    return url.set(database=str(Path(url.database).expanduser()))


def advisory_lock(session: Session, name: bytes) -> None:
    """Wait for other writes with this name of up to 7 bytes. On SQLite, all writes do anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(int.from_bytes(name))))


def find(
    session: Session, table: type[ResourceT], id: str, *, lock: bool = False
) -> ResourceT | None:
    query = select(table).where(table.id == id)
    return session.scalar(query.with_for_update() if lock else query)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` opens transactions, not the driver.
    connection.execute(f"PRAGMA busy_timeout = {SQLITE_BUSY_SECONDS * 1000}")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")  # A commit survives a power cut.
    # Some builds overwrite all that is deleted, for which a full disk has no room in the log.
    connection.execute("PRAGMA secure_delete = FAST")
    turn_off_automatic_checkpoints(connection)


def _configure_postgresql(connection: Any, _: object) -> None:
    # A process that is paused or cut off inside a transaction would keep its jobs locked for ever.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_SECONDS}s'")
    # Whatever the server's default: after waiting for a lock, we must see what its holder wrote.
    connection.execute("SET default_transaction_isolation = 'read committed'")
    connection.commit()


def _as_outage(context: ExceptionContext) -> None:
    """These end by themselves too, and a new connection may reach the new primary."""
    cause = context.original_exception
    if getattr(cause, "sqlstate", None) in (_READ_ONLY, _IDLE_TOO_LONG):
        context.is_disconnect = True
        raise OperationalError(None, None, cause)


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads and then writes fails at once if another has committed in between.
    # Taking the write lock first makes it wait its turn instead.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


class DatabaseClock(FunctionElement[float]):
    """Seconds since 1970 by the database, so that leases do not depend on the hosts' clocks."""

    type = Double()
    inherit_cache = True


@compiles(DatabaseClock)
def _postgresql_clock(*_: Any, **__: Any) -> str:
    return "EXTRACT(EPOCH FROM clock_timestamp())"


@compiles(DatabaseClock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "((julianday('now') - julianday('1970-01-01')) * 86400)"


# MERGED from woodlot_service.database.checkpoints:
# Moves SQLite's write-ahead log into the database file, while nothing can write.
#
# Its own checkpoints run beside writes. Before SQLite 3.51.3, which few systems have, a write that
# restarts the log just as a checkpoint begins can corrupt the file.


LOG_BYTES = 4 << 20
_WAIT_SECONDS = 0.2


def turn_off_automatic_checkpoints(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # A log that restarts is cut back to this, so a longer file means that a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")


def checkpoint_if_due(file: str) -> None:
    with suppress(FileNotFoundError):
        if Path(f"{file}-wal").stat().st_size > LOG_BYTES:
            checkpoint(file)


def checkpoint(file: str) -> None:
    """If the disk is full or another writer is busy, the next write tries again."""
    # The modes that take the write lock by themselves also wait for readers, such as a backup.
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as lock_holder,
        closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)) as copier,
    ):
        lock_holder.execute("BEGIN IMMEDIATE")
        if _fits(file, lock_holder):
            copier.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _fits(file: str, connection: sqlite3.Connection) -> bool:
    """A copy that fails half-way would take the last room, which a deletion needs for the log."""
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    n_bytes: int = connection.execute(query).fetchone()[0]
    disk = shutil.disk_usage(file)
    return n_bytes - Path(file).stat().st_size <= disk.total - disk.used


# MERGED from woodlot_service.database.space:
# Gives the pages of deleted rows back to the disk. SQLite would otherwise keep them for itself.


log = logging.getLogger(__name__)

_PAGES_PER_STEP = 256
"""A step moves pages through the log, so it must fit in the reserve of a full disk."""
_INCREMENTAL = 2
_MOST_REBUILT_BYTES = 1024 * MEGABYTE


def allow_reclaiming(database: Database, file: str) -> None:
    """Rebuild a file that cannot shrink yet, unless that would hold up the start for long."""
    with closing(database.engine.raw_connection()) as connection:
        cursor = connection.cursor()
        cursor.execute("PRAGMA auto_vacuum")
        if cursor.fetchone() == (_INCREMENTAL,):
            return
        if Path(file).stat().st_size > _MOST_REBUILT_BYTES:
            log.warning("The database file is too large to rebuild now, so it will not shrink")
            return
        try:
            cursor.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
            cursor.execute("VACUUM")
        except sqlite3.OperationalError as error:
            log.warning("The database file cannot be rebuilt, so it will not shrink: %s", error)
    checkpoint(file)


def require_room(database: Database, n_bytes: int) -> None:
    """Refuse what cannot fit before it fills the disk, which would fail other requests' writes."""
    if (file := database.sqlite_file) is None:
        return
    with database.read() as session:
        reusable = _free_pages(session) * session.execute(text("PRAGMA page_size")).scalar_one()
    if n_bytes > shutil.disk_usage(Path(file).parent).free + reusable:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def reclaim_space(database: Database) -> None:
    if (file := database.sqlite_file) is None:
        return
    with database.read() as session:
        can_shrink = session.scalar(text("PRAGMA auto_vacuum")) == _INCREMENTAL
        n_steps = _free_pages(session) // _PAGES_PER_STEP if can_shrink else 0
    for _ in range(n_steps):
        database.write_on_full_disk(_vacuum_step)
    if n_steps:
        checkpoint(file)


def _free_pages(session: Session) -> int:
    n_pages: int = session.execute(text("PRAGMA freelist_count")).scalar_one()
    return n_pages


def _vacuum_step(session: Session) -> None:
    # Python's driver stops this statement after its first page, whatever count it is given.
    connection = session.connection()
    for _ in range(_PAGES_PER_STEP):
        connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
