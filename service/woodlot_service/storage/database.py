"""Connections and transactions, on SQLite or PostgreSQL.

A transaction opens and closes within one call on one thread, and never waits for a second
connection. So a pool of any size serves any number of requests without deadlock.

SQLite's upkeep is in `checkpoints.py` and `vacuum.py`.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    update,
)
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from woodlot_service.errors import NotFoundError, StartupError
from woodlot_service.settings import Settings
from woodlot_service.storage.checkpoints import (
    checkpoint,
    checkpoint_if_due,
    disable_automatic_checkpoints,
)
from woodlot_service.storage.disk import Reserve, check_room, is_disk_full
from woodlot_service.storage.tables import JobRecord, Resource

ResourceT = TypeVar("ResourceT", bound=Resource)
Result = TypeVar("Result")

SQLITE_BUSY_SECONDS = 60

_POSTGRESQL = "postgresql+psycopg"
_POSTGRESQL_DEFAULTS = {"connect_timeout": "10", "tcp_user_timeout": "30000"}
_IDLE_TRANSACTION_SECONDS = 60
_READ_ONLY, _IDLE_TOO_LONG = "25006", "25P03"
_BAD_URL_MESSAGE = (
    "WOODLOT_DATABASE_URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME, "
    "with any @ in the password written as %40"
)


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
                checkpoint(self.sqlite_file)  # This lets SQLite reuse the log's space.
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


def find_or_404(
    session: Session, table: type[ResourceT], id: str, *, lock: bool = False
) -> ResourceT:
    record = find(session, table, id, lock=lock)
    if record is None:
        raise NotFoundError(table.__name__.removesuffix("Record").lower(), id)
    return record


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
    disable_automatic_checkpoints(connection)


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads and then writes fails at once if another has committed in between.
    # Taking the write lock at the start makes it wait instead.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
