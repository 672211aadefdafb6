"""A data frame as an Arrow table, and its dtypes as column types."""

import sys
from typing import Any

import pyarrow as pa

from woodlot.base.errors import InputError
from woodlot.schema.names import require_distinct_names
from woodlot.schema.options import ColumnType
from woodlot.schema.readers.arrow_types import plain_cells


def frame_to_arrow(frame: Any) -> pa.Table:
    """A pandas frame without its index, or anything that offers Arrow's stream interface."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(frame, pandas.DataFrame):
        arrays = [_series_to_arrow(series) for _, series in frame.items()]
        table = pa.table(arrays, names=[str(name) for name in frame.columns])
    else:
        table = pa.table(frame)
    require_distinct_names(table.column_names)
    columns = without_views(table).columns
    in_seconds = [
        plain_cells(each) if pa.types.is_duration(each.type) else each for each in columns
    ]
    return pa.table(in_seconds, names=table.column_names)


def without_views(table: pa.Table) -> pa.Table:
    """Polars exports text as views, which few of pyarrow's functions take."""
    return pa.table(list(map(_without_views, table.columns)), names=table.column_names)


def _series_to_arrow(series: Any) -> pa.Array:
    if "interval" in str(getattr(series.dtype, "categories", series).dtype):  # As from `pd.cut`.
        series = series.astype(object).map(str, na_action="ignore").astype("category")
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # objects of several types
        return pa.array(series.astype("string"), from_pandas=True)


def _without_views(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_dictionary(cells.type) and pa.types.is_string_view(cells.type.value_type):
        return cells.cast(pa.dictionary(cells.type.index_type, pa.large_string()))
    return cells


def type_of(name: str, dtype: pa.DataType) -> ColumnType:
    """The column type that a data frame's own type stands for."""
    types = pa.types
    if types.is_boolean(dtype):
        return "boolean"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "datetime"
    if types.is_time(dtype):
        return "time"
    is_words = types.is_string(dtype) or types.is_large_string(dtype) or types.is_dictionary(dtype)
    if is_words or types.is_null(dtype):
        return "category"
    raise InputError(
        "unsupported_type",
        f"column {name!r} has the type {dtype}; convert it to numbers, text, dates or times",
    )
