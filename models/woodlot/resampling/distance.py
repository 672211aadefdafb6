"""The distance between rows that have numeric, categorical and missing values.

The squared distance is a sum over features:

- Two numbers add their squared difference, by default in standard deviations.
- A number and a missing value add the expected squared difference: the number's squared difference
  from the mean, plus the variance. Two missing values add nothing.
- Different categories add the median variance of the numeric features, as in SMOTE-NC, which is
  1 when those are scaled or absent. A missing value counts as one more category.
- The numeric features of a text column are always scaled, and together count as one number.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numba import uint64

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.parameters import about
from woodlot.runtime.jit import kernel

Scale = Annotated[
    bool, about("Whether distances measure each numeric column in standard deviations.")
]

_MISSING_CODE = -2.0


@dataclass(frozen=True, eq=False)
class DistanceSpace:
    """Maps rows to coordinates without NaN: `numbers` to subtract, and `codes` to compare."""

    values: Floats
    """The feature values, as a C-contiguous float64 array."""
    numeric: Integers
    """The numeric features that vary. The next three fields have an entry for each."""
    means: Floats
    origins: Floats
    scales: Floats
    categorical: Integers
    with_missing: Integers
    """The numeric features that have missing values."""
    penalties: Floats
    """The squared distance of a mismatch, for each of `categorical` and then `with_missing`."""

    @classmethod
    def of(cls, data: TrainingSet, *, scaled: bool) -> Self:
        """Fit unweighted means and scales on the rows whose weight is not zero."""
        features, values = data.features, _for_kernels(data.features)
        candidates = np.flatnonzero(features.category_counts == 0)
        moments = _moments(values, np.flatnonzero(data.weights))
        means, deviations, missing_fractions = moments[:, candidates]
        varies, has_missing = deviations > 0, missing_fractions > 0
        with np.errstate(over="ignore"):
            variances = np.ones_like(deviations) if scaled else deviations**2
        in_text = [
            (span.start <= candidates) & (candidates < span.stop) for span in features.text_spans
        ]
        is_number = varies & ~np.any(in_text, axis=0)
        with np.errstate(over="ignore"):
            mismatch = np.median(variances[is_number]) if is_number.any() else 1.0
        scales = deviations.copy() if scaled else np.ones_like(deviations)
        missing_penalties = np.where(varies, variances, mismatch)
        for own in in_text:
            share = mismatch / max(1, int(np.count_nonzero(own & varies)))
            scales[own], missing_penalties[own] = deviations[own] / np.sqrt(share), share
        categorical = np.flatnonzero(features.category_counts)
        return cls(
            values=values,
            numeric=candidates[varies],
            means=means[varies],
            origins=means[varies] if scaled else np.zeros(varies.sum()),
            scales=scales[varies],
            categorical=categorical,
            with_missing=candidates[has_missing],
            penalties=np.concatenate(
                [np.full(len(categorical), mismatch), missing_penalties[has_missing]]
            ),
        )

    def with_features(self, features: FeatureMatrix) -> Self:
        """The same means and scales, applied to other rows."""
        return replace(self, values=_for_kernels(features))

    def numbers(self, rows: Integers) -> Floats:
        """The scaled numeric features, with the mean in place of a missing value."""
        numbers = np.empty((len(rows), len(self.numeric)))
        rows = np.require(rows, np.int64, ["C", "W"])
        _standardise(
            self.values, rows, self.numeric, self.means, self.origins, self.scales, numbers
        )
        return numbers

    def codes(self, rows: Integers) -> Floats:
        """The category codes, then a missing indicator for each feature of `with_missing`."""
        if len(self.penalties) == 0:
            return np.empty((len(rows), 0))
        categories = self.values[np.ix_(rows, self.categorical)]
        is_missing = np.isnan(self.values[np.ix_(rows, self.with_missing)])
        return np.ascontiguousarray(
            np.hstack([np.nan_to_num(categories, nan=_MISSING_CODE), is_missing])
        )

    def hashes(self, rows: Integers) -> Integers:
        """A 64-bit hash of each row, for finding duplicates. Collisions are negligible."""
        hashes = np.zeros(len(rows), np.uint64)
        for coordinates in (self.numbers(rows), self.codes(rows)):
            coordinates += 0.0  # Turns -0.0 into 0.0, so that equal rows have equal bits.
            _update_hashes(coordinates.view(np.uint64), hashes)
        return hashes


def _for_kernels(features: FeatureMatrix) -> Floats:
    return np.require(features.values, np.float64, ["C", "W"])


def _moments(values: Floats, rows: Integers) -> Floats:
    """Each feature's mean, standard deviation and missing fraction, without overflow."""
    counts, lows, highs, sums, squares = np.zeros((5, values.shape[1]))
    _find_ranges(values, rows, counts, lows, highs)
    varies = lows < highs
    # Values are scaled into [-1, 1] so that their squares neither overflow nor underflow.
    scales = np.where(varies, np.maximum(-lows, highs), 1.0)
    _sum_offsets(values, rows, scales, np.zeros(len(scales)), sums, squares)
    means = sums / counts.clip(1)
    _sum_offsets(values, rows, scales, means, sums, squares)
    scales[~varies] = 0.0
    deviations = np.sqrt(np.where(varies, squares, 0.0) / counts.clip(1))
    return np.array(
        [np.where(varies, means, 0.0) * scales, deviations * scales, 1 - counts / len(rows)]
    )


@kernel
def _find_ranges(
    values: Floats, rows: Integers, counts: Floats, lows: Floats, highs: Floats
) -> None:
    for feature in range(len(counts)):
        lows[feature], highs[feature] = np.inf, -np.inf
    for row in rows:
        for feature in range(len(counts)):
            value = values[uint64(row), feature]
            counts[feature] += not np.isnan(value)
            lows[feature] = value if value < lows[feature] else lows[feature]
            highs[feature] = value if value > highs[feature] else highs[feature]


@kernel
def _sum_offsets(
    values: Floats, rows: Integers, scales: Floats, centres: Floats, sums: Floats, squares: Floats
) -> None:
    """Sum each feature's scaled offsets from its centre, and their squares, skipping NaN."""
    for feature in range(len(sums)):
        sums[feature] = squares[feature] = 0.0
    for row in rows:
        for feature in range(len(sums)):
            offset = values[uint64(row), feature] / scales[feature] - centres[feature]
            offset = 0.0 if np.isnan(offset) else offset
            sums[feature] += offset
            squares[feature] += offset * offset


@kernel
def _standardise(
    values: Floats,
    rows: Integers,
    features: Integers,
    means: Floats,
    origins: Floats,
    scales: Floats,
    numbers: Floats,
) -> None:
    for position in range(len(rows)):
        for axis in range(len(features)):
            value = values[uint64(rows[position]), uint64(features[axis])]
            value = means[axis] if np.isnan(value) else value
            # Halved, which is exact, so that the difference of two huge values cannot overflow.
            numbers[position, axis] = (value / 2 - origins[axis] / 2) / scales[axis] * 2


@kernel
def _update_hashes(words: Integers, hashes: Integers) -> None:
    """Mix each row's 64-bit words into its hash, with the finaliser of MurmurHash3."""
    for row in range(len(words)):
        for axis in range(words.shape[1]):
            bits = hashes[row] ^ words[row, axis]
            bits = (bits ^ (bits >> uint64(33))) * uint64(0xFF51AFD7ED558CCD)
            bits = (bits ^ (bits >> uint64(33))) * uint64(0xC4CEB9FE1A85EC53)
            hashes[row] = bits ^ (bits >> uint64(33))
