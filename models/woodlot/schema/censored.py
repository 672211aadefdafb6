"""Censored numbers, which give a bound or a range instead of a value: >500, 65+, 10-20, inf."""

import math
import re

from woodlot.schema.numerals import parse_either_way
from woodlot.schema.options import DecimalMark

# How many steps from its bound a cell is placed, so that <5, <=5, 5, >=5 and >5 sort in this order.
_PREFIXES = {
    **dict.fromkeys(["<=", "=<", "≤", "≦", "⩽", "up to", "at most"], -1),
    **dict.fromkeys([">=", "=>", "≥", "≧", "⩾", "at least"], 1),
    **dict.fromkeys(["<", "\uff1c", "under", "below", "less than", "fewer than"], -2),
    **dict.fromkeys([">", "\uff1e", "over", "above", "more than", "greater than"], 2),
}
_SUFFIXES = {
    **dict.fromkeys(["or less", "or fewer", "or under", "and under", "and below"], -1),
    **dict.fromkeys(["+", "or more", "or over", "and over", "and above"], 1),
}
_PREFIXED = re.compile(f"({'|'.join(_PREFIXES)})(.+)", re.IGNORECASE | re.ASCII)
_SUFFIXED = re.compile(f"(.+)({'|'.join(map(re.escape, _SUFFIXES))})", re.IGNORECASE | re.ASCII)
_RANGE = re.compile(r"(.+?)(?:[-\u2013\u2014]| to )(.+)")
_LEADING_ZERO = re.compile(r"0[0-9]")
_STEP = 1e-9
"""Relative to the bound: far above a float's rounding, and below any measurement's precision."""
_LONGEST_CELL = 60
_INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)


def parse_censored(text: str, decimal: DecimalMark) -> float | None:
    """A number just beyond the bound, or the middle of the range, that trimmed text spells."""
    if len(text) > _LONGEST_CELL:
        return None
    if found := _INFINITY.fullmatch(text):
        return float(f"{found[1]}inf")
    if found := _PREFIXED.fullmatch(text):
        number = _beyond(found[2], _PREFIXES[found[1].lower()], decimal)
    elif found := _SUFFIXED.fullmatch(text):
        number = _beyond(found[1], _SUFFIXES[found[2].lower()], decimal)
    elif found := _RANGE.fullmatch(text):
        number = _middle(found[1].strip(), found[2].strip(), decimal)
    else:
        return None
    return number if number is not None and math.isfinite(number) else None


def is_range(text: str) -> bool:
    """Whether a censored number gives both of its ends."""
    return not any(each.fullmatch(text) for each in (_PREFIXED, _SUFFIXED, _INFINITY))


def _beyond(text: str, steps: int, decimal: DecimalMark) -> float | None:
    bound = parse_either_way(text.strip(), decimal)
    return None if bound is None else bound + steps * _STEP * (abs(bound) or _STEP)


def _middle(first: str, last: str, decimal: DecimalMark) -> float | None:
    if _LEADING_ZERO.match(first) or _LEADING_ZERO.match(last):  # a date or a code, as in 01-05
        return None
    if last.endswith("%") and not first.endswith("%"):
        first += "%"
    low, high = parse_either_way(first, decimal), parse_either_way(last, decimal)
    return None if low is None or high is None or low >= high else (low + high) / 2
