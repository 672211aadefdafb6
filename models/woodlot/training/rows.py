"""The two forms of a table to train on, which give the same targets, schema and features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import binom

from woodlot.base.arrays import Array, Bools, Floats, Integers, positions_of
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.streams import StreamedArray
from woodlot.base.warnings import (
    WarningCode,
    WarningItem,
    warn,
)
from woodlot.evaluation import Slice
from woodlot.io import StoredTable
from woodlot.runtime.hosts import Hosts
from woodlot.runtime.memory import release_unused_memory
from woodlot.schema import RawTable, Schema, Table, Target
from woodlot.schema.cells import is_text
from woodlot.schema.tables import match_names
from woodlot.training.checks import read_weights
from woodlot.training.duplicates import group_duplicates, hash_rows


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
        values = StreamedArray.of(read, sizes, len(schema.feature_names), self.hosts)
        return schema, schema.encode_rows([])[0].with_values(values.subset(positions))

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


# MERGED from woodlot.training.time_order:
# Ranks rows in time, by a column of dates, periods or numbers.


_PERIOD = r"^(19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?(Q[1-4]|[MW]\d\d))$"


def holds_periods(cells: pa.ChunkedArray) -> bool:
    """Whether these are words such as 2024-03, 2024Q1 or 2024-W09, which sort in time order."""
    if not is_text(cells) or cells.null_count == len(cells):
        return False
    return all(
        pc.all(pc.match_substring_regex(part, _PERIOD)).as_py() is not False
        for part in (cells[:100], cells)
    )


def rank_in_time(cells: pa.ChunkedArray) -> Integers:
    """Equal times share a rank. Empty cells join the earliest, so they are never held out."""
    ranks = pc.rank(cells, tiebreaker="dense").cast(pa.int64()).to_numpy()
    return np.where(cells.is_null().to_numpy(), 1, ranks)


def read_times(table: Table, name: str, positions: Integers, *, allow_missing: bool) -> Integers:
    column_type, values = table.column(name).type, table.data[name].take(positions)
    if column_type not in ("datetime", "time", "number") and not holds_periods(values):
        raise InputError(
            "invalid_validation",
            f"time column {name!r} must hold dates or numbers, but its type is {column_type}; "
            "set its type in `types`, or name another column",
        )
    if values.null_count and not allow_missing:
        row = positions[pc.index(values.is_null(), True).as_py()] + 1
        raise InputError(
            "invalid_validation",
            f"time column {name!r} is empty in data row {row}, which so has no place in time; "
            "set 'validation.allow_missing' to only train on such rows",
        )
    return rank_in_time(values)


# MERGED from woodlot.training.labelled:
# The rows of a table that can be learnt from or measured on, and what else is known of them.


class EvaluationTable(NamedTuple):
    """A table that is read by another one's rules."""

    table: Table
    source: RawTable | Table
    """Its cells, which no typing of its own has touched."""


@dataclass(frozen=True, eq=False)
class LabelledRows:
    data: TrainingSet
    positions: Integers
    """Where each row of `data` stands in its table."""
    slices: dict[str, Slice]

    @classmethod
    def of(
        cls,
        table: Table,
        usable: "UsableRows",
        features: FeatureMatrix,
        schema: Schema,
        target: Target,
        slices: list[str],
    ) -> Self:
        is_streamed = features.is_streamed  # Then targets and weights are kept as small as can be.
        class_type = np.min_scalar_type(-len(target.classes)) if is_streamed else np.int64
        target_type = class_type if target.classes else np.float64
        data = TrainingSet(
            features=features,
            targets=np.require(usable.targets, target_type, ["C", "W"]),
            weights=usable.weights if is_streamed else np.require(usable.weights, None, ["C", "W"]),
            n_classes=len(target.classes),
            classes=tuple(target.classes),
            positive_index=1 if target.positive_index is None else target.positive_index,
            feature_names=tuple(schema.feature_names),
        )
        sliced = table.select(list(dict.fromkeys(slices))).with_case_merged().data
        subgroups = {
            name: Slice.of(sliced[name].take(usable.positions)) for name in sliced.column_names
        }
        return cls(data, usable.positions, subgroups)

    def take(self, rows: Integers) -> "LabelledRows":
        slices = {name: column.take(rows) for name, column in self.slices.items()}
        return LabelledRows(self.data.take(rows), self.positions[rows], slices)

    def grouped_by(self, table: Table, name: str) -> Self:
        """Rows without a value form one group."""
        values = table.select([name]).with_case_merged().data[name].take(self.positions)
        groups = pc.index_in(values, pc.unique(values)).to_numpy()
        return replace(self, data=replace(self.data, groups=groups))

    def grouped_by_features(self) -> Self:
        return replace(self, data=replace(self.data, groups=group_duplicates(self.data.features)))

    def ordered_by(self, table: Table, name: str | None, *, allow_missing: bool) -> Self:
        """By a column, or as in the file."""
        times = self.positions
        if name is not None:
            times = read_times(table, name, self.positions, allow_missing=allow_missing)
        return replace(self, data=replace(self.data, times=times))


