"""Uvicorn's HTTP protocol, with two savings that matter to a one-row prediction."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

BODY_HAS_ARRIVED = "woodlot.body_has_arrived"
"""A key that is in a request's scope once reading its body cannot stall, and needs no timer."""

_MAX_BUFFERED_BYTES = 16_384


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _BufferedTransport(transport)))

    def eof_received(self) -> None:
        # The event loop is about to close the connection, without a call to the transport's close.
        cast(_BufferedTransport, self.transport).flush()

    def on_message_complete(self) -> None:
        cast(dict[str, Any], self.scope)[BODY_HAS_ARRIVED] = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1:  # No other reply is about to leave with this one.
            cast(_BufferedTransport, self.transport).flush()
        super().on_response_complete()


class _BufferedTransport:
    """Holds short writes back until the event loop has run the other requests that are ready.

    A response's head and body then take one system call, and the replies to a batch leave together.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._buffer = transport, b""
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._buffer) + len(data) > _MAX_BUFFERED_BYTES:
            self.flush()
            self._transport.write(data)  # This may pause the sender, if the client is slow.
            return
        if not self._buffer:
            self._call_soon(self.flush)
        self._buffer += data

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        data, self._buffer = self._buffer, b""
        if data and not self.is_closing():
            self._transport.write(data)
