"""Boosting that settles its own length, and blends several recipes, by held-out rows.

Each recipe is tried on some folds, which give it a number of rounds and a weight. Those with any
weight are then fitted to all rows, and their raw scores add up as one ensemble of trees.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from typing_extensions import TypedDict

from woodlot.arrays import Floats
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.boosting_run import BoostingRun, Recipe, boost_in_step
from woodlot.ensembles.early_stopping import Patience, weighted_like
from woodlot.ensembles.rounds import time_is_up
from woodlot.evaluation.splits import Split, holdout, kfold, usable
from woodlot.threads import run_all
from woodlot.trees.boosting.losses import mean_loss
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

MOST_ROUNDS = 1500
LARGE_ROWS = 100_000
"""Beyond so many, a tenth is held out and not missed, so nothing is fitted again."""
MOST_HELD_OUT = 500_000

_MOST_SPARED = 0.15  # Whole groups can make that tenth far more.
_FOLDS = 4
_ENOUGH_HELD_OUT = 10_000
_PATIENCE = 25
_MIN_ROWS_FOR_TRIALS = 50
_UNTRIED_ROUNDS = 100
_GROWTH = 1.15  # All rows bear a few more rounds than a fold's.
_SMOOTH_ROUNDS = 200
_PULL_TO_EQUAL = 2.0
_LEAST_WEIGHT = 0.05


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


def tune(
    recipes_for: Callable[[TrainingSet], dict[str, Recipe]],
    data: TrainingSet,
    treat: Callable[[TrainingSet], TrainingSet],
    context: FitContext,
) -> tuple[TreeEnsemble, list[TuningChoice]]:
    """`treat` resamples and weights training rows, and `recipes_for` sees them after that."""
    n_rows = int(np.count_nonzero(data.weights))
    splits = _splits(data, n_rows, context.seed)
    folds = [(treat(data.take(kept)), data.take(set_aside)) for kept, set_aside in splits]
    refits = n_rows <= LARGE_ROWS or data.in_time_order or len(splits[0][1]) > _MOST_SPARED * n_rows
    whole = treat(data) if refits else folds[0][0]
    recipes = recipes_for(whole)
    if folds:
        trial_steps, n_steps = 3 * len(folds), 3 * len(folds) + 4 * refits
        trying = context.step(0, n_steps, length=trial_steps)
        trials = _try_in_turn(list(recipes.values()), folds, trying)
        weights = _blend_weights(trials, folds)
        extends = not trying.out_of_time
        if refits:
            context = context.step(trial_steps, n_steps, length=4)
    else:
        trials = [_Trial(recipe, _UNTRIED_ROUNDS) for recipe in recipes.values()]
        weights, extends = np.full(len(trials), 1 / len(trials)), False
    kept = np.flatnonzero(weights).tolist()
    if refits:
        refitted = iter(_fit_again([trials[at] for at in kept], whole, context, extends=extends))
        trials = [next(refitted) if at in kept else trial for at, trial in enumerate(trials)]
    choices = [
        TuningChoice(
            name=name,
            weight=weight,
            held_out_loss=trial.loss,
            n_estimators=trial.n_rounds,
            learning_rate=float(trial.recipe.learning_rate),
            max_depth=int(trial.recipe.max_depth or 0) or None,
        )
        for name, trial, weight in zip(recipes, trials, weights.tolist(), strict=False)
    ]
    return _blended([trials[at].models[-1] for at in kept], weights[kept]), choices


def _splits(data: TrainingSet, n_rows: int, seed: int) -> list[Split]:
    if n_rows < _MIN_ROWS_FOR_TRIALS:
        return []
    if n_rows > LARGE_ROWS:
        return usable([holdout(data, min(0.1, MOST_HELD_OUT / n_rows), seed)], data)
    n_needed = math.ceil(_FOLDS * _ENOUGH_HELD_OUT / n_rows)
    return usable(kfold(data, _FOLDS, seed), data)[-n_needed:]  # In time order, the latest.


def _try_in_turn(
    recipes: list[Recipe], folds: list[tuple[TrainingSet, TrainingSet]], context: FitContext
) -> list[_Trial]:
    """Each may use all the time left: one finished recipe beats several that were cut short."""
    trials: list[_Trial] = []
    for index, recipe in enumerate(recipes):
        if trials and time_is_up(context):
            break
        step = replace(context.step(index, len(recipes)), deadline=context.deadline)
        own = replace(step, n_threads=max(1, step.n_threads // len(folds)))
        runs = [
            BoostingRun(recipe, *fold, MOST_ROUNDS, replace(own, seed=own.seed + 10 * index + at))
            for at, fold in enumerate(folds)
        ]
        patience = Patience(_PATIENCE)
        n_rounds = boost_in_step(runs, patience, step)
        loss = patience.losses[n_rounds - 1] ** (1 if folds[0][0].n_classes else 0.5)
        models = [run.model(n_rounds) for run in runs]
        del runs  # Their rows would stay while the next recipe's are made.
        trials.append(_Trial(recipe, n_rounds, models, loss if math.isfinite(loss) else None))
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
    shares = np.where(found.x >= _LEAST_WEIGHT, found.x.round(3), 0.0)
    return shares / shares.sum() if shares.any() else equal


def _held_out_scores(trial: _Trial, held: list[TrainingSet]) -> Floats:
    pairs = zip(trial.models, held, strict=True)
    return np.concatenate([model.raw_scores(part.features.values) for model, part in pairs]).T


def _for_all_rows(trial: _Trial) -> _Trial:
    """A short run is made in more and smaller steps, which average its randomness away."""
    n_rounds, recipe = math.ceil(_GROWTH * trial.n_rounds), trial.recipe
    if n_rounds < _SMOOTH_ROUNDS and not recipe.has_fixed_rate:
        recipe = replace(recipe, learning_rate=recipe.learning_rate * n_rounds / _SMOOTH_ROUNDS)
        n_rounds = _SMOOTH_ROUNDS
    return replace(trial, recipe=recipe, n_rounds=n_rounds)


def _fit_again(
    trials: list[_Trial], data: TrainingSet, context: FitContext, *, extends: bool
) -> list[_Trial]:
    """A fit that the time limit stops short of a fold's own gives way to that one."""

    def fit(index: int) -> _Trial:
        tried, n_threads = trials[index], max(1, context.n_threads // len(trials))
        if tried.models and time_is_up(context):
            return tried
        trial = _for_all_rows(tried) if extends else tried
        own = replace(context, seed=context.seed + index, n_threads=n_threads)
        own = own if index == 0 else replace(own, listener=None)  # Progress must not go back.
        run = BoostingRun(trial.recipe, data, None, trial.n_rounds, own)
        n_rounds = boost_in_step([run], Patience(trial.n_rounds), own)
        fitted = replace(trial, n_rounds=n_rounds, models=[run.model(n_rounds)])
        return tried if tried.models and fitted.distance < tried.distance else fitted

    return run_all(fit, range(len(trials)), context.n_threads)


def _blended(models: list[TreeEnsemble], weights: Floats) -> TreeEnsemble:
    """The members take turns, so that the first trees are the whole model at an earlier stage."""
    per_round = len(models[0].base)
    parts = [
        model.trees.with_values(model.trees.values * weight)
        for model, weight in zip(models, weights, strict=True)
    ]
    stages = [np.arange(len(trees)) // per_round / len(trees) for trees in parts]
    trees = Trees.concatenate(parts).take(np.argsort(np.concatenate(stages), kind="stable"))
    base = np.average([model.base for model in models], axis=0, weights=weights)
    return replace(models[0], trees=trees, base=base)
