"""The base of every resampler. A subclass declares its parameters and supplies `_sample`."""

from typing import Any, ClassVar, Self

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    emit_warnings,
)
from woodlot.estimator import encode_training_set
from woodlot.evaluation.splits import describe_class
from woodlot.parameters import Estimator
from woodlot.resampling.sample import Sample


class Resampler(Estimator):
    """Changes how many rows each class has. Rows of weight zero are dropped first."""

    _reads_features: ClassVar[bool] = True
    """False where it only picks rows, which may then be sparse or hold text."""
    _accepts_sparse: ClassVar[bool] = True

    def _resample(self, data: TrainingSet, context: FitContext) -> TrainingSet:
        """Resample encoded rows.

        They may be a fold of the rows that passed `_check_data`, so a class that has become too
        small is handled as well as it can be, and never refused.
        """
        # Half of the time is left for the fit that follows.
        return self._draw(data, context.step(0, 2)).applied_to(data)

    def _draw(self, data: TrainingSet, context: FitContext) -> Sample:
        """Decide which rows to keep and which to make, without building the result."""
        self._warn_of_unused_parameters(context)
        return self._sample(data, self._nested_context(context))

    def _check_data(self, data: TrainingSet) -> None:
        """Raise an `InputError` if these rows cannot be resampled as asked."""
        sizes = data.class_sizes()
        if np.count_nonzero(sizes) < 2:
            only = describe_class(data.classes[sizes.argmax()], int(sizes.max()))
            message = f"resampling needs two classes, but there is only one class: {only}"
            raise InputError("class_too_small", message)

    def _count_added_rows(self, data: TrainingSet) -> int:
        """How many rows it makes, before any cleaning."""
        return 0

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Only check the parameters and the rows; `fit_resample` does the work."""
        self._checked(X, y, sample_weight)
        return self

    def fit_resample(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, ...]:
        """Return the resampled X and y, each of the kind given, and the weights if given.

        Afterwards `sample_indices_` holds the input row that each output row is, or started from.
        """
        data = self._checked(X, y, sample_weight)
        context = self._root_context()
        sample = self._draw(data, context)
        self.sample_indices_ = sample.sources
        emit_warnings(context.warnings)
        resampled = sample.features_like(X, data, self._schema), sample.labels_like(y)
        return resampled if sample_weight is None else (*resampled, data.weights[sample.sources])

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        self._check_parameters()
        data = encode_training_set(self, X, y, sample_weight, classify=True)
        self._check_data(data)
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = tags.input_tags.string = not self._reads_features
        tags.target_tags.required = True
        return tags
