"""Temporary files, such as uploads in transit.

They go on the data volume, since a container's /tmp may be small or held in memory. Each process
locks a folder of its own, so the next to start can tell what a killed one left.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from woodlot_service.locks import locked

_PREFIX = "woodlot-in-transit-"
"""The parent may hold folders of the operator's too."""


@contextmanager
def spooling_in(parent: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with locked(parent):  # Nobody sweeps between a folder's making and its locking.
            for folder in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError), locked(folder, wait=False):
                    shutil.rmtree(folder)
            own = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
            stack.enter_context(locked(Path(own)))
        stack.callback(shutil.rmtree, own, ignore_errors=True)
        tempfile.tempdir = own
        yield
