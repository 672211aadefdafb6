"""What resamplers share: their base class, their result, and the meaning of `sampling_strategy`.

A resampler returns a `Sample`, which lists input rows and holds any synthetic ones. The sample is
then applied either to an encoded training set or to the user's own X and y. `sampling_strategy` is
read as in imbalanced-learn.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa
from sklearn.utils import _safe_indexing, indexable

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import emit_warnings
from woodlot.estimator import Estimator, encode_training_set, fit_encoders
from woodlot.evaluation.splits import describe_class
from woodlot.schema import Schema, find_label
from woodlot.schema.sources import without_views

Strategy: TypeAlias = str | float | Mapping[Any, int]


class Resampler(Estimator):
    """The base of every resampler. Rows of weight zero are dropped before resampling.

    A subclass declares its parameters and implements `_sample`.
    """

    _reads_features: ClassVar[bool] = True
    """False if it only selects rows. The input may then be sparse or hold text."""
    _accepts_sparse: ClassVar[bool] = True
    _sampling_type: ClassVar[str]
    """imbalanced-learn's ensembles read this, to tell what `sampling_strategy` means."""

    def _resample(self, data: TrainingSet, context: FitContext) -> TrainingSet:
        """Resample encoded rows.

        `data` may be one fold of the rows that passed `_check_data`. A class that is too small in
        the fold therefore gets a fallback, never an error.
        """
        # Half of the time is left for the fit that follows.
        return self._draw(data, context.step(0, 2)).applied_to(data)

    def _draw(self, data: TrainingSet, context: FitContext) -> "Sample":
        """Decide which rows to keep and which to synthesise, without building the result."""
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
        """How many rows it adds, before any cleaning."""
        return 0

    def _sample(self, data: TrainingSet, context: FitContext) -> "Sample":
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Only check the parameters and the rows; `fit_resample` does the work."""
        self._checked(X, y, sample_weight)
        return self

    def fit_resample(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, ...]:
        """Return the resampled X and y, each in its input type, and the weights if given.

        Afterwards `sample_indices_` holds the input row that each output row is, or started from.
        """
        data = self._checked(X, y, sample_weight)
        context = self._root_context()
        if self._schema is not None and self._reads_features:
            data = fit_encoders(self._schema, data, context)[1]
        sample = self._draw(data, context)
        self.sample_indices_ = sample.sources
        emit_warnings(context.warnings)
        resampled = sample.features_like(X, data, self._schema), sample.labels_like(y)
        return resampled if sample_weight is None else (*resampled, data.weights[sample.sources])

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        self._forget_fit()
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


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a resampler chose: the real ones first, then any synthetic ones."""

    sources: Integers
    """For each output row, the input row that supplies its target and weight."""
    synthetic: Array | None = None
    """The features of the synthetic rows. A real row has the features of its source."""

    @property
    def n_real(self) -> int:
        return len(self.sources) - (0 if self.synthetic is None else len(self.synthetic))

    def subset(self, is_kept: Array) -> "Sample":
        synthetic = None if self.synthetic is None else self.synthetic[is_kept[self.n_real :]]
        return Sample(self.sources[is_kept], synthetic if is_kept[self.n_real :].any() else None)

    def applied_to(self, data: TrainingSet) -> TrainingSet:
        return data.with_rows(self.sources, data.features.with_values(self._values(data)))

    def labels_like(self, y: Any) -> Any:
        """The output labels, in the same container type as y."""
        taken = _safe_indexing(y, self.sources)
        resets_index = self.synthetic is not None and _is_pandas(taken)
        return taken.reset_index(drop=True) if resets_index else taken

    def features_like(self, X: Any, data: TrainingSet, schema: Schema | None) -> Any:
        """The output rows, in the same container type as X. Interpolated integers become floats."""
        if self.synthetic is None:
            return _safe_indexing(indexable(X)[0], self.sources)
        if schema is None:
            return self._values(data).tolist() if isinstance(X, list) else self._values(data)
        if _is_pandas(X):
            frame = X.iloc[self.sources].reset_index(drop=True)
            for position, copied_rows, numbers in self._columns(data, schema):
                column = X.iloc[:, position]
                if numbers is None:
                    frame.isetitem(position, column.iloc[copied_rows].reset_index(drop=True))
                else:
                    frame.isetitem(position, numbers)
            return frame.astype({name: kind for name, kind in X.dtypes.items() if kind.kind == "f"})
        table = without_views(pa.table(X))
        columns = [
            table[position].take(copied_rows)
            if numbers is None
            else pa.array(numbers, from_pandas=True)
            for position, copied_rows, numbers in self._columns(data, schema)
        ]
        table = pa.table(columns, names=table.column_names)
        return table if isinstance(X, pa.Table) else type(X)(table)

    def _values(self, data: TrainingSet) -> Array:
        real: Array = data.features.values
        if self.synthetic is None:
            return real[self.sources]
        if not np.array_equal(self.sources[: self.n_real], np.arange(len(real))):
            real = real[self.sources[: self.n_real]]
        return np.concatenate([real, self.synthetic])

    def _columns(
        self, data: TrainingSet, schema: Schema
    ) -> Iterator[tuple[int, Integers, Array | None]]:
        """For each input column: its position, the rows to copy from, and its values if numeric.

        A category is copied from an input row that has it, which preserves the column's type.
        Other non-numeric cells are copied from the source row.
        """
        values = self._values(data)
        for position, column in enumerate(schema.columns):
            feature = schema.feature_columns.index(position)
            if data.features.category_counts[feature]:
                codes, first_rows = np.unique(data.features.values[:, feature], return_index=True)
                yield position, first_rows[np.searchsorted(codes, values[:, feature])], None
            else:
                yield (
                    position,
                    self.sources,
                    values[:, feature] if column.type == "number" else None,
                )


