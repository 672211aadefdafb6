"""Boosting that settles its own length, and blends several recipes, by held-out rows.

Each recipe is tried on some folds, which give it a number of rounds and a weight. Those with any
weight are then fitted to all rows, and their raw scores add up as one ensemble of trees.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from typing_extensions import TypedDict

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.evaluation.splits import Split, holdout, kfold, usable
from woodlot.learners.boosting.rounds import Patience, time_is_up, weighted_like
from woodlot.learners.boosting.run import BoostingRun, Recipe, boost_in_step
from woodlot.runtime.threads import run_all
from woodlot.trees.boosting.losses import mean_loss
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

MOST_ROUNDS = 1500
LARGE_ROWS = 100_000
"""Above this row count a 10% holdout costs little accuracy, so the refit is skipped."""
MAX_HOLDOUT_ROWS = 500_000

_MOST_SPARED = 0.15  # Whole groups can make that tenth far more.
_FOLDS = 4
_ENOUGH_HELD_OUT = 10_000
_PATIENCE = 25
_MIN_ROWS_FOR_TRIALS = 50
_UNTRIED_ROUNDS = 100
_ENOUGH_FOR_AN_ESTIMATE = 15_000
"""From this many rows, a fold's model is nearly as accurate as one of all the rows."""
_SMOOTH_ROUNDS = 200
_PULL_TO_EQUAL = 2.0
_LEAST_WEIGHT = 0.05
_PREPARING_PARTS = 2
"""Resampling or binning further folds stops after one of so many equal parts of the time."""
_FEWER_FOLDS = "boosting chose its rounds on fewer folds"


class TuningChoice(TypedDict):
    """A recipe that was tried."""

    name: str
    weight: float
    """Its share in the model; 0 if it was left out."""
    held_out_loss: float | None
    """Log loss or RMSE. It chose the rounds, so it flatters a little. Null on a tiny table."""
    n_estimators: int
    learning_rate: float
    max_depth: int | None


@dataclass(frozen=True, eq=False)
class _Trial:
    recipe: Recipe
    n_rounds: int
    models: Sequence[TreeEnsemble] = ()
    """One for each fold, or one of all rows. The last is served."""
    loss: float | None = None

    @property
    def distance(self) -> float:
        return self.n_rounds * self.recipe.learning_rate


@dataclass(frozen=True, eq=False)
class Tuning:
    """The recipes that were tried, each with its rounds and its weight in the blend."""

    trials: dict[str, _Trial]
    weights: Floats
    n_rows: int
    """How many rows the blend was fitted on."""
    init_model: TreeEnsemble | None = None
    """The blend itself, where it had so many rows that `refit` need only continue it."""
    was_cut_short: bool = False
    """Whether the time limit ended the trials, so that a later fit has no time for more rounds."""

    @classmethod
    def of(cls, names: Iterable[str], trials: list[_Trial], weights: Floats, n_rows: int) -> Self:
        without_models = [replace(trial, models=()) for trial in trials]
        return cls(dict(zip(names, without_models, strict=False)), weights, n_rows)

    @property
    def choices(self) -> list[TuningChoice]:
        return [
            TuningChoice(
                name=name,
                weight=weight,
                held_out_loss=trial.loss,
                n_estimators=trial.n_rounds,
                learning_rate=float(trial.recipe.learning_rate),
                max_depth=int(trial.recipe.max_depth or 0) or None,
            )
            for (name, trial), weight in zip(
                self.trials.items(), self.weights.tolist(), strict=True
            )
        ]


def tune(
    recipes_for: Callable[[TrainingSet], dict[str, Recipe]],
    data: TrainingSet,
    treat: Callable[[TrainingSet], TrainingSet],
    context: FitContext,
) -> tuple[TreeEnsemble, Tuning]:
    """`treat` resamples and weights training rows, and `recipes_for` sees them after that."""
    n_rows = int(np.count_nonzero(data.weights))
    splits = _splits(data, n_rows, context.seed)
    # The last fold is the one to keep: in time order, it has the latest rows.
    treating = context.step(0, _PREPARING_PARTS).until_deadline(splits[::-1], _FEWER_FOLDS)
    folds = [(treat(data.take(kept)), data.take(set_aside)) for kept, set_aside in treating][::-1]
    refits = len(folds) == len(splits) and _needs_all_rows(data, n_rows, splits, context)
    whole = treat(data) if refits else folds[-1][0]
    recipes = recipes_for(whole)
    if folds:
        trial_steps, n_steps = 3 * len(folds), 3 * len(folds) + 4 * refits
        trying = context.step(0, n_steps, length=trial_steps)
        trials = _try_in_turn(list(recipes.values()), folds, trying, context)
        weights = _blend_weights(trials, folds)
        extends = not trying.out_of_time
        if refits:
            context = context.step(trial_steps, n_steps, length=4)
    else:
        trials = [_Trial(recipe, _UNTRIED_ROUNDS) for recipe in recipes.values()]
        weights, extends = np.full(len(trials), 1 / len(trials)), False
    if refits:
        growth = _growth(_FOLDS / (_FOLDS - 1))
        trials = _fit_again(trials, weights, whole, context, growth if extends else None)
    model, tuning = _blended(trials, weights), Tuning.of(recipes, trials, weights, whole.n_rows)
    tuning = replace(tuning, was_cut_short=bool(folds) and not extends)
    may_continue = context.is_provisional and n_rows > LARGE_ROWS and not refits
    return model, replace(tuning, init_model=model) if may_continue else tuning


