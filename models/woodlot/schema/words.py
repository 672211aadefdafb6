"""Columns of words: which are categories and which identifiers, and what marks a gap in them."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.schema.cells import MIXED, DistinctCells, counted, quote
from woodlot.schema.columns import MISSING_AMONG_WORDS
from woodlot.schema.options import ColumnType

_NEARLY_UNIQUE = 0.9
_FEWEST_IDENTIFIERS = 20
_MANY_CATEGORIES = 10_000
_REGION_CODE = r"^([A-Z]{2}|APAC|APJ|EMEA|LATAM|MEA|ROW)$"
_LONGEST_CODE = 5
_MEASUREMENT = re.compile(r"-?[0-9][0-9.,]*\s?([^\s0-9.,]{1,8})")
_FEWEST_MEASUREMENTS = 10


class Remark(NamedTuple):
    """A notice's code, and its message from after the column's name."""

    code: str
    message: str


def missing_among(distinct: DistinctCells) -> list[str]:
    """The usual spellings of a gap, but for those that belong with these words."""
    short = distinct.texts.filter(pc.less_equal(pc.binary_length(distinct.texts), _LONGEST_CODE))
    meant = {"-"} if pc.any(pc.equal(short, "+")).as_py() else set()
    if pc.any(pc.match_substring_regex(_without_gaps(short), _REGION_CODE)).as_py():
        is_codes = pc.all(pc.utf8_is_upper(_without_gaps(distinct.texts))).as_py()
        meant |= {"NA"} if is_codes else set()
    return [spelling for spelling in MISSING_AMONG_WORDS if spelling not in meant]


def _without_gaps(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return texts.filter(pc.invert(pc.is_in(texts, pa.array(["", *MISSING_AMONG_WORDS]))))


def judge(
    distinct: DistinctCells, different: pa.ChunkedArray, n_present: int, digit_code: str | None
) -> tuple[ColumnType, list[Remark]]:
    """Category or text, and why. `digit_code` is a sample such as 007, if all are digits."""
    if not len(different):
        return "text", [Remark("empty_column", "has no values, so it is left out of training")]
    if distinct.values.type == MIXED and any(isinstance(c, list | dict) for c in distinct.cells):
        return "text", [Remark("nested_values", left_out("holds arrays or objects"))]
    share = _NEARLY_UNIQUE if len(different) <= _MANY_CATEGORIES else 0.5
    if len(different) >= max(1 if digit_code else _FEWEST_IDENTIFIERS, share * n_present):
        sample = different[:_MANY_CATEGORIES].to_pylist()
        found = (
            f"has {counted(len(different), 'different value')} in {counted(n_present, 'row')}, "
            f"such as {quote(digit_code or sample[0])}"
        )
        return "text", [Remark("identifier", left_out(found)), *_units(sample)]
    if digit_code:
        message = (
            f"holds codes such as {quote(digit_code)}, which keep all of their digits as "
            "categories; set `types` to number if they are amounts"
        )
        return "category", [Remark("digit_codes", message)]
    words = different.to_pylist()
    return "category", _literal_na(words) + _units(words)


def left_out(reason: str) -> str:
    return (
        f"{reason}, so it is text and left out of training; name it in `features` or set "
        "`types` to use it"
    )


def _literal_na(words: list[str]) -> list[Remark]:
    message = "holds 'NA' among codes, so it is a category; list it in `missing` if it is a gap"
    return [Remark("na_category", message)] if "NA" in words else []


def _units(words: list[str]) -> list[Remark]:
    units = {found and found[1] for found in map(_MEASUREMENT.fullmatch, words[:_MANY_CATEGORIES])}
    if len(words) < _FEWEST_MEASUREMENTS or len(units) > 1 or None in units:
        return []
    message = (
        f"holds numbers with a unit, such as {quote(words[0])}, which were read as words; "
        "move the unit to the header to have them read as numbers"
    )
    return [Remark("unit_in_cells", message)]
