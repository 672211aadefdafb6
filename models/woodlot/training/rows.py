"""Turns a typed table into the rows that a model is trained or evaluated on.

A `TableSource` reads columns, from memory or from disk. `LabelledRows` are the rows that have a
target, a positive weight and any exposure, with their per-row inputs. The features are attached
last, so that a request can be checked without them.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Floats, Integers, positions_of
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.streams import StreamedArray
from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.evaluation import Slice
from woodlot.io import StoredTable
from woodlot.runtime.hosts import Hosts
from woodlot.runtime.memory import release_unused_memory
from woodlot.schema import RawTable, Schema, Table, Target
from woodlot.schema.cells import is_text
from woodlot.schema.exposure import describe_exposure, is_usable_exposure
from woodlot.schema.orders import with_orders
from woodlot.schema.tables import match_names
from woodlot.training.duplicates import hash_rows

_NO_NUMBER = "has no number or is empty"
"""A stray word in a column of numbers is stored as a missing value."""
_WEIGHT_RANGE = (1e-100, 1e100)
"""Outside this range, sums and squares of weights overflow or underflow."""
_PERIOD = r"^(19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?(Q[1-4]|[MW]\d\d))$"


@dataclass(frozen=True)
class LoadedTable:
    """A table in memory."""

    table: Table

    @property
    def header(self) -> Table:
        return self.table

    def with_orders(self, orders: Mapping[str, Sequence[Any]]) -> "LoadedTable":
        return LoadedTable(with_orders(self.table, orders))

    def select(self, names: Sequence[str]) -> Table:
        return self.table.select(names)

    def take(self, names: Sequence[str], positions: Integers) -> Table:
        """The named columns of some rows, whose positions must ascend."""
        selected = self.table.select(names)
        has_all_rows = len(positions) == selected.data.num_rows
        return selected if has_all_rows else selected.with_data(selected.data.take(positions))

    def targets(self, target: Target) -> Array:
        return target.encode(self.table)

    def encode(self, names: Sequence[str], positions: Integers) -> tuple[Schema, FeatureMatrix]:
        """Infer a schema from the named columns of some rows, and encode those rows with it."""
        inputs = self.take(names, positions)
        schema = Schema.of_table(inputs, names)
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
        stored = copy.copy(self.stored)
        stored.header = with_orders(stored.header, orders)
        return replace(self, stored=stored)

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

    def encode(self, names: Sequence[str], positions: Integers) -> tuple[Schema, FeatureMatrix]:
        """One pass finds the categories. The features are a `StreamedArray`."""
        schema = self._schema(names, positions)
        sizes = [rows.stop - rows.start for rows in self.stored.groups]
        read = partial(_encode_row_group, self.stored, schema)
        values = StreamedArray.of(read, sizes, len(schema.feature_names), self.hosts)
        return schema, schema.encode_rows([])[0].with_values(values.subset(positions))

    def _schema(self, names: Sequence[str], positions: Integers) -> Schema:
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
        if column.holds_strings or column.order
        else pa.nulls(min(1, cells.null_count), cells.type)
        for column, cells in zip(table.columns, data.columns, strict=True)
    ]


def _encode_row_group(stored: StoredTable, schema: Schema, group: int) -> Floats:
    values: Floats = schema.encode(stored.read(schema.names, group))[0].values
    return values


class ColumnInput(NamedTuple):
    """A per-row input that a request takes from a column, which is then not a feature."""

    field: str
    """The `PER_ROW` field of `TrainingSet` that holds the values."""
    read: Callable[[Table, str, Integers], Array]
    """Validates and returns the named column's values in some rows."""
    if_absent: str
    """Ends the warning for an evaluation table that lacks the column."""


