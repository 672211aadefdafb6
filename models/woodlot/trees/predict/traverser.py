"""Chooses the traversal algorithm, and divides the rows among threads."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import Trees
from woodlot.trees.predict.cells import Cells
from woodlot.trees.predict.fixed_point import FixedPoint
from woodlot.trees.predict.outputs import TraversalOutputs
from woodlot.trees.predict.row_masks import BLOCK_ROWS
from woodlot.trees.predict.row_wise import RowWise
from woodlot.trees.predict.split_wise import MAX_LEAVES, SplitWise
from woodlot.trees.predict.two_stage import TwoStage
from woodlot.trees.simd import shuffles_bytes

MIN_ROWS_FOR_SPLIT_WISE = 16
LARGE_BATCH_ROWS = 8192
"""Fewer would not repay preparing the trees again, for two stages or for fixed point."""

# A step of split-wise traversal takes a whole block. One row's path costs about this many steps.
_STEPS_PER_PATH = 16
_LARGE_TREE_NODES = 6000  # From about here, two stages are faster than one.
_MAX_MASKS = 2**19  # 32 MB for each thread
_MAX_CHUNK_CELLS = 2**20
_MAX_DENSIFIED_BLOCK_CELLS = 2**22  # 32 MB for each thread
_MIN_TRAVERSALS_PER_THREAD = 20_000
_NO_LEAVES = np.empty((0, 0), np.int32)


class Traverser:
    """Sends dense or sparse rows down trees. Each algorithm is prepared on its first use."""

    def __init__(
        self, trees: Trees, *, in_float32: bool = False, base: Floats | None = None
    ) -> None:
        """`base` promises where every row's sums start, which may allow fixed-point sums."""
        self._trees, self._in_float32, self._base = trees, in_float32, base

    def add_values(self, values: Array, sums: Floats, n_threads: int = 1) -> None:
        """Add each tree's leaf value to each row's sums.

        If leaves hold one value and `sums` has k columns, as in multiclass boosting, tree i adds
        to column i % k.
        """
        if isinstance(values, np.ndarray) and 0 < len(values) < MIN_ROWS_FOR_SPLIT_WISE:
            # Planning chunks and threads would take longer than a few rows do.
            outputs = TraversalOutputs(self._trees.values, sums, _NO_LEAVES, self._in_float32)
            self._row_wise.run(Cells.of(values, self._row_wise.features), outputs)
        else:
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
    def _split_wise(self) -> SplitWise:
        return SplitWise(self._trees)

    @cached_property
    def _two_stage(self) -> TwoStage:
        return TwoStage(self._trees, self._row_wise)

    @cached_property
    def _fixed_point(self) -> FixedPoint | None:
        if self._base is None or self._in_float32 or not shuffles_bytes():
            return None
        return FixedPoint.if_faster(self._trees, self._base)

    def _faster_algorithm(
        self, n_rows: int, adds_values: bool
    ) -> RowWise | SplitWise | TwoStage | FixedPoint:
        if n_rows < MIN_ROWS_FOR_SPLIT_WISE:
            return self._row_wise
        trees = self._trees
        max_steps = _STEPS_PER_PATH * len(trees) * min(n_rows, BLOCK_ROWS)
        max_masks = min(max_steps, _MAX_MASKS)
        if n_rows >= LARGE_BATCH_ROWS and len(trees.nodes) > _LARGE_TREE_NODES * len(trees):
            tops = self._two_stage.tops
            if tops.n_steps <= max_steps and tops.n_masks <= max_masks:
                return self._two_stage
        fixed_point = self._fixed_point if adds_values and n_rows >= LARGE_BATCH_ROWS else None
        if fixed_point and fixed_point.split_wise.n_masks <= max_masks:
            return fixed_point
        n_steps = (len(trees.nodes) + len(trees.categories)) // 2
        fits = n_steps <= max_steps and trees.sizes.max() < 2 * MAX_LEAVES
        return (
            self._split_wise if fits and self._split_wise.n_masks <= max_masks else self._row_wise
        )

    def _traverse(self, values: Array, sums: Floats, leaves: Integers, n_threads: int) -> None:
        n_rows, is_sparse = values.shape[0], not isinstance(values, np.ndarray)
        algorithm = self._faster_algorithm(n_rows, adds_values=sums.shape[1] > 0)
        # A sparse chunk is densified, but only in the features that the trees use.
        if is_sparse and len(algorithm.features) * BLOCK_ROWS > _MAX_DENSIFIED_BLOCK_CELLS:
            algorithm = self._row_wise
        columns = np.arange(len(algorithm.features)) if is_sparse else algorithm.features

        def traverse_chunk(rows: slice) -> None:
            chunk: Any = values[rows]
            chunk = chunk[:, algorithm.features].toarray() if sparse.issparse(chunk) else chunk
            reached = np.empty((leaves.shape[1], len(chunk)), np.int32)
            outputs = TraversalOutputs(self._trees.values, sums[rows], reached, self._in_float32)
            algorithm.run(Cells.of(chunk, columns), outputs)
            if len(reached):
                leaves[rows] = reached.T

        n_threads = min(n_threads, 1 + n_rows * len(self._trees) // _MIN_TRAVERSALS_PER_THREAD)
        width = len(columns) if is_sparse else values.shape[1]
        max_rows = min(algorithm.chunk_rows, 1 + _MAX_CHUNK_CELLS // max(1, width))
        n_chunks = n_threads * (1 + n_rows // (n_threads * max_rows))
        chunk_rows = max(1, -(-n_rows // n_chunks))
        if not isinstance(algorithm, RowWise):  # A part of a block costs as much as a whole.
            chunk_rows += -chunk_rows % BLOCK_ROWS
        run_all(traverse_chunk, spans(n_rows, chunk_rows), n_threads)
