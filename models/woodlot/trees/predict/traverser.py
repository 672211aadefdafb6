"""Chooses how rows reach their leaves, and shares them among threads."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import Trees
from woodlot.trees.predict.outputs import Outputs
from woodlot.trees.predict.row_wise import Descent
from woodlot.trees.predict.split_wise import Sweep

MIN_ROWS_FOR_SPLIT_WISE = 128

_MAX_SHARE_CELLS = 2**20
_MIN_WALKS_PER_THREAD = 20_000


class Traverser:
    """Trees prepared for prediction."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees

    def add_values(self, values: Array, sums: Floats, n_threads: int = 1) -> None:
        """Add each tree's leaf value to each row's sums.

        Where a leaf holds fewer values than a row has sums, the trees take the sums in turn.
        """
        self._walk(values, sums, np.empty((values.shape[0], 0), np.int32), n_threads)

    def leaves(self, values: Array, n_threads: int = 1) -> Integers:
        """The position of the leaf that each row reaches in each tree: rows by trees."""
        leaves = np.empty((values.shape[0], len(self._trees)), np.int32)
        self._walk(values, np.empty((values.shape[0], 0)), leaves, n_threads)
        return leaves

    @cached_property
    def _descent(self) -> Descent:
        return Descent(self._trees)

    @cached_property
    def _sweep(self) -> Sweep | None:
        return Sweep.if_faster(self._trees)

    def _walk(self, values: Array, sums: Floats, leaves: Integers, n_threads: int) -> None:
        n_rows, is_sparse = values.shape[0], not isinstance(values, np.ndarray)
        way = (n_rows >= MIN_ROWS_FOR_SPLIT_WISE and self._sweep) or self._descent
        columns = np.arange(len(way.features)) if is_sparse else way.features

        def walk_share(share: slice) -> None:
            part: Any = values[share]
            part = part[:, way.features].toarray() if sparse.issparse(part) else part
            outputs = Outputs(self._trees.values, sums[share], leaves[share])
            way.run(np.require(part, np.float64, ["C", "W"]), columns, outputs)

        n_threads = min(n_threads, 1 + n_rows * len(self._trees) // _MIN_WALKS_PER_THREAD)
        width = len(columns) if is_sparse else values.shape[1]
        most_rows = min(way.share_rows, 1 + _MAX_SHARE_CELLS // max(1, width))
        n_shares = n_threads * (1 + n_rows // (n_threads * most_rows))
        run_all(walk_share, spans(n_rows, max(1, -(-n_rows // n_shares))), n_threads)
