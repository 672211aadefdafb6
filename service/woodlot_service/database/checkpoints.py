"""Moves SQLite's write-ahead log into the database file, while nothing can write.

Its own checkpoints run beside writes. Before SQLite 3.51.3, which few systems have, a write that
restarts the log just as a checkpoint begins can corrupt the file.
"""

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
        copier.execute("PRAGMA wal_checkpoint(PASSIVE)")
