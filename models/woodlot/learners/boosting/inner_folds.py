"""The folds that tuning holds out of its training rows, and whether a refit follows them."""

import math
from dataclasses import replace

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.data import UNSEEN_CATEGORY, TrainingSet
from woodlot.evaluation.splits import Split, holdout, kfold, usable

LARGE_ROWS = 100_000
"""Above this row count a 10% holdout costs little accuracy, so the refit is skipped."""
MAX_HOLDOUT_ROWS = 500_000
N_FOLDS = 4

_ENOUGH_VALIDATION_ROWS = 10_000
"""Only as many of the folds are used as it takes to hold out this many rows."""
_MAX_UNUSED_FRACTION = 0.15
"""Large groups can make the 10% holdout far larger. Beyond this, the refit is done after all."""
_MIN_ROWS_TO_SKIP_REFIT = 15_000
"""From this size, an inner fold's model is accurate enough to stand in for an outer fold's."""
_MIN_ROWS_FOR_TRIALS = 50


def is_large_table(data: TrainingSet, information: float) -> bool:
    return bool(np.count_nonzero(data.weights) * information > LARGE_ROWS)


def choose_splits(data: TrainingSet, information: float, seed: int) -> list[Split]:
    n_rows = int(np.count_nonzero(data.weights))
    if n_rows < _MIN_ROWS_FOR_TRIALS:
        return []
    if is_large_table(data, information):
        return usable([holdout(data, min(0.1, MAX_HOLDOUT_ROWS / n_rows), seed)], data)
    n_needed = math.ceil(N_FOLDS * _ENOUGH_VALIDATION_ROWS / (n_rows * information))
    # In time order, the last folds have the latest rows.
    return usable(kfold(data, N_FOLDS, seed), data)[-n_needed:]


def needs_refit(
    data: TrainingSet, is_large: bool, splits: list[Split], context: FitContext
) -> bool:
    """Whether to refit on all rows after the trials. Otherwise the last fold's models are kept."""
    if not splits or data.in_time_order:
        return True
    n_rows = np.count_nonzero(data.weights)
    if context.is_provisional and n_rows >= _MIN_ROWS_TO_SKIP_REFIT:
        return False
    return not is_large or bool(len(splits[0][1]) > _MAX_UNUSED_FRACTION * n_rows)


def with_unseen_as_missing(data: TrainingSet) -> TrainingSet:
    """Trials bin their validation rows, and an unseen category has no bin."""
    features = data.features
    if not features.category_counts.any():
        return data
    is_unseen = (features.values == UNSEEN_CATEGORY) & (features.category_counts > 0)
    values = np.where(is_unseen, np.nan, features.values)
    return replace(data, features=features.with_values(values))
