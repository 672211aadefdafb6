"""Gives a trained model what it needs to judge later rows: its reference and its columns' ranges.

No one set of scores shows what the served model will give new rows. Held-out scores come from other
models, and perhaps from later periods only. The training rows' scores are overconfident, and lack
later dates. So the reference keeps each of these, and scores drift only if they differ from all.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import UNSEEN_CATEGORY, TrainingSet
from woodlot.evaluation import HeldOutScores
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.clocks import Clock, find_clock
from woodlot.monitoring.histograms import ReferenceSample
from woodlot.monitoring.reference import Reference, first_features
from woodlot.training.ranges import with_ranges

_CELLS = 4_000_000
_ROWS = (2_000, 50_000)
"""The bounds on the sample. With 50,000 rows, its noise is far below a large distance."""
_SCORED_ROWS = 4_000


def reference_rows(n_rows: int, n_features: int) -> Integers:
    """The ascending positions of the rows that a table's reference is made from."""
    return _sample_rows(n_rows, int(np.clip(_CELLS // n_features, *_ROWS)))


def with_reference(
    model: TrainedModel, data: TrainingSet, held_out: HeldOutScores, n_threads: int
) -> TrainedModel:
    """`data` are all the training rows, in memory or streamed."""
    sample = data.take(reference_rows(data.n_rows, data.features.n_features)).in_memory()
    sample = replace(sample, features=model.schema.transform(sample.features))
    model = with_ranges(model, data.features, _find_clocks(model, sample))
    return replace(model, reference=make_reference(model, sample, held_out, n_threads))


def make_reference(
    model: TrainedModel, sample: TrainingSet, held_out: HeldOutScores | None, n_threads: int = 1
) -> Reference:
    """`sample` has training rows in their table's order, as the model's own schema encodes them."""
    clocks = _find_clocks(model, sample)
    weights = sample.weights if np.ptp(sample.weights) else None
    # Duplicate rows are grouped for validation too, but they may well be independent.
    groups = None
    if sample.groups is not None and model.validation_column("group"):
        groups = np.unique(sample.groups, return_inverse=True)[1]

    rows = _sample_rows(sample.n_rows, _SCORED_ROWS)
    versions = _with_latest_dates(model, sample.features.values[rows], clocks)
    scores = [
        ReferenceSample(
            _scores(model, values, n_threads), None, None if groups is None else groups[rows]
        )
        for values in versions
    ]
    if weights is not None:
        scores += [each._replace(weights=weights[rows]) for each in scores]
    if held_out is not None:
        scores += _held_out_samples(held_out)
    return Reference.of(
        model.schema,
        replace(sample.features, exposures=sample.exposures),
        scores,
        importances={name: max(0.0, share) for name, share in model.importances().items()},
        clocks=clocks,
        weights=weights,
        groups=groups,
    )


def _find_clocks(model: TrainedModel, sample: TrainingSet) -> dict[str, Clock]:
    schema, time_column = model.schema, model.validation_column("time")
    return {
        column.name: clock
        for column, feature in zip(schema.columns, first_features(schema), strict=True)
        if (clock := find_clock(column, sample.features.values[:, feature], time_column))
    }


def _with_latest_dates(
    model: TrainedModel, values: Floats, clocks: Mapping[str, Clock]
) -> list[Floats]:
    """The rows as they are and, if they have clocks, as they would be after the last of them."""
    schema, latest = model.schema, values.copy()
    moving = [
        (column, feature)
        for column, feature in zip(schema.columns, first_features(schema), strict=True)
        if column.name in clocks and not clocks[column.name].repeats
    ]
    for column, feature in moving:
        if column.type == "category":  # A later period is a category that training did not see.
            latest[:, feature] = np.nan if column.ordered else UNSEEN_CATEGORY
        else:
            latest[:, feature] = np.fmax.reduce(values[:, feature])
    return [values, latest] if moving else [values]


def _scores(model: TrainedModel, values: Floats, n_threads: int) -> list[Array]:
    outputs, predicted = model.predict_encoded(values, model.threshold, n_threads)
    if model.target.task == "multiclass":
        return list(outputs.T)
    return [outputs[:, model.target.positive_index] if model.target.classes else predicted]


def _held_out_samples(held_out: HeldOutScores) -> list[ReferenceSample]:
    entries = np.flatnonzero(held_out.repeat == held_out.repeat[0])
    held_out = held_out.take(entries[_sample_rows(len(entries), _SCORED_ROWS)])
    scores = held_out.predicted_rates() if held_out.scores is None else held_out.scores
    columns = list(scores.reshape(len(scores), -1).T)
    weighted = [ReferenceSample(columns, held_out.weight)] if np.ptp(held_out.weight) else []
    return [ReferenceSample(columns), *weighted]


def _sample_rows(n_rows: int, size: int) -> Integers:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, size), replace=False))
