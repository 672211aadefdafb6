"""The unit that a column's numbers are written in: a percent sign, a currency, or a suffix.

It is part of the column's rules, so that 25% is never scored by a model that learnt from 25.
"""

import re
from collections.abc import Sequence

from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.moments import parse_datetime
from woodlot.schema.numerals import POWERS_OF_TEN, UNIT, is_number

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
_FEWEST_SPACED, _FEWEST_JOINED = 3, 10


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
    """The unit of different cells such as 5 kg. A few such cells, as in 1A and 2A, are codes."""
    if any(is_duration(text) for text in texts):
        return DURATION
    found = [match for text in texts if has_suffix(text) and (match := _SUFFIXED.fullmatch(text))]
    suffixes, is_spaced = {_singular(each[2]) for each in found}, all(" " in m[0] for m in found)
    if len(found) < (_FEWEST_SPACED if is_spaced else _FEWEST_JOINED):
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
    """Whether it can be no time of day."""
    found = _DURATION.fullmatch(text)
    return bool(found and found[4] and (found[1] or int(found[2]) >= 24))


def duration_warning(name: str) -> WarningItem:
    return warn("duration", f"column {name!r} holds durations, which were read as seconds", name)


def _singular(suffix: str) -> str:
    return suffix.removesuffix("s") if len(suffix) > 2 else suffix
