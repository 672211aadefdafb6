"""95% intervals in closed form.

To first order a figure's error is a sum with one term per entry, its influence: the entry's
weight times the figure's slope along that weight. Terms of one unit (a group, or a row that was
held out several times) are added up first, and the units' squares sum to the variance.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.scores import HeldOutScores, Interval

UNDEFINED: Interval = (math.nan, math.nan)
_UPPER_TAIL = 0.975
NORMAL_QUANTILE = float(ndtri(_UPPER_TAIL))


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    influence: Floats


@dataclass(frozen=True, eq=False)
class Units:
    """The parts of a sample that are independent of each other."""

    of_entry: Integers | None
    """None where each entry is a unit."""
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

    def totals(self, amounts: Floats) -> Floats:
        if self.of_entry is None:
            return amounts
        return np.bincount(self.of_entry, amounts).astype(np.float64, copy=False)

    def effective_count(self, weights: Floats) -> float:
        """Kish's: how many units of equal weight would tell as much as these."""
        totals = self.totals(weights)
        return float(totals.sum() ** 2 / sum_of_squares(totals))

    def margin(self, influence: Floats) -> float:
        """Half the width of an interval.

        Student's quantile takes Satterthwaite's degrees of freedom, which are few when a few
        units carry the variance, as with rare positives or heavy tails.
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


def sum_of_squares(values: Floats) -> float:
    return float(np.einsum("i,i", values, values))  # BLAS would start threads for this.


def student_quantile(freedom: float) -> float:
    return float(stdtrit(max(freedom, 1.0), _UPPER_TAIL))


def wilson(share: float, trials: float) -> Interval:
    """Wilson's score interval, which keeps a width at 0 and at 1."""
    pull = NORMAL_QUANTILE**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4) / (1 + pull)
    return min(max(centre - margin, 0.0), share), max(min(centre + margin, 1.0), share)


def on_log_scale(value: float, margin: float) -> Interval:
    """For a mean of losses, which is skewed and cannot be negative."""
    if not (value > 0 and margin > 0):
        return UNDEFINED
    factor = math.exp(min(margin / value, 700))
    return value / factor, value * factor


def or_null(value: float) -> float | None:
    return value if math.isfinite(value) else None
