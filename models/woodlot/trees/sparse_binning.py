"""Binning of SciPy sparse matrices without densifying them. An absent entry means zero.

Only gradient boosting accepts sparse input. It calls the `any` functions here, which pass dense
input on to `binning`.
"""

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

_MIN_ROW_FRACTION_PER_BIN = 1 / 2000
_MIN_BINS = 16


class SparseBins(NamedTuple):
    """The bins of a sparse matrix's stored entries, in compressed sparse column layout."""

    starts: Integers
    rows: Integers
    bins: Integers
    zero_bins: Integers
    """Each feature's bin for the rows in which it has no stored entry."""


AnyBins: TypeAlias = DenseBins | SparseBins


def bin_any_features(
    features: FeatureMatrix, params: BinningParams, n_threads: int
) -> tuple[BinMapper, AnyBins]:
    """Like `bin_features`, for a table that may be sparse."""
    if not sparse.issparse(features.values):
        return bin_features(features, params, n_threads)
    bin_mapper = _fit_sparse_bin_mapper(features.values, params.max_bins)
    return bin_mapper, _to_sparse_bins(bin_mapper, features.values)


def to_any_bins(bin_mapper: BinMapper, table: Any, n_threads: int) -> AnyBins:
    """Like `to_dense_bins`, for a table that may be sparse."""
    if sparse.issparse(table):
        return _to_sparse_bins(bin_mapper, table)
    return to_dense_bins(bin_mapper, table, n_threads)


def to_sorted_csc(table: Any) -> Any:
    """A CSC copy of a sparse matrix, with sorted row indices and no duplicates."""
    columns = table.tocsc(copy=True)
    columns.sum_duplicates()
    return columns


def _fit_sparse_bin_mapper(table: Any, max_bins: int | None) -> BinMapper:
    columns, n_rows = to_sorted_csc(table), table.shape[0]
    rows_per_bin = max(1, int(n_rows * _MIN_ROW_FRACTION_PER_BIN))

    def bins_of(stored: Floats) -> tuple[Floats, Floats]:
        n_absent = n_rows - len(stored)
        distinct, counts = distinct_values(np.append(stored, 0.0) if n_absent else stored)
        counts[distinct == 0] += max(0, n_absent - 1)
        # Every node scans every bin, so a feature with few stored entries gets few bins.
        n_useful_bins = max(_MIN_BINS, 1 + len(stored) // rows_per_bin)
        return quantile_bins(distinct, counts, max_bins and min(max_bins, n_useful_bins))

    bins = [bins_of(stored) for stored in np.split(columns.data, columns.indptr[1:-1])]
    return BinMapper.of_bins(bins, np.zeros(len(bins), np.bool_), np.arange(len(bins)))


def _to_sparse_bins(bin_mapper: BinMapper, table: Any) -> SparseBins:
    columns, all_edges = to_sorted_csc(table), upper_edges(bin_mapper)
    bins, zero_bins = np.empty(columns.nnz, np.uint32), np.empty(table.shape[1], np.uint32)
    for feature in range(table.shape[1]):
        edges = all_edges[bin_mapper.starts[feature] + 1 : bin_mapper.starts[feature + 1]]
        stored = slice(columns.indptr[feature], columns.indptr[feature + 1])
        values = np.append(columns.data[stored], 0.0).astype(np.float64)
        binned = np.minimum(1 + edges.searchsorted(values), len(edges))
        binned[np.isnan(values)] = MISSING_BIN
        bins[stored], zero_bins[feature] = binned[:-1], binned[-1]
    starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.uint32)
    return SparseBins(starts, rows, bins, zero_bins)


@inline_for(SparseBins, variant_of=gather_bins)
def _gather_bins(table: SparseBins, feature: int, rows: Integers, gathered: Integers) -> None:
    """Merge `rows` with the column's stored rows. `rows` must be ascending, as a node's are."""
    entry, stop = table.starts[feature], table.starts[feature + 1]
    for position, row in enumerate(rows):
        entry = _gallop(table.rows, row, entry, stop)
        is_stored = entry < stop and table.rows[entry] == row
        gathered[position] = table.bins[entry] if is_stored else table.zero_bins[feature]


@inline_for(SparseBins, variant_of=prefetch_bins)
def _prefetch_bins(table: SparseBins, feature: int, rows: Integers) -> None:
    """Do nothing: a column's entries are read in order, so the hardware prefetches them."""


@inline
def _gallop(rows: Integers, row: int, start: int, stop: int) -> int:
    """The first position from `start` whose row is at least `row`, by exponential search."""
    step = 1
    while start + step < stop and rows[start + step] < row:
        start, step = start + step, 2 * step
    stop = min(stop, start + step)
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if rows[middle] < row else (start, middle)
    return start
