"""The rows of a table that can be learnt from or measured on, and what else is known of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Floats, Integers, positions_of
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningCode,
    WarningItem,
    warn,
)
from woodlot.data import FeatureMatrix, TrainingSet
from woodlot.evaluation import Slice
from woodlot.schema import RawTable, Schema, Table, Target
from woodlot.schema.tables import match_names
from woodlot.training.column_roles import read_weights
from woodlot.training.duplicates import group_duplicates
from woodlot.training.time_order import read_times


class Dataset(NamedTuple):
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
        return replace(self, data=replace(self.data, groups=times, in_time_order=True))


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
    dataset: Dataset,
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
