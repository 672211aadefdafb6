"""AdaBoost variants for imbalanced classes: RUSBoost, EasyEnsemble and BalanceCascade.

Each under-samples the majority classes many times over, once per round or per subset. Unlike one
under-sampling before the fit, that lets every majority row contribute.
"""

import itertools
import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.adaboost import (
    BaseAdaBoost,
    DecisionTree,
    LearningRate,
    MaxRounds,
    about_estimator,
)
from woodlot.learners.adaboost_loop import AdaBoostLoop, AdaBoostVote, votes_to_ensemble
from woodlot.learners.boosting.rounds import time_is_up
from woodlot.learners.boosting.staged import BoostedClassifier
from woodlot.learners.bootstrap import draw_by_weight
from woodlot.learners.decision_tree import DecisionTreeClassifier
from woodlot.learners.meta_estimators import NestedLearner
from woodlot.parameters import TreeCount, about
from woodlot.resampling.base import kept_fractions, target_class_sizes
from woodlot.resampling.under import RandomUnderSampler, UnderStrategy
from woodlot.runtime.threads import run_all
from woodlot.trees.ensemble import TreeEnsemble

_ROWS_PER_LEAF = 25
_MAX_DEFAULT_DEPTH = 6


class _UnderSamplingBoosting(BoostedClassifier, BaseAdaBoost):
    """What the three variants share: a sampling strategy, and a default tree to suit it."""

    estimator: Annotated[
        NestedLearner | None, about_estimator("of depth 1 to 6, by the size of a sample")
    ] = None
    learning_rate: LearningRate = 0.5
    sampling_strategy: UnderStrategy = "auto"

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if self.sampling_strategy != "auto":
            RandomUnderSampler(sampling_strategy=self.sampling_strategy)._check_data(data)

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * kept_fractions(self.sampling_strategy, data)

    def _default_tree(self, data: TrainingSet) -> DecisionTree:
        """A tree whose depth grows with the sample size.

        A deep tree would fit a small sample perfectly, which ends boosting after one round.
        """
        sample_sizes = self._sample_sizes(data)
        by_rows = min(int(math.log2(sample_sizes.sum() / _ROWS_PER_LEAF)), _MAX_DEFAULT_DEPTH)
        by_classes = math.ceil(math.log2(np.count_nonzero(sample_sizes)))
        return DecisionTreeClassifier(max_depth=max(1, by_rows, by_classes))

    def _sample_sizes(self, data: TrainingSet) -> Integers:
        """The number of rows of each class in one sample."""
        wanted = target_class_sizes(self.sampling_strategy, data, growing=False)
        sample_sizes: Integers = np.minimum(wanted, data.class_sizes())
        return sample_sizes


def _rows_by_class(data: TrainingSet) -> list[Integers]:
    has_weight = data.weights > 0
    return [np.flatnonzero(has_weight & (data.targets == index)) for index in range(data.n_classes)]


class RUSBoostClassifier(_UnderSamplingBoosting):
    """RUSBoost (Seiffert, Khoshgoftaar, Van Hulse and Napolitano 2010): a new sample each round.

    Each class starts with the total weight that it has in a sample, and the majority classes are
    drawn by weight. Otherwise a tree grown on balanced rows would have its error measured on
    imbalanced ones, and boosting would soon stop.
    """

    n_estimators: MaxRounds = 100
    learning_rate: LearningRate = 0.2

    def _initial_weights(self, data: TrainingSet) -> Floats:
        fractions = kept_fractions(self.sampling_strategy, data).clip(max=1)
        weights: Floats = data.weights * fractions[data.targets]
        return weights

    def _loop(self, data: TrainingSet, context: FitContext) -> AdaBoostLoop:
        classes = list(zip(_rows_by_class(data), self._sample_sizes(data).tolist(), strict=True))

        def sampler(weights: Floats, rng: np.random.Generator) -> Floats:
            drawn = weights.copy()
            for rows, sample_size in classes:
                if sample_size < len(rows):
                    drawn[rows] = draw_by_weight(weights[rows], sample_size, rng)
            return drawn

        return replace(super()._loop(data, context), sampler=sampler)


