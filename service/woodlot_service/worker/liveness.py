"""A worker has no port, so it shows that it is alive by touching a file named after its host."""

import contextlib
import socket
import time

from woodlot_service.settings import Settings

STALE_SECONDS = 30


class LivenessFile:
    def __init__(self, settings: Settings) -> None:
        self._file = settings.folder("workers") / socket.gethostname()
        self._next_time = 0.0

    def beat(self) -> None:
        if time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + 1
            with contextlib.suppress(OSError):  # The check then fails, which is the right signal.
                self._file.touch()

    def is_fresh(self) -> bool:
        return self._file.exists() and time.time() - self._file.stat().st_mtime < STALE_SECONDS
