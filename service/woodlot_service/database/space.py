"""Gives the pages of deleted rows back to the disk. SQLite would otherwise keep them for itself."""

import errno
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.orm import Session

from woodlot_service.database.checkpoints import checkpoint
from woodlot_service.database.engine import Database
from woodlot_service.settings import MEGABYTE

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
