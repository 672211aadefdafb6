"""Finds a model's columns in a raw table, a typed table or a data frame."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot.schema.columns import Column
from woodlot.schema.conventions import Conventions
from woodlot.schema.options import ColumnType
from woodlot.schema.tables import (
    FEATURE_ADVICE,
    RawTable,
    Table,
    match_names,
    missing_columns,
    require_distinct_names,
)

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class SourceColumn(NamedTuple):
    """A column's cells, with the rules by which to read them in this source."""

    cells: pa.ChunkedArray
    column: Column
    warnings: list[WarningItem]
    first_row: int = 0


def locate(
    source: Any, columns: Sequence[Column], advice: str = FEATURE_ADVICE
) -> list[SourceColumn]:
    """Each column's cells in `source`, with its rules adapted to how the source writes them."""
    if isinstance(source, RawTable):
        table = source.cells
    else:
        table = source.data if isinstance(source, Table) else frame_to_arrow(source)
    wanted = [column.name for column in columns]
    spelled = dict(zip(wanted, find_columns(columns, table.column_names, advice), strict=True))
    if isinstance(source, Table):
        columns = [column.for_typed_values() for column in columns]
    if not isinstance(source, RawTable):
        return [SourceColumn(table[spelled[column.name]], column, []) for column in columns]

    lacking = source.first_row_without
    if absent := {name: lacking[spelled[name]] for name in wanted if spelled[name] in lacking}:
        row = min(absent.values())
        raise missing_columns([name for name in absent if absent[name] == row], (), row, advice)
    # Only the model's own number and date columns count as evidence of the file's format.
    non_string = [spelled[column.name] for column in columns if not column.holds_strings]
    top = table if source.top is None else source.top
    conventions = Conventions(replace(source, top=top.select(non_string)))
    names = [spelled[column.name] for column in columns]
    return [
        SourceColumn(table[name], *conventions.adapt(column, name, table[name]), source.first_row)
        for column, name in zip(columns, names, strict=True)
    ]


def find_columns(
    columns: Sequence[Column], present: Sequence[str], advice: str = FEATURE_ADVICE
) -> list[str]:
    """Each column's name as the table spells it. `advice` goes in the error for an absent one."""
    spelled = match_names(dict.fromkeys(column.name for column in columns), present)
    if absent := [column.name for column in columns if column.name not in spelled]:
        raise missing_columns(absent, set(present).difference(spelled.values()), advice=advice)
    return [spelled[column.name] for column in columns]


def frame_to_arrow(frame: Any) -> pa.Table:
    """Convert a pandas frame without its index, or any object with Arrow's stream interface."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(frame, pandas.DataFrame):
        arrays = [_series_to_arrow(series) for _, series in frame.items()]
        table = pa.table(arrays, names=[str(name) for name in frame.columns])
    else:
        table = pa.table(frame)
    require_distinct_names(table.column_names)
    columns = without_views(table).columns
    in_seconds = [
        duration_seconds(each) if pa.types.is_duration(each.type) else each for each in columns
    ]
    return pa.table(in_seconds, names=table.column_names)


def without_views(table: pa.Table) -> pa.Table:
    """Cast string views, which Polars exports and few pyarrow functions accept, to strings."""
    return pa.table(list(map(_without_views, table.columns)), names=table.column_names)


def column_type_of(name: str, dtype: pa.DataType) -> ColumnType:
    """The column type for an Arrow type."""
    types = pa.types
    if types.is_boolean(dtype):
        return "boolean"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "datetime"
    if types.is_time(dtype):
        return "time"
    is_string = types.is_string(dtype) or types.is_large_string(dtype) or types.is_dictionary(dtype)
    if is_string or types.is_null(dtype):
        return "category"
    raise InputError(
        "unsupported_type",
        f"column {name!r} has the type {dtype}; convert it to numbers, text, dates or times",
    )


def duration_seconds(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, float(TICKS_PER_SECOND[cells.type.unit]))


def _series_to_arrow(series: Any) -> pa.Array:
    if "interval" in str(getattr(series.dtype, "categories", series).dtype):  # As from `pd.cut`.
        series = _in_order(series.astype(object).map(str, na_action="ignore"), series.dtype)
        return pa.array(series.astype("category"), from_pandas=True)
    if series.dtype == np.float64 and not np.isnan(numbers := series.to_numpy()).any():
        return pa.array(numbers)  # Arrow's own search for NaN is 20 times slower.
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # objects of several types
        return pa.array(_in_order(series.astype("string"), series.dtype), from_pandas=True)


def _in_order(texts: Any, dtype: Any) -> Any:
    """Give a column that was turned into text its order back, if its `dtype` had one."""
    if not getattr(dtype, "ordered", False):
        return texts
    return texts.astype(type(dtype)(list(dict.fromkeys(map(str, dtype.categories))), ordered=True))


def _without_views(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_dictionary(cells.type) and pa.types.is_string_view(cells.type.value_type):
        plain = pa.dictionary(cells.type.index_type, pa.large_string(), cells.type.ordered)
        return cells.cast(plain)
    return cells