def target_class_sizes(strategy: Strategy, data: TrainingSet, *, growing: bool) -> Integers:
    """The number of rows that the strategy asks of each class, even if it cannot be reached."""
    sizes = data.class_sizes()
    present = np.flatnonzero(sizes)
    minority, majority = minority_and_majority(sizes)
    wanted = sizes.copy()
    if isinstance(strategy, Mapping):
        for label, size in strategy.items():
            index = find_label(data.classes, label)
            # A count refers to the whole table, so a fold gets its fraction of that count.
            fraction = 1.0 if data.class_fractions is None else data.class_fractions[index]
            wanted[index] = max(round(size * fraction), 1) if fraction else 0
    elif isinstance(strategy, str):
        chosen = named_classes(strategy, sizes, growing=growing)
        wanted[chosen] = sizes[majority if growing else minority]
    elif len(present) > 2:
        raise InputError(
            "invalid_parameter",
            f"a number as 'sampling_strategy' needs two classes, and there are {len(present)}; "
            "use 'auto', or a mapping from each label to its number of rows",
        )
    elif growing:
        wanted[present[present != majority]] = int(sizes[majority] * strategy)
    else:
        wanted[present[present != minority]] = int(min(sizes[minority] / strategy, 2**62))
    return wanted


def kept_fractions(strategy: Strategy, data: TrainingSet) -> Floats:
    """The fraction of each class's rows that under-sampling keeps."""
    sizes = data.class_sizes()
    return np.where(
        sizes > 0, target_class_sizes(strategy, data, growing=False) / sizes.clip(1), 1.0
    )


def named_classes(strategy: str, sizes: Integers, *, growing: bool) -> Integers:
    """The indices of the classes that a strategy such as 'not minority' selects."""
    present = np.flatnonzero(sizes)
    minority, majority = minority_and_majority(sizes)
    chosen = {
        "auto": present != (majority if growing else minority),
        "minority": present == minority,
        "majority": present == majority,
        "not minority": present != minority,
        "not majority": present != majority,
        "all": present >= 0,
    }
    return np.compress(chosen[strategy], present)


def minority_and_majority(sizes: Integers) -> tuple[int, int]:
    """The index of the smallest class that has rows, and of the largest."""
    present = np.flatnonzero(sizes)
    return int(present[sizes[present].argmin()]), int(sizes.argmax())


def apportion(count: int, weights: Integers) -> Integers:
    """Integers in proportion to `weights` that sum to `count`, each rounded up or down."""
    return np.diff(np.cumsum(weights) * count // max(int(weights.sum()), 1), prepend=0)


def rows_of_class(data: TrainingSet, index: int) -> Integers:
    """The indices of a class's rows, without those of weight zero."""
    return np.flatnonzero((data.targets == index) & (data.weights > 0))


def _is_pandas(rows: Any) -> bool:
    return hasattr(rows, "iloc")
