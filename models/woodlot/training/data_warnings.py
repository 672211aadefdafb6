"""Signs that a table will make a model look better, or its figures surer, than they are."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from woodlot.arrays import Array, Bools, Floats, Integers, distinct_positions
from woodlot.data import TrainingSet
from woodlot.errors import Notice
from woodlot.schema import Schema
from woodlot.schema.cells import quote_some
from woodlot.schema.inputs import Input

_SAMPLE_ROWS = (20_000, 200_000)
_FEWEST_ROWS, _MOST_CELLS = 2000, 8_000_000
_ENOUGH_OF_A_CLASS = 50
_LEAK_OF_CLASSES, _LEAK_OF_VALUES = 0.85, 0.98
_MANY_VALUES = 50
_NOTABLE_COPIES, _NOTABLE_COPIES_IN_A_CLASS = 0.05, 0.2
_FEWEST_IDENTIFIERS = 30
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])([a-z]?id|key|index|no|nr|number)\W*$|^id[\W_])|[a-z](Id|ID|Key|No|Number)$"
)


def leaking_columns(data: TrainingSet, schema: Schema) -> list[Notice]:
    """Columns that alone almost settle the target, as one filled in after the event does.

    With the rows sorted by a column, neighbours' targets differ by twice the variance that the
    column leaves unexplained. That needs no bins and no fit, so many values cannot flatter it.
    """
    rows = _sample(data)
    targets = data.targets[rows] if data.n_classes else rankdata(data.targets[rows])
    values = data.features.values[rows]
    # Copies of a row, and rows of one group, agree for reasons that no column can claim.
    if data.groups is None or data.in_time_order:
        families = _row_keys(lambda index, some: values[some, index], values.shape)
    else:
        families = data.groups[rows]
    bar = _LEAK_OF_CLASSES if data.n_classes else _LEAK_OF_VALUES
    notices = []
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
            notices.append(Notice("target_leak", message, column.name))
    return notices


def loadable_rows(data: TrainingSet) -> TrainingSet:
    """For checks that read whole columns: all rows, or the first of those that are streamed."""
    if not data.features.is_streamed:
        return data
    top = data.take(np.arange(min(data.n_rows, _MOST_CELLS // 2 // data.features.n_features)))
    return replace(top, features=top.features.holding(top.features.values[:]))


def identifier_columns(data: TrainingSet, schema: Schema) -> list[Notice]:
    """Features that name or number the rows."""
    rows, notices = _sample(data), []
    for column, feature in _own_features(schema):
        cells = data.features.values[:, feature]
        # The sample rules nearly every column out; only the whole column can rule one in.
        if _are_distinct_and_whole(cells[rows]) and _identifies(column, cells):
            message = (
                f"column {column.name!r} differs in nearly every row, like an identifier; what a "
                "model learns from it will not hold for new rows, so leave it out of the features"
            )
            notices.append(Notice("identifier_feature", message, column.name))
    return notices


def duplicate_rows(data: TrainingSet, training: Integers, held_out: Integers) -> list[Notice]:
    """Held-out rows of one fold whose features and target also stand among its training rows.

    A table of a few coarse columns repeats itself innocently, so the count is compared with the
    one that shuffling each column leaves.
    """
    values, shape = data.features.values, (data.n_rows, data.features.n_features + 1)
    random = np.random.default_rng(0)
    # The most varied features come first, as they tell rows apart soonest.
    glimpse = np.sort(values[:: 1 + data.n_rows // 1000], axis=0)
    features = np.argsort(-(glimpse[1:] > glimpse[:-1]).sum(axis=0), kind="stable")

    def cells(index: int, rows: Integers) -> Array:
        return values[rows, features[index - 1]] if index else data.targets[rows]

    def shuffled(index: int, rows: Integers) -> Array:
        return cells(index, random.integers(data.n_rows, size=len(rows)))

    def have_copies(read: Callable[[int, Integers], Array]) -> Bools:
        keys = _row_keys(read, shape)
        known = np.sort(keys[training])
        places = np.searchsorted(known, keys[held_out]).clip(max=len(known) - 1)
        found: Bools = known[places] == keys[held_out]
        return found

    copied = have_copies(cells)
    shares = {"held-out rows": float(copied.mean())}
    if data.n_classes == 2:  # Copies of a rare class are few, and decide every figure.
        rare = int(data.class_totals().argmin())
        of_class = copied[data.targets[held_out] == rare]
        if of_class.sum() >= max(5, _NOTABLE_COPIES_IN_A_CLASS * len(of_class)):
            shares[f"held-out rows of class {data.classes[rare]!r}"] = float(of_class.mean())
    which, share = max(shares.items(), key=lambda entry: entry[1])
    if share < _NOTABLE_COPIES or copied.sum() < 3 or share < 4 * have_copies(shuffled).mean():
        return []
    remedy = " or validate by group" if data.groups is None else ""
    message = (
        f"about {share:.0%} of the {which} have an exact copy among the training rows; if those "
        f"are the same cases, the figures are too good, so remove the copies{remedy}"
    )
    return [Notice("duplicate_rows", message)]


def scarce_classes(data: TrainingSet, held_out: Integers) -> list[Notice]:
    """A class that is not among the held-out rows, or one of two classes that hardly is."""
    if not data.n_classes:
        return []
    targets = data.targets[distinct_positions(held_out)]
    counts = np.bincount(targets, minlength=data.n_classes)
    if absent := [data.classes[index] for index in np.flatnonzero(counts == 0)]:
        message = f"no held-out row is of class {quote_some(absent)}, so some figures are undefined"
        return [Notice("class_absent", message)]
    if data.n_classes > 2:
        return []
    rare = data.positive_index if counts[0] == counts[1] else int(counts.argmin())
    if counts[rare] >= _ENOUGH_OF_A_CLASS:
        return []
    message = (
        f"the figures rest on only {counts[rare]} held-out {'row' if counts[rare] == 1 else 'rows'}"
        f" of class {data.classes[rare]!r}, and could be far off; read their intervals, and hold "
        f"out at least {_ENOUGH_OF_A_CLASS} if you can (k-fold validation holds out every row)"
    )
    return [Notice("few_positives", message)]


def _own_features(schema: Schema) -> list[tuple[Input, int]]:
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


def _are_distinct_and_whole(cells: Floats) -> bool:
    present = cells[~np.isnan(cells)]
    return bool(
        len(present) >= max(_FEWEST_IDENTIFIERS, 0.9 * len(cells))
        and (present == np.floor(present)).all()
        and len(np.unique(present)) >= 0.95 * len(present)
    )


def _identifies(column: Input, cells: Floats) -> bool:
    """Amounts can all differ too, so a number must also count the rows, or be named like a key."""
    if column.type not in ("number", "category") or not _are_distinct_and_whole(cells):
        return False
    is_dense = np.nanmax(cells) < np.nanmin(cells) + 2 * len(cells)
    return bool(is_dense or _IDENTIFIER_NAME.search(column.name))


def _row_keys(read: Callable[[int, Integers], Array], shape: tuple[int, ...]) -> Integers:
    """A hash of each row, which reads on only for the rows that are not yet told apart."""
    keys, alike = np.zeros(shape[0], np.uint64), np.arange(shape[0])
    for index in range(shape[1]):
        cells = read(index, alike).astype(np.float64) + 0.0  # -0.0 becomes 0.0
        mixed = keys[alike] ^ np.where(np.isnan(cells), np.nan, cells).view(np.uint64)
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        keys[alike] = mixed + np.uint64(1)
        if index in (3, 15, 63):
            _, kinds, counts = np.unique(mixed, return_inverse=True, return_counts=True)
            alike = alike[counts[kinds] > 1]
    return keys
