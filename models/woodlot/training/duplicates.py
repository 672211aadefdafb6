"""Recognises rows with equal features, and tells real copies from chance coincidences."""

import numpy as np

from woodlot.base.arrays import Array, Bools, Integers
from woodlot.base.data import FeatureMatrix, TrainingSet

NOTABLE_COPIES = 0.05
"""The fraction of copied rows from which they would flatter a report."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_LARGEST_SET = 0.05
_FEWEST_COPIES = 3
_LEAST_FRACTION = 0.02
_TIMES_CHANCE = 2


def hash_rows(features: FeatureMatrix) -> Integers:
    """Model archives store these hashes, so the function must not change."""
    if features.is_streamed:
        return np.concatenate(list(features.values.map(_hash)))
    return _hash(features.values)


def group_duplicates(features: FeatureMatrix) -> Integers:
    """A group for each set of equal rows.

    A very large set is a common case and no copied one. It would fill a fold, so it is divided.
    """
    _, groups, sizes = np.unique(hash_rows(features), return_inverse=True, return_counts=True)
    is_common = (sizes > max(_LARGEST_SET * len(groups), _FEWEST_COPIES))[groups]
    groups[is_common] = len(sizes) + np.arange(np.count_nonzero(is_common))
    return groups


def copied_fractions(data: TrainingSet, training: Integers, held_out: Integers) -> list[float]:
    """Of each class's held-out rows, the fraction with a copy, target and all, in training.

    A table of a few coarse columns repeats itself innocently. So a fraction counts as 0 unless it
    is well above the one that is left after shuffling each column.
    """

    def have_copies(values: Array) -> Bools:
        hashes = _hash(values, data.targets)
        return np.isin(hashes[held_out], hashes[training])

    is_copied = have_copies(data.features.values)
    if np.count_nonzero(is_copied) < _FEWEST_COPIES:
        return [0.0] * max(1, data.n_classes)
    by_chance = have_copies(np.random.default_rng(0).permuted(data.features.values, axis=0))
    classes = data.targets[held_out] if data.n_classes else np.zeros(len(held_out), np.int64)
    sizes, copied, expected = (
        np.bincount(classes, counted, max(1, data.n_classes))
        for counted in (None, is_copied, by_chance)
    )
    least = np.maximum(
        np.maximum(_TIMES_CHANCE * expected, _LEAST_FRACTION * sizes), _FEWEST_COPIES
    )
    fractions: list[float] = np.where(copied >= least, copied / sizes.clip(1), 0.0).tolist()
    return fractions


def _hash(values: Array, *more_columns: Array) -> Integers:
    hashes = np.zeros(len(values), np.uint64)
    for column in (*values.T, *more_columns):
        cells = column.astype(np.float64) + 0.0  # -0.0 becomes 0.0
        hashes ^= np.where(np.isnan(cells), np.nan, cells).view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(31))) * _GOLDEN_RATIO
        hashes += np.uint64(1)
    return hashes.view(np.int64)
