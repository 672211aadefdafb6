"""Records the range of each numeric column in a model's schema, so that predictions can warn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import FeatureMatrix
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.clocks import Clock, calendar_clock
from woodlot.monitoring.reference import first_features
from woodlot.schema import Schema
from woodlot.schema.ranges import TrainingRange

_COUNTER_DENSITY = 100
"""Whole numbers that all differ, and are at most this far apart on average, may be a counter."""


def with_ranges(
    model: TrainedModel, features: FeatureMatrix, clocks: Mapping[str, Clock]
) -> TrainedModel:
    """The ranges are of all rows, so streamed features are read once more."""
    columns = zip(model.schema.columns, first_features(model.schema).tolist(), strict=True)
    positions = {column.name: feature for column, feature in columns if column.type == "number"}
    if not positions:
        return model
    summarise = partial(_summarise, list(positions.values()))
    values = features.values
    parts = np.array(list(values.map(summarise)) if features.is_streamed else [summarise(values)])
    minima, maxima, positive_minima, positive_sums, positive_counts = np.moveaxis(parts, -1, 0)
    lowest, highest = minima.min(axis=0), maxima.max(axis=0)
    n_positive = positive_counts.sum(axis=0)
    least_positive = np.where(n_positive > 0, positive_minima.min(axis=0), 0.0)
    # A mean is rounded, because its last bits depend on how the rows were divided.
    means = [float(f"{mean:.3g}") for mean in positive_sums.sum(axis=0) / n_positive.clip(1)]
    facts = zip(lowest.tolist(), highest.tolist(), least_positive.tolist(), means, strict=True)
    ranges = {
        name: _range_of(clocks.get(name), *of_column)
        for name, of_column in zip(positions, facts, strict=True)
    }
    return _with_column_ranges(model, ranges)


def with_profiled_ranges(
    model: TrainedModel, profiles: Sequence[Mapping[str, Any]], n_rows: int
) -> TrainedModel:
    """For a model that holds no ranges, take them from the `ColumnProfile`s of its dataset."""
    ranges = {}
    for profile in (each for each in profiles if each["type"] == "number" and each["distinct"]):
        name, lowest, highest = profile["name"], profile["min"], profile["max"]
        clock = calendar_clock(name, lowest, highest)
        may_count = isinstance(lowest, int) and profile["distinct"] == n_rows - profile["missing"]
        may_count &= highest - lowest <= _COUNTER_DENSITY * profile["distinct"]
        if clock is None and (may_count or name == model.validation_column("time")):
            clock = Clock()
        ranges[name] = _range_of(clock, lowest, highest, max(lowest, 0), profile["mean"] or 0)
    return _with_column_ranges(model, ranges)


def _summarise(positions: list[int], values: Array) -> Floats:
    """Each column's extremes, and the least, the sum and the count of its positive numbers."""
    summaries = np.empty((len(positions), 5))
    for index, position in enumerate(positions):
        column = values[:, position]
        positive = column[column > 0]
        extremes = np.fmin.reduce(column, initial=np.inf), np.fmax.reduce(column, initial=-np.inf)
        total = positive.clip(max=1e290).sum()  # It must not overflow.
        summaries[index] = *extremes, positive.min(initial=np.inf), total, len(positive)
    return summaries


def _range_of(
    clock: Clock | None, lowest: float, highest: float, least_positive: float, mean: float
) -> TrainingRange | None:
    """None for a running number, and for a column without two values, which no model can use."""
    if not lowest < highest:
        return None
    if clock is None:
        return TrainingRange.of(lowest, highest, least_positive, mean)
    if np.isinf(clock.high):
        return None
    low, high = min(clock.low, lowest), max(clock.high, highest)
    return TrainingRange(min=lowest, max=highest, low=low, high=high)


def _with_column_ranges(
    model: TrainedModel, ranges: Mapping[str, TrainingRange | None]
) -> TrainedModel:
    columns = [
        column.model_copy(update={"range": ranges.get(column.name)})
        if column.type == "number"
        else column
        for column in model.schema.columns
    ]
    return replace(model, schema=Schema(columns=columns, exposure=model.schema.exposure))
