"""Receives a request's body within its size limit, and spools a large one to disk.

Routes read their own bodies because FastAPI would load a whole body into memory before any limit
applied. Only a multipart form is recognised by its content type. Other bodies are recognised by
their content, because curl labels both JSON and CSV as a URL-encoded form.
"""

import asyncio
import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from fastapi import Request
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from woodlot.base.errors import InputError
from woodlot.base.limits import MEGABYTE, Limits
from woodlot.io.content import Content, open_content
from woodlot.io.files import is_plain_text
from woodlot.io.json import JsonArray, check_structure, parse_around_rows
from woodlot_service.backend import Backend, limits_of
from woodlot_service.errors import ServiceError
from woodlot_service.http.fields import ModelT, TextFields, from_text, parse_json, validate
from woodlot_service.http.load import STALL_SECONDS, Size
from woodlot_service.http.protocol import BODY_HAS_ARRIVED
from woodlot_service.http.query import header, query_items
from woodlot_service.http.state import Service
from woodlot_service.settings import Settings

SizeLimit = Literal["max_upload_mb", "max_json_mb", "max_model_mb"]

_REMEDIES = {
    "max_upload_mb": "gzip a table, or raise the setting",
    "max_json_mb": "send the table as a file",
    "max_model_mb": "raise the setting",
}
_BUFFER_BYTES = _FIELD_BYTES = MEGABYTE
_MAX_FIELDS = 256
_OBJECT_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{")
# Within one JSON value, `{` never directly follows `}`, so this matches only JSON Lines.
_JSON_LINES = re.compile(_OBJECT_OPENING.pattern + rb"[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")
_ROW_ENDS = re.compile(rb"[\r\n}]+")
_DELIMITERS = (b",", b";", b"\t", b"|")
_MAX_SMALL_COLUMNS = 200
_ROWS_LIST = re.compile(rb'"rows"\s*+:\s*+\[')


@dataclass
class Body:
    """A received body, in memory or in a temporary file. It can be sent to a request process."""

    content: bytes | Path = b""
    """The raw body, or a form's `file`. It is empty when there is none."""
    filename: str | None = None
    is_form: bool = False
    fields: TextFields = field(default_factory=list)

    @property
    def has_file(self) -> bool:
        return self.filename is not None

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @property
    def size_of_work(self) -> Size:
        """The size of parsing the body.

        A compressed or binary file is never small, because it can unpack to any size or crash its
        parser.
        """
        size = Size.of_bytes(self.size)
        return Size.MEDIUM if size is Size.SMALL and not is_plain_text(self.mapped()[:16]) else size

    @property
    def size_as_table(self) -> Size:
        """Like `size_of_work`, but type inference has a cost per column, so width counts too."""
        if (size := self.size_of_work) is not Size.SMALL:
            return size
        rows = _ROW_ENDS.split(self.mapped()[:])
        n_columns = max(max(map(row.count, _DELIMITERS)) for row in rows)
        return Size.SMALL if n_columns < _MAX_SMALL_COLUMNS else Size.MEDIUM

    def count_lines(self) -> int:
        """An upper bound on the number of rows in a small text file."""
        text = self.mapped()[:]
        return 1 + max(text.count(b"\n"), text.count(b"\r"), text.count(b"{"))

    def check_has_table(self) -> None:
        if self.size == 0:
            where = "the form field 'file'" if self.is_form else "the body"
            raise InputError("missing_data", f"{where} is empty or absent; send the table in it")

    def open(self) -> io.BufferedReader | io.BytesIO:
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )

    def mapped(self) -> Content:
        """The content as bytes, or as a memory map if it is in a file."""
        return open_content(self.content)

    def digest(self) -> str:
        with self.open() as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    def opens_as_object(self) -> bool:
        """Whether the body starts like a JSON object."""
        return not self.is_form and _OBJECT_OPENING.match(self.mapped()) is not None

    def is_object_with_rows(self) -> bool:
        """Whether the body is one JSON object with a `rows` list, judged without parsing it."""
        if not self.opens_as_object() or _JSON_LINES.match(text := self.mapped()):
            return False
        return _ROWS_LIST.search(text) is not None

    def fields_without_file(self, model: type[BaseModel], settings: Settings) -> Any:
        """The fields of a JSON or form request that takes no file. They are not validated yet."""
        if self.has_file:
            message = "store the file with POST /datasets, and send its id here as 'dataset_id'"
            raise InputError("unknown_field", message)
        return from_text(model, self.fields) if self.is_form else self.json(settings)

    def json(self, settings: Settings, limits: Limits | None = None) -> Any:
        """Parse the body as JSON. A long `rows` list is left unparsed, as a `JsonArray`."""
        text = self.mapped()
        fields = read_json(text, settings, limits, rows_in=["rows"])
        if len(text) > _FIELD_BYTES and isinstance(fields, dict):
            other_fields = {name: value for name, value in fields.items() if name != "rows"}
            _check_field_size(len(to_json(other_fields)))
        return fields


