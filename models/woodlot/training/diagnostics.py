"""Warnings that a table makes validation metrics too optimistic or too uncertain."""

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Integers, distinct_positions
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema import Schema
from woodlot.schema.cells import quote_some
from woodlot.schema.encoders import ModelColumn
from woodlot.training.duplicates import NOTABLE_DUPLICATE_FRACTION, duplicated_fractions, hash_rows

_SAMPLE_ROWS = (20_000, 200_000)
_MIN_ROWS, _MAX_CELLS = 2000, 8_000_000
_MIN_CLASS_ROWS = 50
_CLASSIFICATION_LEAK, _REGRESSION_LEAK = 0.85, 0.98
"""A column that explains this fraction of the target's variation is reported as a leak."""
_MANY_VALUES = 50


def warn_of_target_leaks(
    data: TrainingSet, schema: Schema, fitted: FeatureMatrix | None = None
) -> list[WarningItem]:
    """Warn of target leakage: each column that almost determines the target by itself.

    With the rows sorted by a column, the mean squared difference of adjacent targets is twice the
    variance that the column leaves unexplained. This needs no bins and no fit, so it cannot
    overfit a column with many distinct values.

    With an exposure, a column may give away the rate, or what the exposure leaves of the total.
    It may also give away only which targets are zero, as a claim's amount does for the count.
    Text is judged by its out-of-fold scores, which are among the `fitted` features.
    """
    rows = _sample(data)
    targets = data.targets[rows] if data.n_classes else rankdata(data.targets[rows])
    rates, left_by_exposure = None, 1.0
    if data.exposures is not None:
        rates = rankdata(data.targets[rows] / data.exposures[rows])
        by_exposure = targets[np.argsort(data.exposures[rows], kind="stable")]
        left_by_exposure = max(1 - _explained_fraction(by_exposure, 0), 1e-12)

    def explained_by(order: Integers) -> float:
        fraction = _explained_fraction(targets[order], data.n_classes)
        if rates is None:
            return fraction
        return max(1 - (1 - fraction) / left_by_exposure, _explained_fraction(rates[order], 0))

    values = data.features.values[rows]
    # Duplicates and rows of one group have similar targets anyway, so adjacent ones count once.
    if data.groups is None:
        clusters = hash_rows(data.features.with_values(values))
    else:
        clusters = data.groups[rows]
    cutoff = _CLASSIFICATION_LEAK if data.n_classes else _REGRESSION_LEAK
    is_zero = (data.targets[rows] == 0).astype(np.int64)
    tests_zeros = not data.n_classes and np.bincount(is_zero, minlength=2).min() >= _MIN_CLASS_ROWS
    warnings = []
    if fitted is not None and schema.is_stateful:
        values = fitted.values[rows]
    for column, features in _features_to_test(schema):
        orders = [_sorted_without_copies(values[:, feature], clusters) for feature in features]
        by_value = max(map(explained_by, orders))
        by_missing = explained_by(np.argsort(~np.isnan(values[:, features[0]]), kind="stable"))
        if (explained := max(by_value, by_missing)) >= cutoff:
            cause = "whether column {!r} is empty" if by_missing >= cutoff else "column {!r} alone"
            effect = f"explains about {explained:.0%} of the target's variation"
        elif tests_zeros and any(
            _explained_fraction(is_zero[order], 2) >= _CLASSIFICATION_LEAK for order in orders
        ):
            cause, effect = "column {!r} alone", "nearly always tells whether the target is zero"
        else:
            continue
        message = (
            f"{cause.format(column.name)} {effect}; if it is not known at the time of prediction, "
            "the metrics are too good, so list it in 'ignore'"
        )
        warnings.append(warn("target_leak", message, column.name))
    return warnings


def warn_of_duplicates(
    data: TrainingSet, training: Integers, held_out: Integers
) -> list[WarningItem]:
    """Warn if many of a fold's held-out rows have duplicates among its training rows."""
    fractions = duplicated_fractions(data, training, held_out)
    if max(fractions) < NOTABLE_DUPLICATE_FRACTION:
        return []
    which = f" of class {data.classes[np.argmax(fractions)]!r}" if data.n_classes else ""
    remedy = " or set 'validation.group_duplicates'" if data.split_groups is None else ""
    message = (
        f"about {max(fractions):.0%} of the held-out rows{which} have an exact copy among the "
        "training rows; if those are the same cases, the metrics are too good, so remove the "
        f"copies{remedy}"
    )
    return [warn("duplicate_rows", message)]


def warn_of_scarce_classes(data: TrainingSet, held_out: Integers) -> list[WarningItem]:
    """Warn of a class with no held-out rows, or in a binary task with very few."""
    if not data.n_classes:
        return []
    targets = data.targets[distinct_positions(held_out)]
    counts = np.bincount(targets, minlength=data.n_classes)
    if absent := [data.classes[index] for index in np.flatnonzero(counts == 0)]:
        message = f"no held-out row is of class {quote_some(absent)}, so some metrics are undefined"
        return [warn("class_absent", message)]
    if data.n_classes > 2:
        return []
    rare = data.positive_index if counts[0] == counts[1] else int(counts.argmin())
    if counts[rare] >= _MIN_CLASS_ROWS:
        return []
    message = (
        f"the metrics rest on only {counts[rare]} held-out {'row' if counts[rare] == 1 else 'rows'}"
        f" of class {data.classes[rare]!r}, and could be far off; read their intervals"
    )
    return [warn("few_positives", message)]


def _features_to_test(schema: Schema) -> list[tuple[ModelColumn, range]]:
    """Each column with its features, apart from a date's calendar parts and a text's components."""
    _, firsts, counts = np.unique(schema.feature_columns, return_index=True, return_counts=True)
    return [
        (
            column,
            range(first, first + (count - column.n_components if column.type == "text" else 1)),
        )
        for column, first, count in zip(schema.columns, firsts, counts, strict=True)
    ]


def _sorted_without_copies(cells: Array, clusters: Integers) -> Integers:
    order = np.argsort(cells)
    if np.count_nonzero(np.diff(cells[order]) > 0) >= _MANY_VALUES:
        is_copy = (clusters[order[1:]] == clusters[order[:-1]]) & ~np.isnan(cells[order[1:]])
        order = order[np.append(True, ~is_copy)]
    return order


def _sample(data: TrainingSet) -> Integers:
    """A shuffled sample of the rows, which is larger if a binary task has a rare class."""
    rarest = data.class_sizes().min() if data.n_classes == 2 else data.n_rows
    size = np.clip(_MIN_CLASS_ROWS * data.n_rows // max(rarest, 1), *_SAMPLE_ROWS)
    size = min(size, data.n_rows, max(_MIN_ROWS, _MAX_CELLS // data.features.n_features))
    return np.random.default_rng(0).choice(data.n_rows, size, replace=False)


def _explained_fraction(targets: Array, n_classes: int) -> float:
    """The fraction of variation that this order explains: near 1 if sorted, near 0 if random."""
    steps = np.diff(targets)
    if n_classes:
        by_chance = 1 - np.square(np.bincount(targets) / len(targets)).sum()
    else:
        by_chance = 2 * targets.var()
    if by_chance == 0:
        return 0.0
    return float(1 - (steps != 0 if n_classes else np.square(steps)).mean() / by_chance)
