"""Reads JSON rows: an array of objects, `{"rows": [...]}`, or one object per line.

Parsing a document whole takes ten times its size in memory. So a long array is split at its
brackets, which NumPy finds, and parsed in chunks.
"""

import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from woodlot.base.arrays import Array, Integers
from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import warn
from woodlot.io.content import LINE_END, Content, blocks
from woodlot.schema.cells import json_column, quote
from woodlot.schema.options import Reading
from woodlot.schema.tables import RawTable, require_distinct_names, require_object, tidy_name

_LONG_BYTES = 2**20
_ARRAY = re.compile(rb"\s*\[")
_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*\{")
_ESCAPE = re.compile(rb"(?s)\\.")
_IS_STRUCTURE = bytes(byte in b'"[]{}' for byte in range(256))
_COMMA_BETWEEN_OBJECTS = re.compile(rb"\s*,(?=\s*\{)")

_SECOND_OBJECT = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
_BLOCKS_PER_CHUNK = 4
_MAX_CELLS_PER_VALUE = 100
_SMALL_TABLE_CELLS = 1_000_000


def read_json(data: Content, limits: Limits) -> Iterator[RawTable]:
    """Read a JSON or JSON Lines file in chunks."""
    is_lines = _SECOND_OBJECT.match(data) is not None
    check_structure(data, limits, is_lines=is_lines)
    warnings, keys, n_rows = [], None, 0
    read: Callable[[], Iterator[list[Any]]]
    if is_lines or _ARRAY.match(data):
        read = partial(_rows_of_lines, data) if is_lines else JsonArray(data, _parse).chunks
    else:
        rows, other_keys = _rows_of_object(data)
        read = rows.chunks if isinstance(rows, JsonArray) else partial(iter, [rows])
        for key in other_keys[:1]:
            message = f"only the file's `rows` were read, and not its key {quote(key)}"
            warnings.append(warn("parameter_unused", f"{message}; options go in the query or form"))
    if len(data) > _BLOCKS_PER_CHUNK * 2**20:  # A key may first appear in any row.
        keys = _keys_of((row for rows in read() for row in rows if type(row) is dict), limits)
    for batch in filter(None, _merge_batches(read())):
        raw = read_rows(batch, limits, keys, n_rows)
        raw.reading.format, raw.warnings = "jsonl" if is_lines else "json", warnings
        names = {key: tidy_name(key, n) for n, key in enumerate(raw.cells.column_names, 1)}
        require_distinct_names(list(names.values()))
        raw.cells = raw.cells.rename_columns(list(names.values()))
        raw.first_row_without = {names[key]: row for key, row in raw.first_row_without.items()}
        n_rows += len(batch)
        yield raw


def read_rows(
    rows: Sequence[Mapping[str, Any]],
    limits: Limits = DEFAULT_LIMITS,
    keys: list[str] | None = None,
    first_row: int = 0,
) -> RawTable:
    """A table with a column for every key. A column whose cells share a JSON type keeps it."""
    for index, row in enumerate(rows, first_row):
        require_object(row, index)
    names = keys or _keys_of(rows, limits)
    if not names:
        raise InputError("empty_table", "there are no rows with values; send at least one")
    n_cells, n_values = len(rows) * len(names), sum(map(len, rows))
    if n_cells > max(_SMALL_TABLE_CELLS, _MAX_CELLS_PER_VALUE * n_values):
        raise InputError(
            "invalid_rows",
            f"the rows use {len(names):,} different keys and share few; give every row the same",
        )
    try:
        cells = pa.table({name: json_column([row.get(name) for row in rows]) for name in names})
    except UnicodeError:
        raise InputError(
            "invalid_rows", "a key or value holds half of a surrogate pair; send valid Unicode"
        ) from None
    first_row_without: dict[str, int] = {}
    everywhere = set(names)
    for index, row in enumerate(rows, first_row):
        if len(row) < len(names):
            first_row_without |= dict.fromkeys(everywhere.difference(row), index)
            everywhere.intersection_update(row)
    return RawTable(cells, Reading(format="json"), first_row_without=first_row_without)


class JsonParser(Protocol):
    def __call__(self, text: bytes, place: str = ..., /) -> Any:
        """`place` names the text in an error's message."""


@dataclass(frozen=True)
class JsonArray:
    """The text of an array of objects, which is parsed about a megabyte at a time."""

    text: Content
    parse: JsonParser
    offset: int = 0
    """Where it starts in its document."""

    def chunks(self) -> Iterator[list[Any]]:
        start, opening = 0, b""
        for brackets in _scan(self.text):
            ends = brackets.where(b"}", depth=1)
            if len(ends) and (
                comma := _COMMA_BETWEEN_OBJECTS.match(self.text, stop := int(ends[-1]) + 1)
            ):
                yield self._parsed(opening + self.text[start:stop] + b"]", start)
                start, opening = comma.end(), b"["
        yield self._parsed(opening + self.text[start:], start)

    def _parsed(self, text: bytes, start: int) -> Any:
        byte = self.offset + start
        return self.parse(text, f"the text from byte {byte:,} on") if byte else self.parse(text)


def parse_around_rows(text: Content, keys: Collection[str], parse: JsonParser) -> Any:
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
    """Check the nesting depth and the number of rows against `limits`, before parsing."""
    n_rows, depth_of_rows = 0, 0 if is_lines else 1 if _ARRAY.match(text) else 2
    for brackets in _scan(text):
        n_rows += len(brackets.where(b"}", depth_of_rows))
        limits.check_json_depth(int(brackets.depths.max(initial=0)))
        limits.check_rows(n_rows)


def _longest_array(text: Content) -> slice | None:
    """The span of the longest array among the values of the outermost object."""
    longest, starts = slice(0, 0), np.empty(0, np.int64)
    for brackets in _scan(text):
        starts, ends = np.append(starts, brackets.where(b"[", 2)), brackets.where(b"]", 1)
        # Only invalid JSON has more ends than starts.
        lengths = ends[: len(starts)] + 1 - starts[: len(ends)]
        if lengths.max(initial=0) > longest.stop - longest.start:
            longest = slice(int(starts[lengths.argmax()]), int(ends[lengths.argmax()]) + 1)
        starts = starts[len(ends) :]
    return longest if longest.stop else None


class _Brackets(NamedTuple):
    """The brackets of one block of text, excluding those inside strings."""

    positions: Integers
    kinds: Array
    depths: Integers
    """The nesting depth just after each bracket."""

    def where(self, kind: bytes, depth: int) -> Integers:
        found: Integers = self.positions[(self.kinds == kind) & (self.depths == depth)]
        return found


def _scan(text: Content) -> Iterator[_Brackets]:
    offset = depth = n_quotes = 0
    open_escape = b""
    for block in blocks(text):
        plain = _ESCAPE.sub(b"  ", open_escape + block)[len(open_escape) :]
        open_escape = b"\\" if plain.endswith(b"\\") else b""
        positions = np.flatnonzero(np.frombuffer(plain.translate(_IS_STRUCTURE), bool))
        marks = np.frombuffer(plain, "S1")[positions]
        is_quote = marks == b'"'
        is_bracket = ~is_quote & ((n_quotes + np.cumsum(is_quote)) % 2 == 0)
        kinds = marks[is_bracket]
        steps = np.where((kinds == b"[") | (kinds == b"{"), 1, -1)
        yield _Brackets(offset + positions[is_bracket], kinds, depth + np.cumsum(steps))
        offset, depth = offset + len(block), depth + int(steps.sum())
        n_quotes += int(is_quote.sum())


def _merge_batches(batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    while some := list(islice(batches, _BLOCKS_PER_CHUNK + 1)):
        yield list(chain.from_iterable(some))


def _rows_of_lines(data: Content) -> Iterator[list[Any]]:
    n_lines = 0
    for block in blocks(data, LINE_END):
        lines = list(enumerate(block.splitlines(), n_lines + 1))
        n_lines += len(lines)
        yield [_parse(line, f"line {number}") for number, line in lines if line.strip()]


def _rows_of_object(data: Content) -> tuple[list[Any] | JsonArray, list[str]]:
    """The rows of a document that is one object, and its other keys."""
    document = parse_around_rows(data, ["rows"], _parse)
    if isinstance(document.get("rows"), list | JsonArray):
        return document.pop("rows"), list(document)
    if any(isinstance(value, list | dict) for value in document.values()):
        raise InputError(
            "invalid_rows",
            'JSON rows are an array of objects, {"rows": [...]} or JSON Lines; '
            'in pandas, save with orient="records"',
        )
    return [document], []


def _parse(data: bytes, place: str = "the file") -> Any:
    try:
        return from_json(data)
    except ValueError as error:
        raise InputError("invalid_json", f"{place} is not valid JSON: {error}") from None


def _keys_of(rows: Iterable[Mapping[str, Any]], limits: Limits) -> list[str]:
    keys: dict[str, Any] = {}
    for row in rows:
        keys.update(row)
        limits.check_columns(len(keys))
    return list(keys)
