"""Forests: deep trees, each grown on its own random rows and features, and averaged."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.learners.base import Classifier, Regressor, balancing_factors
from woodlot.learners.bootstrap import (
    OutOfBag,
    leaving_time_to_score,
    member_weights,
    subsample_weights,
)
from woodlot.learners.decision_tree import (
    CartLearner,
    ClassCriterion,
    MaxFeatures,
    RegressionCriterion,
    Splitter,
)
from woodlot.parameters import CountOrFraction, NonNegative, TreeCount, about, resolve_count
from woodlot.resampling.base import kept_fractions, target_class_sizes
from woodlot.resampling.under import RandomUnderSampler, UnderStrategy
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.cart.grower import CartGrower
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import TreeCollector, Trees

Bootstrap = Annotated[bool, about("Give each tree rows drawn with replacement.")]
_Draw = Callable[[np.random.Generator], Floats]

_BYTE_BINS = 255
_FINE_BINS = 2**13 - 1  # The most that random splits keep in 16 bits.
_MOST_FINE_FEATURES = 8
_ROWS_TO_COUNT_VALUES = 5000


class _Forest(CartLearner):
    # The out-of-bag score needs the rows as they are before their class weights.
    _rebalances_itself = True
    _has_oob_score = True

    n_estimators: Annotated[TreeCount, about("The number of trees.")] = field(
        default=100, kw_only=False
    )
    splitter: Splitter = "best"
    bootstrap: Bootstrap = True
    max_samples: Annotated[
        CountOrFraction | None, about("The rows drawn for each tree: a count or a share.")
    ] = None
    oob_score: Annotated[
        bool, about("Score each training row with the trees that did not draw it.")
    ] = False
    max_bins: Annotated[
        Literal["auto"] | Annotated[int, Field(ge=2, le=_BYTE_BINS)] | None,
        about("The most bins for a numeric feature; 'auto' suits the table, null splits exactly."),
    ] = "auto"
    verbose: Annotated[
        bool | Annotated[int, Field(ge=0)], about("Write progress to standard error.")
    ] = 0

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.oob_score and not self._leaves_rows_out():
            message = "oob_score needs trees that leave rows out; set bootstrap or max_samples"
            raise InputError("invalid_parameter", message)

    def _leaves_rows_out(self) -> bool:
        return self.bootstrap or self.max_samples is not None

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators

    def _count_bootstrap_draws(self, n_rows: int) -> int:
        return resolve_count(self.max_samples or 1.0, n_rows) if self.bootstrap else 0

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        resampled = data.resampled()
        data, class_factors = self._class_weighted(resampled), self._class_factors(resampled)
        grower = self._grower(
            data,
            context,
            random_splits=self.splitter == "random",
            max_bins=_auto_bins(data.features) if self.max_bins == "auto" else self.max_bins,
            regularises_categories=True,
        )
        collector, finished = TreeCollector(self.n_estimators), itertools.count(1)

        def collect(index: int, tree: Trees) -> None:
            collector.add(index, tree)
            self._say_progress(next(finished))

        # The grower has the codes, so the values need not travel to a cluster.
        rows = replace(data, features=data.features.with_values(np.empty((data.n_rows, 0))))
        draw = partial(self._tree_weights, rows, class_factors)
        grow = partial(self._grow, grower, draw, data.targets.astype(np.float64), context)
        growing = context.after_preparation()
        growing = leaving_time_to_score(growing) if self.oob_score else growing
        self._n_members = growing.run_members(grow, self.n_estimators, collect)
        trees = collector.trees()
        if self.oob_score:
            self._score_out_of_bag(trees.unstack(), draw, resampled, context)
        return TreeEnsemble.averaging(trees)

    def _grow(
        self, grower: CartGrower, draw: _Draw, targets: Floats, context: FitContext, index: int
    ) -> tuple[Trees, list[WarningItem]]:
        random = np.random.default_rng([context.seed, index])
        weights = draw(random)
        tree = grower.grow(targets, weights, int(random.integers(2**63)), context)
        return self._as_voter(self._pruned(tree)), [*context.warnings]

    def _tree_weights(
        self, data: TrainingSet, class_factors: Floats, random: np.random.Generator
    ) -> Floats:
        weights = self._eligible_weights(data, random)
        return member_weights(
            weights, class_factors, self.max_samples, random, replace=self.bootstrap
        )

    def _eligible_weights(self, data: TrainingSet, random: np.random.Generator) -> Floats:
        return data.weights

    def _as_voter(self, tree: Trees) -> Trees:
        return tree

    def _say_progress(self, n_finished: int) -> None:
        if self.verbose and n_finished % max(1, self.n_estimators // 10) == 0:
            print(f"grew {n_finished} of {self.n_estimators} trees", file=sys.stderr)

    def _score_out_of_bag(
        self, trees: list[Trees], draw: _Draw, data: TrainingSet, context: FitContext
    ) -> None:
        out_of_bag = OutOfBag(data)

        def score(index: int) -> tuple[Integers, Floats]:
            # Drawing the sample again costs less than keeping every tree's.
            weights = draw(np.random.default_rng([context.seed, index]))
            rows = OutOfBag.rows_left_out(weights)
            return rows, TreeEnsemble.averaging(trees[index]).predict(data.features.values[rows])

        for batch in spans(len(trees), 2 * context.n_threads):
            for rows, outputs in run_all(score, range(len(trees))[batch], context.n_threads):
                out_of_bag.add(rows, outputs)
        out_of_bag.record_on(self, context)


def _auto_bins(features: FeatureMatrix) -> int:
    """Fine bins where few features are continuous, and otherwise the faster ones that fit a byte.

    With few such features, a new row often shares all its coarse bins with a training row. Every
    tree that drew that row then repeats its target, and the forest no longer averages noise away.
    """
    sample = features.values[:: 1 + features.n_rows // _ROWS_TO_COUNT_VALUES]
    n_continuous = 0
    for feature in np.flatnonzero(features.category_counts == 0):
        n_continuous += len(np.unique(sample[:, feature])) > _BYTE_BINS
        if n_continuous > _MOST_FINE_FEATURES:
            return _BYTE_BINS
    return _FINE_BINS


class _ForestClassifier(Classifier, _Forest):
    criterion: ClassCriterion = "gini"
    max_features: MaxFeatures = "sqrt"
    class_weight: Annotated[
        Literal["balanced", "balanced_subsample"] | dict[Any, NonNegative] | None,
        about("A weight for each label, or equal class totals: overall, or in each tree's sample."),
    ] = None
    voting: Annotated[
        Literal["soft", "hard"], about("Average the trees' class shares, or count their votes.")
    ] = "soft"

    def _tree_weights(
        self, data: TrainingSet, class_factors: Floats, random: np.random.Generator
    ) -> Floats:
        weights = super()._tree_weights(data, class_factors, random)
        if self.class_weight != "balanced_subsample":
            return weights
        totals = np.bincount(data.targets, weights, data.n_classes).astype(np.float64)
        balanced: Floats = weights * balancing_factors(totals)[data.targets]
        return balanced

    def _as_voter(self, tree: Trees) -> Trees:
        if self.voting == "soft":
            return tree
        return tree.with_values(np.eye(tree.values.shape[1])[tree.values.argmax(axis=1)])


class _ForestRegressor(Regressor, _Forest):
    criterion: RegressionCriterion = "squared_error"
    max_features: MaxFeatures = 1.0


class RandomForestClassifier(_ForestClassifier):
    """The best splits on random features, in bootstrap samples (Breiman 2001)."""


class RandomForestRegressor(_ForestRegressor):
    """The best splits in bootstrap samples (Breiman 2001)."""


class ExtraTreesClassifier(_ForestClassifier):
    """Random thresholds on random features, in all rows (Geurts, Ernst and Wehenkel 2006)."""

    splitter: Splitter = "random"
    bootstrap: Bootstrap = False


class ExtraTreesRegressor(_ForestRegressor):
    """Random thresholds, in all rows (Geurts, Ernst and Wehenkel 2006)."""

    splitter: Splitter = "random"
    bootstrap: Bootstrap = False


class BalancedRandomForestClassifier(_ForestClassifier):
    """Each tree draws equally many rows of each class (Chen, Liaw and Breiman 2004)."""

    sampling_strategy: UnderStrategy = "all"
    replacement: Annotated[bool, about("Draw each class's rows with replacement.")] = True
    bootstrap: Annotated[bool, about("Draw again, with replacement, from the balanced rows.")] = (
        False
    )

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if not isinstance(self.sampling_strategy, str):
            RandomUnderSampler(sampling_strategy=self.sampling_strategy)._check_data(data)

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * kept_fractions(self.sampling_strategy, data)

    def _leaves_rows_out(self) -> bool:
        return True

    def _eligible_weights(self, data: TrainingSet, random: np.random.Generator) -> Floats:
        weights = np.zeros(data.n_rows)
        for index, size in enumerate(
            target_class_sizes(self.sampling_strategy, data, growing=False)
        ):
            own = data.weights * (data.targets == index)
            if own.any():
                weights += subsample_weights(own, size, random, replace=self.replacement)
        return weights
