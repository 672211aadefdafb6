"""A weighted quantile sketch that can be merged across blocks of rows.

A sketch keeps some of the values, and gives each the weight of those dropped just below it. If no
dropped run weighs more than a share e of its block, every rank is right to within e of the total
weight. Merging adds the weights and the errors alike, so it keeps that bound (after Chen and
Guestrin 2016).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.streams import StreamedArray
from woodlot.runtime.jit import inline, inline_for, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.simd import prefetch


class Sketch(NamedTuple):
    values: Floats
    """Distinct and ascending."""
    weights: Array

    @classmethod
    def of_sorted(cls, values: Floats, weights: Floats) -> "Sketch":
        """The exact summary of ascending values, which may repeat."""
        firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
        return cls(values[firsts], np.add.reduceat(weights, firsts))

    @classmethod
    def merged(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        values = np.concatenate([sketch.values for sketch in sketches])
        order = values.argsort(kind="stable")
        weights = np.concatenate([sketch.weights for sketch in sketches])
        return cls.of_sorted(values[order], weights[order])

    def pruned(self, n_steps: int) -> "Sketch":
        """A sketch of at most twice so many values, with an error of one step in `n_steps`."""
        if len(self.values) <= 2 * n_steps:
            return self
        ranks = self.weights.cumsum()
        crossings = ranks.searchsorted(np.arange(1, n_steps) * (ranks[-1] / n_steps))
        # The value before each crossing stays too, so that a heavy value gathers no others.
        kept = np.unique(np.concatenate([[0, len(ranks) - 1], crossings, crossings - 1]).clip(0))
        return Sketch(self.values[kept], np.diff(ranks[kept], prepend=0.0))


# MERGED from woodlot.trees.coding:
# Replaces each value by a small integer code that keeps its order. Growers see only codes.
#
# Code 0 is a missing value. A numeric column with few enough distinct values gets a code for each,
# and its splits are exact; otherwise a code is a bin of about equally many rows. A category gets a
# code of its own. Where codes run out, its column is coded several times over: each time with the
# next commonest categories, while all others share the last code.


MISSING_BIN = 0
BYTE_BINS = 256
POOLED_CATEGORY = -1.0
"""Stands for the category of the code that rare categories share."""

_MOST_CODINGS = 16
_FEWEST_ROWS_TO_RECODE = 3
_BLOCK_CELLS = 2**15
_MIN_CELLS_TO_THREAD = 50_000
FEATURES_PER_SAMPLING_PASS = 64  # Of a streamed table, in one pass.

_Bins: TypeAlias = tuple[Floats, Floats]


class BinMapper(NamedTuple):
    """What each code stands for. Feature f's codes are the entries from `starts[f]` on."""

    starts: Integers
    lowest: Floats
    """The code's smallest value, or its category."""
    highest: Floats
    is_categorical: Array
    sources: Integers
    """The table's column that each feature is coded from."""

    @classmethod
    def of_bins(
        cls, bins: Sequence[_Bins], is_categorical: Array, sources: Integers
    ) -> "BinMapper":
        """From each feature's lowest and highest values, to which the missing code is added."""
        missing = np.array([np.nan])
        return cls(
            np.cumsum([0, *(1 + len(lowest) for lowest, _ in bins)]),
            np.concatenate([part for lowest, _ in bins for part in (missing, lowest)]),
            np.concatenate([part for _, highest in bins for part in (missing, highest)]),
            is_categorical,
            sources,
        )


class DenseBins(NamedTuple):
    """The coded table, column by column, in bytes where a feature's codes fit one."""

    narrow: Array
    wide: Array
    places: Integers
    """Each feature's row in `narrow`, or the complement of its row in `wide`."""


@dataclass(frozen=True)
class BinningParams:
    """How finely columns are coded. None is no limit."""

    max_bins: int | None = None
    max_categories: int | None = None
    sample_rows: int | None = None
    """Choose bins from about so many rows."""
    splits_tails: bool = False
    """Spend some bins on equal widths, so that a long tail is not a single bin."""


def bin_features(
    features: FeatureMatrix, resolution: BinningParams, n_threads: int
) -> tuple[BinMapper, DenseBins]:
    """A table's bin_mapper and codes, computed once however many learners ask."""

    def compute() -> tuple[BinMapper, DenseBins]:
        bin_mapper = fit_bin_mapper(features, resolution, n_threads)
        return bin_mapper, to_dense_bins(bin_mapper, features.values, n_threads)

    return features.cached(resolution, compute)


