"""Admission control: sorts requests by size, and answers HTTP 429 when a size is at its limit.

Each size has its own slots, so a small request never waits behind a large one.
"""

import enum
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from woodlot_service.errors import ServiceError
from woodlot_service.settings import MEGABYTE, Settings

STALL_SECONDS = 60
"""A client that sends or reads nothing for this long is disconnected, which frees its slot."""

_MAX_IN_PROGRESS = 256
_RETRY_SECONDS = 2


class Size(enum.IntEnum):
    """How much work a request is, which decides where it runs."""

    SMALL = enum.auto()
    """A few hundredths of a second. It runs on one of the API's threads."""
    MEDIUM = enum.auto()
    """About a second at most. It runs in a request process."""
    LARGE = enum.auto()
    """Anything longer. It also runs in a request process, but queues apart from medium work."""

    @classmethod
    def of(cls, amount: float, *, small: float, medium: float) -> "Size":
        """The size of an amount, given the largest amounts that are still small and medium."""
        return cls.SMALL if amount <= small else cls.MEDIUM if amount <= medium else cls.LARGE

    @classmethod
    def of_bytes(cls, n_bytes: int) -> "Size":
        """The size of parsing this much text."""
        return cls.of(n_bytes, small=MEGABYTE / 4, medium=4 * MEGABYTE)

    @classmethod
    def of_cells(cls, n_cells: float) -> "Size":
        """The size of turning this many values into Python objects."""
        return cls.of(n_cells, small=50_000, medium=1_000_000)


@dataclass
class _RequestState:
    scope: Scope
    receive: Receive
    size: Size | None = None
    is_replying: bool = False


_current_request: ContextVar[_RequestState] = ContextVar("current_request")


class Load:
    """Counts the requests in progress. Its methods apply to the current task's request."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_progress = Counter[Size]()

    def admit(self, size: Size) -> None:
        """Take a slot of this size, or raise a 429 error if none is free.

        A request holds only its largest slot, and keeps it until the response has been sent.
        """
        request = _current_request.get()
        if request.size is not None and request.size >= size:
            return
        n_slots = self._settings.max_large_requests if size is Size.LARGE else _MAX_IN_PROGRESS
        if self._in_progress[size] >= n_slots and not request.is_replying:
            raise self._too_busy(size)
        self.release()
        request.size = size
        self._in_progress[size] += 1

    def release(self) -> None:
        request = _current_request.get()
        if request.size is not None:
            self._in_progress[request.size] -= 1
            request.size = None

    async def check_client(self) -> None:
        """Raise if the client has disconnected. Call it only after the body has been received."""
        request = _current_request.get()
        if await Request(request.scope, request.receive).is_disconnected():
            raise ClientDisconnect

    def _too_busy(self, size: Size) -> ServiceError:
        limit = f"the limit of {_MAX_IN_PROGRESS} requests of this size"
        if size is Size.LARGE:
            limit = self._settings.describe_limit("max_large_requests", "large requests")
        message = f"the service is busy, at {limit}; nothing was done, so send this again later"
        return ServiceError(429, "too_busy", message, headers={"Retry-After": str(_RETRY_SECONDS)})


class LoadTracker:
    """Middleware that frees a request's slot however the request ends."""

    def __init__(self, app: ASGIApp, load: Load) -> None:
        self._app = app
        self._load = load

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Each request runs in its own task, so the variable needs no reset.
        _current_request.set(request := _RequestState(scope, receive))

        async def send_reply(message: Message) -> None:
            request.is_replying = True  # The status has been sent, so it is too late for a 429.
            await send(message)

        try:
            await self._app(scope, receive, send_reply)
        finally:
            self._load.release()
