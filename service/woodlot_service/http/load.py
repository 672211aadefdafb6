"""Sorts requests by size, and refuses those past the load that the service takes on.

Each size has its own places, so a small request never waits behind a large one.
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
"""A client that sends or reads nothing for this long loses its place."""

_MOST_IN_PROGRESS = 256
_RETRY_SECONDS = 2


class Size(enum.IntEnum):
    SMALL = enum.auto()
    """A few hundredths of a second, on one of the API's threads."""
    MEDIUM = enum.auto()
    """About a second at most, in a request process."""
    LARGE = enum.auto()
    """In a request process too, but apart from medium ones."""

    @classmethod
    def of(cls, amount: float, *, small: float, medium: float) -> "Size":
        return cls.SMALL if amount <= small else cls.MEDIUM if amount <= medium else cls.LARGE

    @classmethod
    def of_bytes(cls, n_bytes: int) -> "Size":
        """For text that has to be parsed."""
        return cls.of(n_bytes, small=MEGABYTE / 4, medium=4 * MEGABYTE)

    @classmethod
    def of_cells(cls, n_cells: float) -> "Size":
        """For values that each become a Python object."""
        return cls.of(n_cells, small=50_000, medium=1_000_000)


@dataclass
class _Place:
    scope: Scope
    receive: Receive
    size: Size | None = None
    is_replying: bool = False


_place: ContextVar[_Place] = ContextVar("place")


class Load:
    """Counts the requests in progress. Its methods are about the request in hand."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_progress = Counter[Size]()

    def admit(self, size: Size) -> None:
        """Take a place, or move to a larger one. It is kept until the reply has been sent."""
        place = _place.get()
        if place.size is not None and place.size >= size:
            return
        most = self._settings.max_large_requests if size is Size.LARGE else _MOST_IN_PROGRESS
        if self._in_progress[size] >= most and not place.is_replying:
            raise self._too_busy(size)
        self.release()
        place.size = size
        self._in_progress[size] += 1

    def release(self) -> None:
        place = _place.get()
        if place.size is not None:
            self._in_progress[place.size] -= 1
            place.size = None

    async def check_client(self) -> None:
        """Stop work that nobody waits for. Call it only once the body has been received."""
        place = _place.get()
        if await Request(place.scope, place.receive).is_disconnected():
            raise ClientDisconnect

    def _too_busy(self, size: Size) -> ServiceError:
        limit = f"the limit of {_MOST_IN_PROGRESS} requests of this size"
        if size is Size.LARGE:
            limit = self._settings.describe_limit("max_large_requests", "large requests")
        message = f"the service is busy, at {limit}; nothing was done, so send this again later"
        return ServiceError(429, "too_busy", message, headers={"Retry-After": str(_RETRY_SECONDS)})


class LoadTracker:
    """Frees a request's place however the request ends."""

    def __init__(self, app: ASGIApp, load: Load) -> None:
        self._app = app
        self._load = load

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _place.set(place := _Place(scope, receive))  # Each request has its own task.

        async def send_reply(message: Message) -> None:
            place.is_replying = True  # Its status has gone out, so it can no longer be refused.
            await send(message)

        try:
            await self._app(scope, receive, send_reply)
        finally:
            self._load.release()
