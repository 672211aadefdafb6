"""Reads `sampling_strategy`, as imbalanced-learn defines it, into a number of rows per class."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from woodlot.arrays import Integers
from woodlot.data import TrainingSet
from woodlot.errors import InputError
from woodlot.evaluation.splits import class_sizes
from woodlot.schema import find_label

Strategy: TypeAlias = str | float | Mapping[Any, int]


def wanted_sizes(strategy: Strategy, data: TrainingSet, *, growing: bool) -> Integers:
    """The rows that each class should end with, whether or not that can be reached."""
    sizes = class_sizes(data)
    present = np.flatnonzero(sizes)
    minority, majority = present[sizes[present].argmin()], present[sizes[present].argmax()]
    wanted = sizes.copy()
    if isinstance(strategy, Mapping):
        for label, size in strategy.items():
            wanted[find_label(data.classes, label)] = size
    elif isinstance(strategy, str):
        chosen = {
            "auto": present[present != (majority if growing else minority)],
            "minority": [minority],
            "majority": [majority],
            "not minority": present[present != minority],
            "not majority": present[present != majority],
            "all": present,
        }
        wanted[chosen[strategy]] = sizes[majority if growing else minority]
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
