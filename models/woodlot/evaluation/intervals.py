"""The building blocks of 95% confidence intervals, in closed form and without a bootstrap.

They use the delta method. To first order, a metric's error is a sum with one term per held-out
entry. That term is the entry's *influence*: its weight times the metric's derivative with respect
to that weight. Influences are summed within each independent unit (a group, or a row that was held
out several times), and the squares of those sums add up to the variance.

An undefined number is NaN throughout this package, and becomes null in a report.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from scipy.special import ndtri, stdtrit

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.scores import HeldOutScores, Interval

UNDEFINED: Interval = (math.nan, math.nan)
_UPPER_TAIL = 0.975
NORMAL_QUANTILE = float(ndtri(_UPPER_TAIL))

_Fold = TypeVar("_Fold")


@dataclass(frozen=True, eq=False)
class Estimate:
    """A metric's value, and each entry's influence on it."""

    value: float
    influence: Floats


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The independent units of some held-out entries: their groups, or else their rows."""

    unit_of_entry: Integers | None
    """None if every entry is a unit of its own."""
    count: int
    n_rows: int

    @classmethod
    def of(cls, held_out: HeldOutScores) -> Self:
        n_rows = int(np.count_nonzero(np.bincount(held_out.row)))
        if held_out.groups is None and n_rows == len(held_out.row):
            return cls(None, n_rows, n_rows)
        ids = held_out.row if held_out.groups is None else held_out.groups
        ids = ids - ids.min()
        numbers = np.cumsum(np.bincount(ids) > 0) - 1
        return cls(numbers[ids], int(numbers[-1]) + 1, n_rows)

    def totals(self, values: Floats) -> Floats:
        """Sum the entries' values within each unit."""
        if self.unit_of_entry is None:
            return values
        return np.bincount(self.unit_of_entry, values).astype(np.float64, copy=False)

    def effective_count(self, weights: Floats) -> float:
        """Kish's effective sample size, in units."""
        totals = self.totals(weights)
        return float(totals.sum() ** 2 / sum_of_squares(totals))

    def margin(self, influence: Floats) -> float:
        """The half-width of an interval, from the cluster-robust variance.

        Student's quantile uses Satterthwaite's degrees of freedom. They are small when a few units
        carry most of the variance, as with rare positives or heavy tails.
        """
        totals = self.totals(influence)
        largest = float(np.abs(totals).max())
        if self.count < 2 or not 0 < largest < math.inf:
            return 0.0 if largest == 0 and self.count > 1 else math.nan
        squares = np.square(totals / largest)
        total = float(squares.sum())
        unevenness = max(sum_of_squares(squares) / total**2 - 1 / self.count, 0)
        freedom = 2 / max(unevenness, 2 / (self.count - 1))
        return student_quantile(freedom) * largest * math.sqrt(total / (1 - 1 / self.count))


class FoldMean(Generic[_Fold]):
    """A mean over folds, each weighted by the total weight of its entries.

    Iterating gives each fold's fraction of the weight, and the fold.
    """

    def __init__(self, weights: Floats, folds: Iterable[tuple[Integers, _Fold]]) -> None:
        pairs = list(folds)
        self._weights = weights
        self._entries = [entries for entries, _ in pairs]
        self.folds = [fold for _, fold in pairs]
        sizes = np.array([weights[entries].sum() for entries in self._entries])
        self._total = float(sizes.sum())
        self.fractions: Floats = sizes / self._total

    def __iter__(self) -> Iterator[tuple[float, _Fold]]:
        return zip(self.fractions.tolist(), self.folds, strict=True)

    def value(self, values: Sequence[float]) -> float:
        return float(np.average(values, weights=self.fractions)) if self.folds else math.nan

    def estimate(self, estimates: Sequence[Estimate]) -> Estimate:
        mean = self.value([estimate.value for estimate in estimates])
        influence = np.zeros(len(self._weights))
        for entries, fraction, fold in zip(self._entries, self.fractions, estimates, strict=True):
            # An entry changes its fold's value, and also that fold's weight in the mean.
            through_weight = self._weights[entries] / self._total * (fold.value - mean)
            influence[entries] = fraction * fold.influence + through_weight
        return Estimate(mean, influence)


def wilson(rate: float, trials: float) -> Interval:
    """Wilson's score interval, which still has a width when the rate is 0 or 1."""
    pull = NORMAL_QUANTILE**2 / trials
    centre = (rate + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * max(rate * (1 - rate), 0) + pull**2 / 4) / (1 + pull)
    return min(max(centre - margin, 0.0), rate), max(min(centre + margin, 1.0), rate)


def on_log_scale(value: float, margin: float) -> Interval:
    """An interval that is symmetric in log(value). It suits a skewed, positive mean loss."""
    if not (value > 0 and margin > 0):
        return UNDEFINED
    factor = math.exp(min(margin / value, 700))
    return value / factor, value * factor


def student_quantile(freedom: float) -> float:
    return float(stdtrit(max(freedom, 1.0), _UPPER_TAIL))


def sum_of_squares(values: Floats) -> float:
    return float(np.einsum("i,i", values, values))  # np.dot would start BLAS threads.


def or_null(value: float) -> float | None:
    return value if math.isfinite(value) else None


def with_nulls(values: Mapping[str, float]) -> dict[str, float | None]:
    return {name: or_null(value) for name, value in values.items()}


def intervals_with_nulls(intervals: Mapping[str, Interval]) -> dict[str, Interval | None]:
    return {
        name: ends if all(map(math.isfinite, ends)) else None for name, ends in intervals.items()
    }
