"""Migrates the schema at start-up. Any number of processes may do so at once."""

import logging
import sqlite3
import time
from contextlib import closing

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from woodlot_service.errors import StartupError
from woodlot_service.storage.database import SQLITE_BUSY_SECONDS, Database, advisory_lock
from woodlot_service.storage.vacuum import enable_incremental_vacuum

log = logging.getLogger(__name__)


def migrate(database: Database) -> None:
    if database.engine.dialect.name == "sqlite":
        _use_write_ahead_log(database)
    config = Config()
    config.set_main_option("script_location", "woodlot_migrations:")
    with database.write_schema() as session:
        advisory_lock(session, b"migrate")
        connection = config.attributes["connection"] = session.connection()
        version = MigrationContext.configure(connection).get_current_revision()
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        _check_known_version(version, known)
        if version not in (None, known[0]):
            log.info("Migrating the database from version %s to %s", version, known[0])
        command.upgrade(config, "head")
    if database.sqlite_file:
        enable_incremental_vacuum(database, database.sqlite_file)


def _check_known_version(version: str | None, known: list[str]) -> None:
    """`known` has the newest version first."""
    if version is not None and version not in known:
        raise StartupError(
            f"the database has the schema version {version}, and this release knows up to "
            f"{known[0]}. Upgrade Woodlot if a newer release set it up; if another program did, "
            "give Woodlot a database of its own"
        )


def _use_write_ahead_log(database: Database) -> None:
    """Switch to WAL mode, in which readers do not block the writer. The file keeps the mode."""
    deadline = time.monotonic() + SQLITE_BUSY_SECONDS
    with closing(database.engine.raw_connection()) as connection:
        while True:
            try:
                connection.cursor().execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                # When two processes switch at once, one fails and ignores the busy timeout.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
