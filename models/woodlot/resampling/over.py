"""Over-sampling: every real row is kept, and the smaller classes get copies or synthetic rows.

SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) makes a row from a real row x and one of the k
nearest rows of x's class. It works on numeric, mixed and categorical tables:

- Numbers are x + u (neighbour - x), with one u, uniform on [0, 1], for the whole row.
- If either value is missing, the new row takes that of the row it is closer to, missing or not.
- Each category is the most frequent among the k neighbours; in a tie, the nearest neighbour's.
- Booleans, dates, times and the weight are x's.

Borderline-SMOTE (Han, Wang and Mao 2005) and ADASYN (He, Bai, Garcia and Li 2008) choose x near the
class boundary. If a class has no such row, they fall back to plain SMOTE with a warning.
"""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import describe_class
from woodlot.parameters import Count, Fraction, about
from woodlot.resampling.base import Resampler, Sample, apportion, rows_of_class, target_class_sizes
from woodlot.resampling.distance import DistanceSpace, Scale
from woodlot.resampling.neighbours import Neighbourhood, most_frequent
from woodlot.runtime.jit import kernel
from woodlot.runtime.threads import run_all, spans

_BLOCK_CELLS = 2**17


class OverSampler(Resampler):
    """The base of the resamplers that add rows."""

    _sampling_type = "over-sampling"

    sampling_strategy: Annotated[
        Literal["auto", "minority", "not minority", "not majority", "all"]
        | Fraction
        | dict[Any, Count],
        about(
            "Which classes grow to the size of the largest ('auto' is all the others); or, of two "
            "classes, the smaller one's final size over the larger one's; or rows for each label."
        ),
    ] = "auto"

    _rows_needed: ClassVar[int] = 1
    """The fewest real rows from which a class can grow."""

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        wanted_by_class = target_class_sizes(self.sampling_strategy, data, growing=True)
        name = type(self).__name__
        for label, size, wanted in zip(
            data.classes, data.class_sizes(), wanted_by_class, strict=True
        ):
            if wanted < size:
                raise InputError(
                    "invalid_parameter",
                    f"{describe_class(label, size)} and 'sampling_strategy' asks for {wanted}, "
                    f"but {name} only adds rows; ask for more, or use an under-sampler",
                )
            if wanted > size and size < self._rows_needed:
                raise InputError(
                    "class_too_small",
                    f"{describe_class(label, size)}, and {name} needs at least "
                    f"{self._rows_needed}; add rows, or leave it out of 'sampling_strategy'",
                )

    def _count_added_rows(self, data: TrainingSet) -> int:
        return sum(count for _, count in self._rows_to_add(data))

    def _rows_to_add(self, data: TrainingSet) -> list[tuple[Integers, int]]:
        """For each class that is to grow, its rows and the number to add."""
        sizes = data.class_sizes()
        n_to_add = target_class_sizes(self.sampling_strategy, data, growing=True) - sizes
        growing = np.flatnonzero((n_to_add > 0) & (sizes > 0)).tolist()
        return [(rows_of_class(data, index), int(n_to_add[index])) for index in growing]


class RandomOverSampler(OverSampler):
    """Repeats rows drawn at random. A copy has its original's weight."""

    _reads_features: ClassVar[bool] = False

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        copies = [random.choice(rows, count) for rows, count in self._rows_to_add(data)]
        return Sample(np.concatenate([np.flatnonzero(data.weights), *copies]))


