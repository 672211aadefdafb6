"""Tunes the members of a blend, and chooses their weights, by cross-validation.

1. Each member gets a trial on a few folds. Boosting runs on them in lockstep, with early stopping.
2. The blend weights are fitted to the trials' out-of-fold raw scores.
3. The members that have a weight are refitted on all rows. A large table skips this step.
4. Their models are scaled by the weights and joined. For regression, `intercept.py` then corrects
   the scale and the base score.

A job gets a model for each of its own folds, and then calls `refit` on all rows. Where it can, it
uses `tune_on_folds`, in which those folds are also the trials'. Otherwise it calls `tune` in each.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from typing_extensions import TypedDict

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.blend_weights import fit_weights
from woodlot.learners.boosting.inner_folds import (
    N_FOLDS,
    choose_splits,
    is_large_table,
    needs_refit,
    with_unseen_as_missing,
)
from woodlot.learners.boosting.intercept import Correction, finished
from woodlot.learners.boosting.members import (
    FEWER_FOLDS,
    MAX_ROUNDS,
    PATIENCE,
    ROUNDS_WITHOUT_TRIALS,
    BoostedMember,
    Fold,
    Member,
    Trial,
)
from woodlot.learners.boosting.rounds import boost
from woodlot.learners.boosting.second_order import Preset, SecondOrderRun
from woodlot.learners.boosting.trials import (
    blend_of,
    mean_trials,
    refit_trials,
    run_trials,
    without_models,
)
from woodlot.objectives import SecondOrderObjective
from woodlot.predictor import RawScorePredictor
from woodlot.trees.ensemble import TreeEnsemble


class TuningChoice(TypedDict):
    """A member that was tried."""

    name: str
    weight: float
    """Its weight in the blend; 0 if it was left out."""
    held_out_loss: float | None
    """In the objective's metric. A little optimistic, as it chose the rounds. Null if untried."""
    n_estimators: int
    learning_rate: float
    max_depth: int | None


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of tuning: each member's settings, and its weight in the blend."""

    objective: SecondOrderObjective
    trials: dict[str, Trial]
    """Without their models."""
    weights: Floats
    n_rows: int
    n_features: int
    """With `n_rows`, the shape of the rows that the blend was fitted on."""
    correction: Correction
    init_model: Blend | None = None
    """On a large table, the blend itself. `refit` then continues it and does not start again."""
    was_cut_short: bool = False
    """True if the time limit ended the trials, so that a refit has no time for extra rounds."""

    @property
    def choices(self) -> list[TuningChoice]:
        return [
            TuningChoice(
                name=name,
                weight=weight,
                held_out_loss=trial.loss,
                n_estimators=trial.member.size.n_estimators,
                learning_rate=trial.member.size.learning_rate,
                max_depth=trial.member.size.max_depth,
            )
            for (name, trial), weight in zip(
                self.trials.items(), self.weights.tolist(), strict=True
            )
        ]


def tune(
    members_for: Callable[[TrainingSet, SecondOrderObjective], dict[str, Member]],
    objective: SecondOrderObjective,
    data: TrainingSet,
    rebalance: Callable[[TrainingSet], TrainingSet],
    context: FitContext,
    held_out: TrainingSet | None = None,
) -> tuple[TreeEnsemble | Blend, Tuning]:
    """Run the four steps. `rebalance` is applied to training rows only, before `members_for`.

    Rows that the user has `held_out` are the only fold, whose models need no refit.
    """
    splits = [] if held_out else choose_splits(data, objective.information, context.seed)
    is_large = is_large_table(data, objective.information)
    # Resampling may take half of the time. The last fold goes first, because its model may be the
    # one that is kept, and in time order it has the latest rows.
    in_time = context.step(0, 2).until_deadline(splits[::-1], FEWER_FOLDS)
    folds = [Fold.of(rebalance(data.take(train)), data.take(held)) for train, held in in_time][::-1]
    if held_out:
        folds = [Fold.of(rebalance(data), with_unseen_as_missing(held_out))]
    will_refit = len(folds) == len(splits) and needs_refit(data, is_large, splits, context)
    final_data = rebalance(data) if will_refit else folds[-1].training
    members = members_for(final_data, objective)
    if folds:
        # Time is divided by row count: a fold trains on 3/4 of the rows, and the refit on all.
        trial_steps, n_steps = 3 * len(folds), 3 * len(folds) + 4 * will_refit
        trial_context = context.step(0, n_steps, length=trial_steps)
        trials = run_trials(members, objective, folds, trial_context, context)
        weights, correction = fit_weights(list(trials.values()), objective, folds, context)[-1]
        trials_finished = not trial_context.out_of_time
        if will_refit:
            context = context.step(trial_steps, n_steps, length=4)
    else:
        trials = {name: Trial(member) for name, member in members.items() if not member.is_optional}
        weights, correction = np.full(len(trials), 1 / len(trials)), Correction()
        trials_finished = False
    if will_refit:
        factor = _rounds_factor(N_FOLDS / (N_FOLDS - 1)) if trials_finished else None
        trials = refit_trials(trials, weights, objective, final_data, context, factor)
    blend = blend_of(trials, weights)
    can_continue = context.is_provisional and is_large and not will_refit and blend.boosted
    tuning = Tuning(
        objective,
        without_models(trials),
        weights,
        final_data.n_rows,
        final_data.features.n_features,
        correction=correction,
        init_model=blend if can_continue else None,
        was_cut_short=bool(folds) and not trials_finished,
    )
    return _served(blend, tuning, data, context), tuning