def refit(
    tunings: Sequence[Tuning], data: TrainingSet, context: FitContext
) -> tuple[TreeEnsemble, Tuning]:
    """Fit treated rows with the mean rounds and weights of earlier fits on parts of them.

    Tuning anew could stop much sooner or later, and spread the scores differently. A threshold
    that was chosen on the earlier fits' scores would then not hold.
    """
    names = [name for name in tunings[-1].trials if all(name in each.trials for each in tunings)]
    weights = np.array([each.weights[: len(names)] for each in tunings])
    trials = [
        _mean_trial([each.trials[name] for each in tunings], weights[:, at])
        for at, name in enumerate(names)
    ]
    blend = _without_small(weights.mean(axis=0))
    growth = _growth(data.n_rows / float(np.mean([each.n_rows for each in tunings])))
    if (init_model := tunings[-1].init_model) is None:
        extends = not any(each.was_cut_short for each in tunings)
        trials = _fit_again(trials, blend, data, context, growth if extends else None)
        return _blended(trials, blend), Tuning.of(names, trials, blend, data.n_rows)
    at = int(blend.argmax())
    n_rounds = max(1, math.ceil((growth - 1) * trials[at].n_rounds))
    # Its own seed, or it would sample rows and features as its first rounds did.
    own = replace(context, seed=context.seed + len(trials))
    run = BoostingRun(trials[at].recipe, data, None, n_rounds, own, init_model)
    n_rounds = boost_in_step([run], Patience(n_rounds), own)
    trials[at] = replace(trials[at], n_rounds=trials[at].n_rounds + n_rounds)
    return run.model(n_rounds), Tuning.of(names, trials, blend, data.n_rows)


def _growth(ratio_of_rows: float) -> float:
    """More rows bear more rounds before they overfit."""
    return math.sqrt(ratio_of_rows)


def _mean_trial(trials: list[_Trial], weights: Floats) -> _Trial:
    recipe = max((trial.recipe for trial in trials), key=lambda each: each.learning_rate)
    distance = np.average([trial.distance for trial in trials], weights=weights + 1e-9)
    losses = [trial.loss for trial in trials if trial.loss is not None]
    n_rounds = max(1, round(distance / recipe.learning_rate))
    recipe = (
        replace(recipe, learning_rate=distance / n_rounds) if not recipe.has_fixed_rate else recipe
    )
    return _Trial(recipe, n_rounds, loss=float(np.mean(losses)) if losses else None)


def _needs_all_rows(
    data: TrainingSet, n_rows: int, splits: list[Split], context: FitContext
) -> bool:
    """Whether to fit again after the trials, or to keep the last fold's models."""
    if not splits or data.in_time_order:
        return True
    if context.is_provisional and n_rows >= _ENOUGH_FOR_AN_ESTIMATE:
        return False
    return n_rows <= LARGE_ROWS or len(splits[0][1]) > _MOST_SPARED * n_rows


def _splits(data: TrainingSet, n_rows: int, seed: int) -> list[Split]:
    if n_rows < _MIN_ROWS_FOR_TRIALS:
        return []
    if n_rows > LARGE_ROWS:
        return usable([holdout(data, min(0.1, MAX_HOLDOUT_ROWS / n_rows), seed)], data)
    n_needed = math.ceil(_FOLDS * _ENOUGH_HELD_OUT / n_rows)
    return usable(kfold(data, _FOLDS, seed), data)[-n_needed:]  # In time order, the latest.


