"""Gradient boosting (Friedman 2001 and 2002), with scikit-learn's parameters.

Each round fits a CART regression tree to the objective's negative gradients, and the objective then
refits the value of every leaf.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import holdout
from woodlot.learners.base import ClassWeight
from woodlot.learners.boosting.base import Booster, BoosterClassifier, BoosterRegressor
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.intercept import with_matching_total
from woodlot.learners.boosting.rounds import with_class_balance_of
from woodlot.learners.bootstrap import subsample_weights
from woodlot.learners.decision_tree import CartLearner, MaxBins, MaxDepth
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.base import LeafRows
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.objectives.links import LOG
from woodlot.objectives.robust import AdaptiveHuberLoss
from woodlot.parameters import Count, Fraction, NonNegative, ProperFraction, TreeCount, about
from woodlot.runtime.threads import run_all
from woodlot.trees.boosting.gradients import InitialScores
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees
from woodlot.trees.predict import Traverser

_MIN_CELLS_TO_THREAD = 20_000


class _GradientBoosting(CartLearner, Booster):
    n_estimators: Annotated[TreeCount, about("The number of boosting rounds.")] = 100
    # Above 2, each step overshoots by more than it corrects, and the scores overflow.
    learning_rate: Annotated[
        float, Field(gt=0, le=2), about("The factor that shrinks each tree's leaf values.")
    ] = 0.1
    max_depth: MaxDepth = 3
    subsample: Annotated[Fraction, about("The fraction of rows drawn for each round.")] = 1.0
    max_bins: MaxBins = None
    n_iter_no_change: Annotated[
        Count | None,
        about("Stop after this many rounds without a lower validation loss, and keep the best."),
    ] = None
    validation_fraction: Annotated[
        ProperFraction, about("With n_iter_no_change, the fraction of rows held out to validate.")
    ] = 0.1
    tol: Annotated[
        NonNegative, about("With n_iter_no_change, the smallest decrease in loss that counts.")
    ] = 1e-4

    def _inactive_parameters(self) -> dict[str, str]:
        if self.n_iter_no_change is None:
            return dict.fromkeys(["validation_fraction", "tol"], "'n_iter_no_change'")
        return super()._inactive_parameters()

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators * self._trees_per_round(n_classes)

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble | Blend:
        training, validation = self._split_off_validation(data, context)
        sets = self._watched_sets(training, validation)
        run = _CartRun(self, training, validation, context)
        model = self._finish_run(run, training, sets, context, self.n_iter_no_change, self.tol)
        context.report_progress(1)
        if model.link == LOG.name:
            return with_matching_total(model, data, context.n_threads)
        return model

    def _split_off_validation(
        self, data: TrainingSet, context: FitContext
    ) -> tuple[TrainingSet, TrainingSet | None]:
        """The rebalanced training rows that have a weight, and any rows for early stopping."""
        validation = None
        if self.n_iter_no_change is not None and not self._extras.sets:
            train, held = holdout(data, self.validation_fraction, context.seed)
            if len(held):
                data, validation = data.take(train), data.take(held)
        data = self._rebalanced(data)
        if not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        return data, None if validation is None else with_class_balance_of(data, validation)


class _CartRun:
    """The `TreeRun` of `gradient_boosting`."""

    def __init__(
        self,
        learner: _GradientBoosting,
        data: TrainingSet,
        validation: TrainingSet | None,
        context: FitContext,
    ) -> None:
        self._learner, self._context = learner, context
        self._data, self._validation = data, validation
        self.objective = objective = learner._objective(data)
        init_model = learner._init_predictor(objective)
        self.initial_scores = InitialScores(objective.base_score(data), init_model)
        as_regression = replace(data, n_classes=0)
        self._grower = learner._grower(as_regression, context, max_bins=learner.max_bins)
        # The validation rows follow the training rows, so that one traversal serves both.
        values = data.features.values
        values = values if validation is None else np.vstack([values, validation.features.values])
        self._values = np.require(values, np.float64, ["C", "W"])
        self._scores = self.initial_scores.for_rows(self._values, context.n_threads)
        self._n_threads = context.n_threads if values.size >= _MIN_CELLS_TO_THREAD else 1
        self._random = np.random.default_rng(context.seed)
        self._rounds: list[list[Trees]] = []
        self.max_rounds = learner.n_estimators
        self.validation_losses = np.empty(0 if validation is None else self.max_rounds)

    def advance(self, n_rounds: int) -> list[Trees]:
        for _ in range(n_rounds):
            self._rounds.append(self._grow_round())
            if (validation := self._validation) is not None:
                scores = self._scores[:, self._data.n_rows :]
                loss = self.objective.mean_loss(scores, validation.targets, validation.weights)
                self.validation_losses[len(self._rounds) - 1] = loss
        return [tree for trees in self._rounds[-n_rounds:] for tree in trees]

    def model(self, n_rounds: int) -> TreeEnsemble:
        """The model after the first `n_rounds` rounds."""
        trees = Trees.concatenate([tree for trees in self._rounds[:n_rounds] for tree in trees])
        _average_inner_nodes(trees)
        base, init_model = self.initial_scores
        base = base if init_model is None else np.zeros_like(base)
        return TreeEnsemble(trees, base, 1.0, self.objective.link.name)

    def _grow_round(self) -> list[Trees]:
        """Grow a tree for each output, in parallel, and add them to the scores."""
        learner, objective, data = self._learner, self.objective, self._data
        weights, scores = data.weights, self._scores[:, : data.n_rows]
        drawn: Integers | slice = slice(data.n_rows)
        if learner.subsample < 1:
            weights = subsample_weights(weights, learner.subsample, self._random, replace=False)
            drawn = np.flatnonzero(weights)
        tree_targets = objective.negative_gradients(scores, data.targets, data.weights)
        seeds = self._random.integers(2**63, size=len(scores)).tolist()

        def grow(output: int) -> Trees:
            tree = self._grower.grow(tree_targets[output], weights, seeds[output], self._context)
            tree = learner._pruned(tree)
            leaf_of_row = Traverser(tree).leaves(self._values, self._n_threads)[:, 0]
            leaves = LeafRows(drawn, leaf_of_row[drawn], weights[drawn], len(tree.nodes))
            steps = objective.leaf_values(
                leaves, scores[output], data.targets, tree_targets[output]
            )
            leaf_values = learner.learning_rate * steps
            self._scores[output] += leaf_values[leaf_of_row]
            return tree.with_values(leaf_values[:, None])

        return run_all(grow, range(len(scores)), self._n_threads)


def _average_inner_nodes(trees: Trees) -> None:
    """Set each split's value to the weighted mean of the leaves below it, from the bottom up."""
    lefts = trees.nodes["left"] + np.repeat(trees.roots, trees.sizes)
    is_split, weights, values = ~trees.is_leaf, trees.nodes["weight"], trees.values[:, 0]
    levels, nodes = [], trees.roots
    while len(splits := nodes[is_split[nodes]]):
        levels.append(splits)
        nodes = np.concatenate([lefts[splits], lefts[splits] + 1])
    for splits in reversed(levels):
        left = lefts[splits]
        left_fraction = weights[left] / weights[splits]
        values[splits] = left_fraction * values[left] + (1 - left_fraction) * values[left + 1]


