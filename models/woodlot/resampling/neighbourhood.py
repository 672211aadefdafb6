"""The questions that resamplers ask about a row's neighbours, answered for tables of any size.

A k that the rows cannot supply is lowered, with a warning.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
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
        return self._search(queries, rows, k, reverse=reverse)

    def in_any_class(self, queries: Integers, k: int, parameter: str) -> Integers:
        """Each query's k nearest rows in the whole table.

        In a crowd of more than k + 1 identical rows, the search would give them all the same few
        neighbours, and the file's order would decide the fate of thousands. So a crowd stands in
        a shuffled ring, in which each row's neighbours are the next k.
        """
        rows = self.rows
        k = self._lowered(k, len(rows) - 1, parameter, f"a fit had {len(rows)} training rows")
        ringed, firsts, sizes = self._rings(k + 2)
        entries = np.full(self.data.n_rows, -1)
        entries[ringed] = np.arange(len(ringed))
        is_crowded = entries[queries] >= 0
        own = entries[queries[is_crowded], np.newaxis]
        following = (own - firsts[own] + np.arange(1, k + 1)) % sizes[own]
        found = np.empty((len(queries), k), np.int64)
        found[is_crowded] = ringed[firsts[own] + following]
        is_candidate = self.data.weights > 0
        is_candidate[ringed] = np.arange(len(ringed)) - firsts <= k
        found[~is_crowded] = self._search(
            queries[~is_crowded], np.flatnonzero(is_candidate), k
        ).rows
        if self.are_foreign(queries[is_crowded], found[is_crowded]).any():
            self.context.warn(
                "identical_rows",
                "some rows have identical features but different classes, and are all equally "
                "near to each other; each was compared with a sample of its copies",
            )
        return found

    def _search(
        self, queries: Integers, candidates: Integers, k: int, *, reverse: bool = False
    ) -> Neighbours:
        context = self.context
        return nearest_neighbours(
            self.space, queries, candidates, k, context.n_threads, reverse=reverse, context=context
        )

    def _rings(self, min_size: int) -> tuple[Integers, Integers, Integers]:
        """The rows of all crowds, ring after ring, and for each its ring's start and size."""
        fingerprints = self.space.fingerprints(self.rows)
        distinct, counts = np.unique(fingerprints, return_counts=True)
        crowded = np.flatnonzero(np.isin(fingerprints, distinct[counts >= min_size]))
        crowded = np.random.default_rng(0).permutation(crowded)
        ringed = self.rows[crowded[fingerprints[crowded].argsort(kind="stable")]]
        sizes = counts[counts >= min_size]
        return ringed, (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)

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
