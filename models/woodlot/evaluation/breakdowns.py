"""The parts of a report that break the results down: by fold, by subgroup and by prediction."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.quantiles import weighted_quantiles
from woodlot.evaluation.formulas import EvaluationSet, split_by_fold
from woodlot.evaluation.intervals import intervals_with_nulls, or_null, with_nulls
from woodlot.evaluation.metrics import Metric, applicable_metrics, compute_intervals, compute_values
from woodlot.evaluation.scores import HeldOutScores, Interval
from woodlot.evaluation.slices import Slice
from woodlot.schema import Label

_MAX_FOLDS = 500
_MIN_SUBGROUP_ROWS = 30
_MIN_SUBGROUP_ROWS_PER_CLASS = 10
_BINS = 10
_HISTOGRAM_BINS = 30
_PERCENTILES = (0, 1, 5, 25, 50, 75, 95, 99, 100)


class FoldReport(BaseModel):
    repeat: int
    fold: int
    rows: int
    threshold: float | None = Field(
        None, description="Binary: the threshold that was applied to this fold's rows."
    )
    candidate: dict[str, Any] | None = Field(
        None, description="The candidate that won the comparison inside this fold."
    )
    metrics: dict[str, float | None]


class Subgroup(BaseModel):
    label: Label | None
    kind: Literal["value", "range", "other", "missing"]
    min: Label | None = None
    max: Label | None = None
    rows: int
    positives: int | None = Field(None, description="Binary: the rows of the positive class.")
    mean_predicted: float | None = Field(
        None, description="Binary: the mean score. Regression: per row, or per unit of exposure."
    )
    mean_observed: float | None = Field(
        None, description="The rate of the positive class, or the actual mean in the same unit."
    )
    flagged: float | None = Field(None, description="Binary: the fraction predicted positive.")
    small: bool = Field(description="Under 30 rows or, if binary, under 10 of either class.")
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]


class Reliability(BaseModel):
    """Predicted probabilities against observed rates, by bin. Multiclass uses the top class."""

    predicted: list[float]
    observed: list[float]
    weight: list[float]
    mean_predicted: float
    mean_observed: float
    expected_calibration_error: float = Field(
        description="The weighted mean over the bins of |predicted - observed|."
    )


class Residuals(BaseModel):
    """Actual minus predicted values."""

    mean: float | None
    percentiles: dict[str, float | None]
    histogram: dict[str, list[float | None]] = Field(
        description="`edges` and `weight`. The outer bins also hold the 1% beyond them."
    )
    by_prediction: dict[str, list[float | None]] = Field(
        description="For each decile of the predictions: `predicted`, `mean`, `mae` and `weight`."
    )
    sample: dict[str, list[int | float | None]] = Field(
        description="`row`, `predicted` and `residual` of some evenly spaced rows."
    )


def per_fold(data: EvaluationSet, what_if: float | None) -> list[FoldReport]:
    """The rankable metrics of each fold. `what_if` is a threshold that overrides the folds' own."""
    records = {(record.repeat, record.fold): record for record in data.held_out.folds}
    metrics = [metric for metric in applicable_metrics(data) if metric.direction]
    folds = [data]
    if data.held_out.fold_keys().any():
        folds = [fold for _, fold in data.folds or split_by_fold(data.held_out)]
    reports = []
    for fold in folds[:_MAX_FOLDS]:
        report = FoldReport(
            repeat=fold.held_out.repeat[0],
            fold=fold.held_out.fold[0],
            rows=len(fold.held_out.row),
            metrics=with_nulls(compute_values(fold, metrics)),
        )
        record = records.get((report.repeat, report.fold))
        if record and record.threshold is not None:
            report.threshold = record.threshold if what_if is None else what_if
        if record and record.candidate:
            report.candidate = record.candidate
        reports.append(report)
    return reports


def per_subgroup(held_out: HeldOutScores, column: Slice, metrics: list[Metric]) -> list[Subgroup]:
    """Some metrics, and the predicted against the observed rate, in each subgroup of a column."""
    held_out, reports = replace(held_out, slices={}), []
    for index, entries in held_out.entries_by_key(column.indices):
        subgroup = held_out.take(entries)
        data = EvaluationSet.of(subgroup)
        n_rows = data.units.n_rows
        sizes, small = {"rows": n_rows}, n_rows < _MIN_SUBGROUP_ROWS
        if subgroup.task == "binary":
            n_positives = len(np.unique(subgroup.row[data.classes[0].is_positive]))
            sizes["positives"] = n_positives
            small |= min(n_positives, n_rows - n_positives) < _MIN_SUBGROUP_ROWS_PER_CLASS
        reports.append(
            Subgroup(
                **column.subgroups[index] | sizes | with_nulls(_rates(subgroup)),
                small=small,
                metrics=with_nulls(compute_values(data, metrics)),
                intervals=intervals_with_nulls(compute_intervals(data, metrics)),
            )
        )
    return reports


