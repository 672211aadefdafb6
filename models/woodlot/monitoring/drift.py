"""Tests counted rows for drift from a model's reference.

A column has drifted if a difference is both large and beyond sampling noise. The tests are
two-sample tests, so they allow for the noise of a small reference too. The false-alarm rate is
divided among the windows, the columns and each column's tests by Bonferroni's rule, which holds
however they depend on each other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.monitoring.histograms import (
    DOMINANT_FRACTION,
    MISSING,
    OTHER,
    UNSEEN,
    BinCounts,
    Histograms,
)
from woodlot.monitoring.reference import Reference
from woodlot.monitoring.two_sample import fisher_greater, g_test, mann_whitney_greater
from woodlot.predictor import normalised

FALSE_ALARM_RATE = 0.025
"""Half of a monitor's 5%. The other half is for its alerts on performance."""
LATEST_ROWS = 200
"""A window of this many rows is enough to find a changed unit."""
LARGE_DISTANCE = 0.1

_MIN_MOVED_ROWS = 3
"""One or two odd rows are no drift, however unlikely they are."""
_SCORES_PART = 0.1
"""The scores' part of the false-alarm rate."""
_N_TESTS = 3
"""A column's missing rate, its values, and its unseen rate or its values without the dominant."""
_MIN_GROUPS = 10
"""A window's rows are taken to come from at least this many groups, however large training's."""


@dataclass(frozen=True)
class ColumnDrift:
    """The verdict on one input column, or on the scores."""

    column: str | None
    """None for the scores."""
    distance: float
    """From 0 to 1: the fraction of rows that would have to change to match the reference."""
    drifted: bool
    reason: str | None
    """If it drifted, a clause such as "40% of its values are missing, against 2% in training"."""
    window: int
    """The first window that drifted, or else 0. `distance` and `reason` are of that window."""
    importance: float
    missing_rate: float
    """Like `unseen_rate`, a fraction of the rows of window 0."""
    unseen_rate: float | None
    """None unless the column has unordered categories."""
    reference_missing_rate: float
    reference_unseen_rate: float | None
    """What to expect of new rows with no drift."""


class Drift(NamedTuple):
    columns: list[ColumnDrift]
    """The input columns, the most important first."""
    scores: ColumnDrift


class _Subject(NamedTuple):
    """A column that is judged, with the words for it."""

    name: str | None
    noun: str
    importance: float = 0.0
    order: Sequence[str] = ()


def find_drift(reference: Reference, windows: Sequence[BinCounts]) -> Drift:
    """Judge a period's counts, followed by those of any parts of it, such as its `LATEST_ROWS`.

    With no drift, at most `FALSE_ALARM_RATE` of calls find any.
    """
    n_inputs, rate = len(reference.names), FALSE_ALARM_RATE / len(windows)
    # Important columns get more of the rate, so a change in them is found sooner.
    rates = rate * (1 - _SCORES_PART) * normalised(normalised(reference.importances) + 1 / n_inputs)
    counts = [window.values[:n_inputs] for window in windows]
    nouns = ["lengths" if is_length else "values" for is_length in reference.is_length]
    inputs = map(_Subject, reference.names, nouns, reference.importances.tolist(), reference.orders)
    columns = _judge(reference.inputs, counts, rates, list(inputs))

    n_scores, counts = len(reference.scores), [window.values[n_inputs:] for window in windows]
    rates = np.full(n_scores, rate * _SCORES_PART / n_scores)
    subject = _Subject(None, "scores" if n_scores == 1 else "probabilities of one class")
    scores = _judge(reference.scores, counts, rates, [subject] * n_scores)
    return Drift(
        sorted(columns, key=lambda each: -each.importance),
        max(scores, key=lambda each: (each.drifted, each.distance)),
    )


class _Test(NamedTuple):
    """One test's results, for each column."""

    wording: str
    distances: Floats
    p_values: Floats
    n_rows: Floats
    """How many of the window's rows it judged."""
    found: Floats
    expected: Floats
    """With `found`, the fractions of rows that differ most."""
    bins: Integers
    """The bin at which they do."""
    is_partial: bool = False
    """Whether it judges so few rows that its distance is shown only if it finds drift."""


