"""Chooses the number of boosting rounds, and the weights of a blend, by cross-validation.

1. Each preset gets a trial: it is boosted on a few folds in lockstep, with early stopping.
2. The blend weights are fitted to the trials' out-of-fold raw scores.
3. The presets that have a weight are refitted on all rows. A large table skips this step.
4. Their trees are scaled by the weights and joined, so the blend is one plain `TreeEnsemble`.
   For regression, `intercept.py` then corrects its scale and base score.

When Woodlot validates a learner, it tunes in each outer fold, and then calls `refit` on all rows.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np
from scipy.optimize import minimize
from typing_extensions import TypedDict

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.evaluation.splits import Split, holdout, kfold, usable
from woodlot.learners.boosting.intercept import Correction, finished, held_out_correction
from woodlot.learners.boosting.rounds import boost, time_is_up, with_class_balance_of
from woodlot.learners.boosting.second_order import Preset, SecondOrderRun
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.links import IDENTITY
from woodlot.runtime.threads import run_all
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

MAX_ROUNDS = 1500
LARGE_ROWS = 100_000
"""Above this row count a 10% holdout costs little accuracy, so the refit is skipped."""
MAX_HOLDOUT_ROWS = 500_000

_N_FOLDS = 4
_PATIENCE = 25
_ENOUGH_VALIDATION_ROWS = 10_000
"""Only as many of the folds are used as it takes to hold out this many rows."""
_MAX_UNUSED_FRACTION = 0.15
"""Large groups can make the 10% holdout far larger. Beyond this, the refit is done after all."""
_MIN_ROWS_TO_SKIP_REFIT = 15_000
"""From this size, an inner fold's model is accurate enough to stand in for an outer fold's."""
_MIN_ROWS_FOR_TRIALS = 50
_ROUNDS_WITHOUT_TRIALS = 100
_MIN_REFIT_ROUNDS = 200
_BLEND_PENALTY = 2.0
"""The strength of the ridge penalty that pulls the blend towards equal weights."""
_MIN_BLEND_WEIGHT = 0.05
_FEWER_FOLDS = "boosting chose its rounds on fewer folds"

_Fold: TypeAlias = tuple[TrainingSet, TrainingSet]
"""Rebalanced training rows, and real validation rows."""


class TuningChoice(TypedDict):
    """A preset that was tried."""

    name: str
    weight: float
    """Its weight in the blend; 0 if it was left out."""
    held_out_loss: float | None
    """In the objective's metric. A little optimistic, as it chose the rounds. Null if untried."""
    n_estimators: int
    learning_rate: float
    max_depth: int | None


@dataclass(frozen=True, eq=False)
class _Trial:
    """A preset, with the number of rounds that was chosen for it."""

    preset: Preset
    n_rounds: int
    models: Sequence[TreeEnsemble] = ()
    """One for each fold, or after the refit one for all rows. The last goes into the blend."""
    loss: float | None = None
    """The validation loss, as a value of the objective's metric."""

    @property
    def path_length(self) -> float:
        """Rounds times learning rate. Fits with equal products are about equally regularised."""
        return self.n_rounds * self.preset.learning_rate


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of tuning: each preset's rounds, and its weight in the blend."""

    objective: SecondOrderObjective
    trials: dict[str, _Trial]
    weights: Floats
    n_rows: int
    """The number of rows that the blend was fitted on."""
    correction: Correction = field(default_factory=Correction)
    init_model: TreeEnsemble | None = None
    """On a large table, the blend itself. `refit` then continues it and does not start again."""
    was_cut_short: bool = False
    """True if the time limit ended the trials, so that a refit has no time for extra rounds."""

    @classmethod
    def of(
        cls,
        objective: SecondOrderObjective,
        names: Iterable[str],
        trials: list[_Trial],
        weights: Floats,
        n_rows: int,
    ) -> Self:
        without_models = [replace(trial, models=()) for trial in trials]
        return cls(objective, dict(zip(names, without_models, strict=False)), weights, n_rows)

    @property
    def choices(self) -> list[TuningChoice]:
        return [
            TuningChoice(
                name=name,
                weight=weight,
                held_out_loss=trial.loss,
                n_estimators=trial.n_rounds,
                learning_rate=float(trial.preset.learning_rate),
                max_depth=int(trial.preset.max_depth or 0) or None,
            )
            for (name, trial), weight in zip(
                self.trials.items(), self.weights.tolist(), strict=True
            )
        ]


