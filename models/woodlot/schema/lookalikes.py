"""Numbers that are not amounts: codes, row numbers, sentinels and a spreadsheet's dates."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import cell_text, counted, is_text
from woodlot.schema.conversion import as_floats
from woodlot.schema.moments import SERIAL_DAYS, parse_serial
from woodlot.schema.numerals import DIGIT_CODE, EXACT_DIGITS, is_number
from woodlot.schema.statistics import ColumnStatistics

_LETTER = re.compile(r"[^\W\d]")
_UNNAMED = re.compile(r"column_\d+|Unnamed: 0")
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:date(?:time)?|day|datum|fecha|time(?:stamp)?|dob|born|birthday"
    r"|created|updated|start|end|due|since)(?![a-z]))|[a-z]Date|(?i:_(?:at|on|dt)$)"
)
_TRIAL_ROWS = 64
_RECENT_SERIALS = (36_526, 49_310)
"""The years 2000 to 2034. Few amounts keep to so narrow a range."""
_FEWEST_SERIALS = 10
_PADDED = re.compile(r"[0-9]+\.[0-9]*[1-9]0+")
_FEW_VERSIONS = 24
_SENTINEL = re.compile(r"-?9+[789](\.9+)?|-9(\.9+)?|-[1-9]00+|-?8{3,}|-32768|32767|65535")
_FEWEST_OTHER_VALUES = 3
_MANY_ROWS = 0.002


def numbers_rows(name: str, values: pa.ChunkedArray, *, has_header: bool) -> bool:
    """Whether a table's first column is a saved index, which may be filtered or shuffled."""
    if not _UNNAMED.fullmatch(name) or len(values) < 2:
        return False
    numbers = as_floats(values)
    if not has_header:  # no column has a name, so only counting tells an index from a feature
        return numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))
    is_position = (numbers >= 0) & (numbers < 10**EXACT_DIGITS) & (numbers == np.floor(numbers))
    return bool(is_position.all()) and len(np.unique(numbers)) == len(numbers)


def may_hold_codes(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Whether whole numbers had leading zeros, or more digits than a float keeps."""
    if values.null_count == len(values):
        return False
    for part in (values[:_TRIAL_ROWS], values):
        if not pc.all(pc.equal(pc.floor(part), part), min_count=0).as_py():
            return False
    if max(map(abs, pc.min_max(values).as_py().values())) >= 10**EXACT_DIGITS:
        return True
    if not is_text(cells):
        return False
    # Spaces, signs and 0 sort before 1, so that few cells meet the slower pattern.
    longer = cells.filter(pc.greater(pc.binary_length(cells), 1))
    suspects = longer.filter(pc.less(longer, "1"))
    return bool(pc.any(pc.match_substring_regex(suspects, r"^\s*\+?0[0-9]")).as_py())


def find_codes(texts: pa.ChunkedArray) -> tuple[bool, str | None]:
    """Whether these hold a code such as 007 and no amount; and the code, if none has a letter."""
    if not pc.any(pc.less(texts, ":")).as_py():  # digits and signs sort before the colon
        return False, None
    is_digits = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "+-"))
    digits = texts.filter(is_digits)
    codes = digits.filter(pc.match_substring_regex(digits, DIGIT_CODE))
    if not len(codes):
        return False, None
    others = texts.filter(pc.invert(is_digits)).to_pylist()
    if any(map(is_number, others)):
        return False, None
    return True, None if any(map(_LETTER.search, others)) else codes[0].as_py()


def merging_spellings(texts: pa.ChunkedArray) -> list[str]:
    """Two of these different cells that would be one number, such as 3.1 and 3.10."""
    padded = list(filter(_PADDED.fullmatch, texts.filter(pc.ends_with(texts, "0")).to_pylist()))
    spelled = set(texts.to_pylist() if padded else ())
    return next(([text.rstrip("0"), text] for text in padded if text.rstrip("0") in spelled), [])


def may_be_versions(texts: pa.ChunkedArray) -> bool:
    """Amounts can have 12.5 beside 12.50 too. But they then have a 12.05, or else no 12.11."""

    def has(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())

    if has(r"\.0[0-9]"):
        return len(texts) <= _FEW_VERSIONS // 2
    return len(texts) <= _FEW_VERSIONS or has(r"\.11$")


def sentinel_warnings(name: str, found: ColumnStatistics) -> list[WarningItem]:
    """A warning for a value such as -999 that many rows share, far from all the others."""
    ends = found.ends.astype(np.float64)
    if len(ends) <= _FEWEST_OTHER_VALUES:
        return []
    for at, others in ((0, ends[1:]), (-1, ends[:-1])):
        value, n_rows, spread = float(ends[at]), int(found.end_counts[at]), np.ptp(others)
        if n_rows < max(3, _MANY_ROWS * found.n_present) or not _SENTINEL.fullmatch(
            cell_text(value)
        ):
            continue
        distance = abs(others[at] - value)
        is_lone_negative = value < 0 <= others[0] and distance > 10 * spread / found.n_distinct
        if distance > spread / 2 or is_lone_negative:
            message = (
                f"column {name!r} holds {cell_text(value)} in {counted(n_rows, 'row')}, far from "
                "its other values; list it in `missing` if it marks a missing value, or else set "
                "`types` to number"
            )
            return [warn("sentinel_values", message, name)]
    return []


def serial_date_warnings(name: str, found: ColumnStatistics) -> list[WarningItem]:
    """A warning for numbers that would be dates in a spreadsheet: recent, or named as dates."""
    is_named = _DATE_NAME.search(name)
    first, last = SERIAL_DAYS if is_named else _RECENT_SERIALS
    if len(found.ends) < (1 if is_named else _FEWEST_SERIALS):
        return []
    least = found.ends[0].item()
    if not first <= least <= found.ends[-1] <= last:
        return []
    message = (
        f"column {name!r} holds numbers such as {cell_text(least)}, which as a spreadsheet's date "
        f"is {cell_text(parse_serial(least))[:10]}; set `types` to datetime to read them as dates"
    )
    return [warn("serial_dates", message, name)]
