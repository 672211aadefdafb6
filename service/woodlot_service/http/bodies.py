"""Receives a request's body within its size limit, spilling large ones to disk.

Only multipart is told by its content type. Anything else is told by its content, because curl
labels JSON and CSV alike as a URL-encoded form.
"""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from fastapi import Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from woodlot.errors import InputError
from woodlot_service.http.fields import from_text, parse_json
from woodlot_service.settings import MEGABYTE, Settings

_BUFFER_BYTES = MEGABYTE
_JSON_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"?(\w*)')


@dataclass(frozen=True)
class Body:
    content: bytes | Path = b""
    """The raw body, or a form's `file`. It is empty when there is none."""
    filename: str | None = None
    is_form: bool = False
    fields: list[tuple[str, str]] = field(default_factory=list)

    @property
    def has_file(self) -> bool:
        return self.filename is not None

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    def open(self) -> io.BufferedReader | io.BytesIO:
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )

    def digest(self) -> str:
        with self.open() as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    def first_key(self) -> str | None:
        """The first key of a raw body that opens like a JSON object, or else None."""
        with self.open() as content:
            opening = None if self.is_form else _JSON_OPENING.match(content.read(1024))
        return opening[1].decode() if opening else None

    def fields_without_file(self, model: type[BaseModel], settings: Settings) -> Any:
        """The fields of a request that names a stored dataset, from JSON or a form."""
        if self.has_file:
            message = "store the file with POST /datasets, and send its id here as 'dataset_id'"
            raise InputError("unknown_field", message)
        return from_text(model, self.fields) if self.is_form else self.json(settings)

    def json(self, settings: Settings) -> Any:
        if self.size > settings.max_json_mb * MEGABYTE:
            raise InputError(
                "too_large",
                f"the JSON body is larger than WOODLOT_MAX_JSON_MB ({settings.max_json_mb} MB); "
                "send the table as a file",
            )
        with self.open() as content:
            return parse_json(content.read())


@asynccontextmanager
async def receive_body(request: Request, settings: Settings) -> AsyncIterator[Body]:
    """The body, whose temporary file lasts until the block ends."""
    request = _within_limit(request, settings.max_upload_mb)
    is_form = request.headers.get("content-type", "").startswith("multipart/form-data")
    async with AsyncExitStack() as cleanup:
        yield await (_receive_form if is_form else _receive_raw)(request, cleanup)


def _within_limit(request: Request, megabytes: int) -> Request:
    received = 0

    def check(size: int) -> None:
        if size > megabytes * MEGABYTE:
            raise InputError(
                "too_large",
                f"the body is larger than WOODLOT_MAX_UPLOAD_MB ({megabytes} MB); "
                "gzip the file, or raise the setting",
            )

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _receive_raw(request: Request, cleanup: AsyncExitStack) -> Body:
    buffer = bytearray()
    spill: IO[bytes] | None = None
    async for chunk in request.stream():
        buffer += chunk
        if len(buffer) > _BUFFER_BYTES:
            spill = spill or _temporary_file(cleanup)
            await run_in_threadpool(spill.write, buffer)
            buffer.clear()
    if spill is None:
        return Body(bytes(buffer))
    await run_in_threadpool(spill.write, buffer)
    spill.flush()
    return Body(Path(spill.name))


async def _receive_form(request: Request, cleanup: AsyncExitStack) -> Body:
    async with request.form() as form:
        fields = []
        for name, value in form.multi_items():
            if name == "file":
                continue
            if isinstance(value, UploadFile):
                message = f"send the table in the field 'file'; {name!r} cannot hold a file"
                raise InputError("unknown_field", message)
            fields.append((name, value))
        match form.getlist("file"):
            case []:
                return Body(is_form=True, fields=fields)
            case [UploadFile() as upload]:
                copy = _temporary_file(cleanup)  # The framework's own spool has no path.
                await run_in_threadpool(shutil.copyfileobj, upload.file, copy, _BUFFER_BYTES)
                copy.flush()
                return Body(Path(copy.name), upload.filename, is_form=True, fields=fields)
        raise InputError(
            "invalid_field",
            "the field 'file' must hold one uploaded file; with curl, write -F file=@table.csv",
        )


def _temporary_file(cleanup: AsyncExitStack) -> IO[bytes]:
    return cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="upload-"))
