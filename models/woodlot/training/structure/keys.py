"""Columns that identify rows, such as order numbers."""

import re

import numpy as np

from woodlot.training.structure.sample import SampledColumn
from woodlot.training.structure.times import holds_years, is_named_as_timestamp

_FEWEST_ROWS = 20
_NEARLY_ALL = 0.95
_MOST_MISSING = 0.1
_FEWEST_STEPS = 15
_FEWEST_FOR_SPACING = 50
_MOST_VARIATION = 0.75
"""Of the steps between sorted values. Random amounts give a coefficient of variation near 1."""
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])([cgpu]?id|uuid|key|no|nr|num|number)\W*$|^id[\W_])|[a-z](Id|ID|Key|No|Num|Number)$"
)
_EVENT_NAME = re.compile(
    r"(?i)(application|booking|claim|event|invoice|order|receipt|ticket|transaction|txn)"
    r"[\W_]?(id|no|nr|num|number)\W*"
)
_AMOUNT_NAME = re.compile(
    r"(?i)(?<![a-z])(age|amount|area|balance|cost|distance|dose|height|income|length|price|rank"
    r"|revenue|salary|sales|score|size|temperature|total|value|weight)(?![a-z])"
)


def is_named_as_key(column: SampledColumn) -> bool:
    return bool(_KEY_NAME.search(column.name))


def is_named_as_event(column: SampledColumn) -> bool:
    """Such numbers are handed out as things happen."""
    return bool(_EVENT_NAME.fullmatch(column.name))


def is_key(column: SampledColumn) -> bool:
    """Amounts can all differ too, so a key must also be named as one, or look counted out."""
    if not (column.holds_whole_numbers or column.rules.holds_strings):
        return False
    if column.missing_fraction > _MOST_MISSING:
        return False
    steps = np.diff(np.sort(column.present))
    if len(steps) + 1 < _FEWEST_ROWS or np.count_nonzero(steps) < _NEARLY_ALL * len(steps):
        return False
    if column.rules.holds_strings or is_named_as_key(column):
        return True
    if _AMOUNT_NAME.search(column.name) or holds_years(column) or is_named_as_timestamp(column):
        return False
    # Among random amounts, ties are half as common as the smallest step. A counter has none.
    n_ties, n_smallest = np.sum(steps == 0), np.sum(steps == steps[steps > 0].min())
    if n_smallest >= max(_FEWEST_STEPS, 10 * n_ties):
        return True
    is_evenly_spaced = steps.std() < _MOST_VARIATION * steps.mean()
    return bool(len(steps) >= _FEWEST_FOR_SPACING and column.is_sorted and is_evenly_spaced)
