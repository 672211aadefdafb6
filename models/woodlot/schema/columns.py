"""A column's type with its parsing rules, and the parser that applies them to one cell.

Training and prediction both go through `CellParser`, so a cell means the same in each.
"""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic import BaseModel, Field

from woodlot.errors import InputError
from woodlot.schema.cells import cell_text, quote
from woodlot.schema.censored import parse_censored
from woodlot.schema.moments import parse_datetime, parse_serial, parse_time, reads_two_ways
from woodlot.schema.numerals import parse_either_way
from woodlot.schema.options import ColumnType, DecimalMark

MISSING_AMONG_WORDS = (
    "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?", "-",
)  # fmt: skip
MISSING_AMONG_VALUES = frozenset(
    {spelling.lower() for spelling in MISSING_AMONG_WORDS}
    | {"", "-nan", "+nan", "none", "nil", "nat", "n.a.", "n.a", "missing", "(null)", "(blank)"}
    | {".", "--", "---", "\u2013", "\u2014"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv"}
)
"""In lower case. None of these can be a number, boolean, date or time."""

BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False),
}
_NOUNS = {"boolean": "true or false", "datetime": "a date", "time": "a time of day"}


class Column(BaseModel):
    """A column's name, its type, and the rules by which its cells are read.

    Datasets and model archives store these fields, so a new one needs a default.
    """

    name: str
    type: ColumnType
    missing: list[str] = Field(default_factory=list)
    """Spellings of a gap, beside an empty cell and, unless it holds words, the usual ones."""
    decimal: DecimalMark = "."
    has_thousands_marks: bool = False
    """Whether the other mark was seen parting thousands."""
    day_first: bool | None = None
    """None where no date has shown an order."""
    serial_dates: bool = False
    """Whether a number among dates counts days as a spreadsheet does."""
    whole: bool = False
    """Whether every value was a whole number, or a date without a time."""
    label_spellings: list[str] = Field(default_factory=list)
    """Numbers or booleans that came as JSON text, if few, so that labels go back as text."""
    case_variants: dict[str, str] = Field(default_factory=dict)
    """Spellings that differ only in letter case from a commoner one, each mapped to that one."""
    reads_censored: bool = False
    """Whether a bound or a range, such as >500 or 10-20, is read as a number."""

    @property
    def holds_words(self) -> bool:
        return self.type in ("category", "text")


class UnreadableCellError(ValueError):
    """A cell does not hold its column's type."""


class CellParser:
    """Turns a cell into a float, bool, datetime, time or str, or None where it is missing."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self._missing = frozenset(["", *column.missing])
        self._usual_missing = frozenset() if column.holds_words else MISSING_AMONG_VALUES
        sentinels = (parse_either_way(text, column.decimal) for text in column.missing)
        self.missing_numbers = frozenset(number for number in sentinels if number is not None)
        self._convert = getattr(self, "_word" if column.holds_words else f"_{column.type}")
        if column.type == "number" and column.reads_censored:
            self._convert = self._number_or_censored

    def __call__(self, cell: Any) -> Any:
        if isinstance(cell, str):
            cell = cell.strip()
        if self.is_missing(cell):
            return None
        value = self._convert(cell)
        if value is None:
            raise UnreadableCellError
        return None if isinstance(value, float) and value in self.missing_numbers else value

    def is_missing(self, cell: Any) -> bool:
        if isinstance(cell, str):
            return cell_text(cell) in self._missing or cell.lower() in self._usual_missing
        # pandas' NA is neither equal nor unequal to itself.
        if cell is None or type(cell).__name__ == "NAType" or cell != cell:
            return True
        return len(self._missing) > 1 and cell_text(cell) in self._missing

    def refusal(self, cell: Any, row: int) -> InputError:
        """The error for an unreadable cell. `row` counts from 0, and messages from 1."""
        kind = self.column.type
        problem = f"is not {_NOUNS.get(kind, 'a finite number')}; correct it or leave it empty"
        if kind == "number" and self.is_censored(cell):
            problem = "is not an exact number; correct it, leave it empty or list it in `missing`"
        elif kind == "datetime" and isinstance(cell, str) and reads_two_ways(cell.strip()):
            problem = (
                "may have its day or its month first; write it as YYYY-MM-DD, "
                "or send a file with `day_first`"
            )
        elif kind == "datetime" and parse_datetime(cell_text(cell), None):
            order = "day" if self.column.day_first else "month"
            problem = f"does not have its {order} first as this column does; write it as YYYY-MM-DD"
        elif kind == "datetime" and parse_serial(self._number(cell) or 0):
            problem = "is a number; if it is a spreadsheet's date, format its cell as a date"
        return InputError(
            "unreadable_value",
            f"row {row + 1}, column {self.column.name!r}: {quote(cell)} {problem}",
        )

    def censored(self, cell: Any) -> float | None:
        """The number at which a bound or a range is placed, or None for any other cell."""
        return parse_censored(cell.strip(), self.column.decimal) if isinstance(cell, str) else None

    def is_censored(self, cell: Any) -> bool:
        return self.censored(cell) is not None and not self.is_missing(cell.strip())

    def _number_or_censored(self, cell: Any) -> float | None:
        number = self._number(cell)
        return self.censored(cell) if number is None else number

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return parse_either_way(cell, self.column.decimal)
        if isinstance(cell, bool) or not isinstance(cell, float | int | Real | Decimal):
            return None
        try:
            return float(cell) if math.isfinite(cell) else None
        except OverflowError:
            return None

    def _boolean(self, cell: Any) -> bool | None:
        return BOOLEAN_WORDS.get(cell_text(cell).lower())

    def _datetime(self, cell: Any) -> datetime | None:
        if isinstance(cell, datetime):
            return cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        if isinstance(cell, date):
            return datetime.combine(cell, time())
        if self.column.serial_dates and (days := self._number(cell)) is not None:
            return parse_serial(days)
        return parse_datetime(cell, self.column.day_first) if isinstance(cell, str) else None

    def _time(self, cell: Any) -> time | None:
        if isinstance(cell, time):
            return cell
        return parse_time(cell) if isinstance(cell, str) else None

    def _word(self, cell: Any) -> str:
        return cell_text(cell)
