"""What the distance between two rows of a mixed table is.

The squared distance is a sum over features:

- Two numbers add their squared difference, by default in standard deviations.
- A number and a gap add what an unknown value would on average: the squared difference from the
  mean, plus the variance. Two gaps add nothing.
- Different categories add the median variance of the numeric features, as in SMOTE-NC, which is
  1 when those are scaled or absent. A gap is one more category.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from woodlot.arrays import Floats, Integers
from woodlot.data import FeatureMatrix, TrainingSet
from woodlot.parameters import about

Scale = Annotated[
    bool, about("Whether distances measure each numeric column in standard deviations.")
]

_GAP_CODE = -2.0


@dataclass(frozen=True, eq=False)
class Space:
    """Gives rows coordinates without gaps: numbers to subtract, and codes to compare."""

    features: FeatureMatrix
    numeric: Integers
    """The numeric features that vary. The next three fields have an entry for each."""
    means: Floats
    origins: Floats
    units: Floats
    categorical: Integers
    with_gaps: Integers
    penalties: Floats
    """What a mismatch adds, for each categorical feature and then each numeric one with gaps."""

    @classmethod
    def of(cls, data: TrainingSet, *, scaled: bool) -> Self:
        """Measure the features on the rows that have weight, each row counting once."""
        features, takes_part = data.features, data.weights > 0
        candidates = np.flatnonzero(features.category_counts == 0)
        moments = [_moments(features.values[takes_part, feature]) for feature in candidates]
        means, deviations, gap_shares = np.reshape(moments, (-1, 3)).T
        varies, has_gaps = deviations > 0, gap_shares > 0
        with np.errstate(over="ignore"):
            variances = np.ones_like(deviations) if scaled else deviations**2
            mismatch = np.median(variances[varies]) if varies.any() else 1.0
        categorical = np.flatnonzero(features.category_counts)
        gap_penalties = np.where(varies, variances, mismatch)[has_gaps]
        return cls(
            features=features,
            numeric=candidates[varies],
            means=means[varies],
            origins=means[varies] if scaled else np.zeros(varies.sum()),
            units=deviations[varies] if scaled else np.ones(varies.sum()),
            categorical=categorical,
            with_gaps=candidates[has_gaps],
            penalties=np.concatenate([np.full(len(categorical), mismatch), gap_penalties]),
        )

    def numbers(self, rows: Integers) -> Floats:
        values = self.features.values[np.ix_(rows, self.numeric)]
        filled = np.where(np.isnan(values), self.means, values)
        # Halved, which is exact, so that the difference of two huge values cannot overflow.
        return (filled / 2 - self.origins / 2) / self.units * 2

    def codes(self, rows: Integers) -> Floats:
        categories = self.features.values[np.ix_(rows, self.categorical)]
        is_gap = np.isnan(self.features.values[np.ix_(rows, self.with_gaps)])
        return np.hstack([np.nan_to_num(categories, nan=_GAP_CODE), is_gap], dtype=np.float64)

    def groups(self, rows: Integers) -> Integers:
        """A number for each row, from 0 up, that it shares only with identical rows."""
        # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
        points = np.column_stack([self.numbers(rows), self.codes(rows), np.zeros(len(rows))]) + 0.0
        whole_rows = np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}")
        return np.unique(whole_rows.ravel(), return_inverse=True)[1]


def _moments(column: Floats) -> tuple[float, float, float]:
    """The mean, the standard deviation and the share of gaps, for values of any magnitude."""
    known = column[~np.isnan(column)].astype(np.float64)
    gap_share = 1 - len(known) / len(column)
    if len(known) == 0 or known.min() == known.max():
        return 0.0, 0.0, gap_share
    largest = np.abs(known).max()
    known /= largest
    return known.mean() * largest, known.std() * largest, gap_share
