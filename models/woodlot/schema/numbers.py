"""Parses numbers as people write them.

That covers decorated numerals (1.234,50 EUR, ($1,200), 12 %, $56.7M), censored values that give a
bound or a range (>500, 65+, 10-20, inf), and units (5 kg, 31:31:10). A column's unit is one of its
rules, so that a model trained on 25 never scores 25%.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.datetimes import parse_datetime
from woodlot.schema.options import DecimalMark

OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}
EXACT_DIGITS = 15
"""A float64 holds every whole number of this many digits."""
DIGIT_CODE = rf"^(\+?0[0-9]+|[-+]?[0-9]{{{EXACT_DIGITS + 1},}})$"
"""Matches digits that parsing as a number would alter, such as 007 or a card number."""

UNIT = re.compile(
    r"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[%£¥¢\u20a0-\u20bf]"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč"
)
POWERS_OF_TEN = {"k": 3, "K": 3, "m": 6, "M": 6, "mn": 6, "MM": 6, "B": 9, "bn": 9, "T": 12}
_ACCOUNTING_ZERO = re.compile(rf"(?:{UNIT.pattern})\s*-\s*|-\s*(?:{UNIT.pattern})")
_SIGN = r"[-+\u2212\u2013]"
_DECORATED = re.compile(
    rf"(?P<sign>{_SIGN})?\s*(?:(?:{UNIT.pattern})\s*)?(?P<inner_sign>{_SIGN})?(?P<open>\()?"
    rf"(?:(?:{UNIT.pattern})\s*)?"
    r"(?P<digits>[0-9.,](?:[0-9.,'\u2019]|\s(?=[0-9]))*)(?:[eE](?P<exponent>[-+]?[0-9]{1,3}))?"
    rf"(?:\s?(?P<power>{'|'.join(POWERS_OF_TEN)}))?"
    rf"(?:\s*(?:{UNIT.pattern}))?(?P<close>\))?(?P<last_sign>-)?"
)
# Thousands come in threes, or in twos before the last three as in India.
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<sep>[{other}'\u2019\s])"
        rf"(?:(?:[0-9]{{3}}(?P=sep))*|(?:[0-9]{{2}},)+)[0-9]{{3}})(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in OTHER_MARK.items()
}
_PLAIN = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(r"[^0-9.,]*[1-9][0-9]{0,2}([.,])[0-9]{3}(?:[eE][-+]?[0-9]+)?[^0-9.,]*")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_MAX_NUMERAL_LENGTH = 100


# A censored value lies this many `_STEP`s from its bound, so that <5, <=5, 5, >=5 and >5 sort in
# this order.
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
_SUFFIXED_BOUND = re.compile(
    f"(.+)({'|'.join(map(re.escape, _SUFFIXES))})", re.IGNORECASE | re.ASCII
)
_RANGE = re.compile(r"(.+?)(?:[-\u2013\u2014]| to )(.+)")
_LEADING_ZERO = re.compile(r"0[0-9]")
_STEP = 1e-9
"""Relative to the bound. It is far above float rounding, and below any measurement's precision."""
_MAX_CENSORED_LENGTH = 60
_INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)

ABBREVIATED = "K/M/B"
"""The unit of a column such as 950, 12K, 1.2M."""
DURATION = "h:mm:ss"

_SIGN_OF_CODE = {
    "USD": "$",
    "US$": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "INR": "₹",
    "\uff05": "%",
    "CAD": "C$",
    "CA$": "C$",
    "AUD": "A$",
    "AU$": "A$",
    "BRL": "R$",
    "PLN": "zł",
    "CZK": "Kč",
    "kr.": "kr",
}
_SUFFIXED = re.compile(
    r"(.*[0-9+])\s?(?!(?i:[ap]\.?m\.?|st|nd|rd|th)$)"
    r"((?:[^\W\d]|[°/])[^\s\d,]{0,11}(?: [a-z]{1,6})?)"
)
_DURATION = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_MIN_SPACED_SUFFIXES, _MIN_JOINED_SUFFIXES = 3, 10


def parse_number(text: str, decimal: DecimalMark) -> float | None:
    """The finite number in trimmed `text`, given its decimal mark, or None."""
    if decimal == "." and _PLAIN.fullmatch(text):
        return _finite(text)
    return _parse_decorated(text, decimal) if len(text) <= _MAX_NUMERAL_LENGTH else None


def parse_either_way(text: str, decimal: DecimalMark) -> float | None:
    """`parse_number`, falling back to the other decimal mark."""
    number = parse_number(text, decimal)
    return parse_number(text, OTHER_MARK[decimal]) if number is None else number


def is_number(text: str) -> bool:
    return parse_either_way(text, ".") is not None


def ambiguous_mark(cell: Any) -> str | None:
    """The mark in a numeral such as 1.234, if it may be a decimal mark or a thousands separator."""
    found = _AMBIGUOUS.fullmatch(cell) if isinstance(cell, str) else None
    return found[1] if found else None


def marks_proven(cells: Iterable[Any]) -> set[DecimalMark]:
    """The decimal marks that some cell requires, as 1,5 requires the comma."""
    proven: set[DecimalMark] = set()
    for cell in cells:
        if not isinstance(cell, str):
            continue
        for mark, other in OTHER_MARK.items():
            if mark in proven or not (mark in cell or cell.count(other) > 1):
                continue
            text = cell.strip()
            if parse_number(text, other) is None and parse_number(text, mark) is not None:
                proven.add(mark)
    return proven


