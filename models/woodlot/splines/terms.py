"""The design matrix of a smooth model, whose columns are called terms.

A number has a standardised term and, if it is important, a hinge at each quartile. A category has
an indicator for each of its commonest values. Terms are scaled by their feature's importance to
trees, so that one ridge penalty shrinks the unimportant features more.

Gaussian kernels add a term for each centre (the Nyström method). A centre is the mean of a few
neighbouring rows, so that a shared model holds no real row.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.splines.interpolation import (
    FIRST_KNOT_ROW,
    MISSING_ROW,
    Knots,
    interpolate,
)
from woodlot.splines.model import MAX_KERNEL_FEATURES, MAX_MAGNITUDE, SplineModel

# The knots are closer in the tails, where a skewed feature's values are far apart.
_KNOT_LEVELS = np.array([0, 0.005, 0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98, 0.995, 1])
_MAX_CATEGORIES = 24
_N_KNOTS = _MAX_CATEGORIES + 1
_MAX_TERMS, _MAX_TERMS_IF_WIDE = 240, 640
"""A wide table gets up to a term for each feature, as many weak ones can add up to much."""
_MAX_HINGED_FEATURES = 24
_HINGE_TERMS = 3 * _MAX_HINGED_FEATURES
_MIN_KNOTS_FOR_HINGES = 6
_HINGE_SCALE = 0.3
_IMPORTANCE_POWER, _MIN_IMPORTANCE = 0.25, 1e-4

_MIN_CENTRES, _CENTRES_PER_FEATURE, _ROWS_PER_CENTRE = 160, 7, 5
_GAMMA = 0.5
"""The kernel is exp(-gamma * squared distance), where the features' variances sum to 1."""
_ADDITIVE_SCALE = 0.5
"""The size of the additive terms beside kernels."""
_JITTER = 1e-5


class _FeatureTerms(NamedTuple):
    """One feature's terms, as a table for `interpolate`. Each is centred."""

    feature: int
    knots: Knots
    table: Floats
    """Table rows by terms. Any hinges come last."""
    n_coordinates: int
    """How many terms come before the hinges. Distances are measured in these."""
    frequencies: Floats
    """How much of the sample falls on each table row."""

    def at(self, values: Array) -> Floats:
        return interpolate(values[:, self.feature, None], self.knots, self.table[None])

    @property
    def variances(self) -> Floats:
        variances: Floats = self.frequencies @ self.table**2
        return variances


class Design:
    """Computes the terms of any rows, and turns their coefficients into a `SplineModel`.

    Knots and centres come from `sample`, whose rows must be in random order. A feature whose
    importance is NaN is left out. There may be no terms at all.
    """

    def __init__(
        self, sample: Floats, category_counts: Integers, importances: Floats, has_kernels: bool
    ) -> None:
        max_features = MAX_KERNEL_FEATURES if has_kernels else len(importances)
        parts = _additive_terms(sample, category_counts, importances, max_features)
        self.has_terms = bool(parts)
        if not parts:
            return
        deviation = sum(part.variances.sum() for part in parts) ** 0.5
        scale = (_ADDITIVE_SCALE if has_kernels else 1) / deviation
        self._parts = [part._replace(table=part.table * scale) for part in parts]
        self._features = np.array([part.feature for part in parts], np.int64)
        positions = np.concatenate([part.knots.positions for part in parts])
        self._knots = Knots(positions, category_counts[self._features] > 0)
        self._factors = np.zeros((len(parts), FIRST_KNOT_ROW + _N_KNOTS, 0))
        self._whitening = np.zeros((0, 0))
        if has_kernels:
            self._factors, self._whitening = _kernels(parts, sample)

    def terms(self, values: Array) -> Floats:
        own = values[:, self._features]
        kernels = interpolate(own, self._knots, self._factors, multiplies=True)
        additive = [part.at(values) for part in self._parts]
        return np.hstack([*additive, kernels @ self._whitening])

    def model(self, coefficients: Floats, intercepts: Floats, link: str) -> SplineModel:
        """`coefficients` is terms by raw scores."""
        parts = self._parts
        *blocks, of_kernels = np.split(coefficients, np.cumsum([p.table.shape[1] for p in parts]))
        effects = np.array([part.table @ block for part, block in zip(parts, blocks, strict=True)])
        amplitudes = np.ascontiguousarray((self._whitening @ of_kernels).T)
        frequencies = np.array([part.frequencies for part in parts])
        factors = self._factors
        mean_factors = np.einsum("fr,frc->fc", frequencies, factors).clip(1 / MAX_MAGNITUDE, 1)
        # A feature's importance is the variance of the mean raw score at each of its values.
        others = mean_factors.prod(axis=0) / mean_factors
        curves = effects + ((factors - mean_factors[:, None]) * others[:, None]) @ amplitudes.T
        return SplineModel(
            features=self._features,
            knots=self._knots.positions,
            is_categorical=self._knots.is_categorical,
            effects=effects,
            intercepts=intercepts,
            factors=factors,
            amplitudes=amplitudes,
            mean_factors=mean_factors,
            variances=np.einsum("fr,fro->f", frequencies, curves**2),
            link=link,
        )


