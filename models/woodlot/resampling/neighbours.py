"""Exact k-nearest-neighbour search, in memory that is linear in the number of rows.

Resamplers use `Neighbourhood`, which handles small classes and duplicate rows, and calls
`nearest_neighbours` for the search itself.

Rows are grouped into tiles, the leaves of a k-d tree. A tile stores each coordinate contiguously,
so the distances from one row to a whole tile are a few vectorised loops, and it stays in cache
while a tile of queries visits it. A query skips any tile whose bounding box lies beyond its k-th
neighbour so far: most tiles when there are few features, none at worst.

Of two equally distant rows the earlier wins, so neither tiles nor threads affect the result.

Past a hard deadline the search is approximate: each query visits only the nearest tiles.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.resampling.distance import DistanceSpace
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all

TILE_ROWS = 256
_NUMBERS_PER_PASS = 4
_MIN_QUERY_CELLS_TO_SORT = 4000
_SAMPLE_ROWS = 64
"""About how many rows are sampled to choose the coordinate of a k-d tree split."""
_BLOCK_ROWS = 16
"""A tile's distances are checked in blocks of this size, so that most blocks can be skipped."""
_APPROXIMATE_TILES = 2
"""With only its own tile, a row near that tile's edge would miss about half of its neighbours."""
_NO_ROW = np.iinfo(np.int64).max
_ROUNDING_MARGIN = 1 + 1e-9
"""Loosens the bounding-box test, so that rounding error cannot skip a true neighbour."""


class Neighbours(NamedTuple):
    """For each query, its neighbours from the nearest to the farthest."""

    rows: Integers
    squared_distances: Floats


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The neighbour queries that resamplers make on a training set.

    If there are too few rows for `k`, it is lowered, with a warning that names `parameter`.
    """

    data: TrainingSet
    space: DistanceSpace
    context: FitContext

    @cached_property
    def rows(self) -> Integers:
        """The rows whose weight is not zero."""
        return np.flatnonzero(self.data.weights)

    def label(self, rows: Integers) -> Any:
        """The label of rows that are all of one class."""
        return self.data.classes[self.data.targets[rows[0]]]

    def within_class(
        self, queries: Integers, rows: Integers, k: int, parameter: str, *, reverse: bool = False
    ) -> Neighbours:
        """Each query's k nearest among the `rows` of one class, or farthest with `reverse`."""
        available = len(rows) - int(self.label(queries) == self.label(rows))
        cause = f"class {self.label(rows)!r} had {len(rows)} training rows in a fit"
        k = self._feasible_k(k, available, parameter, cause)
        return self._search(queries, rows, k, reverse=reverse)

    def in_any_class(self, queries: Integers, k: int, parameter: str) -> Integers:
        """Each query's k nearest rows in the whole table.

        Ties go to the earlier row, so a group of more than k + 1 duplicates would all get the same
        few neighbours, and the result would depend on row order. Such a group is instead shuffled
        into a ring, in which each row's neighbours are the next k.
        """
        rows = self.rows
        k = self._feasible_k(k, len(rows) - 1, parameter, f"a fit had {len(rows)} training rows")
        ring_rows, starts, sizes = self._duplicate_rings(k + 2)
        entries = np.full(self.data.n_rows, -1)
        entries[ring_rows] = np.arange(len(ring_rows))
        is_duplicate = entries[queries] >= 0
        own = entries[queries[is_duplicate], np.newaxis]
        following = (own - starts[own] + np.arange(1, k + 1)) % sizes[own]
        found = np.empty((len(queries), k), np.int64)
        found[is_duplicate] = ring_rows[starts[own] + following]
        is_candidate = self.data.weights > 0
        is_candidate[ring_rows] = np.arange(len(ring_rows)) - starts <= k
        found[~is_duplicate] = self._search(
            queries[~is_duplicate], np.flatnonzero(is_candidate), k
        ).rows
        if self.in_other_class(queries[is_duplicate], found[is_duplicate]).any():
            self.context.warn(
                "identical_rows",
                "some rows have identical features but different classes, and are all equally "
                "near to each other; each was compared with a sample of its copies",
            )
        return found

    def _search(
        self, queries: Integers, candidates: Integers, k: int, *, reverse: bool = False
    ) -> Neighbours:
        context = self.context
        return nearest_neighbours(
            self.space, queries, candidates, k, context.n_threads, reverse=reverse, context=context
        )

    def _duplicate_rings(self, min_size: int) -> tuple[Integers, Integers, Integers]:
        """Rows in large groups of duplicates, group by group, with their group's start and size."""
        hashes = self.space.hashes(self.rows)
        distinct, counts = np.unique(hashes, return_counts=True)
        duplicates = np.flatnonzero(np.isin(hashes, distinct[counts >= min_size]))
        duplicates = np.random.default_rng(0).permutation(duplicates)
        ring_rows = self.rows[duplicates[hashes[duplicates].argsort(kind="stable")]]
        sizes = counts[counts >= min_size]
        return ring_rows, (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)

    def in_other_class(self, queries: Integers, neighbours: Integers) -> Array:
        """Whether each neighbour's class differs from its query's."""
        targets = self.data.targets
        differs: Array = targets[neighbours] != targets[queries, np.newaxis]
        return differs

    def _feasible_k(self, k: int, available: int, parameter: str, cause: str) -> int:
        if available < k:
            message = f"{cause}, so {parameter!r} was lowered from {k} to {available}"
            self.context.warn("k_lowered", message)
        return min(k, available)