def _read_weights(table: Table, name: str, positions: Integers) -> Floats:
    column_type = table.column(name).type
    if column_type != "number":
        message = f"weight column {name!r} must hold numbers, but its type is {column_type}"
        raise InputError("invalid_weight", message)
    weights: Floats = table.data[name].cast(pa.float64(), safe=False).to_numpy()[positions]
    smallest, largest = _WEIGHT_RANGE
    invalid = np.flatnonzero((weights != 0) & ~((weights >= smallest) & (weights <= largest)))
    if len(invalid):
        value = weights[invalid[0]]
        problem = _NO_NUMBER if np.isnan(value) else f"holds {value:g}"
        raise InputError(
            "invalid_weight",
            f"weight column {name!r} {problem} in {describe_rows(positions[invalid])}; a "
            f"weight must be positive ({smallest:g} to {largest:g}), or 0 to leave its row out",
        )
    if not weights.any():
        raise InputError("invalid_weight", f"weight column {name!r} is 0 in every row")
    return weights


COLUMN_INPUTS = {"weight": ColumnInput("weights", _read_weights, "every row has weight 1")}
"""By the request field that names the column. Groups and times come from the validation method."""


def input_columns(request_fields: Mapping[str, Any]) -> dict[str, str]:
    """The column that a request names for each of the `COLUMN_INPUTS` that it uses."""
    return {key: name for key in COLUMN_INPUTS if (name := request_fields.get(key)) is not None}


class Exposures(NamedTuple):
    """An exposure column's values in all rows of a table, not yet checked."""

    name: str
    values: Floats

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        if (column_type := table.column(name).type) != "number":
            raise InputError(
                "invalid_exposure",
                f"exposure column {name!r} must hold numbers, but its type is {column_type}; set "
                "its type in `types`, or name another column",
            )
        return cls(name, table.data[name].cast(pa.float64(), safe=False).to_numpy())

    def checked(self, positions: Integers, targets: Floats, target_name: str) -> Floats:
        """The exposures at `positions`. One may be 0 only where the target is 0 too."""
        values = self.values[positions]
        invalid = np.flatnonzero(~is_usable_exposure(values))
        invalid = positions[invalid[(values[invalid] != 0) | (targets[positions[invalid]] != 0)]]
        if len(invalid):
            value = self.values[invalid[0]]
            claim = f", where {target_name!r} is {targets[invalid[0]]:g}" if value == 0 else ""
            problem = _NO_NUMBER if np.isnan(value) else describe_exposure(value)
            raise InputError(
                "invalid_exposure",
                f"exposure column {self.name!r} {problem} in "
                f"{describe_rows(invalid)}{claim}; an exposure must be positive, or 0 together "
                "with the target to leave its row out",
            )
        if not values.any():
            raise InputError("invalid_exposure", f"exposure column {self.name!r} is 0 in every row")
        return values


