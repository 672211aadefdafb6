"""Encoders, which turn one input column into one or more features.

An encoder is the only code that knows a column's features: their names and kinds, how they are
computed, how ONNX computes them, and how a split on one of them is shown. To encode a column type
in a new way, subclass `Encoder` and put the class in `features.ENCODERS`. Subclass
`StatefulEncoder` if the features are learnt from the training rows.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import UNSEEN_CATEGORY, FeatureKind, TrainingSet
from woodlot.base.errors import did_you_mean
from woodlot.base.onnx_graph import ML_DOMAIN, Graph, Tensor, not_exportable
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import DistinctCells, cell_text, counted, json_column, quote_some
from woodlot.schema.columns import MISSING_STRING_MARKERS, CellParser, Column
from woodlot.schema.conventions import first_ambiguous, grouping_warnings
from woodlot.schema.datetimes import EPOCH, MONTH_NAMES, SECONDS_PER_DAY
from woodlot.schema.labels import index_by_casefold, index_by_value, numeric_value
from woodlot.schema.numbers import OTHER_MARK, parse_number
from woodlot.schema.orders import invalid_order
from woodlot.schema.parsing import (
    STORAGE_TYPES,
    as_float,
    as_floats,
    from_floats,
    narrowed,
    parse_column,
)
from woodlot.schema.sources import SourceColumn

_MAX_EXACT_INTEGER = 2**53
_INTEGER_AS_FLOAT = re.compile(r"-?[0-9]+\.0+")
"""pandas writes the category 3 as 3.0 in a column with missing values."""
_MAX_SUGGESTION_SIZE = 50
"""Bounds both the categories and the characters that the search for a suggestion compares."""
_ONNX_BYTES_PER_KEY = 10  # The category's code, and protobuf's tags and length.
_DEFAULT_BRANCH = "which is treated like most of the training rows"

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAYS_IN_4_CENTURIES, _DAYS_IN_4_YEARS = 146_097, 1_461
_MARCH_2000 = int(np.datetime64("2000-03-01").astype(np.int64))
"""The first day of a 400-year cycle, if years start in March so that leap days come last."""


class ModelColumn(Column):
    """An input column of a model, with what training saw in it. Archives store these fields."""

    categories: list[str] = Field(default_factory=list)
    """Sorted, or from lowest to highest if `ordered`. A category's position is its code."""
    ordered: bool = Field(False, exclude_if=lambda ordered: not ordered)
    has_gaps: bool = True
    """Whether training saw missing values."""
    n_scores: int = Field(1, ge=1, le=1000, exclude_if=lambda count: count == 1)
    """How many scores of the target a text column gives."""
    n_components: int = Field(0, ge=0, le=1000, exclude_if=lambda count: not count)
    """How many SVD components a text column gives."""
    state: Any = Field(None, exclude=True, repr=False)
    """What a `StatefulEncoder` learnt. An archive stores it apart, with the other arrays."""


class Feature(NamedTuple):
    """One column of the feature matrix."""

    column: ModelColumn
    part: str | None = None
    """Tells the features of one column apart, such as a date's "month"."""
    kind: FeatureKind = "numeric"
    format_threshold: Callable[[float], float | str] = float
    """Turns a split's threshold into the value that the user is shown."""
    owner: int | None = None
    """The position of `column` in the schema. None for a feature that a predictor derives."""
    operand_owners: tuple[int | None, ...] = ()
    """For a generated feature, such as a ratio, the `owner` of each of its two operands."""
    score_index: int | None = None
    """Which of a text column's scores of the target it is."""

    @property
    def name(self) -> str:
        return f"{self.column.name} ({self.part})" if self.part else self.column.name


