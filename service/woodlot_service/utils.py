"""Functions that both the client and the server need. They use only the standard library."""

import ipaddress
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@contextmanager
def atomic_write(target: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `target` on success, so no partial file is left."""
    with tempfile.TemporaryDirectory(prefix=".woodlot-", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        yield draft
        with draft.open("r+b") as file:  # Windows flushes only a handle that may write.
            os.fsync(file.fileno())
        if not replace:
            # Raises if the file exists. `os.link` would too, but backup drives often lack it.
            target.touch(exist_ok=False)
        draft.replace(target)
