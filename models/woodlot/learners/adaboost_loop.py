"""The AdaBoost loop, for SAMME (Zhu, Zou, Rosset and Hastie 2009) and R2 (Drucker 1997).

Each tree gives each row a loss from 0 to 1. In classification the loss is 1 if the row is
misclassified. With K classes (K = 2 for regression), both methods then take the same steps:

    error            = the weighted mean loss
    estimator_weight = learning_rate * (ln((1 - error) / error) + ln(K - 1))
    row weight      *= exp(-estimator_weight * (1 - loss)), then normalised

The learners in `adaboost` and `balanced_adaboost` differ in how they configure this loop.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.objectives import default_objective
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees
from woodlot.trees.predict import Traverser

RowLoss = Literal["linear", "square", "exponential"]
RowSampler = Callable[[Floats, np.random.Generator], Floats]
"""Takes row weights, and returns those of a random sample to grow one tree on."""

_MIN_ROW_WEIGHT = float(np.finfo(np.float64).eps)
_TOLERANCE = 1e-10
_MAX_DRAWS = 10
"""How many samples a round may try, to find a tree that is better than chance."""
_MAX_MEAN_MARGIN = 4.0
"""The largest mean margin, in log odds (98%), allowed for the hardest class. See `vote`."""


class AdaBoostRound(NamedTuple):
    """One fitted tree, its weight in the ensemble, and its weighted training error."""

    tree: Trees
    estimator_weight: float
    error: float


class AdaBoostVote(NamedTuple):
    """The rounds of one run of the loop, which classify by a weighted vote."""

    rounds: list[AdaBoostRound]
    temperature: float
    """The summed estimator weights are divided by this to give log odds."""


@dataclass(frozen=True)
class AdaBoostLoop:
    """Runs AdaBoost on any subset of one training set, which is binned only once."""

    data: TrainingSet
    grow: Callable[[Floats, int], Trees]
    """Takes a weight for every row of `data` and a seed, and returns a tree."""
    class_weighted: Callable[[TrainingSet], TrainingSet]
    """Applies the tree's own `class_weight`, which affects its splits but not its error."""
    learning_rate: float
    loss: RowLoss = "linear"
    sampler: RowSampler | None = None
    costs: Floats | None = None
    """AdaC2's cost for each class, which multiplies the row weights before every round."""

    def rounds(self, weights: Floats, rng: np.random.Generator) -> Iterator[AdaBoostRound]:
        """Boost the rows of positive weight, until a tree is perfect or no better than chance."""
        rows = np.flatnonzero(weights)
        values, targets = self._values_of(rows), self.data.targets[rows]
        n_classes = max(2, len(np.unique(targets))) if self.data.n_classes else 2
        total_weight = weights.sum()
        for_tree = self.class_weighted(replace(self.data, weights=weights)).weights
        tree_factors = for_tree[rows] / weights[rows] * total_weight
        weights, total_estimator_weight, is_first = weights[rows] / total_weight, 0.0, True
        while True:
            if self.costs is not None:
                weights = weights * self.costs[targets]
            weights = np.maximum(weights / weights.sum(), _MIN_ROW_WEIGHT)
            # A classifier retries, since one unlucky sample does not prove that boosting has
            # converged. A regressor that continues past this point only fits its outliers.
            for _ in range(_MAX_DRAWS if self.sampler and self.data.n_classes else 1):
                tree = self._grow_tree(rows, weights * tree_factors, rng)
                losses = self._losses(tree, values, targets)
                error = float((weights * losses).sum() / weights.sum())
                if error < 1 - 1 / n_classes - _TOLERANCE:
                    break
            else:
                if is_first:  # A model needs at least one tree.
                    yield AdaBoostRound(tree, 0.0, error)
                return
            if error == 0:
                # The formula gives an infinite weight. This finite one also outvotes all earlier
                # trees.
                yield AdaBoostRound(tree, total_estimator_weight + _MAX_MEAN_MARGIN, 0.0)
                return
            estimator_weight = self.learning_rate * math.log((1 - error) / error * (n_classes - 1))
            yield AdaBoostRound(tree, estimator_weight, error)
            weights = weights * np.exp(estimator_weight * (losses - losses.max()))
            total_estimator_weight, is_first = total_estimator_weight + estimator_weight, False

    def vote(self, rounds: list[AdaBoostRound], weights: Floats) -> AdaBoostVote:
        """The rounds with a temperature that keeps their probabilities from saturating.

        Summed votes estimate log odds while the classes overlap (Friedman, Hastie and Tibshirani
        2000). Once the training rows are separated, the sums grow without bound and every
        probability would be 0 or 1. The temperature caps the mean margin of the hardest class.
        """
        rows = np.flatnonzero(weights)
        targets = self.data.targets[rows]
        margin_sums = np.bincount(targets, weights[rows] * self.margins(rounds, rows))
        totals = np.bincount(targets, weights[rows])
        min_margin = (margin_sums[totals > 0] / totals[totals > 0]).min()
        return AdaBoostVote(rounds, max(1.0, float(min_margin) / _MAX_MEAN_MARGIN))

    def margins(self, rounds: list[AdaBoostRound], rows: Integers) -> Floats:
        """For each row, the votes for its true class minus the most votes for another class."""
        model = votes_to_ensemble([AdaBoostVote(rounds, 1.0)], self.data.n_classes)
        scores, targets = model.raw_scores(self._values_of(rows)), self.data.targets[rows]
        if self.data.n_classes == 2:
            return np.where(targets, scores[:, 0], -scores[:, 0])
        true_class = np.arange(len(rows)), targets
        true_scores = scores[true_class]
        scores[true_class] = 0.0
        margins: Floats = true_scores - scores.max(axis=1)
        return margins

    def _values_of(self, rows: Integers) -> Floats:
        values = self.data.features.values
        return np.require(values[rows] if len(rows) < len(values) else values, float, ["C", "W"])

    def _grow_tree(self, rows: Integers, weights: Floats, rng: np.random.Generator) -> Trees:
        all_weights = np.zeros(self.data.n_rows)
        all_weights[rows] = weights
        if self.sampler is not None:
            all_weights = self.sampler(all_weights, rng)
        return self.grow(all_weights, int(rng.integers(2**63)))

    def _losses(self, tree: Trees, values: Floats, targets: Array) -> Floats:
        """Each row's loss under one tree, from 0 to 1."""
        leaves = Traverser(tree).leaves(values)[:, 0]
        if self.data.n_classes:
            return np.asarray(tree.values.argmax(axis=1)[leaves] != targets, np.float64)
        residuals: Floats = np.abs(tree.values[leaves, 0] - targets)
        residuals /= residuals.max() or 1.0
        if self.loss == "linear":
            return residuals
        return residuals**2 if self.loss == "square" else -np.expm1(-residuals)