class GradientBoostingClassifier(BoosterClassifier, _GradientBoosting):
    """Gradient boosting of the log loss. With three or more classes, each has its own trees."""

    loss: Annotated[Literal["log_loss"], about("The loss to minimise.")] = "log_loss"
    class_weight: ClassWeight = None


class GradientBoostingRegressor(BoosterRegressor, _GradientBoosting):
    """Gradient boosting for the mean, a quantile, counts or amounts."""

    loss: Annotated[
        Literal["squared_error", "absolute_error", "huber", "quantile"],
        about("The loss to minimise, by scikit-learn's name. `objective` has more choices."),
    ] = "squared_error"
    alpha: Annotated[
        ProperFraction,
        about(
            "With loss 'quantile', the quantile to predict. With 'huber', the quantile of the "
            "absolute residuals at which the loss turns from squared to linear."
        ),
    ] = 0.9

    def _inactive_parameters(self) -> dict[str, str]:
        uses_alpha = self.loss == "quantile" or self._given_objective().name == "huber"
        inactive = {} if uses_alpha else {"alpha": "the loss 'huber' or 'quantile'"}
        return super()._inactive_parameters() | inactive

    def _given_objective(self) -> ObjectiveChoice:
        given = super()._given_objective()
        if self.loss == "squared_error":
            return given
        params = {"level": float(self.alpha)} if self.loss == "quantile" else {}
        by_loss = ObjectiveChoice.of({"name": self.loss.removesuffix("_error"), "params": params})
        if given.name != "auto" and given != by_loss:
            message = f"loss {self.loss!r} and 'objective' ask for different losses; set only one"
            raise InputError("invalid_parameter", message)
        return by_loss

    def _objective(self, data: TrainingSet) -> SecondOrderObjective:
        if self._given_objective().name == "huber":
            return AdaptiveHuberLoss(data, float(self.alpha))
        return super()._objective(data)
