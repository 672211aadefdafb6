"""Prediction intervals by conformal calibration. `training/conformal.py` fits them.

A residual is divided by an `ErrorScale`, the size of error to expect in its row. The quantiles of
these scaled residuals give each row a family of nested intervals, which are asymmetric where the
errors are skewed. A held-out row's conformity score is the first member that covers it, and a
quantile of those scores picks the member that is served (nested conformal prediction).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.quantiles import weighted_quantiles
from woodlot.predictor import Predictor, require, require_finite

MAX_ROWS = 20_000
"""Calibration uses a sample of at most this many held-out rows."""
_PROBABILITIES = ndtr(np.linspace(-3, 3, 25))
_ROWS_PER_KNOT, _MAX_KNOTS = 250, 12
_POOLED_ROWS = 150
"""A knot's quantiles are shrunk towards those of all rows, with the weight of this many rows."""
_OUTERMOST = 1e9
"""The family ends at this scaled residual, so that it covers errors beyond any that were seen."""
_TOLERANCE = 1e-9
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_LARGEST = np.finfo(np.float64).max


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """A row's typical error: unit * (rate + shift)^a * exposure^b * exp(the trees' output).

    The rate is the prediction per unit of exposure. Unlike the trees, the powers extrapolate.
    """

    unit: float
    shift: float
    rate_power: float
    exposure_power: float
    features: Integers
    """The features that the trees read. The rate follows them as a last one."""
    trees: Predictor | None = None

    def predict(
        self, values: Array, rates: Floats, exposures: Floats | None, n_threads: int = 1
    ) -> Floats:
        scales: Floats = self.unit * (np.abs(rates) + self.shift) ** self.rate_power
        if exposures is not None:
            scales *= exposures**self.exposure_power
        if self.trees is not None:
            inputs = np.column_stack([values[:, self.features], rates])
            scales *= np.exp(self.trees.predict(inputs, n_threads)[:, 0])
        return scales

    def check(self, category_counts: Integers) -> None:
        powers, features = (self.rate_power, self.exposure_power), self.features
        require(
            min(self.unit, self.shift) > 0
            and 0 <= min(powers) <= max(powers) <= 1
            and features.dtype == np.int64
            and features.ndim == 1
            and ((features >= 0) & (features < len(category_counts))).all(),
            "the scale of its intervals is invalid",
        )
        if self.trees is not None:
            self.trees.check(np.append(category_counts[features], 0), 1)


class Residuals(NamedTuple):
    """Held-out rows. Their predictions and scales come from models that did not see them."""

    actual: Floats
    predicted: Floats
    scales: Floats
    weights: Floats

    def take(self, rows: Integers) -> "Residuals":
        return Residuals(*(each[rows] for each in self))

    def weights_near(self, knots: Floats) -> list[Floats]:
        """For each knot, the rows' weights, which fade to zero at the neighbouring knots."""
        return [self.weights * np.interp(self.predicted, knots, one) for one in np.eye(len(knots))]

    def scaled(self, *, non_negative: bool) -> Floats:
        centres = self.predicted.clip(0) if non_negative else self.predicted
        return ((self.actual - centres) / self.scales).clip(-_OUTERMOST, _OUTERMOST)


