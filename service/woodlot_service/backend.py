"""The database, file storage and settings that the API, request processes and jobs all use."""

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
    """The core's `Limits`, filled in from the settings.

    Rows are unlimited unless `rows_setting` names a setting. The row limit is then `fraction` of
    that setting's value.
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
    """One process's connections to the stores.

    Create one per process, after the core has been imported. The constructor also limits the thread
    pools of the numerical libraries that are loaded by then.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.storage = FileStorage(settings)
        self.n_threads = settings.threads or available_threads()
        # BLAS and Arrow count the host's cores, and ignore a container's CPU quota.
        threadpool_limits(self.n_threads)
        pa.set_cpu_count(self.n_threads)

    def allow_memory(self, n_bytes: int) -> None:
        """Raise the current request's memory limit for data with its own limit, such as a model.

        This does nothing outside a request process.
        """

    def allow_cached(self, n_bytes: int) -> None:
        """Declare that this many bytes are being loaded, and will be cached between requests.

        A request process gets extra processor time for the load, and is not recycled for holding
        the memory. This does nothing in other processes.
        """
