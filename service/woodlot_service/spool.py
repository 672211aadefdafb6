"""Temporary files, such as uploads in transit.

They go on the data volume, since a container's /tmp may be small or held in memory. Each process
locks a folder of its own, so the next to start can tell what a killed one left.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodlot_service.locks import own_folder

_PREFIX = "woodlot-in-transit-"
"""The parent may hold folders of the operator's too."""


@contextmanager
def spooling_in(parent: Path) -> Iterator[None]:
    with own_folder(parent, _PREFIX) as own:
        tempfile.tempdir = str(own)
        yield
