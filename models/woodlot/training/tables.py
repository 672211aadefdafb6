"""The two forms of a table to train on, which give the same targets, schema and features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.data import FeatureMatrix
from woodlot.hosts import Hosts
from woodlot.io import StoredTable
from woodlot.memory import release_unused_memory
from woodlot.schema import Schema, Table, Target
from woodlot.streams import Streamed


@dataclass(frozen=True)
class LoadedTable:
    table: Table

    @property
    def header(self) -> Table:
        return self.table

    def select(self, names: Sequence[str]) -> Table:
        return self.table.select(names)

    def take(self, names: Sequence[str], positions: Integers) -> Table:
        """These columns of some ascending rows."""
        part = self.table.select(names)
        is_whole = len(positions) == part.data.num_rows
        return part if is_whole else part.with_data(part.data.take(positions))

    def targets(self, target: Target) -> Array:
        return target.encode(self.table)

    def encode(self, names: Sequence[str], positions: Integers) -> tuple[Schema, FeatureMatrix]:
        """The schema that these columns have in these rows, and their features."""
        inputs = self.take(names, positions)
        schema = Schema.of_table(inputs, names)
        return schema, schema.encode(inputs)[0]


@dataclass(frozen=True)
class StreamedTable:
    """A stored table that is trained on where it lies. Only targets and the like are loaded."""

    stored: StoredTable
    hosts: Hosts

    @property
    def header(self) -> Table:
        return self.stored.header

    def select(self, names: Sequence[str]) -> Table:
        release_unused_memory()
        return self.stored.read(names)

    def take(self, names: Sequence[str], positions: Integers) -> Table:
        """These columns of some ascending rows."""
        parts = []
        for group, rows in enumerate(self.stored.groups):
            start, stop = positions.searchsorted([rows.start, rows.stop])
            if start < stop:
                cells = self.stored.read(names, group).data
                parts.append(cells.take(positions[start:stop] - rows.start))
        return self.header.select(names).with_data(pa.concat_tables(parts))

    def targets(self, target: Target) -> Array:
        """What `Target.encode` gives, with classes in half the room."""
        release_unused_memory()
        targets = np.empty(self.stored.n_rows, np.float32 if target.classes else np.float64)
        for group, rows in enumerate(self.stored.groups):
            targets[rows] = target.encode(self.stored.read([target.name], group))
        return targets

    def encode(self, names: Sequence[str], positions: Integers) -> tuple[Schema, FeatureMatrix]:
        schema = self._schema(names, positions)
        sizes = [rows.stop - rows.start for rows in self.stored.groups]
        read = partial(_encode_group, self.stored, schema)
        values = Streamed.of(read, sizes, len(schema.feature_names), self.hosts)
        return schema, schema.encode_rows([])[0].holding(values.subset(positions))

    def _schema(self, names: Sequence[str], positions: Integers) -> Schema:
        """What `Schema.of_table` gives for these rows."""
        is_kept = np.zeros(self.stored.n_rows, bool)
        is_kept[positions] = True
        groups = list(enumerate(np.packbits(is_kept[rows]) for rows in self.stored.groups))
        parts = iter(self.hosts.map(partial(_distinct_words, self.stored, names), groups))
        seen = next(parts)
        for part in parts:
            seen = [pc.unique(pa.chunked_array(pair)) for pair in zip(seen, part, strict=True)]
        return Schema.of_columns(self.header.select(names).columns, seen)


def _distinct_words(
    stored: StoredTable, names: Sequence[str], group: tuple[int, Array]
) -> list[pa.Array]:
    """For each column, a gap if the group's kept rows have one, and all their different words."""
    part = stored.read(names, group[0])
    is_kept = np.unpackbits(group[1], count=part.data.num_rows).view(bool)
    data = part.data if is_kept.all() else part.data.filter(is_kept)
    return [
        pc.unique(cells) if column.holds_strings else pa.nulls(min(1, cells.null_count), cells.type)
        for column, cells in zip(part.columns, data.columns, strict=True)
    ]


def _encode_group(stored: StoredTable, schema: Schema, group: int) -> Floats:
    values: Floats = schema.encode(stored.read(schema.names, group))[0].values
    return values
