"""Dates and times of day as people write them, and the features that a date gives."""

import re
from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np

from woodlot.arrays import Floats

CALENDAR_PARTS = ("month", "day", "weekday", "hour")
SECONDS_A_DAY = 86_400
SERIAL_DAYS = (10_000, 80_000)
"""The years 1927 to 2119 in a spreadsheet's count of days. Other numbers are likelier no dates."""

_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for length in (3, 4, len(name))
}
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"\s?(?:z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<gap>[-/.])(?P<next>\d\d?)(?P=gap)" + _YEAR,
    _DAY + r"\.?[-/\s]?(?P<month>[a-z]{3,9})\.?,?[-/\s]?" + _YEAR,
    r"(?P<month>[a-z]{3,9})\.?[-\s]" + _DAY + r",?[-\s]" + _YEAR,
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)$",
    r"(?P<month>[a-z]{3,9})[-\s](?P<year>\d{4})$",
)
_DATETIMES = [
    re.compile(rf"{_WEEKDAY}{day}(?:(?:t|,?\s+){_CLOCK}{_ZONE})?", re.IGNORECASE) for day in _DAYS
]
_LONG_YEAR = re.compile(r"^[^:]*\d{4}")
_TIME = re.compile(_CLOCK, re.IGNORECASE)
_SERIAL_EPOCH = datetime(1899, 12, 30)
_FIRST_SHORT_YEAR = 1969  # as in POSIX: 69 is 1969, and 68 is 2068
_UNLIKELY_SHORT_YEARS = range(31, 69)
_MONTHS_A_YEAR = 12


def parse_time(text: str) -> time | None:
    found = _TIME.fullmatch(text)
    if found is None or not (found["minute"] or found["half"]):
        return None
    try:
        return _clock(found.groupdict())
    except ValueError:
        return None


def parse_datetime(text: str, day_first: bool | None) -> datetime | None:
    """The moment that text spells, in UTC if it names a zone.

    With `day_first` None, a date is read only if it means one thing.
    """
    if day_first is None:
        readings = {parse_datetime(text, order) for order in (True, False)} - {None}
        return readings.pop() if len(readings) == 1 else None
    parts = _parts(text)
    if not parts:
        return None
    try:
        moment = datetime.combine(_day(parts, day_first), _clock(parts))
        offset = timedelta(
            hours=int(parts["zone_hours"] or 0), minutes=int(parts["zone_minutes"] or 0)
        )
        return moment + offset if parts["east"] == "-" else moment - offset
    except (ValueError, OverflowError):
        return None


def _parts(text: str) -> dict[str, Any]:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATETIMES)), None)
    return found.groupdict() if found else {}


def parse_serial(days: float) -> datetime | None:
    """The moment, to the second, that a spreadsheet shows as this number when it is unformatted."""
    if not SERIAL_DAYS[0] <= days <= SERIAL_DAYS[1]:
        return None
    return _SERIAL_EPOCH + timedelta(seconds=round(days * SECONDS_A_DAY))


def _day(parts: dict[str, Any], day_first: bool) -> datetime:
    day, month, year = parts.get("day", 1), parts.get("month", ""), int(parts["year"])
    if "first" in parts:
        day, month = parts["first"], parts["next"]
        if not day_first:
            day, month = month, day
    if len(parts["year"]) == 2:
        if parts.get("gap") == "." and len(day + month) < 4:
            raise ValueError("1.2.10 is a version")
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    return datetime(year, _MONTHS.get(month.lower()) or int(month), int(day))


def _clock(parts: dict[str, Any]) -> time:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if hour > 12:
            raise ValueError("not an hour of a 12-hour clock")
        hour = hour % 12 + (12 if parts["half"].lower() == "p" else 0)
    microsecond = int((parts["fraction"] or "").ljust(6, "0")[:6])
    return time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), microsecond)


def orders_proven(cells: Iterable[Any]) -> set[bool]:
    """The values of `day_first` without which some of these cells would not be dates."""
    proven: set[bool] = set()
    for cell in cells:
        if isinstance(cell, str) and (found := _DATETIMES[1].fullmatch(cell.strip())):
            day_first, month_first = (int(found[at]) > _MONTHS_A_YEAR for at in ("first", "next"))
            is_new = day_first != month_first and day_first not in proven
            if is_new and parse_datetime(found[0], day_first):
                proven.add(day_first)
    return proven


def with_doubtful_years(texts: Iterable[str]) -> list[str]:
    """The dates whose two-digit year may lie a century earlier, or be the day, as in 24-01-31."""
    short = {
        text: (int(parts["year"]), int(parts.get("first", 0)))
        for text in texts
        if not _LONG_YEAR.search(text) and (parts := _parts(text))
    }
    may_open_with_years = all(first > _MONTHS_A_YEAR for _, first in short.values())
    if len(short) > 1 and may_open_with_years:
        return list(short)
    return [text for text, (year, _) in short.items() if year in _UNLIKELY_SHORT_YEARS]


def reads_two_ways(text: str) -> bool:
    return parse_datetime(text, None) is None and parse_datetime(text, True) is not None


def calendar_features(seconds: Floats) -> Floats:
    """A column for each of `CALENDAR_PARTS`, from seconds since 1970. Monday is weekday 0."""
    day_numbers, clock = np.divmod(np.nan_to_num(seconds), SECONDS_A_DAY)
    days = day_numbers.astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    month = months.astype(np.int64) % 12 + 1
    day = (days - months).astype(np.int64) + 1
    features: Floats = np.column_stack([month, day, (day_numbers + 3) % 7, clock / 3600])
    features[np.isnan(seconds)] = np.nan
    return features
