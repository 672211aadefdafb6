"""Moves SQLite's write-ahead log into the database file, while nothing can write.

Its own checkpoints run beside writes. Before SQLite 3.51.3, which few systems have, a write that
restarts the log just as a checkpoint begins can corrupt the file.
"""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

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