def describe_rows(positions: Integers) -> str:
    """Names the first of some unusable rows, and counts the others."""
    others = f" (and {len(positions) - 1:,} more are unusable)" if len(positions) > 1 else ""
    return f"data row {positions[0] + 1}{others}"


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The rows of a table that have a target, and whose weight and exposure are not zero."""

    data: TrainingSet
    positions: Integers
    """Each row's position in its table."""
    slices: dict[str, Slice] = field(default_factory=dict)
    warnings: list[WarningItem] = field(default_factory=list)
    """Warnings about the rows that were left out."""

    @classmethod
    def of(
        cls,
        table: Table,
        target: Target,
        targets: Array,
        columns: Mapping[str, str],
        exposures: Exposures | None = None,
        *,
        compact: bool = False,
    ) -> Self:
        """Rows without features yet. `table` holds the `input_columns`, and NaN is no target.

        With `compact`, class indices get the narrowest dtype and equal weights take no memory.
        """
        positions = positions_of(~np.isnan(targets))
        if not len(positions):
            message = f"the target {target.name!r} has no values, so there is nothing to evaluate"
            raise InputError("invalid_target", message)
        inputs: dict[str, Any] = {"weights": np.broadcast_to(1.0, len(positions))}
        for key, name in columns.items():
            inputs[COLUMN_INPUTS[key].field] = COLUMN_INPUTS[key].read(table, name, positions)
        n_labelled = len(positions)
        positions, inputs = _without_zeros("weights", positions, inputs)
        n_weighted = len(positions)
        if exposures is not None:
            inputs["exposures"] = exposures.checked(positions, targets, target.name)
            positions, inputs = _without_zeros("exposures", positions, inputs)
        if not compact:
            inputs = {name: np.require(values, None, ["C", "W"]) for name, values in inputs.items()}

        class_type = np.min_scalar_type(-len(target.classes)) if compact else np.int64
        kept_targets = targets if len(positions) == len(targets) else targets[positions]
        data = TrainingSet(
            features=FeatureMatrix.without_columns(len(positions)),
            targets=np.require(kept_targets, class_type if target.classes else float, ["C", "W"]),
            n_classes=len(target.classes),
            classes=tuple(target.classes),
            positive_index=1 if target.positive_index is None else target.positive_index,
            **inputs,
        )
        left_out: list[tuple[WarningCode, int, str, str | None]] = [
            ("missing_target", len(targets) - n_labelled, "no value", target.name),
            ("zero_weight", n_labelled - n_weighted, "weight 0", columns.get("weight")),
            (
                "zero_exposure",
                n_weighted - len(positions),
                "exposure 0",
                exposures.name if exposures else None,
            ),
        ]
        warnings = [
            warn(code, f"left out {count} of {len(targets)} rows, with {what} in {name!r}", name)
            for code, count, what, name in left_out
            if count
        ]
        return cls(data, positions, warnings=warnings)

    def take(self, rows: Integers) -> "LabelledRows":
        slices = {name: column.take(rows) for name, column in self.slices.items()}
        return LabelledRows(self.data.take(rows), self.positions[rows], slices)

    def with_data(self, **fields: Any) -> Self:
        """A copy in which these fields of `data` are replaced."""
        return replace(self, data=replace(self.data, **fields))

    def with_features(self, schema: Schema, features: FeatureMatrix) -> Self:
        return self.with_data(features=features, feature_names=tuple(schema.feature_names))

    def with_slices(self, select: Callable[[list[str]], Table], names: list[str]) -> Self:
        """Add the report's subgroups. `select` reads columns of the rows' table."""
        if not names:
            return self
        cells = select(list(dict.fromkeys(names))).with_case_merged().data
        slices = {name: Slice.of(cells[name].take(self.positions)) for name in cells.column_names}
        return replace(self, slices=slices)


def _without_zeros(
    name: str, positions: Integers, inputs: dict[str, Any]
) -> tuple[Integers, dict[str, Any]]:
    """Drop the rows in which one of the per-row inputs is 0."""
    if inputs[name].all():
        return positions, inputs
    is_kept = inputs[name] > 0
    return positions[is_kept], {key: values[is_kept] for key, values in inputs.items()}


def read_groups(table: Table, name: str, positions: Integers) -> Integers:
    """A number for each distinct value of a column. Rows without a value form one group."""
    values = table.select([name]).with_case_merged().data[name].take(positions)
    groups: Integers = pc.index_in(values, pc.unique(values)).to_numpy()
    return groups


def read_times(table: Table, name: str, positions: Integers, *, allow_missing: bool) -> Integers:
    """Each row's rank in time, from a column of dates, periods or numbers."""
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
            f"time column {name!r} is empty in data row {row}, so that row cannot be ordered; "
            "set 'validation.allow_missing' to use such rows for training only",
        )
    return rank_in_time(values)


def holds_periods(cells: pa.ChunkedArray) -> bool:
    """Whether all cells are strings such as 2024-03, 2024Q1 or 2024-W09, which sort by time."""
    if not is_text(cells) or cells.null_count == len(cells):
        return False
    return all(
        pc.all(pc.match_substring_regex(part, _PERIOD)).as_py() is not False
        for part in (cells[:100], cells)  # The first cells rule out most columns cheaply.
    )


