"""Finds clocks: columns that move on by themselves, such as dates, years and running numbers.

New rows always differ from the training rows in these, so only an implausible value is a change.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array
from woodlot.schema.encoders import ModelColumn


class Clock(NamedTuple):
    """The plausible values of a clock."""

    low: float = -math.inf
    high: float = math.inf
    repeats: bool = False
    """Whether it starts again, as the month does."""


_CYCLES = {
    r"hour|hr|hour of day": 24,
    r"weekday|day of week|dayofweek|dow": 7,
    r"day of month": 31,
    r"day of year|dayofyear": 366,
    r"week|week of year|weekofyear": 53,
    r"month|mnth|month of year": 12,
    r"quarter": 4,
}
"""The highest value of each part of a date, by the last words of its name."""
_DATE_WORDS = re.compile(r"\b(year|yr|date|datetime|time|timestamp|ts|epoch|month|period|day|at)\b")
_DATE_FORMS = (
    Clock(1800, 2200),  # 2024
    Clock(180_001, 220_012),  # 202403
    Clock(18_000_101, 22_001_231),  # 20240315
    Clock(6e8, 4.2e9),  # Unix time from 1989 on, in seconds
    Clock(6e11, 4.2e12),  # and in milliseconds
)
PERIOD = re.compile(r"(19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?(Q[1-4]|[MW]\d\d))")
"""A month, quarter or week, such as 2024-03, 2024Q1 or 2024-W09."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MIN_ROWS = 20
_MIN_STEPS = 11
"""A table that is sorted by a rating from 1 to 10 has fewer."""
_MAX_UNEVENNESS = 0.1
_MIN_EXPECTED_TIES = 10
"""If random draws would give this many equal pairs, values that all differ are a counter."""


def find_clock(column: ModelColumn, values: Array, time_column: str | None) -> Clock | None:
    """`values` are the column's first feature, in the order of the table's rows."""
    if column.type == "time":
        return Clock(repeats=True)
    present = values[~np.isnan(values)]
    is_number = column.type == "number" and len(present) > 0
    if is_number and (clock := calendar_clock(column.name, present.min(), present.max())):
        return clock
    holds_periods = column.categories and all(map(PERIOD.fullmatch, column.categories))
    if column.type == "datetime" or column.name == time_column or holds_periods:
        return Clock()
    return Clock() if is_number and _is_running(present.astype(float)) else None


def calendar_clock(name: str, lowest: float, highest: float) -> Clock | None:
    """The clock of numbers that by both their name and their range are dates, or parts of dates."""
    words = " ".join(_WORD.findall(name)).lower()
    for names, last in _CYCLES.items():
        # "Visits per week" and "calls last month" are amounts.
        is_named = re.fullmatch(rf"((?!.*\b(per|last|a|in|this|past)\b).* )?({names})", words)
        if is_named and lowest >= 0 and highest <= last:
            return Clock(0, last, repeats=True)
    forms = _DATE_FORMS if _DATE_WORDS.search(words) else ()
    return next((form for form in forms if form.low <= lowest and highest <= form.high), None)


def _is_running(values: Array) -> bool:
    """Whether numbers grow evenly from row to row, or are a counter's values in any order."""
    distinct = np.unique(values)
    if len(values) < _MIN_ROWS or len(distinct) < _MIN_STEPS or np.abs(distinct).max() >= 2**53:
        return False
    steps, span = np.diff(values), distinct[-1] - distinct[0]
    if (steps >= 0).all() or (steps <= 0).all():
        # A table may also be sorted by an amount, but amounts are seldom spread evenly.
        progress = np.abs(values - values[0]) / span
        unevenness = np.abs(progress - np.linspace(0, 1, len(values))).max()
        if unevenness <= _MAX_UNEVENNESS + 1 / len(distinct):
            return True
    if len(distinct) < len(values) or (distinct != np.floor(distinct)).any():
        return False
    n_possible = span / np.gcd.reduce(np.diff(distinct).astype(np.int64)) + 1
    return bool(len(values) ** 2 / (2 * n_possible) >= _MIN_EXPECTED_TIES)
