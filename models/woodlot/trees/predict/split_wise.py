"""Split-wise traversal, for many rows: every split is applied to a block of 512 rows at once.

That makes many times more decisions than following each row's path. But a set of rows is a mask of
512 bits (`row_masks.py`), so a split takes a few vector instructions for the whole block.

A tree's leaves are numbered from right to left, and `at_least[i]` is the mask of the rows that
reach leaf i or a higher one. A split whose leaves run from `low` up to `high`, and whose left
child's start at `middle`, then gives

    at_least[middle] = at_least[high] | (at_least[low] & goes_left)

A row's leaf is the highest i whose mask holds it, whatever the shape of the tree. So bit b of the
leaves is the exclusive or of every (2**b)th mask.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, float64, uint32, uint64

from woodlot.base.arrays import Array, Floats, Integers, aligned_empty, aligned_padded
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.predict.cells import Cells
from woodlot.trees.predict.outputs import MIN_OUTPUTS_FOR_VECTORS, TraversalOutputs
from woodlot.trees.predict.row_masks import (
    BLOCK_ROWS,
    FIRST_CATEGORY_MASK,
    MISSING_MASK,
    UNSEEN_MASK,
    MaskLayout,
    MaskScratch,
    lay_out_masks,
    write_masks,
)
from woodlot.trees.simd import LANES, Vector, broadcast, load, store

MAX_LEAVES = 2**16

_TREES_PER_PASS = 4  # Their leaf values are added in one pass over the sums, in tree order.

# The first mask holds no row, and those up to `at_least[0]` hold all. The features' come last.
_NO_ROWS, AT_LEAST = 0, 15
# target = base | (rows & (first | second)). Each field is the offset of a mask. A numeric split is
# one step, whose second mask may be the missing values. A categorical one takes two masks a step.
_STEP = np.dtype([(name, np.uint32) for name in ("target", "base", "rows", "first", "second")])


class CompiledTrees(NamedTuple):
    steps: Array
    step_starts: Integers
    leaf_starts: Integers
    leaf_nodes: Integers
    """Each leaf's index within its tree."""


class SplitWise:
    """Trees prepared for split-wise traversal. `features` lists the features that they use."""

    chunk_rows = 32 * BLOCK_ROWS

    def __init__(self, trees: Trees, node_labels: Array | None = None) -> None:
        """`node_labels` are reported in place of the leaves' indices."""
        n_leaves = (trees.sizes + 1) // 2
        # `fixed_point.py` reads `at_least[1]` even for a tree with one leaf.
        first_mask = AT_LEAST + int(n_leaves.max(initial=2))
        self.features, self.layout, node_masks = lay_out_masks(trees, first_mask)
        self.n_masks = first_mask + int(self.layout.features["n_masks"].sum())
        self.compiled = compiled = CompiledTrees(
            np.empty(len(trees.nodes) + len(trees.categories) // 2, _STEP),
            np.zeros(len(trees) + 1, np.int64),
            np.append(0, np.cumsum(n_leaves)),
            np.empty(n_leaves.sum(), np.int32),
        )
        scratch = np.empty((4, trees.sizes.max()), np.int64)
        _write_steps(compiled, trees.sizes, trees.nodes, trees.categories, node_masks, scratch)
        self.n_steps = int(compiled.step_starts[-1])
        leaves = compiled.leaf_nodes + np.repeat(trees.roots, n_leaves)
        if node_labels is not None:
            compiled.leaf_nodes[:] = node_labels[leaves]
        # Adding -0.0 changes no bit of a sum, so an extra leaf of it fills a short pass.
        values = np.vstack(
            [trees.values.take(leaves, axis=0), np.full(trees.values.shape[1], -0.0)]
        )
        self._has_vectors = values.shape[1] >= MIN_OUTPUTS_FOR_VECTORS
        self._leaf_values = aligned_padded(values, LANES) if self._has_vectors else values.T.copy()

    def scratch(self) -> MaskScratch:
        masks = aligned_empty((self.n_masks * LANES,), np.uint32)
        masks[:LANES], masks[LANES : (AT_LEAST + 1) * LANES] = 0, 2**32 - 1
        values, ranks = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.uint32)
        return MaskScratch(masks, masks.view(np.uint16), values, ranks)

    def run(self, cells: Cells, outputs: TraversalOutputs) -> None:
        """Traverse a chunk, whose columns are `features`."""
        reached = aligned_empty((_TREES_PER_PASS * BLOCK_ROWS,), np.uint16)
        scratch = self.scratch(), reached, reached.view(np.uint32)
        sums = aligned_padded(outputs.sums, LANES) if self._has_vectors else outputs.sums
        own = outputs._replace(leaf_values=self._leaf_values, sums=sums)
        _traverse_split_wise(self.compiled, self.layout, cells, own, self._has_vectors, *scratch)
        if self._has_vectors:
            outputs.sums[:] = sums[:, : outputs.sums.shape[1]]