def tune(
    presets_for: Callable[[TrainingSet, SecondOrderObjective], dict[str, Preset]],
    objective: SecondOrderObjective,
    data: TrainingSet,
    rebalance: Callable[[TrainingSet], TrainingSet],
    context: FitContext,
) -> tuple[TreeEnsemble, Tuning]:
    """Run the four steps. `rebalance` is applied to training rows only, before `presets_for`."""
    n_rows = int(np.count_nonzero(data.weights))
    splits = _choose_splits(data, n_rows, objective.information, context.seed)
    is_large = n_rows * objective.information > LARGE_ROWS
    # Resampling may take half of the time. The last fold goes first, because its model may be the
    # one that is kept, and in time order it has the latest rows.
    in_time = context.step(0, 2).until_deadline(splits[::-1], _FEWER_FOLDS)
    folds = [(rebalance(data.take(train)), data.take(held)) for train, held in in_time][::-1]
    will_refit = len(folds) == len(splits) and _needs_refit(data, is_large, splits, context)
    final_data = rebalance(data) if will_refit else folds[-1][0]
    presets = presets_for(final_data, objective)
    if folds:
        # Time is divided by row count: a fold trains on 3/4 of the rows, and the refit on all.
        trial_steps, n_steps = 3 * len(folds), 3 * len(folds) + 4 * will_refit
        trial_context = context.step(0, n_steps, length=trial_steps)
        trials = _run_trials(list(presets.values()), objective, folds, trial_context, context)
        weights, correction = _fit_blend(trials, objective, folds)
        trials_finished = not trial_context.out_of_time
        if will_refit:
            context = context.step(trial_steps, n_steps, length=4)
    else:
        trials = [_Trial(preset, _ROUNDS_WITHOUT_TRIALS) for preset in presets.values()]
        weights, correction = np.full(len(trials), 1 / len(trials)), Correction()
        trials_finished = False
    if will_refit:
        factor = _rounds_factor(_N_FOLDS / (_N_FOLDS - 1)) if trials_finished else None
        trials = _refit_trials(trials, weights, objective, final_data, context, factor)
    model = _blend(trials, weights)
    can_continue = context.is_provisional and is_large and not will_refit
    return finished(model, objective, correction, data, context.n_threads), replace(
        Tuning.of(objective, presets, trials, weights, final_data.n_rows),
        correction=correction,
        init_model=model if can_continue else None,
        was_cut_short=bool(folds) and not trials_finished,
    )


def refit(
    tunings: Sequence[Tuning], data: TrainingSet, context: FitContext
) -> tuple[TreeEnsemble, Tuning]:
    """Fit rebalanced rows with the mean rounds and weights that were tuned on the outer folds.

    Tuning again could stop much sooner or later, and so spread the scores differently. A threshold
    that was chosen on the out-of-fold scores would then no longer hold.
    """
    last, objective = tunings[-1], tunings[-1].objective
    names = [name for name in last.trials if all(name in tuning.trials for tuning in tunings)]
    weights_by_fold = np.array([tuning.weights[: len(names)] for tuning in tunings])
    trials = [
        _mean_trial([tuning.trials[name] for tuning in tunings], weights_by_fold[:, index])
        for index, name in enumerate(names)
    ]
    weights = _drop_small_weights(weights_by_fold.mean(axis=0))
    factor = _rounds_factor(data.n_rows / float(np.mean([tuning.n_rows for tuning in tunings])))
    if last.init_model is None:
        has_time = not any(tuning.was_cut_short for tuning in tunings)
        trials = _refit_trials(
            trials, weights, objective, data, context, factor if has_time else None
        )
        model = _blend(trials, weights)
    else:
        # The preset with the most weight adds the rounds that the extra rows allow. It gets a new
        # seed, or it would repeat the row and feature samples of its first rounds.
        best = int(weights.argmax())
        trial, context = trials[best], replace(context, seed=context.seed + len(trials))
        n_extra = max(1, math.ceil((factor - 1) * trial.n_rounds))
        run = SecondOrderRun(trial.preset, objective, data, None, n_extra, context, last.init_model)
        n_extra, _ = boost([run], context)
        trials[best], model = replace(trial, n_rounds=trial.n_rounds + n_extra), run.model(n_extra)
    corrections = [astuple(tuning.correction) for tuning in tunings]
    correction = Correction(*np.mean(corrections, axis=0).tolist())
    tuning = replace(
        Tuning.of(objective, names, trials, weights, data.n_rows), correction=correction
    )
    return finished(model, objective, correction, data, context.n_threads), tuning


