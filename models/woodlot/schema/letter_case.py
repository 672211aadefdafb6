"""Categories that differ only in letter case, such as Leeds and LEEDS.

A table keeps each cell's spelling. Its `Column.case_variants` says which are one category.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import quote, quote_some
from woodlot.schema.columns import Column

_LONGEST_CODE = 2
_DELIBERATE_FRACTION = 0.2
_ABBREVIATED_ANSWERS = frozenset("ynmftux")
"""Yes, no, male, female, true, false, unknown and other, which people type in either case."""
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
_GENERATED_ID = re.compile(r"(?=.*[0-9])(?=.*[a-z].*[A-Z])[\w-]+")


def variant_groups(categories: Sequence[str]) -> list[list[str]]:
    """Each set of two or more categories that differ only in case."""
    if len(set(map(str.casefold, categories))) == len(categories):
        return []
    groups: dict[str, list[str]] = {}
    for category in categories:
        groups.setdefault(category.casefold(), []).append(category)
    return [group for group in groups.values() if len(group) > 1]


def find_case_variants(parts: Iterable[pa.ChunkedArray]) -> dict[str, str]:
    """Maps each rarer spelling in a column to the commonest, unless case looks deliberate."""
    rows: dict[str, int] = {}
    for part in parts:
        values, counts = pc.value_counts(part.drop_null()).flatten()
        for category, count in zip(values.to_pylist(), counts.to_pylist(), strict=True):
            rows[category] = rows.get(category, 0) + count
    return case_variants_among(rows)


def case_variants_among(rows: Mapping[str, int]) -> dict[str, str]:
    """The same, from the number of rows that each spelling has."""
    variants: dict[str, str] = {}
    for group in variant_groups(list(rows)):
        commonest = min(group, key=lambda spelling: (-rows[spelling], spelling.isupper(), spelling))
        variants |= {spelling: commonest for spelling in group if spelling != commonest}
    return {} if not variants or _is_deliberate(variants, rows) else variants


def _is_deliberate(variants: Mapping[str, str], rows: Mapping[str, int]) -> bool:
    """Whether case tells values apart: in generated ids, genotypes (Aa) or one-letter codes."""
    if sum(bool(_GENERATED_ID.fullmatch(category)) for category in rows) > len(rows) / 3:
        return True
    folded = {category.casefold() for category in rows}
    if len(folded) == 1 and _GENOTYPE.fullmatch(min(folded)):
        return True
    letters = {spelling.casefold() for spelling in variants}
    if any(len(letter) > 1 for letter in letters) or letters <= _ABBREVIATED_ANSWERS:
        return False
    # Typing errors are rare, while a code in its own right fills many rows.
    rarer = sum(rows[spelling] for spelling in variants)
    commoner = sum(rows[spelling] for spelling in set(variants.values()))
    return rarer >= _DELIBERATE_FRACTION * (rarer + commoner)


def variants_warning(column: Column, group: Sequence[str]) -> WarningItem:
    """Says what became of one group of spellings."""
    if column.case_variants:
        commonest = column.case_variants.get(group[0], group[0])
        outcome = (
            f"are trained on as {quote(commonest)}; set `types` to category to keep them apart"
        )
    else:
        outcome = (
            "look like codes, so they are kept apart; spell them alike if they are one, or set "
            "`types` to category to confirm it"
        )
    found = f"column {column.name!r} holds {quote_some(group)}, which differ only in letter case"
    return warn("case_variants", f"{found} and {outcome}", column.name)


def merge_variants(values: pa.ChunkedArray, variants: Mapping[str, str]) -> pa.ChunkedArray:
    """The values, each in its commonest spelling."""
    if not variants:
        return values
    positions = pc.index_in(values, pa.array(list(variants), values.type))
    return pc.coalesce(pa.array(list(variants.values()), values.type).take(positions), values)


def index_by_casefold(categories: Sequence[str]) -> dict[str, int]:
    """The index of each category that may be matched in any case, by its `casefold`."""
    groups = variant_groups(categories)
    # Where the short codes a and A are two categories, B is not another spelling of b.
    if any(len(group[0]) <= _LONGEST_CODE for group in groups):
        return {}
    ambiguous = {group[0].casefold() for group in groups}
    folded = map(str.casefold, categories)
    return {key: index for index, key in enumerate(folded) if key not in ambiguous}
