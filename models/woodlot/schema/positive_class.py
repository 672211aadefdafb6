"""Chooses the positive class of a binary target when the user names none."""

import re
from collections.abc import Sequence
from typing import Any

from woodlot.schema.cells import cell_text
from woodlot.schema.labels import meaning

_CLEARLY_RARER = 0.4
"""The largest fraction of the rows at which a class is positive for being rare."""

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


def default_positive_index(classes: Sequence[Any], counts: Sequence[float]) -> int:
    """Which of two sorted classes is positive, given the number of rows in each.

    The labels decide if they can. Otherwise a clearly rarer class is positive, and in a near tie
    the last one is, as in scikit-learn, so that a few more rows do not reverse a model's scores.
    """
    named = _positive_by_label(classes)
    if named is not None:
        return named
    return 0 if counts[0] <= _CLEARLY_RARER * (counts[0] + counts[1]) else 1


def _positive_by_label(classes: Sequence[Any]) -> int | None:
    meanings = [meaning(label) for label in classes]
    if set(meanings) in ({0, 1}, {-1, 1}):
        return meanings.index(1)
    first, second = map(_words, classes)
    if _negates(first, second):
        return 1
    if _negates(second, first):
        return 0
    # Shared words say nothing, as in "tested_positive" and "tested_negative".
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
