"""Class labels and categories: matching them, merging case variants, and the positive class.

A label may arrive in another JSON type or letter case than it had in training. A table keeps each
cell's spelling, and `Column.case_variants` says which spellings, such as Leeds and LEEDS, are one
category.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import cell_text, quote, quote_some
from woodlot.schema.columns import BOOLEAN_WORDS, Column
from woodlot.schema.numbers import parse_number

Label: TypeAlias = bool | int | float | str

_MAX_CODE_LENGTH = 2
_DELIBERATE_FRACTION = 0.2
_ABBREVIATED_ANSWERS = frozenset("ynmftux")
"""Yes, no, male, female, true, false, unknown and other, which people type in either case."""
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
_GENERATED_ID = re.compile(r"(?=.*[0-9])(?=.*[a-z].*[A-Z])[\w-]+")

_CLEARLY_RARER = 0.4
"""A class with at most this fraction of the rows is positive by default."""

# A hyphen inside a label separates words, and one at its end is a sign, as in "HER2-".
_WORD = re.compile(r"[^\W_]+|\+|-$")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NEGATIONS = ("no", "not", "non", "never", "without")
# Pairs such as good/bad and success/failure are left out, since either may be the event to find.
_POSITIVE_WORDS = frozenset(
    {"positive", "pos", "+", "yes", "true", "present", "abnormal", "malignant"}
    | {"ja", "oui", "si", "sí", "sì", "sim", "positiv", "positif", "positivo"}
)
_NEGATIVE_WORDS = frozenset(
    {"negative", "neg", "-", "false", "absent", "none", "normal", "benign", "healthy", "control"}
    | {"nein", "nee", "nej", "não", "negativ", "negatif", "négatif", "negativo", *_NEGATIONS}
)


def numeric_value(label: Any) -> float | None:
    """The numeric value of a label, if any. True and yes are 1, and false and no are 0."""
    text = cell_text(label)
    truth = BOOLEAN_WORDS.get(text.lower())
    return parse_number(text, ".") if truth is None else float(truth)


def probability_column(label: Label) -> str:
    """The name of a class's probability column. Booleans are in lower case, as in the cells."""
    return f"probability_{str(label).lower() if isinstance(label, bool) else label}"


def index_by_value(labels: Sequence[Any]) -> dict[float | None, int]:
    """Maps a numeric value to the index of its label, if only one label has that value."""
    indices: dict[float | None, list[int]] = {}
    for index, label in enumerate(labels):
        indices.setdefault(numeric_value(label), []).append(index)
    indices.pop(None, None)
    return {value: found[0] for value, found in indices.items() if len(found) == 1}


def find_label(classes: Sequence[Any], label: Any) -> int:
    """The index of the class that a label names: by its text, in any case, or by its value."""
    texts, text = [cell_text(known) for known in classes], cell_text(label)
    if text in texts:
        return texts.index(text)
    folded = [known.casefold() for known in texts]
    if folded.count(text.casefold()) == 1:
        return folded.index(text.casefold())
    index = index_by_value(classes).get(numeric_value(label))
    if index is None:
        message = f"there is no class {quote(label)}; the classes are {quote_some(classes, 20)}"
        raise InputError("unknown_label", message)
    return index


def variant_groups(categories: Sequence[str]) -> list[list[str]]:
    """Each set of two or more categories that differ only in case."""
    if len(set(map(str.casefold, categories))) == len(categories):
        return []
    groups: dict[str, list[str]] = {}
    for category in categories:
        groups.setdefault(category.casefold(), []).append(category)
    return [group for group in groups.values() if len(group) > 1]


def find_case_variants(chunks: Iterable[pa.ChunkedArray]) -> dict[str, str]:
    """Map each rarer spelling in a column to the commonest, unless case looks deliberate."""
    rows: dict[str, int] = {}
    for chunk in chunks:
        values, counts = pc.value_counts(chunk.drop_null()).flatten()
        for category, count in zip(values.to_pylist(), counts.to_pylist(), strict=True):
            rows[category] = rows.get(category, 0) + count
    return case_variants_among(rows)


def case_variants_among(rows: Mapping[str, int]) -> dict[str, str]:
    """`find_case_variants`, given each spelling's row count."""
    variants: dict[str, str] = {}
    for group in variant_groups(list(rows)):
        commonest = min(group, key=lambda spelling: (-rows[spelling], spelling.isupper(), spelling))
        variants |= {spelling: commonest for spelling in group if spelling != commonest}
    return {} if not variants or _is_deliberate(variants, rows) else variants


def variants_warning(column: Column, group: Sequence[str]) -> WarningItem:
    """A warning that says whether one group of case variants was merged or kept apart."""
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
    if column.holds_words:
        outcome += ", though the column then loses its text features"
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
    if any(len(group[0]) <= _MAX_CODE_LENGTH for group in groups):
        return {}
    ambiguous = {group[0].casefold() for group in groups}
    folded = map(str.casefold, categories)
    return {key: index for index, key in enumerate(folded) if key not in ambiguous}


def default_positive_index(classes: Sequence[Any], counts: Sequence[float]) -> int:
    """Which of two sorted classes is positive, given the number of rows in each.

    The labels decide if they can. Otherwise a clearly rarer class is positive, and in a near tie
    the last one is, as in scikit-learn, so that a few more rows do not reverse a model's scores.
    """
    named = _positive_by_label(classes)
    if named is not None:
        return named
    return 0 if counts[0] <= _CLEARLY_RARER * (counts[0] + counts[1]) else 1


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


def _positive_by_label(classes: Sequence[Any]) -> int | None:
    values = [numeric_value(label) for label in classes]
    if set(values) in ({0, 1}, {-1, 1}):
        return values.index(1)
    first, second = map(_words, classes)
    if _negates(first, second):
        return 1
    if _negates(second, first):
        return 0
    # Words that both labels have are ignored, as in "tested_positive" and "tested_negative".
    signs = [_sign(set(first) - set(second)), _sign(set(second) - set(first))]
    return None if signs[0] == signs[1] else signs.index(max(signs))


def _words(label: Any) -> list[str]:
    text = _CAMEL_CASE.sub(" ", cell_text(label)).casefold()
    return _WORD.findall(text.replace("n't", " not"))


def _negates(label: list[str], other: list[str]) -> bool:
    """Whether `label` is `other` with a negation, as in "not fraud" or "nonsmoker"."""
    if any("".join(label) == negation + "".join(other) for negation in _NEGATIONS):
        return True
    return not set(label).isdisjoint(_NEGATIONS) and _without_negations(label) == other


def _without_negations(words: list[str]) -> list[str]:
    return [word for word in words if word not in _NEGATIONS]


def _sign(words: set[str]) -> int:
    """1 for words that name the event, -1 for words that name its absence, and otherwise 0."""
    return bool(words & _POSITIVE_WORDS) - bool(words & _NEGATIVE_WORDS)
