"""The figures again for parts of the rows, and for a model that knows nothing."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from woodlot.base.arrays import Floats
from woodlot.evaluation.comparison import RANKABLE_METRICS
from woodlot.evaluation.figures import Figures, intervals_with_nulls, with_nulls
from woodlot.evaluation.records import Interval
from woodlot.evaluation.scores import HeldOutScores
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
