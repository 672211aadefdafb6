"""Split-wise traversal, for small trees and many rows: every split is applied to a block of rows.

That makes many times more comparisons than following each row's path. But they are on contiguous
8-bit or 16-bit bins, so one SIMD instruction makes dozens. A number's bin is its rank among the
model's thresholds for its feature.

A tree is compiled to a list of steps. A step moves the rows that are at one node, according to
whether their bin lies in a range. A numeric split is one step, and a categorical split is one step
for each run of consecutive categories that go left.
"""

from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import MISSING_BIN, search_sorted
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.predict.outputs import TraversalOutputs, write_outputs

_BLOCK_ROWS = 1024
_VECTOR_ROWS = 256  # Loops are padded to a multiple of this, so they have no scalar remainder.
_MAX_STEPS_PER_TREE = 256  # Above about this many, row-wise traversal is faster.

_UNSEEN_BIN, _FIRST_CATEGORY_BIN = 1, 2
# A row at `node` moves to `inside` if 0 <= bin - lowest <= span, and otherwise to `outside`.
_STEP = np.dtype(
    [("column", np.uint32)]
    + [(name, np.uint16) for name in ("node", "lowest", "span", "inside", "outside")],
    align=True,
)


class _CompiledTrees(NamedTuple):
    """The trees as steps, and the thresholds that turn feature values into bins."""

    roots: Integers
    steps: Array
    step_starts: Integers
    thresholds: Floats
    """Each column's distinct thresholds in ascending order, column after column."""
    threshold_starts: Integers
    is_categorical: Bools


class SplitWise:
    """Trees prepared for split-wise traversal. `features` lists the features that they use."""

    chunk_rows = 4 * _BLOCK_ROWS

    def __init__(self, trees: Trees) -> None:
        splits = trees.nodes[["feature", "threshold", "is_categorical"]][~trees.is_leaf]
        self.features, columns = np.unique(splits["feature"].astype(np.int64), return_inverse=True)
        # Viewed as complex numbers, (column, threshold) pairs sort lexicographically.
        # A threshold of -inf only separates the missing values, so it needs no bin.
        pairs = np.column_stack([columns, splits["threshold"]]).view(np.complex128)[:, 0]
        distinct = np.unique(pairs[~splits["is_categorical"] & (pairs.imag > -np.inf)])
        starts = distinct.real.searchsorted(np.arange(len(self.features) + 1))
        ranks = distinct.searchsorted(pairs, side="right") - starts[columns]
        is_categorical = np.bincount(columns, splits["is_categorical"]) > 0
        steps = np.empty(len(splits) + len(trees.categories), _STEP)
        step_starts = np.zeros(len(trees) + 1, np.int64)
        self._compiled = _CompiledTrees(
            trees.roots, steps, step_starts, distinct.imag.copy(), starts, is_categorical
        )
        _write_steps(self._compiled, trees.sizes, trees.nodes, trees.categories, columns, ranks)
        unlisted_bin = _FIRST_CATEGORY_BIN + trees.categories.max(initial=0) + 1
        self._bin_dtype = np.min_scalar_type(
            max(ranks.max(initial=0) + 1, unlisted_bin, trees.sizes.max())
        )

    @classmethod
    def if_faster(cls, trees: Trees) -> Self | None:
        """Prepare the trees, or return None if row-wise traversal would be faster."""
        max_steps = _MAX_STEPS_PER_TREE * len(trees)
        if len(trees.nodes) > 2 * max_steps:
            return None
        traversal = cls(trees)
        is_faster = traversal._compiled.step_starts[-1] <= max_steps
        return traversal if is_faster and traversal._bin_dtype.itemsize <= 2 else None

    def run(self, values: Floats, columns: Integers, outputs: TraversalOutputs) -> None:
        """Traverse a chunk. `columns` says where each of `features` is in `values`."""
        bins = aligned_empty((len(columns) + 1, _BLOCK_ROWS), self._bin_dtype)
        column, ranks = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS, np.uint32)
        _traverse_split_wise(self._compiled, values, columns, outputs, bins, column, ranks)