@kernel
def _write_steps(
    compiled: CompiledTrees,
    sizes: Integers,
    all_nodes: Array,
    categories: Integers,
    node_masks: Integers,
    scratch: Integers,
) -> None:
    """The steps go level by level, so that a step seldom waits for the one before it."""
    n_leaves, lows, listed_starts, queue = scratch[0], scratch[1], scratch[2], scratch[3]
    root, n_steps, n_listed = 0, 0, 0
    for tree, size in enumerate(sizes):
        nodes = all_nodes[root : root + size]
        for position, node in enumerate(nodes):
            listed_starts[position], n_listed = n_listed, n_listed + node.n_listed
        for position in range(size - 1, -1, -1):
            left, is_leaf = nodes[position].left, nodes[position].feature == LEAF
            n_leaves[position] = 1 if is_leaf else n_leaves[left] + n_leaves[left + 1]
        lows[0], queue[0], n_queued = 0, 0, 1
        for position in queue[:size]:
            node = nodes[position]
            low, high = lows[position], lows[position] + n_leaves[position]
            if node.feature == LEAF:
                compiled.leaf_nodes[compiled.leaf_starts[tree] + low] = position
                continue
            queue[n_queued], queue[n_queued + 1], n_queued = node.left, node.left + 1, n_queued + 2
            middle = low + n_leaves[node.left + 1]
            lows[node.left], lows[node.left + 1] = middle, low
            target, rows = AT_LEAST + middle, AT_LEAST + low
            base = AT_LEAST + high if high < n_leaves[0] else _NO_ROWS

            own, first = node_masks[root + position, 0], node_masks[root + position, 1]
            second = own + MISSING_MASK if node.missing_goes_left else _NO_ROWS
            if node.is_categorical:
                unseen_goes_left = nodes[node.left].weight > nodes[node.left + 1].weight
                first = own + UNSEEN_MASK if unseen_goes_left else _NO_ROWS
            for category in categories[listed_starts[position] :][: node.n_listed]:
                if first != _NO_ROWS and second != _NO_ROWS:
                    _set_step(compiled.steps[n_steps], target, base, rows, first, second)
                    n_steps, base, first, second = n_steps + 1, target, _NO_ROWS, _NO_ROWS
                first, second = own + FIRST_CATEGORY_MASK + category, max(first, second)
            _set_step(compiled.steps[n_steps], target, base, rows, first, second)
            n_steps += 1
        compiled.step_starts[tree + 1], root = n_steps, root + size


@inline
def _set_step(step: Array, target: int, base: int, rows: int, first: int, second: int) -> None:
    step["target"], step["base"], step["rows"] = target * LANES, base * LANES, rows * LANES
    step["first"], step["second"] = first * LANES, second * LANES


