"""SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) for numeric, mixed and categorical tables.

A new row starts from a real row x and one of the k rows of x's class that are nearest to it:

- Its numbers are x + u (neighbour - x), with one u, uniform on [0, 1], for the whole row.
- Where either of the two has a gap, it takes the value or the gap of the one it is closer to.
- Each category is the commonest among the k neighbours; in a tie, the nearest neighbour's.
- Its weight is x's.
"""

from typing import Annotated, ClassVar

import numpy as np

from woodlot.arrays import Array, Floats, Integers
from woodlot.context import FitContext
from woodlot.data import FeatureMatrix, TrainingSet
from woodlot.parameters import Count, about
from woodlot.resampling.neighbours import nearest_neighbours
from woodlot.resampling.over import OverSampler
from woodlot.resampling.sample import Sample
from woodlot.resampling.space import Space
from woodlot.threads import run_all, spans

_BLOCK_ROWS = 2048


class SMOTE(OverSampler):
    """Adds rows that lie between a real row and a near neighbour of the same class."""

    k_neighbors: Annotated[
        Count, about("How many nearest rows to choose from; lowered for a class that is too small.")
    ] = 5
    scale: Annotated[
        bool, about("Whether distances measure each numeric column in standard deviations.")
    ] = True

    _rows_needed: ClassVar[int] = 2

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        space = Space.of(data, scaled=self.scale)
        sources, synthetic = [np.flatnonzero(data.weights)], []
        for rows, count in self._shortfalls(data):
            starts = random.choice(rows, count)
            distinct, start_of_row = np.unique(starts, return_inverse=True)
            neighbours = self._neighbours(data, space, distinct, rows, context)
            ends = neighbours[start_of_row, random.integers(neighbours.shape[1], size=count)]
            values = _between(data.features, starts, ends, random.random(count), context.n_threads)
            for feature in space.categorical:
                commonest = _commonest(data.features.values[neighbours, feature])
                values[:, feature] = commonest[start_of_row]
            sources.append(starts)
            synthetic.append(values)
        return Sample(np.concatenate(sources), np.concatenate(synthetic) if synthetic else None)

    def _neighbours(
        self, data: TrainingSet, space: Space, starts: Integers, rows: Integers, context: FitContext
    ) -> Integers:
        label = data.classes[data.targets[rows[0]]]
        if len(rows) == 1:
            message = f"class {label!r} had one training row in a fit, so SMOTE could only copy it"
            context.warn("rows_copied", message)
            return rows.reshape(1, 1)
        k = min(self.k_neighbors, len(rows) - 1)
        if k < self.k_neighbors:
            context.warn(
                "k_lowered",
                f"class {label!r} had {len(rows)} training rows in a fit, so 'k_neighbors' was "
                f"lowered from {self.k_neighbors} to {k}",
            )
        return nearest_neighbours(space, starts, rows, k, context.n_threads).rows


def _between(
    features: FeatureMatrix, starts: Integers, ends: Integers, steps: Floats, n_threads: int
) -> Array:
    """Rows that lie each a share of the way from a start row to an end row."""
    values = np.empty((len(starts), features.n_features), features.values.dtype)

    def fill(block: slice) -> None:
        start, end = features.values[starts[block]], features.values[ends[block]]
        step = steps[block, np.newaxis]
        # This form cannot overflow, and the clip keeps a value that both rows share exact.
        blend = np.clip(
            (1 - step) * start + step * end, np.minimum(start, end), np.maximum(start, end)
        )
        values[block] = np.where(np.isnan(blend), np.where(step < 0.5, start, end), blend)

    run_all(fill, spans(len(starts), _BLOCK_ROWS), n_threads)
    return values


def _commonest(votes: Array) -> Array:
    """Each row's most frequent category code, or gap; in a tie, the first."""
    ballots = np.nan_to_num(votes, nan=-1).astype(np.int64) + 1
    voters = np.arange(len(votes))
    keys = voters[:, np.newaxis] * (ballots.max() + 1) + ballots
    _, key_of_vote, tallies = np.unique(keys, return_inverse=True, return_counts=True)
    commonest: Array = votes[voters, tallies[key_of_vote].argmax(axis=1)]
    return commonest
