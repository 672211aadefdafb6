"""`StreamedArray`: a feature matrix that stays on disk and is read again on each pass.

The table is stored in row groups. Consecutive row groups form a `Chunk`, the work of one task.
A subset of the rows is a bit mask on each chunk, so a fold copies no features.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.hosts import Hosts

Result = TypeVar("Result")

ReadRowGroup: TypeAlias = Callable[[int], Floats]
"""Reads the features of one row group, given its index. It must be picklable."""

_CHUNK_CELLS = 2**23


class Chunk(NamedTuple):
    """The selected rows of some consecutive row groups."""

    row_groups: range
    mask: Array
    """A packed bit for each row of the row groups, set if the row is selected."""
    rows: slice
    """The position of the selected rows in the `StreamedArray`."""

    def read(self, read_row_group: ReadRowGroup) -> Iterator[Floats]:
        is_selected, start = np.unpackbits(self.mask).view(bool), 0
        for row_group in self.row_groups:
            values = read_row_group(row_group)
            yield values[is_selected[start : start + len(values)]]
            start += len(values)


@dataclass(frozen=True, eq=False)
class StreamedArray:
    """A stand-in for an array of rows by features. Each indexing operation reads the table."""

    read_row_group: ReadRowGroup
    chunks: Sequence[Chunk]
    n_features: int
    hosts: Hosts

    @classmethod
    def of(
        cls, read_row_group: ReadRowGroup, group_sizes: Sequence[int], width: int, hosts: Hosts
    ) -> Self:
        """All rows of a table with `width` features, whose row groups have `group_sizes`."""
        step, chunks, start = max(1, _CHUNK_CELLS // (width * group_sizes[0])), [], 0
        for first in range(0, len(group_sizes), step):
            row_groups = range(len(group_sizes))[first : first + step]
            size = sum(group_sizes[first : first + step])
            chunks.append(
                Chunk(row_groups, np.packbits(np.ones(size, bool)), slice(start, start + size))
            )
            start += size
        return cls(read_row_group, chunks, width, hosts)

    def __len__(self) -> int:
        return self.chunks[-1].rows.stop if self.chunks else 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def size(self) -> int:
        return len(self) * self.n_features

    def subset(self, rows: Integers) -> Self:
        """Select ascending, distinct rows without reading them."""
        chunks = []
        for chunk in self.chunks:
            # With another dtype, searchsorted would copy `rows`.
            bounds = np.array([chunk.rows.start, chunk.rows.stop], rows.dtype)
            start, stop = rows.searchsorted(bounds).tolist()
            if start < stop:
                old_mask = np.unpackbits(chunk.mask)
                is_selected = np.zeros(len(old_mask), bool)
                is_selected[np.flatnonzero(old_mask)[rows[start:stop] - chunk.rows.start]] = True
                chunks.append(Chunk(chunk.row_groups, np.packbits(is_selected), slice(start, stop)))
        return replace(self, chunks=chunks)

    def map(self, task: Callable[[Floats], Result]) -> Iterator[Result]:
        """Run a task on each row group, on the host that reads it. Results come in order."""
        return self.map_numbered(partial(_ignoring_number, task))

    def map_numbered(self, task: Callable[[int, Floats], Result]) -> Iterator[Result]:
        """Like `map`, for a task that also takes the row group's index."""
        for results in self.hosts.map(partial(_apply, task, self.read_row_group), self.chunks):
            yield from results

    def stacked(self, task: Callable[[Floats], Floats], width: int) -> Floats:
        """Run a task that returns `width` numbers for each row, and stack the results."""
        results, start = np.empty((len(self), width)), 0
        for block in self.map(task):
            results[start : start + len(block)] = block
            start += len(block)
        return results

    def __getitem__(self, index: Any) -> Floats:
        """Load rows, given as a slice or in any order, and optionally a slice of the features."""
        rows, features = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        distinct, inverse = np.unique(rows, return_inverse=True)
        width = len(range(*features.indices(self.n_features)))
        values = self.subset(distinct).stacked(partial(_columns, features), width)
        return values if np.array_equal(distinct, rows) else values[inverse]


def count_chunks(n_rows: int, n_features: int) -> int:
    """The approximate number of chunks in a table, which limits the useful number of threads."""
    return 1 + n_rows * n_features // _CHUNK_CELLS


def _columns(features: slice, values: Floats) -> Floats:
    return np.ascontiguousarray(values[:, features])  # A view would keep the other columns.


def _ignoring_number(task: Callable[[Floats], Result], _: int, values: Floats) -> Result:
    return task(values)


def _apply(
    task: Callable[[int, Floats], Result], read_row_group: ReadRowGroup, chunk: Chunk
) -> list[Result]:
    numbered = zip(chunk.row_groups, chunk.read(read_row_group), strict=True)
    return [task(number, values) for number, values in numbered if len(values)]
