"""What the API and a job's process both work with."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from threadpoolctl import threadpool_limits

from woodlot.threads import available_threads
from woodlot.training import TrainingLimits
from woodlot_service.database.engine import Database
from woodlot_service.readers import Readers
from woodlot_service.settings import Settings
from woodlot_service.storage import Storage

Result = TypeVar("Result")

_SMALL_TABLE_CELLS = 500_000


def training_limits(settings: Settings) -> TrainingLimits:
    return TrainingLimits(settings.max_classes, settings.max_trees, settings.max_candidates)


class Backend:
    """Make one per process, after the core is imported: it also sizes the libraries' threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.storage = Storage(settings)
        self.readers = Readers(settings)
        self.n_threads = settings.threads or available_threads()
        # BLAS and Arrow count the host's cores, whatever the container's quota.
        threadpool_limits(self.n_threads)
        pa.set_cpu_count(self.n_threads)

    def work_on_table(self, n_cells: int, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(backend, *arguments)`: here for a small table, and in a reader for a large one."""
        if n_cells <= _SMALL_TABLE_CELLS:
            return work(self, *arguments)
        memory_mb = self.settings.job_memory_mb
        in_reader: Callable[..., Result] = partial(_with_backend, self.settings, work)
        return self.readers.run(in_reader, *arguments, memory_mb=memory_mb)


def _with_backend(settings: Settings, work: Callable[..., Result], *arguments: Any) -> Result:
    backend = Backend(settings)
    with closing(backend.database):
        return work(backend, *arguments)
