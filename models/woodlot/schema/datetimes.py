"""Parses dates and times of day in the common written formats."""

import re
from collections.abc import Collection, Iterable
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

EPOCH = datetime(1970, 1, 1)
SECONDS_PER_DAY = 86_400
POSIX_FIRST_YEAR = 1969
"""The default start of the 100 years in which two-digit years lie."""
SERIAL_DAYS = (10_000, 80_000)
"""The years 1927 to 2119 as spreadsheet serial numbers. Other numbers are rarely dates."""

MONTH_NAMES = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_MONTHS = {
    name[:length].lower(): number
    for number, name in enumerate(MONTH_NAMES, 1)
    for length in (3, 4, len(name))
}
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"\s?(?P<utc>z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<separator>[-/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<separator>[-/.])(?P<next>\d\d?)(?P=separator)" + _YEAR,
    _DAY + r"\.?[-/\s]?(?P<month>[a-z]{3,9})\.?,?[-/\s]?" + _YEAR,
    r"(?P<month>[a-z]{3,9})\.?[-\s]" + _DAY + r",?[-\s]" + _YEAR,
    r"(?P<year>\d{4})[年년]\s?(?P<month>\d\d?)[月월]\s?(?P<day>\d\d?)[日일]",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)$",
    r"(?P<month>[a-z]{3,9})[-\s](?P<year>\d{4})$",
)
_DATETIMES = [
    *(re.compile(rf"(?i){_WEEKDAY}{day}(?:(?:[t:]|,?\s+){_CLOCK}{_ZONE})?") for day in _DAYS),
    # ISO 8601's basic format, as in 20210216T060000.
    re.compile(
        rf"(?i)(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)t{_CLOCK.replace('(?::', '(?:')}{_ZONE}"
    ),
]
_TWO_DIGITS = re.compile(r"\d\d")
_LONG_YEAR = re.compile(r"^[^:]*\d{4}")
_TIME = re.compile(_CLOCK, re.IGNORECASE)
_SERIAL_EPOCH = datetime(1899, 12, 30)
_NEAR_FUTURE, _FAR_FUTURE = 5, 40
_MONTHS_PER_YEAR = 12


def parse_time(text: str) -> time | None:
    found = _TIME.fullmatch(text)
    if found is None or not (found["minute"] or found["half"]):
        return None
    try:
        return _clock(found.groupdict())
    except ValueError:
        return None


def parse_datetime(
    text: str, day_first: bool | None, first_year: int = POSIX_FIRST_YEAR
) -> datetime | None:
    """The timestamp in `text`, with its time zone if it has one, or None.

    If `day_first` is None, a date is parsed only if it is unambiguous.
    """
    if day_first is None:
        readings = {parse_datetime(text, order, first_year) for order in (True, False)} - {None}
        return readings.pop() if len(readings) == 1 else None
    parts = _parts(text)
    if not parts:
        return None
    try:
        timestamp = datetime.combine(_day(parts, day_first, first_year), _clock(parts))
        if not (parts["utc"] or parts["east"]):
            return timestamp
        offset = timedelta(
            hours=int(parts["zone_hours"] or 0), minutes=int(parts["zone_minutes"] or 0)
        )
        return timestamp.replace(tzinfo=timezone(-offset if parts["east"] == "-" else offset))
    except ValueError:
        return None


def match_datetime(text: str) -> re.Match[str] | None:
    if not _TWO_DIGITS.search(text):
        return None
    return next(filter(None, (pattern.fullmatch(text) for pattern in _DATETIMES)), None)


def parse_serial(days: float) -> datetime | None:
    """The timestamp, to the second, of a spreadsheet's serial day number."""
    if not SERIAL_DAYS[0] <= days <= SERIAL_DAYS[1]:
        return None
    return _SERIAL_EPOCH + timedelta(seconds=round(days * SECONDS_PER_DAY))


def orders_proven(cells: Iterable[Any]) -> set[bool]:
    """The values of `day_first` that some cell requires, as 31/01/2024 requires True."""
    proven: set[bool] = set()
    for cell in cells:
        if isinstance(cell, str) and (found := _DATETIMES[1].fullmatch(cell.strip())):
            day_first, month_first = (int(found[at]) > _MONTHS_PER_YEAR for at in ("first", "next"))
            is_new = day_first != month_first and day_first not in proven
            if is_new and parse_datetime(found[0], day_first):
                proven.add(day_first)
    return proven


def short_years(texts: Iterable[str]) -> dict[str, int]:
    """The dates that have a two-digit year, each with that year."""
    parsed = ((text, _parts(text)) for text in texts if not _LONG_YEAR.search(text))
    return {text: int(parts["year"]) for text, parts in parsed if len(parts.get("year", "")) == 2}


def choose_first_year(years: set[int], *, are_past: bool) -> int:
    """The start of the 100 years that keep these years closest, and not all in the future."""
    now = date.today().year
    options = []
    for reach in (_NEAR_FUTURE, 0) if are_past else (_FAR_FUTURE, _NEAR_FUTURE, 0):
        placed = [_in_century(year, now + reach - 99) for year in years]
        if max(placed) <= now if are_past else min(placed) <= now + _NEAR_FUTURE:
            options.append((max(placed) - min(placed), -reach))
    return now - min(options)[1] - 99


def may_open_with_years(texts: Collection[str]) -> bool:
    """Whether each of these dates could have its year first, as 24-01-31 does."""
    return len(texts) > 1 and all(int(_parts(t).get("first", 0)) > _MONTHS_PER_YEAR for t in texts)


def has_ambiguous_order(text: str) -> bool:
    return parse_datetime(text, None) is None and parse_datetime(text, True) is not None


def _parts(text: str) -> dict[str, Any]:
    return found.groupdict() if (found := match_datetime(text)) else {}


def _day(parts: dict[str, Any], day_first: bool, first_year: int) -> datetime:
    day, month, year = parts.get("day", 1), parts.get("month", ""), int(parts["year"])
    if "first" in parts:
        day, month = parts["first"], parts["next"]
        if not day_first:
            day, month = month, day
    if len(parts["year"]) == 2:
        if parts.get("separator") == "." and len(day + month) < 4:
            raise ValueError("1.2.10 is a version")
        year = _in_century(year, first_year)
    return datetime(year, _MONTHS.get(month.lower()) or int(month), int(day))


def _in_century(short_year: int, first_year: int) -> int:
    return first_year + (short_year - first_year) % 100


def _clock(parts: dict[str, Any]) -> time:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if hour > 12:
            raise ValueError("not an hour of a 12-hour clock")
        hour = hour % 12 + (12 if parts["half"].lower() == "p" else 0)
    microsecond = int((parts["fraction"] or "").ljust(6, "0")[:6])
    return time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), microsecond)
