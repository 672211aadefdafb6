"""Which hosts are this machine itself."""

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


# MERGED from woodlot_service.whole_files:
# Writes a file so that it is there in full or not at all.


@contextmanager
def atomic_write(target: Path, *, replace: bool = False) -> Iterator[Path]:
    """A path to write, in a scratch folder. At the end it becomes `target`."""
    with tempfile.TemporaryDirectory(prefix=".woodlot-", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        yield draft
        with draft.open("r+b") as file:  # Windows flushes only a handle that may write.
            os.fsync(file.fileno())
        if not replace:
            # A rename alone would replace a file, and backup drives often have no hard links.
            target.touch(exist_ok=False)
        draft.replace(target)
