"""The free pages of a SQLite file: counts them as room, and returns them to the disk."""

import errno
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.orm import Session

from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.checkpoints import checkpoint
from woodlot_service.storage.database import Database

log = logging.getLogger(__name__)

_PAGES_PER_VACUUM_STEP = 256
"""Each incremental vacuum writes its pages to the log, so it must fit in the disk reserve."""
_INCREMENTAL_VACUUM = 2
_MAX_VACUUM_BYTES = 1024 * MEGABYTE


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
    checkpoint(file)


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
        checkpoint(file)


def _free_pages(session: Session) -> int:
    n_pages: int = session.execute(text("PRAGMA freelist_count")).scalar_one()
    return n_pages


def _vacuum_step(session: Session) -> None:
    # Python's driver stops this statement after one page, whatever count it is given.
    connection = session.connection()
    for _ in range(_PAGES_PER_VACUUM_STEP):
        connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
