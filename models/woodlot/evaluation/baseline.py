"""A report's baseline: the metrics of a model without features, on the same held-out rows."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.intervals import with_nulls
from woodlot.evaluation.metrics import Metric, compute_values, default_metric
from woodlot.evaluation.scores import HeldOutScores, baseline_quantiles, choice_of


class Baseline(BaseModel):
    """A model without features, which predicts the class frequencies or the mean for every row.

    For the loss of a quantile or of the median, it predicts that quantile. Its prediction interval
    lies between two quantiles.
    """

    learnt_from: Literal["training_rows", "held_out_rows"]
    metrics: dict[str, float | None]


def score_baseline(
    held_out: HeldOutScores, metrics: list[Metric], threshold: float | None
) -> Baseline:
    """The baseline predicts the majority class, unless a what-if gives a `threshold`."""
    held_out = replace(held_out, slices={}, groups=None)
    if held_out.classes:
        held_out = _one_entry_per_fold_and_class(held_out)
    outputs = _baseline_outputs(held_out)
    if held_out.task == "regression":
        constant = replace(held_out, predicted=held_out.times_exposure(outputs[:, 0]))
        values = compute_values(EvaluationSet.of(constant), metrics)
        values |= _quantile_metrics(held_out, metrics)
        tied = replace(constant, predicted=np.zeros(len(outputs)))
    else:
        scores = outputs[:, held_out.positive_index] if held_out.task == "binary" else outputs
        constant = replace(held_out, scores=scores, predicted=outputs.argmax(axis=1))
        labelled = constant if threshold is None else constant.decided_at(threshold)
        values = compute_values(EvaluationSet.of(labelled))
        tied = replace(constant, scores=np.zeros_like(scores))
    # The folds' class frequencies or means differ slightly, and that must not count as a ranking.
    of_ranks = [metric for metric in metrics if metric.formula.uses_only_ranks]
    values |= compute_values(EvaluationSet.of(tied), of_ranks)
    return Baseline(
        learnt_from="training_rows" if held_out.folds else "held_out_rows",
        metrics=with_nulls(values),
    )


def _quantile_metrics(held_out: HeldOutScores, metrics: list[Metric]) -> dict[str, float]:
    """The baseline's metrics for which it predicts quantiles in place of the mean."""
    names = ["coverage", "interval_width"]
    has_level = choice_of(held_out.objective).level is not None
    if has_level:
        names += [default_metric("regression", held_out.objective), "at_or_below"]
    if not (metrics := [metric for metric in metrics if metric.name in names]):
        return {}
    records = [dict(record) for record in held_out.folds]
    positions = _record_positions(held_out) if records else np.zeros(len(held_out.row), np.intp)
    if not records or records[0]["quantile" if has_level else "bounds"] is None:
        # Evaluations, and the folds of release 0.1.0, record no quantiles.
        rates = held_out.per_exposure(held_out.actual)
        own = baseline_quantiles(
            rates, held_out.times_exposure(held_out.weight), held_out.objective
        )
        records = [own] * max(len(records), 1)
    by_fold = np.array([(*record["bounds"], record["quantile"] or 0.0) for record in records])
    lower, upper, predicted = map(held_out.times_exposure, by_fold[positions].T)
    constant = replace(held_out, lower=lower, upper=upper, predicted=predicted)
    return compute_values(EvaluationSet.of(constant), metrics)


def _record_positions(held_out: HeldOutScores) -> Integers:
    """For each entry, the position of its fold's record."""
    repeats, folds = np.array([(record.repeat, record.fold) for record in held_out.folds]).T
    position = np.zeros((repeats.max() + 1, folds.max() + 1), np.intp)
    position[repeats, folds] = np.arange(len(folds))
    return np.asarray(position[held_out.repeat, held_out.fold])


def _baseline_outputs(held_out: HeldOutScores) -> Floats:
    """For each entry, the class frequencies or the mean: of its training rows, if recorded."""
    if held_out.folds:
        outputs = np.array([record.baseline for record in held_out.folds])
        return np.asarray(outputs[_record_positions(held_out)])
    fractions = held_out.weight / held_out.times_exposure(held_out.weight).sum()
    if held_out.classes:
        constant = np.bincount(held_out.actual, fractions, len(held_out.classes))
    else:
        constant = np.array([np.sum(held_out.actual * fractions)])
    return np.tile(constant.astype(np.float64), (len(fractions), 1))


def _one_entry_per_fold_and_class(held_out: HeldOutScores) -> HeldOutScores:
    """Merge the entries that the baseline scores alike, and add up their weights."""
    keys = held_out.fold_keys() * len(held_out.classes or ()) + held_out.actual
    totals = np.bincount(keys, held_out.weight).astype(np.float64)
    example = np.zeros(len(totals), np.intp)
    example[keys] = np.arange(len(keys))
    return replace(held_out.take(example[totals > 0]), weight=totals[totals > 0])
