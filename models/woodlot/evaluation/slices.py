"""Divides rows into the subgroups of one column, few enough to read."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Integers

MAX_SLICES = 10
_MOST_LABELS = 20
_MOST_LISTED_NUMBERS = 10
_BINS = 5
_LONGEST_LABEL = 200


@dataclass(frozen=True, eq=False)
class Slice:
    """Each row's subgroup."""

    subgroups: list[dict[str, Any]]
    """What each stands for, as JSON: its `label` and `kind`, and a range's `min` and `max`."""
    codes: Integers

    @classmethod
    def of(cls, values: pa.ChunkedArray) -> Self:
        """Numbers and dates are cut into quintiles unless few, and rare labels are pooled."""
        tally = pc.value_counts(values.drop_null())
        tally = tally.take(pc.sort_indices(tally.field("values")))
        distinct, counts = tally.field("values"), tally.field("counts").to_numpy()
        is_words = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        in_ranges = not is_words and len(distinct) > _MOST_LISTED_NUMBERS
        subgroups, codes = (_ranges if in_ranges else _labels)(distinct, counts)
        positions = pc.index_in(values, distinct).fill_null(len(distinct)).to_numpy()
        return cls(
            [*subgroups, {"label": None, "kind": "missing"}],
            np.append(codes, len(subgroups)).astype(np.int8)[positions],
        )

    def take(self, rows: Integers) -> Self:
        return replace(self, codes=self.codes[rows])


def _ranges(distinct: pa.Array, counts: Integers) -> tuple[list[dict[str, Any]], Integers]:
    # By each value's middle row, so that a very common value gets a range to itself.
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    _, starts, codes = np.unique((middles * _BINS).astype(int), True, True)
    subgroups = []
    for start, stop in zip(starts, [*starts[1:], len(distinct)], strict=True):
        low, high = _as_json(distinct[start]), _as_json(distinct[stop - 1])
        subgroups.append({"label": f"{low} to {high}", "kind": "range", "min": low, "max": high})
    return subgroups, codes


def _labels(distinct: pa.Array, counts: Integers) -> tuple[list[dict[str, Any]], Integers]:
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LABELS])
    codes = np.full(len(distinct), len(kept))
    codes[kept] = np.arange(len(kept))
    subgroups = [{"label": _as_json(distinct[index]), "kind": "value"} for index in kept]
    return [*subgroups, {"label": f"{len(distinct) - len(kept)} others", "kind": "other"}], codes


def _as_json(cell: pa.Scalar) -> Any:
    value = cell.as_py()
    if isinstance(value, str):
        return value[:_LONGEST_LABEL]
    return value.isoformat() if pa.types.is_temporal(cell.type) else value