@dataclass(frozen=True, eq=False)
class NestedIntervals:
    """Quantiles of the scaled residual, interpolated between knots of the prediction.

    Member m of the family runs from column m, counted from the right, to column m. So its tails are
    equally likely, unless it has to stretch to hold the prediction or is cut at zero.
    """

    knots: Floats
    quantiles: Floats
    """Knots by `_PROBABILITIES`, between two columns for `_OUTERMOST`."""
    zeros: Floats | None
    """At each knot, the fraction of targets that are zero. None if targets may be negative."""

    @classmethod
    def fit(cls, rows: Residuals, *, non_negative: bool) -> Self:
        scaled, n_rows = rows.scaled(non_negative=non_negative), effective_rows(rows.weights)
        order = np.argsort(scaled, kind="stable")
        rows, scaled = rows.take(order), scaled[order]
        n_knots = int(np.clip(n_rows // _ROWS_PER_KNOT, 1, _MAX_KNOTS))
        middles = (np.arange(n_knots) + 0.5) / n_knots
        knots = np.unique(weighted_quantiles(rows.predicted, rows.weights, middles))
        quantiles, zeros = np.empty((len(knots), len(_PROBABILITIES))), np.zeros(len(knots))
        for knot, nearby in enumerate(rows.weights_near(knots)):
            weights = nearby + rows.weights * _POOLED_ROWS / n_rows
            zeros[knot] = non_negative * np.average(rows.actual == 0, weights=nearby)
            # A lower bound just above zero would miss every zero, so it goes all the way there.
            # It then misses nothing, and the upper bound may miss up to twice as much.
            tails, at_zero = 1 - _PROBABILITIES, min(zeros[knot], 0.5)
            probabilities = 1 - np.clip(at_zero, tails, 2 * tails)
            row = np.interp(probabilities * weights.sum(), weights.cumsum() - weights / 2, scaled)
            farthest = (rows.predicted / rows.scales)[nearby > 0].max()
            row[at_zero > _PROBABILITIES] = np.clip(-farthest, -_OUTERMOST, row[0])
            quantiles[knot] = np.maximum.accumulate(row)
        ends = np.full((len(knots), 1), 2 * _OUTERMOST)
        return cls(knots, np.hstack([-ends, quantiles, ends]), zeros if non_negative else None)

    def widened_by_bias(self, rows: Residuals) -> Self:
        """Each member also holds the interval that it would be if these rows had no mean error."""
        scaled = rows.scaled(non_negative=self.zeros is not None)
        scaled = scaled.clip(*np.quantile(scaled, [0.01, 0.99]))
        quantiles = self.quantiles.copy()
        for row, nearby in zip(quantiles[:, 1:-1], rows.weights_near(self.knots), strict=True):
            bias = np.average(scaled, weights=nearby)
            row[(_PROBABILITIES < 0.5) == (bias > 0)] -= bias
        return replace(self, quantiles=quantiles)

    def conformity_scores(self, rows: Residuals) -> Floats:
        """For each row, the first member that covers it."""
        scaled = rows.scaled(non_negative=self.zeros is not None)
        ends = np.column_stack([np.interp(rows.predicted, self.knots, q) for q in self.quantiles.T])
        ends, sizes = np.where(scaled[:, None] < 0, -ends[:, ::-1], ends), np.abs(scaled)
        last_short, index = (ends < sizes[:, None]).sum(axis=1) - 1, np.arange(len(ends))
        before, after = ends[index, last_short], ends[index, last_short + 1]
        scores: Floats = np.where(sizes > 0, last_short + (sizes - before) / (after - before), 0.0)
        if self.zeros is not None:
            # Where nearly all targets are zero, every member covers more than it should. That
            # surplus must not narrow other rows' intervals, so ties at zero are spread evenly.
            tied = np.flatnonzero(rows.actual == 0)
            fractions = np.interp(rows.predicted[tied], self.knots, self.zeros)
            coverages = fractions * (np.arange(1, len(tied) + 1) * _GOLDEN_RATIO % 1)
            members = np.arange(1, len(_PROBABILITIES) + 1)
            spread = np.interp(coverages, 2 * _PROBABILITIES - 1, members)
            scores[tied] = np.maximum(scores[tied], spread)
        return scores

    def bounds(self, predicted: Floats, scales: Floats, member: float) -> tuple[Floats, Floats]:
        """A member between two columns is interpolated."""
        column, fraction = int(member), member % 1

        def reach(quantiles: Floats) -> Floats:
            start, stop = quantiles[:, column], quantiles[:, column + 1]
            scaled = np.interp(predicted, self.knots, start + fraction * (stop - start))
            # Without the tolerance, rounding could exclude every target that ties with a bound.
            widths: Floats = scales * (scaled + _TOLERANCE).clip(0)
            return widths

        floor = -_LARGEST if self.zeros is None else 0.0
        centres = predicted.clip(floor)
        lower = (centres - reach(-self.quantiles[:, ::-1])).clip(floor)
        return np.minimum(lower, predicted), (centres + reach(self.quantiles)).clip(max=_LARGEST)

    def check(self) -> None:
        require_finite(self.knots, self.knots.size)
        require_finite(self.quantiles, self.knots.size, len(_PROBABILITIES) + 2)
        if self.zeros is not None:
            require_finite(self.zeros, self.knots.size)
        require(
            self.knots.size
            and (np.diff(self.knots) > 0).all()
            and (np.diff(self.quantiles) >= 0).all()
            and np.abs(self.quantiles).max() <= 2 * _OUTERMOST,
            "the quantiles of its intervals are invalid",
        )


@dataclass(frozen=True, eq=False)
class Conformal:
    """Gives a regression model's predictions their bounds, at any coverage."""

    scale: ErrorScale
    family: NestedIntervals
    scores: Floats
    """Some of the held-out rows' conformity scores, in ascending order."""
    fractions: Floats
    """For each score, the fraction of the held-out weight up to it."""
    n_rows: float
    """The effective number of held-out rows."""

    @classmethod
    def of(
        cls, scale: ErrorScale, family: NestedIntervals, scores: Floats, weights: Floats
    ) -> Self:
        order, n = np.argsort(scores, kind="stable"), len(scores)
        # A few hundred scores keep the archive small. They are denser at high coverages.
        from_top = np.concatenate([np.linspace(1, n, 500), np.geomspace(1, n, 200)])
        kept = np.unique(n - from_top.round().astype(np.int64))
        totals = weights[order].cumsum()
        return cls(
            scale, family, scores[order][kept], totals[kept] / totals[-1], effective_rows(weights)
        )

    def supports(self, coverage: float) -> bool:
        return _rows_needed(coverage) <= self.n_rows

    def check_coverage(self, coverage: float) -> None:
        if not 0 < coverage < 1:
            message = f"an interval's coverage is above 0 and below 1, such as 0.9, not {coverage}"
            raise InputError("invalid_parameter", message)
        if self.supports(coverage):
            return
        needed, n_rows = _rows_needed(coverage), int(self.n_rows)
        digits = 10 ** (len(str(n_rows)) + 1)
        remedy = f"ask for at most {digits * n_rows // (n_rows + 1) / digits}"
        if needed <= MAX_ROWS:
            remedy += ", or train with more rows or with k-fold validation"
        else:
            remedy += f" (no model calibrates on more than {MAX_ROWS:,} rows)"
        weighted = "" if n_rows == self.n_rows else ", allowing for their unequal weights"
        raise InputError(
            "interval_not_supported",
            f"a coverage of {coverage} needs {needed:,} held-out rows, and this model was "
            f"calibrated on {n_rows:,}{weighted}; {remedy}",
        )

    def member(self, coverage: float) -> float:
        """The score of rank ceil((n + 1) * coverage), or else the highest."""
        fraction = coverage * (1 + 1 / self.n_rows) - _TOLERANCE
        return float(self.scores[self.fractions[:-1].searchsorted(fraction)])

    def bounds(
        self,
        values: Array,
        rates: Floats,
        exposures: Floats | None,
        coverage: float,
        n_threads: int = 1,
    ) -> tuple[Floats, Floats]:
        """Each row's lower and upper bound. With exposures, these bound rate * exposure."""
        with np.errstate(over="ignore"):
            scales = self.scale.predict(values, rates, exposures, n_threads).clip(max=_LARGEST)
            predicted = rates if exposures is None else rates * exposures
            return self.family.bounds(predicted, scales, self.member(coverage))

    def check(self, category_counts: Integers) -> None:
        self.scale.check(category_counts)
        self.family.check()
        require_finite(self.scores, self.scores.size)
        require_finite(self.fractions, self.scores.size)
        require(
            self.scores.size
            and 1 <= self.n_rows <= MAX_ROWS
            and (np.diff(self.scores, prepend=0) >= 0).all()
            and (np.diff(self.fractions, prepend=0, append=1) >= 0).all()
            and self.scores[-1] < len(_PROBABILITIES) + 1,
            "the calibration of its intervals is invalid",
        )


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size, which is the number of rows if their weights are equal."""
    relative = weights / weights.max()
    return round(float(relative.sum() ** 2 / (relative**2).sum()), 6)


def _rows_needed(coverage: float) -> int:
    # Rounded first, because 0.9 / (1 - 0.9) is a little over 9.
    return math.ceil(round(coverage / (1 - coverage), 6))
