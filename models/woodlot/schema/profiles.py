"""Each column at a glance, for a dataset's reply."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from woodlot.schema.cells import DistinctCells
from woodlot.schema.columns import Column
from woodlot.schema.letter_case import merge_variants
from woodlot.schema.options import ColumnType
from woodlot.schema.statistics import N_COMMONEST, ColumnStatistics, Scratch
from woodlot.schema.tables import Table, json_cell
from woodlot.schema.target import MOST_NUMBERED_CLASSES
from woodlot.schema.whole_numbers import is_quantity

_LONGEST_VALUE = 200


class ValueCount(BaseModel):
    value: bool | str
    rows: int


class ColumnProfile(BaseModel):
    """A column at a glance. A field is null where the column's type has no such thing."""

    name: str
    type: ColumnType
    missing: int
    distinct: int
    min: int | float | str | None = Field(None, description="Of numbers, dates and times.")
    max: int | float | str | None = None
    mean: float | None = Field(None, description="Of numbers.")
    commonest: list[ValueCount] | None = Field(None, description="Of categories and booleans.")
    is_quantity: bool | None = Field(
        None,
        description="Of 3 to 20 different whole numbers: whether as a target they are taken for "
        "counts or amounts, not for classes.",
    )


def profile_parts(head: Table, parts: Iterable[pa.Table]) -> list[ColumnProfile]:
    """Of a typed table whose rows come in parts."""
    with Scratch() as scratch:
        found = [ColumnStatistics(scratch) for _ in head.columns]
        for part in parts:
            for statistics, values in zip(found, part.columns, strict=True):
                statistics.add(values)
        return list(map(profile_of, head.columns, head.data.schema.types, found))


def profile_of(column: Column, kind: pa.DataType, found: ColumnStatistics) -> ColumnProfile:
    """`kind` is the type that the column is stored in."""
    profile = ColumnProfile(
        name=column.name, type=column.type, missing=found.n_missing, distinct=found.n_distinct
    )
    if found.words is not None and column.type != "text":
        merged = merge_variants(found.words.values, column.case_variants)
        words = DistinctCells.of(merged, found.words.counts)
        profile.distinct -= len(merged) - len(words.values)
        top = np.argsort(-words.counts, kind="stable")[:N_COMMONEST]
        profile.commonest = [
            ValueCount(value=cell if isinstance(cell, bool) else cell[:_LONGEST_VALUE], rows=rows)
            for cell, rows in zip(
                words.values.take(top).to_pylist(), words.counts[top], strict=True
            )
        ]
    elif len(found.ends):
        profile.min, profile.max = map(json_cell, pa.array(found.ends[[0, -1]]).cast(kind).tolist())
    if column.type == "number" and found.n_present:
        profile.mean = found.total / found.n_present if np.isfinite(found.total) else None
        if pa.types.is_integer(kind) and 2 < profile.distinct <= MOST_NUMBERED_CLASSES:
            profile.is_quantity = is_quantity(column.name, found.ends, found.end_counts)
    return profile