@kernel
def _write_steps(
    compiled: _CompiledTrees,
    sizes: Integers,
    nodes: Array,
    categories: Integers,
    columns: Integers,
    ranks: Integers,
) -> None:
    """Compile the trees to steps. `columns` and `ranks` have one entry per split."""
    steps, n_steps, split, listed_start = compiled.steps, 0, 0, 0
    for tree, root in enumerate(compiled.roots):
        for position, node in enumerate(nodes[root : root + sizes[tree]]):
            if node.feature == LEAF:
                continue
            column, left, right = columns[split], node.left, node.left + 1
            lowest, highest = MISSING_BIN + 1 - node.missing_goes_left, ranks[split]
            if node.is_categorical:
                unseen_goes_left = nodes[root + left].weight > nodes[root + right].weight
                highest = _UNSEEN_BIN - 1 + unseen_goes_left
            for category in categories[listed_start : listed_start + node.n_listed]:
                bin_index = _FIRST_CATEGORY_BIN + category
                if bin_index > highest + 1:
                    # A run has ended. Its step leaves the other rows at this node.
                    if lowest <= highest:
                        _set_step(steps[n_steps], column, position, lowest, highest, left, position)
                        n_steps += 1
                    lowest = bin_index
                highest = bin_index
            _set_step(steps[n_steps], column, position, lowest, highest, left, right)
            n_steps, split, listed_start = n_steps + 1, split + 1, listed_start + node.n_listed
        compiled.step_starts[tree + 1] = n_steps


@inline
def _set_step(
    step: Array, column: int, node: int, lowest: int, highest: int, inside: int, outside: int
) -> None:
    """Write a step. If the range is empty, every row moves to `outside`."""
    step["column"], step["node"] = column, node
    step["lowest"], step["span"] = lowest, highest - lowest
    step["inside"], step["outside"] = inside if lowest <= highest else outside, outside


@kernel
def _traverse_split_wise(
    compiled: _CompiledTrees,
    values: Floats,
    columns: Integers,
    outputs: TraversalOutputs,
    bins: Integers,
    column: Floats,
    ranks: Integers,
) -> None:
    """The last row of `bins` holds each row's current node. `column` and `ranks` are scratch."""
    narrow = bins.dtype.type  # Without these casts Numba would widen the inner loop to 64 bits.
    for first_row in range(0, len(values), _BLOCK_ROWS):
        block = values[first_row : first_row + _BLOCK_ROWS]
        for index, source in enumerate(columns):
            for row in range(len(block)):
                column[row] = block[row, source]
            _bin_column(compiled, index, column[: len(block)], ranks, bins[index])
        positions = bins[-1]
        n_padded = len(block) + -len(block) % _VECTOR_ROWS  # The padding's results are unused.
        for tree, root in enumerate(compiled.roots):
            for row in range(n_padded):
                positions[row] = 0
            for step in compiled.steps[compiled.step_starts[tree] : compiled.step_starts[tree + 1]]:
                feature_bins = bins[step.column]
                node, lowest = narrow(step.node), narrow(step.lowest)
                span, inside, outside = narrow(step.span), narrow(step.inside), narrow(step.outside)
                for row in range(n_padded):
                    next_node = inside if narrow(feature_bins[row] - lowest) <= span else outside
                    positions[row] = next_node if positions[row] == node else positions[row]
            write_outputs(outputs, tree, root, first_row, positions[: len(block)])


@inline
def _bin_column(
    compiled: _CompiledTrees, index: int, column: Floats, ranks: Integers, bins: Integers
) -> None:
    """Bin the values of `SplitWise.features[index]`."""
    if compiled.is_categorical[index]:
        last_bin = np.iinfo(bins.dtype).max
        for row in range(len(column)):
            ranks[row] = min(column[row] + _FIRST_CATEGORY_BIN, last_bin) - 1
    else:
        start, stop = compiled.threshold_starts[index], compiled.threshold_starts[index + 1]
        search_sorted(compiled.thresholds[start:stop], column, ranks)
    for row in range(len(column)):
        bins[row] = MISSING_BIN if np.isnan(column[row]) else ranks[row] + 1
