"""Splits rows into training rows and held-out rows.

Splits are stratified by class, and a class with a single row is never an error. A group is never
divided, and in time order only later rows are held out. If all rows share one group or timestamp,
as a fold's training rows may, they are split as if they had none. Rows of weight zero are on
neither side, so a split is the same as if they were absent. Each side is in ascending order.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from woodlot.base.arrays import Array, Bools, Integers, positions_of
from woodlot.base.data import TrainingSet

Split: TypeAlias = tuple[Integers, Integers]
"""The training rows and the held-out rows."""


def holdout(data: TrainingSet, test_size: float, seed: int) -> Split:
    """Hold out a fraction of the rows, rounded up, or as close to it as whole groups allow.

    Except in time order, every class keeps at least one training row or group. A class with two or
    more also has at least one held out.
    """
    if not _has_several_groups(data):
        rows, sizes = _shuffled_by_class(data, seed)
        ends = np.cumsum(sizes)
        n_held_out = _rounded_up(test_size * len(rows))
        quotas = np.diff(np.rint(ends * n_held_out / max(len(rows), 1)), prepend=0)
        is_held_out = _first_of_each(sizes, quotas)
        return np.sort(rows[~is_held_out]), np.sort(rows[is_held_out])
    groups = _Groups.of(data)
    if data.in_time_order:
        n_kept = len(groups.rows) - _rounded_up(test_size * len(groups.rows))
        return groups.split(np.arange(len(groups.sizes)) >= groups.boundary_near(n_kept))
    order = np.lexsort([np.random.default_rng(seed).random(len(groups.sizes)), groups.strata])
    counts = np.unique(groups.strata, return_counts=True)[1]
    wanted = [
        np.count_nonzero(np.cumsum(sizes) - sizes / 2 <= test_size * sizes.sum())
        for sizes in np.split(groups.sizes[order], np.cumsum(counts)[:-1])
    ]
    is_held_out = np.zeros(len(order), bool)
    is_held_out[order] = _first_of_each(counts, np.array(wanted))
    return groups.split(is_held_out)


def kfold(data: TrainingSet, folds: int, seed: int) -> list[Split]:
    """Hold out each row once. Without groups, folds differ by at most one row in each class.

    In time order the rows form `folds + 1` periods. Each fold holds out one period and trains on
    all earlier ones. Too few groups or timestamps give fewer folds.
    """
    if not _has_several_groups(data):
        rows, _ = _shuffled_by_class(data, seed)
        fold_of_row = np.full(data.n_rows, -1, np.int32)
        for at in range(folds):
            fold_of_row[rows[at::folds]] = at
        takes_part = fold_of_row >= 0
        return [
            (positions_of(takes_part & (fold_of_row != at)), positions_of(fold_of_row == at))
            for at in range(folds)
        ]
    if data.in_time_order:
        return list(periods(data, folds))
    groups = _Groups.of(data)
    n_groups = len(groups.sizes)
    # Groups are sorted by class and size. Each run of `folds` groups gives one to each fold.
    random, folds = np.random.default_rng(seed), min(folds, n_groups)
    order = np.lexsort([random.random(n_groups), -groups.sizes, groups.strata])
    assignments = random.permuted(np.tile(np.arange(folds), (-(-n_groups // folds), 1)), axis=1)
    fold_of_group = np.empty(n_groups, np.int64)
    fold_of_group[order] = assignments.ravel()[:n_groups]
    return [groups.split(fold_of_group == at) for at in range(folds)]


def periods(data: TrainingSet, folds: int) -> Iterator[Split]:
    """Yield the time-ordered folds lazily, since together they can be larger than the table."""
    groups = _Groups.of(data)
    boundaries = [
        groups.boundary_near(len(groups.rows) * at / (folds + 1)) for at in range(1, folds + 1)
    ]
    for start, stop in itertools.pairwise(sorted({*boundaries, len(groups.sizes)})):
        yield groups.rows[groups.of_row < start], groups.rows_between(start, stop)


def usable(splits: list[Split], data: TrainingSet) -> list[Split]:
    """The splits with rows on both sides, or else one split with every row on both sides."""
    if whole := [split for split in splits if len(split[0]) and len(split[1])]:
        return whole
    rows = np.flatnonzero(data.weights)
    return [(rows, rows)]


def describe_class(label: object, size: int, unit: str = "row") -> str:
    """The start of a message about a class's size."""
    return f"class {label!r} has {size} {unit}{'' if size == 1 else 's'}"


def _has_several_groups(data: TrainingSet) -> bool:
    if data.split_groups is None:
        return False
    groups = data.split_groups[data.weights > 0]
    return bool((groups != groups[:1]).any())


def _shuffled_by_class(data: TrainingSet, seed: int) -> tuple[Integers, Integers]:
    """The rows of positive weight, shuffled within each class, and the class sizes."""
    rows = positions_of(data.weights > 0)
    np.random.default_rng(seed).shuffle(rows)
    if data.n_classes == 0:
        return rows, np.array([len(rows)])
    sizes, classes = data.class_sizes(), data.targets[rows]
    # A sort would take four times the memory.
    by_class = [rows[classes == each] for each in np.flatnonzero(sizes)]
    return np.concatenate([rows[:0], *by_class]), sizes[sizes > 0]


def _rounded_up(count: float) -> int:
    # Rounded first, because 0.07 * 100 is a little over 7.
    return math.ceil(round(count, 6))


def _first_of_each(sizes: Integers, quotas: Array) -> Bools:
    """Mask the first `quota` items of each run: at least one, but never the whole run."""
    quotas = np.minimum(np.maximum(quotas, 1), sizes - 1).clip(0)
    lengths = np.column_stack([quotas, sizes - quotas]).astype(np.int64)
    return np.repeat(np.tile([True, False], len(sizes)), lengths.ravel())


@dataclass(frozen=True, eq=False)
class _Groups:
    """The groups of the rows of positive weight, renumbered from 0 in ascending order."""

    rows: Integers
    of_row: Integers
    sizes: Integers
    strata: Integers
    """The rarest class in each group, as its rank from the rarest up."""

    @classmethod
    def of(cls, data: TrainingSet) -> Self:
        assert data.split_groups is not None
        rows = np.flatnonzero(data.weights > 0)
        _, of_row, sizes = np.unique(
            data.split_groups[rows], return_inverse=True, return_counts=True
        )
        strata = np.full(len(sizes), data.n_classes)
        if data.n_classes:
            rank = np.argsort(np.argsort(data.class_sizes(), kind="stable"))
            np.minimum.at(strata, of_row, rank[data.targets[rows]])
        # With one group per stratum none could be held out, so stratification is dropped.
        if len(np.unique(strata)) == len(sizes):
            strata[:] = 0
        return cls(rows, of_row, sizes, strata)

    def split(self, is_held_out: Bools) -> Split:
        return self.rows[~is_held_out[self.of_row]], self.rows[is_held_out[self.of_row]]

    def rows_between(self, start: int, stop: int) -> Integers:
        return self.rows[(start <= self.of_row) & (self.of_row < stop)]

    def boundary_near(self, n_rows: float) -> int:
        """The number of leading groups with about `n_rows` rows: at least one, and not all."""
        ends = np.cumsum(self.sizes)[: max(len(self.sizes) - 1, 1)]
        return int(np.abs(ends - n_rows).argmin()) + 1