def most_frequent(votes: Array) -> Array:
    """The most frequent category code in each row of `votes`, NaN included. The first wins ties."""
    rows = np.arange(len(votes))
    winners: Array = votes[rows, count_equal_votes(votes, rows[:, np.newaxis]).argmax(axis=1)]
    return winners


def count_equal_votes(votes: Array, groups: Integers) -> Integers:
    """For each vote (a category code or NaN), how many votes in its group are equal to it."""
    codes = np.nan_to_num(votes, nan=-1).astype(np.int64) + 1
    keys = groups * (codes.max() + 1) + codes
    _, key_of_vote, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[key_of_vote]


def nearest_neighbours(
    space: DistanceSpace,
    queries: Integers,
    candidates: Integers,
    k: int,
    n_threads: int = 1,
    *,
    reverse: bool = False,
    context: FitContext | None = None,
) -> Neighbours:
    """For each query row, the `k` nearest candidate rows. A row is never its own neighbour.

    With `reverse` they are the `k` farthest, from the farthest inwards.
    """
    available = len(candidates) - int(np.isin(queries, candidates).any())
    if not 1 <= k <= available:
        raise ValueError(f"cannot find {k} neighbours among {available} rows")
    found = Neighbours(np.empty((len(queries), k), np.int64), np.empty((len(queries), k)))
    if len(queries) == 0:
        return found
    # With few queries, visiting every tile is faster than building the k-d tree.
    builds_tree = len(queries) * len(space.numeric) >= _MIN_QUERY_CELLS_TO_SORT
    tiles, _ = query_tiles, query_positions = _make_tiles(space, candidates, builds_tree)
    if not np.array_equal(queries, candidates):
        query_tiles, query_positions = _make_tiles(space, queries, builds_tree)

    def search(tile: int) -> None:
        size = query_tiles.sizes[tile]
        best = Neighbours(np.full((size, k), _NO_ROW), np.full((size, k), np.inf))
        tile_order = _nearest_tiles_first(tiles, query_tiles.lows[tile], query_tiles.highs[tile])
        tile_order = tile_order[::-1].copy() if reverse else tile_order
        if context is not None and not context.seconds_left:
            n_filled = int(np.searchsorted(np.cumsum(tiles.sizes[tile_order]), k, "right"))
            n_needed = n_filled + _APPROXIMATE_TILES
            if n_needed < len(tile_order):
                context.warn_time_limit("the resampler used approximate nearest neighbours")
                tile_order = tile_order[:n_needed]
        numbers, codes = query_tiles.numbers[tile].T.copy(), query_tiles.codes[tile].T.copy()
        rows, scratch = query_tiles.rows[tile, :size], np.empty(TILE_ROWS)
        _search(rows, numbers, codes, tiles, tile_order, space.penalties, reverse, scratch, best)
        positions = query_positions[tile, :size]
        found.rows[positions], found.squared_distances[positions] = best

    run_all(search, range(len(query_tiles.sizes)), n_threads)
    return Neighbours(found.rows, -found.squared_distances) if reverse else found


