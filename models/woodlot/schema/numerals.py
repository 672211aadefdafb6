"""Numbers as people write them: 1.234,50 EUR, ($1,200), 12 %, $56.7M, 1e-3."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from woodlot.schema.options import DecimalMark

OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}
EXACT_DIGITS = 15
"""A float64 holds every whole number of this many digits."""
DIGIT_CODE = rf"^(\+?0[0-9]+|[-+]?[0-9]{{{EXACT_DIGITS + 1},}})$"
"""Digits of which a number would lose some: 007, or a card number."""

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
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}'\u2019\s])"
        rf"(?:(?:[0-9]{{3}}(?P=gap))*|(?:[0-9]{{2}},)+)[0-9]{{3}})(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in OTHER_MARK.items()
}
_PLAIN = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_TWO_WAYS = re.compile(r"[^0-9.,]*[1-9][0-9]{0,2}([.,])[0-9]{3}(?:[eE][-+]?[0-9]+)?[^0-9.,]*")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_LONGEST_NUMERAL = 100


def parse_number(text: str, decimal: DecimalMark) -> float | None:
    """The finite number that trimmed text spells with this decimal mark, if any."""
    if decimal == "." and _PLAIN.fullmatch(text):
        return _finite(text)
    return _parse_decorated(text, decimal) if len(text) <= _LONGEST_NUMERAL else None


@lru_cache(maxsize=2**13)  # Typing a column asks about each of its cells several times.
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
    # Moving the exponent makes 12.3% the very float that 0.123 is, which dividing would not.
    exponent = int(parts["exponent"] or 0) - (2 if "%" in text else 0)
    exponent += POWERS_OF_TEN.get(parts["power"], 0)
    sign = "-" if signs and signs != ["+"] else ""
    return _finite(f"{sign}{whole}.{digits['fraction'] or 0}e{exponent}")


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def parse_either_way(text: str, decimal: DecimalMark) -> float | None:
    """As `parse_number`, and also a numeral that only the other decimal mark explains."""
    number = parse_number(text, decimal)
    return parse_number(text, OTHER_MARK[decimal]) if number is None else number


def is_number(text: str) -> bool:
    return parse_either_way(text, ".") is not None


def doubtful_mark(cell: Any) -> str | None:
    """The mark in a numeral such as 1.234, which may be a decimal mark or part thousands."""
    found = _TWO_WAYS.fullmatch(cell) if isinstance(cell, str) else None
    return found[1] if found else None


def marks_proven(cells: Iterable[Any]) -> set[DecimalMark]:
    """The decimal marks without which some of these cells would not be numbers."""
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
