"""What an API process keeps between requests, and where it runs their work."""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
import pyarrow as pa
from fastapi import Depends, Request

from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.load import Load, Size
from woodlot_service.http.processes import NotQuickError, RequestProcesses
from woodlot_service.http.replies import Reply
from woodlot_service.settings import Settings

Result = TypeVar("Result")

_QUICK_CPU_SECONDS = 3
_SMALL_THREADS = 4


class Service(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.warm = False
        """Whether the prediction kernels are loaded."""
        self.load = Load(settings)
        self.processes = RequestProcesses(settings)
        self._small_slots = anyio.CapacityLimiter(_SMALL_THREADS)
        self._medium_slots = asyncio.Semaphore(settings.request_processes)
        self._large_slots = asyncio.Semaphore(settings.request_processes)

    def check_warm(self) -> None:
        if not self.warm:
            message = "the prediction kernels are not loaded yet; if that lasts, the log says why"
            raise ServiceError(503, "not_ready", message)

    async def run(self, size: Size, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(backend, *arguments)`, in the place for its size. It must store nothing.

        A small file can hold a large table. So medium work that turns out not to be quick is
        stopped, and starts again as large work.
        """
        self.load.admit(size)
        check = self.load.check_client
        if size is Size.SMALL:
            return await anyio.to_thread.run_sync(work, self, *arguments, limiter=self._small_slots)
        if size is Size.MEDIUM:
            with contextlib.suppress(NotQuickError):
                async with self._medium_slots:
                    await check()
                    # It runs on if its client leaves, since a new process would take longer.
                    return await self.processes.run(work, arguments, cpu_seconds=_QUICK_CPU_SECONDS)
            self.load.admit(Size.LARGE)
        async with self._large_slots:
            await check()
            return await self.processes.run(work, arguments, check=check)

    async def make_reply(self, size: Size, work: Callable[..., Reply], *arguments: Any) -> Reply:
        """Like `run`. A long reply waits on disk, so that a slow client holds no process."""
        if size is Size.SMALL:
            return await self.run(size, _joined, work, arguments)
        with tempfile.NamedTemporaryFile(prefix="reply-") as file:
            reply = await self.run(size, _spooled, Path(file.name), work, arguments)
            # The open file outlives its name.
            return replace(reply, body=reply.body or pa.OSFile(file.name))


def _joined(backend: Backend, work: Callable[..., Reply], arguments: tuple[Any, ...]) -> Reply:
    return work(backend, *arguments).joined()


def _spooled(
    backend: Backend, path: Path, work: Callable[..., Reply], arguments: tuple[Any, ...]
) -> Reply:
    return work(backend, *arguments).spooled(path)


def app_state(name: str) -> Any:
    """A FastAPI dependency that gives the object that `create_app` stored under this name."""

    async def get(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(get)


CurrentService = Annotated[Service, app_state("service")]
