"""Columns of words: which are categories and which identifiers, and what marks a missing one."""

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import (
    WarningCode,
    WarningItem,
    warn,
)
from woodlot.schema import letter_case
from woodlot.schema.cells import counted, quote
from woodlot.schema.columns import MISSING_AMONG_WORDS, Column
from woodlot.schema.statistics import ColumnStatistics

_NEARLY_UNIQUE = 0.9
_FEWEST_IDENTIFIERS = 20
_MANY_CATEGORIES = 10_000
_REGION_CODE = r"^([A-Z]{2}|APAC|APJ|EMEA|LATAM|MEA|ROW)$"
_LONGEST_CODE = 5


def missing_among(texts: pa.ChunkedArray) -> list[str]:
    """The usual spellings of a missing value, but for those that belong with these words."""
    short = texts.filter(pc.less_equal(pc.binary_length(texts), _LONGEST_CODE))
    meant = {"-"} if pc.any(pc.equal(short, "+")).as_py() else set()
    if pc.any(pc.match_substring_regex(_present(short), _REGION_CODE)).as_py():
        meant |= {"NA"} if pc.all(pc.utf8_is_upper(_present(texts))).as_py() else set()
    return [spelling for spelling in MISSING_AMONG_WORDS if spelling not in meant]


def _present(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return texts.filter(pc.invert(pc.is_in(texts, pa.array(["", *MISSING_AMONG_WORDS]))))


def judge(column: Column, found: ColumnStatistics, digit_code: str | None) -> list[WarningItem]:
    """Makes the column text if nearly all its words differ, and finds its case variants.

    `digit_code` is a sample such as 007, if all the words are digits.
    """
    assert found.words is not None
    n_distinct, words = found.n_distinct, found.words
    fraction = _NEARLY_UNIQUE if n_distinct <= _MANY_CATEGORIES else 0.5
    if n_distinct >= max(1 if digit_code else _FEWEST_IDENTIFIERS, fraction * found.n_present):
        column.type = "text"
        reason = (
            f"has {counted(n_distinct, 'different value')} in {counted(found.n_present, 'row')}, "
            f"such as {quote(digit_code or words.values[0].as_py())}"
        )
        return [about(column, "identifier", left_out(reason))]
    if digit_code:
        message = (
            f"holds codes such as {quote(digit_code)}, which keep all of their digits as "
            "categories; set `types` to number if they are amounts"
        )
        return [about(column, "digit_codes", message)]
    rows = dict(zip(words.cells, words.counts.tolist(), strict=True))
    if groups := letter_case.variant_groups(words.cells):
        column.case_variants = letter_case.case_variants_among(rows)
    warnings = [letter_case.variants_warning(column, groups[0])] if groups else []
    if "NA" in rows:
        message = "holds 'NA' among codes, so it is a category; list it in `missing` if it is a gap"
        warnings.append(about(column, "na_category", message))
    return warnings


def about(column: Column, code: WarningCode, message: str) -> WarningItem:
    return warn(code, f"column {column.name!r} {message}", column.name)


def left_out(reason: str) -> str:
    return (
        f"{reason}, so it is text and left out of training; name it in `features` or set "
        "`types` to use it"
    )
