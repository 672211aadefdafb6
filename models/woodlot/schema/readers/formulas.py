"""Keeps text in a CSV file from running as a spreadsheet formula, and gets the text back.

A leading apostrophe is how spreadsheets mark a cell as text. Text that already looks marked gets
one more, so that taking one off restores it. Text in single quotes, such as the label '-1', is
neither a formula nor marked, so text that one mark would put in quotes gets two.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_QUOTED = re.compile(r"^'[^']*' *$")
_HARMLESS = re.compile(
    r" *(?:[+-]+|[+-] ?[$£¥€]? ?(?:[.,'\u00a0\u202f ]?\d)+\.?(?:[eE][+-]?\d+)? ?[%$£¥€]?) *"
)
"""Signs alone, and one number, which a spreadsheet shows as they are."""


def mark_as_text(text: str) -> str:
    if not _FORMULA.match(text) or _HARMLESS.fullmatch(text) or _QUOTED.fullmatch(text):
        return text
    return f"''{text}" if _QUOTED.fullmatch(f"'{text}") else f"'{text}"


def unmarked(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    is_marked = pc.and_not(
        pc.match_substring_regex(cells, f"^'{_FORMULA.pattern}"),
        pc.match_substring_regex(cells, _QUOTED.pattern),
    )
    rest = pc.utf8_slice_codeunits(cells, 1)
    has_two = pc.match_substring_regex(rest, _QUOTED.pattern)
    return pc.if_else(is_marked, pc.if_else(has_two, pc.utf8_slice_codeunits(rest, 1), rest), cells)
