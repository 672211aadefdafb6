"""Chooses the newest of a retraining's new rows, on which the two models are compared."""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Bools, Integers
from woodlot.base.errors import InputError

MIN_NEW_ROWS = 30

_FRACTION = 0.25
_MIN_ROWS, _MAX_ROWS = 100, 50_000
"""Fewer rows show only a huge difference, and more would do more good in training."""
_MAX_LATER_FRACTION = 0.05
"""So few rows of a training table may be later than the rest, as with a mistyped date."""


class HoldBackUnits(NamedTuple):
    """The sets of rows that are held back together: groups, equal times, or single rows."""

    of_row: Integers
    recency: Integers
    """A later row has a higher number."""
    is_unseen: Bools
    """For each row, whether the training table has no row of its unit."""
    column: str | None = None


def units_by_time(times: Integers, training_times: Integers, column: str) -> HoldBackUnits:
    """Equal times stay together, and the latest are the newest, if they follow the table's.

    Otherwise the log's order decides. Both models have seen that period, and holding all of it
    back would judge the new model only where it had gained no row.
    """
    is_later = training_times > np.quantile(times, 1 - _FRACTION)
    recency = times if is_later.mean() <= _MAX_LATER_FRACTION else np.arange(len(times))
    return HoldBackUnits(times, recency, np.ones(len(times), bool), column)


def hold_back(units: HoldBackUnits, classes: Integers | None) -> Bools:
    """A mask of about a quarter of the rows, and more if that gives them a second class."""
    n_rows = len(units.of_row)
    wanted = min(max(round(_FRACTION * n_rows), min(_MIN_ROWS, n_rows // 2)), _MAX_ROWS)
    _, unit_of_row, sizes = np.unique(units.of_row, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        shared = f"one value of {units.column!r}" if units.column else "the same inputs"
        raise InputError(
            "too_few_groups",
            f"all {n_rows:,} new labelled rows have {shared}, so none can be held back to compare "
            "the models without a leak; wait for outcomes of other rows",
        )
    latest = np.zeros(len(sizes), np.int64)
    np.maximum.at(latest, unit_of_row, units.recency)
    is_unseen = np.bincount(unit_of_row, units.is_unseen) > 0
    # Validation by group asks how a model does on new groups, so those go first if they suffice.
    goes_first = is_unseen & (sizes[is_unseen].sum() >= wanted)
    order = np.lexsort([-latest, ~goes_first])
    rank_of_row, n_held = np.argsort(order)[unit_of_row], np.cumsum(sizes[order])
    last = min(int(np.searchsorted(n_held, wanted)), len(sizes) - 2)
    if classes is not None:
        last = _with_second_class(last, rank_of_row, n_held, classes)
    return np.asarray(rank_of_row <= last)


def _with_second_class(last: int, ranks: Integers, n_held: Integers, classes: Integers) -> int:
    """The rank of the last unit to hold back. It grows until half of the rows are held back."""
    first_ranks = sorted(int(ranks[classes == each].min()) for each in np.unique(classes))
    needed = first_ranks[1] if len(first_ranks) > 1 else len(n_held) - 1
    if needed > last and 2 * n_held[needed] > len(ranks):
        which = "the newer half" if len(first_ranks) > 1 else "all"
        raise InputError(
            "one_class",
            f"{which} of the {len(ranks):,} new labelled rows are of one class, on which two "
            "models cannot be compared; send the outcomes of the other classes too",
        )
    return max(last, needed)
