"""Binning: replaces each feature value by a small integer that keeps its order.

The growers see only bins. Bin 0 is for missing values. A numeric column with few enough distinct
values gets one bin per value, so its splits are exact. Otherwise its bins are quantiles.

Each category gets its own bin. A column with more categories than bins becomes several binned
features: the first has bins for the most frequent categories, the second for the next most
frequent, and so on. In each of them, all other categories are pooled in the last bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.streams import StreamedArray
from woodlot.runtime.jit import inline, inline_for, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.simd import prefetch

MISSING_BIN = 0
BYTE_BINS = 256
"""The most bins, counting the missing one, that a feature stored as uint8 can have."""
POOLED_CATEGORY = -1.0
"""Stands in for the category of the pooled bin."""
FEATURES_PER_SAMPLING_PASS = 64
"""A streamed table is sampled this many columns at a time, which bounds the sample's memory."""

_MAX_FEATURES_PER_COLUMN = 16
_MIN_ROWS_FOR_EXTRA_FEATURE = 3  # A rarer category does not justify another binned feature.
_BLOCK_CELLS = 2**15
_MIN_CELLS_TO_THREAD = 50_000
_MIN_EDGES_FOR_GRID = 16

_BinRanges: TypeAlias = tuple[Floats, Floats]
"""The lowest and the highest value in each of one feature's bins, without the missing bin."""


@dataclass(frozen=True)
class BinningParams:
    """How finely columns are binned. None means no limit."""

    max_bins: int | None = None
    max_categories: int | None = None
    sample_rows: int | None = None
    """Choose the bins from a sample of this many rows."""
    splits_tails: bool = False
    """Mix in bins of equal width, so that a long tail does not end up in a single bin."""


class BinMapper(NamedTuple):
    """The values in each bin. Feature f's bin b is entry `starts[f] + b` of the flat arrays."""

    starts: Integers
    lowest: Floats
    """Each bin's smallest training value, or its category."""
    highest: Floats
    is_categorical: Array
    sources: Integers
    """The input column that each binned feature comes from."""

    @classmethod
    def of_bins(
        cls, bins: Sequence[_BinRanges], is_categorical: Array, sources: Integers
    ) -> "BinMapper":
        """Build a mapper from each feature's bin ranges, adding the missing bin to each."""
        missing = np.array([np.nan])
        return cls(
            np.cumsum([0, *(1 + len(lowest) for lowest, _ in bins)]),
            np.concatenate([part for lowest, _ in bins for part in (missing, lowest)]),
            np.concatenate([part for _, highest in bins for part in (missing, highest)]),
            is_categorical,
            sources,
        )


class DenseBins(NamedTuple):
    """A binned table in column-major order."""

    narrow: Array
    """The features that fit uint8, with shape (features, rows)."""
    wide: Array
    """The other features, as uint32."""
    places: Integers
    """Each feature's index i in `narrow`, or ~i if it is in `wide`."""


