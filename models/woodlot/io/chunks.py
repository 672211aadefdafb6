"""Helpers for a long table that passes through memory in chunks of rows."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Integers
from woodlot.base.warnings import WarningItem
from woodlot.schema.cells import concat_columns
from woodlot.schema.tables import RawTable

Item = TypeVar("Item")


def concat_chunks(chunks: Iterable[RawTable]) -> RawTable:
    """The chunks of one file as a single table."""
    first, *others = all_chunks = list(chunks)
    if not others:
        return first
    names = first.cells.column_names
    return replace(
        first,
        cells=pa.table(
            [concat_columns([chunk.cells[name] for chunk in all_chunks]) for name in names], names
        ),
        warnings=[warning for chunk in all_chunks for warning in chunk.warnings],
        orders=others[-1].orders,
        first_row_without={
            name: row
            for chunk in reversed(all_chunks)
            for name, row in chunk.first_row_without.items()
        },
        row_numbers=concat_row_numbers(
            [(chunk.cells.num_rows, chunk.row_numbers) for chunk in all_chunks]
        ),
    )


def concat_row_numbers(chunks: list[tuple[int, Integers | None]]) -> Integers | None:
    """Join the chunks' row numbers, given as pairs of a row count and `RawTable.row_numbers`."""
    explicit = [numbers for _, numbers in chunks if numbers is not None]
    n_implicit = sum(n_rows for n_rows, numbers in chunks if numbers is None)
    return np.concatenate([np.arange(1, n_implicit + 1), *explicit]) if explicit else None


class Rechunker:
    """Returns the rows of a stream of tables in chunks of any requested size."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables = iter(tables)
        self._rest: pa.Table | None = None

    def take(self, n_rows: int, enough_bytes: float = math.inf) -> pa.Table:
        """The next `n_rows` rows. Returns fewer at the end, or once they fill `enough_bytes`."""
        rest = next(self._tables) if self._rest is None else self._rest
        while rest.num_rows < n_rows and rest.nbytes < enough_bytes:
            if (table := next(self._tables, None)) is None:
                break
            rest = pa.concat_tables([rest, table])
        self._rest = rest[n_rows:]
        return rest[:n_rows]


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Produce the next item on another thread while the caller works on the current one."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, source, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, source, None)
            yield item


class ChunkWarnings:
    """Merges the chunks' warnings: keeps the first per code and column, and names its rows."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str | None], tuple[str, WarningItem]] = {}
        self._repeated: set[tuple[str, str | None]] = set()
        self._n_rows = self._n_chunks = 0

    def add(self, n_rows: int, warnings: Iterable[WarningItem]) -> None:
        prefix = f"among rows {self._n_rows + 1:,} to {self._n_rows + n_rows:,}, "
        self._n_rows, self._n_chunks = self._n_rows + n_rows, self._n_chunks + 1
        for warning in warnings:
            key = warning["code"], warning.get("column")
            if self._first.setdefault(key, (prefix, warning))[0] != prefix:
                self._repeated.add(key)

    def merged(self) -> list[WarningItem]:
        if self._n_chunks == 1:
            return [warning for _, warning in self._first.values()]
        merged = []
        for key, (prefix, first) in self._first.items():
            later = "; later rows too" if key in self._repeated else ""
            merged.append(first | {"message": prefix + first["message"] + later})
        return merged
