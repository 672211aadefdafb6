"""Encoders, which turn one input column into one or more features.

An encoder is the only code that knows a column's features: their names and kinds, how they are
computed, how ONNX computes them, and how a split on one of them is shown. To encode a column type
in a new way, subclass `Encoder` and put the class in `features.ENCODERS`. Subclass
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

__all__ = [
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
]