def _additive_terms(
    sample: Floats, category_counts: Integers, importances: Floats, max_features: int
) -> list[_FeatureTerms]:
    """The terms of the most important features, in that order, for as long as there is room."""
    max_terms = np.clip(max_features + _HINGE_TERMS, _MAX_TERMS, _MAX_TERMS_IF_WIDE)
    allowed = np.flatnonzero(~np.isnan(importances))
    relative = importances / (importances[allowed].max(initial=0) or 1.0)
    parts, n_terms = list[_FeatureTerms](), 0
    for feature in allowed[np.argsort(-relative[allowed], kind="stable")].tolist():
        may_bend = len(parts) < _MAX_HINGED_FEATURES
        part = _terms_of(feature, sample[:, feature], bool(category_counts[feature]), may_bend)
        if part is None:
            continue
        if (n_terms := n_terms + part.table.shape[1]) > max_terms or len(parts) == max_features:
            break
        scale = (relative[feature] + _MIN_IMPORTANCE) ** _IMPORTANCE_POWER
        parts.append(part._replace(table=part.table * scale))
    return parts


def _terms_of(
    feature: int, column: Floats, is_categorical: bool, may_bend: bool
) -> _FeatureTerms | None:
    """None for a feature that is constant, or whose values are too large to subtract."""
    present = np.sort(column[~np.isnan(column)])
    if not len(present) or max(-present[0], present[-1]) >= MAX_MAGNITUDE:
        return None
    if is_categorical:
        codes, counts = np.unique(present, return_counts=True)
        positions = np.sort(codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]])
    else:
        positions = np.unique(present[(_KNOT_LEVELS * (len(present) - 1)).round().astype(int)])
    padded = np.append(positions, np.full(_N_KNOTS - len(positions), np.inf))
    knots, identity = Knots(padded[None], np.array([is_categorical])), np.eye(len(padded) + 2)
    frequencies = interpolate(column[:, None], knots, identity[None]).mean(axis=0)
    knot_rows = slice(FIRST_KNOT_ROW, FIRST_KNOT_ROW + len(positions))
    indicators = [MISSING_ROW] if len(present) < len(column) else []
    if is_categorical:
        indicators += range(knot_rows.start, knot_rows.stop)
    coordinates, hinges = identity[:, indicators], identity[:, :0]
    if not is_categorical and len(positions) > 1:
        # The terms are centred on the present values, so a missing one has no other effect.
        at_knots = _number_terms(positions, frequencies[knot_rows], present, may_bend)
        curves = identity[:, knot_rows] @ at_knots
        coordinates, hinges = np.hstack([coordinates, curves[:, :1]]), curves[:, 1:]
    table = np.hstack([coordinates, hinges])
    part = _FeatureTerms(
        feature, knots, table - frequencies @ table, coordinates.shape[1], frequencies
    )
    return part if part.variances.any() else None


def _number_terms(
    positions: Floats, frequencies: Floats, present: Floats, may_bend: bool
) -> Floats:
    """A number's centred terms at each knot. `present` holds its sorted values."""
    weights, median = frequencies / frequencies.sum(), present[len(present) // 2]
    # The inverse hyperbolic sine is straight near the median, and logarithmic in long tails.
    spread = max(np.abs(present - median).mean(), np.finfo(float).tiny)
    squashed = np.arcsinh((positions - median) / spread)
    centred = squashed - weights @ squashed
    if len(positions) == 2:  # The two values are as far apart as two categories.
        return np.asarray(centred[:, None] * 2**0.5 / np.ptp(centred))
    standardised = centred / ((weights @ centred**2) ** 0.5 or 1.0)
    terms = [standardised]
    if may_bend and len(positions) >= _MIN_KNOTS_FOR_HINGES:
        quartiles = np.unique(np.searchsorted(weights.cumsum(), [0.25, 0.5, 0.75]))
        terms += [_HINGE_SCALE * np.abs(standardised - standardised[at]) for at in quartiles]
    table = np.column_stack(terms)
    return np.asarray(table - weights @ table)


def _kernels(parts: list[_FeatureTerms], sample: Floats) -> tuple[Floats, Floats]:
    """The tables of each feature's factors, and the matrix that turns the kernels into terms.

    A ridge penalty on those terms equals the penalty of kernel ridge regression.
    """
    variance = sum(part.variances[: part.n_coordinates].sum() for part in parts)
    scale = (_GAMMA / variance) ** 0.5
    parts = [part._replace(table=part.table[:, : part.n_coordinates] * scale) for part in parts]
    points = np.hstack([part.at(sample) for part in parts])
    n_centres = max(_MIN_CENTRES, _CENTRES_PER_FEATURE * len(parts))
    seeds = points[: min(n_centres, len(points) // 2)]
    # Each seed's own squared norm is left out, as it does not change the order of its neighbours.
    distances = np.square(points).sum(axis=1) - 2 * seeds @ points.T
    n_neighbours = min(_ROWS_PER_CENTRE, len(points) - 1)
    centres = points[np.argpartition(distances, n_neighbours)[:, :n_neighbours]].mean(axis=1)
    by_feature = np.split(centres, np.cumsum([part.n_coordinates for part in parts[:-1]]), axis=1)
    tables = [
        cdist(part.table, own, "sqeuclidean") for part, own in zip(parts, by_feature, strict=True)
    ]
    identity = np.eye(len(centres))
    gram = np.exp(-cdist(centres, centres, "sqeuclidean")) + _JITTER * identity
    whitening = solve_triangular(np.linalg.cholesky(gram), identity, lower=True).T
    return np.exp(-np.array(tables)), whitening