class Encoder(ABC):
    """Computes the features of one column. A subclass defines `features` and `transform`."""

    def __init__(self, column: ModelColumn) -> None:
        self.column = column
        self.parser = CellParser(column)

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        """What a model stores about a table's column that has these typed values."""
        of_tables = {"label_spellings", "order", "content"}
        fields = column.model_dump(include=set(Column.model_fields) - of_tables)
        return ModelColumn(**fields, has_gaps=values.null_count > 0)

    @abstractmethod
    def features(self) -> list[Feature]:
        """A description of each column that `transform` returns."""

    @abstractmethod
    def transform(self, values: pa.ChunkedArray) -> Floats:
        """Rows by features for typed values. A feature is finite, or NaN where it is missing."""

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        """Typed values for a resampler's synthetic rows. By default they are missing."""
        return pa.chunked_array([pa.nulls(len(features), STORAGE_TYPES[self.column.type])])

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        """Declare the column's input, and return tensors that side by side are its features."""
        raise not_exportable(f"there are no operators for the features of {self.column.name!r}")

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        """Parse and transform the cells of a table."""
        values = parse_column(source.cells, source.column, source.first_row)
        return self.transform(values), self._missing_warnings(values.null_count)

    def encode_cells(self, cells: list[Any], first_row: int) -> tuple[Floats, list[WarningItem]]:
        """The same for the cells of JSON rows."""
        array = pa.chunked_array([json_column(cells)])
        return self.encode_column(SourceColumn(array, self.column, [], first_row))

    def _missing_warnings(self, n_missing: int) -> list[WarningItem]:
        if self.column.has_gaps or not n_missing:
            return []
        # Users filter this warning by its wording, as tests/released does, so the wording stays.
        message = (
            f"column {self.column.name!r} had no gaps in training but is missing in "
            f"{counted(n_missing, 'row')}, {_DEFAULT_BRANCH}"
        )
        return [warn("unexpected_missing", message, self.column.name)]


class StatefulEncoder(Encoder):
    """An encoder that is fitted inside each fold, on training rows that are in memory.

    What it learnt is `column.state`. It must also transform while that is None, because planning
    encodes the table before any fit, and finds duplicated rows by their features.
    """

    state_type: ClassVar[type]
    """A dataclass that the archive can store."""

    def column_for_classes(self, n_classes: int) -> ModelColumn:
        """The column for a target with this many classes, if its features depend on that."""
        return self.column

    @abstractmethod
    def check_state(self, state: Any) -> None:
        """Raise an `InputError` if a loaded state does not fit the column."""

    @abstractmethod
    def prepare(self, values: pa.ChunkedArray) -> Any:
        """Do the work that no fold changes. The result's `take(rows)` selects rows."""

    @abstractmethod
    def fit_transform(
        self,
        prepared: Any,
        data: TrainingSet,
        splits: Sequence[tuple[Integers, Integers]],
        context: FitContext,
    ) -> tuple[Any, Floats]:
        """The state learnt from the rows of `data`, and the features to train on.

        Features that depend on the target must be out-of-fold predictions by `splits`, as those of
        scikit-learn's `TargetEncoder` are.
        """

    @abstractmethod
    def transform_prepared(self, prepared: Any) -> Floats:
        """Rows by features for the result of `prepare`."""

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.transform_prepared(self.prepare(values))

    def prepare_column(self, source: SourceColumn) -> tuple[Any, list[WarningItem]]:
        """Parse and prepare the cells of a table."""
        values = parse_column(source.cells, source.column, source.first_row)
        return self.prepare(values), self._missing_warnings(values.null_count)


class ScalarEncoder(Encoder):
    """An encoder that reduces each cell to one number, and derives its features from that number.

    JSON rows can then be encoded cell by cell, without the cost of building Arrow arrays.
    """

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.expand(as_floats(values))

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        values = from_floats(np.ascontiguousarray(features[:, 0], np.float64), self.column)
        return narrowed(values) if self.column.whole else values

    def expand(self, numbers: Floats) -> Floats:
        """Rows by features, from each cell's number. The first feature is that number."""
        return numbers[:, None]

    def encode_cell(self, cell: Any) -> float:
        """The number for one cell. Raises `UnreadableCellError` if the cell does not parse."""
        return as_float(self.parser(cell))

    def encode_plain(self, cell: Any) -> float | None:
        """A fast path for `encode_cell`. Returns None if the cell needs parsing or a warning."""
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        """The warnings that `encode_column` would give, for cells encoded one at a time."""
        return self._missing_warnings(int(np.isnan(numbers).sum()))

    def _onnx_numbers(self, graph: Graph, name: str, sentinels: frozenset[float]) -> Tensor:
        """A numeric input as rows by 1, with NaN in place of the sentinels."""
        numbers = graph.input(name, np.float64, ["rows"])
        for sentinel in sorted(sentinels):
            numbers = numbers.apply("Equal", float(sentinel)).choose(np.nan, numbers)
        return numbers.apply("Unsqueeze", [1])


