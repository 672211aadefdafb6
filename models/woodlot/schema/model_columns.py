"""Describes a column of a table or a data frame as a model's input, with what training saw."""

from contextlib import suppress

import pyarrow as pa

from woodlot.base.errors import InputError
from woodlot.schema.cells import is_text
from woodlot.schema.chunked_inference import infer_table
from woodlot.schema.columns import Column
from woodlot.schema.content import with_content_of
from woodlot.schema.encoders import (
    ENCODERS,
    ModelColumn,
    OrdinalEncoder,
)
from woodlot.schema.labels import find_case_variants
from woodlot.schema.numbers import is_number
from woodlot.schema.options import Reading, ReadOptions
from woodlot.schema.orders import common_order, is_ordered
from woodlot.schema.parsing import parse_column, zone_of_type
from woodlot.schema.sources import column_type_of
from woodlot.schema.tables import RawTable

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 200


def model_column(column: Column, values: pa.ChunkedArray) -> ModelColumn:
    if column.order:
        return OrdinalEncoder.model_column(column, values)
    if column.holds_words:
        return ENCODERS["text"].model_column(column, values)
    return ENCODERS["category" if column.holds_strings else column.type].model_column(
        column, values
    )


def frame_column(name: str, cells: pa.ChunkedArray) -> ModelColumn:
    column = Column(name=name, type=column_type_of(name, cells.type))
    if column.type == "datetime":
        column.zone = zone_of_type(cells.type)
    if is_ordered(cells.type):
        column.order = common_order(pa.chunked_array([part.dictionary]) for part in cells.chunks)
    # A categorical dtype declares its categories, as `types` does for a file.
    if not is_text(cells):
        return model_column(column, parse_column(cells, column))
    # One cell such as >500 makes pandas and Polars read a column of numbers as strings.
    if censored := _as_censored_numbers(name, cells):
        return censored
    values = parse_column(cells, column)
    column = with_content_of(column, [values])
    if column.content != "free_text":
        column.case_variants = find_case_variants([values])
    return model_column(column, values)


def _as_censored_numbers(name: str, strings: pa.ChunkedArray) -> ModelColumn | None:
    """A numeric column, if the strings are all numbers, bounds or ranges."""
    sample = strings[:_SAMPLE_ROWS].unique().drop_null()[:_SAMPLE_CELLS]
    if any(is_number(text.strip()) for text in sample.to_pylist()):
        raw = RawTable(pa.table({name: strings.cast(pa.string())}), Reading(format="arrow"))
        with suppress(InputError):  # In a data frame, numbers in mixed units stay strings.
            table = infer_table(raw, ReadOptions())
            if table.columns[0].reads_censored and not table.columns[0].missing:
                return model_column(table.columns[0], table.data[0])
    return None
