"""How much worse held-out rows are predicted when one input column is shuffled among them.

The measure is the drop in R², which for classes is the Brier skill score. Being a mean over rows,
it can be estimated from a sample and has a standard error; unlike log loss, one confident mistake
cannot swamp it. The work is bounded by a count and not by the clock, so a seed repeats it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.predictor import BLOCK_CELLS, Predictor, require, require_finite
from woodlot.runtime.threads import spans
from woodlot.transforms.scaling import fit_standardisation

_PREDICTIONS_PER_TRAINING_ROW = 0.6
"""Predicting a row was measured to cost up to a quarter of learning from it."""
_PREDICTIONS_FOR_ANY_FIT = 200_000
"""Enough for every held-out row of a mid-size table, which took a forest about 0.5 s."""
_FEWEST_ROWS = 5
_ROWS_PER_COLUMN = (64, 10_000)


@dataclass(frozen=True, eq=False)
class PermutationImportances:
    drops: Floats
    """For each input column."""
    standard_errors: Floats
    n_rows: int

    def check(self, n_columns: int) -> None:
        require_finite(self.drops, n_columns)
        require_finite(self.standard_errors, n_columns)
        require(self.standard_errors.min() >= 0 < self.n_rows, "an importance is invalid")


def prediction_budget(n_training_rows: int) -> int:
    return max(int(_PREDICTIONS_PER_TRAINING_ROW * n_training_rows), _PREDICTIONS_FOR_ANY_FIT)


def permutation_importances(
    predictor: Predictor,
    held_out: TrainingSet,
    feature_columns: Sequence[int],
    *,
    n_predictions: int,
    seed: int = 0,
    n_threads: int = 1,
) -> PermutationImportances | None:
    """Measure one fit. None if the rows are too few, or all have the same target.

    The rows are sampled if all of them would take more than `n_predictions`.
    `feature_columns` gives each feature's input column, so that a date moves with its parts.
    """
    if held_out.n_rows < _FEWEST_ROWS or held_out.targets.min() == held_out.targets.max():
        return None
    random, owners = np.random.default_rng(seed), np.asarray(feature_columns)
    n_columns = int(owners.max()) + 1
    affordable = n_predictions / (n_columns + 1)
    rows, shares = _sample(held_out, int(np.clip(affordable, *_ROWS_PER_COLUMN)), random)
    # Never the row itself, which would understate the drop in a small fold.
    donors = (rows + random.integers(1, held_out.n_rows, len(rows))) % held_out.n_rows
    own, foreign = held_out.features.values[rows], held_out.features.values[donors]
    targets, unit = held_out.targets[rows, None], _spread(held_out)
    actual = targets == np.arange(held_out.n_classes) if held_out.n_classes else targets

    def errors(values: Array, which: Integers | slice) -> Floats:
        misses = (predictor.predict(values, n_threads) - actual[which]) / unit
        squares: Floats = np.square(misses).sum(axis=1)
        return squares

    # Where a row is handed the value it had, there is nothing to predict.
    differs = (own != foreign) & ~(np.isnan(own) & np.isnan(foreign))
    starts = np.searchsorted(owners, np.arange(n_columns))
    changed_rows, changed_columns = np.nonzero(np.logical_or.reduceat(differs, starts, axis=1))
    before, increases = errors(own, slice(None)), np.zeros((len(rows), n_columns))
    for block in spans(len(changed_rows), 1 + BLOCK_CELLS // len(owners)):
        which, columns = changed_rows[block], changed_columns[block]
        mixed = np.where(owners == columns[:, None], foreign[which], own[which])
        increases[which, columns] = errors(mixed, which) - before[which]

    drops = (shares[:, None] * increases).sum(axis=0)
    variances = np.square(shares[:, None] * (increases - drops)).sum(axis=0)
    if not np.isfinite(variances).all():
        return None
    return PermutationImportances(drops, np.sqrt(variances), len(rows))


def average_importances(
    folds: Iterable[PermutationImportances | None],
) -> PermutationImportances | None:
    """The mean over folds that hold out different rows."""
    measured = [fold for fold in folds if fold is not None]
    if not measured:
        return None
    counts = np.array([[fold.n_rows] for fold in measured])
    shares = counts / counts.sum()
    drops = (shares * [fold.drops for fold in measured]).sum(axis=0)
    variances = np.square(shares * [fold.standard_errors for fold in measured]).sum(axis=0)
    return PermutationImportances(drops, np.sqrt(variances), int(counts.sum()))


def _sample(data: TrainingSet, size: int, random: np.random.Generator) -> tuple[Integers, Floats]:
    """About `size` rows, and the share of the whole that each stands for.

    Classes get equal room, since a plain sample would hold next to none of a rare one.
    """
    strata = data.targets if data.n_classes else np.zeros(data.n_rows, np.int64)
    members = sorted((np.flatnonzero(strata == each) for each in np.unique(strata)), key=len)
    rows, weights = [], []
    for index, stratum in enumerate(members):
        count = min(len(stratum), max(1, size // (len(members) - index)))
        size -= count
        rows.append(random.choice(stratum, count, replace=False))
        weights.append(data.weights[rows[-1]] * len(stratum) / count)
    shares = np.concatenate(weights)
    return np.concatenate(rows), shares / shares.sum()


def _spread(data: TrainingSet) -> float:
    """The root of the squared error that always predicting the average would make."""
    if data.n_classes:
        shares = data.class_totals() / data.weights.sum()
        return float(np.sqrt((shares * (1 - shares)).sum())) or 1.0
    return float(fit_standardisation(data.targets[:, None], data.weights)[1][0])