def by_decile(held_out: HeldOutScores, metrics: list[Metric]) -> list[Subgroup]:
    """Ten subgroups of equal exposure, in order of rising predicted rate."""
    rates, exposure = held_out.predicted_rates(), held_out.times_exposure(held_out.weight)
    return per_subgroup(held_out, _equal_parts(rates, exposure, _BINS), metrics)


def by_third(held_out: HeldOutScores, metrics: list[Metric]) -> list[Subgroup]:
    """Three subgroups of equal weight, in order of rising prediction."""
    return per_subgroup(held_out, _equal_parts(held_out.predicted, held_out.weight, 3), metrics)


def _equal_parts(values: Floats, weights: Floats, count: int) -> Slice:
    """Ranges that are labelled from 1. Equal values stay together, so some ranges may be empty."""
    edges = weighted_quantiles(values, weights, [part / count for part in range(1, count)])
    indices, subgroups = np.searchsorted(edges, values), []
    for index in range(count):
        inside = values[indices == index]
        ends = {"min": inside.min(initial=np.inf), "max": inside.max(initial=-np.inf)}
        subgroups.append({"label": index + 1, "kind": "range", **with_nulls(ends)})
    return Slice(subgroups, indices)


def _rates(held_out: HeldOutScores) -> dict[str, float]:
    """The fields of a `Subgroup` that set predictions against what happened."""
    columns: dict[str, Array] = {}
    if held_out.task == "regression":
        columns = {"mean_predicted": held_out.predicted, "mean_observed": held_out.actual}
    elif (positive := held_out.positive_index) is not None:
        columns = {
            "mean_predicted": held_out.scores_of(positive),
            "mean_observed": held_out.actual == positive,
            "flagged": held_out.predicted == positive,
        }
    with np.errstate(over="ignore", invalid="ignore"):
        fractions = held_out.weight / held_out.times_exposure(held_out.weight).sum()
        return {name: float(np.sum(values * fractions)) for name, values in columns.items()}


def reliability(held_out: HeldOutScores) -> Reliability:
    scores, weights = held_out.scores, held_out.weight
    assert scores is not None
    if held_out.task == "binary":
        happened = held_out.actual == held_out.positive_index
    else:
        scores, happened = scores.max(axis=1), held_out.actual == scores.argmax(axis=1)
    # Deciles alone would put all the high scores of a rare class in one bin.
    edges = np.union1d(_deciles(scores), np.arange(1, _BINS) / _BINS)
    totals, predicted, observed = _bin_means(edges, weights, scores, happened)
    return Reliability(
        predicted=predicted.tolist(),
        observed=observed.tolist(),
        weight=totals.tolist(),
        mean_predicted=np.average(predicted, weights=totals),
        mean_observed=np.average(observed, weights=totals),
        expected_calibration_error=np.average(np.abs(predicted - observed), weights=totals),
    )


def residuals(held_out: HeldOutScores, points: int) -> Residuals:
    """Summarise the residuals, with a sample of at most `points` rows to plot."""
    predicted, weights = held_out.predicted, held_out.weight
    with np.errstate(over="ignore", invalid="ignore"):
        errors = held_out.actual - predicted
        percentiles = np.percentile(errors, _PERCENTILES, weights=weights, method="inverted_cdf")
        edges = np.linspace(percentiles[1], percentiles[-2], _HISTOGRAM_BINS + 1)
        heights = np.bincount(_bin_indices(edges[1:-1], errors), weights, _HISTOGRAM_BINS)
        deciles = _bin_means(_deciles(predicted), weights, predicted, errors, np.abs(errors))
        mean = float(np.average(errors, weights=weights))
    sampled = np.linspace(0, len(errors) - 1, min(points, len(errors))).astype(np.intp)
    return Residuals(
        mean=or_null(mean),
        percentiles=dict(zip(map(str, _PERCENTILES), _as_list(percentiles), strict=True)),
        histogram={"edges": _as_list(edges), "weight": _as_list(heights)},
        by_prediction=dict(
            zip(("weight", "predicted", "mean", "mae"), map(_as_list, deciles), strict=True)
        ),
        sample={
            "row": held_out.row[sampled].tolist(),
            "predicted": _as_list(predicted[sampled]),
            "residual": _as_list(errors[sampled]),
        },
    )


def _deciles(values: Floats) -> Floats:
    return np.sort(values)[np.arange(1, _BINS) * len(values) // _BINS]


def _bin_indices(edges: Floats, values: Floats) -> Integers:
    return np.searchsorted(edges, values, side="right")


def _bin_means(edges: Floats, weights: Floats, *columns: Array) -> list[Array]:
    """Bin by the first column. Returns the non-empty bins' weights, then each column's means."""
    bins = _bin_indices(edges, columns[0])
    totals = np.bincount(bins, weights)
    used = totals > 0
    sums = (np.bincount(bins, weights * column)[used] for column in columns)
    return [totals[used], *(column_sums / totals[used] for column_sums in sums)]


def _as_list(values: Array) -> list[float | None]:
    return [or_null(value) for value in values.tolist()]