async def receive_fields(
    request: Request, service: Service, schema: type[ModelT], *, optional: bool = False
) -> ModelT:
    """The validated fields of a request that takes no file. An `optional` body may be empty."""
    async with IncomingBody(request, service, "max_json_mb") as body:
        if optional and not (body.size or body.is_form):
            return schema()
        return await service.run(Size.of_bytes(body.size), _parse_fields, schema, body)


def _parse_fields(backend: Backend, schema: type[ModelT], body: Body) -> ModelT:
    return validate(schema, body.fields_without_file(schema, backend.settings))


def read_json(
    text: Content,
    settings: Settings,
    limits: Limits | None = None,
    *,
    rows_in: Collection[str] = (),
    allow_nan: bool = False,
) -> Any:
    """Parse JSON within the size and depth limits.

    A long list of objects under one of the keys `rows_in` is left unparsed, as a `JsonArray`.
    """
    _check_size(len(text), settings, "max_json_mb")
    _check_json(text, settings, limits)
    return parse_around_rows(text, rows_in, partial(parse_json, allow_nan=allow_nan))


def take_long_rows(fields: Any, key: str = "rows") -> JsonArray | None:
    """Return `fields[key]` if it is a `JsonArray`, and put its first chunk there for validation."""
    if isinstance(fields, dict) and isinstance(rows := fields.get(key), JsonArray):
        fields[key] = next(rows.chunks())
        return rows
    return None


