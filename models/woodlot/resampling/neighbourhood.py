"""The questions that resamplers ask about a row's neighbours, answered for tables of any size.

A k that the rows cannot supply is lowered, with a notice.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.arrays import Array, Integers
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.resampling.neighbours import Neighbours, nearest_neighbours
from woodlot.resampling.space import Space


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    data: TrainingSet
    space: Space
    context: FitContext

    @cached_property
    def rows(self) -> Integers:
        """The rows that take part."""
        return np.flatnonzero(self.data.weights)

    def label(self, rows: Integers) -> Any:
        return self.data.classes[self.data.targets[rows[0]]]

    def within_class(
        self, queries: Integers, rows: Integers, k: int, parameter: str, *, reverse: bool = False
    ) -> Neighbours:
        """Each query's k nearest among the `rows` of one class; in reverse, its farthest."""
        available = len(rows) - int(self.label(queries) == self.label(rows))
        cause = f"class {self.label(rows)!r} had {len(rows)} training rows in a fit"
        k = self._lowered(k, available, parameter, cause)
        n_threads = self.context.n_threads
        return nearest_neighbours(self.space, queries, rows, k, n_threads, reverse=reverse)

    def in_any_class(self, queries: Integers, k: int, parameter: str) -> Integers:
        """Each query's k nearest rows in the whole table.

        In a crowd of more than k + 1 identical rows, the search would give them all the same few
        neighbours, and the file's order would decide the fate of thousands. So a crowd stands in
        a shuffled ring, in which each row's neighbours are the next k.
        """
        rows = self.rows
        k = self._lowered(k, len(rows) - 1, parameter, f"a fit had {len(rows)} training rows")
        groups = self.space.groups(rows)
        sizes = np.bincount(groups)
        firsts = np.cumsum(sizes) - sizes
        rings = np.lexsort([np.random.default_rng(0).permutation(len(rows)), groups])
        places = np.argsort(rings) - firsts[groups]

        positions = np.searchsorted(rows, queries)
        is_crowded = sizes[groups[positions]] > k + 1
        crowded = positions[is_crowded, np.newaxis]
        following = (places[crowded] + np.arange(1, k + 1)) % sizes[groups[crowded]]
        found = np.empty((len(queries), k), np.int64)
        found[is_crowded] = rows[rings[firsts[groups[crowded]] + following]]
        found[~is_crowded] = nearest_neighbours(
            self.space, queries[~is_crowded], rows[places <= k], k, self.context.n_threads
        ).rows
        if self.are_foreign(queries[is_crowded], found[is_crowded]).any():
            self.context.warn(
                "identical_rows",
                "some rows have identical features but different classes, and are all equally "
                "near to each other; each was compared with a sample of its copies",
            )
        return found

    def are_foreign(self, queries: Integers, neighbours: Integers) -> Array:
        """Whether each neighbour's class differs from its query's."""
        targets = self.data.targets
        foreign: Array = targets[neighbours] != targets[queries, np.newaxis]
        return foreign

    def _lowered(self, k: int, available: int, parameter: str, cause: str) -> int:
        if available < k:
            message = f"{cause}, so {parameter!r} was lowered from {k} to {available}"
            self.context.warn("k_lowered", message)
        return min(k, available)


def commonest(votes: Array) -> Array:
    """Each row's most frequent code, or gap; in a tie, the first."""
    voters = np.arange(len(votes))
    winners: Array = votes[voters, tallies(votes, voters[:, np.newaxis]).argmax(axis=1)]
    return winners


def tallies(votes: Array, polls: Integers) -> Integers:
    """For each vote, which is a code or a gap, how many in its poll agree with it."""
    ballots = np.nan_to_num(votes, nan=-1).astype(np.int64) + 1
    keys = polls * (ballots.max() + 1) + ballots
    _, key_of_vote, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[key_of_vote]
