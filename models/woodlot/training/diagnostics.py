"""Signs that a table will make a model look better, or its figures surer, than they are."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Integers, distinct_positions
from woodlot.base.data import TrainingSet
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema import Schema
from woodlot.schema.cells import quote_some
from woodlot.schema.encoders import ModelColumn
from woodlot.training.duplicates import NOTABLE_DUPLICATE_FRACTION, duplicated_fractions, hash_rows

_SAMPLE_ROWS = (20_000, 200_000)
_FEWEST_ROWS, _MOST_CELLS = 2000, 8_000_000
_ENOUGH_OF_A_CLASS = 50
_LEAK_OF_CLASSES, _LEAK_OF_VALUES = 0.85, 0.98
_MANY_VALUES = 50


def leaking_columns(data: TrainingSet, schema: Schema) -> list[WarningItem]:
    """Columns that alone almost settle the target, as one filled in after the event does.

    With the rows sorted by a column, neighbours' targets differ by twice the variance that the
    column leaves unexplained. That needs no bins and no fit, so many values cannot flatter it.
    """
    rows = _sample(data)
    targets = data.targets[rows] if data.n_classes else rankdata(data.targets[rows])
    values = data.features.values[rows]
    # Copies of a row, and rows of one group, agree for reasons that no column can claim.
    if data.groups is None:
        families = hash_rows(data.features.with_values(values))
    else:
        families = data.groups[rows]
    bar = _LEAK_OF_CLASSES if data.n_classes else _LEAK_OF_VALUES
    warnings = []
    for column, feature in _own_features(schema):
        cells = values[:, feature]
        order = np.argsort(cells)
        if np.count_nonzero(np.diff(cells[order]) > 0) >= _MANY_VALUES:
            is_copy = (families[order[1:]] == families[order[:-1]]) & ~np.isnan(cells[order[1:]])
            order = order[np.append(True, ~is_copy)]
        by_value = _explained(targets[order], data.n_classes)
        gaps = np.isnan(cells)
        by_gaps = _explained(np.append(targets[gaps], targets[~gaps]), data.n_classes)
        if max(by_value, by_gaps) >= bar:
            cause = "whether column {!r} is empty" if by_gaps >= bar else "column {!r} alone"
            message = (
                f"{cause.format(column.name)} explains about {max(by_value, by_gaps):.0%} of the "
                "target's variation; if it is not known at the time of prediction, the figures "
                "are too good, so list it in 'ignore'"
            )
            warnings.append(warn("target_leak", message, column.name))
    return warnings


def loadable_rows(data: TrainingSet) -> TrainingSet:
    """For checks that read whole columns: all rows, or the first of those that are streamed."""
    if not data.features.is_streamed:
        return data
    top = data.take(np.arange(min(data.n_rows, _MOST_CELLS // 2 // data.features.n_features)))
    return replace(top, features=top.features.with_values(top.features.values[:]))


def duplicate_rows(data: TrainingSet, training: Integers, held_out: Integers) -> list[WarningItem]:
    """Held-out rows of one fold that also stand among its training rows."""
    fractions = duplicated_fractions(data, training, held_out)
    if max(fractions) < NOTABLE_DUPLICATE_FRACTION:
        return []
    which = f" of class {data.classes[np.argmax(fractions)]!r}" if data.n_classes else ""
    remedy = " or set 'validation.group_duplicates'" if data.split_groups is None else ""
    message = (
        f"about {max(fractions):.0%} of the held-out rows{which} have an exact copy among the "
        "training rows; if those are the same cases, the figures are too good, so remove the "
        f"copies{remedy}"
    )
    return [warn("duplicate_rows", message)]


def scarce_classes(data: TrainingSet, held_out: Integers) -> list[WarningItem]:
    """A class that is not among the held-out rows, or one of two classes that hardly is."""
    if not data.n_classes:
        return []
    targets = data.targets[distinct_positions(held_out)]
    counts = np.bincount(targets, minlength=data.n_classes)
    if absent := [data.classes[index] for index in np.flatnonzero(counts == 0)]:
        message = f"no held-out row is of class {quote_some(absent)}, so some figures are undefined"
        return [warn("class_absent", message)]
    if data.n_classes > 2:
        return []
    rare = data.positive_index if counts[0] == counts[1] else int(counts.argmin())
    if counts[rare] >= _ENOUGH_OF_A_CLASS:
        return []
    message = (
        f"the figures rest on only {counts[rare]} held-out {'row' if counts[rare] == 1 else 'rows'}"
        f" of class {data.classes[rare]!r}, and could be far off; read their intervals"
    )
    return [warn("few_positives", message)]


def _own_features(schema: Schema) -> list[tuple[ModelColumn, int]]:
    """Each input column with its feature; a date's calendar parts are passed over."""
    firsts = np.unique(schema.feature_columns, return_index=True)[1]
    return list(zip(schema.columns, firsts.tolist(), strict=True))


def _sample(data: TrainingSet) -> Integers:
    """Rows in random order: more of them where one of two classes is rare."""
    rarest = data.class_sizes().min() if data.n_classes == 2 else data.n_rows
    size = np.clip(_ENOUGH_OF_A_CLASS * data.n_rows // max(rarest, 1), *_SAMPLE_ROWS)
    size = min(size, data.n_rows, max(_FEWEST_ROWS, _MOST_CELLS // data.features.n_features))
    return np.random.default_rng(0).choice(data.n_rows, size, replace=False)


def _explained(targets: Array, n_classes: int) -> float:
    """1 where each target equals the next, and near 0 where their order is random."""
    steps = np.diff(targets)
    if n_classes:
        by_chance = 1 - np.square(np.bincount(targets) / len(targets)).sum()
    else:
        by_chance = 2 * targets.var()
    if by_chance == 0:
        return 0.0
    return float(1 - (steps != 0 if n_classes else np.square(steps)).mean() / by_chance)
