"""SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) for numeric, mixed and categorical tables.

A new row starts from a real row x and one of the k rows of x's class that are nearest to it:

- Its numbers are x + u (neighbour - x), with one u, uniform on [0, 1], for the whole row.
- Where either of the two has a gap, it takes the value or the gap of the one it is closer to.
- Each category is the commonest among the k neighbours; in a tie, the nearest neighbour's.
- Its booleans, dates and times are x's, as is its weight.
"""

from typing import Annotated, ClassVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.jit import kernel
from woodlot.parameters import Count, about
from woodlot.resampling.neighbourhood import Neighbourhood, commonest
from woodlot.resampling.over import OverSampler
from woodlot.resampling.sample import Sample
from woodlot.resampling.space import Scale, Space
from woodlot.threads import run_all, spans

_BLOCK_CELLS = 2**17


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
            is_start = np.bincount(starts) > 0
            distinct, start_of_row = np.flatnonzero(is_start), is_start.cumsum()[starts] - 1
            neighbours = self._own_neighbours(around, distinct, rows)
            partners = self._partners(around, distinct, neighbours)
            ends = partners[start_of_row, random.integers(partners.shape[1], size=count)]
            reach = np.where(data.targets[ends] == data.targets[starts], 1.0, 0.5)
            steps = random.random(count) * reach
            values = _between(around, starts, ends, steps)
            for feature in around.space.categorical:
                votes = data.features.values[neighbours, feature]
                values[:, feature] = commonest(votes)[start_of_row]
            for feature in data.features.not_interpolated:
                values[:, feature] = data.features.values[starts, feature]
            sources.append(starts)
            synthetic.append(values)
        if len(synthetic) > 1:
            synthetic = [np.concatenate(synthetic)]
        return Sample(np.concatenate(sources), *synthetic)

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


def _between(around: Neighbourhood, starts: Integers, ends: Integers, steps: Floats) -> Array:
    """Rows that lie each a share of the way from a start row to an end row."""
    features = around.data.features
    values = np.empty((len(starts), features.n_features))

    def fill(block: slice) -> None:
        _blend(around.space.values, starts[block], ends[block], steps[block], values[block])

    blocks = spans(len(starts), 1 + _BLOCK_CELLS // features.n_features)
    run_all(fill, blocks, around.context.n_threads)
    return values.astype(features.values.dtype, copy=False)


@kernel
def _blend(values: Floats, starts: Integers, ends: Integers, steps: Floats, blends: Floats) -> None:
    for row, step in enumerate(steps):
        from_values, to_values = values[starts[row]], values[ends[row]]
        for feature in range(len(from_values)):
            start, end = from_values[feature], to_values[feature]
            # This form cannot overflow, and the clip keeps a value that both rows share exact.
            blend = (1 - step) * start + step * end
            clipped = min(max(blend, min(start, end)), max(start, end))
            nearer = start if step < 0.5 else end
            blends[row, feature] = nearer if np.isnan(blend) else clipped
