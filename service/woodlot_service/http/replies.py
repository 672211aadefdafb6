"""Response bodies of any length: strict JSON, and CSV that is safe to open in a spreadsheet."""

import itertools
import re
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio
import numpy as np
import pyarrow as pa
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Message, Send

from woodlot.base.arrays import Array
from woodlot.io.csv_parser import escape_formula
from woodlot.runtime.threads import spans
from woodlot_service.http.load import STALL_SECONDS
from woodlot_service.http.query import header
from woodlot_service.settings import MEGABYTE

JSON, CSV = "application/json", "text/csv"

# The csv module quotes only its own delimiter, but a reader may guess any of these.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')
_ROWS_PER_CHUNK = 4096
_VALUES_PER_CHUNK = 65_536
_PLACEHOLDER = uuid.uuid4().hex


@dataclass
class Reply:
    """A response that is built off the event loop, and can be sent back from a request process.

    An iterator body must be consumed where the work ran, by `joined` or `spooled`.
    """

    body: bytes | Iterator[bytes] | pa.NativeFile
    media_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    n_rows: int = 0
    """How many rows the body covers, for callers that count them."""
    model_id: str = ""
    warning_codes: Sequence[str] = ()
    """With `model_id`, what a prediction is counted by."""

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.body, pa.NativeFile):
            return _file_blocks(self.body)
        return iter([self.body]) if isinstance(self.body, bytes) else self.body

    def joined(self) -> "Reply":
        return self if isinstance(self.body, bytes) else replace(self, body=b"".join(self.body))

    def spooled(self, path: Path) -> "Reply":
        """Consume the body. One over a megabyte is written to `path` and replaced by `b""`."""
        chunks, head = self.chunks(), bytearray()
        for chunk in chunks:
            if len(head) + len(chunk) > MEGABYTE:
                with path.open("wb") as file:
                    file.writelines(itertools.chain([head, chunk], chunks))
                return replace(self, body=b"")
            head += chunk
        return replace(self, body=bytes(head))

    def response(self) -> Response:
        if isinstance(self.body, pa.NativeFile):
            headers = {**self.headers, "Content-Length": str(self.body.size())}
            return Stream(self.chunks(), 200, headers, self.media_type)
        return Response(self.joined().body, 200, self.headers or None, self.media_type)


class Stream(StreamingResponse):
    """A streaming response that drops a client that stops reading, so that its slot is freed."""

    async def stream_response(self, send: Send) -> None:
        # A client that leaves between two pieces is no error, and it is too late for a status.
        with anyio.CancelScope() as scope, suppress(ClientDisconnect):

            async def send_in_time(message: Message) -> None:
                scope.deadline = anyio.current_time() + STALL_SECONDS
                await send(message)
                scope.deadline = float("inf")

            await super().stream_response(send_in_time)


async def stream(
    opening: bytes,
    chunks: AsyncIterator[bytes],
    media_type: str,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Stream `opening` and then the chunks.

    The first chunk is produced before the status is sent, so that its failure can still become an
    error response.
    """
    first = opening + await anext(chunks, b"")

    async def all_chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return Stream(all_chunks(), 200, headers, media_type)


def _file_blocks(file: pa.NativeFile) -> Iterator[bytes]:
    with file:
        while block := file.read(MEGABYTE):
            yield block


class JsonList:
    """A JSON list that is written in parts, each of them the text of a JSON array."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._parts = parts

    @classmethod
    def of_array(cls, array: Array) -> "JsonList":
        n_rows = max(1, _VALUES_PER_CHUNK * len(array) // array.size)
        return cls(json_text(array[rows].tolist()) for rows in spans(len(array), n_rows))

    def chunks(self) -> Iterator[bytes]:
        yield b"["
        for index, items in enumerate(filter(None, (part[1:-1] for part in self._parts))):
            yield b"," + items if index else items
        yield b"]"


def json_text(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")


def json_reply(content: Any, headers: Mapping[str, str] | None = None) -> Reply:
    """A JSON reply that skips pydantic's validation, for large or frequent responses.

    The content may hold NumPy arrays and `JsonList`s. Long ones are serialised in parts, at the
    positions of placeholders in the surrounding text.
    """
    long_lists: list[JsonList] = []

    def defer(value: Array | JsonList) -> Any:
        if isinstance(value, np.ndarray) and value.size <= _VALUES_PER_CHUNK:
            return value.tolist()
        long_lists.append(value if isinstance(value, JsonList) else JsonList.of_array(value))
        return _PLACEHOLDER

    def chunks() -> Iterator[bytes]:
        first, *rest = text.split(to_json(_PLACEHOLDER))
        yield first
        for long_list, after in zip(long_lists, rest, strict=True):
            yield from long_list.chunks()
            yield after

    if isinstance(content, dict):  # Pydantic tries many types before it calls `fallback`.
        content = {
            name: defer(value) if isinstance(value, np.ndarray) else value
            for name, value in content.items()
        }
    text = to_json(content, inf_nan_mode="null", fallback=defer)
    return Reply(chunks() if long_lists else text, JSON, headers or {})


def wants_csv(request: Request) -> bool:
    """Whether the Accept header prefers CSV to JSON."""
    is_named = CSV in header(request, b"accept").lower()
    return is_named and preferred_type(request, [JSON, CSV]) == CSV


def preferred_type(request: Request, offered: Iterable[str]) -> str:
    """The offered media type that the Accept header ranks highest. Ties go to the first."""
    quality = {}
    for choice in request.headers.get("accept", "").lower().split(","):
        weight = re.search(r";\s*q=(\d(?:\.\d*)?)", choice)
        quality[choice.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return max(offered, key=lambda media_type: quality.get(media_type, 0))


def csv_reply(
    names: Sequence[str],
    rows: Iterable[Iterable[Any]],
    headers: Mapping[str, str] | None = None,
) -> Reply:
    return Reply(csv_chunks(itertools.chain([names], rows)), CSV, headers or {})


def csv_chunks(rows: Iterator[Iterable[Any]], delimiter: str = ",") -> Iterator[bytes]:
    while batch := list(itertools.islice(rows, _ROWS_PER_CHUNK)):
        # A row of one missing value is written as "", because readers may skip an empty line.
        lines = ((delimiter.join(map(_cell, row)) or '""') + "\r\n" for row in batch)
        yield "".join(lines).encode()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = escape_formula(value)
    elif isinstance(value, bool | list | dict):
        text = to_json(value).decode()
    else:
        return "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
