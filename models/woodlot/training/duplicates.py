"""Finds rows with equal features, within a table or between a training and an evaluation table.

Rows are compared by a 64-bit hash. In a table of a few low-cardinality columns, distinct cases
often have equal features, so each test first asks whether there are more matches than chance gives.

The features are those of an unfitted schema, in which text is a checksum. A fitted one may give
different texts the same scores.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy.stats import binom

from woodlot.base.arrays import Array, Bools, Integers
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.warnings import WarningItem, warn

NOTABLE_DUPLICATE_FRACTION = 0.05
"""From this fraction of duplicated held-out rows, validation metrics are too optimistic."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MAX_GROUP_FRACTION = 0.05
_MIN_DUPLICATES = 3
_MIN_DUPLICATE_FRACTION = 0.02
_MIN_RATIO_TO_CHANCE = 2
_SIGNIFICANCE_LEVEL = 0.05
_MAX_SEARCHED_ROWS = 2**21
"""This bounds the memory that a search for duplicates takes."""
_MAX_STORED_HASHES = 250_000
"""At 8 bytes each, more hashes would outweigh the trees in a model archive."""

_HashPart = Callable[[int, Array], Integers]


def hash_rows(features: FeatureMatrix) -> Integers:
    """A hash of each row. Model archives store these hashes, so the function must not change."""
    hashes = np.empty(features.n_rows, np.int64)
    for rows, part in _hash_parts(features, _hash_unshuffled):
        hashes[rows] = part
    return hashes


def hashes_to_store(features: FeatureMatrix) -> Integers | None:
    """The row hashes for a model archive, sorted so that they do not reveal the rows' order."""
    return np.sort(hash_rows(features)) if features.n_rows <= _MAX_STORED_HASHES else None


def group_duplicates(features: FeatureMatrix) -> Integers:
    """A group number for each set of equal rows.

    A very large set is a common combination of values rather than a copied row. It would fill a
    fold, so each of its rows gets its own group.
    """
    _, groups, sizes = np.unique(hash_rows(features), return_inverse=True, return_counts=True)
    is_common = (sizes > max(_MAX_GROUP_FRACTION * len(groups), _MIN_DUPLICATES))[groups]
    groups[is_common] = len(sizes) + np.arange(np.count_nonzero(is_common))
    return groups


def duplicated_fractions(data: TrainingSet, training: Integers, held_out: Integers) -> list[float]:
    """For each class, the fraction of held-out rows whose features and target occur in training.

    A fraction counts as 0 unless it is well above the one left after shuffling each column. Rows
    with different exposures are different cases.
    """
    count = partial(_count_duplicates, data, training, held_out)
    observed, sizes = count(_hash_unshuffled)
    if observed.sum() < _MIN_DUPLICATES:
        return [0.0] * len(sizes)
    by_chance, shuffled_sizes = count(partial(_hash_shuffled, data.features.text_spans))
    expected = by_chance * (sizes / shuffled_sizes.clip(1))
    needed = np.maximum(_MIN_RATIO_TO_CHANCE * expected, _MIN_DUPLICATE_FRACTION * sizes)
    is_real = observed >= np.maximum(needed, _MIN_DUPLICATES)
    fractions: list[float] = np.where(is_real, observed / sizes.clip(1), 0.0).tolist()
    return fractions


def _count_duplicates(
    data: TrainingSet, training: Integers, held_out: Integers, hash_part: _HashPart
) -> tuple[Integers, Integers]:
    """For each class, how many tested held-out rows occur in training, and how many were tested.

    A long table is sampled by hash. Unlike a sample of positions, that keeps equal rows together.
    """
    max_hash = (2**64 - 1) // (1 + data.n_rows // _MAX_SEARCHED_ROWS)
    columns = [data.targets] if data.exposures is None else [data.targets, data.exposures]
    is_training, is_held_out = np.zeros((2, data.n_rows), bool)
    is_training[training] = is_held_out[held_out] = True
    known, tested, classes = [], [], []
    for rows, part in _hash_parts(data.features, hash_part):
        _mix_into(hashes := part.view(np.uint64), [column[rows] for column in columns])
        is_sampled = hashes <= max_hash
        known.append(hashes[is_sampled & is_training[rows]])
        tested.append(hashes[is_tested := is_sampled & is_held_out[rows]])
        classes.append(data.targets[rows][is_tested] * bool(data.n_classes))
    wanted, ordered = np.concatenate(tested), np.sort(np.concatenate(known))
    is_duplicate = ordered.searchsorted(wanted) < ordered.searchsorted(wanted, "right")
    labels, n_labels = np.concatenate(classes).astype(np.int64), max(1, data.n_classes)
    return np.bincount(labels[is_duplicate], None, n_labels), np.bincount(labels, None, n_labels)


