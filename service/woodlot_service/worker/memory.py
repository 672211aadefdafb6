"""A job's memory by default: a share of what this machine, or its container, may use."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from woodlot_service.settings import MEGABYTE, USABLE_MEMORY, Settings
from woodlot_service.storage.disk import count_owners, own_folder

_API_BYTES, _MOST_API_SHARE = 1536 * MEGABYTE, 0.4
_PREFIX = "worker-"


class MemoryLimit(NamedTuple):
    n_bytes: int
    holder: str
    """The same for all processes on a machine that share this limit."""


def memory_limit(root: Path = Path("/")) -> MemoryLimit:
    """The least of the machine's memory, `ulimit -m`, and the limits of this process's cgroups."""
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
        # A parent's limit binds too, and a container may see its own group as the root.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            file = mount / group / name
            with suppress(OSError, ValueError):  # No limit is written as "max".
                yield MemoryLimit(int(file.read_text()), f"cgroup-{file.stat().st_ino}")


def beside_api(settings: Settings, n_workers: int) -> Settings:
    """For an API and the workers that it starts. Its requests need room too."""
    if n_workers == 0 or "job_memory_mb" in settings.model_fields_set:
        return settings
    n_bytes = memory_limit().n_bytes
    for_jobs = USABLE_MEMORY * n_bytes - min(_API_BYTES, _MOST_API_SHARE * n_bytes)
    return settings.model_copy(update={"job_memory_mb": int(for_jobs / n_workers / MEGABYTE)})


class MemoryShare:
    """For workers that were started one by one. They find each other in the data directory."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._limit = settings, memory_limit()
        self._folder = settings.folder(Path("workers", f"memory-of-{self._limit.holder}"))

    @contextmanager
    def taken(self) -> Iterator[None]:
        with own_folder(self._folder, _PREFIX):
            yield

    def settings_now(self) -> Settings:
        if "job_memory_mb" in self._settings.model_fields_set:
            return self._settings
        n_bytes = USABLE_MEMORY * self._limit.n_bytes / max(1, count_owners(self._folder, _PREFIX))
        return self._settings.model_copy(update={"job_memory_mb": int(n_bytes / MEGABYTE)})
