"""Gathers what models said about held-out rows into the scores that reports are made from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers, distinct_positions
from woodlot.evaluation import HeldOutScores, ValidationSummary
from woodlot.schema import Target
from woodlot.training.labelled import LabelledRows


class Answers(NamedTuple):
    """One fold's."""

    repeat: int
    fold: int
    rows: Integers
    outputs: Floats
    predicted: Array
    """Class indices, or values."""


def gather(
    parts: Sequence[Answers],
    labelled: LabelledRows,
    target: Target,
    *,
    validation: dict[str, Any],
    **records: Any,
) -> HeldOutScores:
    """All folds' entries, each repeat in the order of the table."""
    repeats, folds, rows, outputs, predicted = zip(*parts, strict=True)
    sizes = [len(each) for each in rows]
    repeat = np.repeat(np.array(repeats, np.int32), sizes)
    order = np.lexsort([np.concatenate(rows), repeat])
    entries, data = np.concatenate(rows)[order], labelled.data
    scores = np.concatenate(outputs)[order] if target.classes else None
    if scores is not None and target.positive_index is not None:
        scores = np.ascontiguousarray(scores[:, target.positive_index])
    return HeldOutScores(
        row=labelled.positions[entries].astype(np.int64),
        repeat=repeat[order],
        fold=np.repeat(np.array(folds, np.int32), sizes)[order],
        weight=data.weights[entries],
        actual=data.targets[entries].astype(np.int64 if target.classes else float, copy=False),
        predicted=np.concatenate(predicted)[order],
        scores=scores,
        groups=None if data.groups is None or data.in_time_order else data.groups[entries],
        slices={name: column.take(entries) for name, column in labelled.slices.items()},
        task=target.task,
        validation=ValidationSummary(**validation, rows=len(distinct_positions(entries))),
        classes=target.classes,
        positive_index=target.positive_index,
        **records,
    )
