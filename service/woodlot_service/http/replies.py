"""Strict JSON, and CSV that is safe to open in a spreadsheet."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from woodlot.schema.readers.formulas import mark_as_text

# The csv module quotes only its own delimiter, and a reader may guess at any of these.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')
_ROWS_PER_CHUNK = 4096


def json_reply(content: Any) -> Response:
    """For replies too large, or too frequent, to pass through their pydantic model."""
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def wants_csv(request: Request) -> bool:
    """Whether the Accept header prefers CSV to JSON."""
    is_named = "text/csv" in request.headers.get("accept", "").lower()
    return is_named and preferred_type(request, ["application/json", "text/csv"]) == "text/csv"


def preferred_type(request: Request, offered: Iterable[str]) -> str:
    """The media type that the Accept header names and rates highest; in a tie, the first."""
    quality = {}
    for choice in request.headers.get("accept", "").lower().split(","):
        weight = re.search(r";\s*q=(\d(?:\.\d*)?)", choice)
        quality[choice.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return max(offered, key=lambda media_type: quality.get(media_type, 0))


def csv_reply(
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    headers: Mapping[str, str] | None = None,
) -> Response:
    lines = itertools.chain([header], rows)
    return StreamingResponse(csv_chunks(lines), media_type="text/csv", headers=headers)


def csv_chunks(rows: Iterator[Iterable[Any]], delimiter: str = ",") -> Iterator[str]:
    while batch := list(itertools.islice(rows, _ROWS_PER_CHUNK)):
        # A row that is one gap is written as "", since an empty line may be skipped.
        yield "".join((delimiter.join(map(_cell, row)) or '""') + "\r\n" for row in batch)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = mark_as_text(value)
    elif isinstance(value, bool | list | dict):
        text = to_json(value).decode()
    else:
        return "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
