"""Settles what each column of a table is for, and which rows can be learnt from."""

from collections import Counter

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema import Table
from woodlot.training.request import TrainingRequest
from woodlot.training.validation import GroupValidation, TimeValidation

_WEIGHT_RANGE = (1e-100, 1e100)
_COMPATIBLE_ROLES = {
    ("ignore", "ignore"),
    ("weight", "ignore"),
    ("validation.column", "ignore"),
    ("validation.column", "features"),
}


def check_roles(request: TrainingRequest) -> None:
    """Refuse a column that the request gives two jobs."""
    role_of: dict[str, str] = {}
    for role, names in _named_columns(request).items():
        for name, count in Counter(names).items():
            if count > 1 and role == "features":
                raise InputError("conflicting_columns", f"'features' names {name!r} {count} times")
            if name in role_of and (role_of[name], role) not in _COMPATIBLE_ROLES:
                message = f"column {name!r} is in both {role_of[name]!r} and {role!r}; choose one"
                raise InputError("conflicting_columns", message)
            role_of[name] = role


def side_columns(request: TrainingRequest) -> list[str]:
    """What training reads beside the features, the target and the validation's column."""
    names = dict.fromkeys([request.weight, *request.slices])
    return [name for name in names if name is not None]


def check_names(request: TrainingRequest, table: Table) -> None:
    """Refuse a column that the table does not have."""
    named = _named_columns(request) | {"slices": request.slices}
    if isinstance(request.validation, TimeValidation) and request.validation.column is not None:
        named["validation.column"] = [request.validation.column]
    for role, names in named.items():
        try:
            table.select(names)
        except InputError as error:
            raise InputError(error.code, f"{role}: {error.message}") from None


def choose_features(request: TrainingRequest, table: Table) -> tuple[list[str], list[WarningItem]]:
    """The features, and what reading the table had to say, where that holds for this training."""
    if request.features is not None:
        # A text column's warnings say that it is left out, which one that is named here is not.
        named = {c.name for c in table.select(request.features).columns if c.type == "text"}
        return request.features, [
            each for each in table.warnings if each.get("column") not in named
        ]
    taken = {name for names in _named_columns(request).values() for name in names}
    free = [column for column in table.columns if column.name not in taken]
    features = [column.name for column in free if column.type != "text"]
    texts = [column.name for column in free if column.type == "text"]
    if not features:
        remedy = "add a column, or ignore fewer"
        if texts:
            remedy = f"identifiers and free text, such as {texts[0]!r}, must be named in 'features'"
        raise InputError("no_features", f"no column is left to learn from; {remedy}")
    # Typing explains each text column that it finds, but not one that `types` asked for.
    explained = {warning.get("column") for warning in table.warnings}
    reason = "is text and was left out; name it in 'features' to use it"
    return features, table.warnings + [
        warn("text_column", f"column {name!r} {reason}", name)
        for name in texts
        if name not in explained
    ]


def read_weights(table: Table, name: str | None, rows: Integers) -> Floats:
    """The weights of some rows: numbers that are present and not negative."""
    if name is None:
        return np.broadcast_to(1.0, len(rows))
    column_type = table.column(name).type
    if column_type != "number":
        message = f"weight column {name!r} must hold numbers, but its type is {column_type}"
        raise InputError("invalid_weight", message)
    weights: Floats = table.data[name].cast(pa.float64(), safe=False).to_numpy()[rows]
    # Beyond this range, sums and squares of weights overflow or vanish.
    smallest, largest = _WEIGHT_RANGE
    unusable = np.flatnonzero((weights != 0) & ~((weights >= smallest) & (weights <= largest)))
    if len(unusable):
        value = weights[unusable[0]]
        fault = "is empty" if np.isnan(value) else f"holds {value:g}"
        others = f" (and {len(unusable) - 1} more are unusable)" if len(unusable) > 1 else ""
        raise InputError(
            "invalid_weight",
            f"weight column {name!r} {fault} in data row {rows[unusable[0]] + 1}{others}; a "
            f"weight must be positive ({smallest:g} to {largest:g}), or 0 to leave its row out",
        )
    if not weights.any():
        raise InputError("invalid_weight", f"weight column {name!r} is 0 in every row")
    return weights


def _named_columns(request: TrainingRequest) -> dict[str, list[str]]:
    validation = request.validation
    return {
        "target": [request.target],
        "validation.column": [validation.column] if isinstance(validation, GroupValidation) else [],
        "weight": [] if request.weight is None else [request.weight],
        "features": request.features or [],
        "ignore": request.ignore,
    }