def _choose_splits(data: TrainingSet, n_rows: int, information: float, seed: int) -> list[Split]:
    if n_rows < _MIN_ROWS_FOR_TRIALS:
        return []
    if n_rows * information > LARGE_ROWS:
        return usable([holdout(data, min(0.1, MAX_HOLDOUT_ROWS / n_rows), seed)], data)
    n_needed = math.ceil(_N_FOLDS * _ENOUGH_VALIDATION_ROWS / (n_rows * information))
    # In time order, the last folds have the latest rows.
    return usable(kfold(data, _N_FOLDS, seed), data)[-n_needed:]


def _needs_refit(
    data: TrainingSet, is_large: bool, splits: list[Split], context: FitContext
) -> bool:
    """Whether to refit on all rows after the trials. Otherwise the last fold's models are kept."""
    if not splits or data.in_time_order:
        return True
    n_rows = np.count_nonzero(data.weights)
    if context.is_provisional and n_rows >= _MIN_ROWS_TO_SKIP_REFIT:
        return False
    return not is_large or bool(len(splits[0][1]) > _MAX_UNUSED_FRACTION * n_rows)


def _run_trials(
    presets: list[Preset],
    objective: SecondOrderObjective,
    folds: list[_Fold],
    context: FitContext,
    whole_fit: FitContext,
) -> list[_Trial]:
    """Cross-validate the presets in order, until the deadline.

    Each may use all the remaining time, since one finished preset beats several unfinished ones.
    """
    trials: list[_Trial] = []
    for index, preset in enumerate(presets):
        if trials and time_is_up(context):
            break
        step = context.step(index, len(presets))
        step = step.with_deadlines(context.deadline, context.deadline)
        if not trials:  # Without the first trial there is no model, so it may overrun.
            step = replace(step, started=whole_fit.started)
            step = step.with_deadlines(context.deadline, whole_fit.hard_deadline)
        runs = _start_runs(preset, objective, folds, step, seed=step.seed + 10 * index)
        has_all_folds = len(runs) == len(folds)  # Blending needs every trial's scores on each fold.
        if trials and not has_all_folds:
            break
        n_rounds, losses = boost(runs, step, _PATIENCE)
        loss = objective.metric_value(losses[n_rounds - 1])
        models = [run.model(n_rounds) for run in runs]
        del runs  # This frees their binned rows before the next preset bins its own.
        trials.append(_Trial(preset, n_rounds, models, loss if math.isfinite(loss) else None))
        if not has_all_folds:
            break
    return trials