@kernel
def _traverse_split_wise(
    compiled: CompiledTrees,
    layout: MaskLayout,
    cells: Cells,
    outputs: TraversalOutputs,
    has_vectors: bool,
    scratch: MaskScratch,
    reached: Integers,
    reached_pairs: Integers,
) -> None:
    """Leaf values are leaves by outputs if `has_vectors`, and otherwise outputs by leaves.

    `reached` takes each row's leaf in each tree of a pass, as uint16. `reached_pairs` is a view.
    """
    masks, leaf_values = scratch.masks, outputs.leaf_values
    n_trees = len(compiled.leaf_starts) - 1
    # With one tree for each class in a round, a pass takes the trees of one class.
    stride = max(1, outputs.sums.shape[1]) if len(leaf_values) == 1 else 1
    for start in range(0, cells.n_rows, BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, cells.n_rows)
        sums = outputs.sums[start:stop]
        write_masks(layout, cells, start, stop - start, scratch)
        for column in range(stride):
            for tree in range(column, n_trees, _TREES_PER_PASS * stride):
                for place in range(_TREES_PER_PASS):
                    pairs = reached_pairs[place * BLOCK_ROWS // 2 :]
                    _find_leaves(compiled, tree + place * stride, masks, pairs)
                firsts = (
                    compiled.leaf_starts[tree],
                    compiled.leaf_starts[min(tree + stride, n_trees)],
                    compiled.leaf_starts[min(tree + 2 * stride, n_trees)],
                    compiled.leaf_starts[min(tree + 3 * stride, n_trees)],
                )
                if not sums.shape[1]:
                    for place in range(min(_TREES_PER_PASS, n_trees - tree)):
                        nodes = compiled.leaf_nodes[firsts[place] :]
                        leaves = outputs.leaves[tree + place][start:stop]
                        for row in range(len(leaves)):
                            leaves[row] = nodes[reached[uint64(place * BLOCK_ROWS + row)]]
                elif has_vectors:
                    _add_vectors(leaf_values, firsts, reached, sums)
                else:
                    for output in range(len(leaf_values)):
                        table, own = leaf_values[output], sums[:, column + output]
                        if outputs.in_float32:  # A constant takes the test out of the loop.
                            _add_numbers(table, firsts, reached, own, True)
                        else:
                            _add_numbers(table, firsts, reached, own, False)


@inline
def apply_splits(compiled: CompiledTrees, tree: int, masks: Integers) -> int:
    """Write a tree's `at_least` masks, and return its number of leaves."""
    for step in compiled.steps[compiled.step_starts[tree] : compiled.step_starts[tree + 1]]:
        goes_left = load(masks, step.first) | load(masks, step.second)
        store(masks, step.target, load(masks, step.base) | (load(masks, step.rows) & goes_left))
    return int(compiled.leaf_starts[tree + 1] - compiled.leaf_starts[tree])


@inline
def _find_leaves(compiled: CompiledTrees, tree: int, masks: Integers, pairs: Integers) -> None:
    """Write each row's leaf to `pairs`, two to a uint32. Past the last tree, it is leaf 0."""
    n_leaves = apply_splits(compiled, tree, masks) if tree < len(compiled.leaf_starts) - 1 else 1
    unit = 1
    while 16 * unit < n_leaves:
        unit *= 16
    bits = _append_digit(masks, n_leaves, unit, broadcast(uint32(0)), pairs, True)
    while unit > 1:
        unit //= 16
        bits = _append_digit(masks, n_leaves, unit, bits, pairs, False)


@inline
def _append_digit(
    masks: Integers, n_leaves: int, unit: int, higher: Vector, pairs: Integers, is_first: bool
) -> Vector:
    """Append a hexadecimal digit to each row's leaf, which is thrice as fast as bit by bit.

    `higher` is the mask of the bit above the digit. Returns the mask of the digit's lowest bit.
    """
    eights = _mask_of_bit(masks, n_leaves, 8 * unit, higher)
    fours = _mask_of_bit(masks, n_leaves, 4 * unit, eights)
    twos = _mask_of_bit(masks, n_leaves, 2 * unit, fours)
    ones = _mask_of_bit(masks, n_leaves, unit, twos)
    for shift in range(4):
        digits = broadcast(uint32(0))
        for bits in (eights, fours, twos, ones):
            digits = digits * 2 | (bits >> shift) & 0x11111111
        for quarter in range(4):
            digit, stripe = (digits >> 4 * quarter) & 0x000F000F, 4 * quarter + shift
            leaves = digit if is_first else load(pairs, stripe * LANES) * 16 | digit
            store(pairs, stripe * LANES, leaves)
    return ones


@inline
def _mask_of_bit(masks: Integers, n_leaves: int, power: int, higher: Vector) -> Vector:
    """The rows whose leaf has the bit `power`. The next `higher` bit has its even multiples."""
    bits, leaf = higher, power
    while leaf < n_leaves:
        bits, leaf = bits ^ load(masks, (AT_LEAST + leaf) * LANES), leaf + 2 * power
    return bits


@inline
def _add_numbers(
    values: Floats, firsts: tuple[int, ...], reached: Integers, sums: Floats, in_float32: bool
) -> None:
    """Add one output of a pass's trees, whose leaves start at `firsts`."""
    tables = values[firsts[0] :], values[firsts[1] :], values[firsts[2] :], values[firsts[3] :]
    for row in range(len(sums)):
        total = sums[row]
        for place in range(_TREES_PER_PASS):
            total += tables[place][reached[uint64(place * BLOCK_ROWS + row)]]
            if in_float32:
                total = float64(float32(total))
        sums[row] = total


@inline
def _add_vectors(values: Floats, firsts: tuple[int, ...], reached: Integers, sums: Floats) -> None:
    width = sums.shape[1]
    for output in range(0, width, LANES):
        for row in range(len(sums)):
            total = load(sums, row * width + output)
            for place in range(_TREES_PER_PASS):
                leaf = firsts[place] + reached[uint64(place * BLOCK_ROWS + row)]
                total = total + load(values, leaf * width + output)
            store(sums, row * width + output, total)