def _try_in_turn(
    recipes: list[Recipe],
    folds: list[tuple[TrainingSet, TrainingSet]],
    context: FitContext,
    whole: FitContext,
) -> list[_Trial]:
    """Each may use all the time left: one finished recipe beats several that were cut short."""
    trials: list[_Trial] = []
    for index, recipe in enumerate(recipes):
        if trials and time_is_up(context):
            break
        step = context.step(index, len(recipes))
        step = step.with_deadlines(context.deadline, context.deadline)
        if not trials:  # There is no model without the first, so it may take the whole fit's time.
            step = replace(step, started=whole.started)
            step = step.with_deadlines(context.deadline, whole.hard_deadline)
        own = replace(step, n_threads=max(1, step.n_threads // len(folds)))
        binning = step.step(0, _PREPARING_PARTS)
        runs = [
            BoostingRun(recipe, *fold, MOST_ROUNDS, replace(own, seed=own.seed + 10 * index + at))
            for at, fold in binning.until_deadline([*enumerate(folds)][::-1], _FEWER_FOLDS)
        ][::-1]
        has_all_folds = len(runs) == len(folds)  # A blend needs every recipe's scores on each.
        if trials and not has_all_folds:
            break
        patience = Patience(_PATIENCE)
        n_rounds = boost_in_step(runs, patience, step)
        loss = patience.losses[n_rounds - 1] ** (1 if folds[0][0].n_classes else 0.5)
        models = [run.model(n_rounds) for run in runs]
        del runs  # Their rows would stay while the next recipe's are made.
        trials.append(_Trial(recipe, n_rounds, models, loss if math.isfinite(loss) else None))
        if not has_all_folds:
            break
    return trials


def _blend_weights(trials: list[_Trial], folds: list[tuple[TrainingSet, TrainingSet]]) -> Floats:
    """The shares that fit the held-out rows best, pulled towards equal ones where those are few."""
    equal = np.full(len(trials), 1 / len(trials))
    if len(trials) == 1 or not all(trial.loss for trial in trials):
        return equal
    held = [weighted_like(held_out, training) for training, held_out in folds]
    targets = np.concatenate([part.targets for part in held])
    row_weights = np.concatenate([part.weights for part in held])
    scores = np.array([_held_out_scores(trial, held) for trial in trials])
    link = trials[0].models[0].link
    # Squared errors become log likelihoods once divided by twice their variance.
    unit = 1 if held[0].n_classes else 2 * min(trial.loss or 0 for trial in trials) ** 2
    if not held[0].n_classes:  # The search tries shares that do not add up to one.
        scores, targets = scores - targets.mean(), targets - targets.mean()

    def cost(shares: Floats) -> float:
        loss = mean_loss(link, np.einsum("m,mor->or", shares, scores), targets, row_weights)
        return loss / unit + _PULL_TO_EQUAL * float(np.square(shares - equal).sum()) / len(targets)

    sums_to_one = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    bounds = [(0, 1)] * len(trials)
    found = minimize(cost, equal, method="SLSQP", bounds=bounds, constraints=sums_to_one, tol=1e-9)
    return _without_small(found.x)


def _without_small(weights: Floats) -> Floats:
    kept = np.where(weights >= _LEAST_WEIGHT, weights.round(3), 0.0)
    return kept / kept.sum() if kept.any() else np.full(len(kept), 1 / len(kept))


def _held_out_scores(trial: _Trial, held: list[TrainingSet]) -> Floats:
    pairs = zip(trial.models, held, strict=True)
    return np.concatenate([model.raw_scores(part.features.values) for model, part in pairs]).T


def _for_more_rows(trial: _Trial, growth: float) -> _Trial:
    """A short run is made in more and smaller steps, which average its randomness away."""
    n_rounds, recipe = math.ceil(growth * trial.n_rounds), trial.recipe
    if n_rounds < _SMOOTH_ROUNDS and not recipe.has_fixed_rate:
        recipe = replace(recipe, learning_rate=recipe.learning_rate * n_rounds / _SMOOTH_ROUNDS)
        n_rounds = _SMOOTH_ROUNDS
    return replace(trial, recipe=recipe, n_rounds=n_rounds)


def _fit_again(
    trials: list[_Trial],
    weights: Floats,
    data: TrainingSet,
    context: FitContext,
    growth: float | None,
) -> list[_Trial]:
    """Fit the recipes that have weight. One that the time limit cuts short keeps a fold's model."""
    kept = np.flatnonzero(weights).tolist()

    def fit(index: int) -> _Trial:
        tried, n_threads = trials[kept[index]], max(1, context.n_threads // len(kept))
        if tried.models and time_is_up(context):
            return tried
        trial = tried if growth is None else _for_more_rows(tried, growth)
        own = replace(context, seed=context.seed + index, n_threads=n_threads)
        own = own if index == 0 else replace(own, on_progress=None)  # Progress must not go back.
        run = BoostingRun(trial.recipe, data, None, trial.n_rounds, own)
        n_rounds = boost_in_step([run], Patience(trial.n_rounds), own)
        fitted = replace(trial, n_rounds=n_rounds, models=[run.model(n_rounds)])
        return tried if tried.models and fitted.distance < tried.distance else fitted

    refitted = dict(zip(kept, run_all(fit, range(len(kept)), context.n_threads), strict=True))
    return [refitted.get(at, trial) for at, trial in enumerate(trials)]


def _blended(trials: list[_Trial], weights: Floats) -> TreeEnsemble:
    """The members take turns, so that the first trees are the whole model at an earlier stage."""
    kept = np.flatnonzero(weights)
    models, weights = [trials[at].models[-1] for at in kept], weights[kept]
    per_round = len(models[0].base)
    parts = [
        model.trees.with_values(model.trees.values * weight)
        for model, weight in zip(models, weights, strict=True)
    ]
    stages = [np.arange(len(trees)) // per_round / len(trees) for trees in parts]
    trees = Trees.concatenate(parts).take(np.argsort(np.concatenate(stages), kind="stable"))
    base = np.average([model.base for model in models], axis=0, weights=weights)
    return replace(models[0], trees=trees, base=base)
