"""The numeric form of a table, which every learner and resampler works on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.streams import StreamedArray
from woodlot.runtime.threads import spans

Value = TypeVar("Value")

UNSEEN_CATEGORY = -1.0

_ROWS_AT_ONCE = 2**20  # NumPy widens what it counts, which for all rows can outgrow the memory.


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Rows by features. A value is finite, or NaN where it is missing.

    A categorical feature holds codes from 0 up, and `UNSEEN_CATEGORY` at prediction time.
    """

    values: Any
    """An array of float64 or float32 in any memory layout, so that a user's own is not copied.
    Boosting also takes a sparse matrix, or rows that are `StreamedArray`."""
    category_counts: Integers
    """For each feature, its number of categories; 0 marks a numeric feature."""
    not_interpolated: tuple[int, ...] = ()
    """Numeric features that a resampler must not blend: booleans, times, dates and their parts."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.values, StreamedArray)

    def take(self, rows: Integers) -> "FeatureMatrix":
        """Streamed rows stay so if they are ascending, as a split's are. A sample is loaded."""
        stays = self.is_streamed and (rows[1:] > rows[:-1]).all()
        return self.with_values(self.values.subset(rows) if stays else self.values[rows])

    def with_values(self, values: Any) -> "FeatureMatrix":
        return replace(self, values=values)

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute something from these rows once, however many learners ask for it."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Feature rows with their targets and weights."""

    features: FeatureMatrix
    targets: Array
    """Class indices (int64, or narrower for streamed rows), or float64 values for regression."""
    weights: Floats
    """Finite and not negative. A row of weight zero takes no part in a fit.
    Streamed rows of equal weight share one number."""
    n_classes: int
    """0 for regression. A class may have no rows in a subset, and still has its output."""
    classes: tuple[Any, ...] = ()
    """The label of each class index, to resolve parameters and word messages."""
    positive_index: int = 1
    """Which of two classes is the positive one."""
    feature_names: tuple[str, ...] = ()
    """Empty where the features came from a plain array."""
    groups: Integers | None = None
    """Rows with the same number are never divided by a split, however deep inside a fit."""
    in_time_order: bool = False
    """The groups are moments, numbered in order, and a split holds out only later ones."""
    resampler: "Callable[[TrainingSet], TrainingSet] | None" = None
    """A resampling that is still to be applied.

    It travels with the rows so that a learner can first set real rows aside, for early stopping
    or stacking, and resample only the rest.
    """
    class_fractions: Floats | None = None
    """Of each class's rows in the whole table, the share that was taken; None for all of them."""

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    def take(self, rows: Integers) -> "TrainingSet":
        part = replace(
            self,
            features=self.features.take(rows),
            targets=self.targets[rows],
            weights=self.weights[rows] if self.weights.strides[0] else self.weights[: len(rows)],
            groups=None if self.groups is None else self.groups[rows],
        )
        if not self.n_classes:
            return part
        shares = part.class_sizes() / self.class_sizes().clip(1)
        so_far = 1.0 if self.class_fractions is None else self.class_fractions
        return replace(part, class_fractions=shares * so_far)

    def resampled(self) -> "TrainingSet":
        """These rows after their pending resampling, if they have one."""
        return self if self.resampler is None else self.resampler(replace(self, resampler=None))

    def with_mean_weight_one(self) -> "TrainingSet":
        """Penalties and least leaf weights are absolute, and suit rows that weigh about 1."""
        if self.weights.min() == self.weights.max() == 1:
            return self
        fractions, exponents = np.frexp(self.weights / self.weights[self.weights > 0].mean())
        # Rounded, since the last bits depend on the weights' unit and could tip a split.
        return replace(self, weights=np.ldexp(fractions.astype(np.float32), exponents, dtype=float))

    def class_sizes(self) -> Integers:
        """How many rows of each class have some weight."""
        sizes = np.zeros(self.n_classes, np.int64)
        for rows in spans(len(self.targets), _ROWS_AT_ONCE):
            sizes += np.bincount(self.targets[rows][self.weights[rows] > 0], minlength=len(sizes))
        return sizes

    def class_totals(self) -> Floats:
        """The total weight of each class."""
        totals = np.zeros(self.n_classes)
        for rows in spans(len(self.targets), _ROWS_AT_ONCE):
            totals += np.bincount(self.targets[rows], self.weights[rows], len(totals))
        return totals
