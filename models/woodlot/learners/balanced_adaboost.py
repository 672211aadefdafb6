"""AdaBoost with under-sampling inside, so that no row of a large class is lost for good."""

import itertools
import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.adaboost import AdaptiveBooster, Rounds, SayFactor, Tree, weak_tree
from woodlot.learners.adaboost_loop import Ballot, Reweighting, tallied
from woodlot.learners.boosting.rounds import BoostedClassifier, time_is_up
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


class _UnderSampling(BoostedClassifier, AdaptiveBooster):
    estimator: Annotated[
        NestedLearner | None, weak_tree("of depth 1 to 6, by the size of a sample")
    ] = None
    learning_rate: SayFactor = 0.5
    sampling_strategy: UnderStrategy = "auto"

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        if self.sampling_strategy != "auto":
            RandomUnderSampler(sampling_strategy=self.sampling_strategy)._check_data(data)

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * kept_fractions(self.sampling_strategy, data)

    def _default_tree(self, data: TrainingSet) -> Tree:
        """A deep tree is perfect on a small sample, which ends boosting after one round."""
        quotas = self._quotas(data)
        by_rows = min(int(math.log2(quotas.sum() / _ROWS_PER_LEAF)), _MAX_DEFAULT_DEPTH)
        by_classes = math.ceil(math.log2(np.count_nonzero(quotas)))
        return DecisionTreeClassifier(max_depth=max(1, by_rows, by_classes))

    def _quotas(self, data: TrainingSet) -> Integers:
        """How many rows of each class a sample has."""
        wanted = target_class_sizes(self.sampling_strategy, data, growing=False)
        quotas: Integers = np.minimum(wanted, data.class_sizes())
        return quotas


def _rows_by_class(data: TrainingSet) -> list[Integers]:
    has_weight = data.weights > 0
    return [np.flatnonzero(has_weight & (data.targets == index)) for index in range(data.n_classes)]


class RUSBoostClassifier(_UnderSampling):
    """RUSBoost (Seiffert, Khoshgoftaar, Van Hulse and Napolitano 2010): a new sample each round.

    Classes start with the weight that they have in a sample, and the large ones are drawn by
    weight. Otherwise trees grown on balanced rows are judged on unbalanced ones, and soon fail.
    """

    n_estimators: Rounds = 100
    learning_rate: SayFactor = 0.2

    def _first_weights(self, data: TrainingSet) -> Floats:
        shares = kept_fractions(self.sampling_strategy, data).clip(max=1)
        weights: Floats = data.weights * shares[data.targets]
        return weights

    def _loop(self, data: TrainingSet, context: FitContext) -> Reweighting:
        classes = list(zip(_rows_by_class(data), self._quotas(data).tolist(), strict=True))

        def draw(weights: Floats, random: np.random.Generator) -> Floats:
            drawn = weights.copy()
            for rows, quota in classes:
                if quota < len(rows):
                    drawn[rows] = draw_by_weight(weights[rows], quota, random)
            return drawn

        return replace(super()._loop(data, context), draw=draw)


class _SubsetBoosting(_UnderSampling):
    """Boosts several balanced subsets, and all their trees vote (Liu, Wu and Zhou 2009)."""

    _adds_rounds = False  # The trees are ordered by subset, not by round.

    n_estimators: Annotated[
        TreeCount, about("The number of subsets, each of which is boosted.")
    ] = 10
    n_rounds: Annotated[TreeCount, about("The most boosting rounds on each subset.")] = 20

    def _most_rounds(self) -> int:
        return self.n_rounds

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators * self.n_rounds

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        loop = self._loop(data, context)
        ballots = self._ballots(loop, context.after_preparation())
        self._record([each for ballot in ballots for each in ballot.rounds], context)
        return tallied(ballots, data.n_classes)

    def _ballots(self, loop: Reweighting, context: FitContext) -> list[Ballot]:
        raise NotImplementedError

    def _boost_subset(
        self, loop: Reweighting, pools: list[Integers], index: int, context: FitContext
    ) -> Ballot:
        """Boost each class's quota of rows, drawn from its pool."""
        random, weights = np.random.default_rng([context.seed, index]), np.zeros(loop.data.n_rows)
        for pool, quota in zip(pools, self._quotas(loop.data), strict=True):
            rows = random.choice(pool, quota, replace=False)
            weights[rows] = loop.data.weights[rows]
        own_context = replace(context, seed=int(random.integers(2**32)), on_progress=None)
        return loop.ballot(self._boost(loop, weights, own_context), weights)


class EasyEnsembleClassifier(_SubsetBoosting):
    """EasyEnsemble, whose subsets are drawn independently."""

    def _ballots(self, loop: Reweighting, context: FitContext) -> list[Ballot]:
        pools, finished = _rows_by_class(loop.data), itertools.count(1)

        def boost(index: int) -> Ballot | None:
            if index and time_is_up(context):
                return None
            ballot = self._boost_subset(loop, pools, index, context)
            context.report_progress(next(finished) / self.n_estimators)
            return ballot

        ballots = run_all(boost, range(self.n_estimators), context.n_threads)
        return [ballot for ballot in ballots if ballot is not None]


class BalanceCascadeClassifier(_SubsetBoosting):
    """BalanceCascade, which draws each subset from the rows that are still hard.

    After each stage a large class loses the same share of its rows, those that the stage got most
    clearly right, so that just its quota is left for the last.
    """

    def _ballots(self, loop: Reweighting, context: FitContext) -> list[Ballot]:
        pools, quotas = _rows_by_class(loop.data), self._quotas(loop.data)
        random = np.random.default_rng([context.seed, self.n_estimators])
        ballots = []
        for index in range(self.n_estimators):
            ballots.append(self._boost_subset(loop, pools, index, context))
            context.report_progress(len(ballots) / self.n_estimators)
            stages_left = self.n_estimators - len(ballots)
            if not stages_left or time_is_up(context):
                break
            for label, (pool, quota) in enumerate(zip(pools, quotas, strict=True)):
                if quota < len(pool):
                    size = round(len(pool) * (quota / len(pool)) ** (1 / stages_left))
                    # Few trees give many equal leads, which the table's order must not settle.
                    leads = loop.leads(ballots[-1].rounds, pool)
                    pools[label] = np.sort(
                        pool[np.lexsort((random.random(len(pool)), leads))[:size]]
                    )
        return ballots
