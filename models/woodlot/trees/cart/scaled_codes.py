"""A copy of the coded table, row by row, from which one load gets a block of a row's features.

Its codes are *scaled* for random cuts: a number's codes are spaced out as its values are, so that a
uniform draw between two of them is a uniform threshold. For the best cuts, and for categories, a
scaled code is the code itself. A missing value is always 0.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from woodlot.base.arrays import Array, Floats, Integers, aligned_empty
from woodlot.jit import inline_rolled
from woodlot.threads import run_all, spans
from woodlot.trees.coding import MISSING, Codebook, Codes, between, gather_codes
from woodlot.trees.vectors import LANES, Vector, load, where, widen

# 16 bits miss the cache less often than 32, and can space codes while most values are vacant.
_MAX_SPACED_IN_SHORT = 2**13
_BLOCK_CELLS = 2**18
_MIN_SPARSITY = 32


class ScaledCodes(NamedTuple):
    of_codes: Integers
    """One for each entry of the codebook."""
    short: Integers
    """Row after row, in 16 bits. A row's last block may run on into the next row."""
    long: Integers
    """The same in 32 bits. One of the two is empty."""
    width: int
    category_bits: Integers
    """For each feature, all bits if it is categorical, or else none."""

    @classmethod
    def none(cls) -> "ScaledCodes":
        nothing = np.empty(0, np.uint32)
        return cls(nothing, np.empty(0, np.uint16), nothing, 0, nothing)

    @classmethod
    def of(cls, codebook: Codebook, codes: Codes, spaced: bool, n_threads: int) -> "ScaledCodes":
        n_rows, n_features = codes.narrow.shape[1], len(codes.places)
        is_short = np.diff(codebook.starts).max() <= (_MAX_SPACED_IN_SHORT if spaced else 2**16)
        dtype = np.uint16 if is_short else np.uint32
        of_codes = _scale_codes(codebook, int(np.iinfo(dtype).max), spaced)
        n_lanes = -(-n_features // LANES) * LANES
        width = min(n_lanes, 1 << (n_features - 1).bit_length())  # Rows fit cache lines.
        table = aligned_empty((n_rows + LANES, width), dtype)
        table[n_rows:] = MISSING

        def fill(rows: slice) -> None:
            columns = np.zeros((width, rows.stop - rows.start), dtype)
            for feature, place in enumerate(codes.places):
                column = codes.narrow[place] if place >= 0 else codes.wide[~place]
                columns[feature] = of_codes[codebook.starts[feature] :].take(column[rows])
            table[rows] = columns.T

        run_all(fill, spans(n_rows, max(4096, _BLOCK_CELLS // width)), n_threads)
        category_bits = np.zeros(n_lanes, np.uint32)
        category_bits[:n_features][codebook.is_categorical] = 2**32 - 1
        short = table.ravel() if is_short else np.empty(0, np.uint16)
        long = np.empty(0, np.uint32) if is_short else table.ravel()
        return cls(of_codes, short, long, width, category_bits)


class Table(NamedTuple):
    """The coded table in both its forms."""

    codebook: Codebook
    codes: Codes
    scaled: ScaledCodes


def _scale_codes(codebook: Codebook, largest: int, spaced: bool) -> Integers:
    starts = codebook.starts
    scaled = (np.arange(starts[-1]) - starts[:-1].repeat(np.diff(starts))).astype(np.uint32)
    for feature in np.flatnonzero(spaced & ~codebook.is_categorical & (np.diff(starts) > 1)):
        known = slice(starts[feature] + 1, starts[feature + 1])
        scaled[known] = _spaced(codebook.lowest[known], codebook.highest[known], largest)
    return scaled


def _spaced(lowest: Floats, highest: Floats, largest: int) -> Array:
    """Distinct integers from 1 up, for the middles of bins. Quartered values cannot overflow."""
    middles = lowest / 4 + highest / 4
    shares = (middles - middles[0]) / (middles[-1] - middles[0] or 1.0)
    scaled: Array = np.floor(shares * (largest - len(shares))) + np.arange(1, len(shares) + 1)
    return scaled


@inline_rolled
def block_of_row(scaled: ScaledCodes, row: int, first: int) -> Vector:
    """A row's scaled codes, from a feature on."""
    index = row * scaled.width + first
    return widen(load(scaled.short, index)) if len(scaled.short) else load(scaled.long, index)


@inline_rolled
def gather(table: Table, feature: int, rows: Integers, gathered: Integers) -> bool:
    """Copy some rows' codes side by side, or their scaled codes if nearer. True if scaled.

    Rows far apart each take a cache line in every column of codes, but only one in this copy.
    """
    scaled, width, column = table.scaled, uint64(table.scaled.width), uint64(feature)
    if width == 0 or len(rows) * _MIN_SPARSITY > table.codes.narrow.shape[1]:
        gather_codes(table.codes, feature, rows, gathered)
        return False
    if len(scaled.short):
        for position in range(len(rows)):
            gathered[position] = scaled.short[rows[position] * width + column]
    else:
        for position in range(len(rows)):
            gathered[position] = scaled.long[rows[position] * width + column]
    return True


@inline_rolled
def numeric_cut(table: Table, feature: int, point: int) -> tuple[int, float]:
    """The last code at or below a point of the scale, and the threshold at that point."""
    if point == MISSING:
        return MISSING, -np.inf
    codebook, scaled = table.codebook, table.scaled
    start = codebook.starts[feature]
    entry, remaining = uint64(start), uint64(codebook.starts[feature + 1] - start)
    while remaining > 1:
        half = remaining >> uint64(1)
        entry = where(scaled.of_codes[entry + half] <= point, entry + half, entry)
        remaining -= half
    following = entry + uint64(1)
    scaled_below, scaled_above = scaled.of_codes[entry], scaled.of_codes[following]
    share = (point + 0.5 - scaled_below) / (scaled_above - scaled_below)
    below, above = codebook.highest[entry], codebook.lowest[following]
    threshold = (1 - share) * below + share * above
    return int64(entry) - start, threshold if below <= threshold < above else between(below, above)