def tune_on_folds(
    members_for: Callable[[TrainingSet, SecondOrderObjective], dict[str, Member]],
    objective: SecondOrderObjective,
    folds: list[Fold],
    context: FitContext,
) -> list[tuple[TreeEnsemble | Blend, Tuning]]:
    """A model for each of a job's folds, from one trial of each member and with no refit.

    A fold's rounds, weights and correction are chosen on the other folds' validation rows. This
    takes a fifth of the fits of `tune` in each fold.
    """
    members = members_for(folds[-1].training, objective)
    trials = run_trials(members, objective, folds, context, context, are_reported=True)
    was_cut_short = context.out_of_time
    fitted = fit_weights(list(trials.values()), objective, folds, context, are_reported=True)
    results = []
    for index, ((data, _), (weights, correction)) in enumerate(zip(folds, fitted, strict=True)):
        own = {name: trial.of_fold(index) for name, trial in trials.items()}
        shape = data.n_rows, data.features.n_features
        tuning = Tuning(
            objective, without_models(own), weights, *shape, correction, None, was_cut_short
        )
        results.append((_served(blend_of(own, weights), tuning, data, context), tuning))
    return results


def refit(
    tunings: Sequence[Tuning], data: TrainingSet, context: FitContext
) -> tuple[TreeEnsemble | Blend, Tuning]:
    """Fit rebalanced rows with the mean settings and weights that were tuned on the outer folds.

    Tuning again could stop much sooner or later, and so spread the scores differently. A threshold
    that was chosen on the out-of-fold scores would then no longer hold.
    """
    last, objective = tunings[-1], tunings[-1].objective
    trials, weights = mean_trials([(tuning.trials, tuning.weights) for tuning in tunings])
    factor = _rounds_factor(data.n_rows / float(np.mean([tuning.n_rows for tuning in tunings])))
    if last.init_model is None:
        has_time = not any(tuning.was_cut_short for tuning in tunings)
        trials = refit_trials(
            trials, weights, objective, data, context, factor if has_time else None
        )
        blend = blend_of(trials, weights)
    else:
        # The boosted member with the most weight adds the rounds that the extra rows allow. It gets
        # a new seed, or it would repeat the row and feature samples of its first rounds.
        is_boosted = [isinstance(trial.member, BoostedMember) for trial in trials.values()]
        name, trial = list(trials.items())[np.where(is_boosted, weights, -1).argmax()]
        member, context = trial.member, replace(context, seed=context.seed + len(trials))
        assert isinstance(member, BoostedMember)
        n_extra = max(1, math.ceil((factor - 1) * member.n_rounds))
        run = SecondOrderRun(
            member.preset, objective, data, None, n_extra, context, last.init_model
        )
        n_extra, _ = boost([run], context)
        trials[name] = replace(trial, member=replace(member, n_rounds=member.n_rounds + n_extra))
        blend = last.init_model.continued(run.model(n_extra))
    corrections = [astuple(tuning.correction) for tuning in tunings]
    correction = Correction(*np.mean(corrections, axis=0).tolist())
    shape = data.n_rows, data.features.n_features
    tuning = Tuning(objective, without_models(trials), weights, *shape, correction)
    return _served(blend, tuning, data, context), tuning


def rounds_to_add(
    init_model: RawScorePredictor,
    preset: Preset,
    objective: SecondOrderObjective,
    data: TrainingSet,
    rebalance: Callable[[TrainingSet], TrainingSet],
    context: FitContext,
) -> int:
    """Choose by cross-validation how many rounds an earlier model gains from."""
    splits = choose_splits(data, objective.information, context.seed)
    folds = [(rebalance(data.take(train)), data.take(held)) for train, held in splits]
    one_fold = replace(context, n_threads=max(1, context.n_threads // max(1, len(folds))))
    runs = [
        SecondOrderRun(preset, objective, training, validation, MAX_ROUNDS, one_fold, init_model)
        for training, validation in folds
    ]
    return boost(runs, context, PATIENCE)[0] if runs else ROUNDS_WITHOUT_TRIALS


def _rounds_factor(rows_ratio: float) -> float:
    """How many times more rounds it takes to overfit when there are this many times more rows."""
    return math.sqrt(rows_ratio)


def _served(
    blend: Blend, tuning: Tuning, data: TrainingSet, context: FitContext
) -> TreeEnsemble | Blend:
    def finish(model: Blend) -> Blend:
        return finished(model, tuning.objective, data, context.n_threads)

    blend = blend.rescaled(tuning.correction.factor, tuning.correction.shift)
    if not blend.tolerates_fixed_point(data):
        return finish(blend).simplified(data)
    # The leaves are rounded before the predictions' total is matched, and the base score after.
    return finish(blend.in_fixed_point()).in_fixed_point().simplified(data)
