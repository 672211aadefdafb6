"""The fields of "Try a row". What is typed there is read by the same rules as a file's cell."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from woodlot.schema import Column
from woodlot.schema.numbers import ABBREVIATED, DURATION
from woodlot_service.web.formats import cell

_MOST_OPTIONS = 200
_PLACEHOLDERS = {"datetime": "2024-12-31", "time": "14:30"}
_UNIT_HINTS = {
    "%": "Write the sign, as in 25%. Without it, 0.25 means the same",
    DURATION: "Such as 1:30:00, or a number of seconds",
    ABBREVIATED: "Such as 950, 12K or 1.2M",
}


class CellField(NamedTuple):
    column: str
    label: str
    hint: str
    placeholder: str
    value: Any
    options: list[Any]
    """Empty for a box to type in."""


def row_form(input_schema: Sequence[Mapping[str, Any]], row: Mapping[str, Any]) -> list[CellField]:
    """`input_schema` is as a model's record stores it, with each column's parsing rules."""
    return [_field(stored, row.get(stored["name"])) for stored in input_schema]


def _field(stored: Mapping[str, Any], value: Any) -> CellField:
    column = Column.model_validate(stored)
    options = [True, False] if column.type == "boolean" else stored["categories"] or []
    if not 0 < len(options) <= _MOST_OPTIONS:
        options, value = [], _as_typed(value, column)
    elif value is not None and value not in options:
        options = [*options, value]
    hint = _UNIT_HINTS.get(column.unit or "", "")
    if column.zone == "offset":
        hint = "With its time zone, as in 2024-12-31 12:00+09:00"
    label = f"{column.name} ({column.unit})" if column.unit else column.name
    placeholder = _PLACEHOLDERS.get(column.type, "Not known")
    return CellField(column.name, label, hint, placeholder, value, options)


def _as_typed(value: Any, column: Column) -> str:
    """A stored value as text that the column's rules read back as that value."""
    if value is None or column.type != "number":
        return cell(value) + ("+00:00" if value and column.zone == "offset" else "")
    is_percent = column.unit == "%"
    number = Decimal(str(value)).scaleb(2 if is_percent else 0).normalize()
    return f"{number:f}".replace(".", column.decimal) + ("%" if is_percent else "")
