"""AdaBoost: each tree is fitted with more weight on the rows that earlier trees got wrong.

This module has the parameters and the plain variants: SAMME, AdaBoost.R2 and the cost-sensitive
AdaC2. The arithmetic is in `adaboost_loop`. The base estimator is always one decision tree.
"""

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
from woodlot.learners.adaboost_loop import (
    AdaBoostLoop,
    AdaBoostRound,
    RowLoss,
    concatenate_trees,
    votes_to_ensemble,
)
from woodlot.learners.base import (
    Classifier,
    ClassWeight,
    Learner,
    Regressor,
    balancing_factors,
    is_unequal_mapping,
)
from woodlot.learners.boosting.rounds import timed_rounds
from woodlot.learners.boosting.staged import BoostedClassifier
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

DecisionTree = DecisionTreeClassifier | DecisionTreeRegressor
MaxRounds = Annotated[TreeCount, about("The maximum number of boosting rounds.")]
LearningRate = Annotated[
    float, Field(gt=0, le=100), about("A factor on each tree's estimator weight.")
]
BoostBy = Annotated[
    Literal["reweighting", "resampling"],
    about("Grow each tree on the weighted rows, or on rows drawn in proportion to the weights."),
]


_MEDIAN_BLOCK_CELLS = 2**18


def about_estimator(default: str) -> Any:
    """The description of the `estimator` parameter, whose default differs between learners."""
    return about(f"The decision tree to boost; null is {default}.")


