"""Chooses the traversal algorithm, and divides the rows among threads."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import Trees
from woodlot.trees.predict.outputs import TraversalOutputs
from woodlot.trees.predict.row_wise import RowWise
from woodlot.trees.predict.split_wise import SplitWise

MIN_ROWS_FOR_SPLIT_WISE = 128

_MAX_CHUNK_CELLS = 2**20
_MIN_TRAVERSALS_PER_THREAD = 20_000


class Traverser:
    """Sends dense or sparse rows down trees. Each algorithm is prepared on its first use."""

    def __init__(self, trees: Trees, *, in_float32: bool = False) -> None:
        self._trees, self._in_float32 = trees, in_float32

    def add_values(self, values: Array, sums: Floats, n_threads: int = 1) -> None:
        """Add each tree's leaf value to each row's sums.

        If leaves hold one value and `sums` has k columns, as in multiclass boosting, tree i adds
        to column i % k.
        """
        self._traverse(values, sums, np.empty((values.shape[0], 0), np.int32), n_threads)

    def leaves(self, values: Array, n_threads: int = 1) -> Integers:
        """The index within its tree of each leaf reached, with shape (rows, trees)."""
        leaves = np.empty((values.shape[0], len(self._trees)), np.int32)
        self._traverse(values, np.empty((values.shape[0], 0)), leaves, n_threads)
        return leaves

    @cached_property
    def _row_wise(self) -> RowWise:
        return RowWise(self._trees)

    @cached_property
    def _split_wise(self) -> SplitWise | None:
        return SplitWise.if_faster(self._trees)

    def _traverse(self, values: Array, sums: Floats, leaves: Integers, n_threads: int) -> None:
        n_rows, is_sparse = values.shape[0], not isinstance(values, np.ndarray)
        algorithm = (n_rows >= MIN_ROWS_FOR_SPLIT_WISE and self._split_wise) or self._row_wise
        # A sparse chunk is densified, but only in the features that the trees use.
        columns = np.arange(len(algorithm.features)) if is_sparse else algorithm.features

        def traverse_chunk(rows: slice) -> None:
            chunk: Any = values[rows]
            chunk = chunk[:, algorithm.features].toarray() if sparse.issparse(chunk) else chunk
            outputs = TraversalOutputs(
                self._trees.values, sums[rows], leaves[rows], self._in_float32
            )
            algorithm.run(np.require(chunk, np.float64, ["C", "W"]), columns, outputs)

        n_threads = min(n_threads, 1 + n_rows * len(self._trees) // _MIN_TRAVERSALS_PER_THREAD)
        width = len(columns) if is_sparse else values.shape[1]
        max_rows = min(algorithm.chunk_rows, 1 + _MAX_CHUNK_CELLS // max(1, width))
        n_chunks = n_threads * (1 + n_rows // (n_threads * max_rows))
        run_all(traverse_chunk, spans(n_rows, max(1, -(-n_rows // n_chunks))), n_threads)
