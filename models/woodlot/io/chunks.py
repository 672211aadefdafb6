"""A long table passes through memory in parts. These join, recut and sum up such parts."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Integers
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.schema.cells import joined
from woodlot.schema.tables import RawTable

Item = TypeVar("Item")


def concat_chunks(parts: Iterable[RawTable]) -> RawTable:
    first, *others = every = list(parts)
    if not others:
        return first
    names = first.cells.column_names
    return replace(
        first,
        cells=pa.table([joined([part.cells[name] for part in every]) for name in names], names),
        warnings=[warning for part in every for warning in part.warnings],
        first_row_without={
            name: row for part in reversed(every) for name, row in part.first_row_without.items()
        },
        row_numbers=concat_row_numbers([(part.cells.num_rows, part.row_numbers) for part in every]),
    )


def concat_row_numbers(parts: list[tuple[int, Integers | None]]) -> Integers | None:
    """From each part's row count and numbers. A part has none until a line has been left out."""
    moved = [numbers for _, numbers in parts if numbers is not None]
    n_unmoved = sum(n_rows for n_rows, numbers in parts if numbers is None)
    return np.concatenate([np.arange(1, n_unmoved + 1), *moved]) if moved else None


class Rechunker:
    """Hands out consecutive rows in other counts than they come in."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables = iter(tables)
        self._rest: pa.Table | None = None

    def take(self, n_rows: int, enough_bytes: float = math.inf) -> pa.Table:
        """Fewer rows at the end, or if they are that large."""
        rest = next(self._tables) if self._rest is None else self._rest
        while rest.num_rows < n_rows and rest.nbytes < enough_bytes:
            if (table := next(self._tables, None)) is None:
                break
            rest = pa.concat_tables([rest, table])
        self._rest = rest[n_rows:]
        return rest[:n_rows]


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Makes the next item on another thread, while the caller works on this one."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield item


class PartWarnings:
    """Keeps the first warning of each kind and column, and says which rows it is about."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str | None], tuple[str, WarningItem]] = {}
        self._repeated: set[tuple[str, str | None]] = set()
        self._n_rows = self._n_parts = 0

    def add(self, n_rows: int, warnings: Iterable[WarningItem]) -> None:
        place = f"among rows {self._n_rows + 1:,} to {self._n_rows + n_rows:,}, "
        self._n_rows, self._n_parts = self._n_rows + n_rows, self._n_parts + 1
        for warning in warnings:
            key = warning["code"], warning.get("column")
            if self._first.setdefault(key, (place, warning))[0] != place:
                self._repeated.add(key)

    def merged(self) -> list[WarningItem]:
        if self._n_parts == 1:
            return [warning for _, warning in self._first.values()]
        merged = []
        for key, (place, first) in self._first.items():
            later = "; later rows too" if key in self._repeated else ""
            merged.append(first | {"message": place + first["message"] + later})
        return merged
