"""The predictor of AdaBoost.R2."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.onnx_graph import Tensor
from woodlot.learners.adaboost_loop import Reweighting, Round, RowLoss, joined, tallied
from woodlot.learners.base import (
    Classifier,
    ClassWeight,
    Learner,
    Regressor,
    balancing_factors,
    is_unequal_mapping,
)
from woodlot.learners.boosting.rounds import BoostedClassifier, timed_rounds
from woodlot.learners.bootstrap import draw_by_weight
from woodlot.learners.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor, MaxBins
from woodlot.learners.meta_estimators import NestedLearner, prefix_errors
from woodlot.parameters import Positive, TreeCount, about
from woodlot.predictor import Predictor, require
from woodlot.runtime.threads import run_all, spans, thread_count
from woodlot.schema import find_label
from woodlot.trees.ensemble import Combination, TreeEnsemble, TreePredictor
from woodlot.trees.format import Trees
from woodlot.trees.onnx import leaf_values

_BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class WeightedMedian(TreePredictor, kind="weighted_median"):
    """The lowest of the trees' values that has half of all the say at or below it."""

    trees: Trees
    estimator_weights: Floats = field(metadata={"stored_as": "says"})

    @cached_property
    def _ensemble(self) -> TreeEnsemble:
        return TreeEnsemble.averaging(self.trees)

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.of_first(len(self.estimator_weights), values, n_threads)

    def of_first(self, n_trees: int, values: Array, n_threads: int) -> Floats:
        """The prediction of the first `n_trees` trees alone."""
        traverser, roots = self._ensemble.traverser, self.trees.roots[:n_trees]
        medians = np.empty((values.shape[0], 1))

        def fill(block: slice) -> None:
            answers = self.trees.values[traverser.leaves(values[block])[:, :n_trees] + roots, 0]
            order = answers.argsort(axis=1)
            say_so_far = self.estimator_weights[order].cumsum(axis=1)
            middle = (say_so_far >= say_so_far[:, -1:] / 2).argmax(axis=1)
            rows = np.arange(len(answers))
            medians[block, 0] = answers[rows, order[rows, middle]]

        run_all(
            fill,
            spans(len(medians), max(1, _BLOCK_CELLS // len(self.estimator_weights))),
            n_threads,
        )
        return medians

    def importances(self, n_features: int) -> Floats:
        return self._ensemble.importances(n_features)

    @property
    def combination(self) -> Combination:
        return "weighted_median"

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        n_trees, graph = len(self.trees), features.graph
        predictions = leaf_values(features, category_counts, [self.trees]).reshape_rows(n_trees)
        ascending, order = graph.apply_multi(2, "TopK", predictions, [n_trees], axis=1, largest=0)
        cumulative = order.look_up(self.estimator_weights).apply("CumSum", 1)
        middle = (cumulative >= cumulative.columns([-1]) / 2.0).astype(np.int32).argmax()
        return ascending.apply("GatherElements", middle.reshape_rows(1), axis=1)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        self.trees.check(category_counts)
        require(n_outputs == self.trees.values.shape[1] == 1, "a median needs a single output")
        require(
            self.estimator_weights.dtype == np.float64
            and self.estimator_weights.shape == (len(self.trees),)
            and np.isfinite(self.estimator_weights).all()
            and self.estimator_weights.min() >= 0,
            "a tree's say is invalid",
        )


# MERGED from woodlot.ensembles.adaboost:
# AdaBoost: each tree attends to the rows that those before it got wrong.


Tree = DecisionTreeClassifier | DecisionTreeRegressor
Rounds = Annotated[TreeCount, about("The most boosting rounds.")]
SayFactor = Annotated[float, Field(gt=0, le=100), about("A factor on each tree's say.")]
BoostBy = Annotated[
    Literal["reweighting", "resampling"],
    about("Grow each tree on the weighted rows, or on rows drawn in proportion to the weights."),
]


def weak_tree(default: str) -> Any:
    return about(f"The decision tree to boost; null is {default}.")


class AdaptiveBooster(Learner):
    """A learner that runs the AdaBoost loop on a decision tree."""

    _adds_rounds = True

    estimator: Annotated[NestedLearner | None, weak_tree("a stump")] = field(
        default=None, kw_only=False
    )
    n_estimators: Rounds = 50
    learning_rate: SayFactor = 1.0
    max_bins: MaxBins = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.estimator is None:
            return
        wanted = DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor
        if not isinstance(self.estimator, wanted):
            raise InputError(
                "invalid_parameter",
                f"{type(self).__name__} boosts single trees, so 'estimator' must be a "
                f"decision_tree ({wanted.__name__}), not {type(self.estimator).__name__}",
            )
        with prefix_errors("estimator"):
            self.estimator._check_parameters()

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if self.estimator is not None:
            with prefix_errors("estimator"):
                self.estimator._check_data(self._class_weighted(data))

    def _prior_shift(self, data: TrainingSet) -> Floats:
        own = super()._prior_shift(data)
        return own if self.estimator is None else own * self.estimator._prior_shift(data)

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators

    def _default_tree(self, data: TrainingSet) -> Tree:
        return DecisionTreeClassifier(max_depth=1)

    def _loop(self, data: TrainingSet, context: FitContext) -> Reweighting:
        tree = self.estimator if isinstance(self.estimator, Tree) else self._default_tree(data)
        grower = tree._grower(
            data,
            tree._nested_context(context),
            random_splits=tree.splitter == "random",
            max_bins=self.max_bins,
        )
        targets, own_seed = data.targets.astype(np.float64), tree._nested_context(FitContext()).seed

        def grow(weights: Floats, seed: int) -> Trees:
            return tree._pruned(grower.grow(targets, weights, seed ^ own_seed, context))

        return Reweighting(data, grow, tree._class_weighted, float(self.learning_rate))

    def _boost(self, loop: Reweighting, weights: Floats, context: FitContext) -> list[Round]:
        rounds = loop.rounds(weights, np.random.default_rng(context.seed))
        return list(timed_rounds(rounds, self._most_rounds(), context))

    def _most_rounds(self) -> int:
        return self.n_estimators

    def _record(self, rounds: list[Round], context: FitContext) -> None:
        self.estimator_weights_ = np.array([each.say for each in rounds])
        self.estimator_errors_ = np.array([each.error for each in rounds])
        context.report_progress(1)

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        loop, weights = self._loop(data, context), self._first_weights(data)
        rounds = self._boost(loop, weights, context.after_preparation())
        self._record(rounds, context)
        if data.n_classes:
            return tallied([loop.ballot(rounds, weights)], data.n_classes)
        return WeightedMedian(joined(rounds), self.estimator_weights_.copy())

    def _first_weights(self, data: TrainingSet) -> Floats:
        return data.weights


class _AdaBoost(AdaptiveBooster):
    boost_by: BoostBy = "reweighting"

    def _loop(self, data: TrainingSet, context: FitContext) -> Reweighting:
        loop, size = super()._loop(data, context), int(np.count_nonzero(data.weights))
        if self.boost_by == "reweighting":
            return loop
        return replace(loop, draw=lambda weights, random: draw_by_weight(weights, size, random))


class AdaBoostClassifier(BoostedClassifier, _AdaBoost):
    """SAMME. Each tree's say is in `estimator_weights_`, and its error in `estimator_errors_`."""

    class_weight: ClassWeight = None


class AdaBoostRegressor(Regressor, _AdaBoost):
    """AdaBoost.R2, which predicts the median of its trees, weighted by `estimator_weights_`."""

    estimator: Annotated[NestedLearner | None, weak_tree("one of depth 3")] = field(
        default=None, kw_only=False
    )
    boost_by: BoostBy = "resampling"
    loss: Annotated[
        RowLoss, about("How a row's loss grows with its miss, as a share of the largest miss.")
    ] = "linear"

    def _default_tree(self, data: TrainingSet) -> Tree:
        return DecisionTreeRegressor(max_depth=3)

    def _loop(self, data: TrainingSet, context: FitContext) -> Reweighting:
        return replace(super()._loop(data, context), loss=self.loss)

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """The predictions after each round."""
        values = self._feature_values(X)
        assert isinstance(self._predictor, WeightedMedian)
        for n_trees in range(1, len(self._predictor.estimator_weights) + 1):
            yield self._predictor.of_first(n_trees, values, thread_count(self.n_jobs))[:, 0]


class CostSensitiveAdaBoostClassifier(BoostedClassifier, _AdaBoost):
    """AdaC2 (Sun, Kamel, Wong and Wang 2007): class costs enter every say and weight update.

    Costs compound: 2 in each of 50 rounds favours a class 2^50 to 1, and weak trees then predict
    nothing else. So by default each round applies only the root that compounds to the cost.
    """

    costs: Annotated[
        Literal["balanced"] | dict[Any, Positive] | Positive,
        about(
            "The cost of missing a row: for each label (1 if left out), or one number for the "
            "positive class of two, or 'balanced' for the inverse of each class's share."
        ),
    ] = "balanced"
    cost_schedule: Annotated[
        Literal["spread", "every_round"],
        about("Spread the costs over all rounds, or apply them in full in each, as published."),
    ] = "spread"

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        self._class_costs(data)

    def _has_own_class_costs(self, n_classes: int) -> bool:
        if isinstance(self.costs, dict):
            return is_unequal_mapping(self.costs, n_classes)
        return self.costs not in ("balanced", 1)

    def _parameters_about_positive_class(self) -> list[str]:
        return [] if isinstance(self.costs, str | dict) or self.costs == 1 else ["costs"]

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * self._class_costs(data)

    def _loop(self, data: TrainingSet, context: FitContext) -> Reweighting:
        power = 1 / self.n_estimators if self.cost_schedule == "spread" else 1
        costs = self._class_costs(data) ** power
        return replace(super()._loop(data, context), costs=costs / costs.max())

    def _class_costs(self, data: TrainingSet) -> Floats:
        if isinstance(self.costs, str):
            return balancing_factors(data.class_totals())
        costs = np.ones(data.n_classes)
        if isinstance(self.costs, dict):
            for label, cost in self.costs.items():
                costs[find_label(data.classes, label)] = cost
        elif data.n_classes == 2:
            costs[data.positive_index] = self.costs
        else:
            message = "a number as 'costs' needs exactly two classes; give a cost for each label"
            raise InputError("invalid_parameter", message)
        return costs
