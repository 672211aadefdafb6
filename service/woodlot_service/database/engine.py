"""Connections and transactions.

A transaction opens and closes inside one call on one thread, and never waits for another, so a
pool of any size serves any number of requests.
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

from woodlot_service.database.checkpoints import (
    checkpoint,
    checkpoint_if_due,
    turn_off_automatic_checkpoints,
)
from woodlot_service.database.tables import JobRecord, Resource
from woodlot_service.disk import Reserve, check_room, is_disk_full
from woodlot_service.errors import StartupError
from woodlot_service.settings import Settings

Found = TypeVar("Found", bound=Resource)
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


def take_turns(session: Session, name: bytes) -> None:
    """Wait for other writes with this name of up to 7 bytes. On SQLite, all writes do anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(int.from_bytes(name))))


def find(session: Session, table: type[Found], id: str, *, lock: bool = False) -> Found | None:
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
