"""A worker has no port to probe, so it shows that it is alive by touching a file."""

import contextlib
import socket
import time

from woodlot_service.settings import Settings

STALE_SECONDS = 30


class LivenessFile:
    """One file per host, in the data directory. `woodlot worker --check` reads its age."""

    def __init__(self, settings: Settings) -> None:
        self._file = settings.folder("workers") / socket.gethostname()
        self._next_touch = 0.0

    def touch(self) -> None:
        """Update the file's time, at most once a second."""
        if time.monotonic() >= self._next_touch:
            self._next_touch = time.monotonic() + 1
            # If the file cannot be written, the health check should fail.
            with contextlib.suppress(OSError):
                self._file.touch()

    def is_fresh(self) -> bool:
        return self._file.exists() and time.time() - self._file.stat().st_mtime < STALE_SECONDS