class Interpolator(OverSampler):
    """The base of the SMOTE family. Subclasses choose the two rows that are interpolated."""

    scale: Scale = True

    _rows_needed: ClassVar[int] = 2
    _k_parameter: ClassVar[str] = "k_neighbors"

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        neighbourhood = Neighbourhood(data, DistanceSpace.of(data, scaled=self.scale), context)
        sources, synthetic = [neighbourhood.rows], []
        for rows, count in self._rows_to_add(data):
            starts = self._start_rows(neighbourhood, rows, count, random)
            is_start = np.bincount(starts) > 0
            distinct, start_of_row = np.flatnonzero(is_start), is_start.cumsum()[starts] - 1
            neighbours = self._same_class_neighbours(neighbourhood, distinct, rows)
            candidates = self._end_candidates(neighbourhood, distinct, neighbours)
            ends = candidates[start_of_row, random.integers(candidates.shape[1], size=count)]
            max_steps = np.where(data.targets[ends] == data.targets[starts], 1.0, 0.5)
            steps = random.random(count) * max_steps
            values = _interpolate(neighbourhood, starts, ends, steps)
            for feature in neighbourhood.space.categorical:
                votes = data.features.values[neighbours, feature]
                values[:, feature] = most_frequent(votes)[start_of_row]
            for feature in data.features.not_interpolated:
                values[:, feature] = data.features.values[starts, feature]
            sources.append(starts)
            synthetic.append(values)
        if len(synthetic) > 1:
            synthetic = [np.concatenate(synthetic)]
        return Sample(np.concatenate(sources), *synthetic)

    def _start_rows(
        self, neighbourhood: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        """For each new row of a class, the real row that it starts from."""
        return random.choice(rows, count)

    def _end_candidates(
        self, neighbourhood: Neighbourhood, starts: Integers, neighbours: Integers
    ) -> Integers:
        """For each start row, the possible end rows. `neighbours` are those in its own class."""
        return neighbours

    def _same_class_neighbours(
        self, neighbourhood: Neighbourhood, starts: Integers, rows: Integers
    ) -> Integers:
        label = neighbourhood.label(rows)
        if len(rows) == 1:
            message = f"class {label!r} had one training row in a fit, so SMOTE could only copy it"
            neighbourhood.context.warn("rows_copied", message)
            return rows.reshape(1, 1)
        k = getattr(self, self._k_parameter)
        found = neighbourhood.within_class(starts, rows, k, self._k_parameter)
        if not found.squared_distances.any():
            neighbourhood.context.warn(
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


class BorderlineSMOTE(SMOTE):
    """SMOTE from rows where at least half, but not all, of the neighbours are of other classes."""

    m_neighbors: Annotated[
        Count, about("How many nearest rows, of any class, decide whether a row is on the border.")
    ] = 10
    kind: Annotated[
        Literal["borderline-1", "borderline-2"],
        about(
            "'borderline-1' interpolates towards neighbours of the row's own class. "
            "'borderline-2' uses those of any class, but goes at most halfway to another class."
        ),
    ] = "borderline-1"

    def _start_rows(
        self, neighbourhood: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        neighbours = neighbourhood.in_any_class(rows, self.m_neighbors, "m_neighbors")
        is_other_class = neighbourhood.in_other_class(rows, neighbours)
        border = rows[(is_other_class.mean(axis=1) >= 0.5) & ~is_other_class.all(axis=1)]
        if len(border) == 0:
            _warn_of_no_border(neighbourhood, rows)
        return random.choice(border if len(border) else rows, count)

    def _end_candidates(
        self, neighbourhood: Neighbourhood, starts: Integers, neighbours: Integers
    ) -> Integers:
        if self.kind == "borderline-1":
            return neighbours
        return neighbourhood.in_any_class(starts, self.k_neighbors, "k_neighbors")


class ADASYN(Interpolator):
    """SMOTE from each row in proportion to how many of its neighbours are of other classes."""

    n_neighbors: Annotated[
        Count,
        about("How many nearest rows measure a row's difficulty, and are interpolated towards."),
    ] = 5

    _k_parameter: ClassVar[str] = "n_neighbors"

    def _start_rows(
        self, neighbourhood: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        neighbours = neighbourhood.in_any_class(rows, self.n_neighbors, "n_neighbors")
        difficulty = neighbourhood.in_other_class(rows, neighbours).sum(axis=1)
        if not difficulty.any():
            _warn_of_no_border(neighbourhood, rows)
            return random.choice(rows, count)
        return np.repeat(rows, apportion(count, difficulty))


def _interpolate(
    neighbourhood: Neighbourhood, starts: Integers, ends: Integers, steps: Floats
) -> Array:
    """New rows, each a fraction `steps` of the way from its start row to its end row."""
    features = neighbourhood.data.features
    values = np.empty((len(starts), features.n_features))

    def fill(block: slice) -> None:
        _interpolate_block(
            neighbourhood.space.values, starts[block], ends[block], steps[block], values[block]
        )

    blocks = spans(len(starts), 1 + _BLOCK_CELLS // features.n_features)
    run_all(fill, blocks, neighbourhood.context.n_threads)
    return values.astype(features.values.dtype, copy=False)


@kernel
def _interpolate_block(
    values: Floats, starts: Integers, ends: Integers, steps: Floats, out: Floats
) -> None:
    for row, step in enumerate(steps):
        from_values, to_values = values[starts[row]], values[ends[row]]
        for feature in range(len(from_values)):
            start, end = from_values[feature], to_values[feature]
            # This form cannot overflow, and the clip keeps a value that both rows share exact.
            value = (1 - step) * start + step * end
            clipped = min(max(value, min(start, end)), max(start, end))
            nearer = start if step < 0.5 else end
            out[row, feature] = nearer if np.isnan(value) else clipped


def _warn_of_no_border(neighbourhood: Neighbourhood, rows: Integers) -> None:
    neighbourhood.context.warn(
        "no_borderline_rows",
        f"no row of class {neighbourhood.label(rows)!r} lay on a border with another class, so "
        "its new rows started from all of its rows, as in plain SMOTE",
    )
