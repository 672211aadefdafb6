"""`Reference`: the histograms of a model's training rows and scores, which drift is measured from.

Each column is counted on its own, so no row can be put together again. Free text is counted by its
length, so no word is kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.monitoring.clocks import Clock
from woodlot.monitoring.histograms import N_BINS, BinCounts, Binning, Histograms, ReferenceSample
from woodlot.predictor import require, require_finite
from woodlot.schema import Schema
from woodlot.schema.cells import quote
from woodlot.schema.encoders import ModelColumn

_MAX_CLASSES = 10
"""Only the commonest classes' probabilities are judged."""


@dataclass(frozen=True, eq=False)
class Reference:
    """All that is needed to count a model's rows and to test them for drift."""

    names: tuple[str, ...]
    """The input columns, with any exposure last."""
    importances: Floats
    """For each of `names`. An exposure has 0."""
    features: Integers
    """The position of each column's first feature, by which the column is counted."""
    is_length: Array
    """For each of `names`, whether that feature is the length of a text."""
    orders: tuple[tuple[str, ...], ...]
    """For each of `names`, what a message calls its codes from 0 up. Empty for most columns."""
    inputs: Histograms
    outputs: Integers
    """Which of the predictor's outputs are counted as the scores."""
    scores: Histograms

    @classmethod
    def of(
        cls,
        schema: Schema,
        features: FeatureMatrix,
        scores: Sequence[ReferenceSample],
        *,
        importances: Mapping[str, float],
        clocks: Mapping[str, Clock],
        weights: Floats | None = None,
        groups: Integers | None = None,
    ) -> Self:
        """Each sample of `scores` has a column for each class, or one for a score or a rate."""
        positions = first_features(schema)
        columns = _input_columns(features, positions)
        binnings = [
            _binning(column, values, clocks.get(column.name))
            for column, values in zip(schema.inputs, columns, strict=True)
        ]
        samples = [ReferenceSample(columns, None, groups)]
        samples += [] if weights is None else [ReferenceSample(columns, weights, groups)]
        means = np.array([column.mean() for column in scores[0].columns])
        outputs = np.sort(np.argsort(-means, kind="stable")[:_MAX_CLASSES])
        scores = [each._replace(columns=[each.columns[at] for at in outputs]) for each in scores]
        pooled = map(np.concatenate, zip(*(each.columns for each in scores), strict=True))
        return cls(
            names=tuple(column.name for column in schema.inputs),
            importances=np.array([importances.get(column.name, 0.0) for column in schema.inputs]),
            features=positions,
            is_length=np.array([c.type == "text" and not c.categories for c in schema.inputs]),
            orders=tuple(map(_order_of, schema.inputs)),
            inputs=Histograms.of(binnings, samples),
            outputs=outputs,
            scores=Histograms.of(list(map(Binning.of_numbers, pooled)), scores),
        )

    def count(self, features: FeatureMatrix, scores: Array) -> BinCounts:
        """Count rows that the model's schema encoded, with their exposures if it has any.

        `scores` are `ScoredRows.outputs`: a binary model's scores, a multiclass model's rows of
        probabilities, or a regression's predictions, as rates if it has an exposure.
        """
        inputs = self.inputs.count(_input_columns(features, self.features))
        by_output = scores.T[self.outputs] if scores.ndim == 2 else [scores]
        return BinCounts(np.vstack([inputs, self.scores.count(by_output)]))

    def no_rows(self) -> BinCounts:
        """The start of a sum."""
        return BinCounts(np.zeros((len(self.inputs) + len(self.scores), N_BINS), np.int64))

    def check(self, schema: Schema, n_outputs: int) -> None:
        self.inputs.check()
        self.scores.check()
        require_finite(self.importances, len(self.names))
        require(
            self.names == tuple(column.name for column in schema.inputs)
            and len(self.inputs) == len(self.orders) == len(self.names)
            and self.importances.min() >= 0
            and self.features.dtype == self.outputs.dtype == np.int64
            and np.array_equal(self.features, first_features(schema))
            and self.is_length.shape == (len(self.names),)
            and self.is_length.dtype == np.bool_
            and self.outputs.shape == (len(self.scores),)
            and 0 <= self.outputs.min() <= self.outputs.max() < n_outputs
            and len(self.outputs) == min(n_outputs, _MAX_CLASSES),
            "its reference is not that of its columns and classes",
        )


def first_features(schema: Schema) -> Integers:
    """Each column's first feature: its number, its timestamp, its category or its length."""
    return np.searchsorted(schema.feature_columns, np.arange(len(schema.columns)))


def _input_columns(features: FeatureMatrix, positions: Integers) -> list[Array]:
    columns = [features.values[:, position] for position in positions]
    return columns if features.exposures is None else [*columns, features.exposures]


def _order_of(column: ModelColumn) -> tuple[str, ...]:
    if column.type == "boolean":
        return "false", "true"
    return tuple(map(quote, column.categories)) if column.ordered else ()


def _binning(column: ModelColumn, values: Array, clock: Clock | None) -> Binning:
    if clock is not None:
        edges = np.array([np.nextafter(clock.low, -np.inf), clock.high])
        is_whole = column.whole and column.type == "number"
        return Binning("whole_clock" if is_whole else "clock", edges)
    if column.categories and not column.ordered:
        return Binning.of_categories(values)
    return Binning.of_numbers(values)
