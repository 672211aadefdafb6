"""Reads `sampling_strategy`, as imbalanced-learn defines it, into a number of rows per class."""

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
from woodlot.base.warnings import (
    emit_warnings,
)
from woodlot.estimator import Estimator, encode_training_set
from woodlot.evaluation.splits import describe_class
from woodlot.schema import Schema, find_label
from woodlot.schema.sources import without_views

Strategy: TypeAlias = str | float | Mapping[Any, int]


def extremes(sizes: Integers) -> tuple[int, int]:
    """The smallest class that has rows, and the largest."""
    present = np.flatnonzero(sizes)
    return int(present[sizes[present].argmin()]), int(sizes.argmax())


def named_classes(strategy: str, sizes: Integers, *, growing: bool) -> Integers:
    present = np.flatnonzero(sizes)
    minority, majority = extremes(sizes)
    chosen = {
        "auto": present != (majority if growing else minority),
        "minority": present == minority,
        "majority": present == majority,
        "not minority": present != minority,
        "not majority": present != majority,
        "all": present >= 0,
    }
    return np.compress(chosen[strategy], present)


def apportion(count: int, claims: Integers) -> Integers:
    """Whole shares that sum to `count`, each less than one away from its claim's exact share."""
    return np.diff(np.cumsum(claims) * count // max(int(claims.sum()), 1), prepend=0)


def kept_fractions(strategy: Strategy, data: TrainingSet) -> Floats:
    """The share of each class's rows that under-sampling keeps."""
    sizes = data.class_sizes()
    return np.where(
        sizes > 0, target_class_sizes(strategy, data, growing=False) / sizes.clip(1), 1.0
    )


def target_class_sizes(strategy: Strategy, data: TrainingSet, *, growing: bool) -> Integers:
    """The rows that each class should end with, whether or not that can be reached."""
    sizes = data.class_sizes()
    present = np.flatnonzero(sizes)
    minority, majority = extremes(sizes)
    wanted = sizes.copy()
    if isinstance(strategy, Mapping):
        for label, size in strategy.items():
            index = find_label(data.classes, label)
            # A count is for the whole table, so that a fold's class grows or shrinks as much.
            share = 1.0 if data.class_fractions is None else data.class_fractions[index]
            wanted[index] = max(round(size * share), 1) if share else 0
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


# MERGED from woodlot.resampling.sample:
# What a resampler decides, and how that becomes rows again: encoded, or of the user's own kind.


def rows_of_class(data: TrainingSet, index: int) -> Integers:
    return np.flatnonzero((data.targets == index) & (data.weights > 0))


@dataclass(frozen=True, eq=False)
class Sample:
    sources: Integers
    """For each resulting row, the input row whose target and weight it has."""
    synthetic: Array | None = None
    """The features of the last so many rows. The others have their source's."""

    @property
    def n_real(self) -> int:
        return len(self.sources) - (0 if self.synthetic is None else len(self.synthetic))

    def keeping(self, is_kept: Array) -> "Sample":
        synthetic = None if self.synthetic is None else self.synthetic[is_kept[self.n_real :]]
        return Sample(self.sources[is_kept], synthetic if is_kept[self.n_real :].any() else None)

    def applied_to(self, data: TrainingSet) -> TrainingSet:
        return data.with_rows(self.sources, data.features.with_values(self._values(data)))

    def labels_like(self, y: Any) -> Any:
        taken = _safe_indexing(y, self.sources)
        renumber = self.synthetic is not None and _is_pandas(taken)
        return taken.reset_index(drop=True) if renumber else taken

    def features_like(self, X: Any, data: TrainingSet, schema: Schema | None) -> Any:
        """Rows of the same kind as X. Whole numbers become floats only where they are blended."""
        if self.synthetic is None:
            return _safe_indexing(indexable(X)[0], self.sources)
        if schema is None:
            return self._values(data).tolist() if isinstance(X, list) else self._values(data)
        if _is_pandas(X):
            frame = X.iloc[self.sources].reset_index(drop=True)
            for position, donors, numbers in self._columns(data, schema):
                column = X.iloc[:, position]
                if numbers is None:
                    frame.isetitem(position, column.iloc[donors].reset_index(drop=True))
                else:
                    frame.isetitem(position, numbers)
            return frame.astype({name: kind for name, kind in X.dtypes.items() if kind.kind == "f"})
        table = without_views(pa.table(X))
        columns = [
            table[position].take(donors) if numbers is None else pa.array(numbers, from_pandas=True)
            for position, donors, numbers in self._columns(data, schema)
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
        """Each frame column's position, the rows to copy it from, or else its numbers.

        Copying cells keeps every type of category as it is. Other cells are the source row's.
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


def _is_pandas(rows: Any) -> bool:
    return hasattr(rows, "iloc")


# MERGED from woodlot.resampling.base:
# The base of every resampler. A subclass declares its parameters and supplies `_sample`.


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
