"""Reads `sampling_strategy`, as imbalanced-learn defines it, into a number of rows per class."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.schema import find_label

Strategy: TypeAlias = str | float | Mapping[Any, int]


def extremes(sizes: Integers) -> tuple[int, int]:
    """The smallest class that has rows, and the largest."""
    present = np.flatnonzero(sizes)
    return int(present[sizes[present].argmin()]), int(sizes.argmax())


def named_classes(strategy: str, sizes: Integers, *, growing: bool) -> Integers:
    present = np.flatnonzero(sizes)
    minority, majority = extremes(sizes)
    chosen = {
        "auto": present != (majority if growing else minority),
        "minority": present == minority,
        "majority": present == majority,
        "not minority": present != minority,
        "not majority": present != majority,
        "all": present >= 0,
    }
    return np.compress(chosen[strategy], present)


def apportion(count: int, claims: Integers) -> Integers:
    """Whole shares that sum to `count`, each less than one away from its claim's exact share."""
    return np.diff(np.cumsum(claims) * count // max(int(claims.sum()), 1), prepend=0)


def kept_shares(strategy: Strategy, data: TrainingSet) -> Floats:
    """The share of each class's rows that under-sampling keeps."""
    sizes = data.class_sizes()
    return np.where(sizes > 0, wanted_sizes(strategy, data, growing=False) / sizes.clip(1), 1.0)


def wanted_sizes(strategy: Strategy, data: TrainingSet, *, growing: bool) -> Integers:
    """The rows that each class should end with, whether or not that can be reached."""
    sizes = data.class_sizes()
    present = np.flatnonzero(sizes)
    minority, majority = extremes(sizes)
    wanted = sizes.copy()
    if isinstance(strategy, Mapping):
        for label, size in strategy.items():
            index = find_label(data.classes, label)
            # A count is for the whole table, so that a fold's class grows or shrinks as much.
            share = 1.0 if data.class_fractions is None else data.class_fractions[index]
            wanted[index] = max(round(size * share), 1) if share else 0
    elif isinstance(strategy, str):
        chosen = named_classes(strategy, sizes, growing=growing)
        wanted[chosen] = sizes[majority if growing else minority]
    elif len(present) > 2:
        raise InputError(
            "invalid_parameter",
            f"a number as 'sampling_strategy' needs two classes, and there are {len(present)}; "
            "use 'auto', or a mapping from each label to its number of rows",
        )
    elif growing:
        wanted[present[present != majority]] = int(sizes[majority] * strategy)
    else:
        wanted[present[present != minority]] = int(min(sizes[minority] / strategy, 2**62))
    return wanted
