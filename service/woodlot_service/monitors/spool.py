"""Hands a large request's segments from its request process to the API, through a file.

A request process stores nothing, and its memory could not hold the segments of a large table. No
failure here reaches the caller, whose prediction must go on.
"""

import logging
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from woodlot_service.monitors.recording import ScoredChunk, rows_by_monitor, to_segments
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import SegmentRecord

log = logging.getLogger(__name__)


@contextmanager
def spool_path() -> Iterator[Path | None]:
    """An empty temporary file, or None if none can be made."""
    with ExitStack() as stack:
        path = None
        with suppress(OSError):
            path = Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="log-")).name)
        yield path


class Spool:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.n_bytes = 0
        """The length of the part of the file that is complete."""
        self.rows = Counter[str]()
        """The number of rows by monitor, including any that could not be written."""

    def add(self, database: Database, chunk: ScoredChunk) -> None:
        self.rows += rows_by_monitor([chunk])
        if self._path is None:
            return
        try:
            with self._path.open("r+b") as file:
                file.seek(self.n_bytes)
                pickle.dump(to_segments(database, [chunk]), file)
                end = file.tell()
        except Exception as error:
            log.warning("Cannot log some predictions: %s", type(error).__name__)
        else:
            self.n_bytes = end

    def read(self) -> Iterator[list[SegmentRecord]]:
        """Each chunk's segments. The file is opened now, and stays readable once it is deleted."""
        with suppress(OSError):
            if self._path is not None:
                return _unpickle(self._path.open("rb"), self.n_bytes)
        return iter(())


def _unpickle(file: IO[bytes], n_bytes: int) -> Iterator[list[SegmentRecord]]:
    with file:
        while file.tell() < n_bytes:
            yield pickle.load(file)
