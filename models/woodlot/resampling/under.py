"""Under-sampling: the larger classes lose rows."""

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

UnderStrategy = Annotated[
    Literal["auto", "majority", "not minority", "not majority", "all"]
    | Fraction
    | dict[Any, Count],
    about(
        "Which classes shrink to the size of the smallest ('auto' is all the others); or, of "
        "two classes, the smaller one's size over the larger one's final size; or rows for "
        "each label."
    ),
]


class UnderSampler(Resampler):
    sampling_strategy: UnderStrategy = "auto"

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        wanted_by_class = wanted_sizes(self.sampling_strategy, data, growing=False)
        for label, size, wanted in zip(
            data.classes, data.class_sizes(), wanted_by_class, strict=True
        ):
            if wanted > size:
                raise InputError(
                    "invalid_parameter",
                    f"{describe_class(label, size)} and 'sampling_strategy' asks for {wanted}, but "
                    "under-sampling only drops rows; ask for fewer, or use an over-sampler",
                )

    def _quotas(self, data: TrainingSet) -> list[tuple[Integers, int]]:
        """For each class, its rows and the number to keep."""
        wanted = wanted_sizes(self.sampling_strategy, data, growing=False).tolist()
        return [(rows_of_class(data, index), count) for index, count in enumerate(wanted)]


class RandomUnderSampler(UnderSampler):
    """Keeps rows drawn at random, with their weights and in their order."""

    _reads_features: ClassVar[bool] = False

    replacement: Annotated[bool, about("Whether a row can be drawn more than once.")] = False

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        kept = []
        for rows, wanted in self._quotas(data):
            shrinks = wanted < len(rows)
            kept.append(random.choice(rows, wanted, replace=self.replacement) if shrinks else rows)
        return Sample(np.sort(np.concatenate(kept)))
