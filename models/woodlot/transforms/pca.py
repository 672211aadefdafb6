"""PCA rotation of the numeric features, which helps because trees split only along axes.

The features are standardised first, so their units do not matter. A missing value is imputed with
the mean, and each feature that had missing values in training gets a missing indicator. Categorical
features pass through unchanged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.onnx_graph import Tensor
from woodlot.predictor import (
    BLOCK_CELLS,
    ChildPredictor,
    DerivedFeature,
    MissingIndicator,
    Predictor,
    normalised,
    require,
    require_finite,
)
from woodlot.runtime.threads import serial_libraries, spans
from woodlot.transforms import scaling

_MIN_RELATIVE_SINGULAR_VALUE = 1e-10
_SECONDS_PER_CELL_AND_AXIS = 1e-9
"""The approximate cost of finding the axes and projecting the rows onto them."""
_MIN_AXES = 20


@dataclass(frozen=True, eq=False)
class Rotated(Predictor, kind="rotated"):
    """Applies `inner` to the principal components, missing indicators and categorical features."""

    numeric: Integers
    """The positions of the numeric features."""
    flagged: Integers
    """The positions of the features that have a missing indicator."""
    centres: Floats
    scales: Floats
    axes: Floats
    """Numeric features by components."""
    inner: Predictor

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.inner.predict(self.rotated(values), n_threads)

    def rotated(self, values: Array) -> Array:
        """The features that `inner` reads."""
        return _rotate(values, self.numeric, self.flagged, self.centres, self.scales, self.axes)

    def importances(self, n_features: int) -> Floats:
        """A component's importance is divided among the features by their squared loadings."""
        others = np.append(self.flagged, np.delete(np.arange(n_features), self.numeric))
        n_components = self.axes.shape[1]
        inner_importances = self.inner.importances(n_components + len(others))
        totals = np.bincount(others, inner_importances[n_components:], n_features).astype(
            np.float64
        )
        totals[self.numeric] += self.axes**2 @ inner_importances[:n_components]
        return normalised(totals)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(
            self.numeric.dtype == self.flagged.dtype == np.int64
            and np.array_equal(self.numeric, np.flatnonzero(category_counts == 0))
            and self.flagged.ndim == 1
            and np.isin(self.flagged, self.numeric).all()
            and self.axes.ndim == 2
            and max(len(self.flagged), self.axes.shape[1]) <= len(self.numeric),
            "the rotation does not fit its features",
        )
        scaling.check_scaling(self.centres, self.scales, len(self.numeric))
        require_finite(self.axes, len(self.numeric), self.axes.shape[1])
        self.inner.check(
            _rotated_category_counts(category_counts, self.flagged, self.axes), n_outputs
        )

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        sources, n_components = tuple(self.numeric.tolist()), self.axes.shape[1]
        components = [DerivedFeature(f"component {i + 1}", sources) for i in range(n_components)]
        indicators = [MissingIndicator(feature) for feature in self.flagged.tolist()]
        categorical = np.delete(np.arange(n_features), self.numeric).tolist()
        features: list[int | DerivedFeature | MissingIndicator]
        features = [*components, *indicators, *categorical]
        return [ChildPredictor(self.inner, features)]

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        numeric = features.columns(self.numeric)
        scaled = scaling.standardised_to_onnx(numeric, self.centres, self.scales)
        components = (scaled.reshape_rows(-1, 1) * self.axes).sum_in_order()
        features.graph.note_cells_per_row(self.axes.size)
        indicators = features.isnan().astype(np.float64).columns(self.flagged)
        rotated = components.hstack(indicators, features.columns(np.flatnonzero(category_counts)))
        counts = _rotated_category_counts(category_counts, self.flagged, self.axes)
        return self.inner.to_onnx(rotated, counts, n_outputs)


def fit_rotation(
    data: TrainingSet, context: FitContext
) -> tuple[TrainingSet, Callable[[Predictor], Rotated]]:
    """The rotated training set, and a function that wraps a predictor fitted on it."""
    values, counts = data.features.values, data.features.category_counts
    numeric = np.flatnonzero(counts == 0)
    centres, scales = scaling.fit_standardisation(values[:, numeric], data.weights)
    scaled = scaling.standardised(values[:, numeric], centres, scales)
    flagged = numeric[np.isnan(scaled).any(axis=0)]
    axes = _principal_axes(np.nan_to_num(scaled, copy=False), data.weights, context.step(0, 2))
    del scaled
    features = FeatureMatrix(
        _rotate(values, numeric, flagged, centres, scales, axes),
        _rotated_category_counts(counts, flagged, axes),
    )
    wrap = partial(Rotated, numeric, flagged, centres, scales, axes)
    return replace(data, features=features, feature_names=()), wrap


def _principal_axes(scaled: Floats, weights: Floats, context: FitContext) -> Floats:
    """Weighted PCA, which scikit-learn lacks. Axes with no variance are dropped.

    If the exact decomposition would pass the time limit, a randomised one finds the leading axes.
    """
    scaled *= np.sqrt(weights / weights.max())[:, None]
    affordable_axes = context.seconds_left / (_SECONDS_PER_CELL_AND_AXIS * scaled.size)
    with serial_libraries():
        if min(scaled.shape) <= max(affordable_axes, 4 * _MIN_AXES):
            _, singular_values, axes = np.linalg.svd(
                np.linalg.qr(scaled, mode="r"), full_matrices=False
            )
        else:
            context.warn_time_limit("the rotation kept only its leading axes")
            n_axes = max(int(affordable_axes / 4), _MIN_AXES)
            _, singular_values, axes = randomized_svd(scaled, n_axes, n_iter=2, random_state=0)
    n_kept = max(
        1, np.count_nonzero(singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0])
    )
    return np.ascontiguousarray(axes[:n_kept].T)


def _rotate(
    values: Array,
    numeric: Integers,
    flagged: Integers,
    centres: Floats,
    scales: Floats,
    axes: Floats,
) -> Floats:
    components = np.empty((len(values), axes.shape[1]))
    for rows in spans(len(values), 1 + BLOCK_CELLS // values.shape[1]):
        scaled = scaling.standardised(values[rows, numeric], centres, scales)
        # A sparse product sums a row in the same order for any batch size. BLAS does not.
        components[rows] = csr_array(np.nan_to_num(scaled, copy=False)) @ axes
    return np.hstack([components, np.isnan(values[:, flagged]), np.delete(values, numeric, axis=1)])


def _rotated_category_counts(
    category_counts: Integers, flagged: Integers, axes: Floats
) -> Integers:
    """The category counts of the rotated features.

    A missing indicator is categorical, so that no resampler interpolates it.
    """
    leading = np.repeat([0, 2], [axes.shape[1], len(flagged)])
    return np.append(leading, category_counts[category_counts > 0])
