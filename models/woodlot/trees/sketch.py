"""A weighted quantile sketch that can be merged across blocks of rows.

A sketch keeps some of the values, and gives each the weight of those dropped just below it. If no
dropped run weighs more than a share e of its block, every rank is right to within e of the total
weight. Merging adds the weights and the errors alike, so it keeps that bound (after Chen and
Guestrin 2016).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats


class Sketch(NamedTuple):
    values: Floats
    """Distinct and ascending."""
    weights: Array

    @classmethod
    def of_sorted(cls, values: Floats, weights: Floats) -> "Sketch":
        """The exact summary of ascending values, which may repeat."""
        firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
        return cls(values[firsts], np.add.reduceat(weights, firsts))

    @classmethod
    def merged(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        values = np.concatenate([sketch.values for sketch in sketches])
        order = values.argsort(kind="stable")
        weights = np.concatenate([sketch.weights for sketch in sketches])
        return cls.of_sorted(values[order], weights[order])

    def pruned(self, n_steps: int) -> "Sketch":
        """A sketch of at most twice so many values, with an error of one step in `n_steps`."""
        if len(self.values) <= 2 * n_steps:
            return self
        ranks = self.weights.cumsum()
        crossings = ranks.searchsorted(np.arange(1, n_steps) * (ranks[-1] / n_steps))
        # The value before each crossing stays too, so that a heavy value gathers no others.
        kept = np.unique(np.concatenate([[0, len(ranks) - 1], crossings, crossings - 1]).clip(0))
        return Sketch(self.values[kept], np.diff(ranks[kept], prepend=0.0))
