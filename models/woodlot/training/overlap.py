"""Keeps the rows that a model was trained on out of the table that measures it."""

import numpy as np
from scipy.stats import binom

from woodlot.base.arrays import Bools, Integers
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.data import TrainingSet
from woodlot.training.duplicates import hash_rows
from woodlot.training.labelled import LabelledRows

_MOST_STORED_HASHES = 250_000
"""At 8 bytes each, more would outweigh the trees in a model's archive."""

_UNLIKELY = 0.05


def hashes_to_store(data: TrainingSet) -> Integers | None:
    """Sorted, so that they say nothing of the rows' order."""
    return np.sort(hash_rows(data.features)) if data.n_rows <= _MOST_STORED_HASHES else None


def without_training_rows(
    rows: LabelledRows, training_hashes: Integers, *, has_copies: bool = False
) -> tuple[LabelledRows | None, list[WarningItem]]:
    """The new rows, or None if there are none.

    Where the training table `has_copies`, its equal rows were one case, and so is any other.
    """
    hashes = hash_rows(rows.data.features)
    is_known = (np.isin if has_copies else _were_trained_on)(hashes, training_hashes)
    if not is_known.any():
        return rows, []
    if is_known.all():
        return None, []
    message = (
        f"left out {np.count_nonzero(is_known)} of {len(is_known)} rows, which the model was "
        "trained on"
    )
    return rows.take(np.flatnonzero(~is_known)), [warn("training_rows", message)]


def _were_trained_on(hashes: Integers, training_hashes: Integers) -> Bools:
    """A row that training saw twice accounts for its first two copies here."""
    known, n_trained = np.unique(training_hashes, return_counts=True)
    places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
    matching = np.flatnonzero(known[places] == hashes)
    n_found = np.bincount(places[matching], minlength=len(known))
    is_known = np.zeros(len(hashes), bool)
    if _is_more_than_chance(n_trained, n_found, len(hashes)):
        matching = matching[np.argsort(places[matching], kind="stable")]
        copy_number = np.arange(len(matching)) - np.repeat(np.cumsum(n_found) - n_found, n_found)
        # Where only a part of the training rows came back, so did only a part of each one's copies.
        quotas = np.ceil(n_trained * np.mean(n_found > 0))
        is_known[matching] = copy_number < quotas[places[matching]]
    return is_known


def _is_more_than_chance(n_trained: Integers, n_found: Integers, n_rows: int) -> bool:
    """In a table of a few coarse columns, new rows often equal old ones, and must be kept."""
    if (n_found >= n_trained).all():
        # By chance, the copies of a row would be divided between the tables by their sizes.
        fraction = n_rows / (n_rows + n_trained.sum())
        totals = n_trained + n_found
        if binom.logsf((totals - 1) // 2, totals, fraction).sum() < np.log(_UNLIKELY):
            return True
    # The Good-Turing estimate of how many new rows will equal one that training saw just once.
    n_pairs = max(int(np.count_nonzero(n_trained == 2)), int(n_trained.max() > 1))
    expected = n_rows * 2 * n_pairs / n_trained.sum()
    return bool(np.count_nonzero(n_found[n_trained == 1]) > expected + 4 * np.sqrt(2 * expected))
