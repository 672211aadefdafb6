"""The predictor of a smooth model: a generalised additive model, plus optional Gaussian kernels.

    raw score = intercept + sum of effect(x) over the features
                          + sum of amplitude * exp(-squared distance to a centre) over the centres

Such a kernel is a product of one factor for each feature. Effects and factors are both interpolated
from tables, so prediction computes no exponential, which would take most of its time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import roots_legendre

from woodlot.base.arrays import Array, Bools, Floats, Integers, aligned_padded
from woodlot.base.onnx_graph import Tensor
from woodlot.objectives.links import LINKS
from woodlot.predictor import RawScorePredictor, ShapValues, normalised, require, require_finite
from woodlot.runtime.jit import kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.splines.interpolation import (
    BLOCK_ROWS,
    FIRST_KNOT_ROW,
    Knots,
    Located,
    combine,
    interpolate,
    interpolate_to_onnx,
    locate,
)
from woodlot.trees.simd import LANES, broadcast, load, store

MAX_MAGNITUDE = 1e150
"""Below this, differences and squares cannot overflow."""
MAX_KERNEL_FEATURES = 64

_CHUNK_ROWS = 16 * BLOCK_ROWS
_MIN_SCORES_FOR_VECTORS = 3
_SHAP_BLOCK_ROWS = 32
_CELLS_PER_VISIT = 4  # Explaining handles this many array cells in the time of a tree node.


class _Tables(NamedTuple):
    """A model's arrays for `_score`, with the scores and the centres padded to whole vectors."""

    knots: Knots
    effects: Floats
    intercepts: Floats
    factors: Floats
    """A table for each vector of centres. Contiguous tables share the cache evenly."""
    amplitudes: Floats


