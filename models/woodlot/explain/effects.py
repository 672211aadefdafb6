"""Partial dependence: the mean prediction when every row is given the same value in one column.

This is scikit-learn's brute-force method, on a sample of the rows. Only each column's grid and its
means are kept, so a model holds no row. The work is limited by a number of predictions, so that a
seed reproduces the result.
"""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.explain.usage import used_features
from woodlot.predictor import BLOCK_CELLS, Predictor, require, require_finite
from woodlot.runtime.threads import spans
from woodlot.schema import Schema, Target
from woodlot.schema.datetimes import SECONDS_PER_DAY
from woodlot.schema.encoders import Encoder, Feature, ScalarEncoder
from woodlot.schema.tables import unknown_column

_PREDICTIONS_PER_ROW = 20
_PREDICTIONS = (30_000, 100_000)
"""The lower and upper bound on the predictions for the leading columns together."""
_POOL_ROWS = (256, 10_000)
"""The grids and the sample come from a pool of rows, which is smaller for a wide table."""
_POOL_CELLS = 2**21
_SAMPLE_ROWS = (50, 2000)
_LEADING_COLUMNS = 40
"""Columns of lower importance get a coarse grid and a small sample."""
_POINTS, _COARSE_POINTS = 20, 5
_COARSE_ROWS, _COARSE_CELLS = (4, 16), 4000
"""A wide table has more curves and costlier rows, so its small sample shrinks."""
_MAX_CATEGORIES = 60
_TIME_STEPS = (7 * SECONDS_PER_DAY, SECONDS_PER_DAY, 3600, 60, 1)


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The curves of all input columns, end to end."""

    sizes: Integers
    """Each input column's number of points. 0 if its curve was not computed."""
    points: Floats
    """The number that the column's encoder reduces a value to."""
    means: Floats
    """Points by the predictor's outputs. With an exposure these are rates."""
    mean_exposure: float | None = None

    def check(self, schema: Schema, n_outputs: int) -> None:
        sizes, n_points = self.sizes, self.points.size
        require(
            sizes.dtype == np.int64
            and sizes.shape == (len(schema.columns),)
            and 0 <= sizes.min() <= sizes.max() <= n_points == sizes.sum(),
            "its partial dependence does not fit its columns",
        )
        require_finite(self.points, n_points)
        require_finite(self.means, n_points, n_outputs)
        require_finite(self.means * (self.mean_exposure or 1.0), n_points, n_outputs)
        counts = np.repeat([len(column.categories) for column in schema.columns], sizes)
        is_known = (counts == 0) | ((self.points >= 0) & (self.points < counts))
        require(is_known.all(), "its partial dependence names an unknown category")

    def curve(self, schema: Schema, target: Target, index: int) -> dict[str, Any]:
        """One column's curve as JSON, in the units that a prediction has."""
        start = int(self.sizes[:index].sum())
        span = slice(start, start + int(self.sizes[index]))
        feature, means = schema.encoders[index].features()[0], self.means[span]
        values = [_value_of(feature, point) for point in self.points[span].tolist()]
        curve = {"column": feature.column.name, "values": values}
        if target.task == "multiclass":
            return curve | {"means": means.tolist(), "classes": target.classes}
        means = means[:, target.positive_index or 0]
        if self.mean_exposure is None:
            return curve | {"means": means.tolist()}
        return curve | {"means": (means * self.mean_exposure).tolist(), "rates": means.tolist()}


def column_index(schema: Schema, name: str) -> int:
    """The position of the input column whose effect is asked for."""
    names = [column.name for column in schema.columns]
    if name not in names:
        error = unknown_column(name, names)
        raise InputError(error.code, f"among the model's features, {error.message}")
    if not _has_points(schema.encoders[names.index(name)]):
        raise InputError(
            "effects_not_applicable",
            f"column {name!r} is free text, so it has no values to average over; predict a row "
            "with `explain` to see the words that mattered in it",
        )
    return names.index(name)


