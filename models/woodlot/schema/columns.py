"""`Column`, a type with its parsing rules, and `CellParser`, which applies them to one cell.

`CellParser` is the only definition of what a cell means, in training and in prediction. The
vectorised paths in `parsing` must give the same values.
"""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from operator import not_
from typing import Any, ClassVar, Literal, Self, TypeAlias

from pydantic import BaseModel, Field

from woodlot.base.errors import InputError
from woodlot.schema.cells import cell_text, quote
from woodlot.schema.counters import MAX_COUNTERS, Place
from woodlot.schema.datetimes import (
    POSIX_FIRST_YEAR,
    has_ambiguous_order,
    parse_datetime,
    parse_serial,
    parse_time,
)
from woodlot.schema.numbers import (
    DURATION,
    has_suffix,
    parse_censored,
    parse_duration,
    parse_either_way,
    sign_in,
    without_suffix,
)
from woodlot.schema.options import ColumnType, DecimalMark

MISSING_STRING_MARKERS = (
    "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?", "-",
)  # fmt: skip
"""The default missing-value markers of a column of strings."""
MISSING_VALUE_MARKERS = frozenset(
    {spelling.lower() for spelling in MISSING_STRING_MARKERS}
    | {"", "-nan", "+nan", "none", "nil", "nat", "n.a.", "n.a", "missing", "(null)", "(blank)"}
    | {".", "--", "---", "\u2013", "\u2014"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv"}
)
"""The missing-value markers of any other column, in lower case."""

NOT_RECORDED = re.compile(
    r"\W*(unknown|unk|undisclosed|unavailable|withheld|refused|declined|pending|tb[acd]|blank|empty"
    r"|no (data|value|answer|response)|don.?t know"
    r"|not (known|available|applicable|recorded|reported|given|stated|measured))?\W*",
    re.IGNORECASE,
)
"""Phrases that mean missing and, unlike "trace" or "too high", imply nothing about the value."""

BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False),
}
Zone: TypeAlias = Literal["none", "utc", "offset"]
Content: TypeAlias = Literal["categories", "names", "free_text", "identifiers"]
"""What strings hold. Names are categories that are also read as text, such as job titles."""
_NOUNS = {"boolean": "true or false", "datetime": "a date", "time": "a time of day"}


class Column(BaseModel):
    """A column's name, its type, and the rules by which its cells are read.

    Datasets and model archives store these fields, so a new one needs a default.
    """

    may_be_empty: ClassVar[bool] = True
    """Whether an error may advise leaving a cell empty."""

    name: str
    type: ColumnType
    missing: list[str] = Field(default_factory=list)
    """Missing-value markers, besides the empty cell and `MISSING_VALUE_MARKERS` in non-strings."""
    decimal: DecimalMark = "."
    has_thousands_marks: bool = False
    """Whether the other mark was seen as a thousands separator."""
    day_first: bool | None = None
    """None if no date has shown whether the day or the month comes first."""
    serial_dates: bool = False
    """Whether a number in a date column is a spreadsheet's serial day number."""
    whole: bool = False
    """Whether every value was a whole number, or a date without a time."""
    label_spellings: list[str] = Field(default_factory=list)
    """The text of a few numbers or booleans that came as strings, to return labels as sent."""
    case_variants: dict[str, str] = Field(default_factory=dict)
    """Maps each spelling that differs only in letter case to the commonest one."""
    reads_censored: bool = False
    """Whether a bound or a range, such as >500, inf or 10-20, is read as a number."""
    reads_booleans: bool = Field(False, exclude_if=not_)
    """Whether true and false are read as 1 and 0, in an imported model's column of numbers."""
    may_be_codes: bool = Field(False, exclude_if=not_)
    """Whether the numbers may be label-encoded names, which an imported model's file cannot say."""
    unit: str | None = None
    """Such as "%", "€" or "kg"; "" for bare numbers. None where it is not known."""
    largest: float = 0.0
    """The largest percentage, as a fraction. A bare number above both this and 1 is rejected."""
    zone: Zone | None = None
    """Whether timestamps had no zone, UTC or an offset. None where it is not known."""
    first_year: int = POSIX_FIRST_YEAR
    """Two-digit years lie in the century that starts here."""
    order: list[str] = Field(default_factory=list, exclude_if=lambda order: not order)
    """A table's ordinal categories, from lowest to highest. A model has them as `categories`."""
    content: Content | None = Field(None, exclude_if=lambda content: content is None)
    """Decides a table's column's encoder. Release 0.1.0 stored none, and a model needs none."""
    counter: list[Place] | None = Field(None, max_length=MAX_COUNTERS, exclude_if=not_)
    """Which of the codes in free text are keys that models must not see. -1 is the last."""
    is_logged: bool = Field(False, exclude_if=not_)
    """Whether a monitor added the column, such as a prediction, which no model should learn."""

    @property
    def holds_strings(self) -> bool:
        return self.type in ("category", "text")

    @property
    def holds_words(self) -> bool:
        """Whether a table's column gets text features."""
        return self.content in ("names", "free_text") and not self.order

    @property
    def is_left_out(self) -> bool:
        """Whether a table's column is a feature only if a request names it."""
        is_identifier = self.content == "identifiers" if self.content else self.type == "text"
        return is_identifier or self.is_logged

    def for_typed_values(self) -> Self:
        """The rules for values that are already typed, so in fractions and in UTC."""
        return self.model_copy(update={"unit": None, "zone": None})

    def takes_zone(self, zone: Zone) -> bool:
        """Whether `zone` is compatible. Offsets become UTC, so they cannot mix with naive times."""
        return {self.zone, zone} != {"none", "offset"}

    def takes_unit(self, unit: str, number: float) -> bool:
        """Whether a number written with `unit` is on this column's scale."""
        if self.unit is None or unit == self.unit or number == 0:
            return True
        if unit:
            return not self.unit and unit != "%"
        return self.unit != "%" or abs(number) < 1 or abs(number) <= self.largest