class NumberEncoder(ScalarEncoder):
    """A number is its own feature."""

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._accepts_any_number = not column.missing and column.unit != "%"

    def features(self) -> list[Feature]:
        return [Feature(self.column)]

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        return [self._onnx_numbers(graph, input_name, self.parser.missing_numbers)]

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        features, warnings = super().encode_column(source)
        if not source.column.has_thousands_marks:
            cell = first_ambiguous(source.cells, OTHER_MARK[source.column.decimal])
            warnings = grouping_warnings(source.column, cell) + warnings
        return features, source.warnings + warnings

    def encode_plain(self, cell: Any) -> float | None:
        if type(cell) is float or type(cell) is int:
            return cell if self._accepts_any_number and abs(cell) < _MAX_EXACT_INTEGER else None
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        ambiguous = [warning for cell in cells for warning in grouping_warnings(self.column, cell)]
        return ambiguous[:1] + super().cell_warnings(cells, numbers)


class BooleanEncoder(ScalarEncoder):
    """False is 0 and true is 1."""

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="boolean")]

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        # 0 and 1 are how false and true are sent, even if the file used them for missing values.
        return [self._onnx_numbers(graph, input_name, self.parser.missing_numbers - {0, 1})]


class TimeEncoder(ScalarEncoder):
    """A time of day is the seconds since midnight."""

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="time", format_threshold=_format_time)]

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        return [self._onnx_numbers(graph, input_name, frozenset())]


class DatetimeEncoder(ScalarEncoder):
    """A timestamp is the seconds since 1970, followed by its month, day, weekday and hour.

    A column of dates without times has no hour.
    """

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._parts = list(_CALENDAR_FORMATS)[: -1 if column.whole else None]

    def features(self) -> list[Feature]:
        formats = {None: _format_date if self.column.whole else _format_timestamp}
        parts = {part: _CALENDAR_FORMATS[part] for part in self._parts}
        return [
            Feature(self.column, part, "date", show) for part, show in (formats | parts).items()
        ]

    def expand(self, numbers: Floats) -> Floats:
        return np.column_stack([numbers, _calendar_parts(numbers)[:, : len(self._parts)]])

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        seconds = self._onnx_numbers(graph, input_name, frozenset())
        return [seconds, _onnx_calendar_parts(seconds).columns(np.arange(len(self._parts)))]


