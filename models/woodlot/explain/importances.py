"""Importances of input columns: by permutation on held-out rows, and from the trees' splits.

Permutation importance is the drop in R² when one column is shuffled, or in D² for another loss than
squared error. For classification it is the drop in the Brier skill score, which unlike log loss
cannot be dominated by one confident mistake. It is a mean over rows, so it can be estimated from a
sample and has a standard error. The work is limited by a number of predictions and not by time, so
that a seed reproduces the result.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.base.quantiles import weighted_quantiles
from woodlot.explain.tree_view import TreeMember
from woodlot.objectives.choice import ObjectiveChoice, pinball_losses, unit_deviances
from woodlot.predictor import BLOCK_CELLS, Predictor, normalised, require, require_finite
from woodlot.runtime.threads import spans
from woodlot.transforms.scaling import fit_standardisation

_PREDICTIONS_PER_TRAINING_ROW = 0.6
"""Predicting a row was measured to cost up to a quarter as much as training on it."""
_MIN_PREDICTIONS = 200_000
"""Enough for every held-out row of a mid-size table. A forest took about 0.5 s for this many."""
_MIN_ROWS = 5
_MIN_RELATIVE_MEAN = 1e-6
"""A forest may predict 0, whose deviance is infinite. It counts as this fraction of the mean."""
_ROWS_PER_COLUMN = (64, 10_000)
"""The lower and upper bound on the sample, whatever the budget."""


@dataclass(frozen=True, eq=False)
class PermutationImportances:
    """For each input column, the mean drop in R² or D² and its standard error, on `n_rows` rows."""

    drops: Floats
    standard_errors: Floats
    n_rows: int

    def check(self, n_columns: int) -> None:
        require_finite(self.drops, n_columns)
        require_finite(self.standard_errors, n_columns)
        require(self.standard_errors.min() >= 0 < self.n_rows, "an importance is invalid")


def prediction_budget(n_training_rows: int) -> int:
    """How many predictions permutation importance may make, in proportion to the fit's cost."""
    return max(int(_PREDICTIONS_PER_TRAINING_ROW * n_training_rows), _MIN_PREDICTIONS)


