"""What an API process keeps between requests."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, Request

from woodlot_service.backend import Backend
from woodlot_service.disk import Reserve
from woodlot_service.jobs.watcher import JobWatcher
from woodlot_service.monitoring.figures import Figures
from woodlot_service.predictions.batching import Batcher
from woodlot_service.registry.cache import ModelCache
from woodlot_service.settings import MEGABYTE, Settings

Result = TypeVar("Result")


class Service(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.watcher = JobWatcher(self.database)
        self.models = ModelCache(self.database, settings.model_cache_mb * MEGABYTE)
        self.figures = Figures(self.database, self.models)
        self.batcher = Batcher()
        self.reserve = Reserve(settings)
        self.warm = False
        """Whether the prediction kernels are loaded."""
        self._table_slots = anyio.CapacityLimiter(max(4, self.n_threads))

    async def run_heavy(self, work: Callable[[], Result]) -> Result:
        """Work on whole tables, a few at a time, on threads that quick requests do not need."""
        return await anyio.to_thread.run_sync(work, limiter=self._table_slots)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
