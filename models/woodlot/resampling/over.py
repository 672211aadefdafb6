"""Over-sampling: every real row stays, and the smaller classes get more."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import describe_class
from woodlot.parameters import Count, Fraction, about
from woodlot.resampling.base import Resampler, Sample, apportion, rows_of_class, target_class_sizes
from woodlot.resampling.distance import Scale, Space
from woodlot.resampling.neighbours import Neighbourhood, commonest
from woodlot.runtime.jit import kernel
from woodlot.runtime.threads import run_all, spans


class OverSampler(Resampler):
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
        return sum(count for _, count in self._shortfalls(data))

    def _shortfalls(self, data: TrainingSet) -> list[tuple[Integers, int]]:
        """For each class that is to grow, its rows and the number to add."""
        sizes = data.class_sizes()
        missing = target_class_sizes(self.sampling_strategy, data, growing=True) - sizes
        growing = np.flatnonzero((missing > 0) & (sizes > 0)).tolist()
        return [(rows_of_class(data, index), int(missing[index])) for index in growing]


class RandomOverSampler(OverSampler):
    """Repeats rows drawn at random. A copy has its original's weight."""

    _reads_features: ClassVar[bool] = False

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        copies = [random.choice(rows, count) for rows, count in self._shortfalls(data)]
        return Sample(np.concatenate([np.flatnonzero(data.weights), *copies]))


# MERGED from woodlot.resampling.smote:
# SMOTE (Chawla, Bowyer, Hall and Kegelmeyer 2002) for numeric, mixed and categorical tables.
#
# A new row starts from a real row x and one of the k rows of x's class that are nearest to it:
#
# - Its numbers are x + u (neighbour - x), with one u, uniform on [0, 1], for the whole row.
# - Where either of the two has a gap, it takes the value or the gap of the one it is closer to.
# - Each category is the commonest among the k neighbours; in a tie, the nearest neighbour's.
# - Its booleans, dates and times are x's, as is its weight.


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


# MERGED from woodlot.resampling.border:
# SMOTE that spends its new rows where the classes meet.
#
# Borderline-SMOTE is by Han, Wang and Mao (2005), and ADASYN by He, Bai, Garcia and Li (2008).
# A class that meets no other grows as under plain SMOTE, with a warning.


class BorderlineSMOTE(SMOTE):
    """Starts only from rows whose nearest are at least half, but not all, of other classes."""

    m_neighbors: Annotated[
        Count, about("How many nearest rows, of any class, decide whether a row is on the border.")
    ] = 10
    kind: Annotated[
        Literal["borderline-1", "borderline-2"],
        about(
            "'borderline-1' heads for neighbours in the row's own class. 'borderline-2' heads for "
            "those of any class, but at most halfway to another's."
        ),
    ] = "borderline-1"

    def _starts(
        self, around: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        foreign = around.are_foreign(
            rows, around.in_any_class(rows, self.m_neighbors, "m_neighbors")
        )
        border = rows[(foreign.mean(axis=1) >= 0.5) & ~foreign.all(axis=1)]
        if len(border) == 0:
            _warn_of_no_border(around, rows)
        return random.choice(border if len(border) else rows, count)

    def _partners(self, around: Neighbourhood, starts: Integers, neighbours: Integers) -> Integers:
        if self.kind == "borderline-1":
            return neighbours
        return around.in_any_class(starts, self.k_neighbors, "k_neighbors")


class ADASYN(Interpolator):
    """Starts from each row in proportion to how many of its nearest rows are of other classes."""

    n_neighbors: Annotated[
        Count, about("How many nearest rows rate a row's difficulty, and how many it may head for.")
    ] = 5

    _k_parameter: ClassVar[str] = "n_neighbors"

    def _starts(
        self, around: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        neighbours = around.in_any_class(rows, self.n_neighbors, "n_neighbors")
        difficulty = around.are_foreign(rows, neighbours).sum(axis=1)
        if not difficulty.any():
            _warn_of_no_border(around, rows)
            return random.choice(rows, count)
        return np.repeat(rows, apportion(count, difficulty))


def _warn_of_no_border(around: Neighbourhood, rows: Integers) -> None:
    around.context.warn(
        "no_borderline_rows",
        f"no row of class {around.label(rows)!r} lay on a border with another class, so its new "
        "rows started from all of its rows, as in plain SMOTE",
    )