def parse_censored(text: str, decimal: DecimalMark) -> float | None:
    """A number just beyond the bound, or in the middle of the range, in trimmed `text`."""
    if len(text) > _MAX_CENSORED_LENGTH:
        return None
    if found := _INFINITY.fullmatch(text):
        return float(f"{found[1]}inf")
    if found := _PREFIXED.fullmatch(text):
        number = _beyond(found[2], _PREFIXES[found[1].lower()], decimal)
    elif found := _SUFFIXED_BOUND.fullmatch(text):
        number = _beyond(found[1], _SUFFIXES[found[2].lower()], decimal)
    elif found := _RANGE.fullmatch(text):
        number = _middle(found[1].strip(), found[2].strip(), decimal)
    else:
        return None
    return number if number is not None and math.isfinite(number) else None


def is_range(text: str) -> bool:
    """Whether a censored number gives both of its ends."""
    return not any(each.fullmatch(text) for each in (_PREFIXED, _SUFFIXED_BOUND, _INFINITY))


def sign_in(text: str) -> str:
    """The percent or currency sign of a numeral, or "" if it has none."""
    sign = found[0] if (found := UNIT.search(text)) else ""
    return _SIGN_OF_CODE.get(sign, sign)


def without_suffix(text: str, unit: str | None) -> tuple[str, int]:
    """The numeral before a column's own suffix, and the power of ten that the suffix stands for."""
    if unit and not UNIT.fullmatch(unit) and (found := _SUFFIXED.fullmatch(text)):
        if unit == ABBREVIATED and found[2] in POWERS_OF_TEN:
            return found[1], POWERS_OF_TEN[found[2]]
        if _singular(found[2]) == unit:
            return found[1], 0
    return text, 0


def common_suffix(texts: Sequence[str]) -> str | None:
    """The unit that distinct cells such as 5 kg share. A few cells such as 1A and 2A are codes."""
    if any(is_duration(text) for text in texts):
        return DURATION
    found = [match for text in texts if has_suffix(text) and (match := _SUFFIXED.fullmatch(text))]
    suffixes, is_spaced = {_singular(each[2]) for each in found}, all(" " in m[0] for m in found)
    if len(found) < (_MIN_SPACED_SUFFIXES if is_spaced else _MIN_JOINED_SUFFIXES):
        return None
    # 100m is a distance, 100B a file's size, and 300 K a temperature.
    has_bytes = any(each[2] == "B" and each[1].isdigit() and int(each[1]) >= 100 for each in found)
    is_kelvin = is_spaced and suffixes == {"K"}
    if suffixes <= POWERS_OF_TEN.keys() - {"m"} and suffixes & {"k", "K", "M"}:
        return "K" if is_kelvin else None if has_bytes else ABBREVIATED
    suffix, *others = suffixes
    is_code = not is_spaced and len(suffix) == 1 and suffix.isupper() and suffix not in "LVW"
    return None if others or is_code or parse_datetime(f"1 {suffix} 2000", True) else suffix


def has_suffix(text: str) -> bool:
    found = _SUFFIXED.fullmatch(text)
    return found is not None and is_number(found[1]) and not is_number(text)


def parse_duration(text: str) -> float | None:
    """The seconds in 31:31:10, or in 1 day, 7:31:10."""
    if found := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, found.groups("0"))
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds
    return None


def is_duration(text: str) -> bool:
    """Whether the text is a duration that cannot be a time of day."""
    found = _DURATION.fullmatch(text)
    return bool(found and found[4] and (found[1] or int(found[2]) >= 24))


def duration_warning(name: str) -> WarningItem:
    return warn("duration", f"column {name!r} holds durations, which were read as seconds", name)


@lru_cache(maxsize=2**13)  # Inference parses each cell several times.
def _parse_decorated(text: str, decimal: DecimalMark) -> float | None:
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    parts = _DECORATED.fullmatch(text)
    if parts is None:
        return 0.0 if _ACCOUNTING_ZERO.fullmatch(text) and "%" not in text else None
    # Without a currency, 5m may as well be metres.
    has_lone_power = parts["power"] and ("%" in text or not UNIT.search(text))
    if has_lone_power or bool(parts["open"]) != bool(parts["close"]):
        return None
    digits = _DIGITS[decimal].fullmatch(parts["digits"])
    signs = [sign for sign in parts.group("sign", "inner_sign", "open", "last_sign") if sign]
    if digits is None or len(signs) > 1 or not (digits["whole"] or digits["fraction"]):
        return None
    whole = re.sub("[^0-9]", "", digits["whole"])
    # Shifting the exponent gives 12.3% exactly the float 0.123, which dividing by 100 would not.
    exponent = int(parts["exponent"] or 0) - (2 if "%" in text else 0)
    exponent += POWERS_OF_TEN.get(parts["power"], 0)
    sign = "-" if signs and signs != ["+"] else ""
    return _finite(f"{sign}{whole}.{digits['fraction'] or 0}e{exponent}")


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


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


def _singular(suffix: str) -> str:
    return suffix.removesuffix("s") if len(suffix) > 2 else suffix
