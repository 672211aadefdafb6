"""Divides rows into those that train and those that are held out.

Splits are stratified by class, and a class with a single row is never an error. Rows of weight
zero fall on neither side, so a split is the same as if they were absent. Each side lists its
rows in ascending order.
"""

import math
from typing import TypeAlias

import numpy as np

from woodlot.arrays import Integers
from woodlot.data import TrainingSet

Split: TypeAlias = tuple[Integers, Integers]
"""The training rows and the held-out rows."""


def holdout(data: TrainingSet, test_size: float, seed: int) -> Split:
    """Hold out a share of the rows, rounded up.

    Every class keeps a training row, and every class with two rows has one held out.
    """
    rows, sizes = _shuffled_by_class(data, seed)
    # Rounded first, because 0.07 * 100 is a little over 7.
    n_held_out = math.ceil(round(test_size * len(rows), 6))
    ends = np.cumsum(sizes)
    quotas = np.diff(np.rint(ends * n_held_out / max(len(rows), 1)), prepend=0)
    quotas = np.minimum(np.maximum(quotas, 1), sizes - 1)
    is_held_out = np.arange(len(rows)) < np.repeat(ends - sizes + quotas, sizes)
    return np.sort(rows[~is_held_out]), np.sort(rows[is_held_out])


def kfold(data: TrainingSet, folds: int, seed: int) -> list[Split]:
    """Hold out each row once. Folds differ by at most one row, in all and in each class."""
    rows, _ = _shuffled_by_class(data, seed)
    fold_of_row = np.full(data.n_rows, -1)
    fold_of_row[rows] = np.arange(len(rows)) % folds
    takes_part = fold_of_row >= 0
    return [
        (np.flatnonzero(takes_part & (fold_of_row != fold)), np.flatnonzero(fold_of_row == fold))
        for fold in range(folds)
    ]


def class_sizes(data: TrainingSet) -> Integers:
    """The number of rows of each class that have weight."""
    return np.bincount(data.targets[data.weights > 0], minlength=data.n_classes)


def describe_class(label: object, size: int) -> str:
    """The start of a message about a class's size."""
    return f"class {label!r} has {size} {'row' if size == 1 else 'rows'}"


def _shuffled_by_class(data: TrainingSet, seed: int) -> tuple[Integers, Integers]:
    """The rows that have weight, class after class in random order, and each class's size."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(data.weights > 0))
    if data.n_classes == 0:
        return rows, np.array([len(rows)])
    sizes = class_sizes(data)
    return rows[np.argsort(data.targets[rows], kind="stable")], sizes[sizes > 0]
