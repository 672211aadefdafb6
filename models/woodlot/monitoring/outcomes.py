"""Reads a table of outcomes: the hash of each row's key, and its target by the model's rules."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, unique_warnings, warn
from woodlot.monitoring.keys import NO_KEY, hash_keys, key_texts
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.schema import Column, RawTable, Target
from woodlot.schema.sources import find_columns

_KEY_ADVICE = "it is the monitor's key, so add it to say which prediction each outcome is for"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows that have an outcome, in the table's order."""

    rows: Integers
    """Their positions in the table."""
    keys: Integers
    key_texts: pa.ChunkedArray
    values: Floats
    """Class indices, or amounts."""
    n_blank: int
    warnings: list[WarningItem]

    def filter(self, mask: Bools) -> "Outcomes":
        columns = self.rows[mask], self.keys[mask], self.key_texts.filter(mask), self.values[mask]
        return Outcomes(*columns, self.n_blank, self.warnings)


def read_outcomes(
    chunks: Iterable[RawTable],
    key: str,
    target: Target,
    objective: ObjectiveChoice,
) -> Outcomes:
    """Raise an `InputError` for the first row that cannot be used."""
    all_texts, all_values, warnings = [], [], []
    for chunk in chunks:
        (name,) = find_columns(
            [Column(name=key, type="text")], chunk.cells.column_names, _KEY_ADVICE
        )
        all_texts += key_texts(chunk.cells[name]).chunks
        all_values.append(target.encode(chunk))
        warnings += chunk.warnings
    texts = pa.chunked_array(all_texts, pa.string())
    keys, values = hash_keys(texts), np.concatenate(all_values)
    has_value = ~np.isnan(values)
    if (lacks_key := has_value & (keys == NO_KEY)).any():
        message = "is empty, so the outcome belongs to no prediction; fill it in, or drop the row"
        raise InputError("missing_key", f"row {lacks_key.argmax() + 1}, column {key!r}: {message}")
    if target.task == "regression":
        warnings += _check_amounts(values, target.name, objective)
    rows = np.flatnonzero(has_value)
    columns = keys[rows], texts.filter(has_value), values[rows]
    return Outcomes(rows, *columns, len(values) - len(rows), unique_warnings(warnings))


def _check_amounts(values: Floats, name: str, objective: ObjectiveChoice) -> list[WarningItem]:
    """A zero is a real amount even for the gamma objective, which `auto` may have chosen."""

    def describe(is_wrong: Bools) -> str:
        row = int(is_wrong.argmax())
        return f"row {row + 1}, column {name!r}: {values[row]:g}"

    if np.isinf(values).any():
        message = f"{describe(np.isinf(values))} is not a finite number; correct it"
        raise InputError("invalid_target", message)
    if objective.power and (values < 0).any():
        raise InputError(
            "invalid_target",
            f"{describe(values < 0)} is negative, but the model predicts counts or amounts, "
            f"with the objective {objective.name!r}; correct it",
        )
    if (is_outside := objective.is_outside_domain(values)).any():
        message = f"{describe(is_outside)} makes the deviance of {objective.name!r} undefined"
        return [warn("outside_objective", message, name)]
    return []
