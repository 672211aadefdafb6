"""Gradient boosting (Friedman 2001 and 2002): CART trees fitted to pseudo-residuals."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.evaluation.splits import holdout
from woodlot.learners.base import ClassWeight, Regressor
from woodlot.learners.boosting.line_search import HuberLoss, Leaves, LogLoss, Loss, QuantileLoss
from woodlot.learners.boosting.rounds import (
    BoostedClassifier,
    Patience,
    staged_outputs,
    timed_rounds,
    weighted_like,
)
from woodlot.learners.bootstrap import subsample_weights
from woodlot.learners.decision_tree import CartLearner, MaxBins, MaxDepth
from woodlot.parameters import Count, Fraction, NonNegative, ProperFraction, TreeCount, about
from woodlot.runtime.threads import run_all
from woodlot.trees.cart import CartGrower
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees
from woodlot.trees.predict import Traverser

_MIN_CELLS_TO_THREAD = 20_000


class _GradientBoosting(CartLearner):
    _rebalances_itself = True
    _adds_rounds = True
    _has_tree_per_class = True

    n_estimators: Annotated[TreeCount, about("The number of boosting rounds.")] = 100
    # Beyond 2, each step overshoots by more than it corrects, and the scores overflow.
    learning_rate: Annotated[
        float, Field(gt=0, le=2), about("The share of each tree's step that is taken.")
    ] = 0.1
    max_depth: MaxDepth = 3
    subsample: Annotated[Fraction, about("The share of rows drawn for each round.")] = 1.0
    max_bins: MaxBins = None
    n_iter_no_change: Annotated[
        Count | None,
        about("Stop after so many rounds without a better loss on rows set aside; keep the best."),
    ] = None
    validation_fraction: Annotated[
        ProperFraction, about("With n_iter_no_change, the share of rows set aside.")
    ] = 0.1
    tol: Annotated[
        NonNegative, about("With n_iter_no_change, the least fall in loss that counts.")
    ] = 1e-4

    def _inactive_parameters(self) -> dict[str, str]:
        unused = ["validation_fraction", "tol"] if self.n_iter_no_change is None else []
        return dict.fromkeys(unused, "'n_iter_no_change'")

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators * self._trees_per_round(n_classes)

    def _loss(self, data: TrainingSet) -> Loss:
        raise NotImplementedError

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        data, held_out = self._divided(data, context)
        loss = self._loss(data)
        base = loss.start(data)
        trees: list[Trees] = []
        held_losses: list[float] = []
        patience, to_beat = Patience(self.n_iter_no_change or self.n_estimators), math.inf
        grower = self._grower(replace(data, n_classes=0), context, max_bins=self.max_bins)
        rounds = self._rounds(grower, data, held_out, loss, base, context)
        for grown, held_scores in timed_rounds(
            rounds,
            self.n_estimators,
            context.after_preparation(),
        ):
            trees += grown
            if held_out is not None:
                held_losses.append(loss.mean(held_scores, held_out.targets, held_out.weights))
                to_beat = held_losses[-1] if held_losses[-1] < to_beat - self.tol else to_beat
                if patience.runs_out_after(to_beat):
                    break
        self.validation_losses_ = np.array(held_losses)
        n_rounds = int(np.argmin(held_losses)) + 1 if held_losses else len(trees) // len(base)
        self.n_estimators_, self.best_iteration_ = n_rounds, n_rounds - 1
        kept = Trees.concatenate(trees[: n_rounds * len(base)])
        _average_inner_nodes(kept)
        context.report_progress(1)
        return TreeEnsemble(kept, base, 1.0, loss.link)

    def _divided(
        self, data: TrainingSet, context: FitContext
    ) -> tuple[TrainingSet, TrainingSet | None]:
        """The treated rows that have a weight, and the real ones set aside, if there are any."""
        held_out = None
        if self.n_iter_no_change is not None:
            kept, set_aside = holdout(data, self.validation_fraction, context.seed)
            if len(set_aside):
                data, held_out = data.take(kept), data.take(set_aside)
        data = self._rebalanced(data)
        if not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        return data, None if held_out is None else weighted_like(held_out, data)

    def _rounds(
        self,
        grower: CartGrower,
        data: TrainingSet,
        held_out: TrainingSet | None,
        loss: Loss,
        base: Floats,
        context: FitContext,
    ) -> Iterator[tuple[list[Trees], Floats]]:
        """Each round's trees, and the held-out rows' scores after it."""
        # Held-out rows follow the others, so that one walk serves both.
        values = data.features.values
        values = values if held_out is None else np.vstack([values, held_out.features.values])
        values = np.require(values, np.float64, ["C", "W"])
        scores = np.repeat(base[:, None], len(values), axis=1)
        n_threads = context.n_threads if values.size >= _MIN_CELLS_TO_THREAD else 1
        random, weights = np.random.default_rng(context.seed), data.weights
        drawn: Any = slice(data.n_rows)

        def step(output: int) -> Trees:
            grown = grower.grow(pseudo_residuals[output], weights, seeds[output], context)
            tree = self._pruned(grown)
            reached = Traverser(tree).leaves(values, n_threads)[:, 0]
            leaves = Leaves(reached[drawn], weights[drawn], len(tree.nodes))
            steps = self.learning_rate * loss.steps(leaves, residuals[output, drawn])
            scores[output] += steps[reached]
            return tree.with_values(steps[:, None])

        while True:
            if self.subsample < 1:
                weights = subsample_weights(data.weights, self.subsample, random, replace=False)
                drawn = np.flatnonzero(weights)
            residuals = loss.residuals(scores[:, : data.n_rows], data.targets)
            pseudo_residuals = loss.pseudo_residuals(residuals, data.weights)
            seeds = random.integers(2**63, size=len(base)).tolist()
            yield run_all(step, range(len(base)), n_threads), scores[:, data.n_rows :]


def _average_inner_nodes(trees: Trees) -> None:
    """Give each split the weighted mean of the leaves below it, level by level from the bottom."""
    lefts = trees.nodes["left"] + np.repeat(trees.roots, trees.sizes)
    is_split, weights, values = ~trees.is_leaf, trees.nodes["weight"], trees.values[:, 0]
    levels, nodes = [], trees.roots
    while len(splits := nodes[is_split[nodes]]):
        levels.append(splits)
        nodes = np.concatenate([lefts[splits], lefts[splits] + 1])
    for splits in reversed(levels):
        left = lefts[splits]
        left_share = weights[left] / weights[splits]
        values[splits] = left_share * values[left] + (1 - left_share) * values[left + 1]


class GradientBoostingClassifier(BoostedClassifier, _GradientBoosting):
    """Boosted trees that lower the log loss: one a round, or one per class beyond two."""

    loss: Annotated[Literal["log_loss"], about("The loss that boosting lowers.")] = "log_loss"
    class_weight: ClassWeight = None

    def _loss(self, data: TrainingSet) -> Loss:
        return LogLoss(data.n_classes)


class GradientBoostingRegressor(Regressor, _GradientBoosting):
    """Boosted trees for the mean, the median or another quantile."""

    loss: Annotated[
        Literal["squared_error", "absolute_error", "huber", "quantile"],
        about("The loss that boosting lowers."),
    ] = "squared_error"
    alpha: Annotated[
        ProperFraction,
        about("With loss 'quantile', that quantile; with 'huber', the share of misses squared."),
    ] = 0.9

    def _inactive_parameters(self) -> dict[str, str]:
        is_used = self.loss in ("huber", "quantile")
        own = {} if is_used else {"alpha": "the loss 'huber' or 'quantile'"}
        return super()._inactive_parameters() | own

    def _loss(self, data: TrainingSet) -> Loss:
        return {
            "squared_error": Loss(),
            "absolute_error": QuantileLoss(0.5, scale=2.0),
            "huber": HuberLoss(float(self.alpha)),
            "quantile": QuantileLoss(float(self.alpha)),
        }[self.loss]

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """The predictions after each round."""
        return (stage[:, 0] for stage in staged_outputs(self, X))