class _Tiles(NamedTuple):
    """Rows in groups of `TILE_ROWS`, laid out for the search kernel."""

    rows: Integers
    """Shape (tiles, TILE_ROWS). The last tile is padded with copies of its last row."""
    sizes: Integers
    numbers: Floats
    """Shape (tiles, coordinates, TILE_ROWS), as is `codes`."""
    codes: Floats
    lows: Floats
    """Shape (tiles, coordinates). With `highs`, the corners of each tile's bounding box."""
    highs: Floats


def _make_tiles(space: DistanceSpace, rows: Integers, builds_tree: bool) -> tuple[_Tiles, Integers]:
    """The tiles, and where in `rows` each of their entries came from."""
    numbers = space.numbers(rows)
    order = _tree_order(numbers) if builds_tree else np.arange(len(rows))
    positions = np.append(order, [order[-1]] * (-len(rows) % TILE_ROWS)).astype(np.int64)
    positions = positions.reshape(-1, TILE_ROWS)
    numbers = _tiled(numbers, positions, numbers.shape[1] + -numbers.shape[1] % _NUMBERS_PER_PASS)
    tiles = _Tiles(
        rows=rows[positions].astype(np.int64),
        sizes=np.minimum(len(rows) - TILE_ROWS * np.arange(len(positions)), TILE_ROWS),
        numbers=numbers,
        codes=_tiled(space.codes(rows), positions, len(space.penalties)),
        lows=numbers.min(axis=2),
        highs=numbers.max(axis=2),
    )
    return tiles, positions


def _tiled(coordinates: Floats, positions: Integers, n_coordinates: int) -> Floats:
    tiles = np.zeros((len(positions), n_coordinates, TILE_ROWS))
    _fill_tiles(coordinates, positions, tiles)
    return tiles


@kernel
def _fill_tiles(coordinates: Floats, positions: Integers, tiles: Floats) -> None:
    for tile in range(len(tiles)):
        for coordinate in range(coordinates.shape[1]):
            for place in range(TILE_ROWS):
                tiles[tile, coordinate, place] = coordinates[positions[tile, place], coordinate]


