"""Chooses the regression objective that "auto" stands for, and says why.

An exposure or many zeros settle it. Otherwise a skewed target gets a short trial of a log link
against squared error.
"""

from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Floats, positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.evaluation.splits import kfold, usable
from woodlot.learners.boosting.rounds import boost
from woodlot.learners.boosting.second_order import RANDOMISED, SecondOrderRun
from woodlot.objectives import REGRESSION_OBJECTIVES
from woodlot.objectives.base import sample_targets
from woodlot.objectives.choice import SQUARED, ObjectiveChoice, unit_deviances

_MANY_ZEROS = 0.3
_SMALL_COUNT, _MIN_SMALL_FRACTION = 10, 0.05
_MIN_SKEWNESS = 1.0
_MIN_VARIATION = 0.5
"""The standard deviation over the mean. Over a narrower range the log is nearly a straight line."""
_MIN_TRIAL_ROWS, _MAX_TRIAL_ROWS = 200, 12_000
_N_FOLDS, _ENOUGH_HELD_OUT_ROWS = 4, 3000
_TRIAL_PRESET = replace(
    RANDOMISED, learning_rate=0.2, max_candidates=6, max_bins=64, colsample_bytree=0.7, reg_lambda=6
)
_MAX_ROUNDS, _PATIENCE = 150, 10
_MIN_GAIN = 0.01
"""The log link must lower the deviance by this much, as its explanations are harder to read."""
_RMSE_TOLERANCE = 0.005
"""A smaller rise is a tie. A standard error is no guide: a few large targets can make it huge."""
_TIME_STEPS = 8
"""The trial gets one of this many parts of a time limit."""


def select_objective(data: TrainingSet, context: FitContext) -> tuple[ObjectiveChoice, str]:
    """`data` holds totals, with their exposures if there are any."""
    targets, weights = sample_targets(data)
    targets = targets[weights > 0]
    zeros = np.count_nonzero(targets == 0) / len(targets)
    are_counts = _are_counts(targets)
    log_link = ObjectiveChoice(name="poisson" if are_counts else "tweedie")
    kind = "counts" if are_counts else "amounts"
    if data.exposures is not None:
        return log_link, f"The target holds {kind} with an exposure."
    if data.targets.min() < 0:
        return SQUARED, "The target has negative values."
    if _MANY_ZEROS <= zeros < 1:
        return log_link, f"The target holds {kind}, and {zeros:.0%} of them are zero."
    if len(targets) < _MIN_TRIAL_ROWS:
        return SQUARED, "There are too few rows to compare objectives."
    if not _is_wide_and_skewed(targets):
        return SQUARED, "The target's skew or spread is too small for a log link."
    if not are_counts and data.targets.min() > 0:
        log_link = ObjectiveChoice(name="gamma")
    rows = positions_of(data.weights > 0)
    if len(rows) > _MAX_TRIAL_ROWS:
        drawn = np.random.default_rng(context.seed).choice(
            len(rows), _MAX_TRIAL_ROWS, replace=False
        )
        rows = rows[np.sort(drawn)]
    sample = data.with_rows(rows, data.features.with_values(data.features.values[rows]))
    sample = replace(sample, weights=np.array(sample.weights))  # Streamed rows broadcast theirs.
    return _compare(log_link, sample, context.step(0, _TIME_STEPS))


def _are_counts(targets: Floats) -> bool:
    """Whole numbers that start low. Amounts in whole units leave a gap above zero."""
    n_small = np.count_nonzero((targets > 0) & (targets <= _SMALL_COUNT))
    starts_low = n_small >= _MIN_SMALL_FRACTION * np.count_nonzero(targets)
    return bool(starts_low and (targets % 1 == 0).all())


def _is_wide_and_skewed(targets: Floats) -> bool:
    deviations = targets / (targets.mean() or 1.0) - 1
    variation = deviations.std()
    is_skewed = np.mean(deviations**3) >= _MIN_SKEWNESS * variation**3
    return bool(variation >= _MIN_VARIATION and is_skewed)


def _compare(
    log_link: ObjectiveChoice, data: TrainingSet, context: FitContext
) -> tuple[ObjectiveChoice, str]:
    """The log link wins if it has the lower deviance, and about as low a squared error."""
    n_folds = -(-_N_FOLDS * _ENOUGH_HELD_OUT_ROWS // data.n_rows)
    splits = usable(kfold(data, _N_FOLDS, context.seed), data)[-n_folds:]
    folds = [(data.take(train), data.take(held)) for train, held in splits]
    if not folds or not data.targets.any():
        return SQUARED, "There are too few rows to compare objectives."
    context = replace(context, on_progress=None)
    squared, logged = (_out_of_fold(each, data, folds, context) for each in (SQUARED, log_link))
    if context.out_of_time:
        context.warn_time_limit("objectives were not compared")
        return SQUARED, "There was no time to compare objectives."
    actual = np.concatenate([held.targets for _, held in folds])
    weights = np.concatenate([held.weights for _, held in folds])
    # A deviance needs positive predictions.
    squared = squared.clip(data.targets[data.targets > 0].min() / 2)

    def change(power: float) -> float:
        new, old = (weights * unit_deviances(actual, each, power) for each in (logged, squared))
        return float(new.sum() / old.sum() - 1) if old.any() else 0.0

    deviance, rmse = change(log_link.power or 0), (1 + change(0)) ** 0.5 - 1
    reason = (
        f"In a short trial on held-out rows, {log_link.name} changed the RMSE by {rmse:+.1%} and "
        f"the deviance by {deviance:+.1%} against squared error."
    )
    if rmse <= _RMSE_TOLERANCE and deviance <= -_MIN_GAIN:
        return log_link, reason
    return SQUARED, f"{reason} Squared error can predict zero, and {log_link.name} cannot."


def _out_of_fold(
    choice: ObjectiveChoice,
    data: TrainingSet,
    folds: list[tuple[TrainingSet, TrainingSet]],
    context: FitContext,
) -> Floats:
    objective = REGRESSION_OBJECTIVES[choice.name](data, **choice.params)
    preset = _TRIAL_PRESET.scaled_for(data, objective)
    per_fold = replace(context, n_threads=max(1, context.n_threads // len(folds)))
    runs = [SecondOrderRun(preset, objective, *fold, _MAX_ROUNDS, per_fold) for fold in folds]
    n_rounds, _ = boost(runs, context, _PATIENCE)
    predictions = [
        run.model(n_rounds).predict(held.features.values)[:, 0]
        for run, (_, held) in zip(runs, folds, strict=True)
    ]
    return np.concatenate(predictions)
