"""The figures again for parts of the rows, and for a model that knows nothing."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.evaluation.figures import Figures, intervals_with_nulls, with_nulls
from woodlot.evaluation.intervals import or_null
from woodlot.evaluation.metrics import RANKABLE_METRICS
from woodlot.evaluation.scores import HeldOutScores, Interval
from woodlot.evaluation.within_folds import RANKING_METRICS, metrics_of
from woodlot.schema import Label

_MOST_FOLDS = 500
_ENOUGH_ROWS = 30
_ENOUGH_OF_A_CLASS = 10


class FoldReport(BaseModel):
    repeat: int
    fold: int
    rows: int
    threshold: float | None = Field(None, description="Binary: what decided this fold's rows.")
    candidate: dict[str, Any] | None = Field(None, description="The winner of its own comparison.")
    metrics: dict[str, float | None]


class Subgroup(BaseModel):
    label: Label | None
    kind: Literal["value", "range", "other", "missing"]
    min: Label | None = None
    max: Label | None = None
    rows: int
    positives: int | None = Field(None, description="Binary: the rows of the positive class.")
    small: bool = Field(description="Under 30 rows or, if binary, under 10 of either class.")
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]


class Baseline(BaseModel):
    """A model without features: it gives every row the classes' shares, or the mean."""

    learnt_from: Literal["training_rows", "held_out_rows"]
    metrics: dict[str, float | None]


def per_fold(figures: Figures, what_if: float | None) -> list[FoldReport]:
    records = {(each.repeat, each.fold): each for each in figures.held_out.folds}
    reports = []
    for each in [fold for _, fold in figures.folds[:_MOST_FOLDS]] or [figures]:
        part, values = each.held_out, with_nulls(each.values())
        report = FoldReport(
            repeat=part.repeat[0],
            fold=part.fold[0],
            rows=len(part.row),
            metrics={name: values[name] for name in values if name in RANKABLE_METRICS[part.task]},
        )
        record = records.get((report.repeat, report.fold))
        if record and record.threshold is not None:
            report.threshold = record.threshold if what_if is None else what_if
        if record and record.candidate:
            report.candidate = record.candidate
        reports.append(report)
    return reports


def per_subgroup(held_out: HeldOutScores, column: str) -> list[Subgroup]:
    by_column, reports = held_out.slices[column], []
    held_out = replace(held_out, slices={})
    for code, entries in held_out.entries_by_key(by_column.codes):
        part = held_out.take(entries)
        figures = metrics_of(part)
        sizes = {"rows": figures.units.n_rows}
        small = sizes["rows"] < _ENOUGH_ROWS
        if part.task == "binary":
            positives = sizes["positives"] = len(
                np.unique(part.row[figures.classes[0].is_positive])
            )
            small |= min(positives, sizes["rows"] - positives) < _ENOUGH_OF_A_CLASS
        reports.append(
            Subgroup(
                **by_column.subgroups[code] | sizes,
                small=small,
                metrics=with_nulls(figures.values()),
                intervals=intervals_with_nulls(figures.intervals()),
            )
        )
    return reports


def baseline(held_out: HeldOutScores, threshold: float | None) -> Baseline:
    """It answers with the commonest class, unless a what-if threshold decides."""
    held_out = replace(held_out, slices={}, groups=None)
    if held_out.classes:
        held_out = _one_entry_per_fold_and_class(held_out)
    outputs = _trivial_outputs(held_out)
    if held_out.task == "regression":
        metrics = _metrics(replace(held_out, predicted=outputs[:, 0]))
    else:
        scores = outputs[:, held_out.positive_index] if held_out.task == "binary" else outputs
        trivial = replace(held_out, scores=scores, predicted=outputs.argmax(axis=1))
        metrics = _metrics(trivial if threshold is None else trivial.decided_at(threshold))
        # The small differences between the folds' shares are no ranking.
        tied = _metrics(replace(trivial, scores=np.zeros_like(scores)))
        metrics |= {name: tied[name] for name in RANKING_METRICS}
    source: Literal["training_rows", "held_out_rows"]
    source = "training_rows" if held_out.folds else "held_out_rows"
    return Baseline(learnt_from=source, metrics=metrics)


def _trivial_outputs(held_out: HeldOutScores) -> Floats:
    if held_out.folds:
        repeats, folds = np.array([(each.repeat, each.fold) for each in held_out.folds]).T
        position = np.zeros((repeats.max() + 1, folds.max() + 1), np.intp)
        position[repeats, folds] = np.arange(len(folds))
        outputs = np.array([each.baseline for each in held_out.folds])
        return np.asarray(outputs[position[held_out.repeat, held_out.fold]])
    shares = held_out.weight / held_out.weight.sum()
    if held_out.classes:
        constant = np.bincount(held_out.actual, shares, len(held_out.classes))
    else:
        constant = np.array([np.sum(held_out.actual * shares)])
    return np.tile(constant.astype(np.float64), (len(shares), 1))