def _judge(
    histograms: Histograms, windows: Sequence[Integers], rates: Floats, subjects: Sequence[_Subject]
) -> list[ColumnDrift]:
    tests = [list(_tests(histograms, counts)) for counts in windows]
    distances = np.max([test.distances for test in tests[0] if not test.is_partial], axis=0)
    findings: dict[int, tuple[int, _Test]] = {}
    for window, of_window in enumerate(tests):
        for test in of_window:
            is_large = test.distances >= LARGE_DISTANCE
            is_large &= test.distances * test.n_rows >= _MIN_MOVED_ROWS
            for index in np.flatnonzero(is_large & (test.p_values <= rates / _N_TESTS)).tolist():
                first, largest = findings.setdefault(index, (window, test))
                if first == window and test.distances[index] > largest.distances[index]:
                    findings[index] = window, test
    found, expected = _fractions(windows[0]).tolist(), _fractions(histograms.counts[:, 0]).tolist()
    verdicts = []
    for index, subject in enumerate(subjects):
        window, finding = findings.get(index, (0, None))
        has_categories = histograms.kinds[index] == "category"
        verdict = ColumnDrift(
            column=subject.name,
            distance=min(1.0, float((finding.distances if finding else distances)[index])),
            drifted=finding is not None,
            reason=_reason(histograms, finding, index, subject) if finding else None,
            window=window,
            importance=subject.importance,
            missing_rate=found[index][MISSING],
            unseen_rate=found[index][UNSEEN] if has_categories else None,
            reference_missing_rate=expected[index][MISSING],
            reference_unseen_rate=expected[index][UNSEEN] if has_categories else None,
        )
        verdicts.append(verdict)
    return verdicts


def _tests(histograms: Histograms, counts: Integers) -> Iterator[_Test]:
    """Each test is run on all columns, with no rows in those that it does not apply to."""
    effects = histograms.design_effects[:, None]
    window = counts / effects.clip(max=max(1, counts[0].sum() / _MIN_GROUPS))
    samples = histograms.counts.swapaxes(0, 1) / effects
    is_category = np.array([kind == "category" for kind in histograms.kinds])[:, None]

    missing = _Fractions.of_bin(window, MISSING), _Fractions.of_bin(samples, MISSING)
    yield _compare("{found} of its values are missing, against {expected} in training", *missing)

    window, samples = window[:, :MISSING], samples[..., :MISSING]
    numbers, categories = window * ~is_category, window * is_category
    n_edges = np.isfinite(histograms.edges).sum(axis=1)
    yield _test_numbers(numbers, samples, n_edges)

    fractions = _fractions(samples[0])
    largest = fractions.max(axis=1, keepdims=True)
    is_other = (fractions < largest) & (largest >= DOMINANT_FRACTION)
    test = _test_numbers(numbers * is_other, samples * is_other, n_edges)
    yield test._replace(wording=f"apart from the commonest, {test.wording}", is_partial=True)

    yield _test_unseen(categories, samples, histograms.n_pairs / effects[:, 0])
    yield _test_categories(categories, samples, histograms.n_categories)


class _Fractions(NamedTuple):
    """`hits` of `n_rows`. The last axis has the fractions that one test compares."""

    hits: Floats
    n_rows: Floats

    @classmethod
    def of_bin(cls, counts: Floats, bin: int) -> "_Fractions":
        return cls(counts[..., [bin]], counts.sum(axis=-1, keepdims=True))

    @classmethod
    def cumulative(cls, counts: Floats) -> "_Fractions":
        sums = counts.cumsum(axis=-1)
        return cls(sums[..., :OTHER], sums[..., -1:])

    @property
    def values(self) -> Floats:
        return self.hits / np.where(self.n_rows > 0, self.n_rows, 1)


def _compare(
    wording: str,
    window: _Fractions,
    samples: _Fractions,
    n_comparisons: Array | int = 1,
    *,
    only_rises: bool = False,
) -> _Test:
    """Fisher's test of each fraction, which counts only as far as it lies beyond all samples."""
    found = window.values
    nearest = found.clip(samples.values.min(axis=0), samples.values.max(axis=0))
    differences = (found - nearest) * ((window.n_rows > 0) & (samples.n_rows > 0).all(axis=0))
    distances = differences.clip(0) if only_rises else np.abs(differences)
    p_values, is_large = np.ones(found.shape), distances >= LARGE_DISTANCE
    if is_large.any():
        hits, n_rows, sample_hits, sample_rows = (
            each[..., is_large] for each in np.broadcast_arrays(*window, *samples)
        )
        rises = fisher_greater(hits, n_rows, sample_hits, sample_rows)
        falls = fisher_greater(sample_hits, sample_rows, hits, n_rows)
        p_values[is_large] = np.minimum(rises, falls).max(axis=0)
    columns, bins = np.arange(len(found)), distances.argmax(axis=1)
    return _Test(
        wording,
        distances[columns, bins],
        p_values.min(axis=1) * (1 if only_rises else 2) * np.maximum(n_comparisons, 1),
        window.n_rows[:, 0],
        found[columns, bins],
        nearest[columns, bins],
        bins,
    )


