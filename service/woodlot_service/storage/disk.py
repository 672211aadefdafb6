"""The local disk: making writes last, telling when it is full, and leaving a way out of that."""

import errno
import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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


# MERGED from woodlot_service.locks:
# Locks between the processes of one host. They end with their holder, however it ends.


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError if the lock is taken."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def own_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder, locked until the block ends. Those that killed processes left are deleted."""
    with ExitStack() as stack:
        with locked(parent):  # Nobody sweeps between a folder's making and its locking.
            _sweep(parent, prefix)
            own = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            stack.enter_context(locked(own))
        stack.callback(shutil.rmtree, own, ignore_errors=True)
        yield own


def count_owners(parent: Path, prefix: str) -> int:
    """The living processes that have an `own_folder` here."""
    with locked(parent):
        _sweep(parent, prefix)
        return len(list(parent.glob(f"{prefix}*")))


def _sweep(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError), locked(folder, wait=False):
            shutil.rmtree(folder)


# MERGED from woodlot_service.spool:
# Temporary files, such as uploads in transit.
#
# They go on the data volume, since a container's /tmp may be small or held in memory. Each process
# locks a folder of its own, so the next to start can tell what a killed one left.


_PREFIX = "woodlot-in-transit-"
"""The parent may hold folders of the operator's too."""


@contextmanager
def spooling_in(parent: Path) -> Iterator[None]:
    with own_folder(parent, _PREFIX) as own:
        tempfile.tempdir = str(own)
        yield
