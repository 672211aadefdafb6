"""The local disk: making writes last, telling when it is full, and leaving a way out of that."""

import errno
import os
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from woodlot_service.errors import ServiceError
from woodlot_service.settings import MEGABYTE, Settings

DISK_FULL = ServiceError(
    507,
    "storage_full",
    "the service's disk is full or refuses writes, so nothing was stored; make room, for "
    "instance by deleting datasets, and send the request again",
)

_RESERVE_BYTES = 2 * MEGABYTE
_FILLING = os.urandom(MEGABYTE)
"""Random, since a file system may compress zeros away."""
_FILE_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite says "full" for ENOSPC alone. A quota or a size limit is a failed write to it.
_SQLITE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRESQL_CODE = "53100"


def is_disk_full(error: BaseException) -> bool:
    match error:
        case OSError():
            return error.errno in _FILE_CODES
        case DBAPIError(orig=sqlite3.OperationalError() as cause):
            return cause.sqlite_errorcode in _SQLITE_CODES
        case DBAPIError():
            return getattr(error.orig, "sqlstate", None) == _POSTGRESQL_CODE
    return False


def check_room(folder: Path) -> None:
    """Only a real write sees quotas and read-only mounts too."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(_FILLING)
        file.flush()


def sync(*paths: Path) -> None:
    """Have files, or the names in folders, survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Reserve:
    """A file that holds room for the writes that free a full disk, since deleting a row is one."""

    def __init__(self, settings: Settings) -> None:
        self._file = settings.folder() / "woodlot.reserve"

    def give_up(self) -> None:
        self._file.unlink(missing_ok=True)

    def refill(self) -> None:
        """As far as it fits."""
        with suppress(OSError), self._file.open("ab") as file:
            file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))
