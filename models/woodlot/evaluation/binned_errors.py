"""Where along their range predictions agree with what happened: reliability, and residuals."""

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.evaluation.figures import or_null
from woodlot.evaluation.scores import HeldOutScores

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
