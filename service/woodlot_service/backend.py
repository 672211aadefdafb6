"""What the API, its request processes and a job's process all work with."""

import pyarrow as pa
from threadpoolctl import threadpool_limits

from woodlot.threads import available_threads
from woodlot.training import TrainingLimits
from woodlot_service.database.engine import Database
from woodlot_service.settings import Settings
from woodlot_service.storage import Storage


def training_limits(settings: Settings) -> TrainingLimits:
    return TrainingLimits(settings.max_classes, settings.max_trees, settings.max_candidates)


class Backend:
    """Make one per process, after the core is imported: it also sizes the libraries' threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.storage = Storage(settings)
        self.n_threads = settings.threads or available_threads()
        # BLAS and Arrow count the host's cores, whatever the container's quota.
        threadpool_limits(self.n_threads)
        pa.set_cpu_count(self.n_threads)

    def allow_memory(self, n_bytes: int) -> None:
        """Raise a request's memory limit for something that has its own, such as a model.

        Only a request process has such a limit.
        """

    def allow_cached(self, n_bytes: int) -> None:
        """Give a request process the time to load this much, and let it keep that while idle."""