def _hash_unshuffled(row_group: int, values: Array) -> Integers:
    return _hash(values)


def _hash_shuffled(text_spans: Sequence[slice], row_group: int, values: Array) -> Integers:
    """Each feature gets its own random order, except that those of one text stay together."""
    random = np.random.default_rng(row_group)  # With one seed, equal row groups would stay equal.
    shuffled: Array = random.permuted(values, axis=0)
    for span in text_spans:
        shuffled[:, span] = random.permutation(values[:, span])
    return _hash(shuffled)


def find_new_rows(
    hashes: Integers, training_hashes: Integers, *, keeps_duplicates_together: bool = False
) -> tuple[Integers, list[WarningItem]]:
    """The positions of the evaluation rows that a model was not trained on.

    With `keeps_duplicates_together`, training took equal rows for one case, so no match is new.
    """
    match = np.isin if keeps_duplicates_together else _were_trained_on
    is_known = match(hashes, training_hashes)
    n_known = np.count_nonzero(is_known)
    message = f"left out {n_known} of {len(is_known)} rows, which the model was trained on"
    return np.flatnonzero(~is_known), [warn("training_rows", message)] if n_known else []


def _were_trained_on(hashes: Integers, training_hashes: Integers) -> Bools:
    """A row that occurs n times in training matches only its first n occurrences in `hashes`."""
    known, n_trained = np.unique(training_hashes, return_counts=True)
    indices = np.searchsorted(known, hashes).clip(max=len(known) - 1)
    matching = np.flatnonzero(known[indices] == hashes)
    n_found = np.bincount(indices[matching], minlength=len(known))
    is_known = np.zeros(len(hashes), bool)
    if _exceeds_chance(n_trained, n_found, len(hashes)):
        matching = matching[np.argsort(indices[matching], kind="stable")]
        occurrence = np.arange(len(matching)) - np.repeat(np.cumsum(n_found) - n_found, n_found)
        # If only a fraction of the training rows recurs, so does that fraction of a row's copies.
        quotas = np.ceil(n_trained * np.mean(n_found > 0))
        is_known[matching] = occurrence < quotas[indices[matching]]
    return is_known


def _exceeds_chance(n_trained: Integers, n_found: Integers, n_rows: int) -> bool:
    """Whether the tables overlap, given each distinct training row's count in both of them."""
    if (n_found >= n_trained).all():
        # Independent tables would share each row's occurrences in proportion to their sizes.
        fraction = n_rows / (n_rows + n_trained.sum())
        totals = n_trained + n_found
        if binom.logsf((totals - 1) // 2, totals, fraction).sum() < np.log(_SIGNIFICANCE_LEVEL):
            return True
    # The Good-Turing estimate of how many new rows equal a row that training saw exactly once.
    n_pairs = max(int(np.count_nonzero(n_trained == 2)), int(n_trained.max() > 1))
    expected = n_rows * 2 * n_pairs / n_trained.sum()
    return bool(np.count_nonzero(n_found[n_trained == 1]) > expected + 4 * np.sqrt(2 * expected))


def _hash_parts(features: FeatureMatrix, hash_part: _HashPart) -> Iterator[tuple[slice, Integers]]:
    """Rows and their hashes: of a streamed table by row group, and of any other as a whole."""
    values, start = features.values, 0
    for part in values.map_numbered(hash_part) if features.is_streamed else [hash_part(0, values)]:
        yield slice(start, start + len(part)), part
        start += len(part)


def _hash(values: Array) -> Integers:
    hashes = np.zeros(len(values), np.uint64)
    _mix_into(hashes, values.T)
    return hashes.view(np.int64)


def _mix_into(hashes: Array, columns: Iterable[Array]) -> None:
    for column in columns:
        cells = column.astype(np.float64) + 0.0  # -0.0 becomes 0.0
        hashes ^= np.where(np.isnan(cells), np.nan, cells).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(31)
            hashes *= _GOLDEN_RATIO
        hashes += np.uint64(1)
