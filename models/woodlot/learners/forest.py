"""Random forests, extra trees and balanced random forests.

Each averages deep CART trees, grown in parallel on random rows and features. A tree's random
numbers depend only on the seed and the tree's index, so the forest is the same on any number of
threads and on a cluster.
"""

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
from woodlot.base.warnings import WarningItem
from woodlot.learners.base import Classifier, Regressor, balancing_factors
from woodlot.learners.bootstrap import (
    OutOfBag,
    member_weights,
    reserve_time_for_oob,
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

Bootstrap = Annotated[bool, about("Draw each tree's rows with replacement.")]
_Sampler = Callable[[np.random.Generator], Floats]

_BYTE_BINS = 255
_FINE_BINS = 2**13 - 1  # The most bins for which random splits still use 16-bit storage.
_MAX_FEATURES_FOR_FINE_BINS = 8
_DISTINCT_SAMPLE_ROWS = 5000


class _Forest(CartLearner):
    """The parameters and the fitting loop of every forest."""

    # The out-of-bag score needs the row weights from before class weighting.
    _rebalances_itself = True
    _has_oob_score = True

    n_estimators: Annotated[TreeCount, about("The number of trees.")] = field(
        default=100, kw_only=False
    )
    splitter: Splitter = "best"
    bootstrap: Bootstrap = True
    max_samples: Annotated[
        CountOrFraction | None, about("How many rows each tree draws: a count or a fraction.")
    ] = None
    oob_score: Annotated[
        bool, about("Score each training row with the trees that did not draw it.")
    ] = False
    max_bins: Annotated[
        Literal["auto"] | Annotated[int, Field(ge=2, le=_BYTE_BINS)] | None,
        about(
            "The maximum number of bins per numeric feature; 'auto' chooses it from the data, and"
            " null finds exact splits."
        ),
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
        """Whether a tree's sample can miss some rows, which an out-of-bag score needs."""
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
        collector, n_finished = TreeCollector(self.n_estimators), itertools.count(1)

        def collect(index: int, tree: Trees) -> None:
            collector.add(index, tree)
            self._print_progress(next(n_finished))

        # The grower holds the binned features, so the raw values need not be sent to a cluster.
        without_values = replace(
            data, features=data.features.with_values(np.empty((data.n_rows, 0)))
        )
        sampler = partial(self._tree_weights, without_values, class_factors)
        grow = partial(self._grow, grower, sampler, data.targets.astype(np.float64), context)
        grow_context = context.after_preparation()
        grow_context = reserve_time_for_oob(grow_context) if self.oob_score else grow_context
        self._n_members = grow_context.run_members(grow, self.n_estimators, collect)
        trees = collector.trees()
        if self.oob_score:
            self._score_out_of_bag(trees.unstack(), sampler, resampled, context)
        return TreeEnsemble.averaging(trees)

    def _grow(
        self,
        grower: CartGrower,
        sampler: _Sampler,
        targets: Floats,
        context: FitContext,
        index: int,
    ) -> tuple[Trees, list[WarningItem]]:
        """Grow tree number `index`. It may run on another machine, so it returns its warnings."""
        rng = np.random.default_rng([context.seed, index])
        weights = sampler(rng)
        tree = grower.grow(targets, weights, int(rng.integers(2**63)), context)
        return self._apply_voting(self._pruned(tree)), [*context.warnings]

    def _tree_weights(
        self, data: TrainingSet, class_factors: Floats, rng: np.random.Generator
    ) -> Floats:
        """One tree's sample, as a weight for every row."""
        weights = self._eligible_weights(data, rng)
        return member_weights(weights, class_factors, self.max_samples, rng, replace=self.bootstrap)

    def _eligible_weights(self, data: TrainingSet, rng: np.random.Generator) -> Floats:
        """The weights that a tree's sample is drawn from. A balanced forest under-samples here."""
        return data.weights

    def _apply_voting(self, tree: Trees) -> Trees:
        """The tree as it enters the average. Hard voting makes each leaf one-hot."""
        return tree

    def _print_progress(self, n_finished: int) -> None:
        if self.verbose and n_finished % max(1, self.n_estimators // 10) == 0:
            print(f"grew {n_finished} of {self.n_estimators} trees", file=sys.stderr)

    def _score_out_of_bag(
        self, trees: list[Trees], sampler: _Sampler, data: TrainingSet, context: FitContext
    ) -> None:
        out_of_bag = OutOfBag(data)

        def score(index: int) -> tuple[Integers, Floats]:
            # Redrawing a tree's sample from its seed is cheaper than keeping every sample.
            weights = sampler(np.random.default_rng([context.seed, index]))
            rows = OutOfBag.rows_left_out(weights)
            return rows, TreeEnsemble.averaging(trees[index]).predict(data.features.values[rows])

        for batch in spans(len(trees), 2 * context.n_threads):
            for rows, outputs in run_all(score, range(len(trees))[batch], context.n_threads):
                out_of_bag.add(rows, outputs)
        out_of_bag.record_on(self, context)


def _auto_bins(features: FeatureMatrix) -> int:
    """8,191 bins if only a few features are continuous, and otherwise 255, which is faster.

    With few continuous features, a new row often falls in the same coarse bins as a training row.
    Every tree that drew that row then repeats its target, and the forest no longer averages out the
    noise.
    """
    sample = features.values[:: 1 + features.n_rows // _DISTINCT_SAMPLE_ROWS]
    n_continuous = 0
    for feature in np.flatnonzero(features.category_counts == 0):
        n_continuous += len(np.unique(sample[:, feature])) > _BYTE_BINS
        if n_continuous > _MAX_FEATURES_FOR_FINE_BINS:
            return _BYTE_BINS
    return _FINE_BINS


class _ForestClassifier(Classifier, _Forest):
    criterion: ClassCriterion = "gini"
    max_features: MaxFeatures = "sqrt"
    class_weight: Annotated[
        Literal["balanced", "balanced_subsample"] | dict[Any, NonNegative] | None,
        about(
            "A weight for each label, or equal class totals: overall ('balanced') or in each "
            "tree's sample ('balanced_subsample')."
        ),
    ] = None
    voting: Annotated[
        Literal["soft", "hard"], about("Average the trees' probabilities, or count their votes.")
    ] = "soft"

    def _tree_weights(
        self, data: TrainingSet, class_factors: Floats, rng: np.random.Generator
    ) -> Floats:
        weights = super()._tree_weights(data, class_factors, rng)
        if self.class_weight != "balanced_subsample":
            return weights
        totals = np.bincount(data.targets, weights, data.n_classes).astype(np.float64)
        balanced: Floats = weights * balancing_factors(totals)[data.targets]
        return balanced

    def _apply_voting(self, tree: Trees) -> Trees:
        if self.voting == "soft":
            return tree
        return tree.with_values(np.eye(tree.values.shape[1])[tree.values.argmax(axis=1)])


class _ForestRegressor(Regressor, _Forest):
    criterion: RegressionCriterion = "squared_error"
    max_features: MaxFeatures = 1.0


class RandomForestClassifier(_ForestClassifier):
    """A random forest: bootstrap samples, and random features per split (Breiman 2001)."""


class RandomForestRegressor(_ForestRegressor):
    """A random forest of regression trees, grown on bootstrap samples (Breiman 2001)."""


class ExtraTreesClassifier(_ForestClassifier):
    """Extremely randomised trees: random thresholds (Geurts, Ernst and Wehenkel 2006)."""

    splitter: Splitter = "random"
    bootstrap: Bootstrap = False


class ExtraTreesRegressor(_ForestRegressor):
    """Extremely randomised trees: random thresholds (Geurts, Ernst and Wehenkel 2006)."""

    splitter: Splitter = "random"
    bootstrap: Bootstrap = False


class BalancedRandomForestClassifier(_ForestClassifier):
    """A forest in which each tree draws a class-balanced sample (Chen, Liaw and Breiman 2004)."""

    sampling_strategy: UnderStrategy = "all"
    replacement: Annotated[bool, about("Draw each class's rows with replacement.")] = True
    bootstrap: Annotated[bool, about("Also bootstrap each balanced sample.")] = False

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if not isinstance(self.sampling_strategy, str):
            RandomUnderSampler(sampling_strategy=self.sampling_strategy)._check_data(data)

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * kept_fractions(self.sampling_strategy, data)

    def _leaves_rows_out(self) -> bool:
        return True

    def _eligible_weights(self, data: TrainingSet, rng: np.random.Generator) -> Floats:
        weights = np.zeros(data.n_rows)
        sizes = target_class_sizes(self.sampling_strategy, data, growing=False)
        for index, size in enumerate(sizes):
            class_weights = data.weights * (data.targets == index)
            if class_weights.any():
                weights += subsample_weights(class_weights, size, rng, replace=self.replacement)
        return weights
