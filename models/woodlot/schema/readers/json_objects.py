"""JSON rows: an array of objects, `{"rows": [...]}`, or one object a line."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import (
    warn,
)
from woodlot.schema.cells import as_mixed, quote
from woodlot.schema.names import require_distinct_names, tidy_name
from woodlot.schema.options import Reading
from woodlot.schema.readers.content import LINE_END, Content, blocks
from woodlot.schema.readers.json_text import JsonArray, check_structure, parse_around_rows
from woodlot.schema.tables import RawTable

_SECOND_OBJECT = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
_ARRAY = re.compile(rb"\s*\[")
_UNIFORM_KINDS = ({str}, {bool}, {int}, {float}, {int, float})
_BLOCKS_A_PART = 4
_MOST_CELLS_PER_VALUE = 100
_SMALL_TABLE_CELLS = 1_000_000


def read_json(data: Content, limits: Limits) -> Iterator[RawTable]:
    is_lines = _SECOND_OBJECT.match(data) is not None
    check_structure(data, limits, is_lines=is_lines)
    warnings, keys, n_rows = [], None, 0
    read: Callable[[], Iterator[list[Any]]]
    if is_lines or _ARRAY.match(data):
        read = partial(_rows_of_lines, data) if is_lines else JsonArray(data, _parse).parts
    else:
        rows, other_keys = _rows_of_object(data)
        read = rows.parts if isinstance(rows, JsonArray) else partial(iter, [rows])
        for key in other_keys[:1]:
            message = f"only the file's `rows` were read, and not its key {quote(key)}"
            warnings.append(warn("parameter_unused", f"{message}; options go in the query or form"))
    if len(data) > _BLOCKS_A_PART * 2**20:  # A key may first appear in any row.
        keys = _keys_of((row for rows in read() for row in rows if type(row) is dict), limits)
    for batch in filter(None, _joined(read())):
        raw = read_rows(batch, limits, keys, n_rows)
        raw.reading.format, raw.warnings = "jsonl" if is_lines else "json", warnings
        names = {key: tidy_name(key, n) for n, key in enumerate(raw.cells.column_names, 1)}
        require_distinct_names(list(names.values()))
        raw.cells = raw.cells.rename_columns(list(names.values()))
        raw.first_row_without = {names[key]: row for key, row in raw.first_row_without.items()}
        n_rows += len(batch)
        yield raw


def _joined(batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    while some := list(islice(batches, _BLOCKS_A_PART + 1)):
        yield list(chain.from_iterable(some))


def _rows_of_lines(data: Content) -> Iterator[list[Any]]:
    n_lines = 0
    for block in blocks(data, LINE_END):
        lines = list(enumerate(block.splitlines(), n_lines + 1))
        n_lines += len(lines)
        yield [_parse(line, f"line {number}") for number, line in lines if line.strip()]


def _rows_of_object(data: Content) -> tuple[list[Any] | JsonArray, list[str]]:
    """The rows, and the keys that stand beside them."""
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


def require_object(row: object, index: int) -> None:
    if not isinstance(row, dict | Mapping):
        raise InputError(
            "invalid_rows",
            f"row {index + 1} is {quote(row)}; a row is an object of column names and values",
        )


def _keys_of(rows: Iterable[Mapping[str, Any]], limits: Limits) -> list[str]:
    keys: dict[str, Any] = {}
    for row in rows:
        keys.update(row)
        limits.check_columns(len(keys))
    return list(keys)


def read_rows(
    rows: Sequence[Mapping[str, Any]],
    limits: Limits = DEFAULT_LIMITS,
    keys: list[str] | None = None,
    first_row: int = 0,
) -> RawTable:
    """A column for every key of any row. A column whose cells share a JSON type keeps it."""
    for index, row in enumerate(rows, first_row):
        require_object(row, index)
    names = keys or _keys_of(rows, limits)
    if not names:
        raise InputError("empty_table", "there are no rows with values; send at least one")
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
    for index, row in enumerate(rows, first_row):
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
    return as_mixed(cells)