def _test_numbers(window: Floats, samples: Floats, n_edges: Integers) -> _Test:
    """The Kolmogorov-Smirnov distance, with a test at each edge and one of the mean rank.

    The first finds a change of shape, and the second needs fewer rows for a change of unit.
    """
    wording = "{found} of its {noun} are {side}, against {expected} in training"
    test = _compare(wording, _Fractions.cumulative(window), _Fractions.cumulative(samples), n_edges)
    rises, falls = mann_whitney_greater(window, samples), mann_whitney_greater(samples, window)
    of_ranks = 2 * np.minimum(rises.max(axis=0), falls.max(axis=0))
    return test._replace(p_values=2 * np.minimum(test.p_values, of_ranks))


def _test_unseen(window: Floats, samples: Floats, n_pairs: Floats) -> _Test:
    """Only a rise counts, because replayed training rows have no unseen category."""
    singles, n_rows = _Fractions.of_bin(samples, UNSEEN)
    # Esty's variance of the Good-Turing estimate exceeds the binomial one by twice the pairs.
    binomial = 1 + singles * (n_rows - singles) / n_rows.clip(1)
    shrinkage = binomial / (binomial + 2 * n_pairs[:, None])
    return _compare(
        "{found} of its values are categories that training did not see, where {expected} are "
        "expected",
        _Fractions.of_bin(window, UNSEEN),
        _Fractions(singles * shrinkage, n_rows * shrinkage),
        only_rises=True,
    )


def _test_categories(window: Floats, samples: Floats, n_categories: Floats) -> _Test:
    """The total variation distance, with a test of each common category and one of the whole mix.

    Categories got their bins for being common in the reference, partly by chance. So both tests
    are corrected for all categories, not only for those.
    """
    window, samples = (
        np.concatenate([each[..., :OTHER], each[..., OTHER:].sum(axis=-1, keepdims=True)], axis=-1)
        for each in (window, samples)
    )
    n_rows, sample_rows = window.sum(axis=-1, keepdims=True), samples.sum(axis=-1, keepdims=True)
    differences = np.abs(_fractions(window) - _fractions(samples))
    distances = differences.sum(axis=-1).min(axis=0) / 2
    distances *= (n_rows[:, 0] > 0) & (sample_rows[0, :, 0] > 0)
    p_values, at = np.ones(len(window)), np.flatnonzero(distances >= LARGE_DISTANCE)
    own = window[at, :OTHER], n_rows[at]
    other = samples[:, at, :OTHER], sample_rows[:, at]
    of_each = np.minimum(fisher_greater(*own, *other), fisher_greater(*other, *own)).min(axis=-1)
    n_tested = n_categories[at].clip(1)
    of_mix = g_test(window[at], samples[:, at], n_tested)
    p_values[at] = 2 * np.minimum(2 * n_tested * of_each, of_mix).max(axis=0)
    wording = "{found} of its values would have to change category to match training"
    unused = np.zeros(len(window), int)
    return _Test(wording, distances, p_values, n_rows[:, 0], distances, distances, unused)


def _fractions(counts: Array) -> Floats:
    totals = counts.sum(axis=-1, keepdims=True)
    return np.asarray(counts / np.where(totals > 0, totals, 1))


def _reason(histograms: Histograms, test: _Test, index: int, subject: _Subject) -> str:
    found, expected, side = test.found[index], test.expected[index], ""
    if "{side}" in test.wording:
        side, other_side = histograms.describe_edge(index, test.bins[index], subject.order)
        if found < expected:
            found, expected, side = 1 - found, 1 - expected, other_side
        if histograms.kinds[index] != "number":
            side = "not plausible for a date or a running number"
    return test.wording.format(
        found=f"{found:.0%}", expected=f"{expected:.0%}", side=side, noun=subject.noun
    )