def rank_in_time(cells: pa.ChunkedArray) -> Integers:
    """Dense ranks. A missing value gets the earliest rank, so its row is never held out."""
    ranks = pc.rank(cells, tiebreaker="dense").cast(pa.int64()).to_numpy()
    return np.where(cells.is_null().to_numpy(), 1, ranks)


class _Encoded(NamedTuple):
    """All rows of an evaluation table, as a model reads them."""

    features: FeatureMatrix
    targets: Floats
    hashes: Integers
    exposures: Floats | None
    """Not yet checked, because a row that is left out needs none."""
    warnings: list[WarningItem]

    @classmethod
    def of(cls, source: RawTable | Table, schema: Schema, target: Target) -> Self:
        features, warnings = schema.features_only.encode(source)
        reader = schema.exposure_reader
        exposures, exposure_warnings = reader.read_unchecked(source) if reader else (None, [])
        warnings += exposure_warnings
        return cls(features, target.encode(source), hash_rows(features), exposures, warnings)


@dataclass(frozen=True)
class LoadedEvaluationTable:
    """A labelled table in memory, which a model parses by the rules of its own training table."""

    table: Table
    source: RawTable | Table
    """The cells as uploaded, before the table's own type inference changed them."""

    @property
    def header(self) -> Table:
        return self.table

    def select(self, names: list[str]) -> Table:
        return self.table.select(names)

    def encode(self, schema: Schema, target: Target) -> _Encoded:
        return _Encoded.of(self.source, schema, target)


@dataclass(frozen=True)
class ScannedEvaluationTable:
    """The same table for a check: it is parsed a chunk at a time, and no features are kept."""

    header: Table
    select: Callable[[list[str]], Table]
    read_source: Callable[[], Iterable[RawTable | Table]]

    def encode(self, schema: Schema, target: Target) -> _Encoded:
        chunks = [_Encoded.of(chunk, schema, target)[1:] for chunk in self.read_source()]
        targets, hashes, exposures, warnings = zip(*chunks, strict=True)
        return _Encoded(
            FeatureMatrix.without_columns(sum(map(len, targets))),
            np.concatenate(targets),
            np.concatenate(hashes),
            None if schema.exposure is None else np.concatenate(exposures),
            # Warnings count rows, so those of a table of several chunks are left to the job.
            warnings[0] if len(chunks) == 1 else [],
        )


EvaluationTable: TypeAlias = LoadedEvaluationTable | ScannedEvaluationTable


def read_evaluation_rows(
    table: EvaluationTable,
    schema: Schema,
    target: Target,
    *,
    columns: Mapping[str, str],
    group_column: str | None,
    slices: list[str],
) -> tuple[LabelledRows, Integers, list[WarningItem]]:
    """The labelled rows of a table, the hashes of their features, and warnings.

    `columns` and `group_column` are training's. Each is used if this table has it. An exposure
    is always required.
    """
    features, targets, hashes, exposures, warnings = table.encode(schema, target)

    def find(name: str, if_absent: str) -> str | None:
        spelling = match_names([name], table.header.data.column_names).get(name)
        if spelling is None:
            message = f"training used the column {name!r}, which this table lacks, so {if_absent}"
            warnings.append(warn("column_absent", message, name))
        return spelling

    spellings = {key: find(name, COLUMN_INPUTS[key].if_absent) for key, name in columns.items()}
    columns = input_columns(spellings)
    exposed = None
    if schema.exposure is not None and exposures is not None:
        exposed = Exposures(schema.exposure.name, exposures)
    rows = LabelledRows.of(table.select(list(columns.values())), target, targets, columns, exposed)
    rows = rows.with_features(schema, features.take(rows.positions))
    rows = rows.with_slices(table.select, slices)
    if group_column and (name := find(group_column, "the intervals assume independent rows")):
        rows = rows.with_data(groups=read_groups(table.select([name]), name, rows.positions))
    return rows, hashes[rows.positions], [*warnings, *rows.warnings]
