"""Counts a column's values a part at a time, in memory that does not grow with its length."""

import tempfile
import threading
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from woodlot.base.arrays import Array, Integers
from woodlot.schema.cells import DistinctCells, is_text, text_bytes
from woodlot.schema.columns import Column
from woodlot.schema.labels import merge_variants
from woodlot.schema.options import ColumnType
from woodlot.schema.tables import Table, json_cell
from woodlot.schema.target import MAX_INTEGER_CLASSES, is_quantity

N_COMMONEST = 5
_N_AT_EACH_END = 25
_MOST_COUNTED_WORDS = 50_000
_MOST_COUNTED_BYTES = 2**22
_MOST_HELD_KEYS = 2**13
_KEYS_AT_ONCE = 2**21
_LONG_WORD_BYTES = 48
_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)


class SpillFile:
    """One temporary file for the sorted runs of all of a table's columns. It opens when needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115

    def __enter__(self) -> "SpillFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, keys: Array) -> int:
        with self._lock:
            self._file.rollover()
            offset = self._file.seek(0, 2)
            self._file.write(keys.data)
            return offset

    def read(self, offset: int, keys: Array) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(keys.data)


class _DistinctCounter:
    """An exact count of different keys. Sorted runs go to disk, and are merged range by range."""

    _STRIDE = 256

    def __init__(self, scratch: SpillFile) -> None:
        self._scratch = scratch
        self._held: Array | None = None
        self._runs: list[tuple[int, int, Array]] = []
        """Each run's offset and length, and every so many of its keys."""

    def add(self, keys: Array) -> None:
        """`keys` are sorted and distinct."""
        if self._held is not None and len(self._held) <= _MOST_HELD_KEYS:
            keys = _distinct(np.sort(np.append(self._held, keys)))
        else:
            self._spill()
        self._held = keys

    def count(self) -> int:
        if not self._runs:
            return 0 if self._held is None else len(self._held)
        self._spill()
        marks = np.sort(np.concatenate([marks for _, _, marks in self._runs]))
        edges = [None, *marks[:: _KEYS_AT_ONCE // self._STRIDE][1:], None]
        return sum(self._count_between(low, high) for low, high in pairwise(edges))

    def _spill(self) -> None:
        if (keys := self._held) is not None and len(keys):
            self._runs.append((self._scratch.append(keys), len(keys), keys[:: self._STRIDE].copy()))
        self._held = None

    def _count_between(self, low: float | None, high: float | None) -> int:
        """The keys from `low` on, and below `high`."""
        spans = []
        for offset, length, marks in self._runs:
            first = 0 if low is None else max(0, int(marks.searchsorted(low)) - 1)
            last = len(marks) if high is None else int(marks.searchsorted(high))
            start, stop = first * self._STRIDE, min(length, last * self._STRIDE)
            spans.append((offset + start * marks.itemsize, stop - start))
        keys, filled = np.empty(sum(size for _, size in spans), self._runs[0][2].dtype), 0
        for offset, size in spans:
            self._scratch.read(offset, keys[filled : filled + size])
            filled += size
        keys.sort()
        first = 0 if low is None else int(keys.searchsorted(low))
        return len(_distinct(keys[first : None if high is None else keys.searchsorted(high)]))


def _distinct(ordered: Array) -> Array:
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


class ColumnStatistics:
    """Of typed values. Words and booleans get counts; numbers, dates and times get their ends."""

    def __init__(self, scratch: SpillFile) -> None:
        self.n_present = self.n_missing = 0
        self.total = 0.0
        self.words: DistinctCells | None = None
        """Every word with its rows. Once there are too many, only the commonest until then."""
        self.has_all_words = True
        self.ends: Array = np.zeros(0)
        """The lowest and the highest values, in order. Dates and times are integers here."""
        self.end_counts: Integers = np.zeros(0, np.int64)
        self._distinct = _DistinctCounter(scratch)

    def add(self, values: pa.ChunkedArray, counts: Integers | None = None) -> None:
        """`counts` are the rows that each value stands for, if not one."""
        n_rows = len(values) if counts is None else int(counts.sum())
        if values.null_count:
            counts = None if counts is None else counts[values.is_valid().to_numpy()]
            values = values.drop_null()
        n_present = len(values) if counts is None else int(counts.sum())
        self.n_present += n_present
        self.n_missing += n_rows - n_present
        if not n_present:
            return
        if is_text(values) or pa.types.is_boolean(values.type):
            self._add_words(values, counts)
        else:
            self._add_ordered(values, counts)

    @cached_property
    def n_distinct(self) -> int:
        """To be read once every part has been added."""
        if self.words is not None and self.has_all_words:
            return len(self.words.values)
        return self._distinct.count()

    def _add_words(self, values: pa.ChunkedArray, counts: Integers | None) -> None:
        words = self.words or DistinctCells.of(values[:0])
        is_full = (
            len(words.values) > _MOST_COUNTED_WORDS or words.values.nbytes > _MOST_COUNTED_BYTES
        )
        if self.has_all_words and is_full:
            self._add_hashes(words.values)
            top = np.argsort(-words.counts, kind="stable")[:N_COMMONEST]
            words = DistinctCells.of(words.values.take(top), words.counts[top])
            self.has_all_words = False
        counts = np.ones(len(values), np.int64) if counts is None else counts
        if not self.has_all_words:
            self._add_hashes(values)
            is_counted = pc.is_in(values, words.values).to_numpy()
            values, counts = values.filter(is_counted), counts[is_counted]
        self.words = words.merged_with(values, counts)

    def _add_hashes(self, values: pa.ChunkedArray) -> None:
        hashes = np.concatenate([_hashes(chunk) for chunk in values.chunks if len(chunk)])
        self._distinct.add(_distinct(np.sort(hashes)))

    def _add_ordered(self, values: pa.ChunkedArray, counts: Integers | None) -> None:
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
        numbers = values.to_numpy()
        if counts is None:
            ordered = np.sort(numbers)
            different = _distinct(ordered)
        else:
            order = np.argsort(numbers)
            ordered, different = np.repeat(numbers[order], counts[order]), _distinct(numbers[order])
        with np.errstate(all="ignore"):
            self.total += float(ordered.sum(dtype=np.float64))
        self._distinct.add(different)
        ends = _both_ends(different)
        found = ordered.searchsorted(ends, "right") - ordered.searchsorted(ends)
        merged, index = np.unique(
            np.append(self.ends.astype(ends.dtype), ends), return_inverse=True
        )
        self.ends = _both_ends(merged)
        totals = np.bincount(index, np.append(self.end_counts, found)).astype(np.int64)
        self.end_counts = _both_ends(totals)


def _hashes(words: pa.Array) -> Array:
    """64 bits for each word. NumPy mixes short ones eight bytes at a time, on any thread."""
    text, offsets = text_bytes(words)
    lengths, padded = np.diff(offsets), np.concatenate([text, np.zeros(8, np.int8)])
    eight_bytes = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    hashes = lengths.astype(np.uint64)
    for start in range(0, min(int(lengths.max()), _LONG_WORD_BYTES), 8):
        n_bytes = (lengths - start).clip(0, 8).astype(np.uint64)
        mixed = eight_bytes[np.minimum(offsets[:-1] + start, len(text))] << (64 - 8 * n_bytes)
        mixed ^= hashes * _ODD_MIXER
        mixed = (mixed ^ (mixed >> 32)) * _ODD_MIXER
        hashes = np.where(n_bytes > 0, mixed ^ (mixed >> 29), hashes)
    if (is_long := lengths > _LONG_WORD_BYTES).any():
        long = words.filter(is_long).to_numpy(zero_copy_only=False)
        hashes[is_long] = np.fromiter(map(hash, long), np.int64).view(np.uint64)
    return hashes


def _both_ends(values: Array) -> Array:
    if len(values) <= 2 * _N_AT_EACH_END:
        return values
    return np.concatenate([values[:_N_AT_EACH_END], values[-_N_AT_EACH_END:]])


# MERGED from woodlot.schema.profiles:
# Each column at a glance, for a dataset's reply.


_LONGEST_VALUE = 200


class ValueCount(BaseModel):
    value: bool | str
    rows: int


class ColumnProfile(BaseModel):
    """A column at a glance. A field is null where the column's type has no such thing."""

    name: str
    type: ColumnType
    missing: int
    distinct: int
    min: int | float | str | None = Field(None, description="Of numbers, dates and times.")
    max: int | float | str | None = None
    mean: float | None = Field(None, description="Of numbers.")
    commonest: list[ValueCount] | None = Field(None, description="Of categories and booleans.")
    is_quantity: bool | None = Field(
        None,
        description="Of 3 to 20 different whole numbers: whether as a target they are taken for "
        "counts or amounts, not for classes.",
    )


def profile_chunks(head: Table, parts: Iterable[pa.Table]) -> list[ColumnProfile]:
    """Of a typed table whose rows come in parts."""
    with SpillFile() as scratch:
        found = [ColumnStatistics(scratch) for _ in head.columns]
        for part in parts:
            for statistics, values in zip(found, part.columns, strict=True):
                statistics.add(values)
        return list(map(profile_of, head.columns, head.data.schema.types, found))


def profile_of(column: Column, kind: pa.DataType, found: ColumnStatistics) -> ColumnProfile:
    """`kind` is the type that the column is stored in."""
    profile = ColumnProfile(
        name=column.name, type=column.type, missing=found.n_missing, distinct=found.n_distinct
    )
    if found.words is not None and column.type != "text":
        merged = merge_variants(found.words.values, column.case_variants)
        words = DistinctCells.of(merged, found.words.counts)
        profile.distinct -= len(merged) - len(words.values)
        top = np.argsort(-words.counts, kind="stable")[:N_COMMONEST]
        profile.commonest = [
            ValueCount(value=cell if isinstance(cell, bool) else cell[:_LONGEST_VALUE], rows=rows)
            for cell, rows in zip(
                words.values.take(top).to_pylist(), words.counts[top], strict=True
            )
        ]
    elif len(found.ends):
        profile.min, profile.max = map(json_cell, pa.array(found.ends[[0, -1]]).cast(kind).tolist())
    if column.type == "number" and found.n_present:
        profile.mean = found.total / found.n_present if np.isfinite(found.total) else None
        if pa.types.is_integer(kind) and 2 < profile.distinct <= MAX_INTEGER_CLASSES:
            profile.is_quantity = is_quantity(column.name, found.ends, found.end_counts)
    return profile
