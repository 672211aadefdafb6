"""The one AdaBoost loop, for SAMME (Zhu, Zou, Rosset and Hastie 2009) and R2 (Drucker 1997).

A tree gives each row a loss from 0 to 1, which for classes is whether it is wrong. With K classes
(K = 2 for regression), both methods then take the same steps:

    error  = the weighted mean loss
    say    = learning rate * (ln((1 - error) / error) + ln(K - 1))
    weight = weight * exp(-say * (1 - loss)), normalised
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
Draw = Callable[[Floats, np.random.Generator], Floats]
"""From the rows' weights to those of a random sample, on which a tree is grown."""

_LIGHTEST = float(np.finfo(np.float64).eps)
_ROUNDING = 1e-10
_MAX_DRAWS = 10
_CLEAR_LEAD = 4.0
"""The log odds (98%) by which the training rows of the hardest class may win on average."""


class Round(NamedTuple):
    tree: Trees
    say: float
    error: float


class Ballot(NamedTuple):
    """The rounds of one run of the loop."""

    rounds: list[Round]
    softening: float
    """What the votes are divided by to give log odds."""


@dataclass(frozen=True)
class Reweighting:
    """Boosts on some rows of a table that is coded once and shared."""

    data: TrainingSet
    grow: Callable[[Floats, int], Trees]
    """From a weight for every row of the table, and a seed, to a tree."""
    class_weighted: Callable[[TrainingSet], TrainingSet]
    """Applies the tree's own class weights, which shape it but do not count in its error."""
    learning_rate: float
    loss: RowLoss = "linear"
    draw: Draw | None = None
    costs: Floats | None = None
    """A factor for each class, applied to the weights before every round."""

    def rounds(self, weights: Floats, random: np.random.Generator) -> Iterator[Round]:
        """Boost the rows that have a weight, until a tree is perfect or no better than chance."""
        rows = np.flatnonzero(weights)
        values, targets = self._values_of(rows), self.data.targets[rows]
        n_choices = max(2, len(np.unique(targets))) if self.data.n_classes else 2
        table_weight = weights.sum()
        for_tree = self.class_weighted(replace(self.data, weights=weights)).weights
        tree_factors = for_tree[rows] / weights[rows] * table_weight
        weights, total_say, is_first = weights[rows] / table_weight, 0.0, True
        while True:
            if self.costs is not None:
                weights = weights * self.costs[targets]
            weights = np.maximum(weights / weights.sum(), _LIGHTEST)
            # One unlucky sample does not show that nothing is left to learn about classes.
            # A regression that goes on from there only chases its outliers.
            for _ in range(_MAX_DRAWS if self.draw and self.data.n_classes else 1):
                tree = self._tree(rows, weights * tree_factors, random)
                losses = self._losses(tree, values, targets)
                error = float((weights * losses).sum() / weights.sum())
                if error < 1 - 1 / n_choices - _ROUNDING:
                    break
            else:
                if is_first:
                    yield Round(tree, 0.0, error)
                return
            if error == 0:
                # Its say is infinite by the formula; this much outvotes all the others too.
                yield Round(tree, total_say + _CLEAR_LEAD, 0.0)
                return
            say = self.learning_rate * math.log((1 - error) / error * (n_choices - 1))
            yield Round(tree, say, error)
            weights = weights * np.exp(say * (losses - losses.max()))
            total_say, is_first = total_say + say, False

    def ballot(self, rounds: list[Round], weights: Floats) -> Ballot:
        """Soften the votes of trees that have learnt their rows by heart.

        Votes estimate log odds (Friedman, Hastie and Tibshirani 2000) while classes overlap. Once
        training rows are separated they grow without end, and every probability would be 0 or 1.
        """
        rows = np.flatnonzero(weights)
        targets = self.data.targets[rows]
        amounts = np.bincount(targets, weights[rows] * self.leads(rounds, rows))
        totals = np.bincount(targets, weights[rows])
        least_lead = (amounts[totals > 0] / totals[totals > 0]).min()
        return Ballot(rounds, max(1.0, float(least_lead) / _CLEAR_LEAD))

    def leads(self, rounds: list[Round], rows: Integers) -> Floats:
        """The votes for each row's own class, less those for its strongest rival."""
        model = tallied([Ballot(rounds, 1.0)], self.data.n_classes)
        votes, targets = model.raw_scores(self._values_of(rows)), self.data.targets[rows]
        if self.data.n_classes == 2:
            return np.where(targets, votes[:, 0], -votes[:, 0])
        own = np.arange(len(rows)), targets
        own_votes = votes[own]
        votes[own] = 0.0
        leads: Floats = own_votes - votes.max(axis=1)
        return leads

    def _values_of(self, rows: Integers) -> Floats:
        values = self.data.features.values
        return np.require(values[rows] if len(rows) < len(values) else values, float, ["C", "W"])

    def _tree(self, rows: Integers, weights: Floats, random: np.random.Generator) -> Trees:
        on_table = np.zeros(self.data.n_rows)
        on_table[rows] = weights
        if self.draw is not None:
            on_table = self.draw(on_table, random)
        return self.grow(on_table, int(random.integers(2**63)))

    def _losses(self, tree: Trees, values: Floats, targets: Array) -> Floats:
        leaves = Traverser(tree).leaves(values)[:, 0]
        if self.data.n_classes:
            return np.asarray(tree.values.argmax(axis=1)[leaves] != targets, np.float64)
        misses: Floats = np.abs(tree.values[leaves, 0] - targets)
        misses /= misses.max() or 1.0
        if self.loss == "linear":
            return misses
        return misses**2 if self.loss == "square" else -np.expm1(-misses)


def joined(rounds: Sequence[Round]) -> Trees:
    """The rounds' trees, with the gains of each scaled to add up to its say."""
    trees = Trees.concatenate([each.tree for each in rounds])
    gains = trees.nodes["gain"]
    totals = np.add.reduceat(gains, trees.roots)
    gains /= np.repeat(np.where(totals > 0, totals, 1.0), trees.sizes)
    gains *= np.repeat([each.say for each in rounds], trees.sizes)
    return trees


def tallied(ballots: Sequence[Ballot], n_classes: int) -> TreeEnsemble:
    """Each tree gives its say to its leaf's heaviest class; the sums are scaled to log odds."""
    rounds = [each for ballot in ballots for each in ballot.rounds]
    trees = joined(rounds)
    says = np.repeat([each.say for each in rounds], trees.sizes)
    votes = np.zeros_like(trees.values)
    votes[np.arange(len(votes)), trees.values.argmax(axis=1)] = says
    votes = np.diff(votes) if n_classes == 2 else votes
    divisor = sum(ballot.softening for ballot in ballots)
    base = np.zeros(votes.shape[1])
    link = default_objective(n_classes).link
    return TreeEnsemble(replace(trees, values=votes), base, divisor, link.name)
