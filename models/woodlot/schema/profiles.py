"""Column profiles: missing and distinct counts, range, mean and commonest values.

They are accumulated one chunk at a time, in memory that does not grow with the number of rows.
"""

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
from woodlot.schema.columns import Column, Content
from woodlot.schema.labels import merge_variants
from woodlot.schema.options import ColumnType
from woodlot.schema.tables import Table, json_cell
from woodlot.schema.target import Task, default_task, is_quantity, may_be_class_codes

_N_COMMONEST = 5
_N_AT_EACH_END = 25
_MAX_COUNTED_STRINGS = 50_000
_MAX_COUNTED_BYTES = 2**22
_MAX_BUFFERED_KEYS = 2**13
_KEYS_AT_ONCE = 2**21
_LONG_STRING_BYTES = 48
_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)

_MAX_VALUE_LENGTH = 200
_SAMPLE_STRINGS = 500


class ValueCount(BaseModel):
    value: bool | str
    rows: int


class ColumnProfile(BaseModel):
    """A column's summary statistics. A field is null if it does not apply to the column's type."""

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
    content: Content | None = Field(
        None,
        description="Of strings. `free_text` gets text features, `names` get those and a category, "
        "and `identifiers` are left out of training.",
    )

    @property
    def task(self) -> Task:
        """The task that training would infer with this column as the target."""
        # Profiles stored by release 0.1.0 have no `is_quantity`, so None does not rule out codes.
        may_be_codes = may_be_class_codes(self.distinct, is_integer=isinstance(self.min, int))
        are_codes = may_be_codes and not self.is_quantity
        return default_task(self.type, self.distinct, are_class_codes=are_codes)


def profile_chunks(head: Table, chunks: Iterable[pa.Table]) -> list[ColumnProfile]:
    """Profile a typed table, given its header and its rows in chunks."""
    with SpillFile() as scratch:
        found = [ColumnStatistics(scratch) for _ in head.columns]
        for chunk in chunks:
            for statistics, values in zip(found, chunk.columns, strict=True):
                statistics.add(values)
        return list(map(profile_of, head.columns, head.data.schema.types, found))


class SpillFile:
    """A temporary file for the sorted runs of all of a table's columns, created on first use."""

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


class ColumnStatistics:
    """Running statistics of a typed column: counts of strings and booleans, extremes of others."""

    def __init__(self, scratch: SpillFile) -> None:
        self.n_present = self.n_missing = 0
        self.total = 0.0
        self.strings: DistinctCells | None = None
        """Each string with its row count. Past a limit, only the commonest so far are counted."""
        self.has_all_strings = True
        self.extremes: Array = np.zeros(0)
        """The lowest and highest distinct values, in order. Dates and times are integers here."""
        self.extreme_counts: Integers = np.zeros(0, np.int64)
        self._distinct = _DistinctCounter(scratch)
        self._sample: list[tuple[int, str]] = []
        """The strings with the lowest hashes, each after its hash."""

    def add(self, values: pa.ChunkedArray, counts: Integers | None = None) -> None:
        """Add a chunk. `counts` gives the rows that each value represents, if not one."""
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
            self._add_strings(values, counts)
        else:
            self._add_ordered(values, counts)

    @cached_property
    def n_distinct(self) -> int:
        """The number of distinct values. It is cached, so read it only after the last chunk."""
        if self.strings is not None and self.has_all_strings:
            return len(self.strings.values)
        return self._distinct.count()

    @cached_property
    def sample(self) -> list[str]:
        """Some distinct strings, whatever the order of rows. Read it after the last chunk."""
        if self.strings is not None and self.has_all_strings:
            for chunk in filter(len, self.strings.values.chunks):
                self._add_to_sample(chunk, _prefix_hashes(chunk))
        return [text for _, text in self._sample]

    def _add_to_sample(self, strings: pa.Array, hashes: Array) -> None:
        is_full = len(self._sample) == _SAMPLE_STRINGS
        highest = (
            np.uint64(self._sample[-1][0]) if is_full else np.unique(hashes)[:_SAMPLE_STRINGS][-1]
        )
        rows = np.flatnonzero(hashes <= highest)
        texts = map(_ends_of, strings.take(rows).to_pylist())
        found = zip(hashes[rows].tolist(), texts, strict=True)
        self._sample = sorted({*self._sample, *found})[:_SAMPLE_STRINGS]

    def _add_strings(self, values: pa.ChunkedArray, counts: Integers | None) -> None:
        strings = self.strings or DistinctCells.of(values[:0])
        is_full = (
            len(strings.values) > _MAX_COUNTED_STRINGS or strings.values.nbytes > _MAX_COUNTED_BYTES
        )
        if self.has_all_strings and is_full:
            self._add_hashes(strings.values)
            top = np.argsort(-strings.counts, kind="stable")[:_N_COMMONEST]
            strings = DistinctCells.of(strings.values.take(top), strings.counts[top])
            self.has_all_strings = False
        counts = np.ones(len(values), np.int64) if counts is None else counts
        if not self.has_all_strings:
            self._add_hashes(values)
            is_counted = pc.is_in(values, strings.values).to_numpy()
            values, counts = values.filter(is_counted), counts[is_counted]
        self.strings = strings.merged_with(values, counts)

    def _add_hashes(self, values: pa.ChunkedArray) -> None:
        by_chunk = []
        for chunk in filter(len, values.chunks):
            hashes = _prefix_hashes(chunk)
            self._add_to_sample(chunk, hashes)
            if (is_long := pc.binary_length(chunk).to_numpy() > _LONG_STRING_BYTES).any():
                long = chunk.filter(is_long).to_numpy(zero_copy_only=False)
                hashes[is_long] = np.fromiter(map(hash, long), np.int64).view(np.uint64)
            by_chunk.append(hashes)
        self._distinct.add(_distinct(np.sort(np.concatenate(by_chunk))))

    def _add_ordered(self, values: pa.ChunkedArray, counts: Integers | None) -> None:
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
        numbers = values.to_numpy()
        if counts is None:
            ordered = np.sort(numbers)
            unique = _distinct(ordered)
        else:
            order = np.argsort(numbers)
            ordered, unique = np.repeat(numbers[order], counts[order]), _distinct(numbers[order])
        with np.errstate(all="ignore"):
            self.total += float(ordered.sum(dtype=np.float64))
        self._distinct.add(unique)
        ends = _both_ends(unique)
        found = ordered.searchsorted(ends, "right") - ordered.searchsorted(ends)
        merged, index = np.unique(
            np.append(self.extremes.astype(ends.dtype), ends), return_inverse=True
        )
        self.extremes = _both_ends(merged)
        totals = np.bincount(index, np.append(self.extreme_counts, found)).astype(np.int64)
        self.extreme_counts = _both_ends(totals)


