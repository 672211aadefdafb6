"""The `Service` that routes depend on, which runs their work off the event loop."""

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
from woodlot_service.http.processes import CpuLimitError, RequestProcesses
from woodlot_service.http.replies import Reply
from woodlot_service.settings import Settings

Result = TypeVar("Result")

_MEDIUM_CPU_SECONDS = 3
_SMALL_THREADS = 4


class Service(Backend):
    """A `Backend` for the API process, with a thread pool and a pool of request processes."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.warm = False
        """Whether the prediction kernels are loaded."""
        self.load = Load(settings)
        self.processes = RequestProcesses(settings)
        self._small_threads = anyio.CapacityLimiter(_SMALL_THREADS)
        self._medium_processes = asyncio.Semaphore(settings.request_processes)
        self._large_processes = asyncio.Semaphore(settings.request_processes)

    def check_warm(self) -> None:
        """Raise a 503 error until the prediction kernels are loaded."""
        if not self.warm:
            message = "the prediction kernels are not loaded yet; if that lasts, the log says why"
            raise ServiceError(503, "not_ready", message)

    async def run(self, size: Size, work: Callable[..., Result], *arguments: Any) -> Result:
        """Return `work(backend, *arguments)`, run on a thread or in a request process by size.

        The work must not write to the stores, because it can be killed at any time. A small file
        can hold a large table, so medium work that uses too much processor time is restarted as
        large.
        """
        self.load.admit(size)
        check = self.load.check_client
        if size is Size.SMALL:
            return await anyio.to_thread.run_sync(
                work, self, *arguments, limiter=self._small_threads
            )
        if size is Size.MEDIUM:
            with contextlib.suppress(CpuLimitError):
                async with self._medium_processes:
                    await check()
                    # Medium work is not killed when its client disconnects, because replacing the
                    # process takes longer than finishing.
                    return await self.processes.run(
                        work, arguments, cpu_seconds=_MEDIUM_CPU_SECONDS
                    )
            self.load.admit(Size.LARGE)
        async with self._large_processes:
            await check()
            return await self.processes.run(work, arguments, check=check)

    async def make_reply(self, size: Size, work: Callable[..., Reply], *arguments: Any) -> Reply:
        """Like `run`, for work that returns a `Reply`.

        A long body is spooled to disk, so that a slow client does not occupy a process.
        """
        if size is Size.SMALL:
            return await self.run(size, _joined, work, arguments)
        with tempfile.NamedTemporaryFile(prefix="reply-") as file:
            reply = await self.run(size, _spooled, Path(file.name), work, arguments)
            # The open file stays readable after its name is deleted.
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