class IncomingBody:
    """An async context manager that receives the body, and deletes its temporary file on exit.

    `limit` names the setting that bounds the body, and `max_upload_mb` always applies too. The JSON
    limit does not apply to forms. With `or_file`, it applies only if the body starts like a JSON
    object.
    """

    def __init__(
        self,
        request: Request,
        service: Service,
        limit: SizeLimit = "max_upload_mb",
        *,
        or_file: bool = False,
    ) -> None:
        settings, self._load = service.settings, service.load
        self._is_form = header(request, b"content-type").lower().startswith("multipart/form-data")
        if getattr(settings, limit) > settings.max_upload_mb:
            limit = "max_upload_mb"
        may_be_file = limit == "max_json_mb" and (self._is_form or or_file)
        self._limit: SizeLimit = "max_upload_mb" if may_be_file else limit
        self._limit_if_json = limit
        self._request, self._settings = request, settings
        self._declared, self._received = int(header(request, b"content-length") or 0), 0
        self._file: IO[bytes] | None = None

    async def __aenter__(self) -> Body:
        self._admit(self._declared)
        try:
            body = await (self._receive_form() if self._is_form else self._receive_raw())
            # Any field may hold JSON text.
            for _, text in query_items(self._request) + body.fields:
                _check_json(text.encode(), self._settings)
        except BaseException:
            await self.__aexit__()
            raise
        return body

    async def __aexit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()

    async def _receive(self) -> Message:
        has_arrived = BODY_HAS_ARRIVED in self._request.scope
        message = await (self._request.receive() if has_arrived else self._receive_in_time())
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._received += len(message.get("body", b""))
        if self._received > self._declared:  # A chunked body declares no length.
            self._admit(self._received)
        return message

    async def _receive_in_time(self) -> Message:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                return await self._request.receive()
        except TimeoutError:
            detail = f"no more of the body came for {STALL_SECONDS} seconds; send it again"
            raise ServiceError(408, "upload_stalled", detail) from None

    def _admit(self, n_bytes: int) -> None:
        _check_size(n_bytes, self._settings, self._limit)
        if (size := Size.of_bytes(n_bytes)) is not Size.SMALL:
            self._load.admit(size)

    def _spool_file(self) -> IO[bytes]:
        if self._file is None:
            self._file = tempfile.NamedTemporaryFile(prefix="upload-")  # noqa: SIM115
        return self._file

    async def _receive_raw(self) -> Body:
        buffer, has_more = bytearray(), True
        while has_more:
            message = await self._receive()
            buffer += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(buffer) > _BUFFER_BYTES or (self._file and not has_more):
                if self._file is None and _OBJECT_OPENING.match(buffer):
                    self._limit = self._limit_if_json
                    _check_size(max(self._declared, self._received), self._settings, self._limit)
                await run_in_threadpool(self._spool_file().write, buffer)
                buffer.clear()
        if self._file is None:
            return Body(bytes(buffer))
        self._file.flush()
        return Body(Path(self._file.name))

    async def _receive_form(self) -> Body:
        async with _parsed_form(Request(self._request.scope, self._receive)) as form:
            fields = _text_fields(form)
            match form.getlist("file"):
                case []:
                    return Body(is_form=True, fields=fields)
                case [UploadFile() as upload]:
                    # Starlette's spooled file has no path for a request process to open.
                    copy = self._spool_file()
                    await run_in_threadpool(shutil.copyfileobj, upload.file, copy, _BUFFER_BYTES)
                    copy.flush()
                    return Body(Path(copy.name), upload.filename, is_form=True, fields=fields)
        raise InputError(
            "invalid_field",
            "the field 'file' must hold one uploaded file; with curl, write -F file=@table.csv",
        )


def _check_size(size: int, settings: Settings, limit: SizeLimit) -> None:
    if size > getattr(settings, limit) * MEGABYTE:
        message = f"the body is larger than {settings.describe_limit(limit, 'MB')}"
        raise InputError("too_large", f"{message}; {_REMEDIES[limit]}")


def _check_json(text: Content, settings: Settings, limits: Limits | None = None) -> None:
    if isinstance(text, bytes) and text.count(b"[") + text.count(b"{") <= settings.max_json_depth:
        # There are too few brackets to exceed the depth, so a small prediction skips the scan.
        return
    check_structure(text, limits or limits_of(settings))


def _check_field_size(size: int) -> None:
    if size > _FIELD_BYTES:
        raise _too_many_fields()


def _too_many_fields() -> InputError:
    return InputError(
        "too_large",
        f"a request's fields may take {_FIELD_BYTES // MEGABYTE} MB beside its table, and a form "
        f"may have {_MAX_FIELDS} of them and one file; with curl, send a file as -F file=@NAME",
    )


@asynccontextmanager
async def _parsed_form(request: Request) -> AsyncIterator[FormData]:
    try:
        async with request.form(
            max_files=2, max_fields=_MAX_FIELDS, max_part_size=_FIELD_BYTES
        ) as form:
            yield form
    except HTTPException as error:  # Only the message tells a limit from a malformed form.
        if "maximum" in error.detail.lower():
            raise _too_many_fields() from error
        raise


def _text_fields(form: FormData) -> TextFields:
    fields = []
    for name, value in form.multi_items():
        if name == "file":
            continue
        if isinstance(value, UploadFile):
            message = f"send the file in the field 'file'; {name!r} cannot hold a file"
            raise InputError("unknown_field", message)
        fields.append((name, value))
    _check_field_size(sum(len(name) + len(value) for name, value in fields))
    return fields
