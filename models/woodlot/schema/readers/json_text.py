"""Splits long JSON by its brackets, since parsing it whole takes ten times its size."""

import re
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.base.limits import Limits
from woodlot.schema.readers.content import Content, blocks

_LONG_BYTES = 2**20
_ARRAY = re.compile(rb"\s*\[")
_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*\{")
_ESCAPE = re.compile(rb"(?s)\\.")
_IS_STRUCTURE = bytes(byte in b'"[]{}' for byte in range(256))
_COMMA = re.compile(rb"\s*,(?=\s*\{)")


class Parse(Protocol):
    def __call__(self, text: bytes, place: str = ..., /) -> Any:
        """`place` names the text in an error's message."""


@dataclass(frozen=True)
class JsonArray:
    """The text of an array of objects, which is parsed about a megabyte at a time."""

    text: Content
    parse: Parse
    offset: int = 0
    """Where it starts in its document."""

    def parts(self) -> Iterator[list[Any]]:
        start, opening = 0, b""
        for brackets in _scan(self.text):
            ends = brackets.where(b"}", depth=1)
            if len(ends) and (comma := _COMMA.match(self.text, stop := int(ends[-1]) + 1)):
                yield self._parsed(opening + self.text[start:stop] + b"]", start)
                start, opening = comma.end(), b"["
        yield self._parsed(opening + self.text[start:], start)

    def _parsed(self, text: bytes, start: int) -> Any:
        byte = self.offset + start
        return self.parse(text, f"the text from byte {byte:,} on") if byte else self.parse(text)


def parse_around_rows(text: Content, keys: Collection[str], parse: Parse) -> Any:
    """A parsed document. A long array of objects under one of `keys` stays a `JsonArray`."""
    span = _longest_array(text) if keys and len(text) > _LONG_BYTES else None
    if span and _ARRAY_OF_OBJECTS.match(text, span.start):
        placeholder = uuid.uuid4().hex
        document = parse(text[: span.start] + f'"{placeholder}"'.encode() + text[span.stop :])
        for key in keys:
            if isinstance(document, dict) and document.get(key) == placeholder:
                return document | {key: JsonArray(text[span], parse, span.start)}
    return parse(text[:])


def check_structure(text: Content, limits: Limits, *, is_lines: bool = False) -> None:
    """Tell the depth and the number of rows before anything is parsed."""
    n_rows, depth_of_rows = 0, 0 if is_lines else 1 if _ARRAY.match(text) else 2
    for brackets in _scan(text):
        n_rows += len(brackets.where(b"}", depth_of_rows))
        limits.check_json_depth(int(brackets.depths.max(initial=0)))
        limits.check_rows(n_rows)


def _longest_array(text: Content) -> slice | None:
    """Among the values of the outermost object."""
    longest, starts = slice(0, 0), np.empty(0, np.int64)
    for brackets in _scan(text):
        starts, ends = np.append(starts, brackets.where(b"[", 2)), brackets.where(b"]", 1)
        # Only damaged text has more ends than starts.
        lengths = ends[: len(starts)] + 1 - starts[: len(ends)]
        if lengths.max(initial=0) > longest.stop - longest.start:
            longest = slice(int(starts[lengths.argmax()]), int(ends[lengths.argmax()]) + 1)
        starts = starts[len(ends) :]
    return longest if longest.stop else None


class _Brackets(NamedTuple):
    """Those of one block that are outside strings."""

    positions: Integers
    kinds: Array
    depths: Integers
    """Just after each."""

    def where(self, kind: bytes, depth: int) -> Integers:
        found: Integers = self.positions[(self.kinds == kind) & (self.depths == depth)]
        return found


def _scan(text: Content) -> Iterator[_Brackets]:
    offset = depth = n_quotes = 0
    open_escape = b""
    for block in blocks(text):
        plain = _ESCAPE.sub(b"  ", open_escape + block)[len(open_escape) :]
        open_escape = b"\\" if plain.endswith(b"\\") else b""
        places = np.flatnonzero(np.frombuffer(plain.translate(_IS_STRUCTURE), bool))
        marks = np.frombuffer(plain, "S1")[places]
        is_quote = marks == b'"'
        is_bracket = ~is_quote & ((n_quotes + np.cumsum(is_quote)) % 2 == 0)
        kinds = marks[is_bracket]
        steps = np.where((kinds == b"[") | (kinds == b"{"), 1, -1)
        yield _Brackets(offset + places[is_bracket], kinds, depth + np.cumsum(steps))
        offset, depth = offset + len(block), depth + int(steps.sum())
        n_quotes += int(is_quote.sum())
