"""What the API, its request processes and a job's process all work with."""

from dataclasses import fields
from functools import lru_cache

import pyarrow as pa
from threadpoolctl import threadpool_limits

from woodlot.base.limits import Limits
from woodlot.runtime.threads import available_threads
from woodlot_service.settings import Settings, variable_name
from woodlot_service.storage.database import Database
from woodlot_service.storage.files import FileStorage


@lru_cache(256)
def limits_of(settings: Settings, rows_setting: str | None = None, fraction: float = 1) -> Limits:
    """The core's limits as the operator set them.

    A table may have any number of rows. A prediction names its `rows_setting`, and may have
    `fraction` of that setting's rows.
    """
    names = [field.name for field in fields(Limits) if field.name in Settings.model_fields]
    values = {name: getattr(settings, name) for name in names}
    setting_names = {name: variable_name(name) for name in names}
    if rows_setting is not None:
        values["max_rows"] = max(1, round(getattr(settings, rows_setting) * min(1, fraction)))
        part = "this request's part of " if fraction < 1 else ""
        setting_names["max_rows"] = part + variable_name(rows_setting)
    return Limits(**values, setting_names=setting_names)


class Backend:
    """Make one per process, after the core is imported: it also sizes the libraries' threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.storage = FileStorage(settings)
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
