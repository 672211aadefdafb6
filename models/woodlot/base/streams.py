"""Feature rows that are not in memory, and are read again for each use."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.hosts import Hosts

Result = TypeVar("Result")

ReadPart: TypeAlias = Callable[[int], Floats]
"""All the rows of one numbered part of a table. It must pickle."""

_CHUNK_CELLS = 2**23


class Chunk(NamedTuple):
    """The chosen rows of some consecutive parts: one task's worth."""

    parts: range
    chosen: Array
    """A bit for each of their rows."""
    rows: slice
    """Their place among all the chosen rows."""

    def read(self, read_part: ReadPart) -> Iterator[Floats]:
        is_chosen, start = np.unpackbits(self.chosen).view(bool), 0
        for part in self.parts:
            values = read_part(part)
            yield values[is_chosen[start : start + len(values)]]
            start += len(values)


@dataclass(frozen=True, eq=False)
class StreamedArray:
    """Stands in for an array of rows by features. Any indexing is a pass over the table."""

    read_part: ReadPart
    chunks: Sequence[Chunk]
    n_features: int
    hosts: Hosts

    @classmethod
    def of(cls, read_part: ReadPart, part_sizes: Sequence[int], width: int, hosts: Hosts) -> Self:
        step, chunks, start = max(1, _CHUNK_CELLS // (width * part_sizes[0])), [], 0
        for first in range(0, len(part_sizes), step):
            parts = range(len(part_sizes))[first : first + step]
            size = sum(part_sizes[first : first + step])
            chunks.append(
                Chunk(parts, np.packbits(np.ones(size, bool)), slice(start, start + size))
            )
            start += size
        return cls(read_part, chunks, width, hosts)

    def __len__(self) -> int:
        return self.chunks[-1].rows.stop if self.chunks else 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def size(self) -> int:
        return len(self) * self.n_features

    def subset(self, rows: Integers) -> Self:
        """Ascending, distinct rows, which stay where they are."""
        chunks = []
        for chunk in self.chunks:
            # In the rows' own type, or NumPy would convert them all.
            bounds = np.array([chunk.rows.start, chunk.rows.stop], rows.dtype)
            start, stop = rows.searchsorted(bounds).tolist()
            if start < stop:
                before = np.unpackbits(chunk.chosen)
                is_chosen = np.zeros(len(before), bool)
                is_chosen[np.flatnonzero(before)[rows[start:stop] - chunk.rows.start]] = True
                chunks.append(Chunk(chunk.parts, np.packbits(is_chosen), slice(start, stop)))
        return replace(self, chunks=chunks)

    def map(self, task: Callable[[Floats], Result]) -> Iterator[Result]:
        """Apply a task to the rows, some at a time and in order. They stay on their hosts."""
        for results in self.hosts.map(partial(_apply, task, self.read_part), self.chunks):
            yield from results

    def stacked(self, task: Callable[[Floats], Floats], width: int) -> Floats:
        """For a task that gives so many numbers for each row."""
        results, start = np.empty((len(self), width)), 0
        for part in self.map(task):
            results[start : start + len(part)] = part
            start += len(part)
        return results

    def __getitem__(self, index: Any) -> Floats:
        """Rows, by a slice or in any order, and optionally a slice of the features."""
        rows, features = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        distinct, places = np.unique(rows, return_inverse=True)
        width = len(range(*features.indices(self.n_features)))
        values = self.subset(distinct).stacked(partial(_columns, features), width)
        return values if np.array_equal(distinct, rows) else values[places]


def count_chunks(n_rows: int, n_features: int) -> int:
    """About how many threads a table can keep busy."""
    return 1 + n_rows * n_features // _CHUNK_CELLS


def _columns(features: slice, values: Floats) -> Floats:
    return np.ascontiguousarray(values[:, features])  # A view would keep the other columns.


def _apply(task: Callable[[Floats], Result], read_part: ReadPart, chunk: Chunk) -> list[Result]:
    return [task(values) for values in chunk.read(read_part) if len(values)]
