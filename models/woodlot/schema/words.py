"""Columns of words: which are categories and which identifiers, and what marks a gap in them."""

import re
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.schema.cells import DistinctCells, counted, quote, quote_some
from woodlot.schema.columns import MISSING_AMONG_WORDS
from woodlot.schema.options import ColumnType

_NEARLY_UNIQUE = 0.9
_FEWEST_IDENTIFIERS = 20
_MANY_CATEGORIES = 10_000
_REGION_CODE = re.compile(r"[A-Z]{2}|APAC|APJ|EMEA|LATAM|MEA|ROW")
_MEASUREMENT = re.compile(r"-?[0-9][0-9.,]*\s?([^\s0-9.,]{1,8})")
_FEWEST_MEASUREMENTS = 10


class Remark(NamedTuple):
    """A notice's code, and its message from after the column's name."""

    code: str
    message: str


def missing_among(distinct: DistinctCells) -> list[str]:
    """The usual spellings of a gap, but for those that belong with these words."""
    others = {cell.strip() for cell in distinct.cells if isinstance(cell, str)}
    others.difference_update(MISSING_AMONG_WORDS, [""])
    meant = set()
    if all(map(str.isupper, others)) and any(map(_REGION_CODE.fullmatch, others)):
        meant.add("NA")
    if "+" in others:
        meant.add("-")
    return [spelling for spelling in MISSING_AMONG_WORDS if spelling not in meant]


def judge(
    distinct: DistinctCells, values: pa.ChunkedArray, digit_code: str | None
) -> tuple[ColumnType, list[Remark]]:
    """Category or text, and why. `digit_code` is a sample such as 007, if all are digits."""
    words = pc.unique(values).drop_null().to_pylist()
    if not words:
        return "text", [Remark("empty_column", "has no values, so it is left out of training")]
    if any(isinstance(cell, list | dict) for cell in distinct.cells):
        return "text", [Remark("nested_values", left_out("holds JSON arrays or objects"))]
    n_present = len(values) - values.null_count
    share = _NEARLY_UNIQUE if len(words) <= _MANY_CATEGORIES else 0.5
    if len(words) >= max(1 if digit_code else _FEWEST_IDENTIFIERS, share * n_present):
        found = (
            f"has {counted(len(words), 'different value')} in {counted(n_present, 'row')}, "
            f"such as {quote(digit_code or words[0])}"
        )
        return "text", [Remark("identifier", left_out(found)), *_units(words)]
    if digit_code:
        message = (
            f"holds codes such as {quote(digit_code)}, which keep all of their digits as "
            "categories; set `types` to number if they are amounts"
        )
        return "category", [Remark("digit_codes", message)]
    return "category", _literal_na(words) + _case_variants(words) + _units(words)


def left_out(reason: str) -> str:
    return (
        f"{reason}, so it is text and left out of training; name it in `features` or set "
        "`types` to use it"
    )


def _literal_na(words: list[str]) -> list[Remark]:
    message = "holds 'NA' among codes, so it is a category; list it in `missing` if it is a gap"
    return [Remark("na_category", message)] if "NA" in words else []


def _case_variants(words: list[str]) -> list[Remark]:
    spelling, count = Counter(map(str.casefold, words)).most_common(1)[0]
    if count == 1:
        return []
    variants = [word for word in words if word.casefold() == spelling]
    message = (
        f"holds {quote_some(variants)}, which differ only in letter case and are kept apart; "
        "spell them alike if they are one, or set `types` to category to confirm it"
    )
    return [Remark("case_variants", message)]


def _units(words: list[str]) -> list[Remark]:
    units = {found and found[1] for found in map(_MEASUREMENT.fullmatch, words[:_MANY_CATEGORIES])}
    if len(words) < _FEWEST_MEASUREMENTS or len(units) > 1 or None in units:
        return []
    message = (
        f"holds numbers with a unit, such as {quote(words[0])}, which were read as words; "
        "move the unit to the header to have them read as numbers"
    )
    return [Remark("unit_in_cells", message)]
