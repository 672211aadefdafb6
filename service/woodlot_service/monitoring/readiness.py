"""Whether the service can store things now."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from woodlot_service.errors import ServiceError
from woodlot_service.storage.database import Database
from woodlot_service.storage.disk import DISK_FULL, is_disk_full
from woodlot_service.storage.files import FileStorage

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5


class Readiness:
    def __init__(self, database: Database, storage: FileStorage) -> None:
        self._probes: dict[str, Callable[[], None]] = {
            "database": partial(database.check, writes=True),
            "storage": storage.check,
        }
        self._running: dict[str, asyncio.Task[ServiceError | None]] = {}

    async def require(self) -> None:
        """Requests share a probe that is under way, so that a hung store gathers no threads."""
        for name, probe in self._probes.items():
            task = self._running.get(name)
            if task is None or task.done():
                task = asyncio.create_task(asyncio.to_thread(_refusal_of, name, probe))
                self._running[name] = task
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
            if refusal := task.result() if task.done() else _unavailable(name, "does not answer"):
                raise refusal


def _refusal_of(name: str, probe: Callable[[], None]) -> ServiceError | None:
    try:
        probe()
    except (OSError, SQLAlchemyError) as error:
        log.warning("The %s is not ready: %s", name, error)
        if is_disk_full(error):
            return ServiceError(503, DISK_FULL.code, "the service's disk is full")
        return _unavailable(name, "fails, or refuses writes; the log says why")
    return None


def _unavailable(name: str, how: str) -> ServiceError:
    return ServiceError(503, f"{name}_unavailable", f"the {name} {how}")
