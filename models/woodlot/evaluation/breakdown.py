"""The figures again for parts of the rows, and for a model that knows nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from woodlot.arrays import Floats, Integers
from woodlot.evaluation.comparison import RANKABLE_METRICS, metric_values
from woodlot.evaluation.figures import Figures, intervals_with_nulls, with_nulls
from woodlot.evaluation.records import Interval
from woodlot.evaluation.scores import HeldOutScores, Label

_MOST_FOLDS = 500
_ENOUGH_ROWS = 30
_ENOUGH_OF_A_CLASS = 10


class FoldReport(BaseModel):
    repeat: int
    fold: int
    rows: int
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


def per_fold(figures: Figures) -> list[FoldReport]:
    held_out, reports = replace(figures.held_out, slices={}, groups=None), []
    keys = _fold_keys(held_out)
    parts = _parts(held_out, keys) if keys.any() else [(0, held_out)]
    for _, (_, part) in zip(range(_MOST_FOLDS), parts, strict=False):
        values = with_nulls((figures if part is held_out else Figures(part)).values())
        metrics = {name: values[name] for name in values if name in RANKABLE_METRICS[part.task]}
        reports.append(
            FoldReport(
                repeat=part.repeat[0], fold=part.fold[0], rows=len(part.row), metrics=metrics
            )
        )
    return reports


def per_subgroup(held_out: HeldOutScores, column: str) -> list[Subgroup]:
    by_column, reports = held_out.slices[column], []
    for code, part in _parts(replace(held_out, slices={}), by_column.codes):
        figures = Figures(part)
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
        metrics = metric_values(replace(held_out, predicted=outputs[:, 0]))
    else:
        scores = outputs[:, held_out.positive_index] if held_out.task == "binary" else outputs
        trivial = replace(held_out, scores=scores, predicted=outputs.argmax(axis=1))
        metrics = metric_values(trivial if threshold is None else trivial.decided_at(threshold))
        # The small differences between the folds' shares are no ranking.
        tied = metric_values(replace(trivial, scores=np.zeros_like(scores)))
        metrics |= {name: tied[name] for name in ("roc_auc", "gini", "average_precision")}
    source: Literal["training_rows", "held_out_rows"]
    source = "training_rows" if held_out.baseline else "held_out_rows"
    return Baseline(learnt_from=source, metrics=metrics)


def _trivial_outputs(held_out: HeldOutScores) -> Floats:
    if held_out.baseline:
        repeats, folds = np.array([(each.repeat, each.fold) for each in held_out.baseline]).T
        position = np.zeros((repeats.max() + 1, folds.max() + 1), np.intp)
        position[repeats, folds] = np.arange(len(folds))
        outputs = np.array([each.outputs for each in held_out.baseline])
        return np.asarray(outputs[position[held_out.repeat, held_out.fold]])
    shares = held_out.weight / held_out.weight.sum()
    if held_out.classes:
        constant = np.bincount(held_out.actual, shares, len(held_out.classes))
    else:
        constant = np.array([np.sum(held_out.actual * shares)])
    return np.tile(constant.astype(np.float64), (len(shares), 1))


def _one_entry_per_fold_and_class(held_out: HeldOutScores) -> HeldOutScores:
    """The trivial model cannot tell such entries apart, so one with their weight will do."""
    keys = _fold_keys(held_out) * len(held_out.classes or ()) + held_out.actual
    totals = np.bincount(keys, held_out.weight).astype(np.float64)
    example = np.zeros(len(totals), np.intp)
    example[keys] = np.arange(len(keys))
    return replace(held_out.take(example[totals > 0]), weight=totals[totals > 0])


def _fold_keys(held_out: HeldOutScores) -> Integers:
    return held_out.repeat.astype(np.intp) * (int(held_out.fold.max()) + 1) + held_out.fold


def _parts(held_out: HeldOutScores, keys: Integers) -> Iterator[tuple[int, HeldOutScores]]:
    """The entries of each key that has some weight, still in their order."""
    # NumPy sorts narrow integers by radix.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    for key, entries in enumerate(np.split(order, np.cumsum(np.bincount(keys))[:-1])):
        part = held_out.take(entries)
        if part.weight.any():
            yield key, part
