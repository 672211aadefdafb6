"""The encoders of dates and times of day."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.onnx_graph import Graph, Tensor
from woodlot.schema.datetimes import EPOCH, MONTH_NAMES, SECONDS_PER_DAY
from woodlot.schema.encoders.base import Feature, ModelColumn, ScalarEncoder

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAYS_IN_4_CENTURIES, _DAYS_IN_4_YEARS = 146_097, 1_461
_MARCH_2000 = int(np.datetime64("2000-03-01").astype(np.int64))
"""The first day of a 400-year cycle, if years start in March so that leap days come last."""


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
