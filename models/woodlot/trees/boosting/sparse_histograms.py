"""Histograms of a sparse table, at a cost that grows with its stored entries alone."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Integers
from woodlot.jit import inline_for
from woodlot.trees.boosting.histograms import RowMajorCodes, build_histogram
from woodlot.trees.boosting.state import GRADIENT, HESSIAN, pair_of
from woodlot.trees.coding import Codebook
from woodlot.trees.intrinsics import add_pair
from woodlot.trees.sparse_coding import SparseCodes


class SparseRows(NamedTuple):
    """For each row, the histogram entries of its stored values."""

    row_starts: Integers
    entries: Integers
    feature_starts: Integers
    zero_codes: Integers

    @classmethod
    def of(cls, codebook: Codebook, table: SparseCodes, n_rows: int) -> "SparseRows":
        entries = np.repeat(codebook.starts[:-1].astype(np.uint32), np.diff(table.starts))
        shape = n_rows, len(table.zero_codes)
        rows = sparse.csc_array((entries + table.codes, table.rows, table.starts), shape).tocsr()
        return cls(rows.indptr.astype(np.int64), rows.data, codebook.starts, table.zero_codes)


AnyRows: TypeAlias = RowMajorCodes | SparseRows


@inline_for(SparseRows, variant_of=build_histogram)
def _build_histogram(
    table: SparseRows, gradients: Integers, rows: Integers, histogram: Integers, bins: Integers
) -> None:
    """Whatever a feature's stored entries leave of the rows' sums belongs to its zero."""
    histogram[:] = 0
    sum_gradients, sum_hessians = 0, 0
    for row in rows:
        gradient, hessian = pair_of(gradients, row)
        sum_gradients += gradient
        sum_hessians += hessian
        for entry in table.entries[table.row_starts[row] : table.row_starts[row + 1]]:
            add_pair(histogram, 2 * entry, gradient, hessian)
    for feature, zero_code in enumerate(table.zero_codes):
        start, gradient, hessian = table.feature_starts[feature], sum_gradients, sum_hessians
        for entry in range(start, table.feature_starts[feature + 1]):
            gradient -= histogram[entry, GRADIENT]
            hessian -= histogram[entry, HESSIAN]
        add_pair(histogram, 2 * (start + zero_code), gradient, hessian)
