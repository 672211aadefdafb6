"""Divides a column's values into the few subgroups by which a report breaks its metrics down."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Integers

MAX_SLICES = 10
_MAX_LABELS = 20
_MAX_LISTED_NUMBERS = 10
_QUANTILES = 5
_MAX_LABEL_LENGTH = 200


@dataclass(frozen=True, eq=False)
class Slice:
    """Assigns each row to a subgroup of one column. There are few enough subgroups to read."""

    subgroups: list[dict[str, Any]]
    """Each subgroup as JSON: its `label` and `kind`, and a range's `min` and `max`."""
    indices: Integers
    """For each row, its index in `subgroups`."""

    @classmethod
    def of(cls, values: pa.ChunkedArray) -> Self:
        """Numbers and dates are binned into quintiles unless few, and rare labels are pooled."""
        value_counts = pc.value_counts(values.drop_null())
        value_counts = value_counts.take(pc.sort_indices(value_counts.field("values")))
        distinct, counts = value_counts.field("values"), value_counts.field("counts").to_numpy()
        is_string = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        in_ranges = not is_string and len(distinct) > _MAX_LISTED_NUMBERS
        subgroups, indices = (_range_subgroups if in_ranges else _label_subgroups)(distinct, counts)
        positions = pc.index_in(values, distinct).fill_null(len(distinct)).to_numpy()
        return cls(
            [*subgroups, {"label": None, "kind": "missing"}],
            np.append(indices, len(subgroups)).astype(np.int8)[positions],
        )

    def take(self, rows: Integers) -> Self:
        return replace(self, indices=self.indices[rows])


def _range_subgroups(distinct: pa.Array, counts: Integers) -> tuple[list[dict[str, Any]], Integers]:
    # A value is binned by its middle row, so that a very common value gets a range to itself.
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    quantiles = (middles * _QUANTILES).astype(int)
    _, starts, indices = np.unique(quantiles, return_index=True, return_inverse=True)
    subgroups = []
    for start, stop in zip(starts, [*starts[1:], len(distinct)], strict=True):
        low, high = _as_json(distinct[start]), _as_json(distinct[stop - 1])
        subgroups.append({"label": f"{low} to {high}", "kind": "range", "min": low, "max": high})
    return subgroups, indices


def _label_subgroups(distinct: pa.Array, counts: Integers) -> tuple[list[dict[str, Any]], Integers]:
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LABELS])
    indices = np.full(len(distinct), len(kept))
    indices[kept] = np.arange(len(kept))
    subgroups = [{"label": _as_json(distinct[index]), "kind": "value"} for index in kept]
    return [*subgroups, {"label": f"{len(distinct) - len(kept)} others", "kind": "other"}], indices


def _as_json(cell: pa.Scalar) -> Any:
    value = cell.as_py()
    if isinstance(value, str):
        return value[:_MAX_LABEL_LENGTH]
    return value.isoformat() if pa.types.is_temporal(cell.type) else value