def _start_runs(
    preset: Preset,
    objective: SecondOrderObjective,
    folds: list[_Fold],
    context: FitContext,
    seed: int,
) -> list[SecondOrderRun]:
    """A run for each fold, or only for the last ones if binning takes half of the time."""
    n_threads, runs = max(1, context.n_threads // len(folds)), []
    for index in context.step(0, 2).until_deadline(reversed(range(len(folds))), _FEWER_FOLDS):
        fold_context = replace(context, seed=seed + index, n_threads=n_threads)
        runs.append(SecondOrderRun(preset, objective, *folds[index], MAX_ROUNDS, fold_context))
    return runs[::-1]


def _fit_blend(
    trials: list[_Trial], objective: SecondOrderObjective, folds: list[_Fold]
) -> tuple[Floats, Correction]:
    """The blend's weights, and the correction of its scores, from the out-of-fold scores."""
    needs_neither = len(trials) == 1 and (objective.estimates_mean or folds[0][0].n_classes)
    if needs_neither or not all(trial.loss for trial in trials):
        return np.full(len(trials), 1 / len(trials)), Correction()
    folds = folds[-len(trials[0].models) :]  # The time limit may have left out the first ones.
    parts = [with_class_balance_of(training, validation) for training, validation in folds]
    targets = np.concatenate([part.targets for part in parts])
    row_weights = np.concatenate([part.weights for part in parts])
    scores = np.array([_out_of_fold_scores(trial, parts) for trial in trials])
    dispersion = objective.dispersion(min(trial.loss or 0 for trial in trials))
    weights = _blend_weights(objective, dispersion, scores, targets, row_weights)
    blended = np.einsum("m,mor->or", weights, scores)
    return weights, held_out_correction(objective, blended, targets, row_weights)


def _blend_weights(
    objective: SecondOrderObjective,
    dispersion: float,
    scores: Floats,
    targets: Array,
    row_weights: Floats,
) -> Floats:
    """The non-negative weights, summing to 1, that minimise the penalised out-of-fold loss."""
    equal = np.full(len(scores), 1 / len(scores))
    if objective.link is IDENTITY:
        # The optimiser probes weights that do not sum to 1, which would magnify a common offset.
        scores, targets = scores - targets.mean(), targets - targets.mean()

    def cost(weights: Floats) -> float:
        loss = objective.mean_loss(np.einsum("m,mor->or", weights, scores), targets, row_weights)
        penalty = _BLEND_PENALTY * float(np.square(weights - equal).sum()) / len(targets)
        return loss / dispersion + penalty

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    bounds = [(0, 1)] * len(scores)
    result = minimize(cost, equal, method="SLSQP", bounds=bounds, constraints=sums_to_one, tol=1e-9)
    return _drop_small_weights(result.x)


def _out_of_fold_scores(trial: _Trial, parts: list[TrainingSet]) -> Floats:
    pairs = zip(trial.models, parts, strict=True)
    return np.concatenate([model.raw_scores(part.features.values) for model, part in pairs]).T


def _drop_small_weights(weights: Floats) -> Floats:
    kept = np.where(weights >= _MIN_BLEND_WEIGHT, weights.round(3), 0.0)
    return kept / kept.sum() if kept.any() else np.full(len(kept), 1 / len(kept))


def _mean_trial(trials: list[_Trial], weights: Floats) -> _Trial:
    """Average one preset's trials over the outer folds, weighted by its weight in each blend."""
    preset = max((trial.preset for trial in trials), key=lambda preset: preset.learning_rate)
    path_length = np.average([trial.path_length for trial in trials], weights=weights + 1e-9)
    losses = [trial.loss for trial in trials if trial.loss is not None]
    n_rounds = max(1, round(path_length / preset.learning_rate))
    if not preset.has_fixed_rate:
        preset = replace(preset, learning_rate=path_length / n_rounds)
    return _Trial(preset, n_rounds, loss=float(np.mean(losses)) if losses else None)


def _rounds_factor(rows_ratio: float) -> float:
    """How many times more rounds it takes to overfit when there are this many times more rows."""
    return math.sqrt(rows_ratio)


def _refit_trials(
    trials: list[_Trial],
    weights: Floats,
    objective: SecondOrderObjective,
    data: TrainingSet,
    context: FitContext,
    rounds_factor: float | None,
) -> list[_Trial]:
    """Fit each preset that has a weight to `data`. With no `rounds_factor`, its rounds stay.

    If the time limit leaves a refit shorter than its trial, the trial's model is kept.
    """
    in_blend = np.flatnonzero(weights).tolist()
    n_threads = max(1, context.n_threads // len(in_blend))

    def fit(position: int) -> _Trial:
        trial = trials[in_blend[position]]
        if trial.models and time_is_up(context):
            return trial
        planned = trial if rounds_factor is None else _with_more_rounds(trial, rounds_factor)
        run_context = replace(context, seed=context.seed + position, n_threads=n_threads)
        if position:  # Only one of the parallel fits reports progress, or it would jump back.
            run_context = replace(run_context, on_progress=None)
        run = SecondOrderRun(planned.preset, objective, data, None, planned.n_rounds, run_context)
        n_rounds, _ = boost([run], run_context)
        fitted = replace(planned, n_rounds=n_rounds, models=[run.model(n_rounds)])
        return trial if trial.models and fitted.path_length < trial.path_length else fitted

    results = run_all(fit, range(len(in_blend)), context.n_threads)
    refitted = dict(zip(in_blend, results, strict=True))
    return [refitted.get(index, trial) for index, trial in enumerate(trials)]


def _with_more_rounds(trial: _Trial, factor: float) -> _Trial:
    """A short fit also gets more and smaller steps, which average out its random sampling."""
    n_rounds, preset = math.ceil(factor * trial.n_rounds), trial.preset
    if n_rounds < _MIN_REFIT_ROUNDS and not preset.has_fixed_rate:
        preset = replace(preset, learning_rate=preset.learning_rate * n_rounds / _MIN_REFIT_ROUNDS)
        n_rounds = _MIN_REFIT_ROUNDS
    return replace(trial, preset=preset, n_rounds=n_rounds)


def _blend(trials: list[_Trial], weights: Floats) -> TreeEnsemble:
    """Join the models' trees, with their leaf values scaled by the weights.

    The models' rounds are interleaved, so that any prefix is the whole blend at an earlier stage.
    """
    in_blend = np.flatnonzero(weights)
    models, weights = [trials[index].models[-1] for index in in_blend], weights[in_blend]
    trees_per_round = len(models[0].base)
    parts = [
        model.trees.with_values(model.trees.values * weight)
        for model, weight in zip(models, weights, strict=True)
    ]
    stages = [np.arange(len(trees)) // trees_per_round / len(trees) for trees in parts]
    trees = Trees.concatenate(parts).take(np.argsort(np.concatenate(stages), kind="stable"))
    base = np.average([model.base for model in models], axis=0, weights=weights)
    return replace(models[0], trees=trees, base=base)
