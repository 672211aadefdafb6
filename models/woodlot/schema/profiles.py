"""Each column at a glance, for a dataset's reply."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from woodlot.schema.cells import Tally
from woodlot.schema.columns import Column
from woodlot.schema.letter_case import merge_variants
from woodlot.schema.options import ColumnType
from woodlot.schema.tables import Table, json_cell, threads_for
from woodlot.schema.target import MOST_NUMBERED_CLASSES
from woodlot.schema.whole_numbers import is_quantity
from woodlot.threads import run_all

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


def profile_columns(table: Table) -> list[ColumnProfile]:
    def profile(column: Column) -> ColumnProfile:
        values = table.data[column.name]
        found = ColumnProfile(
            name=column.name, type=column.type, missing=values.null_count, distinct=0
        )
        if column.holds_words or column.type == "boolean":
            merged = merge_variants(values, column.case_variants)
            _add_tally(found, table.tallies.get(column.name) or _tally(merged))
        elif values.null_count < len(values):
            _add_range(found, values)
        return found

    return run_all(profile, table.columns, threads_for(table.data))


def _tally(values: pa.ChunkedArray) -> Tally:
    different, counts = pc.value_counts(values).flatten()
    return Tally.of(pa.chunked_array([different]), counts.to_numpy())


def _add_tally(profile: ColumnProfile, tally: Tally) -> None:
    profile.distinct = tally.distinct
    if profile.type != "text":
        profile.commonest = [
            ValueCount(value=cell if isinstance(cell, bool) else cell[:_LONGEST_VALUE], rows=rows)
            for cell, rows in tally.commonest
        ]


def _add_range(profile: ColumnProfile, values: pa.ChunkedArray) -> None:
    plain = values.drop_null()
    if profile.type != "number":
        plain = plain.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
    # Sorting counts different numbers ten times as fast as hashing them does.
    ordered = np.concatenate([chunk.to_numpy() for chunk in plain.chunks])
    ordered.sort()
    profile.distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    profile.min, profile.max = map(json_cell, pa.array(ordered[[0, -1]]).cast(values.type).tolist())
    if profile.type == "number":
        profile.mean = json_cell(pc.mean(plain).as_py())
        if pa.types.is_integer(values.type) and 2 < profile.distinct <= MOST_NUMBERED_CLASSES:
            profile.is_quantity = is_quantity(profile.name, *np.unique(ordered, return_counts=True))
