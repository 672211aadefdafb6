"""The bins of a column, and counts of rows in them.

Every column has `N_BINS` bins, so all columns are stored and tested as one array. A number's bins
end at quantiles. The commonest categories get a bin each, and the others share `OTHER`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.predictor import require, require_finite

Kind: TypeAlias = Literal["number", "category", "clock", "whole_clock"]
"""A clock has one bin for all plausible values. A fraction is not plausible in a `whole_clock`."""

N_EDGES = 24
OTHER, UNSEEN, MISSING, N_BINS = range(N_EDGES, N_EDGES + 4)
DOMINANT_FRACTION = 0.3
"""If one value has this fraction of the rows, as 0 often does, the others are also judged alone."""

_QUANTILE_LEVELS = np.linspace(0, 1, N_EDGES - 3)
"""Leaves an edge below the minimum, and one on each side of a dominant value."""
_ROUNDING = 1e-6
"""A value that was sent as float32 stays in its bin."""
_TINY = 1e-300
"""The edge below 0 is nearer to it than this."""


@dataclass(frozen=True, eq=False)
class BinCounts:
    """Some rows' counts in a reference's bins. Counts for the same reference add up."""

    values: Integers
    """The input columns and then the scores, by `N_BINS`."""

    @property
    def n_rows(self) -> int:
        return int(self.values[0].sum())

    def __add__(self, other: "BinCounts") -> "BinCounts":
        return BinCounts(self.values + other.values)


class Binning(NamedTuple):
    kind: Kind
    edges: Floats
    """Ascending upper edges, or the codes of the categories that have a bin of their own."""

    @classmethod
    def of_numbers(cls, values: Array) -> Self:
        distinct, counts = np.unique(values[~np.isnan(values)].astype(float), return_counts=True)
        if not len(distinct):
            return cls("number", distinct)
        mode = counts.argmax()
        dominant = [mode] if counts[mode] >= DOMINANT_FRACTION * counts.sum() else []
        others = np.delete(np.arange(len(distinct)), dominant).repeat(np.delete(counts, dominant))
        ranks = np.round(_QUANTILE_LEVELS * (len(others) - 1)).astype(int)
        chosen, times = np.unique(others[ranks] if len(others) else others, return_counts=True)
        # A value that spans several quantiles gets a bin to itself.
        upper = np.array([*chosen, *dominant])
        lower = np.array([0, *chosen[times > 1], *dominant])
        half_steps, slack = np.diff(distinct / 2), _ROUNDING * np.abs(distinct)
        with np.errstate(over="ignore"):
            above = distinct + np.minimum(slack, np.append(half_steps, np.inf))
            below = distinct - np.minimum(slack, np.append(np.inf, half_steps))
            below = np.nextafter(below, -np.inf)
        return cls("number", np.unique(np.append(above[upper], below[lower])))

    @classmethod
    def of_categories(cls, codes: Array) -> Self:
        distinct, counts = np.unique(codes[codes >= 0], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:N_EDGES]
        return cls("category", np.sort(distinct[commonest[counts[commonest] > 1]]).astype(float))

    def bins_of(self, values: Array) -> Integers:
        bins = self.edges.searchsorted(values)
        if self.kind == "category":
            bins[np.append(self.edges, np.inf)[bins] != values] = OTHER
            bins[values == UNSEEN_CATEGORY] = UNSEEN
        elif self.kind == "whole_clock":
            bins[values != np.floor(values)] = 0
        bins[np.isnan(values)] = MISSING
        return bins


class ReferenceSample(NamedTuple):
    """Training rows that new rows may resemble."""

    columns: Sequence[Array]
    weights: Floats | None = None
    groups: Integers | None = None
    """Numbers from 0. The rows of a group are not independent."""


@dataclass(frozen=True, eq=False)
class Histograms:
    """Some columns' bins, with the counts of one or more samples.

    There are several samples where new rows may rightly resemble any of them, such as the training
    rows with and without their weights.
    """

    kinds: tuple[Kind, ...]
    edges: Floats
    """Columns by `N_EDGES`, padded with infinity."""
    counts: Floats
    """Columns by samples by `N_BINS`. Weighted counts add up to Kish's effective sample size.

    `UNSEEN` has the rows whose category occurs only once. That is the Good-Turing estimate of how
    many new rows will have a category that training did not see.
    """
    design_effects: Floats
    """For each column, how many rows tell as much as one independent row. 1 without groups."""
    n_categories: Floats
    n_pairs: Floats
    """How many categories occur exactly twice, which sets the variance of that estimate."""

    @classmethod
    def of(cls, binnings: Sequence[Binning], samples: Sequence[ReferenceSample]) -> Self:
        n_columns, groups = len(binnings), samples[0].groups
        edges = np.full((n_columns, N_EDGES), np.inf)
        counts = np.zeros((n_columns, len(samples), N_BINS))
        design_effects, (n_categories, n_pairs) = np.ones(n_columns), np.zeros((2, n_columns))
        for index, binning in enumerate(binnings):
            edges[index, : len(binning.edges)] = binning.edges
            for number, sample in enumerate(samples):
                values = sample.columns[index]
                bins = binning.bins_of(values)
                if binning.kind == "category":
                    is_known = values >= 0
                    codes = values[is_known].astype(np.int64)
                    sizes = _category_sizes(codes, None if groups is None else groups[is_known])
                    bins[np.flatnonzero(is_known)[sizes[codes] == 1]] = UNSEEN
                    n_categories[index], n_pairs[index] = np.sum(sizes > 0), np.sum(sizes == 2)
                counts[index, number] = _effective_counts(bins, sample.weights)
                if number == 0 and groups is not None:
                    design_effects[index] = _design_effect(bins, groups)
        kinds = tuple(binning.kind for binning in binnings)
        return cls(kinds, edges, counts, design_effects, n_categories, n_pairs)

    def __len__(self) -> int:
        return len(self.kinds)

    def count(self, columns: Iterable[Array]) -> Integers:
        """Columns by `N_BINS`."""
        bins = map(Binning.bins_of, map(Binning, self.kinds, self.edges), columns)
        return np.array([np.bincount(each, minlength=N_BINS) for each in bins])

    def describe_edge(self, column: int, bin: int, order: Sequence[str]) -> tuple[str, str]:
        """Words for the values up to a bin's edge, and for the rest.

        An edge lies a rounding error off a training value, which is what is shown. It lies below
        that value only if the next edge lies just above it.
        """
        edge, following = np.append(self.edges[column], np.inf)[bin : bin + 2]
        if len(order) > 1:
            n_below = int(np.clip(np.floor(edge) + 1, 1, len(order) - 1))
            return (
                order[n_below - 1] + (" or lower" if n_below > 1 else ""),
                order[n_below] + (" or higher" if n_below < len(order) - 1 else ""),
            )
        shown = f"{0 if abs(edge) < _TINY else float(f'{edge:.5g}'):,.10g}"
        if math.isclose(edge, following, rel_tol=3 * _ROUNDING, abs_tol=_TINY):
            return f"below {shown}", f"{shown} or more"
        return f"{shown} or less", f"above {shown}"

    def check(self) -> None:
        require(len(self) and self.counts.ndim == 3 and self.counts.size, "its reference is empty")
        require_finite(self.counts, len(self), self.counts.shape[1], N_BINS)
        for by_column in (self.design_effects, self.n_categories, self.n_pairs):
            require_finite(by_column, len(self))
        require(
            self.edges.dtype == np.float64
            and self.edges.shape == (len(self), N_EDGES)
            and (self.edges[:, 1:] >= self.edges[:, :-1]).all(),
            "the bins of its reference are invalid",
        )
        require(
            all(
                each.min() >= 0 and each.max() < 2**53
                for each in (self.counts, self.design_effects - 1, self.n_categories, self.n_pairs)
            )
            and self.counts.sum(axis=-1).all(),
            "the counts of its reference are invalid",
        )


def _category_sizes(codes: Integers, groups: Integers | None) -> Integers:
    """In how many rows each category occurs, or in how many groups."""
    if groups is not None:
        n_groups = int(groups.max(initial=0)) + 1
        codes = np.unique(codes * n_groups + groups) // n_groups
    return np.bincount(codes)


def _effective_counts(bins: Integers, weights: Floats | None) -> Array:
    if weights is not None:
        weights = weights / weights.max()
        weights *= weights.sum() / np.square(weights).sum()
    return np.bincount(bins, weights, N_BINS)


def _design_effect(bins: Integers, groups: Integers) -> float:
    """The variance of the mean bin over groups, as a multiple of that over independent rows."""
    deviations = bins - bins.mean()
    between, total = np.square(np.bincount(groups, deviations)).sum(), np.square(deviations).sum()
    return max(1.0, float(between / total)) if total else 1.0
