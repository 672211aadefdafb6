"""Helpers for raw cells: their distinct values, their text, and how messages quote them."""

import json
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from woodlot.base.arrays import Integers

MIXED = pa.json_()
"""The type of a column whose cells differ in JSON type. Each is held as its JSON text."""

_UNIFORM_JSON_TYPES = ({str}, {bool}, {int}, {float}, {int, float})
_INEXACT_FROM = 2**53
"""A float this large may be a rounded integer. Arrow refuses to round only the larger ones."""
_MAX_QUOTED_LENGTH = 60
_ASCII_SPACES = "".join(filter(str.isspace, map(chr, range(128))))


@dataclass(frozen=True)
class DistinctCells:
    """A column's distinct cells, including None, in order of first appearance.

    Parsing then runs once per distinct cell rather than once per row.
    """

    values: pa.ChunkedArray
    index_of_row: Integers
    weights: Integers | None = None
    """The number of rows that each input cell represents. None means one each."""

    @classmethod
    def of(cls, column: pa.ChunkedArray, weights: Integers | None = None) -> "DistinctCells":
        is_mixed = column.type == MIXED
        if is_mixed or pa.types.is_null(column.type):
            column = column.cast(pa.string())
        elif pa.types.is_dictionary(column.type) and column.num_chunks == 1:
            # Hashing the indices is several times faster than hashing each row's string.
            encoded = column.chunk(0)
            used = cls.of(pa.chunked_array([encoded.indices]))
            distinct = cls.of(pa.chunked_array([encoded.dictionary]).take(used.values))
            return cls(distinct.values, distinct.index_of_row.take(used.index_of_row), weights)
        elif pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        # All the encoded chunks share one dictionary.
        chunks = pc.dictionary_encode(column, null_encoding="encode").chunks
        values = pa.chunked_array([chunk.dictionary for chunk in chunks[-1:]], column.type)
        indices = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()).to_numpy()
        return cls(values.cast(MIXED) if is_mixed else values, indices, weights)

    def merged_with(self, cells: pa.ChunkedArray, counts: Integers) -> "DistinctCells":
        merged = DistinctCells.of(
            concat_columns([self.values, cells]), np.append(self.counts, counts)
        )
        return DistinctCells(merged.values, np.arange(len(merged.values)), merged.counts)

    @cached_property
    def cells(self) -> list[Any]:
        return python_cells(self.values)

    @cached_property
    def texts(self) -> pa.ChunkedArray:
        return cell_texts(self.values)

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.index_of_row, self.weights, len(self.values)).astype(np.int64)

    def first_row(self, index: int) -> int:
        return int(np.argmax(self.index_of_row == index))


def concat_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate chunks of a column. If their types differ, as in JSON, the result is `MIXED`."""
    types = {each.type for each in columns if each.null_count < len(each)} or {columns[0].type}
    kind = next(iter(types)) if len(types) == 1 else MIXED
    chunks = []
    for each in columns:
        if each.type == kind:
            chunks += each.chunks
        elif each.null_count == len(each):
            chunks.append(pa.nulls(len(each), kind))
        else:
            chunks.append(as_mixed(python_cells(each)))
    return pa.chunked_array(chunks, kind)


def json_column(cells: list[Any]) -> pa.Array:
    """JSON values as an array of their own type if they share one, and otherwise as `MIXED`."""
    types = set(map(type, cells)) - {type(None)}
    if not types:
        return pa.nulls(len(cells), pa.string())
    # Integers that are too long for the array's type keep their digits as MIXED.
    if types == {int, float} and (_INEXACT_FROM in cells or -_INEXACT_FROM in cells):
        return as_mixed(cells)
    if types in _UNIFORM_JSON_TYPES:
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(cells)
    return as_mixed(cells)


def as_mixed(cells: Sequence[Any]) -> pa.Array:
    texts = [
        None if cell is None else json.dumps(cell, ensure_ascii=False, default=cell_text)
        for cell in cells
    ]
    return pa.array(texts, pa.string()).cast(MIXED)


def text_bytes(cells: pa.Array) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
    """A string array's bytes, without a copy, and the n + 1 offsets of its cells."""
    _, bounds, text = cells.buffers()
    offsets = np.frombuffer(bounds, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(text or b"", np.int8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def python_cells(column: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    return _from_json(cells) if column.type == MIXED else cells


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def cell_text(cell: Any) -> str:
    """A cell as trimmed, normalised text. JSON does not tell 7.0 from 7, so both are "7"."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip().replace("\N{NO-BREAK SPACE}", " "))
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _INEXACT_FROM:
        return str(int(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    return str(cell)


def cell_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """`cell_text` of every cell, with null for null and NaN. ASCII text stays within Arrow."""
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if not is_text(column):
        cells = python_cells(column)
        texts = [None if cell is None or cell != cell else cell_text(cell) for cell in cells]
        return pa.chunked_array([texts], pa.string())
    return pa.chunked_array(map(_trimmed, column.cast(pa.string()).chunks), pa.string())


def isin(
    texts: pa.ChunkedArray, spellings: Collection[str], *, lower: bool = False
) -> NDArray[np.bool_]:
    """A mask of the texts that are in `spellings`, where null counts as the empty string."""
    longest = max((len(spelling.encode()) for spelling in spellings), default=-1)
    is_short = pc.less_equal(pc.fill_null(pc.binary_length(texts), 0), longest)
    short = pc.fill_null(texts.filter(is_short), "")
    found = np.array(is_short.to_numpy(), bool)
    if len(short):
        wanted = pa.array(spellings, pa.string())
        found[found] = pc.is_in(pc.ascii_lower(short) if lower else short, wanted).to_numpy()
    return found


def top_texts(column: pa.ChunkedArray, count: int) -> list[str]:
    """The text of the first `count` cells, with the empty string for null."""
    return ["" if cell is None else cell_text(cell) for cell in python_cells(column[:count])]


def quote(cell: Any) -> str:
    """A cell as a message shows it: truncated, and in quotes if it is a string."""
    text = cell_text(cell)
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[:_MAX_QUOTED_LENGTH] + "..."
    return repr(text) if isinstance(cell, str) else text


def quote_some(cells: Sequence[Any], limit: int = 3) -> str:
    """The first `limit` cells, quoted, and how many more there are."""
    shown = ", ".join(quote(cell) for cell in cells[:limit])
    return shown if len(cells) <= limit else f"{shown} and {len(cells) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def _from_json(texts: Sequence[str | None]) -> list[Any]:
    return [None if text is None else json.loads(text) for text in texts]


def _trimmed(cells: pa.Array) -> pa.Array:
    # As int8, whitespace and non-ASCII bytes are all at most 32, so one minimum rules out both.
    if len(cells) == cells.null_count or text_bytes(cells)[0].min(initial=127) > ord(" "):
        return cells
    trimmed = pc.ascii_trim(cells, _ASCII_SPACES)
    is_accented = pc.invert(pc.fill_null(pc.string_is_ascii(cells), True))
    if not pc.any(is_accented).as_py():
        return trimmed
    accented = pc.dictionary_encode(cells.filter(is_accented))
    texts = pa.array(map(cell_text, accented.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(trimmed, is_accented, texts.take(accented.indices))
