"""Finds a model's columns in a raw table, a typed table or a data frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.schema.columns import Column
from woodlot.schema.conventions import Conventions
from woodlot.schema.frames import frame_to_arrow
from woodlot.schema.names import FEATURE_ADVICE, match_names, missing_columns
from woodlot.schema.tables import RawTable, Table


class Located(NamedTuple):
    """A column's cells, with the rules by which to read them in this source."""

    cells: pa.ChunkedArray
    rules: Column
    warnings: list[WarningItem]
    first_row: int = 0


def find_columns(
    columns: Sequence[Column], present: Sequence[str], advice: str = FEATURE_ADVICE
) -> list[str]:
    """How a table spells each column. `advice` tells the user what to do about an absent one."""
    spelled = match_names(dict.fromkeys(column.name for column in columns), present)
    if absent := [column.name for column in columns if column.name not in spelled]:
        raise missing_columns(absent, set(present).difference(spelled.values()), advice=advice)
    return [spelled[column.name] for column in columns]


def locate(source: Any, columns: Sequence[Column], advice: str = FEATURE_ADVICE) -> list[Located]:
    if isinstance(source, RawTable):
        table = source.cells
    else:
        table = source.data if isinstance(source, Table) else frame_to_arrow(source)
    wanted = [column.name for column in columns]
    spelled = dict(zip(wanted, find_columns(columns, table.column_names, advice), strict=True))
    if isinstance(source, Table):
        columns = [column.for_typed_values() for column in columns]
    if not isinstance(source, RawTable):
        return [Located(table[spelled[column.name]], column, []) for column in columns]

    lacking = source.first_row_without
    if gaps := {name: lacking[spelled[name]] for name in wanted if spelled[name] in lacking}:
        row = min(gaps.values())
        raise missing_columns([name for name in gaps if gaps[name] == row], (), row, advice)
    # Only numbers and dates that the model reads may vouch for how the file writes them.
    valued = [spelled[column.name] for column in columns if not column.holds_words]
    top = table if source.top is None else source.top
    conventions = Conventions(replace(source, top=top.select(valued)))
    names = [spelled[column.name] for column in columns]
    return [
        Located(table[name], *conventions.adapt(column, name, table[name]), source.first_row)
        for column, name in zip(columns, names, strict=True)
    ]
