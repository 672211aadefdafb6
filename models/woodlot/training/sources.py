"""A `TableSource` reads and encodes the columns of a training table, from memory or from disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.streams import StreamedArray
from woodlot.io import StoredTable
from woodlot.runtime.hosts import Hosts
from woodlot.runtime.memory import release_unused_memory
from woodlot.schema import Schema, Table, Target
from woodlot.schema.orders import with_orders
from woodlot.training.duplicates import hash_rows


@dataclass(frozen=True)
class LoadedTable:
    """A table in memory."""

    table: Table

    @property
    def header(self) -> Table:
        return self.table

    def with_orders(self, orders: Mapping[str, Sequence[Any]]) -> "LoadedTable":
        return LoadedTable(with_orders(self.table, orders))

    def with_header(self, header: Table) -> "LoadedTable":
        """The same rows, with other rules or warnings for their columns."""
        return LoadedTable(header.with_data(self.table.data))

    def select(self, names: Sequence[str]) -> Table:
        return self.table.select(names)

    def take(self, names: Sequence[str], positions: Integers) -> Table:
        """The named columns of some rows, whose positions must ascend."""
        selected = self.table.select(names)
        has_all_rows = len(positions) == selected.data.num_rows
        return selected if has_all_rows else selected.with_data(selected.data.take(positions))

    def targets(self, target: Target) -> Array:
        return target.encode(self.table)

    def encode(
        self, names: Sequence[str], positions: Integers, n_classes: int = 0
    ) -> tuple[Schema, FeatureMatrix]:
        """Infer a schema from the named columns of some rows, and encode those rows with it."""
        inputs = self.take(names, positions)
        schema = Schema.of_table(inputs, names).for_classes(n_classes)
        return schema, schema.encode(inputs)[0]


@dataclass(frozen=True)
class StreamedTable:
    """A table that stays on disk. Its methods give the same values as `LoadedTable`'s."""

    stored: StoredTable
    hosts: Hosts

    @property
    def header(self) -> Table:
        return self.stored.header

    def with_orders(self, orders: Mapping[str, Sequence[Any]]) -> "StreamedTable":
        return self.with_header(with_orders(self.header, orders))

    def with_header(self, header: Table) -> "StreamedTable":
        return replace(self, stored=self.stored.with_header(header))

    def select(self, names: Sequence[str]) -> Table:
        self._free_memory()
        return self.stored.read(names)

    def take(self, names: Sequence[str], positions: Integers) -> Table:
        chunks = []
        for group, rows in enumerate(self.stored.groups):
            start, stop = positions.searchsorted([rows.start, rows.stop])
            if start < stop:
                cells = self.stored.read(names, group).data
                chunks.append(cells.take(positions[start:stop] - rows.start))
        return self.header.select(names).with_data(pa.concat_tables(chunks))

    def targets(self, target: Target) -> Array:
        """Class indices are float32, to halve their memory."""
        self._free_memory()
        targets = np.empty(self.stored.n_rows, np.float32 if target.classes else np.float64)
        for group, rows in enumerate(self.stored.groups):
            targets[rows] = target.encode(self.stored.read([target.name], group))
        return targets

    def encode(
        self, names: Sequence[str], positions: Integers, n_classes: int = 0
    ) -> tuple[Schema, FeatureMatrix]:
        """One pass finds the categories. The features are a `StreamedArray`."""
        schema = self.schema(names, positions).for_classes(n_classes)
        sizes = [rows.stop - rows.start for rows in self.stored.groups]
        read = partial(_encode_row_group, self.stored, schema)
        values = StreamedArray.of(read, sizes, len(schema.feature_names), self.hosts)
        return schema, schema.encode_rows([])[0].with_values(values.subset(positions))

    def hashes(self, schema: Schema, positions: Integers) -> Integers:
        """The `hash_rows` of some rows, including any text, which streamed features lack."""
        groups = list(range(len(self.stored.groups)))
        hashes = self.hosts.map(partial(_hash_row_group, self.stored, schema), groups)
        return np.concatenate(list(hashes))[positions]

    def schema(self, names: Sequence[str], positions: Integers) -> Schema:
        is_kept = np.zeros(self.stored.n_rows, bool)
        is_kept[positions] = True
        masks = list(enumerate(np.packbits(is_kept[rows]) for rows in self.stored.groups))
        by_group = iter(self.hosts.map(partial(_distinct_strings, self.stored, names), masks))
        seen = next(by_group)
        for distinct in by_group:
            seen = [pc.unique(pa.chunked_array(pair)) for pair in zip(seen, distinct, strict=True)]
        return Schema.of_columns(self.header.select(names).columns, seen)

    def _free_memory(self) -> None:
        if len(self.stored.groups) > 1:  # For a small table this costs more than it saves.
            release_unused_memory()


TableSource: TypeAlias = LoadedTable | StreamedTable


def _distinct_strings(
    stored: StoredTable, names: Sequence[str], group_and_mask: tuple[int, Array]
) -> list[pa.Array]:
    """Each column's categories among a row group's kept rows, with a null if it has one."""
    group, mask = group_and_mask
    table = stored.read(names, group)
    is_kept = np.unpackbits(mask, count=table.data.num_rows).view(bool)
    data = table.data if is_kept.all() else table.data.filter(is_kept)
    return [
        pc.unique(cells)
        if (column.holds_strings and column.content != "free_text") or column.order
        else pa.nulls(min(1, cells.null_count), cells.type)
        for column, cells in zip(table.columns, data.columns, strict=True)
    ]


def _hash_row_group(stored: StoredTable, schema: Schema, group: int) -> Integers:
    return hash_rows(schema.encode(stored.read(schema.names, group))[0])


def _encode_row_group(stored: StoredTable, schema: Schema, group: int) -> Floats:
    values: Floats = schema.encode(stored.read(schema.names, group))[0].values
    return values