def profile_of(column: Column, kind: pa.DataType, found: ColumnStatistics) -> ColumnProfile:
    """A column's profile from its statistics. `kind` is its Arrow storage type."""
    profile = ColumnProfile(
        name=column.name, type=column.type, missing=found.n_missing, distinct=found.n_distinct
    )
    profile.content = column.content
    if found.strings is not None and column.type != "text":
        merged = merge_variants(found.strings.values, column.case_variants)
        strings = DistinctCells.of(merged, found.strings.counts)
        profile.distinct -= len(merged) - len(strings.values)
        top = np.argsort(-strings.counts, kind="stable")[:_N_COMMONEST]
        profile.commonest = [
            ValueCount(
                value=cell if isinstance(cell, bool) else cell[:_MAX_VALUE_LENGTH], rows=rows
            )
            for cell, rows in zip(
                strings.values.take(top).to_pylist(), strings.counts[top], strict=True
            )
        ]
    elif len(found.extremes):
        profile.min, profile.max = map(
            json_cell, pa.array(found.extremes[[0, -1]]).cast(kind).tolist()
        )
    if column.type == "number" and found.n_present:
        profile.mean = found.total / found.n_present if np.isfinite(found.total) else None
        if may_be_class_codes(profile.distinct, is_integer=pa.types.is_integer(kind)):
            profile.is_quantity = is_quantity(column.name, found.extremes, found.extreme_counts)
    return profile


class _DistinctCounter:
    """Counts distinct keys exactly. Sorted runs spill to disk, and are merged range by range."""

    _STRIDE = 256

    def __init__(self, scratch: SpillFile) -> None:
        self._scratch = scratch
        self._held: Array | None = None
        self._runs: list[tuple[int, int, Array]] = []
        """Each run's offset, its length, and every `_STRIDE`-th key as an index."""

    def add(self, keys: Array) -> None:
        """`keys` are sorted and distinct."""
        if self._held is not None and len(self._held) <= _MAX_BUFFERED_KEYS:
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
        """The number of distinct keys in [low, high)."""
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


def _ends_of(text: str) -> str:
    """A long text without its middle."""
    half = _MAX_VALUE_LENGTH // 2
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:half]} {text[-half:]}"


def _prefix_hashes(strings: pa.Array) -> Array:
    """A 64-bit hash of each string's length and first bytes, by NumPy, which releases the GIL."""
    text, offsets = text_bytes(strings)
    lengths, padded = np.diff(offsets), np.concatenate([text, np.zeros(8, np.int8)])
    eight_bytes = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    hashes = lengths.astype(np.uint64)
    for start in range(0, min(int(lengths.max()), _LONG_STRING_BYTES), 8):
        n_bytes = (lengths - start).clip(0, 8).astype(np.uint64)
        mixed = eight_bytes[np.minimum(offsets[:-1] + start, len(text))] << (64 - 8 * n_bytes)
        mixed ^= hashes * _ODD_MIXER
        mixed = (mixed ^ (mixed >> 32)) * _ODD_MIXER
        hashes = np.where(n_bytes > 0, mixed ^ (mixed >> 29), hashes)
    return hashes


def _both_ends(values: Array) -> Array:
    if len(values) <= 2 * _N_AT_EACH_END:
        return values
    return np.concatenate([values[:_N_AT_EACH_END], values[-_N_AT_EACH_END:]])
