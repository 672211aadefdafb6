"""Locks between the processes of one host. They end with their holder, however it ends."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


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