def zone_of(timestamp: datetime) -> Zone:
    return "none" if timestamp.tzinfo is None else "offset" if timestamp.utcoffset() else "utc"


class UnreadableCellError(ValueError):
    """A cell does not hold its column's type."""


class CellParser:
    """Turns a cell into a float, bool, datetime, time or str, or None where it is missing."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self._missing = frozenset(["", *column.missing])
        self._usual_missing = frozenset() if column.holds_strings else MISSING_VALUE_MARKERS
        sentinels = (parse_either_way(text, column.decimal) for text in column.missing)
        self.missing_numbers = frozenset(number for number in sentinels if number is not None)
        self._convert = getattr(self, "_string" if column.holds_strings else f"_{column.type}")

    def __call__(self, cell: Any) -> Any:
        if isinstance(cell, str):
            cell = cell.strip()
        if self.is_missing(cell):
            return None
        value = self._convert(cell)
        if value is None:
            raise UnreadableCellError
        return None if isinstance(value, float) and value in self.missing_numbers else value

    def can_parse(self, cell: Any) -> bool:
        try:
            self(cell)
        except UnreadableCellError:
            return False
        return True

    def is_missing(self, cell: Any) -> bool:
        if isinstance(cell, str):
            return cell_text(cell) in self._missing or cell.lower() in self._usual_missing
        # pandas' NA is neither equal nor unequal to itself.
        if cell is None or type(cell).__name__ == "NAType" or cell != cell:
            return True
        return len(self._missing) > 1 and cell_text(cell) in self._missing

    def error_for(self, cell: Any, row: int) -> InputError:
        """The error for an unreadable cell. `row` counts from 0, and messages from 1."""
        kind, may_be_empty = self.column.type, self.column.may_be_empty
        problem = f"is not {_NOUNS.get(kind, 'a finite number')}; correct it"
        problem += " or leave it empty" if may_be_empty else ""
        if (mismatch := self._scale_mismatch(cell)) is not None:
            problem = mismatch
        elif (
            kind == "number" and self.is_censored(cell) and math.isfinite(self.censored(cell) or 0)
        ):
            problem = "is not an exact number; correct it"
            problem += ", leave it empty or list it in `missing`" if may_be_empty else ""
        elif self.column.may_be_codes and isinstance(cell, str):
            problem += (
                ", or if the column was label-encoded for training, import the model again with "
                "its values in `categories`"
            )
        elif kind == "datetime" and isinstance(cell, str) and has_ambiguous_order(cell.strip()):
            problem = (
                "may have its day or its month first; write it as YYYY-MM-DD, "
                "or send a file with `day_first`"
            )
        elif kind == "datetime" and parse_datetime(cell_text(cell), None):
            order = "day" if self.column.day_first else "month"
            problem = f"does not have its {order} first as this column does; write it as YYYY-MM-DD"
        elif kind == "datetime" and parse_serial(self._unchecked_number(cell) or 0):
            problem = "is a number; if it is a spreadsheet's date, format its cell as a date"
        return InputError(
            "unreadable_value",
            f"row {row + 1}, column {self.column.name!r}: {quote(cell)} {problem}",
        )

    def _scale_mismatch(self, cell: Any) -> str | None:
        """The problem with a cell that is unreadable only because of its unit or time zone."""
        column, unit = self.column, self.column.unit
        if column.type == "datetime" and self._timestamp(cell) is not None:
            if column.zone == "offset":
                return "has no zone, but this column's times had one; add it, as in 12:00+09:00"
            return "has a zone, but this column's times had none; write it in their local time"
        is_suffixed = bool(unit) and isinstance(cell, str) and has_suffix(cell.strip())
        if column.type != "number" or (self._unchecked_number(cell) is None and not is_suffixed):
            return None
        if unit == "%":
            return "is not a percentage as this column's values were; write it as 25% or as 0.25"
        written = f"were in {unit}" if unit else "had none"
        return f"has another unit than this column, whose values {written}; convert it"

    def censored(self, cell: Any) -> float | None:
        """The number that represents a bound or a range, or None for any other cell."""
        if not isinstance(cell, str):
            return cell if isinstance(cell, float) and math.isinf(cell) else None
        text, power = without_suffix(cell.strip(), self.column.unit)
        number = parse_censored(text.strip(), self.column.decimal)
        return None if number is None else number * 10.0**power

    def is_censored(self, cell: Any) -> bool:
        return self.censored(cell) is not None and not self.is_missing(cell_text(cell))

    def _number(self, cell: Any) -> float | None:
        number = self._unchecked_number(cell)
        if number is None and self.column.reads_booleans:
            number = None if (truth := self._boolean(cell)) is None else float(truth)
        if number is None and self.column.reads_censored:
            number = self.censored(cell)
        if number is None or self.column.unit is None or math.isinf(number):
            return number
        text = without_suffix(cell, self.column.unit)[0] if isinstance(cell, str) else ""
        return number if self.column.takes_unit(sign_in(text), number) else None

    def _unchecked_number(self, cell: Any) -> float | None:
        """The cell's numeric value, without checking its unit."""
        if isinstance(cell, str):
            if self.column.unit == DURATION and ":" in cell:
                return parse_duration(cell)
            text, power = without_suffix(cell, self.column.unit)
            number = parse_either_way(text.strip(), self.column.decimal)
            return float(Decimal(repr(number)).scaleb(power)) if number and power else number
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        if isinstance(cell, bool) or not isinstance(cell, float | int | Real | Decimal):
            return None
        try:
            return float(cell) if math.isfinite(cell) else None
        except OverflowError:
            return None

    def _boolean(self, cell: Any) -> bool | None:
        return BOOLEAN_WORDS.get(cell_text(cell).lower())

    def _datetime(self, cell: Any) -> datetime | None:
        timestamp = self._timestamp(cell)
        if timestamp is None or not self.column.takes_zone(zone_of(timestamp)):
            return None
        try:
            return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
        except OverflowError:
            return None

    def _timestamp(self, cell: Any) -> datetime | None:
        column = self.column
        if isinstance(cell, date):
            return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        if column.serial_dates and (days := self._unchecked_number(cell)) is not None:
            return parse_serial(days)
        if not isinstance(cell, str):
            return None
        return parse_datetime(cell.strip(), column.day_first, column.first_year)

    def _time(self, cell: Any) -> time | None:
        if isinstance(cell, time):
            return cell
        return parse_time(cell) if isinstance(cell, str) else None

    def _string(self, cell: Any) -> str:
        return cell_text(cell)