class BaseAdaBoost(Learner):
    """Runs an `AdaBoostLoop` on a decision tree. Variants override `_loop` to configure it."""

    _adds_rounds = True

    estimator: Annotated[NestedLearner | None, about_estimator("a stump")] = field(
        default=None, kw_only=False
    )
    n_estimators: MaxRounds = 50
    learning_rate: LearningRate = 1.0
    max_bins: MaxBins = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.estimator is None:
            return
        tree_class = (
            DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor
        )
        if not isinstance(self.estimator, tree_class):
            raise InputError(
                "invalid_parameter",
                f"{type(self).__name__} boosts single trees, so 'estimator' must be a "
                f"decision_tree ({tree_class.__name__}), not {type(self.estimator).__name__}",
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

    def _default_tree(self, data: TrainingSet) -> DecisionTree:
        return DecisionTreeClassifier(max_depth=1)

    def _loop(self, data: TrainingSet, context: FitContext) -> AdaBoostLoop:
        tree = (
            self.estimator if isinstance(self.estimator, DecisionTree) else self._default_tree(data)
        )
        grower = tree._grower(
            data,
            tree._nested_context(context),
            random_splits=tree.splitter == "random",
            max_bins=self.max_bins,
        )
        targets, tree_seed = (
            data.targets.astype(np.float64),
            tree._nested_context(FitContext()).seed,
        )

        def grow(weights: Floats, seed: int) -> Trees:
            return tree._pruned(grower.grow(targets, weights, seed ^ tree_seed, context))

        return AdaBoostLoop(data, grow, tree._class_weighted, float(self.learning_rate))

    def _boost(
        self, loop: AdaBoostLoop, weights: Floats, context: FitContext
    ) -> list[AdaBoostRound]:
        """Run the loop from these row weights, up to the round limit or the time limit."""
        rounds = loop.rounds(weights, np.random.default_rng(context.seed))
        return list(timed_rounds(rounds, self._max_rounds(), context))

    def _max_rounds(self) -> int:
        return self.n_estimators

    def _record_rounds(self, rounds: list[AdaBoostRound], context: FitContext) -> None:
        """Set scikit-learn's fitted attributes."""
        self.estimator_weights_ = np.array([round_.estimator_weight for round_ in rounds])
        self.estimator_errors_ = np.array([round_.error for round_ in rounds])
        context.report_progress(1)

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        loop, weights = self._loop(data, context), self._initial_weights(data)
        rounds = self._boost(loop, weights, context.after_preparation())
        self._record_rounds(rounds, context)
        if data.n_classes:
            return votes_to_ensemble([loop.vote(rounds, weights)], data.n_classes)
        return WeightedMedian(concatenate_trees(rounds), self.estimator_weights_.copy())

    def _initial_weights(self, data: TrainingSet) -> Floats:
        return data.weights


class _PlainAdaBoost(BaseAdaBoost):
    """AdaBoost on all rows, as opposed to the under-sampling variants in `balanced_adaboost`."""

    boost_by: BoostBy = "reweighting"

    def _loop(self, data: TrainingSet, context: FitContext) -> AdaBoostLoop:
        loop, size = super()._loop(data, context), int(np.count_nonzero(data.weights))
        if self.boost_by == "reweighting":
            return loop
        return replace(loop, sampler=lambda weights, rng: draw_by_weight(weights, size, rng))


class AdaBoostClassifier(BoostedClassifier, _PlainAdaBoost):
    """AdaBoost by SAMME. See `estimator_weights_` and `estimator_errors_` after a fit."""

    class_weight: ClassWeight = None


class AdaBoostRegressor(Regressor, _PlainAdaBoost):
    """AdaBoost.R2, which predicts the median of its trees, weighted by `estimator_weights_`."""

    estimator: Annotated[NestedLearner | None, about_estimator("one of depth 3")] = field(
        default=None, kw_only=False
    )
    boost_by: BoostBy = "resampling"
    loss: Annotated[
        RowLoss,
        about("How a row's loss grows with its absolute error, relative to the largest error."),
    ] = "linear"

    def _default_tree(self, data: TrainingSet) -> DecisionTree:
        return DecisionTreeRegressor(max_depth=3)

    def _loop(self, data: TrainingSet, context: FitContext) -> AdaBoostLoop:
        return replace(super()._loop(data, context), loss=self.loss)

    def staged_predict(self, X: Any, *, exposure: Any = None) -> Iterator[Floats]:
        """The predictions after each round. `exposure` is as for `predict`."""
        values = self._feature_values(X)
        assert isinstance(self._predictor, WeightedMedian)
        for n_trees in range(1, len(self._predictor.estimator_weights) + 1):
            outputs = self._predictor.predict_first(n_trees, values, thread_count(self.n_jobs))
            yield self._as_totals(outputs[:, 0], exposure)


class CostSensitiveAdaBoostClassifier(BoostedClassifier, _PlainAdaBoost):
    """AdaC2 (Sun, Kamel, Wong and Wang 2007): class costs enter every weight update.

    Costs compound over rounds. A cost of 2 in each of 50 rounds favours a class by 2^50 to 1, and
    weak trees then predict only that class. So by default each round applies `cost ** (1 /
    n_estimators)`.
    """

    costs: Annotated[
        Literal["balanced"] | dict[Any, Positive] | Positive,
        about(
            "The cost of misclassifying a row: a mapping by label (1 if omitted), one number for "
            "the positive class of two, or 'balanced' for the inverse class frequencies."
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

    def _loop(self, data: TrainingSet, context: FitContext) -> AdaBoostLoop:
        power = 1 / self.n_estimators if self.cost_schedule == "spread" else 1
        costs = self._class_costs(data) ** power
        return replace(super()._loop(data, context), costs=costs / costs.max())

    def _class_costs(self, data: TrainingSet) -> Floats:
        """The `costs` parameter as one cost per class."""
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


@dataclass(frozen=True, eq=False)
class WeightedMedian(TreePredictor, kind="weighted_median"):
    """The predictor of AdaBoost.R2: the weighted median of the trees' predictions.

    That is the lowest prediction with at least half of the total estimator weight at or below it.
    """

    trees: Trees
    estimator_weights: Floats = field(metadata={"stored_as": "says"})

    @cached_property
    def _ensemble(self) -> TreeEnsemble:
        return TreeEnsemble.averaging(self.trees)

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.predict_first(len(self.estimator_weights), values, n_threads)

    def predict_first(self, n_trees: int, values: Array, n_threads: int) -> Floats:
        """The prediction of only the first `n_trees` trees."""
        traverser, roots = self._ensemble.traverser, self.trees.roots[:n_trees]
        medians = np.empty((values.shape[0], 1))

        def fill(block: slice) -> None:
            predictions = self.trees.values[traverser.leaves(values[block])[:, :n_trees] + roots, 0]
            order = predictions.argsort(axis=1)
            cumulative = self.estimator_weights[order].cumsum(axis=1)
            middle = (cumulative >= cumulative[:, -1:] / 2).argmax(axis=1)
            rows = np.arange(len(predictions))
            medians[block, 0] = predictions[rows, order[rows, middle]]

        run_all(
            fill,
            spans(len(medians), max(1, _MEDIAN_BLOCK_CELLS // len(self.estimator_weights))),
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
            "an estimator weight is invalid",
        )
