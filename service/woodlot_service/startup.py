"""Starts the API or a worker.

Heavy modules are imported inside the functions, so that `woodlot worker --check` stays fast.
"""

import gc
import signal
import sys
import tempfile
from contextlib import closing

from pydantic import ValidationError

from woodlot_service.errors import StartupError
from woodlot_service.logs import configure_logging
from woodlot_service.settings import Settings, variable_name
from woodlot_service.utils import is_loopback
from woodlot_service.worker.liveness import STALE_SECONDS, LivenessFile


def read_settings() -> Settings:
    try:
        settings = Settings()
        settings.folder()
    except ValidationError as error:
        messages = (
            f"{variable_name(str(item['loc'][0]))}: {item['msg'].removeprefix('Value error, ')}"
            for item in error.errors()
        )
        raise StartupError("; ".join(messages)) from error
    except OSError as error:
        raise StartupError(f"set WOODLOT_DATA_DIR to a writable folder ({error})") from error
    return settings


def serve(settings: Settings, *, host: str, port: int, workers: int) -> None:
    """Run the API, and this many workers beside it, until a signal stops them."""
    if not (settings.api_keys or settings.allow_anonymous or is_loopback(host)):
        raise StartupError(
            f"listening on {host!r} lets anyone who can reach it read and delete everything. Set "
            "WOODLOT_API_KEYS; or to accept that, set WOODLOT_ALLOW_ANONYMOUS=true, and list the "
            "names that clients use in WOODLOT_ALLOWED_HOSTS"
        )
    # Imports leave no garbage, and the collector slows them by a fifth. The API's warm-up turns it
    # on again.
    gc.disable()
    from woodlot_service.worker.memory import divide_memory
    from woodlot_service.worker.supervisor import running_workers

    _prepare_stores(settings)
    settings = divide_memory(settings, workers)
    # uvicorn re-raises SIGTERM after it stops. Exiting by exception lets the workers be stopped
    # too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with running_workers(_divide_threads(settings, workers), workers):
        # Imported late, so that the workers start up in parallel with the import.
        from woodlot_service.app.server import run_api

        run_api(settings, host=host, port=port)


def work(settings: Settings) -> None:
    """Run one worker until a signal stops it."""
    from woodlot_service.worker.supervisor import run_worker

    _prepare_stores(settings)
    run_worker(settings)


def check_worker(settings: Settings) -> None:
    """Raise unless a worker on this host has touched its liveness file recently."""
    if not LivenessFile(settings).is_fresh():
        raise StartupError(f"no worker on this host was active in the last {STALE_SECONDS} seconds")


def _prepare_stores(settings: Settings) -> None:
    """Set up logging, check the storage and the scratch folders, and migrate the database."""
    from sqlalchemy.exc import SQLAlchemyError

    from woodlot_service.storage.database import Database
    from woodlot_service.storage.files import FileStorage
    from woodlot_service.storage.migrate import migrate

    configure_logging(settings)
    FileStorage(settings).prepare()  # A bad setting fails here, and not again in every worker.
    try:
        for folder in settings.scratch_folders():
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StartupError(f"set WOODLOT_SCRATCH_DIRS to writable folders ({error})") from error
    try:
        with closing(Database(settings)) as database:
            migrate(database)
            database.reserve.refill()
    except (SQLAlchemyError, ImportError) as error:
        raise StartupError(
            f"the database cannot be used; check WOODLOT_DATABASE_URL and WOODLOT_DATA_DIR: {error}"
        ) from error


def _divide_threads(settings: Settings, workers: int) -> Settings:
    """Divide the cores between the workers, unless the number of threads is set."""
    if workers <= 1 or settings.threads is not None:
        return settings
    from woodlot.runtime.threads import available_threads

    return settings.model_copy(update={"threads": max(1, available_threads() // workers)})
