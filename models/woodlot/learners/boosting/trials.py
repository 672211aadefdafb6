"""The trials of a blend's members: runs them in order, averages their settings, and refits them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.blend_weights import drop_small_weights
from woodlot.learners.boosting.members import Fold, Member, Trial
from woodlot.learners.boosting.rounds import time_is_up
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.threads import run_all

_MIN_INTERACTION_GAIN = 0.02
"""Optional members are tried only if some trial beats the additive model by this fraction."""


def run_trials(
    members: dict[str, Member],
    objective: SecondOrderObjective,
    folds: list[Fold],
    context: FitContext,
    whole_fit: FitContext,
    are_reported: bool = False,
) -> dict[str, Trial]:
    """Cross-validate the members in order, until the deadline.

    Each may use all the remaining time, since one finished member beats several unfinished ones.
    """
    trials: dict[str, Trial] = {}
    for index, (name, member) in enumerate(members.items()):
        if member.is_optional and not _has_interactions(list(trials.values())):
            continue
        if trials and time_is_up(context):
            break
        step = replace(context.step(index, len(members)), seed=context.seed + 10 * index)
        step = step.with_deadlines(context.deadline, context.deadline)
        if not trials:  # Without the first trial there is no model, so it may overrun.
            step = replace(step, started=whole_fit.started)
            step = step.with_deadlines(context.deadline, whole_fit.hard_deadline)
        trial = member.cross_validate(objective, folds, list(trials.values()), step, are_reported)
        # Blending needs every trial's scores on the same folds.
        has_all_folds = len(trial.models) == len(folds)
        if has_all_folds or not trials:
            trials[name] = trial
        if not has_all_folds:
            break
    return trials


def _has_interactions(trials: list[Trial]) -> bool:
    """Whether trees beat a sum of one curve for each feature. If not, richer models rarely help."""
    additive_loss = next((trial.additive_loss for trial in trials if trial.additive_loss), math.inf)
    best_loss = min(trial.loss or math.inf for trial in trials)
    return best_loss < (1 - _MIN_INTERACTION_GAIN) * additive_loss


def mean_trials(
    by_fold: Sequence[tuple[dict[str, Trial], Floats]],
) -> tuple[dict[str, Trial], Floats]:
    """Each member's mean settings and weight over the outer folds. Where not tried, it weighs 0."""
    by_name: dict[str, list[tuple[Trial, float]]] = {}
    for trials, weights in by_fold:
        for (name, trial), weight in zip(trials.items(), weights, strict=True):
            by_name.setdefault(name, []).append((trial, weight))
    trials, totals = {}, []
    for name, pairs in by_name.items():
        members, weights = [trial.member for trial, _ in pairs], np.array([w for _, w in pairs])
        losses = [trial.loss for trial, _ in pairs if trial.loss is not None]
        member = members[0].averaged(members, weights + 1e-9)
        trials[name] = Trial(member, loss=float(np.mean(losses)) if losses else None)
        totals.append(weights.sum())
    return trials, drop_small_weights(np.array(totals) / len(by_fold))


def refit_trials(
    trials: dict[str, Trial],
    weights: Floats,
    objective: SecondOrderObjective,
    data: TrainingSet,
    context: FitContext,
    rounds_factor: float | None,
) -> dict[str, Trial]:
    """Fit each member that has a weight to `data`. With no `rounds_factor`, its rounds stay.

    If the time limit leaves a refit shorter than its trial, the trial's model is kept.
    """
    in_blend = [name for name, weight in zip(trials, weights, strict=True) if weight]
    n_threads = max(1, context.n_threads // len(in_blend))

    def fit(position: int) -> Trial:
        trial = trials[in_blend[position]]
        if trial.models and time_is_up(context):
            return trial
        run_context = replace(context, seed=context.seed + position, n_threads=n_threads)
        if position:  # Only one of the parallel fits reports progress, or it would jump back.
            run_context = replace(run_context, on_progress=None)
        fitted = trial.member.refit(objective, data, rounds_factor, run_context)
        if trial.models and fitted.member.path_length < trial.member.path_length:
            return trial
        return replace(fitted, loss=trial.loss)

    results = run_all(fit, range(len(in_blend)), context.n_threads)
    return trials | dict(zip(in_blend, results, strict=True))


def blend_of(trials: dict[str, Trial], weights: Floats) -> Blend:
    pairs = zip(trials.values(), weights, strict=True)
    models = [trial.models[-1] for trial, weight in pairs if weight]
    return Blend.weighted(models, weights[weights > 0])


def without_models(trials: dict[str, Trial]) -> dict[str, Trial]:
    return {name: replace(trial, models=()) for name, trial in trials.items()}
