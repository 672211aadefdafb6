"""What a resampler decides, and how that becomes rows again: encoded, or of the user's own kind."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils import _safe_indexing, indexable

from woodlot.base.arrays import Array, Integers
from woodlot.base.data import TrainingSet
from woodlot.schema import Schema
from woodlot.schema.sources import without_views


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
        return replace(
            data,
            features=replace(data.features, values=self._values(data)),
            targets=data.targets[self.sources],
            weights=data.weights[self.sources],
            groups=None if data.groups is None else data.groups[self.sources],
        )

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
