"""JSON rows: an array of objects, `{"rows": [...]}`, or one object a line."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from woodlot.errors import InputError, Notice
from woodlot.schema.cells import MIXED, quote
from woodlot.schema.names import require_distinct_names, tidy_name
from woodlot.schema.options import Reading
from woodlot.schema.readers.content import Content, blocks
from woodlot.schema.readers.limits import NO_LIMITS, Limits
from woodlot.schema.tables import RawTable

_SECOND_OBJECT = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
_ARRAY = re.compile(rb"\s*\[")
_UNIFORM_KINDS = ({str}, {bool}, {int}, {float}, {int, float})
_MOST_CELLS_PER_VALUE = 100
_SMALL_TABLE_CELLS = 1_000_000
_ESCAPE = re.compile(rb"(?s)\\.")
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'"[]{}'))


def read_json(content: Content, limits: Limits) -> RawTable:
    is_lines = _SECOND_OBJECT.match(content) is not None
    check_structure(content, limits, is_lines=is_lines)
    data = content[:]
    rows, other_keys = (_rows_of_lines(data), []) if is_lines else _rows_of_document(data)
    raw = read_rows(rows, limits)
    if other_keys:
        message = f"only the file's `rows` were read, and not its key {quote(other_keys[0])}"
        raw.notices.append(
            Notice("parameter_unused", f"{message}; options go in the query or form")
        )
    raw.reading.format = "jsonl" if is_lines else "json"
    names = {key: tidy_name(key, n) for n, key in enumerate(raw.cells.column_names, 1)}
    require_distinct_names(list(names.values()))
    raw.cells = raw.cells.rename_columns(list(names.values()))
    raw.first_row_without = {names[key]: row for key, row in raw.first_row_without.items()}
    return raw


def _rows_of_lines(data: bytes) -> list[Any]:
    return [
        _parse(line, f"line {n}") for n, line in enumerate(data.splitlines(), 1) if line.strip()
    ]


def _rows_of_document(data: bytes) -> tuple[list[Any], list[str]]:
    """The rows, and the keys that stand beside them."""
    document = _parse(data, "the file")
    if isinstance(document, list):
        return document, []
    if isinstance(document.get("rows"), list):
        return document.pop("rows"), list(document)
    if any(isinstance(value, list | dict) for value in document.values()):
        raise InputError(
            "invalid_rows",
            'JSON rows are an array of objects, {"rows": [...]} or JSON Lines; '
            'in pandas, save with orient="records"',
        )
    return [document], []


def check_structure(data: Content, limits: Limits, *, is_lines: bool = False) -> None:
    """Tell the depth and the number of rows from the brackets, a block at a time."""
    row_depth = 1 if is_lines else 2 if _ARRAY.match(data) else 3
    depth = n_quotes = n_objects = 0
    open_escape = b""
    for block in blocks(data):
        block = _ESCAPE.sub(b"", open_escape + block)
        open_escape = b"\\" if block.endswith(b"\\") else b""
        marks = np.frombuffer(block.translate(None, _NOT_STRUCTURE), "S1")
        is_quote = marks == b'"'
        brackets = marks[~is_quote & ((n_quotes + np.cumsum(is_quote)) % 2 == 0)]
        steps = np.where((brackets == b"[") | (brackets == b"{"), 1, -1)
        depths = depth + np.cumsum(steps)
        limits.check_depth(int(depths.max(initial=0)))
        n_objects += int(np.sum((brackets == b"{") & (depths == row_depth)))
        limits.check_lines(n_objects)
        depth, n_quotes = depth + int(steps.sum()), n_quotes + int(is_quote.sum())


def _parse(data: bytes, place: str) -> Any:
    try:
        return from_json(data)
    except ValueError as error:
        raise InputError("invalid_json", f"{place} is not valid JSON: {error}") from None


def require_object(row: object, index: int) -> None:
    if not isinstance(row, dict | Mapping):
        raise InputError(
            "invalid_rows",
            f"row {index + 1} is {quote(row)}; a row is an object of column names and values",
        )


def read_rows(rows: Sequence[Mapping[str, Any]], limits: Limits = NO_LIMITS) -> RawTable:
    """A column for every key of any row. A column whose cells share a JSON type keeps it."""
    for index, row in enumerate(rows):
        require_object(row, index)
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not names:
        raise InputError("empty_table", "there are no rows with values; send at least one")
    limits.check_columns(len(names))
    n_cells, n_values = len(rows) * len(names), sum(map(len, rows))
    if n_cells > max(_SMALL_TABLE_CELLS, _MOST_CELLS_PER_VALUE * n_values):
        raise InputError(
            "invalid_rows",
            f"the rows use {len(names):,} different keys and share few; give every row the same",
        )
    try:
        cells = pa.table({name: column_of([row.get(name) for row in rows]) for name in names})
    except UnicodeError:
        raise InputError(
            "invalid_rows", "a key or value holds half of a surrogate pair; send valid Unicode"
        ) from None
    first_row_without: dict[str, int] = {}
    everywhere = set(names)
    for index, row in enumerate(rows):
        if len(row) < len(names):
            first_row_without |= dict.fromkeys(everywhere.difference(row), index)
            everywhere.intersection_update(row)
    return RawTable(cells, Reading(format="json"), first_row_without=first_row_without)


def column_of(cells: list[Any]) -> pa.Array:
    """JSON values in their own type if they share one, and otherwise as `MIXED`."""
    kinds = set(map(type, cells)) - {type(None)}
    if not kinds:
        return pa.nulls(len(cells), pa.string())
    if kinds in _UNIFORM_KINDS:
        try:
            return pa.array(cells)
        except (OverflowError, pa.ArrowInvalid):
            pass  # whole numbers too long for the column's type keep their digits below
    texts = [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells]
    return pa.array(texts, pa.string()).cast(MIXED)
