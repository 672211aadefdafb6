"""What the distance between two rows of a mixed table is.

The squared distance is a sum over features:

- Two numbers add their squared difference, by default in standard deviations.
- A number and a gap add what an unknown value would on average: the squared difference from the
  mean, plus the variance. Two gaps add nothing.
- Different categories add the median variance of the numeric features, as in SMOTE-NC, which is
  1 when those are scaled or absent. A gap is one more category.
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

_GAP_CODE = -2.0


@dataclass(frozen=True, eq=False)
class Space:
    """Gives rows coordinates without gaps: numbers to subtract, and codes to compare."""

    values: Floats
    """The table, as kernels take it."""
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
        features, values = data.features, _for_kernels(data.features)
        candidates = np.flatnonzero(features.category_counts == 0)
        means, deviations, gap_shares = _moments(values, np.flatnonzero(data.weights))[
            :, candidates
        ]
        varies, has_gaps = deviations > 0, gap_shares > 0
        with np.errstate(over="ignore"):
            variances = np.ones_like(deviations) if scaled else deviations**2
            mismatch = np.median(variances[varies]) if varies.any() else 1.0
        categorical = np.flatnonzero(features.category_counts)
        gap_penalties = np.where(varies, variances, mismatch)[has_gaps]
        return cls(
            values=values,
            numeric=candidates[varies],
            means=means[varies],
            origins=means[varies] if scaled else np.zeros(varies.sum()),
            units=deviations[varies] if scaled else np.ones(varies.sum()),
            categorical=categorical,
            with_gaps=candidates[has_gaps],
            penalties=np.concatenate([np.full(len(categorical), mismatch), gap_penalties]),
        )

    def around(self, features: FeatureMatrix) -> Self:
        """The same distances, between other rows."""
        return replace(self, values=_for_kernels(features))

    def numbers(self, rows: Integers) -> Floats:
        numbers = np.empty((len(rows), len(self.numeric)))
        rows = np.require(rows, np.int64, ["C", "W"])
        _place(self.values, rows, self.numeric, self.means, self.origins, self.units, numbers)
        return numbers

    def codes(self, rows: Integers) -> Floats:
        if len(self.penalties) == 0:
            return np.empty((len(rows), 0))
        categories = self.values[np.ix_(rows, self.categorical)]
        is_gap = np.isnan(self.values[np.ix_(rows, self.with_gaps)])
        return np.ascontiguousarray(np.hstack([np.nan_to_num(categories, nan=_GAP_CODE), is_gap]))

    def fingerprints(self, rows: Integers) -> Integers:
        """64 bits for each row that it shares only with identical rows, for all practical ends."""
        fingerprints = np.zeros(len(rows), np.uint64)
        for coordinates in (self.numbers(rows), self.codes(rows)):
            coordinates += 0.0  # Turns -0.0 into 0.0, so that equal rows have equal bits.
            _mix_in(coordinates.view(np.uint64), fingerprints)
        return fingerprints


def _for_kernels(features: FeatureMatrix) -> Floats:
    return np.require(features.values, np.float64, ["C", "W"])


def _moments(values: Floats, rows: Integers) -> Floats:
    """Each feature's mean, standard deviation and share of gaps, for values of any magnitude."""
    counts, lows, highs, sums, squares = np.zeros((5, values.shape[1]))
    _find_ranges(values, rows, counts, lows, highs)
    varies = lows < highs
    # Between -1 and 1, no square overflows or vanishes.
    units = np.where(varies, np.maximum(-lows, highs), 1.0)
    _add_powers(values, rows, units, np.zeros(len(units)), sums, squares)
    means = sums / counts.clip(1)
    _add_powers(values, rows, units, means, sums, squares)
    units[~varies] = 0.0
    deviations = np.sqrt(np.where(varies, squares, 0.0) / counts.clip(1))
    return np.array(
        [np.where(varies, means, 0.0) * units, deviations * units, 1 - counts / len(rows)]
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
def _add_powers(
    values: Floats, rows: Integers, units: Floats, centres: Floats, sums: Floats, squares: Floats
) -> None:
    """Total the known values' offsets from their centres, and the squares of those."""
    for feature in range(len(sums)):
        sums[feature] = squares[feature] = 0.0
    for row in rows:
        for feature in range(len(sums)):
            offset = values[uint64(row), feature] / units[feature] - centres[feature]
            offset = 0.0 if np.isnan(offset) else offset
            sums[feature] += offset
            squares[feature] += offset * offset


@kernel
def _place(
    values: Floats,
    rows: Integers,
    features: Integers,
    means: Floats,
    origins: Floats,
    units: Floats,
    numbers: Floats,
) -> None:
    for position in range(len(rows)):
        for axis in range(len(features)):
            value = values[uint64(rows[position]), uint64(features[axis])]
            value = means[axis] if np.isnan(value) else value
            # Halved, which is exact, so that the difference of two huge values cannot overflow.
            numbers[position, axis] = (value / 2 - origins[axis] / 2) / units[axis] * 2


@kernel
def _mix_in(words: Integers, fingerprints: Integers) -> None:
    """By the last step of MurmurHash3, in which every bit affects every other."""
    for row in range(len(words)):
        for axis in range(words.shape[1]):
            bits = fingerprints[row] ^ words[row, axis]
            bits = (bits ^ (bits >> uint64(33))) * uint64(0xFF51AFD7ED558CCD)
            bits = (bits ^ (bits >> uint64(33))) * uint64(0xC4CEB9FE1A85EC53)
            fingerprints[row] = bits ^ (bits >> uint64(33))
