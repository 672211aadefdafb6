"""Checkpoints SQLite's write-ahead log by hand, because SQLite's own checkpoints are not safe."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

MAX_LOG_BYTES = 4 << 20
_CHECKPOINT_WAIT_SECONDS = 0.2


def disable_automatic_checkpoints(connection: sqlite3.Connection) -> None:
    """Leave checkpoints to `checkpoint`, which holds the write lock.

    SQLite's own checkpoints run concurrently with writes. Before version 3.51.3, which few systems
    have, a write that restarts the log just as a checkpoint begins can corrupt the file.
    """
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # A restarted log is truncated to this size, so a longer file means that a checkpoint is due.
    connection.execute(f"PRAGMA journal_size_limit = {MAX_LOG_BYTES}")


def checkpoint_if_due(file: str) -> None:
    with suppress(FileNotFoundError):
        if Path(f"{file}-wal").stat().st_size > MAX_LOG_BYTES:
            checkpoint(file)


def checkpoint(file: str) -> None:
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
