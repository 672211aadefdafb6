"""Reads a request's `from`, `to` and `window`, and chooses the windows' length."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import chain, count
from typing import NamedTuple

from woodlot.base.errors import InputError
from woodlot.schema.cells import quote
from woodlot_service.monitors.log import END_OF_TIME
from woodlot_service.monitors.segments import DAY, HOUR, SECOND, to_nanoseconds

FROM_DESCRIPTION = "The period's start: an ISO 8601 date or time, in UTC unless it has a zone."
TO_DESCRIPTION = "The period's end. A time is left out, and a date's whole day is included."
MAX_WINDOWS = 500

_MINUTE, _WEEK = 60 * SECOND, 7 * DAY
_FIRST_MONDAY = 4 * DAY
_UNITS = {"": SECOND, "s": SECOND, "m": _MINUTE, "h": HOUR, "d": DAY, "w": _WEEK}
_LENGTH = re.compile(r"([0-9]{1,10})([smhdw]?)")
_LONGEST_WINDOW = 3660 * DAY
_USUAL_WINDOWS = 54
"""A year in weeks."""
_ROUND_LENGTHS = [
    *(unit * each for unit in (SECOND, _MINUTE) for each in (1, 2, 5, 10, 15, 30)),
    *(HOUR * each for each in (1, 2, 3, 6, 12, 24, 48)),
]
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$")
"""A query turns the unescaped plus of a zone into a space."""


class Period(NamedTuple):
    """From `start` up to but not including `end`, in the log's nanoseconds."""

    start: int = 0
    end: int = END_OF_TIME

    @classmethod
    def parse(cls, start: str | None, end: str | None) -> "Period":
        period = cls(
            _parse_time("from", start, 0) if start else 0,
            _parse_time("to", end, DAY) if end else END_OF_TIME,
        )
        if period.start > period.end:
            raise InputError("invalid_field", f"'from' ({start}) is after 'to' ({end})")
        return period


def _parse_time(name: str, text: str, into_day: int) -> int:
    with suppress(ValueError):
        midnight = datetime.combine(date.fromisoformat(text), time(), UTC)
        return min(to_nanoseconds(midnight) + into_day, END_OF_TIME)
    try:
        timestamp = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+\2", text))
    except ValueError:
        examples = "2026-03-01, 2026-03-01T09:30 or 2026-03-01T09:30:00+01:00"
        message = f"{name!r} must be a date or a time such as {examples}, not {quote(text)}"
        raise InputError("invalid_field", message) from None
    return to_nanoseconds(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))


def parse_window(text: str | None) -> int | None:
    if not text:
        return None
    found = _LENGTH.fullmatch(text)
    if found and 0 < (length := int(found[1]) * _UNITS[found[2]]) <= _LONGEST_WINDOW:
        return length
    examples = "30s, 15m, 6h, 1d or 2w, and at most ten years"
    raise InputError("invalid_field", f"'window' must be such as {examples}, not {quote(text)}")


def round_window(first: int, last: int) -> int:
    """The shortest round length that covers these times with about 50 windows."""
    lengths = chain(_ROUND_LENGTHS, (_WEEK * 2**power for power in count()))
    return next(each for each in lengths if len(window_starts(first, last, each)) <= _USUAL_WINDOWS)


def window_starts(first: int, last: int, length: int) -> range:
    """The windows that cover these times. They start at round times in UTC, weeks on Mondays."""
    origin = 0 if length % _WEEK else _FIRST_MONDAY
    return range(first - (first - origin) % length, last + 1, length)