class _SubsetBoosting(_UnderSamplingBoosting):
    """Boosts several balanced subsets, and lets all their trees vote (Liu, Wu and Zhou 2009)."""

    _adds_rounds = False  # The trees are ordered by subset, not by round.

    n_estimators: Annotated[
        TreeCount, about("The number of subsets, each of which is boosted.")
    ] = 10
    n_rounds: Annotated[
        TreeCount, about("The maximum number of boosting rounds on each subset.")
    ] = 20

    def _max_rounds(self) -> int:
        return self.n_rounds

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators * self.n_rounds

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        loop = self._loop(data, context)
        votes = self._fit_votes(loop, context.after_preparation())
        self._record_rounds([round_ for vote in votes for round_ in vote.rounds], context)
        return votes_to_ensemble(votes, data.n_classes)

    def _fit_votes(self, loop: AdaBoostLoop, context: FitContext) -> list[AdaBoostVote]:
        """Boost up to `n_estimators` subsets."""
        raise NotImplementedError

    def _boost_subset(
        self, loop: AdaBoostLoop, pools: list[Integers], index: int, context: FitContext
    ) -> AdaBoostVote:
        """Boost subset number `index`, drawn from each class's pool of candidate rows."""
        rng, weights = np.random.default_rng([context.seed, index]), np.zeros(loop.data.n_rows)
        for pool, sample_size in zip(pools, self._sample_sizes(loop.data), strict=True):
            rows = rng.choice(pool, sample_size, replace=False)
            weights[rows] = loop.data.weights[rows]
        subset_context = replace(context, seed=int(rng.integers(2**32)), on_progress=None)
        return loop.vote(self._boost(loop, weights, subset_context), weights)


class EasyEnsembleClassifier(_SubsetBoosting):
    """EasyEnsemble: AdaBoost on balanced subsets that are drawn independently."""

    def _fit_votes(self, loop: AdaBoostLoop, context: FitContext) -> list[AdaBoostVote]:
        pools, n_finished = _rows_by_class(loop.data), itertools.count(1)

        def boost(index: int) -> AdaBoostVote | None:
            if index and time_is_up(context):
                return None
            vote = self._boost_subset(loop, pools, index, context)
            context.report_progress(next(n_finished) / self.n_estimators)
            return vote

        votes = run_all(boost, range(self.n_estimators), context.n_threads)
        return [vote for vote in votes if vote is not None]


class BalanceCascadeClassifier(_SubsetBoosting):
    """BalanceCascade: AdaBoost on balanced subsets, each drawn from the rows that are still hard.

    After each stage, a majority class drops the rows with the largest margins. It drops the same
    fraction every time, chosen so that exactly one sample's worth is left for the last stage.
    """

    def _fit_votes(self, loop: AdaBoostLoop, context: FitContext) -> list[AdaBoostVote]:
        pools, sample_sizes = _rows_by_class(loop.data), self._sample_sizes(loop.data)
        rng = np.random.default_rng([context.seed, self.n_estimators])
        votes = []
        for index in range(self.n_estimators):
            votes.append(self._boost_subset(loop, pools, index, context))
            context.report_progress(len(votes) / self.n_estimators)
            stages_left = self.n_estimators - len(votes)
            if not stages_left or time_is_up(context):
                break
            for class_index, (pool, sample_size) in enumerate(
                zip(pools, sample_sizes, strict=True)
            ):
                if sample_size < len(pool):
                    size = round(len(pool) * (sample_size / len(pool)) ** (1 / stages_left))
                    # Margins often tie. Ties are broken at random, not by row order.
                    margins = loop.margins(votes[-1].rounds, pool)
                    hardest_first = np.lexsort((rng.random(len(pool)), margins))
                    pools[class_index] = np.sort(pool[hardest_first[:size]])
        return votes