def fit_bin_mapper(features: FeatureMatrix, resolution: BinningParams, n_threads: int) -> BinMapper:
    values, counts, rows = features.values, features.category_counts, _sample(features, resolution)
    n_threads = n_threads if values.size >= _MIN_CELLS_TO_THREAD else 1
    bins_of = _quantile_and_width_bins if resolution.splits_tails else quantile_bins

    def from_sample(feature: int, column: Array) -> list[_Bins]:
        """Empty where all rows must be counted."""
        if count := counts[feature]:
            every = np.arange(count, dtype=np.float64)
            return [(every, every)] if count <= (resolution.max_categories or count) else []
        seen = distinct_values(column)
        # There is room for values that the sample missed, such as a very rare flag.
        has_room = len(seen[0]) < (resolution.max_bins or 0) and len(column) < len(values)
        return [] if has_room else [bins_of(*seen, resolution.max_bins)]

    def from_all_rows(feature: int, seen: Sketch) -> list[_Bins]:
        if counts[feature]:
            return _category_codings(seen, (resolution.max_categories or 0) - 1)
        return [bins_of(*seen, resolution.max_bins)]

    found: list[list[_Bins]] = []
    for span in spans(
        len(counts), FEATURES_PER_SAMPLING_PASS if features.is_streamed else len(counts)
    ):
        columns = list(enumerate(values[rows, span].T, span.start))
        found += run_all(lambda each: from_sample(*each), columns, n_threads)
    unsettled = [feature for feature, own in enumerate(found) if not own]
    sketches = dict(zip(unsettled, _sketch_all_rows(values, unsettled, n_threads), strict=True))
    found = [own or from_all_rows(feature, sketches[feature]) for feature, own in enumerate(found)]
    sources = np.repeat(np.arange(len(found)), [len(own) for own in found])
    return BinMapper.of_bins([bins for own in found for bins in own], counts[sources] > 0, sources)


def _category_codings(seen: Sketch, size: int) -> list[_Bins]:
    commonest = seen.values[np.argsort(-seen.weights, kind="stable")]
    n_worthwhile = int(np.count_nonzero(seen.weights >= _FEWEST_ROWS_TO_RECODE))
    kept = commonest[: min(max(size, n_worthwhile), _MOST_CODINGS * size)]
    parts = np.split(kept, range(size, len(kept), size))
    return [(np.append(np.sort(part), POOLED_CATEGORY),) * 2 for part in parts]


def _sample(features: FeatureMatrix, resolution: BinningParams) -> Integers | slice:
    if resolution.sample_rows is None or features.n_rows <= resolution.sample_rows:
        return slice(None)
    random = np.random.default_rng(0)
    return np.sort(random.choice(features.n_rows, resolution.sample_rows, replace=False))


def _sketch_all_rows(values: Any, features: Sequence[int], n_threads: int) -> list[Sketch]:
    """Exact counts of columns that have few values, so it does not matter how rows are parted."""
    if not (features and isinstance(values, StreamedArray)):
        return run_all(lambda each: Sketch(*distinct_values(values[:, each])), features, n_threads)
    parts = values.map(partial(_sketch_all_rows, features=features, n_threads=1))
    merged = next(parts)
    for part in parts:
        merged = [Sketch.merged(both) for both in zip(merged, part, strict=True)]
    return merged


def quantile_bins(distinct: Floats, weights: Array, max_bins: int | None) -> tuple[Floats, Floats]:
    """The lowest and highest value of each of at most `max_bins` bins of about equal weight."""
    if max_bins is None or len(distinct) <= max_bins:
        return distinct, distinct
    # A value fills one bin at most, so that a common one leaves the other bins to the rest.
    total, n_heavy = weights.sum(), 0
    capacity = total / max_bins
    while n_heavy < len(heavy := weights[weights > capacity]) < max_bins:
        n_heavy = len(heavy)
        capacity = (total - heavy.sum()) / (max_bins - n_heavy) or capacity
    filled = np.minimum(weights, capacity)
    centres = np.cumsum(filled) - filled / 2
    firsts = np.unique(np.searchsorted(centres, np.arange(max_bins) * (filled.sum() / max_bins)))
    firsts = firsts[firsts < len(distinct)]
    return distinct[firsts], distinct[np.append(firsts[1:], len(distinct)) - 1]