def pooled_rows(n_rows: int, n_features: int, seed: int) -> Integers:
    """The ascending positions of the rows that a table's curves are computed from."""
    size = min(n_rows, int(np.clip(_POOL_CELLS // n_features, *_POOL_ROWS)))
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))


class _Sample(NamedTuple):
    values: Floats
    fractions: Floats
    """The fraction of the total weight that each row stands for."""


def partial_dependence(
    predictor: Predictor,
    schema: Schema,
    features: FeatureMatrix,
    weights: Floats,
    exposures: Floats | None,
    context: FitContext,
    only: Collection[int] | None = None,
) -> PartialDependence:
    """The curves of all columns, or of `only` these positions.

    The most important columns come first. Halfway to the deadline the curves become coarse, and at
    the deadline the rest are left out.
    """
    halfway = time.monotonic() + context.seconds_left / 2
    budget = int(np.clip(_PREDICTIONS_PER_ROW * features.n_rows, *_PREDICTIONS))
    rows = pooled_rows(features.n_rows, features.n_features, context.seed)
    pool = np.ascontiguousarray(features.values[rows], np.float64)
    mean_exposure, pool_weights = None, weights[rows]
    if exposures is not None:
        mean_exposure = float(np.einsum("i,i", weights, exposures) / weights.sum())
        pool_weights = pool_weights * exposures[rows]
    whole = _Sample(pool, pool_weights / pool_weights.sum())
    outputs = predictor.predict(pool, context.n_threads)

    column_of, encoders = np.array(schema.feature_columns), schema.encoders
    starts = np.searchsorted(column_of, np.arange(len(encoders))).tolist()
    importances = np.bincount(column_of, predictor.importances(len(column_of)))
    order = [
        index
        for index in np.argsort(-importances, kind="stable").tolist()
        if _has_points(encoders[index]) and (only is None or index in only)
    ]
    described = schema.features
    used = set(column_of[used_features(predictor, len(column_of), outputs.shape[1])].tolist())

    def grid(index: int, n_points: int) -> Floats:
        return _grid(described[starts[index]], pool[:, starts[index]], n_points)

    grids = {index: grid(index, _POINTS) for index in order[:_LEADING_COLUMNS]}
    n_points = sum(len(points) for index, points in grids.items() if index in used)
    n_fine = int(np.clip(budget / max(n_points, 1), *_SAMPLE_ROWS))
    n_coarse = int(np.clip(_COARSE_CELLS / features.n_features, *_COARSE_ROWS))
    fine, coarse = (
        _Tiles(_sample(whole, outputs, size), predictor, context.n_threads)
        for size in (n_fine, n_coarse)
    )
    mean_output = np.einsum("r,ro->o", whole.fractions, outputs)
    curves: dict[int, tuple[Floats, Floats]] = {}
    for index in order:
        sample, encoder = fine if index in grids else coarse, encoders[index]
        if curves and index in used and time.monotonic() > context.deadline:
            context.warn_time_limit("the partial dependence of some columns was left out")
            continue
        if index in used and sample is fine and time.monotonic() > halfway:
            context.warn_time_limit("the partial dependence of some columns rests on few rows")
            sample = coarse
        points = grids[index] if index in grids else grid(index, _COARSE_POINTS)
        if index in used and len(points):
            curves[index] = points, sample.means(starts[index], _features_at(encoder, points))
        else:
            curves[index] = points, np.tile(mean_output, (len(points), 1))
    empty = np.empty(0), np.empty((0, outputs.shape[1]))
    all_points, all_means = zip(*(curves.get(i, empty) for i in range(len(encoders))), strict=True)
    sizes = np.array(list(map(len, all_points)), np.int64)
    return PartialDependence(sizes, np.concatenate(all_points), np.vstack(all_means), mean_exposure)


class _Tiles:
    """Copies of a sample, one for each point. Columns share them, as a wide row is slow to copy."""

    def __init__(self, sample: _Sample, predictor: Predictor, n_threads: int) -> None:
        n_copies = int(np.clip(BLOCK_CELLS // sample.values.size, 1, _POINTS))
        self._copies = np.tile(sample.values, (n_copies, 1, 1))
        self._sample, self._predictor, self._n_threads = sample, predictor, n_threads

    def means(self, start: int, settings: Floats) -> Floats:
        """The mean outputs, with the features from `start` on set to each row of `settings`."""
        (values, fractions), span = self._sample, slice(start, start + settings.shape[1])
        means = []
        for block in spans(len(settings), len(self._copies)):
            copies = self._copies[: len(settings[block])]
            copies[:, :, span] = settings[block, None]
            outputs = self._predictor.predict(copies.reshape(-1, values.shape[1]), self._n_threads)
            by_point = outputs.reshape(len(copies), len(values), -1)
            means.append((by_point * fractions[:, None]).sum(axis=1))
        self._copies[:, :, span] = values[:, span]
        return np.vstack(means)


def _has_points(encoder: Encoder) -> bool:
    """Whether a column's values can be stored as numbers. Those of free text cannot."""
    return isinstance(encoder, ScalarEncoder) or bool(encoder.column.categories)


def _features_at(encoder: Encoder, points: Floats) -> Floats:
    """Points by the column's features. A category that is text comes with its text features."""
    if isinstance(encoder, ScalarEncoder):
        return encoder.expand(points)
    names = [encoder.column.categories[int(point)] for point in points]
    return encoder.transform(pa.chunked_array([names], pa.string()))


def _sample(pool: _Sample, outputs: Floats, size: int) -> _Sample:
    """About `size` rows that stand for the pool.

    They are spread evenly over the sorted predictions, and unusual predictions are drawn more
    often and count less. A uniform sample would misjudge a rare class or a long tail.
    """
    if len(outputs) <= size:
        return pool
    order = np.lexsort([outputs.max(axis=1), outputs.argmax(axis=1)])
    fractions, outputs = pool.fractions[order], outputs[order]
    distances = np.abs(outputs - np.einsum("r,ro->o", fractions, outputs)).sum(axis=1)
    oversampling = 1 + distances / ((fractions * distances).sum() or 1.0)
    ends = np.cumsum(fractions * oversampling)
    drawn = ends.searchsorted((np.arange(size) + 0.5) / size * ends[-1])
    drawn, counts = np.unique(drawn, return_counts=True)
    weights = counts / oversampling[drawn]
    return _Sample(pool.values[order[drawn]], weights / weights.sum())


def _grid(feature: Feature, numbers: Floats, n_points: int) -> Floats:
    """The ascending points at which a column is evaluated."""
    numbers = numbers[~np.isnan(numbers)]
    if n_categories := len(feature.column.categories):
        counts = np.bincount(numbers[numbers >= 0].astype(np.int64), minlength=n_categories)
        commonest = np.argsort(-counts, kind="stable")[: _MAX_CATEGORIES * n_points // _POINTS]
        return np.sort(commonest).astype(np.float64)
    if feature.kind == "boolean":
        return np.array([0.0, 1.0])
    distinct = np.unique(numbers)
    if len(distinct) <= n_points:
        return distinct
    levels = (np.arange(n_points) + 0.5) / n_points
    points = np.unique(np.quantile(numbers, levels, method="nearest"))
    if len(points) <= n_points // 2:  # A few values fill most rows, as 0 often does.
        points = np.union1d(points, np.quantile(distinct, levels[::2], method="nearest"))
    if feature.kind in ("date", "time"):
        # Whole weeks or days apart, so that the weekday and the hour do not hide the trend.
        middle, length = math.floor(points[len(points) // 2]), points[-1] - points[0]
        steps = _TIME_STEPS[:2] if feature.kind == "date" and feature.column.whole else _TIME_STEPS
        step = next((step for step in steps if length >= n_points * step), steps[-1])
        return np.unique(middle + np.trunc((points - middle) / step) * step)
    # Rounding to a tenth of the spacing gives readable values, and keeps whole numbers whole.
    spacings = np.diff(points / 2, prepend=-np.inf, append=np.inf)
    digits = 1 - np.floor(np.log10(np.minimum(spacings[:-1], spacings[1:]).clip(1e-300, 1e300) * 2))
    return np.unique(list(map(round, points.tolist(), digits.astype(int).tolist())))


def _value_of(feature: Feature, point: float) -> Any:
    """A point as the JSON value that a row to be scored would hold."""
    column = feature.column
    if column.categories:
        return column.categories[int(point)]
    if feature.kind == "boolean":
        return bool(point)
    if feature.kind == "numeric":
        return int(point) if column.whole and point.is_integer() and abs(point) < 2**53 else point
    has_zone = feature.kind == "date" and not column.whole and column.zone in ("utc", "offset")
    return f"{feature.format_threshold(point)}{'Z' if has_zone else ''}"
