"""Codes a SciPy sparse table without filling it in. An absent entry is zero."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.runtime.jit import inline, inline_for
from woodlot.trees.binning import (
    MISSING_BIN,
    BinMapper,
    BinningParams,
    DenseBins,
    bin_features,
    distinct_values,
    gather_bins,
    prefetch_bins,
    quantile_bins,
    to_dense_bins,
    upper_edges,
)

_LEAST_BIN_SHARE = 1 / 2000
_FEWEST_BINS = 16


class SparseBins(NamedTuple):
    """The codes of the stored entries, column after column."""

    starts: Integers
    rows: Integers
    bins: Integers
    zero_bins: Integers
    """Each feature's code for the rows that it has no entry in."""


AnyBins: TypeAlias = DenseBins | SparseBins


def bin_any_features(
    features: FeatureMatrix, resolution: BinningParams, n_threads: int
) -> tuple[BinMapper, AnyBins]:
    """Like `coded`, for a table that may be sparse."""
    if not sparse.issparse(features.values):
        return bin_features(features, resolution, n_threads)
    bin_mapper = _fit_bin_mapper(features.values, resolution.max_bins)
    return bin_mapper, _encode(bin_mapper, features.values)


def to_any_bins(bin_mapper: BinMapper, table: Any, n_threads: int) -> AnyBins:
    """Like `encode`, for a table that may be sparse."""
    return (
        _encode(bin_mapper, table)
        if sparse.issparse(table)
        else to_dense_bins(bin_mapper, table, n_threads)
    )


def to_sorted_csc(table: Any) -> Any:
    """A copy in column order, with each column's rows ascending and distinct."""
    columns = table.tocsc(copy=True)
    columns.sum_duplicates()
    return columns


def _fit_bin_mapper(table: Any, max_bins: int | None) -> BinMapper:
    columns, n_rows = to_sorted_csc(table), table.shape[0]
    rows_per_bin = max(1, int(n_rows * _LEAST_BIN_SHARE))

    def bins_of(stored: Floats) -> tuple[Floats, Floats]:
        n_absent = n_rows - len(stored)
        distinct, counts = distinct_values(np.append(stored, 0.0) if n_absent else stored)
        counts[distinct == 0] += max(0, n_absent - 1)
        # Every node pays for every bin, and thousands of rare features would have one per entry.
        worthwhile = max(_FEWEST_BINS, 1 + len(stored) // rows_per_bin)
        return quantile_bins(distinct, counts, max_bins and min(max_bins, worthwhile))

    bins = [bins_of(stored) for stored in np.split(columns.data, columns.indptr[1:-1])]
    return BinMapper.of_bins(bins, np.zeros(len(bins), np.bool_), np.arange(len(bins)))


def _encode(bin_mapper: BinMapper, table: Any) -> SparseBins:
    columns, edges = to_sorted_csc(table), upper_edges(bin_mapper)
    codes, zero_bins = np.empty(columns.nnz, np.uint32), np.empty(table.shape[1], np.uint32)
    for feature in range(table.shape[1]):
        own_edges = edges[bin_mapper.starts[feature] + 1 : bin_mapper.starts[feature + 1]]
        stored = slice(columns.indptr[feature], columns.indptr[feature + 1])
        values = np.append(columns.data[stored], 0.0).astype(np.float64)
        found = np.minimum(1 + own_edges.searchsorted(values), len(own_edges))
        found[np.isnan(values)] = MISSING_BIN
        codes[stored], zero_bins[feature] = found[:-1], found[-1]
    starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.uint32)
    return SparseBins(starts, rows, codes, zero_bins)


@inline
def _seek(rows: Integers, row: int, start: int, stop: int) -> int:
    """The first position from `start` whose row is not below `row`. Near ones are found fastest."""
    reach = 1
    while start + reach < stop and rows[start + reach] < row:
        start, reach = start + reach, 2 * reach
    stop = min(stop, start + reach)
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if rows[middle] < row else (start, middle)
    return start


@inline_for(SparseBins, variant_of=gather_bins)
def _gather_bins(table: SparseBins, feature: int, rows: Integers, gathered: Integers) -> None:
    """The rows must be ascending, as a node's are."""
    entry, stop = table.starts[feature], table.starts[feature + 1]
    for position, row in enumerate(rows):
        entry = _seek(table.rows, row, entry, stop)
        is_stored = entry < stop and table.rows[entry] == row
        gathered[position] = table.bins[entry] if is_stored else table.zero_bins[feature]


@inline_for(SparseBins, variant_of=prefetch_bins)
def _prefetch_bins(table: SparseBins, feature: int, rows: Integers) -> None:
    """A column's entries are read in order, which the processor foresees."""