def _one_entry_per_fold_and_class(held_out: HeldOutScores) -> HeldOutScores:
    """The trivial model cannot tell such entries apart, so one with their weight will do."""
    keys = held_out.fold_keys() * len(held_out.classes or ()) + held_out.actual
    totals = np.bincount(keys, held_out.weight).astype(np.float64)
    example = np.zeros(len(totals), np.intp)
    example[keys] = np.arange(len(keys))
    return replace(held_out.take(example[totals > 0]), weight=totals[totals > 0])


def _metrics(held_out: HeldOutScores) -> dict[str, float | None]:
    return with_nulls(metrics_of(held_out).values())


# MERGED from woodlot.evaluation.binned_errors:
# Where along their range predictions agree with what happened: reliability, and residuals.


_BINS = 10
_HISTOGRAM_BINS = 30
_PERCENTILES = (0, 1, 5, 25, 50, 75, 95, 99, 100)


class Reliability(BaseModel):
    """Probabilities against real rates, by bin. Multiclass: of the most probable class."""

    predicted: list[float]
    observed: list[float]
    weight: list[float]
    mean_predicted: float
    mean_observed: float
    expected_calibration_error: float = Field(description="The bins' mean absolute gap.")


class Residuals(BaseModel):
    """Actual minus predicted values."""

    mean: float | None
    percentiles: dict[str, float | None]
    histogram: dict[str, list[float | None]] = Field(
        description="`edges` and `weight`. The outer bins also hold the 1% beyond them."
    )
    by_prediction: dict[str, list[float | None]] = Field(
        description="For each tenth of the predictions: `predicted`, `mean`, `mae` and `weight`."
    )
    sample: dict[str, list[int | float | None]] = Field(
        description="`row`, `predicted` and `residual` of some evenly spaced entries."
    )


def reliability(held_out: HeldOutScores) -> Reliability:
    scores, weights = held_out.scores, held_out.weight
    assert scores is not None
    if held_out.task == "binary":
        happened = held_out.actual == held_out.positive_index
    else:
        scores, happened = scores.max(axis=1), held_out.actual == scores.argmax(axis=1)
    # Tenths of the rows alone would put all the high scores of a rare class in one bin.
    edges = np.union1d(_tenths(scores), np.arange(1, _BINS) / _BINS)
    totals, predicted, observed = _binned(edges, weights, scores, happened)
    return Reliability(
        predicted=predicted.tolist(),
        observed=observed.tolist(),
        weight=totals.tolist(),
        mean_predicted=np.average(predicted, weights=totals),
        mean_observed=np.average(observed, weights=totals),
        expected_calibration_error=np.average(np.abs(predicted - observed), weights=totals),
    )


def residuals(held_out: HeldOutScores, points: int) -> Residuals:
    predicted, weights = held_out.predicted, held_out.weight
    with np.errstate(over="ignore", invalid="ignore"):
        errors = held_out.actual - predicted
        marks = np.percentile(errors, _PERCENTILES, weights=weights, method="inverted_cdf")
        edges = np.linspace(marks[1], marks[-2], _HISTOGRAM_BINS + 1)
        heights = np.bincount(_bin_of(edges[1:-1], errors), weights, _HISTOGRAM_BINS)
        by_bin = _binned(_tenths(predicted), weights, predicted, errors, np.abs(errors))
        mean = float(np.average(errors, weights=weights))
    shown = np.linspace(0, len(errors) - 1, min(points, len(errors))).astype(np.intp)
    return Residuals(
        mean=or_null(mean),
        percentiles=dict(zip(map(str, _PERCENTILES), _listed(marks), strict=True)),
        histogram={"edges": _listed(edges), "weight": _listed(heights)},
        by_prediction=dict(
            zip(("weight", "predicted", "mean", "mae"), map(_listed, by_bin), strict=True)
        ),
        sample={
            "row": held_out.row[shown].tolist(),
            "predicted": _listed(predicted[shown]),
            "residual": _listed(errors[shown]),
        },
    )


def _tenths(values: Floats) -> Floats:
    return np.sort(values)[np.arange(1, _BINS) * len(values) // _BINS]


def _bin_of(edges: Floats, values: Floats) -> Integers:
    return np.searchsorted(edges, values, side="right")


def _binned(edges: Floats, weights: Floats, *columns: Array) -> list[Array]:
    """The weight of each occupied bin of the first column, then each column's means."""
    bins = _bin_of(edges, columns[0])
    totals = np.bincount(bins, weights)
    used = totals > 0
    sums = (np.bincount(bins, weights * column)[used] for column in columns)
    return [totals[used], *(each / totals[used] for each in sums)]


def _listed(values: Array) -> list[float | None]:
    return [or_null(value) for value in values.tolist()]
