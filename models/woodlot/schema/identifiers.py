"""Detects columns and values that are not what their type suggests.

Numbers may be codes, a saved index, sentinels for missing values, or spreadsheet dates. Strings may
be identifiers rather than categories.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import WarningCode, WarningItem, warn
from woodlot.schema.cells import cell_text, counted, is_text, quote
from woodlot.schema.columns import MISSING_STRING_MARKERS, Column
from woodlot.schema.content import is_nearly_unique
from woodlot.schema.datetimes import SERIAL_DAYS, parse_serial
from woodlot.schema.labels import case_variants_among, variant_groups, variants_warning
from woodlot.schema.numbers import DIGIT_CODE, EXACT_DIGITS, is_number
from woodlot.schema.parsing import as_floats
from woodlot.schema.profiles import ColumnStatistics

_LETTER = re.compile(r"[^\W\d]")
_UNNAMED = re.compile(r"column_\d+|Unnamed: 0")
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:date(?:time)?|day|datum|fecha|time(?:stamp)?|dob|born|birthday"
    r"|created|updated|start|end|due|since)(?![a-z]))|[a-z]Date|(?i:_(?:at|on|dt)$)"
)
_TRIAL_ROWS = 64
_RECENT_SERIALS = (36_526, 49_310)
"""The years 2000 to 2034 as spreadsheet serial numbers. Few quantities stay in this range."""
_MIN_SERIALS = 10
_PADDED = re.compile(r"[0-9]+\.[0-9]*[1-9]0+")
_FEW_VERSIONS = 24
_SENTINEL = re.compile(r"-?9+[789](\.9+)?|-9(\.9+)?|-[1-9]00+|-?8{3,}|-32768|32767|65535")
_MIN_OTHER_VALUES = 3
_MIN_SENTINEL_FRACTION = 0.002

_REGION_CODE = r"^([A-Z]{2}|APAC|APJ|EMEA|LATAM|MEA|ROW)$"
_MAX_CODE_LENGTH = 5


def is_saved_index(name: str, values: pa.ChunkedArray, *, has_header: bool) -> bool:
    """Whether a table's first column is a saved index, which may be filtered or shuffled."""
    if not _UNNAMED.fullmatch(name) or len(values) < 2:
        return False
    numbers = as_floats(values)
    if not has_header:  # Without a header, only consecutive numbers identify an index.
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
    # Spaces, signs and 0 sort before "1", so this filter spares most cells the slower regex.
    longer = cells.filter(pc.greater(pc.binary_length(cells), 1))
    suspects = longer.filter(pc.less(longer, "1"))
    return bool(pc.any(pc.match_substring_regex(suspects, r"^\s*\+?0[0-9]")).as_py())


def find_codes(texts: pa.ChunkedArray) -> tuple[bool, str | None]:
    """Whether the cells are codes such as 007, and an example if none of them has a letter."""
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


def colliding_spellings(texts: pa.ChunkedArray) -> list[str]:
    """Two distinct cells that would parse as the same number, such as 3.1 and 3.10."""
    padded = list(filter(_PADDED.fullmatch, texts.filter(pc.ends_with(texts, "0")).to_pylist()))
    spelled = set(texts.to_pylist() if padded else ())
    return next(([text.rstrip("0"), text] for text in padded if text.rstrip("0") in spelled), [])


def may_be_versions(texts: pa.ChunkedArray) -> bool:
    """Whether cells such as 3.1 and 3.10 look like version numbers.

    Quantities can also mix 12.5 and 12.50, but they then tend to include a 12.05, or lack a 12.11.
    """

    def has(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())

    if has(r"\.0[0-9]"):
        return len(texts) <= _FEW_VERSIONS // 2
    return len(texts) <= _FEW_VERSIONS or has(r"\.11$")


def sentinel_warnings(name: str, found: ColumnStatistics) -> list[WarningItem]:
    """A warning for a value such as -999 that many rows share, far from all the others."""
    ends = found.extremes.astype(np.float64)
    if len(ends) <= _MIN_OTHER_VALUES:
        return []
    for at, others in ((0, ends[1:]), (-1, ends[:-1])):
        value, n_rows, spread = float(ends[at]), int(found.extreme_counts[at]), np.ptp(others)
        if n_rows < max(3, _MIN_SENTINEL_FRACTION * found.n_present) or not _SENTINEL.fullmatch(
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
    """Warn of numbers that look like spreadsheet dates, by their range or their column's name."""
    is_named = _DATE_NAME.search(name)
    first, last = SERIAL_DAYS if is_named else _RECENT_SERIALS
    if len(found.extremes) < (1 if is_named else _MIN_SERIALS):
        return []
    least = found.extremes[0].item()
    if not first <= least <= found.extremes[-1] <= last:
        return []
    message = (
        f"column {name!r} holds numbers such as {cell_text(least)}, which as a spreadsheet's date "
        f"is {cell_text(parse_serial(least))[:10]}; set `types` to datetime to read them as dates"
    )
    return [warn("serial_dates", message, name)]


def string_missing_markers(texts: pa.ChunkedArray) -> list[str]:
    """The default missing-value markers, except "-" beside "+", and "NA" among region codes."""
    short = texts.filter(pc.less_equal(pc.binary_length(texts), _MAX_CODE_LENGTH))
    real_values = {"-"} if pc.any(pc.equal(short, "+")).as_py() else set()
    if pc.any(pc.match_substring_regex(_present(short), _REGION_CODE)).as_py():
        real_values |= {"NA"} if pc.all(pc.utf8_is_upper(_present(texts))).as_py() else set()
    return [spelling for spelling in MISSING_STRING_MARKERS if spelling not in real_values]


def finish_string_column(
    column: Column, found: ColumnStatistics, digit_code: str | None
) -> list[WarningItem]:
    """Change the column's type to text if nearly all strings differ, or find its case variants.

    `digit_code` is an example such as 007, if all the strings are digits.
    """
    assert found.strings is not None
    n_distinct, strings = found.n_distinct, found.strings
    if is_nearly_unique(found, 1) if digit_code else is_nearly_unique(found):
        column.type = "text"
        if column.holds_words:
            return []
        column.content = "identifiers"
        example = digit_code or strings.values[0].as_py()
        reason = (
            f"looks like an identifier, with {counted(n_distinct, 'different value')} in "
            f"{counted(found.n_present, 'row')}, such as {quote(example)}"
        )
        return [_column_warning(column, "identifier", left_out_message(reason))]
    if digit_code:
        message = (
            f"holds codes such as {quote(digit_code)}, which keep all of their digits as "
            "categories; set `types` to number if they are quantities"
        )
        return [_column_warning(column, "digit_codes", message)]
    rows = dict(zip(strings.cells, strings.counts.tolist(), strict=True))
    if groups := variant_groups(strings.cells):
        column.case_variants = case_variants_among(rows)
    # Text features ignore letter case, and free text has no others.
    has_variants = groups and column.content != "free_text"
    warnings = [variants_warning(column, groups[0])] if has_variants else []
    if "NA" in rows:
        message = (
            "holds 'NA' among codes, so it is a category; list it in `missing` if it marks a "
            "missing value"
        )
        warnings.append(_column_warning(column, "na_category", message))
    return warnings


def _column_warning(column: Column, code: WarningCode, message: str) -> WarningItem:
    return warn(code, f"column {column.name!r} {message}", column.name)


def left_out_message(reason: str) -> str:
    return (
        f"{reason}, so it is left out of training; name it in `features` or set `types` to use it"
    )


def _present(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return texts.filter(pc.invert(pc.is_in(texts, pa.array(["", *MISSING_STRING_MARKERS]))))