class CategoryEncoder(ScalarEncoder):
    """A category is its position among the sorted training categories, or `UNSEEN_CATEGORY`."""

    _FATE_OF_UNSEEN = _DEFAULT_BRANCH

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._codes = {category: code for code, category in enumerate(column.categories)}

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        spellings = pc.unique(values).drop_null().to_pylist()
        categories = {column.case_variants.get(spelling, spelling) for spelling in spellings}
        fields = {"type": "category", "categories": sorted(categories)}
        return super().model_column(column, values).model_copy(update=fields)

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="categorical")]

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.encode_column(SourceColumn(values, self.column, []))[0]

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        codes = features[:, 0]
        indices = pa.array(np.nan_to_num(codes).astype(np.int64), mask=~(codes >= 0))
        return pa.chunked_array([pa.array(self.column.categories, pa.string()).take(indices)])

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        column, strings = self.column, graph.input(input_name, object, ["rows"])
        # ONNX's only operator that changes case needs a locale, so the usual cases are listed.
        cases = (str.lower, str.upper, str.title, str.capitalize)
        recased = [case(category) for category in column.categories for case in cases]
        known = dict.fromkeys(
            ["", *column.missing, *column.categories, *column.case_variants, *recased]
        )
        keys = [spelling.encode() for spelling in known]
        graph.count_bytes(sum(map(len, keys)) + _ONNX_BYTES_PER_KEY * len(keys))
        values = self.expand(np.array([*map(self.encode_cell, known), UNSEEN_CATEGORY]))[:, 0]
        codes = strings.apply(
            "LabelEncoder",
            domain=ML_DOMAIN,
            keys_strings=np.array(keys, object),
            values_floats=values[:-1].astype(np.float32),
            default_float=float(values[-1]),
        )
        return [codes.astype(np.float64).apply("Unsqueeze", [1])]

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        # Cells are matched before they become strings, since a JSON number also matches by value.
        distinct, parser = DistinctCells.of(source.cells), CellParser(source.column)
        codes = np.array([self._code(cell, parser) for cell in distinct.cells], np.float64)
        unseen = [distinct.cells[index] for index in np.flatnonzero(codes == UNSEEN_CATEGORY)]
        codes = codes[distinct.index_of_row]
        return self.expand(codes), self._warnings(codes, unseen)

    def encode_cell(self, cell: Any) -> float:
        return self._code(cell, self.parser)

    def encode_plain(self, cell: Any) -> float | None:
        if type(cell) is str:
            return self._plain_codes.get(cell)
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        unseen = [cells[row] for row in np.flatnonzero(numbers == UNSEEN_CATEGORY)]
        return self._warnings(numbers, unseen)

    def _code(self, cell: Any, parser: CellParser) -> float:
        """Match a cell by its exact text, then by its numeric value, then in any letter case."""
        text = parser(cell)
        if text is None:
            return math.nan
        code = self._codes.get(text)
        if code is None and (not isinstance(cell, str) or _INTEGER_AS_FLOAT.fullmatch(text)):
            code = self._codes_by_value.get(numeric_value(cell))
        if code is None:
            code = self._codes_by_casefold.get(text.casefold())
        return UNSEEN_CATEGORY if code is None else code

    @cached_property
    def _plain_codes(self) -> dict[str, int]:
        """The codes of the categories that parsing leaves unchanged."""
        return {text: code for text, code in self._codes.items() if self.parser(text) == text}

    @cached_property
    def _codes_by_value(self) -> dict[float | None, int]:
        return index_by_value(self.column.categories)

    @cached_property
    def _codes_by_casefold(self) -> dict[str, int]:
        return index_by_casefold(self.column.categories)

    def _warnings(self, codes: Floats, unseen_cells: list[Any]) -> list[WarningItem]:
        missing = [] if self.column.has_gaps else self._missing_warnings(int(np.isnan(codes).sum()))
        if not unseen_cells:
            return missing
        name, known = self.column.name, self.column.categories
        unseen = list(dict.fromkeys(map(cell_text, unseen_cells)))
        # A prediction waits for the suggestion, so it is made only when the search is short.
        is_short = len(unseen) == 1 and max(len(unseen[0]), len(known)) <= _MAX_SUGGESTION_SIZE
        message = (
            f"column {name!r} holds {quote_some(unseen)}, not seen in training, in "
            f"{counted(int(np.sum(codes == UNSEEN_CATEGORY)), 'row')}, {self._FATE_OF_UNSEEN}"
            f"{did_you_mean(unseen[0], known) if is_short else ''}"
        )
        return [warn("unseen_category", message, name), *missing]


class OrdinalEncoder(CategoryEncoder):
    """An ordered category is its rank, which is split like a number. Any other value is missing."""

    _FATE_OF_UNSEEN = "which has no place in the order and is treated as missing"

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        """Raises an `InputError` if the order omits one of the values."""
        missing = column.missing
        if not column.holds_strings:
            missing = list(dict.fromkeys([*missing, *MISSING_STRING_MARKERS]))
        ordinal = ModelColumn(
            name=column.name,
            type="category",
            missing=missing,
            case_variants=column.case_variants,
            categories=column.order,
            ordered=True,
            has_gaps=values.null_count > 0,
        )
        encoder, cells = cls(ordinal), pc.unique(values).drop_null().to_pylist()
        if omitted := [cell for cell in cells if encoder.encode_cell(cell) == UNSEEN_CATEGORY]:
            problem = f"holds {quote_some(sorted(omitted))}, which its order omits"
            raise invalid_order(column.name, f"{problem}; list every value, from lowest to highest")
        return ordinal

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="ordinal")]

    def expand(self, numbers: Floats) -> Floats:
        return np.where(numbers == UNSEEN_CATEGORY, np.nan, numbers)[:, None]

    def _code(self, cell: Any, parser: CellParser) -> float:
        """A code that was read as a number in training may be written in any way, such as 2.50."""
        code = super()._code(cell, parser)
        if code != UNSEEN_CATEGORY:
            return code
        return self._codes_by_number.get(parse_number(cell_text(cell), "."), code)

    @cached_property
    def _codes_by_number(self) -> dict[float | None, int]:
        texts, codes = self.column.categories, self._codes_by_value.items()
        return {value: code for value, code in codes if parse_number(texts[code], ".") is not None}