def permutation_importances(
    predictor: Predictor,
    held_out: TrainingSet,
    feature_columns: Sequence[int],
    *,
    n_predictions: int,
    objective: ObjectiveChoice | None = None,
    seed: int = 0,
    n_threads: int = 1,
) -> PermutationImportances | None:
    """The importances for one fit. None if the rows are too few or all have the same target.

    The rows are sampled if using all of them would take more than `n_predictions`.
    `feature_columns` gives each feature's input column, so that a date is shuffled together with
    its parts. Rows with an exposure must be in the form of rates.
    """
    if held_out.n_rows < _MIN_ROWS or held_out.targets.min() == held_out.targets.max():
        return None
    rng, column_of = np.random.default_rng(seed), np.asarray(feature_columns)
    n_columns = int(column_of.max()) + 1
    affordable = n_predictions / (n_columns + 1)
    size = int(np.clip(affordable, *_ROWS_PER_COLUMN))
    has_log_link = bool(objective and objective.power)
    # Under a log link, the nonzero targets are sampled like a rare class.
    strata = held_out.targets if held_out.n_classes else (held_out.targets > 0) & has_log_link
    rows, fractions = _stratified_sample(held_out, strata, size, rng)
    # A row never keeps its own value, which would understate the drop in a small fold.
    donors = (rows + rng.integers(1, held_out.n_rows, len(rows))) % held_out.n_rows
    original, shuffled = held_out.features.values[rows], held_out.features.values[donors]
    targets, relative_losses = held_out.targets[rows, None], _relative_loss(held_out, objective)
    actual = targets == np.arange(held_out.n_classes) if held_out.n_classes else targets

    def losses(values: Array, subset: Integers | slice) -> Floats:
        by_output = relative_losses(actual[subset], predictor.predict(values, n_threads))
        return np.asarray(by_output.sum(axis=1))

    # A row that receives an equal value has the same prediction, so it is skipped.
    differs = (original != shuffled) & ~(np.isnan(original) & np.isnan(shuffled))
    starts = np.searchsorted(column_of, np.arange(n_columns))
    changed_rows, changed_columns = np.nonzero(np.logical_or.reduceat(differs, starts, axis=1))
    base_errors, increases = losses(original, slice(None)), np.zeros((len(rows), n_columns))
    for block in spans(len(changed_rows), 1 + BLOCK_CELLS // len(column_of)):
        subset, columns = changed_rows[block], changed_columns[block]
        mixed = np.where(column_of == columns[:, None], shuffled[subset], original[subset])
        increases[subset, columns] = losses(mixed, subset) - base_errors[subset]

    drops = (fractions[:, None] * increases).sum(axis=0)
    variances = np.square(fractions[:, None] * (increases - drops)).sum(axis=0)
    if not np.isfinite(variances).all():
        return None
    return PermutationImportances(drops, np.sqrt(variances), len(rows))


def average_importances(
    folds: Iterable[PermutationImportances | None],
) -> PermutationImportances | None:
    """The mean over folds, weighted by rows. The folds must hold out different rows."""
    measured = [fold for fold in folds if fold is not None]
    if not measured:
        return None
    counts = np.array([[fold.n_rows] for fold in measured])
    fractions = counts / counts.sum()
    drops = (fractions * [fold.drops for fold in measured]).sum(axis=0)
    variances = np.square(fractions * [fold.standard_errors for fold in measured]).sum(axis=0)
    return PermutationImportances(drops, np.sqrt(variances), int(counts.sum()))


def split_importances(
    members: Sequence[TreeMember], n_columns: int, total_gains: Floats | None = None
) -> tuple[Floats, Floats] | None:
    """Each input column's total gain and mean gain per split, both normalised to sum to 1.

    Members measure gain in different units, so each is normalised first and they count equally. A
    member that reads components or other members' scores is skipped. The result is None if no
    member is left. If `total_gains` are given, they stand in for every member's own.
    """
    by_member = []
    for predictor, features, _ in members:
        # Half of a split goes to each of two columns, which differ only for a generated feature.
        pairs = [feature.operand_owners or (feature.owner,) * 2 for feature in features]
        if not any(None in pair for pair in pairs):
            splits = predictor.trees.nodes[~predictor.trees.is_leaf]
            split_columns = np.array(pairs)[splits["feature"]].ravel()
            gains = np.bincount(split_columns, splits["gain"].repeat(2) / 2, n_columns)
            totals = gains if total_gains is None else total_gains
            counts = np.bincount(split_columns, minlength=n_columns) / 2
            by_member.append([normalised(totals), normalised(totals / counts.clip(1))])
    if not by_member:
        return None
    total_gain, mean_gain = np.sum(by_member, axis=0)
    return normalised(total_gain), normalised(mean_gain)


def _stratified_sample(
    data: TrainingSet, strata: Array, size: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """About `size` rows, and the fraction of the total weight that each represents.

    The strata get equal numbers of rows where possible, because a uniform sample would hold almost
    none of a rare class.
    """
    rows_by_stratum = sorted(
        (np.flatnonzero(strata == label) for label in np.unique(strata)), key=len
    )
    rows, weights = [], []
    for index, stratum in enumerate(rows_by_stratum):
        count = min(len(stratum), max(1, size // (len(rows_by_stratum) - index)))
        size -= count
        rows.append(rng.choice(stratum, count, replace=False))
        weights.append(data.weights[rows[-1]] * len(stratum) / count)
    fractions = np.concatenate(weights)
    return np.concatenate(rows), fractions / fractions.sum()


def _relative_loss(
    data: TrainingSet, objective: ObjectiveChoice | None
) -> Callable[[Array, Floats], Floats]:
    """The objective's loss of each output, as a multiple of the best constant's mean loss."""
    if objective is None or objective.name == "squared":
        scale = _baseline_error(data)
        return lambda actual, predicted: np.square((predicted - actual) / scale)
    # Huber's loss is measured as absolute error, which it equals for large errors.
    power, level = objective.power, objective.level or 0.5
    if power:
        constant = float(np.average(data.targets, weights=data.weights))
    else:
        constant = float(weighted_quantiles(data.targets, data.weights, level))

    def loss(actual: Array, predicted: Floats) -> Floats:
        if not power:
            return pinball_losses(actual, predicted, level)
        return unit_deviances(actual, predicted.clip(_MIN_RELATIVE_MEAN * constant), power)

    baseline = np.average(loss(data.targets, np.array([constant])), weights=data.weights)
    return lambda actual, predicted: loss(actual, predicted) / baseline


def _baseline_error(data: TrainingSet) -> float:
    """The root mean squared error of always predicting the mean target or the class priors."""
    if data.n_classes:
        fractions = data.class_totals() / data.weights.sum()
        return float(np.sqrt((fractions * (1 - fractions)).sum())) or 1.0
    return float(fit_standardisation(data.targets[:, None], data.weights)[1][0])
