"""A full disk: telling it from other failures, and leaving a way out of it."""

import errno
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sqlalchemy.exc import DBAPIError

from woodlot_service.errors import ServiceError
from woodlot_service.settings import MEGABYTE, Settings

Result = TypeVar("Result")

DISK_FULL = ServiceError(
    507,
    "storage_full",
    "the service's disk is full or refuses writes, so nothing was stored; make room, for "
    "instance by deleting datasets, and send the request again",
)

_RESERVE_BYTES = 2 * MEGABYTE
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


class Reserve:
    """A file that holds room for the writes that free a full disk, since deleting a row is one."""

    def __init__(self, settings: Settings) -> None:
        self._file = settings.folder() / "woodlot.reserve"
        self._refill()

    def lend_to(self, write: Callable[[], Result]) -> Result:
        try:
            return write()
        except DBAPIError as error:
            if not is_disk_full(error):
                raise
            self._file.unlink(missing_ok=True)
            return write()
        finally:
            self._refill()

    def _refill(self) -> None:
        """As far as it fits. Random bytes, since a file system may compress zeros away."""
        with suppress(OSError), self._file.open("ab") as file:
            file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))
