"""SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) for numeric, mixed and categorical tables.

A new row starts from a real row x and one of the k rows of x's class that are nearest to it:

- Its numbers are x + u (neighbour - x), with one u, uniform on [0, 1], for the whole row.
- Where either of the two has a gap, it takes the value or the gap of the one it is closer to.
- Each category is the commonest among the k neighbours; in a tie, the nearest neighbour's.
- Its booleans, dates and times are x's, as is its weight.
"""

from typing import Annotated, ClassVar

import numpy as np

from woodlot.arrays import Array, Floats, Integers
from woodlot.context import FitContext
from woodlot.data import FeatureMatrix, TrainingSet
from woodlot.parameters import Count, about
from woodlot.resampling.neighbourhood import Neighbourhood, commonest
from woodlot.resampling.over import OverSampler
from woodlot.resampling.sample import Sample
from woodlot.resampling.space import Scale, Space
from woodlot.threads import run_all, spans

_BLOCK_ROWS = 2048


class Interpolator(OverSampler):
    """The SMOTE family. Its members differ in the rows that a new row starts from and heads for."""

    scale: Scale = True

    _rows_needed: ClassVar[int] = 2
    _k_parameter: ClassVar[str] = "k_neighbors"

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        around = Neighbourhood(data, Space.of(data, scaled=self.scale), context)
        sources, synthetic = [around.rows], []
        for rows, count in self._shortfalls(data):
            starts = self._starts(around, rows, count, random)
            distinct, start_of_row = np.unique(starts, return_inverse=True)
            neighbours = self._own_neighbours(around, distinct, rows)
            partners = self._partners(around, distinct, neighbours)
            ends = partners[start_of_row, random.integers(partners.shape[1], size=count)]
            reach = np.where(data.targets[ends] == data.targets[starts], 1.0, 0.5)
            steps = random.random(count) * reach
            values = _between(data.features, starts, ends, steps, context.n_threads)
            for feature in around.space.categorical:
                votes = data.features.values[neighbours, feature]
                values[:, feature] = commonest(votes)[start_of_row]
            for feature in data.features.indivisible:
                values[:, feature] = data.features.values[starts, feature]
            sources.append(starts)
            synthetic.append(values)
        return Sample(np.concatenate(sources), np.concatenate(synthetic) if synthetic else None)

    def _starts(
        self, around: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        """For each new row of a class, the real row that it starts from."""
        return random.choice(rows, count)

    def _partners(self, around: Neighbourhood, starts: Integers, neighbours: Integers) -> Integers:
        """For each start, the rows that it may head for, given its neighbours in its class."""
        return neighbours

    def _own_neighbours(self, around: Neighbourhood, starts: Integers, rows: Integers) -> Integers:
        label = around.label(rows)
        if len(rows) == 1:
            message = f"class {label!r} had one training row in a fit, so SMOTE could only copy it"
            around.context.warn("rows_copied", message)
            return rows.reshape(1, 1)
        k = getattr(self, self._k_parameter)
        found = around.within_class(starts, rows, k, self._k_parameter)
        if not found.squared_distances.any():
            around.context.warn(
                "rows_copied",
                f"the rows of class {label!r} were identical to their neighbours, so the new "
                "rows are copies",
            )
        return found.rows


class SMOTE(Interpolator):
    """Adds rows that lie between a real row and a near neighbour of the same class."""

    k_neighbors: Annotated[
        Count, about("How many nearest rows to choose from; lowered for a class that is too small.")
    ] = 5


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
