"""Matching a value to a class or a category, when it may come in another JSON type."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from woodlot.base.errors import InputError
from woodlot.schema.cells import cell_text, quote, quote_some
from woodlot.schema.columns import BOOLEAN_WORDS
from woodlot.schema.numerals import parse_number

Label: TypeAlias = bool | int | float | str


def meaning(label: Any) -> float | None:
    """The number that a label stands for; true and yes are 1, and false and no are 0."""
    text = cell_text(label)
    truth = BOOLEAN_WORDS.get(text.lower())
    return parse_number(text, ".") if truth is None else float(truth)


def probability_column(label: Label) -> str:
    """The column of a class's probability, with a boolean spelt as it is in the cells."""
    return f"probability_{str(label).lower() if isinstance(label, bool) else label}"


def index_by_meaning(labels: Sequence[Any]) -> dict[float | None, int]:
    """The index of each label that alone has its meaning."""
    indices: dict[float | None, list[int]] = {}
    for index, label in enumerate(labels):
        indices.setdefault(meaning(label), []).append(index)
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
    index = index_by_meaning(classes).get(meaning(label))
    if index is None:
        message = f"there is no class {quote(label)}; the classes are {quote_some(classes, 20)}"
        raise InputError("unknown_label", message)
    return index
