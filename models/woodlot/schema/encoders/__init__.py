"""Encoders, which turn one input column into one or more features.

An encoder is the only code that knows a column's features: their names and kinds, how they are
computed, how ONNX computes them, and how a split on one of them is shown. To encode a column type
in a new way, subclass `Encoder` and put the class in `ENCODERS`. Subclass
`StatefulEncoder` if the features are learnt from the training rows.
"""

from woodlot.schema.encoders.base import (
    Encoder,
    Feature,
    ModelColumn,
    ScalarEncoder,
    StatefulEncoder,
)
from woodlot.schema.encoders.categories import CategoryEncoder, OrdinalEncoder
from woodlot.schema.encoders.dates import DatetimeEncoder, TimeEncoder
from woodlot.schema.encoders.imported import CodeEncoder, ExactCategoryEncoder, ExactOrdinalEncoder
from woodlot.schema.encoders.numbers import BooleanEncoder, NumberEncoder
from woodlot.schema.encoders.text import TextEncoder
from woodlot.schema.options import ColumnType

__all__ = [
    "ENCODERS",
    "BooleanEncoder",
    "CategoryEncoder",
    "CodeEncoder",
    "DatetimeEncoder",
    "Encoder",
    "ExactCategoryEncoder",
    "ExactOrdinalEncoder",
    "Feature",
    "ModelColumn",
    "NumberEncoder",
    "OrdinalEncoder",
    "ScalarEncoder",
    "StatefulEncoder",
    "TextEncoder",
    "TimeEncoder",
    "encoder_for",
]

ENCODERS: dict[ColumnType, type[Encoder]] = {
    "number": NumberEncoder,
    "boolean": BooleanEncoder,
    "time": TimeEncoder,
    "datetime": DatetimeEncoder,
    "category": CategoryEncoder,
    "text": TextEncoder,
}
"""The encoder of each column type. A loaded model finds its encoders here by its stored types."""


def encoder_for(column: ModelColumn) -> Encoder:
    if column.matching == "codes":
        return CodeEncoder(column)
    if column.matching == "names":
        return (ExactOrdinalEncoder if column.ordered else ExactCategoryEncoder)(column)
    return (OrdinalEncoder if column.ordered else ENCODERS[column.type])(column)
