"""`LabelledRows`: the rows that a model is trained or evaluated on, with their per-row inputs.

They are the rows that have a target, a positive weight and any exposure. The features are attached
last, so that a request can be checked without them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Floats, Integers, positions_of
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.evaluation import Slice
from woodlot.monitoring.clocks import PERIOD
from woodlot.schema import Schema, Table, Target
from woodlot.schema.cells import is_text
from woodlot.schema.exposure import describe_exposure, is_usable_exposure

_NO_NUMBER = "has no number or is empty"
"""A stray word in a column of numbers is stored as a missing value."""
_WEIGHT_RANGE = (1e-100, 1e100)
"""Outside this range, sums and squares of weights overflow or underflow."""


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
    values = table.select([name]).as_learnt().data[name].take(positions)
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
        pc.all(pc.match_substring_regex(part, f"^{PERIOD.pattern}$")).as_py() is not False
        for part in (cells[:100], cells)  # The first cells rule out most columns cheaply.
    )


def rank_in_time(cells: pa.ChunkedArray) -> Integers:
    """Dense ranks. A missing value gets the earliest rank, so its row is never held out."""
    ranks = pc.rank(cells, tiebreaker="dense").cast(pa.int64()).to_numpy()
    return np.where(cells.is_null().to_numpy(), 1, ranks)