def concatenate_trees(rounds: Sequence[AdaBoostRound]) -> Trees:
    """The rounds' trees, with each tree's split gains scaled to sum to its estimator weight.

    Feature importances then count each tree by its estimator weight, as in scikit-learn.
    """
    trees = Trees.concatenate([round_.tree for round_ in rounds])
    gains = trees.nodes["gain"]
    totals = np.add.reduceat(gains, trees.roots)
    gains /= np.repeat(np.where(totals > 0, totals, 1.0), trees.sizes)
    gains *= np.repeat([round_.estimator_weight for round_ in rounds], trees.sizes)
    return trees


def votes_to_ensemble(votes: Sequence[AdaBoostVote], n_classes: int) -> TreeEnsemble:
    """One ensemble in which each leaf gives its tree's estimator weight to its majority class.

    The divisor is the sum of the temperatures, so the raw scores are log odds.
    """
    rounds = [round_ for vote in votes for round_ in vote.rounds]
    trees = concatenate_trees(rounds)
    node_weights = np.repeat([round_.estimator_weight for round_ in rounds], trees.sizes)
    leaf_votes = np.zeros_like(trees.values)
    leaf_votes[np.arange(len(leaf_votes)), trees.values.argmax(axis=1)] = node_weights
    leaf_votes = np.diff(leaf_votes) if n_classes == 2 else leaf_votes
    divisor = sum(vote.temperature for vote in votes)
    base = np.zeros(leaf_votes.shape[1])
    link = default_objective(n_classes).link
    return TreeEnsemble(replace(trees, values=leaf_votes), base, divisor, link.name)
