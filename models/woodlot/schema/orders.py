"""Finds the order of an ordinal column, in a request's `orders` or in an ordered dictionary.

Either one becomes `Column.order`, for which a schema picks the ordinal encoder.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from woodlot.base.errors import InputError
from woodlot.schema.cells import cell_text, cell_texts, quote
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.tables import Table


def is_ordered(arrow_type: pa.DataType) -> bool:
    """Whether this is the type of pandas' ordered categoricals and of Polars' `Enum`."""
    return bool(pa.types.is_dictionary(arrow_type) and arrow_type.ordered)


def common_order(dictionaries: Iterable[pa.ChunkedArray], earlier: Sequence[str] = ()) -> list[str]:
    """The order of a column whose chunks have these dictionaries. Empty if they disagree."""
    order = list(earlier)
    for dictionary in dictionaries:
        texts = list(dict.fromkeys(filter(None, cell_texts(dictionary).to_pylist())))
        shorter, order = sorted([order, texts], key=len)
        remaining = iter(order)
        if not all(text in remaining for text in shorter):
            return []
    return order


def with_declared_order(column: Column, order: Sequence[str]) -> Column:
    """The column with the order that its file declares, if its values can be categories."""
    if not order or _obstacle(column):
        return column
    parser = CellParser(column)
    return column.model_copy(update={"order": [t for t in order if not parser.is_missing(t)]})


def with_orders(table: Table, orders: Mapping[str, Sequence[Any]]) -> Table:
    """The table with a request's `orders`, which replace any that its file declared."""
    columns = [
        _with_order(column, orders[column.name]) if column.name in orders else column
        for column in table.columns
    ]
    return replace(table, columns=columns)


def invalid_order(name: str, problem: str) -> InputError:
    return InputError("invalid_orders", f"orders: column {name!r} {problem}")


def _with_order(column: Column, values: Sequence[Any]) -> Column:
    order, parser = list(map(cell_text, values)), CellParser(column)
    if obstacle := _obstacle(column):
        raise invalid_order(column.name, obstacle)
    if len(order) < 2:
        raise invalid_order(column.name, "needs at least two values, from lowest to highest")
    for text, count in Counter(order).items():
        if count > 1:
            raise invalid_order(column.name, f"has {quote(text)} {count} times; list it once")
        if parser.is_missing(text):
            raise invalid_order(
                column.name,
                f"reads {quote(text)} as a missing value, which has no place in an order; leave "
                "it out, or set `missing` to other spellings",
            )
    return column.model_copy(update={"order": order})


def _obstacle(column: Column) -> str | None:
    """Why a column's values cannot be matched as categories, if they cannot."""
    if column.holds_strings:
        return None
    if column.type != "number":
        return f"is a {column.type}, which has an order already; leave it out"
    has_comma = column.decimal == "," and not column.whole
    if column.unit or column.has_thousands_marks or column.reads_censored or has_comma:
        return "holds quantities, which have an order already; set `types` to category for codes"
    return None
