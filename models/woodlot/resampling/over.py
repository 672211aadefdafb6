"""Over-sampling: every real row stays, and the smaller classes get more."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import describe_class
from woodlot.parameters import Count, Fraction, about
from woodlot.resampling.base import Resampler
from woodlot.resampling.sample import Sample, rows_of_class
from woodlot.resampling.strategy import wanted_sizes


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
        wanted_by_class = wanted_sizes(self.sampling_strategy, data, growing=True)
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
        missing = wanted_sizes(self.sampling_strategy, data, growing=True) - sizes
        growing = np.flatnonzero((missing > 0) & (sizes > 0)).tolist()
        return [(rows_of_class(data, index), int(missing[index])) for index in growing]


class RandomOverSampler(OverSampler):
    """Repeats rows drawn at random. A copy has its original's weight."""

    _reads_features: ClassVar[bool] = False

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        copies = [random.choice(rows, count) for rows, count in self._shortfalls(data)]
        return Sample(np.concatenate([np.flatnonzero(data.weights), *copies]))
