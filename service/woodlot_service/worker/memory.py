"""The default memory limit of a job: an equal part of what the machine or container allows."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from woodlot_service.settings import MEGABYTE, USABLE_MEMORY, Settings
from woodlot_service.storage.disk import count_owners, own_folder

_API_BYTES, _MAX_API_FRACTION = 1536 * MEGABYTE, 0.4
_PREFIX = "worker-"


class MemoryLimit(NamedTuple):
    n_bytes: int
    source: str
    """Identifies the limit. All the processes on a machine that share it get the same value."""


def memory_limit(root: Path = Path("/")) -> MemoryLimit:
    """The smallest of the machine's memory, `ulimit -m`, and this process's cgroup limits."""
    limits = [MemoryLimit(psutil.virtual_memory().total, "machine"), *_cgroup_limits(root)]
    if (n_bytes := resource.getrlimit(resource.RLIMIT_RSS)[0]) != resource.RLIM_INFINITY:
        limits.append(MemoryLimit(n_bytes, "ulimit"))
    return min(limits)


def _cgroup_limits(root: Path) -> Iterator[MemoryLimit]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):  # Version 1 of cgroups.
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A parent group's limit applies too, and a container may see its own group as the root.
        own_group = Path(path.lstrip("/"))
        for group in (own_group, *own_group.parents):
            file = mount / group / name
            with suppress(OSError, ValueError):  # No limit is written as "max".
                yield MemoryLimit(int(file.read_text()), f"cgroup-{file.stat().st_ino}")


def divide_memory(settings: Settings, n_workers: int) -> Settings:
    """Set `job_memory_mb` for the workers of `woodlot serve`, leaving some for the API."""
    if n_workers == 0 or "job_memory_mb" in settings.model_fields_set:
        return settings
    n_bytes = memory_limit().n_bytes
    for_jobs = USABLE_MEMORY * n_bytes - min(_API_BYTES, _MAX_API_FRACTION * n_bytes)
    return settings.model_copy(update={"job_memory_mb": int(for_jobs / n_workers / MEGABYTE)})


class SharedMemoryLimit:
    """Divides memory between workers that were started separately.

    Each worker holds a locked folder in the data directory, which lets the others count it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._limit = settings, memory_limit()
        self._folder = settings.folder(Path("workers", f"memory-of-{self._limit.source}"))

    @contextmanager
    def registered(self) -> Iterator[None]:
        with own_folder(self._folder, _PREFIX):
            yield

    def current_settings(self) -> Settings:
        """The settings with `job_memory_mb` divided by the number of workers that run now."""
        if "job_memory_mb" in self._settings.model_fields_set:
            return self._settings
        n_bytes = USABLE_MEMORY * self._limit.n_bytes / max(1, count_owners(self._folder, _PREFIX))
        return self._settings.model_copy(update={"job_memory_mb": int(n_bytes / MEGABYTE)})