def _quantile_and_width_bins(distinct: Floats, weights: Array, max_bins: int | None) -> _Bins:
    """Bins of about equal weight, split again where up to a quarter as many of equal width end."""
    if max_bins is None or len(distinct) <= max_bins:
        return distinct, distinct
    fractions = np.linspace(0, 1, max_bins // 4 + 1)[1:-1]
    edges = (1 - fractions) * distinct[0] + fractions * distinct[-1]
    by_width = np.unique(np.searchsorted(distinct[:-1], edges))
    lowest, _ = quantile_bins(distinct, weights, max_bins - len(by_width))
    firsts = np.union1d(np.searchsorted(distinct, lowest), by_width)
    return distinct[firsts], distinct[np.append(firsts[1:], len(distinct)) - 1]


def distinct_values(column: Array) -> tuple[Floats, Integers]:
    distinct, counts = np.unique(column, return_counts=True)
    n_present = np.searchsorted(distinct, np.inf)
    return distinct[:n_present].astype(np.float64), counts[:n_present]


def to_dense_bins(bin_mapper: BinMapper, values: Any, n_threads: int) -> DenseBins:
    """Code a table whose categories are all known."""
    if isinstance(values, StreamedArray):
        return concatenate_bins(list(values.map(partial(to_dense_bins, bin_mapper, n_threads=1))))
    n_rows, n_features = len(values), len(bin_mapper.sources)
    is_narrow = np.diff(bin_mapper.starts) <= BYTE_BINS
    codes = DenseBins(
        np.empty((is_narrow.sum(), n_rows), np.uint8),
        np.empty((n_features - is_narrow.sum(), n_rows), np.uint32),
        np.where(is_narrow, np.cumsum(is_narrow) - 1, ~(np.cumsum(~is_narrow, dtype=np.int64) - 1)),
    )
    edges = upper_edges(bin_mapper)

    def encode_block(block: slice) -> None:
        rows = np.require(values[block], np.float64, ["C", "W"])
        column, found = np.empty(len(rows)), np.empty(len(rows), np.uint32)
        _encode_rows(bin_mapper, edges, rows, block.start, codes, column, found)

    # Wide features have long lists of edges, which only big blocks keep in the cache.
    block_cells = _BLOCK_CELLS if is_narrow.all() else 64 * _BLOCK_CELLS
    run_all(encode_block, spans(n_rows, max(64, block_cells // n_features)), n_threads)
    return codes


def concatenate_bins(parts: Sequence[DenseBins]) -> DenseBins:
    """The codes of consecutive rows as one table."""
    narrow, wide, places = zip(*parts, strict=True)
    return DenseBins(np.hstack(narrow), np.hstack(wide), places[0])


def upper_edges(bin_mapper: BinMapper) -> Floats:
    """The largest value that gets each code."""
    edges = np.empty_like(bin_mapper.highest)
    _write_upper_edges(bin_mapper, edges)
    return edges


@inline
def between(below: float, above: float) -> float:
    """A threshold halfway between two values that keeps them apart even when they are adjacent."""
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


@inline
def count_below(edges: Floats, values: Floats, counts: Integers) -> None:
    """How many of the ascending edges are below each value.

    A binary search for all values in step: no branches, and none waits for another.
    """
    for index in range(len(values)):
        counts[index] = 0
    remaining = len(edges) + 1
    while remaining > 1:
        half = remaining // 2
        probes = edges[half - 1 :]
        for index in range(len(values)):
            counts[index] += half * (probes[counts[index]] < values[index])
        remaining -= half


@inline_for(DenseBins)
def gather_bins(codes: DenseBins, feature: int, rows: Integers, gathered: Integers) -> None:
    """Copy some rows' codes side by side. By themselves, the scattered loads overlap."""
    place = codes.places[feature]
    if place >= 0:
        narrow = codes.narrow[place]
        for position in range(len(rows)):
            gathered[position] = narrow[rows[position]]
    else:
        wide = codes.wide[~place]
        for position in range(len(rows)):
            gathered[position] = wide[rows[position]]


@inline_for(DenseBins)
def prefetch_bins(codes: DenseBins, feature: int, rows: Integers) -> None:
    """Start fetching some rows' codes, unless they lie so close that the processor will."""
    place = codes.places[feature]
    if place >= 0 and len(rows) and rows[-1] - rows[0] > 4 * len(rows):
        for position in range(len(rows)):
            prefetch(codes.narrow[place], rows[position])


@kernel
def _write_upper_edges(bin_mapper: BinMapper, edges: Floats) -> None:
    for feature, is_categorical in enumerate(bin_mapper.is_categorical):
        last = bin_mapper.starts[feature + 1] - 1
        for entry in range(bin_mapper.starts[feature], last):
            highest = bin_mapper.highest[entry]
            edges[entry] = (
                highest if is_categorical else between(highest, bin_mapper.lowest[entry + 1])
            )
        edges[last] = np.inf


@kernel
def _encode_rows(
    bin_mapper: BinMapper,
    edges: Floats,
    rows: Floats,
    first_row: int,
    codes: DenseBins,
    column: Floats,
    found: Integers,
) -> None:
    for feature, place in enumerate(codes.places):
        start, stop = bin_mapper.starts[feature], bin_mapper.starts[feature + 1]
        lowest, source = bin_mapper.lowest[start:stop], bin_mapper.sources[feature]
        for row in range(len(rows)):
            column[row] = rows[row, source]
        count_below(edges[start + 1 : stop - 1], column, found)
        for row in range(len(rows)):
            value, code = column[row], min(found[row] + 1, len(lowest) - 1)
            if bin_mapper.is_categorical[feature] and lowest[code] != value:
                code = len(lowest) - 1
            code = MISSING_BIN if np.isnan(value) else code
            if place >= 0:
                codes.narrow[place, first_row + row] = code
            else:
                codes.wide[~place, first_row + row] = code
