"""Tells whether a target of a few different whole numbers is a quantity or a set of class codes.

The order of class codes is arbitrary, so their histogram is flat or jagged and ends abruptly.
A count's histogram has one peak and a tail that thins out.
"""

import re

import numpy as np

from woodlot.base.arrays import Integers

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_PREPOSITIONS = frozenset({"per", "by", "in", "of", "for", "at"})
_COUNT_PREFIXES = frozenset({"n", "nb", "nbr", "num", "number", "count", "cnt", "total", "#"})
_QUANTITY_NOUNS = frozenset(
    {"count", "cnt", "nb", "total", "sum", "quantity", "qty", "amount", "price", "cost"}
    | {"minutes", "hours", "days", "nights", "weeks", "months", "years", "age"}
    | {"claims", "visits", "orders", "purchases", "accidents", "defects", "children"}
)
_CLASS_NOUNS = frozenset(
    {"class", "label", "category", "type", "kind", "code", "id", "group", "cluster", "segment"}
    | {"status", "state", "stage", "grade", "tier", "level", "severity", "priority", "rating"}
)
_NOISE = 3.0
"""How many standard deviations a histogram's bar may rise before it counts as a second peak."""
_THIN_TAIL = 0.1
"""The largest height of a count's last bar, as a fraction of its peak."""
_MOST_SHORT = 6
"""Up to this many bars, class codes may have one peak by chance."""
_TOP_RATING = 10
_LEAST_DISPERSION = 0.6
"""Variance over mean. It is 1 for a Poisson count, and far lower for ratings."""


def is_quantity(name: str, values: Integers, counts: Integers) -> bool:
    """Judge sorted values by their column's name, or else by the number of rows that hold each."""
    named = _named_as_quantity(name)
    if named is not None:
        return named
    return _is_count(values, counts) or _is_scattered(values, counts)


def _named_as_quantity(name: str) -> bool | None:
    """True for a name such as `n_claims`, False for `claim_type`, and None for `y`."""
    words = [word.lower() for word in _WORD.findall(name)]
    if len(words) > 1 and words[0] in _COUNT_PREFIXES:
        return True
    # The last noun before any preposition is the subject, as in "visits per segment".
    end = next((at for at, word in enumerate(words) if at and word in _PREPOSITIONS), len(words))
    for word in reversed(words[:end]):
        if word in _QUANTITY_NOUNS or word in _CLASS_NOUNS:
            return word in _QUANTITY_NOUNS
    return None


def _is_count(values: Integers, counts: Integers) -> bool:
    if len(values) == 3:  # Three imbalanced classes are common, so a count must fall steeply.
        return bool(values[0] == 0 and counts[0] >= 3 * counts[1] and counts[1] >= 5 * counts[2])
    if counts[-1] > _THIN_TAIL * counts.max() or not _has_one_peak(values, counts):
        return False
    if len(values) <= _MOST_SHORT and values[0] != 0:
        # Ratings and class codes are numbered from 1 too, so a count needs a far thinner tail.
        return bool(values[0] == 1 and counts[-1] <= counts[0] / 50)
    if counts.argmax() == 0 or values[-1] > _TOP_RATING:
        return True
    mean = np.average(values, weights=counts)
    variance = np.average((values - mean) ** 2, weights=counts)
    return bool(values[0] >= 0 and variance >= _LEAST_DISPERSION * mean)


def _has_one_peak(values: Integers, counts: Integers) -> bool:
    """Whether the histogram falls on both sides of its peak, apart from noise."""
    if values[0] == 0 and len(values) > _MOST_SHORT:
        # Counts often have extra zeros, and a last bar that stands for "or more".
        values, counts = values[1:-1], counts[1:-1]
    # A skipped number is a bar of height zero.
    heights = np.insert(counts, np.flatnonzero(np.diff(values) > 1) + 1, 0)
    peak = int(heights.argmax())
    for side in (heights[peak:], heights[peak::-1]):
        lowest = np.minimum.accumulate(side)
        if np.any(side - lowest > _NOISE * np.sqrt(side + lowest)):
            return False
    return True


def _is_scattered(values: Integers, counts: Integers) -> bool:
    """Whether the values are too far apart to be codes, as 0, 500 and 25000 are."""
    if np.ptp(values) < 2 * len(values):
        return False
    n_lengths = len({len(str(abs(value))) for value in values})
    return n_lengths >= 3 or (len(values) >= 5 and bool(np.median(counts) <= 3))
