"""Cells as Python values. Rules run once for each distinct cell of a column, not once a row."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.arrays import Integers

MIXED = pa.json_()
"""The type of a column whose cells differ in JSON type. Each is held as its JSON text."""

_LONGEST_SAMPLE = 60


@dataclass(frozen=True)
class DistinctCells:
    """A column's different cells, None included, in the order in which they first appear."""

    cells: list[Any]
    index_of_row: Integers

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "DistinctCells":
        is_mixed = column.type == MIXED
        if is_mixed:
            column = column.cast(pa.string())
        elif pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if len(column) == 0:
            return cls([], np.zeros(0, np.int32))
        if pa.types.is_null(column.type):
            return cls([None], np.zeros(len(column), np.int32))
        encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
        cells = encoded.dictionary.to_pylist()
        return cls(_from_json(cells) if is_mixed else cells, encoded.indices.to_numpy())

    def counts(self) -> Integers:
        return np.bincount(self.index_of_row, minlength=len(self.cells))

    def first_row(self, index: int) -> int:
        return int(np.argmax(self.index_of_row == index))


def python_cells(column: pa.ChunkedArray) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    return _from_json(cells) if column.type == MIXED else cells


def _from_json(texts: Sequence[str | None]) -> list[Any]:
    return [None if text is None else json.loads(text) for text in texts]


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def cell_text(cell: Any) -> str:
    """A cell's trimmed spelling. JSON does not tell 7.0 from 7, so both are "7"."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip().replace("\N{NO-BREAK SPACE}", " "))
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    return str(cell)


def quote(cell: Any) -> str:
    """A cell as a message shows it."""
    text = cell_text(cell)
    if len(text) > _LONGEST_SAMPLE:
        text = text[:_LONGEST_SAMPLE] + "..."
    return repr(text) if isinstance(cell, str) else text


def quote_some(cells: Sequence[Any], limit: int = 3) -> str:
    shown = ", ".join(quote(cell) for cell in cells[:limit])
    return shown if len(cells) <= limit else f"{shown} and {len(cells) - limit:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