class UsableRows(NamedTuple):
    """The rows that have a target and some weight, and word of the others."""

    positions: Integers
    targets: Array
    weights: Floats
    warnings: list[WarningItem]

    @classmethod
    def of(cls, table: Table, target: str, targets: Array, weight: str | None) -> "UsableRows":
        labelled = positions_of(~np.isnan(targets))
        if not len(labelled):
            message = f"the target {target!r} has no values here, so there is nothing to measure"
            raise InputError("invalid_target", message)
        weights = read_weights(table, weight, labelled)
        left_out: list[tuple[WarningCode, int | np.intp, str, str | None]] = [
            ("missing_target", len(targets) - len(labelled), "no value", target),
            ("zero_weight", np.count_nonzero(weights == 0), "weight 0", weight),
        ]
        warnings = [
            warn(code, f"left out {count} of {len(targets)} rows, with {what} in {name!r}", name)
            for code, count, what, name in left_out
            if count
        ]
        if not weights.all():
            labelled, weights = labelled[weights > 0], weights[weights > 0]
        targets = targets if len(labelled) == len(targets) else targets[labelled]
        return cls(labelled, targets, weights, warnings)


def read_labelled(
    dataset: EvaluationTable,
    schema: Schema,
    target: Target,
    *,
    weight: str | None,
    group: str | None,
    slices: list[str],
) -> tuple[LabelledRows, list[WarningItem]]:
    """Read a dataset to measure a model on. The weight and group are used if it has them."""
    table = dataset.table
    features, warnings = schema.encode(dataset.source)
    weight = _find(table, weight, "every row has weight 1", warnings)
    group = _find(table, group, "the intervals take the rows to be independent", warnings)
    usable = UsableRows.of(table, target.name, target.encode(dataset.source), weight)
    rows = LabelledRows.of(table, usable, features.take(usable.positions), schema, target, slices)
    if group is not None:
        rows = rows.grouped_by(table, group)
    return rows, [*warnings, *usable.warnings]


def _find(
    table: Table, name: str | None, otherwise: str, warnings: list[WarningItem]
) -> str | None:
    """How this table spells a column that training used beside its features, if it has it."""
    if name is None:
        return None
    spelled = match_names([name], table.data.column_names).get(name)
    if spelled is None:
        message = f"training used the column {name!r}, which this table lacks, so {otherwise}"
        warnings.append(warn("column_absent", message, name))
    return spelled


# MERGED from woodlot.training.overlap:
# Keeps the rows that a model was trained on out of the table that measures it.


_MOST_STORED_HASHES = 250_000
"""At 8 bytes each, more would outweigh the trees in a model's archive."""

_UNLIKELY = 0.05


def hashes_to_store(features: FeatureMatrix) -> Integers | None:
    """Sorted, so that they say nothing of the rows' order."""
    return np.sort(hash_rows(features)) if features.n_rows <= _MOST_STORED_HASHES else None


def without_training_rows(
    rows: LabelledRows, training_hashes: Integers, *, has_copies: bool = False
) -> tuple[LabelledRows | None, list[WarningItem]]:
    """The new rows, or None if there are none.

    Where the training table `has_copies`, its equal rows were one case, and so is any other.
    """
    hashes = hash_rows(rows.data.features)
    is_known = (np.isin if has_copies else _were_trained_on)(hashes, training_hashes)
    if not is_known.any():
        return rows, []
    if is_known.all():
        return None, []
    message = (
        f"left out {np.count_nonzero(is_known)} of {len(is_known)} rows, which the model was "
        "trained on"
    )
    return rows.take(np.flatnonzero(~is_known)), [warn("training_rows", message)]


def _were_trained_on(hashes: Integers, training_hashes: Integers) -> Bools:
    """A row that training saw twice accounts for its first two copies here."""
    known, n_trained = np.unique(training_hashes, return_counts=True)
    places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
    matching = np.flatnonzero(known[places] == hashes)
    n_found = np.bincount(places[matching], minlength=len(known))
    is_known = np.zeros(len(hashes), bool)
    if _is_more_than_chance(n_trained, n_found, len(hashes)):
        matching = matching[np.argsort(places[matching], kind="stable")]
        copy_number = np.arange(len(matching)) - np.repeat(np.cumsum(n_found) - n_found, n_found)
        # Where only a part of the training rows came back, so did only a part of each one's copies.
        quotas = np.ceil(n_trained * np.mean(n_found > 0))
        is_known[matching] = copy_number < quotas[places[matching]]
    return is_known


def _is_more_than_chance(n_trained: Integers, n_found: Integers, n_rows: int) -> bool:
    """In a table of a few coarse columns, new rows often equal old ones, and must be kept."""
    if (n_found >= n_trained).all():
        # By chance, the copies of a row would be divided between the tables by their sizes.
        fraction = n_rows / (n_rows + n_trained.sum())
        totals = n_trained + n_found
        if binom.logsf((totals - 1) // 2, totals, fraction).sum() < np.log(_UNLIKELY):
            return True
    # The Good-Turing estimate of how many new rows will equal one that training saw just once.
    n_pairs = max(int(np.count_nonzero(n_trained == 2)), int(n_trained.max() > 1))
    expected = n_rows * 2 * n_pairs / n_trained.sum()
    return bool(np.count_nonzero(n_found[n_trained == 1]) > expected + 4 * np.sqrt(2 * expected))