def _tree_order(numbers: Floats) -> Integers:
    """The rows in k-d tree order: halved along the coordinate of most variance, down to tiles."""
    order = np.arange(len(numbers))
    pending = [order] if numbers.shape[1] else []
    while pending:
        part = pending.pop()
        if len(part) > TILE_ROWS:
            with np.errstate(over="ignore", invalid="ignore"):
                sample = numbers.take(part[:: len(part) // _SAMPLE_ROWS], axis=0)
                sample -= sample.sum(axis=0) / len(sample)
                coordinate = np.einsum("ij,ij->j", sample, sample).argmax()
            middle = (len(part) + TILE_ROWS - 1) // TILE_ROWS // 2 * TILE_ROWS
            part[:] = part[np.argpartition(numbers[part, coordinate], middle)]
            pending += [part[:middle], part[middle:]]
    return order


def _nearest_tiles_first(tiles: _Tiles, low: Floats, high: Floats) -> Integers:
    """Tile indices by distance from a box. Finding near rows early lets more tiles be skipped."""
    with np.errstate(over="ignore"):
        return np.argsort(((tiles.lows - low) ** 2 + (tiles.highs - high) ** 2).sum(axis=1))


@kernel
def _search(
    rows: Integers,
    numbers: Floats,
    codes: Floats,
    tiles: _Tiles,
    tile_order: Integers,
    penalties: Floats,
    reverse: bool,
    distances: Floats,
    best: Neighbours,
) -> None:
    """Update `best` for each query row, from every tile that could hold one of its neighbours.

    With `reverse`, distances are negated, so that the smallest is still the best.
    """
    for tile in tile_order:
        for query in range(len(rows)):
            farthest = best.squared_distances[query, -1]
            lows, highs = tiles.lows[tile], tiles.highs[tile]
            if reverse:
                bound = (
                    -_greatest_distance(numbers[query], lows, highs, penalties) * _ROUNDING_MARGIN
                )
            else:
                bound = _distance_to_box(numbers[query], lows, highs) / _ROUNDING_MARGIN
            if bound > farthest:
                continue
            _numeric_distances(numbers[query], tiles.numbers[tile], distances)
            _add_mismatches(codes[query], tiles.codes[tile], penalties, distances)
            if reverse:
                for position in range(TILE_ROWS):
                    distances[position] = -distances[position]
            if _count_within(distances, TILE_ROWS, farthest) == 0:
                continue
            for start in range(0, tiles.sizes[tile], _BLOCK_ROWS):
                if _count_within(distances[start:], _BLOCK_ROWS, farthest) == 0:
                    continue
                for position in range(start, min(start + _BLOCK_ROWS, tiles.sizes[tile])):
                    row, distance = tiles.rows[tile, position], distances[position]
                    if distance <= farthest and row != rows[query]:
                        _insert_neighbour(
                            row, distance, best.rows[query], best.squared_distances[query]
                        )
                        farthest = best.squared_distances[query, -1]


@inline
def _distance_to_box(point: Floats, lows: Floats, highs: Floats) -> float:
    total = 0.0
    for coordinate in range(len(point)):
        value = point[coordinate]
        total += (value - min(max(value, lows[coordinate]), highs[coordinate])) ** 2
    return total


@inline
def _greatest_distance(point: Floats, lows: Floats, highs: Floats, penalties: Floats) -> float:
    """An upper bound for a tile: its box's farthest corner, with every code mismatched."""
    total = 0.0
    for coordinate in range(len(point)):
        value = point[coordinate]
        total += max(value - lows[coordinate], highs[coordinate] - value) ** 2
    for coordinate in range(len(penalties)):
        total += penalties[coordinate]
    return total


@inline
def _numeric_distances(point: Floats, tile: Floats, distances: Floats) -> None:
    """Squared distances to a tile. Four coordinates per pass save loads and stores of the sums."""
    for position in range(TILE_ROWS):
        distances[position] = 0.0
    for first in range(0, len(point), _NUMBERS_PER_PASS):
        x, y, z, w = point[first], point[first + 1], point[first + 2], point[first + 3]
        xs, ys, zs, ws = tile[first], tile[first + 1], tile[first + 2], tile[first + 3]
        for position in range(TILE_ROWS):
            dx, dy = xs[position] - x, ys[position] - y
            dz, dw = zs[position] - z, ws[position] - w
            distances[position] += (dx * dx + dy * dy) + (dz * dz + dw * dw)


@inline
def _add_mismatches(point: Floats, tile: Floats, penalties: Floats, distances: Floats) -> None:
    for coordinate in range(len(point)):
        code, codes, penalty = point[coordinate], tile[coordinate], penalties[coordinate]
        for position in range(TILE_ROWS):
            distances[position] += penalty if codes[position] != code else 0.0


@inline
def _count_within(distances: Floats, n_rows: int, limit: float) -> int:
    """How many distances are within `limit`. Counting vectorises, and an early exit would not."""
    count = 0
    for position in range(n_rows):
        count += distances[position] <= limit
    return count


@inline
def _insert_neighbour(row: int, distance: float, rows: Integers, distances: Floats) -> None:
    """Insert a row into a list sorted by distance and then row, whose last entry drops out."""
    place = len(rows)
    while place > 0 and (distance, row) < (distances[place - 1], rows[place - 1]):
        place -= 1
        if place + 1 < len(rows):
            rows[place + 1], distances[place + 1] = rows[place], distances[place]
    if place < len(rows):
        rows[place], distances[place] = row, distance
