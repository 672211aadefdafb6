"""Finds the feature that each of LightGBM's `pandas_categorical` lists belongs to.

The file has one list for each column that had a categorical dtype, in order, but does not say which
columns those were. An ordered one became a numeric feature, and a categorical feature may have been
plain integers. So the lists are aligned with the features, and a tie is refused.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Bools, Floats
from woodlot.base.errors import InputError
from woodlot.model.importing.options import category_names, check_order, invalid_option
from woodlot.schema.cells import quote_some

_MAX_PAIRS = 10_000_000


class Candidates(NamedTuple):
    """What the file shows of each feature."""

    names: list[str]
    is_categorical: Bools
    largest_code: Floats
    """-1 for a feature with no range in the file, and infinite if its values cannot be codes."""
    is_used: Bools


def assign_lists(
    lists: list[list[Any]], features: Candidates, given: Mapping[int, list[str]]
) -> dict[int, list[str]]:
    """The category names of each feature that has some. `given` are the user's, by feature."""
    all_names = list(map(category_names, lists))
    for own in given.values():
        if own not in all_names:
            for names in all_names:
                check_order("categories", own, names)
    if not lists:
        return dict(given)
    if len(lists) * len(features.names) > _MAX_PAIRS:
        raise InputError("too_large", "the model has too many categorical columns")
    scores = np.array([_scores(values, features, given) for values in lists])
    before, after = _best_totals(scores), _best_totals(scores[::-1, ::-1])[::-1, ::-1]
    if (best := before[-1, -1]) == -np.inf:
        if given:
            raise invalid_option("categories", "contradicts the categories in the file")
        raise ValueError("its pandas_categorical does not fit its features")

    assigned: dict[int, list[str]] = {}
    for names, totals in zip(all_names, before[:-1, :-1] + scores + after[1:, 1:], strict=True):
        owners = np.flatnonzero(totals == best)
        if len(owners) > 1 and names == list(map(str, range(len(names)))):
            continue  # These categories equal their codes, so their owner needs no names.
        if len(owners) > 1 and features.is_used[owners].any():
            raise InputError(
                "ambiguous_categories",
                f"the file lists the categories {quote_some(names, 10)} without their column, "
                f"which may be any of {quote_some([features.names[at] for at in owners], 10)}; "
                "give that column with its categories in `categories`",
            )
        if names:
            assigned |= dict.fromkeys(owners.tolist(), names)
    return assigned | dict(given)


def _scores(values: list[Any], features: Candidates, given: Mapping[int, list[str]]) -> Floats:
    """How well a list fits each feature: a categorical one best, and -inf if it cannot."""
    # A wrong guess about words makes the true column refuse them. One about numbers would not.
    are_words = all(isinstance(value, str) for value in values)
    uses_all = are_words & (features.largest_code == len(values) - 1)
    scores = np.where(features.largest_code < len(values), 2.0 * features.is_categorical, -np.inf)
    scores += uses_all & ~features.is_categorical
    names = category_names(values)
    for feature, own in given.items():
        scores[feature] = 3 * len(scores) if own == names else -np.inf
    return scores


def _best_totals(scores: Floats) -> Floats:
    """At [i, j], the best total score of the first i lists on the first j features."""
    totals = np.full((len(scores) + 1, scores.shape[1] + 1), -np.inf)
    totals[0] = 0
    for index, row in enumerate(scores):
        totals[index + 1, 1:] = np.maximum.accumulate(totals[index, :-1] + row)
    return totals
