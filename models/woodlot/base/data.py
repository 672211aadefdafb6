"""The numeric form of a table, which every learner and resampler works on.

`TrainingSet` is the one container of per-row inputs: targets, weights, exposures, groups and times.
A field that is declared with `PER_ROW` follows its rows through every split, sample and resampling.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.streams import StreamedArray
from woodlot.runtime.threads import spans

Value = TypeVar("Value")

FeatureKind = Literal["numeric", "categorical", "ordinal", "boolean", "time", "date"]
"""A date's calendar parts, such as its month, also have the kind "date"."""

UNSEEN_CATEGORY = -1.0

PER_ROW = {"per_row": True}
"""The dataclass metadata of a `TrainingSet` field that holds one value for each row."""

# np.bincount converts its input to int64, which for all rows of a streamed table may not fit.
_ROWS_PER_BINCOUNT = 2**20


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """A matrix of rows by features. Each value is finite, or NaN if it is missing.

    A categorical feature holds category codes from 0 up, and `UNSEEN_CATEGORY` at prediction time.
    """

    values: Any
    """A float64 or float32 array in any memory layout, so that a user's array is not copied.
    Boosting also accepts a sparse matrix or a `StreamedArray`."""
    category_counts: Integers
    """Each feature's number of categories, or 0 for a numeric feature."""
    kinds: tuple[FeatureKind, ...] = ()
    """Each feature's kind, as its encoder declared it. Empty for a plain array."""
    source_values: Mapping[int, Any] = field(default_factory=dict)
    """By input column, the prepared rows for each encoder that is fitted in each fold."""
    exposures: Floats | None = None
    """The positive exposures of rows to be scored, if the model has an exposure column."""
    text_spans: tuple[slice, ...] = ()
    """The features of each text column. Together they stand for one value."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def without_columns(cls, n_rows: int) -> Self:
        """A matrix with no features, for work that needs only targets and weights."""
        return cls(np.empty((n_rows, 0)), np.zeros(0, np.int64))

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.values, StreamedArray)

    @property
    def is_out_of_core(self) -> bool:
        """Whether even the bins are kept on disk or on a cluster's hosts."""
        return self.is_streamed and not self.values.hosts.bins_fit_in_memory

    @cached_property
    def not_interpolated(self) -> tuple[int, ...]:
        """The features that a synthetic row copies from a real one, such as a date or a text."""
        others = {i for i, kind in enumerate(self.kinds) if kind not in ("numeric", "categorical")}
        return tuple(sorted(others.union(*(range(s.start, s.stop) for s in self.text_spans))))

    def take(self, rows: Integers) -> "FeatureMatrix":
        """Select rows. A streamed matrix is loaded unless the rows ascend, as a split's do."""
        stays_streamed = self.is_streamed and (rows[1:] > rows[:-1]).all()
        values = self.values.subset(rows) if stays_streamed else self.values[rows]
        sources = {index: column.take(rows) for index, column in self.source_values.items()}
        exposures = None if self.exposures is None else self.exposures[rows]
        return replace(self, values=values, source_values=sources, exposures=exposures)

    def with_values(self, values: Any) -> "FeatureMatrix":
        """The same features, for other rows."""
        return replace(self, values=values, source_values={}, exposures=None)

    def only(self, features: Integers) -> "FeatureMatrix":
        """These features of a matrix in memory. The copy is cached, and so are its bins."""

        def copy() -> FeatureMatrix:
            return FeatureMatrix(self.values[:, features], self.category_counts[features])

        return self.cached(("only", features.tobytes()), copy)

    def placeholder(self, n_rows: int) -> "FeatureMatrix":
        """The same features as zeros that take no memory, for checks that need only the shape."""
        return self.with_values(np.broadcast_to(0.0, (n_rows, self.n_features)))

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute a value, such as the binned matrix, once for all learners of these rows."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Features with their targets and other per-row inputs."""

    features: FeatureMatrix
    targets: Array = field(metadata=PER_ROW)
    """Class indices (int64, or narrower for streamed rows), or float64 values for regression."""
    weights: Floats = field(metadata=PER_ROW)
    """Finite and non-negative. A fit ignores rows of weight zero.
    For streamed rows of equal weight, this is one broadcast number."""
    n_classes: int
    """0 for regression. A class that has no rows in a subset still gets an output."""
    classes: tuple[Any, ...] = ()
    """The label of each class index, for parameters such as `class_weight` and for messages."""
    positive_index: int = 1
    """The index of the positive class in a binary task."""
    feature_names: tuple[str, ...] = ()
    """Empty if the features came from a plain array."""
    exposures: Floats | None = field(default=None, metadata=PER_ROW)
    """Positive. With these the targets are totals, and a learner is given `as_rates` instead."""
    groups: Integers | None = field(default=None, metadata=PER_ROW)
    """Every split, including a learner's internal ones, keeps each group on one side."""
    times: Integers | None = field(default=None, metadata=PER_ROW)
    """Each row's rank in time. Every split holds out only later rows."""
    resampler: "Callable[[TrainingSet], TrainingSet] | None" = None
    """A resampler that has not been applied yet.

    Resampling is deferred so that a learner can first hold out real rows, for early stopping or
    stacking, and resample only the rest.
    """
    class_fractions: Floats | None = None
    """The fraction of each class's rows that this subset has, or None for the whole table."""

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    @property
    def in_time_order(self) -> bool:
        return self.times is not None

    @property
    def split_groups(self) -> Integers | None:
        """Rows with equal values stay on one side of a split: the times, or else the groups."""
        return self.groups if self.times is None else self.times

    def take(self, rows: Integers) -> "TrainingSet":
        subset = self.with_rows(rows, self.features.take(rows))
        if not self.n_classes:
            return subset
        fractions = subset.class_sizes() / self.class_sizes().clip(1)
        own_fractions = 1.0 if self.class_fractions is None else self.class_fractions
        return replace(subset, class_fractions=fractions * own_fractions)

    def with_rows(self, rows: Integers, features: FeatureMatrix) -> "TrainingSet":
        """New features, each row of which gets the per-row inputs of the matching one of `rows`."""
        inputs: dict[str, Any] = {}
        for name in (each.name for each in fields(self) if each.metadata == PER_ROW):
            values = getattr(self, name)
            if values is None:
                continue
            is_broadcast = self.features.is_streamed and not values.strides[0]
            inputs[name] = np.broadcast_to(values[:1], len(rows)) if is_broadcast else values[rows]
        return replace(self, features=features, **inputs)

    def in_memory(self) -> "TrainingSet":
        """The same rows, with streamed or sparse features as a plain array."""
        features, values = self.features, self.features.values
        if isinstance(values, np.ndarray):
            return self

        def load() -> FeatureMatrix:
            return features.with_values(values[:] if features.is_streamed else values.toarray())

        loaded = features.cached("in memory", load)
        return replace(self, features=loaded, weights=np.array(self.weights))

    def as_rates(self) -> "TrainingSet":
        """The targets per unit of exposure, weighted by their exposures.

        For a Poisson loss this equals an offset of log(exposure), and it suits every learner.
        """
        if self.exposures is None:
            return self
        rates, weights = self.targets / self.exposures, self.weights * self.exposures
        return replace(self, targets=rates, weights=weights, exposures=None)

    def resampled(self) -> "TrainingSet":
        """Apply the deferred resampler, if there is one."""
        return self if self.resampler is None else self.resampler(replace(self, resampler=None))

    def with_mean_weight_one(self) -> "TrainingSet":
        """Rescale the weights, since penalties and minimum leaf weights assume a mean of 1."""
        if self.weights.min() == self.weights.max() == 1:
            return self
        mantissas, exponents = np.frexp(self.weights / self.weights[self.weights > 0].mean())
        # The last bits depend on the weights' unit and could change a split, so they are rounded.
        return replace(self, weights=np.ldexp(mantissas.astype(np.float32), exponents, dtype=float))

    def class_sizes(self) -> Integers:
        """The number of rows with a positive weight in each class."""
        sizes = np.zeros(self.n_classes, np.int64)
        for rows in spans(len(self.targets), _ROWS_PER_BINCOUNT):
            sizes += np.bincount(self.targets[rows][self.weights[rows] > 0], minlength=len(sizes))
        return sizes

    def class_totals(self) -> Floats:
        """The total weight of each class."""
        totals = np.zeros(self.n_classes)
        for rows in spans(len(self.targets), _ROWS_PER_BINCOUNT):
            totals += np.bincount(self.targets[rows], self.weights[rows], len(totals))
        return totals