@dataclass(frozen=True, eq=False)
class SplineModel(RawScorePredictor, kind="splines"):
    features: Integers
    """The positions of the features that it reads. The other arrays follow this order."""
    knots: Floats
    is_categorical: Bools
    effects: Floats
    """Features by table rows by raw scores. Each effect averages zero over the training rows."""
    intercepts: Floats
    factors: Floats
    """Features by table rows by centres. An additive model has no centres."""
    amplitudes: Floats
    """Raw scores by centres."""
    mean_factors: Floats
    """Features by centres: the mean factor over the training rows."""
    variances: Floats
    """How much each feature varied the raw scores in training: its importance."""
    link: str

    shap_method = "linear"

    @cached_property
    def _knots(self) -> Knots:
        # Numba would compile again for arrays that are read-only or transposed, unlike copies.
        return Knots(self.knots.copy(), self.is_categorical.copy())

    @cached_property
    def _tables(self) -> _Tables:
        is_wide = len(self.intercepts) >= _MIN_SCORES_FOR_VECTORS
        effects = aligned_padded(self.effects, LANES) if is_wide else self.effects.copy()
        n_vectors = -(-self.factors.shape[2] // LANES)
        by_vector = aligned_padded(self.factors, LANES).reshape(
            *effects.shape[:2], n_vectors, LANES
        )
        factors = aligned_padded(np.moveaxis(by_vector, 2, 0), LANES)
        amplitudes = aligned_padded(self.amplitudes, LANES)
        return _Tables(self._knots, effects, self.intercepts.copy(), factors, amplitudes)

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return LINKS[self.link].predictions(self.raw_scores(values, n_threads), n_threads)

    def _raw_scores(self, values: Array, n_threads: int) -> Floats:
        scores = np.empty((len(values), len(self.intercepts)))
        if len(values) <= _CHUNK_ROWS:
            self._write_scores(values, scores)
        else:
            chunks = spans(len(values), _CHUNK_ROWS)
            run_all(lambda rows: self._write_scores(values[rows], scores[rows]), chunks, n_threads)
        return scores

    def _write_scores(self, values: Array, scores: Floats) -> None:
        tables, columns = self._tables, np.ascontiguousarray(values.T[self.features], np.float64)
        n_rows = min(len(values), BLOCK_ROWS)
        effects = np.empty((n_rows, tables.effects.shape[2]))
        kernels = np.empty((len(tables.factors) + 1, n_rows, LANES))
        _score(tables, columns, Located.empty(*columns.shape), effects, kernels, scores)

    def rescaled(self, factor: float, shift: float = 0.0) -> Self:
        return replace(
            self,
            effects=self.effects * factor,
            intercepts=self.intercepts * factor + shift,
            amplitudes=self.amplitudes * factor,
        )

    def importances(self, n_features: int) -> Floats:
        return normalised(np.bincount(self.features, self.variances, n_features))

    def shap_values(
        self, values: Array, features: Integers, score_weights: Floats, n_threads: int
    ) -> tuple[ShapValues, Integers]:
        effects = (self.effects * score_weights).sum(axis=2, keepdims=True)
        amplitudes = (self.amplitudes * score_weights[:, None]).sum(axis=0)
        own = values.take(self.features, axis=1)
        contributions = self._by_feature(own, effects)[:, :, 0]
        if amplitudes.size:

            def explain(rows: slice) -> None:
                factors = self._by_feature(own[rows], self.factors)
                contributions[rows] += _product_shap(factors, self.mean_factors, amplitudes)

            run_all(explain, spans(len(values), _SHAP_BLOCK_ROWS), n_threads)
        expected = (amplitudes * self.mean_factors.prod(axis=0)).sum()
        baseline = float((self.intercepts * score_weights).sum() + expected)
        scores = (self.raw_scores(values, n_threads) * score_weights).sum(axis=1)
        return ShapValues(baseline, contributions, scores), features[self.features]

    def _by_feature(self, own_values: Array, tables: Floats) -> Floats:
        """The terms that `interpolate` combines, as rows by features by outputs."""
        terms = [
            interpolate(own_values[:, [index]], self._knots.only(index), tables[index, None])
            for index in range(len(tables))
        ]
        return np.stack(terms, axis=1)

    @property
    def shap_cost(self) -> int:
        return self.mean_factors.size * _n_points(len(self.features)) // _CELLS_PER_VISIT

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        return LINKS[self.link].inverse_to_onnx(self.raw_scores_to_onnx(features, category_counts))

    def raw_scores_to_onnx(self, features: Tensor, category_counts: Integers) -> Tensor:
        own = features.columns(self.features)
        scores = (
            interpolate_to_onnx(own, self._knots, self.effects).sum_in_order() + self.intercepts
        )
        if not self.amplitudes.size:
            return scores
        factors = interpolate_to_onnx(own, self._knots, self.factors)
        kernels = factors.apply("ReduceProd", axes=[1], keepdims=0)
        features.graph.note_cells_per_row(self.amplitudes.size)
        return scores + (kernels.reshape_rows(-1, 1) * self.amplitudes.T).sum_in_order()

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        features, knots = self.features, self.knots
        require(self.link in LINKS, f"{self.link!r:.60} is not a known link")
        require(
            LINKS[self.link].is_for_classes == (n_outputs > 1)
            and (self.link != "logistic" or n_outputs == 2),
            "the link does not fit the task",
        )
        require(
            features.dtype == np.int64
            and features.ndim == 1
            and self.is_categorical.dtype == bool
            and len(np.unique(features)) == len(features) > 0
            and 0 <= features.min() <= features.max() < len(category_counts)
            and np.array_equal(self.is_categorical, category_counts[features] > 0),
            "a spline does not fit its feature",
        )
        require(
            knots.dtype == np.float64
            and knots.ndim == 2
            and len(knots) == len(features)
            and knots.shape[1] > 1
            and (np.abs(knots[:, 0]) < MAX_MAGNITUDE).all()
            and not np.isnan(knots).any()
            and ((knots[:, :-1] < knots[:, 1:]) | (knots[:, 1:] == np.inf)).all()
            and (knots[:, -1] == np.inf).all(),
            "a spline's knots are invalid",
        )
        n_scores = 1 if self.link == "logistic" else n_outputs
        n_centres = self.amplitudes.size // n_scores
        table_shape = len(features), FIRST_KNOT_ROW + knots.shape[1]
        require_finite(self.effects, *table_shape, n_scores)
        require_finite(self.intercepts, n_scores)
        require_finite(self.factors, *table_shape, n_centres)
        require_finite(self.amplitudes, n_scores, n_centres)
        require_finite(self.mean_factors, len(features), n_centres)
        require_finite(self.variances, len(features))
        sizes = (self.effects, self.intercepts, self.amplitudes, self.variances)
        require(
            all(np.abs(each).max(initial=0) < MAX_MAGNITUDE**2 for each in sizes)
            and ((self.factors >= 0) & (self.factors <= 1)).all()
            and (self.variances >= 0).all()
            and ((self.mean_factors >= 1 / MAX_MAGNITUDE) & (self.mean_factors <= 1)).all()
            and (not n_centres or len(features) <= MAX_KERNEL_FEATURES),
            "a spline's coefficients are out of range",
        )


@kernel
def _score(
    tables: _Tables,
    columns: Floats,
    located: Located,
    effects: Floats,
    kernels: Floats,
    scores: Floats,
) -> None:
    """`located`, `effects` and `kernels` are scratch for a block. `kernels[-1]` is spare."""
    n_vectors, lanes = len(tables.factors), kernels[-1]
    for first in range(0, len(scores), BLOCK_ROWS):
        block = scores[first : first + BLOCK_ROWS]
        locate(columns, first, tables.knots, located)
        combine(located, tables.effects, False, effects[: len(block)])
        for vector in range(n_vectors):
            combine(located, tables.factors[vector], True, kernels[vector][: len(block)])
        for row in range(len(block)):
            for output, intercept in enumerate(tables.intercepts):
                block[row, output] = effects[row, output] + intercept
                if not n_vectors:
                    continue
                sums = broadcast(0.0)
                for vector in range(n_vectors):
                    amplitudes = load(tables.amplitudes, (output * n_vectors + vector) * LANES)
                    sums = sums + amplitudes * load(kernels, (vector * len(effects) + row) * LANES)
                store(lanes, 0, sums)
                total = 0.0
                for lane in range(LANES):
                    total += lanes[0, lane]
                block[row, output] += total


def _product_shap(factors: Floats, mean_factors: Floats, amplitudes: Floats) -> Floats:
    """Exact Shapley values of a weighted sum of products, if the features are independent.

    `factors` is rows by features by centres. An unknown feature's factor is replaced by its mean.
    As in `trees/shap.py`, each feature is known with probability t, and the derivative of the
    product is integrated over t by Gauss-Legendre quadrature.
    """
    points, weights = roots_legendre(_n_points(len(mean_factors)))
    changes, integrals = factors - mean_factors, np.zeros(factors.shape)
    for t, weight in zip((points + 1) / 2, weights / 2, strict=True):
        mixed = mean_factors + t * changes
        integrals += mixed.prod(axis=1, keepdims=True) * (weight * amplitudes) / mixed
    contributions: Floats = (integrals * changes).sum(axis=2)
    return contributions


def _n_points(n_features: int) -> int:
    return (n_features + 1) // 2
