"""The local disk: durable writes, detecting that it is full, locks, and temporary folders.

Locks are `flock`s on folders. They work between the processes of one host, and are released however
their holder ends.
"""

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
    "the service's disk is full or refuses writes, so nothing was stored; free space, for "
    "instance by deleting datasets, and send the request again",
)

_RESERVE_BYTES = 2 * MEGABYTE
_PROBE_BYTES = os.urandom(MEGABYTE)
"""The bytes are random because a file system may compress zeros to nothing."""
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports SQLITE_FULL only for ENOSPC. A quota or a file size limit gives an I/O error.
_SQLITE_DISK_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRESQL_DISK_FULL = "53100"
_SPOOL_PREFIX = "woodlot-in-transit-"
"""Marks the service's temporary folders, because their parent may hold other folders too."""


def is_disk_full(error: BaseException) -> bool:
    match error:
        case OSError():
            return error.errno in _DISK_FULL_ERRNOS
        case DBAPIError(orig=sqlite3.OperationalError() as cause):
            return cause.sqlite_errorcode in _SQLITE_DISK_FULL
        case DBAPIError():
            return getattr(error.orig, "sqlstate", None) == _POSTGRESQL_DISK_FULL
    return False


def check_room(folder: Path) -> None:
    """Raise OSError unless a write succeeds. Free space would miss quotas and read-only mounts."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(_PROBE_BYTES)
        file.flush()


def sync(*paths: Path) -> None:
    """Flush files, or the entries of folders, so that they survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Reserve:
    """A file that reserves disk space, because even deleting a row needs a write."""

    def __init__(self, settings: Settings) -> None:
        self._file = settings.folder() / "woodlot.reserve"

    def release(self) -> None:
        self._file.unlink(missing_ok=True)

    def refill(self) -> None:
        """Grow the file back to its full size, or as far as there is space."""
        with suppress(OSError), self._file.open("ab") as file:
            file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on a folder. Without `wait`, raise BlockingIOError if the lock is taken."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def own_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder that is locked until the block ends, and then deleted.

    Folders with the same prefix that killed processes left behind are deleted first.
    """
    with ExitStack() as stack:
        # Otherwise another process could delete the folder before it is locked.
        with locked(parent):
            _delete_unlocked(parent, prefix)
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            stack.enter_context(locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def count_owners(parent: Path, prefix: str) -> int:
    """The number of running processes that have an `own_folder` with this prefix."""
    with locked(parent):
        _delete_unlocked(parent, prefix)
        return len(list(parent.glob(f"{prefix}*")))


@contextmanager
def spooling_in(parent: Path) -> Iterator[None]:
    """Put this process's temporary files, such as incoming uploads, in a folder under `parent`.

    The service uses the data volume for them, because a container's /tmp may be small or in memory.
    """
    with own_folder(parent, _SPOOL_PREFIX) as folder:
        tempfile.tempdir = str(folder)
        yield


def _delete_unlocked(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError), locked(folder, wait=False):
            shutil.rmtree(folder)