class Sketch(NamedTuple):
    """A weighted quantile sketch that can be merged across blocks (after Chen and Guestrin 2016).

    A sketch keeps some of the values, and each takes over the weight of those dropped just below
    it. If no dropped run weighs more than a fraction e of its block, every rank is right to within
    e of the total weight. Merging adds weights and errors alike, so it keeps that bound.
    """

    values: Floats
    """Distinct and ascending."""
    weights: Array

    @classmethod
    def of_sorted(cls, values: Floats, weights: Floats) -> "Sketch":
        """The exact sketch of ascending values, which may repeat."""
        firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
        return cls(values[firsts], np.add.reduceat(weights, firsts))

    @classmethod
    def merged(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        values = np.concatenate([sketch.values for sketch in sketches])
        order = values.argsort(kind="stable")
        weights = np.concatenate([sketch.weights for sketch in sketches])
        return cls.of_sorted(values[order], weights[order])

    def pruned(self, n_steps: int) -> "Sketch":
        """A sketch of at most `2 * n_steps` values, with a rank error of at most `1 / n_steps`."""
        if len(self.values) <= 2 * n_steps:
            return self
        ranks = self.weights.cumsum()
        crossings = ranks.searchsorted(np.arange(1, n_steps) * (ranks[-1] / n_steps))
        # The value before each crossing is kept too, so that a heavy value absorbs no others.
        kept = np.unique(np.concatenate([[0, len(ranks) - 1], crossings, crossings - 1]).clip(0))
        return Sketch(self.values[kept], np.diff(ranks[kept], prepend=0.0))


def bin_features(
    features: FeatureMatrix, params: BinningParams, n_threads: int
) -> tuple[BinMapper, DenseBins]:
    """Choose bins and apply them. The result is cached, so an ensemble's members share it."""

    def compute() -> tuple[BinMapper, DenseBins]:
        bin_mapper = fit_bin_mapper(features, params, n_threads)
        return bin_mapper, to_dense_bins(bin_mapper, features.values, n_threads)

    return features.cached(params, compute)


def fit_bin_mapper(features: FeatureMatrix, params: BinningParams, n_threads: int) -> BinMapper:
    """Choose each column's bins from a sample of rows, or from all rows where that matters."""
    values, category_counts = features.values, features.category_counts
    rows = _sample_rows(features, params)
    n_threads = n_threads if values.size >= _MIN_CELLS_TO_THREAD else 1
    numeric_bins = _quantile_and_width_bins if params.splits_tails else quantile_bins

    def from_sample(column: int, sample: Array) -> list[_BinRanges]:
        """The column's binned features, or an empty list if all rows have to be counted."""
        if count := category_counts[column]:
            categories = np.arange(count, dtype=np.float64)
            return [(categories, categories)] if count <= (params.max_categories or count) else []
        distinct, counts = distinct_values(sample)
        # Spare bins can go to values that the sample missed, such as a very rare flag.
        has_spare_bins = len(distinct) < (params.max_bins or 0) and len(sample) < len(values)
        return [] if has_spare_bins else [numeric_bins(distinct, counts, params.max_bins)]

    def from_all_rows(column: int, sketch: Sketch) -> list[_BinRanges]:
        if category_counts[column]:
            return _pooled_category_bins(sketch, (params.max_categories or 0) - 1)
        return [numeric_bins(*sketch, params.max_bins)]

    n_columns = len(category_counts)
    by_column: list[list[_BinRanges]] = []
    for span in spans(n_columns, FEATURES_PER_SAMPLING_PASS if features.is_streamed else n_columns):
        samples = list(enumerate(values[rows, span].T, span.start))
        by_column += run_all(lambda item: from_sample(*item), samples, n_threads)
    pending = [column for column, bins in enumerate(by_column) if not bins]
    for column, sketch in zip(pending, _sketch_all_rows(values, pending, n_threads), strict=True):
        by_column[column] = from_all_rows(column, sketch)
    sources = np.repeat(np.arange(n_columns), [len(bins) for bins in by_column])
    by_feature = [ranges for bins in by_column for ranges in bins]
    return BinMapper.of_bins(by_feature, category_counts[sources] > 0, sources)


def _sample_rows(features: FeatureMatrix, params: BinningParams) -> Integers | slice:
    if params.sample_rows is None or features.n_rows <= params.sample_rows:
        return slice(None)
    random = np.random.default_rng(0)
    return np.sort(random.choice(features.n_rows, params.sample_rows, replace=False))


def _sketch_all_rows(values: Any, columns: Sequence[int], n_threads: int) -> list[Sketch]:
    """Count each column's distinct values. Exact counts do not depend on how rows are chunked."""
    if not (columns and isinstance(values, StreamedArray)):
        return run_all(
            lambda column: Sketch(*distinct_values(values[:, column])), columns, n_threads
        )
    parts = values.map(partial(_sketch_all_rows, columns=columns, n_threads=1))
    merged = next(parts)
    for part in parts:
        merged = [Sketch.merged(pair) for pair in zip(merged, part, strict=True)]
    return merged


def _pooled_category_bins(sketch: Sketch, size: int) -> list[_BinRanges]:
    """Group the categories by frequency into features of `size` categories and a pooled bin."""
    by_frequency = sketch.values[np.argsort(-sketch.weights, kind="stable")]
    n_frequent = int(np.count_nonzero(sketch.weights >= _MIN_ROWS_FOR_EXTRA_FEATURE))
    kept = by_frequency[: min(max(size, n_frequent), _MAX_FEATURES_PER_COLUMN * size)]
    groups = np.split(kept, range(size, len(kept), size))
    return [(np.append(np.sort(group), POOLED_CATEGORY),) * 2 for group in groups]


def quantile_bins(distinct: Floats, weights: Array, max_bins: int | None) -> _BinRanges:
    """The lowest and highest value of each of at most `max_bins` bins of about equal weight."""
    if max_bins is None or len(distinct) <= max_bins:
        return distinct, distinct
    # Weights are capped at one bin's capacity, so that a very common value uses up only one bin.
    total, n_heavy = weights.sum(), 0
    capacity = total / max_bins
    while n_heavy < len(heavy := weights[weights > capacity]) < max_bins:
        n_heavy = len(heavy)
        capacity = (total - heavy.sum()) / (max_bins - n_heavy) or capacity
    capped = np.minimum(weights, capacity)
    centres = np.cumsum(capped) - capped / 2
    firsts = np.unique(np.searchsorted(centres, np.arange(max_bins) * (capped.sum() / max_bins)))
    firsts = firsts[firsts < len(distinct)]
    return distinct[firsts], distinct[np.append(firsts[1:], len(distinct)) - 1]


def _quantile_and_width_bins(distinct: Floats, weights: Array, max_bins: int | None) -> _BinRanges:
    """Like `quantile_bins`, but up to a quarter of the edges are evenly spaced over the range."""
    if max_bins is None or len(distinct) <= max_bins:
        return distinct, distinct
    fractions = np.linspace(0, 1, max_bins // 4 + 1)[1:-1]
    edges = (1 - fractions) * distinct[0] + fractions * distinct[-1]
    by_width = np.unique(np.searchsorted(distinct[:-1], edges))
    lowest, _ = quantile_bins(distinct, weights, max_bins - len(by_width))
    firsts = np.union1d(np.searchsorted(distinct, lowest), by_width)
    return distinct[firsts], distinct[np.append(firsts[1:], len(distinct)) - 1]


def distinct_values(column: Array) -> tuple[Floats, Integers]:
    """A column's distinct values in ascending order, without NaN, and their counts."""
    distinct, counts = np.unique(column, return_counts=True)
    n_present = np.searchsorted(distinct, np.inf)
    return distinct[:n_present].astype(np.float64), counts[:n_present]


def to_dense_bins(bin_mapper: BinMapper, values: Any, n_threads: int) -> DenseBins:
    """Bin an array or a streamed table. It must hold no unseen categories."""
    if isinstance(values, StreamedArray):
        return concatenate_bins(list(values.map(partial(to_dense_bins, bin_mapper, n_threads=1))))
    n_rows, n_features = len(values), len(bin_mapper.sources)
    is_narrow = np.diff(bin_mapper.starts) <= BYTE_BINS
    table = DenseBins(
        np.empty((is_narrow.sum(), n_rows), np.uint8),
        np.empty((n_features - is_narrow.sum(), n_rows), np.uint32),
        np.where(is_narrow, np.cumsum(is_narrow) - 1, ~(np.cumsum(~is_narrow, dtype=np.int64) - 1)),
    )
    edges = upper_edges(bin_mapper)

    def bin_block(block: slice) -> None:
        rows = np.require(values[block], np.float64, ["C", "W"])
        ranks, grid = np.empty((2, len(rows) + 1), np.uint32)
        _bin_rows(
            bin_mapper, edges, rows, block.start, table, np.empty(len(rows)), ranks[:-1], grid
        )

    # A wide feature has many edges. Larger blocks reuse them more while they are in the cache.
    block_cells = _BLOCK_CELLS if is_narrow.all() else 64 * _BLOCK_CELLS
    run_all(bin_block, spans(n_rows, max(64, block_cells // n_features)), n_threads)
    return table


def concatenate_bins(parts: Sequence[DenseBins]) -> DenseBins:
    """Join the binned tables of consecutive blocks of rows."""
    narrow, wide, places = zip(*parts, strict=True)
    return DenseBins(np.hstack(narrow), np.hstack(wide), places[0])


def upper_edges(bin_mapper: BinMapper) -> Floats:
    """The largest value that maps to each bin, which is the threshold of a split after it."""
    edges = np.empty_like(bin_mapper.highest)
    _write_upper_edges(bin_mapper, edges)
    return edges


@kernel
def _write_upper_edges(bin_mapper: BinMapper, edges: Floats) -> None:
    for feature, is_categorical in enumerate(bin_mapper.is_categorical):
        last = bin_mapper.starts[feature + 1] - 1
        for entry in range(bin_mapper.starts[feature], last):
            highest = bin_mapper.highest[entry]
            edges[entry] = (
                highest if is_categorical else midpoint(highest, bin_mapper.lowest[entry + 1])
            )
        edges[last] = np.inf


@kernel
def _bin_rows(
    bin_mapper: BinMapper,
    edges: Floats,
    rows: Floats,
    first_row: int,
    table: DenseBins,
    column: Floats,
    ranks: Integers,
    grid: Integers,
) -> None:
    """Bin a block of rows into `table`, from `first_row` on. The last three arrays are scratch."""
    for feature, place in enumerate(table.places):
        start, stop = bin_mapper.starts[feature], bin_mapper.starts[feature + 1]
        lowest, source = bin_mapper.lowest[start:stop], uint64(bin_mapper.sources[feature])
        for row in range(len(rows)):
            column[row] = rows[row, source]
        _search_sorted(edges[start + 1 : stop - 1], column, ranks, grid)
        last_bin = len(lowest) - 1
        for row in range(len(rows)):
            ranks[row] = MISSING_BIN if np.isnan(column[row]) else min(ranks[row] + 1, last_bin)
        for row in range(len(rows) if bin_mapper.is_categorical[feature] else 0):
            if ranks[row] != MISSING_BIN and lowest[ranks[row]] != column[row]:
                ranks[row] = last_bin  # The pooled bin.
        if place >= 0:
            _copy(ranks, table.narrow[place][first_row:])
        else:
            _copy(ranks, table.wide[~place][first_row:])


@inline
def _copy(source: Integers, target: Integers) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inline
def midpoint(below: float, above: float) -> float:
    """A threshold halfway between two values. It separates them even if they are one ulp apart."""
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


@inline
def _search_sorted(edges: Floats, values: Floats, ranks: Integers, grid: Integers) -> None:
    """Write to `ranks` how many of the ascending edges are below each value.

    The binary searches advance in lockstep and without branches, so their loads overlap.
    """
    if _MIN_EDGES_FOR_GRID <= len(edges) <= len(values):
        remaining = _start_from_grid(edges, values, ranks, grid)
    else:
        ranks[:], remaining = 0, len(edges) + 1
    while remaining > 1:
        half = remaining // 2
        probes = edges[half - 1 :]
        for index in range(len(values)):
            ranks[index] += half * (probes[ranks[index]] < values[index])
        remaining -= half


@inline
def _start_from_grid(edges: Floats, values: Floats, ranks: Integers, grid: Integers) -> int:
    """Write a lower bound on each rank, and return how many ranks from there on are possible.

    The edges' range is cut into equal cells, and `grid` counts the edges before each. Unless the
    values are very skewed, that leaves one or two of a search's eight steps.
    """
    last_cell = len(grid) - 2.0
    lowest, factor = edges[0], last_cell / (edges[-1] - edges[0])
    grid[:] = 0
    for edge in edges:
        grid[_cell(edge, lowest, factor, last_cell) + 1] += 1
    n_before, most_in_a_cell = 0, 0
    for cell in range(len(grid)):
        n_before, most_in_a_cell = n_before + grid[cell], max(most_in_a_cell, grid[cell])
        grid[cell] = n_before
    for index in range(len(values)):
        ranks[index] = _cell(values[index], lowest, factor, last_cell)
    for index in range(len(values)):
        ranks[index] = min(grid[ranks[index]], len(edges) - most_in_a_cell)
    return most_in_a_cell + 1


@inline
def _cell(value: float, lowest: float, factor: float, last_cell: float) -> int:
    """A larger value never gets a lower cell, even if the arithmetic overflows. NaN gets 0."""
    position = (value - lowest) * factor
    return int(np.int32(min(position, last_cell) if position > 0 else 0.0))


@inline_for(DenseBins)
def gather_bins(table: DenseBins, feature: int, rows: Integers, gathered: Integers) -> None:
    """Copy one feature's bins for `rows`. In a loop of their own, the cache misses overlap."""
    place = table.places[feature]
    if place >= 0:
        narrow = table.narrow[place]
        for position in range(len(rows)):
            gathered[position] = narrow[rows[position]]
    else:
        wide = table.wide[~place]
        for position in range(len(rows)):
            gathered[position] = wide[rows[position]]


@inline_for(DenseBins)
def prefetch_bins(table: DenseBins, feature: int, rows: Integers) -> None:
    """Prefetch one feature's bins for `rows`, unless they are dense enough for the hardware to."""
    place = table.places[feature]
    if place >= 0 and len(rows) and rows[-1] - rows[0] > 4 * len(rows):
        for position in range(len(rows)):
            prefetch(table.narrow[place], rows[position])