def _calendar_parts(seconds: Floats) -> Floats:
    """The month, day, weekday and hour of seconds since 1970. Monday is weekday 0."""
    day_numbers, clock = np.divmod(np.nan_to_num(seconds), SECONDS_PER_DAY)
    days = day_numbers.astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    month = months.astype(np.int64) % 12 + 1
    day = (days - months).astype(np.int64) + 1
    parts: Floats = np.column_stack([month, day, (day_numbers + 3) % 7, clock / 3600])
    parts[np.isnan(seconds)] = np.nan
    return parts


def _onnx_calendar_parts(timestamps: Tensor) -> Tensor:
    """`_calendar_parts` in ONNX operators, which have no calendar."""
    is_missing, day = timestamps.isnan(), float(SECONDS_PER_DAY)
    seconds = is_missing.choose(0.0, timestamps)
    remainder = seconds.apply("Mod", day, fmod=1)
    borrowed = remainder.apply("Less", 0.0).astype(np.float64)
    days = ((seconds - remainder) / day - borrowed).astype(np.int64)
    hour = (remainder + borrowed * day) / 3600.0
    weekday = ((days + 3) % 7).astype(np.float64)

    # In years that start in March, a leap day comes last. Counted in quarter days, all centuries
    # then have the same length, and so do all years within a century.
    day_of_century = ((days - _MARCH_2000) * 4 + 3) % _DAYS_IN_4_CENTURIES / 4
    day_of_year = (day_of_century * 4 + 3) % _DAYS_IN_4_YEARS / 4
    leap_year = _calendar_parts(np.arange(_MARCH_2000 - 366.0, _MARCH_2000) * day)
    month_and_day = day_of_year.columns(0).look_up(leap_year[:, :2])
    return is_missing.choose(np.nan, month_and_day.hstack(weekday, hour))


# These format thresholds. Where a feature has whole steps, they show the last value that goes
# left. They clip first, since an imported model may hold any threshold.


def _clip(threshold: float, low: float, high: float) -> float:
    return min(max(threshold, low), high)


def _timestamp(seconds: float) -> datetime:
    first, last = ((end - EPOCH).total_seconds() for end in (datetime.min, datetime.max))
    return EPOCH + timedelta(seconds=_clip(seconds, first, last - 1))


def _format_timestamp(seconds: float) -> str:
    return _timestamp(seconds).isoformat(" ")


def _format_date(seconds: float) -> str:
    return _timestamp(seconds).date().isoformat()


def _format_time(seconds: float) -> str:
    return _timestamp(seconds).time().isoformat()


def _format_month(month: float) -> str:
    return MONTH_NAMES[math.floor(_clip(month, 1, 12)) - 1]


def _format_day(day: float) -> float:
    return float(math.floor(_clip(day, 0, 31)))


def _format_weekday(weekday: float) -> str:
    return _WEEKDAYS[math.floor(_clip(weekday, 0, 6))]


def _format_hour(hour: float) -> str:
    return (EPOCH + timedelta(hours=_clip(hour, 0, 24))).time().isoformat()


_CALENDAR_FORMATS: dict[str, Callable[[float], float | str]] = {
    "month": _format_month,
    "day": _format_day,
    "weekday": _format_weekday,
    "hour": _format_hour,
}
