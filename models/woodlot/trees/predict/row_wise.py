"""Row-wise traversal, for large trees or few rows: each row follows its own path to a leaf.

Memory latency is the bottleneck. So 128 paths are interleaved, which overlaps their cache misses:
those of 128 rows in one tree, or of fewer rows in several trees. Each node is repacked into 16
bytes whose test needs only a 32-bit key of the value:

- A number's key is the leading 32 bits of its float64, and the floats are compared only if the keys
  tie. A missing value has the lowest key. A split that sends it right first subtracts 1 from every
  key, which wraps the lowest key around to the highest.
- A category's key is a bit position, and its split is a 64-bit mask. A feature with too many
  categories for a mask has keys that always tie, and then the split's list is searched.
- A leaf is a node that leads to itself, so a row can take several steps without testing for one.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, int64, uint8, uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.predict.cells import Cells, read_cell
from woodlot.trees.predict.outputs import MIN_OUTPUTS_FOR_VECTORS, TraversalOutputs
from woodlot.trees.simd import float_bits, prefetch, where

_GROUP_PATHS = 128
_STEPS_PER_ROUND = 5  # Rows that have reached a leaf are dropped only this often.
_MAX_FIRST_STEPS = 8  # Trees up to this depth need only one round.
_KEYS_PER_CACHE_LINE = 16
_ROOTS = np.empty((0, 0), np.int32)

_LOWEST_KEY, _HIGHEST_KEY = -(2**31), 2**31 - 1
_MISSING_BIT, _UNSEEN_BIT, _FIRST_CATEGORY_BIT, _LAST_BIT = 0, 1, 2, 63
_CATEGORY_KEY = 2**30  # It is added to bit positions, which would often tie with a small mask.
_UNUSED, _COMPARE, _MASK, _SEARCH = range(4)
_PACKED_NODE = np.dtype(
    [
        ("test", np.int64),  # a threshold's key, a mask, or a category list's start above a key
        ("column_and_wrap", np.uint32),  # 2 * key column + wraps; 0 in a leaf
        ("right", np.uint32),  # an index among all trees' nodes
    ],
    align=True,
)


class _PackedTrees(NamedTuple):
    """The repacked nodes, with the original arrays for tied keys and long category lists."""

    roots: Integers
    records: Array
    nodes: Array
    categories: Integers
    first_masked: int
    """Key columns are ordered: a dummy for leaves, then compared, masked and searched features."""
    first_searched: int
    first_steps: int


class _RowGroup(NamedTuple):
    """The rows whose paths are interleaved."""

    cells: Cells
    first_row: int
    keys: Integers


class RowWise:
    """Trees prepared for row-wise traversal. `features` lists the features that they use."""

    def __init__(self, trees: Trees) -> None:
        kinds = np.full(trees.nodes["feature"].max() + 1, _UNUSED, np.int64)
        _classify_features(trees.nodes, trees.categories, kinds)
        self.features = np.argsort(kinds, kind="stable")[(kinds == _UNUSED).sum() :]
        columns = np.empty_like(kinds)
        columns[self.features] = 1 + np.arange(len(self.features))
        first_masked, first_searched = (
            1 + kinds[self.features].searchsorted([_MASK, _SEARCH])
        ).tolist()
        records = np.empty(len(trees.nodes), _PACKED_NODE)
        n_steps = min(int(trees.depths().max()), _MAX_FIRST_STEPS)
        self._packed = _PackedTrees(
            trees.roots,
            records,
            trees.nodes,
            trees.categories,
            first_masked,
            first_searched,
            n_steps,
        )
        _pack_nodes(self._packed, trees.sizes, columns)
        # Large trees leave the cache between chunks, so larger chunks amortise reloading them.
        self.chunk_rows = max(len(trees.nodes) // len(trees), 8 * _GROUP_PATHS)

    def run(self, cells: Cells, outputs: TraversalOutputs, starts: Integers = _ROOTS) -> None:
        """Traverse a chunk, whose columns are `features`. `starts` are nodes, as trees by rows."""
        keys = np.zeros((cells.n_rows, 1 + len(self.features)), np.int32)
        scratch = np.empty((4, _GROUP_PATHS), np.uint32)
        _traverse_row_wise(self._packed, cells, starts, outputs, keys, scratch)


@kernel
def _classify_features(nodes: Array, categories: Integers, kinds: Integers) -> None:
    """Write the kind of test that each feature needs: `_COMPARE`, `_MASK` or `_SEARCH`."""
    listed_end = 0
    for node in nodes:
        listed_end += node.n_listed
        kind = _MASK if node.is_categorical else _COMPARE
        # The last bit stands for every category beyond the mask, none of which is listed.
        if node.n_listed and _FIRST_CATEGORY_BIT + categories[listed_end - 1] >= _LAST_BIT:
            kind = _SEARCH
        if node.feature != LEAF:
            kinds[node.feature] = max(kinds[node.feature], kind)


@kernel
def _pack_nodes(packed: _PackedTrees, sizes: Integers, columns: Integers) -> None:
    nodes, listed_start = packed.nodes, 0
    for tree, root in enumerate(packed.roots):
        for position in range(root, root + sizes[tree]):
            node, record = nodes[position], packed.records[position]
            if node.feature == LEAF:
                record.test, record.column_and_wrap, record.right = 1, 0, position + 1
                continue
            column, wraps = columns[node.feature], not node.missing_goes_left
            record.column_and_wrap, record.right = 2 * column + wraps, root + node.left + 1
            if column < packed.first_masked:
                record.test = _key(node.threshold) - wraps
            elif column < packed.first_searched:
                unseen_goes_left = _left_is_heavier(packed, position)
                record.test = (
                    node.missing_goes_left << _MISSING_BIT | unseen_goes_left << _UNSEEN_BIT
                )
                for category in packed.categories[listed_start : listed_start + node.n_listed]:
                    record.test |= 1 << (_FIRST_CATEGORY_BIT + category)
            else:
                record.test = listed_start << 32 | _CATEGORY_KEY - wraps
            listed_start += node.n_listed


@kernel
def _traverse_row_wise(
    packed: _PackedTrees,
    cells: Cells,
    starts: Integers,
    outputs: TraversalOutputs,
    keys: Integers,
    scratch: Integers,
) -> None:
    _write_keys(packed, cells, keys)
    first_steps = 0 if len(starts) else packed.first_steps  # Many starts are leaves already.
    n_trees, trees_per_group = len(packed.roots), max(1, _GROUP_PATHS // len(keys))
    reached, paths, positions = scratch[0], scratch[1], scratch[2]
    for first_tree in range(0, n_trees, trees_per_group):
        trees = range(first_tree, min(first_tree + trees_per_group, n_trees))
        for start in range(0, len(keys), _GROUP_PATHS):
            n_rows = min(_GROUP_PATHS, len(keys) - start)
            n_paths, tree, row = len(trees) * n_rows, first_tree, 0
            for path in range(n_paths):  # Nested loops would start too slowly for one row.
                first_node = starts[tree, uint64(start + row)] if len(starts) else 0
                positions[path] = packed.roots[uint64(tree)] + first_node
                paths[path] = path << 8 | row
                tree, row = (tree, row + 1) if row + 1 < n_rows else (tree + 1, 0)
            group = _RowGroup(cells, start, keys[start : start + n_rows])
            _traverse_group(packed, group, n_paths, first_steps, outputs.leaf_values, scratch)
            _write_outputs(outputs, packed.roots, trees, start, n_rows, reached)


@inline
def _write_keys(packed: _PackedTrees, cells: Cells, keys: Integers) -> None:
    for row in range(len(keys)):
        for column in range(1, keys.shape[1]):
            value = read_cell(cells, row, cells.column_starts[uint64(column - 1)])
            if column < packed.first_masked:
                keys[row, column] = _LOWEST_KEY if np.isnan(value) else _key(value)
                continue
            bit = _MISSING_BIT if np.isnan(value) else _FIRST_CATEGORY_BIT + int(value)
            is_masked = column < packed.first_searched
            keys[row, column] = _CATEGORY_KEY + is_masked * min(bit, _LAST_BIT)


@inline
def _traverse_group(
    packed: _PackedTrees,
    group: _RowGroup,
    n_moving: int,
    n_steps: int,
    leaf_values: Floats,
    scratch: Integers,
) -> None:
    """Follow a group's paths from the nodes in `scratch[2]` to their leaves, in `scratch[0]`.

    An entry of `paths` has its row in the low byte, and its place in `reached` above that.
    """
    reached, paths, positions, is_moving = scratch[0], scratch[1], scratch[2], scratch[3]
    for index in range(0, group.keys.size, _KEYS_PER_CACHE_LINE):
        prefetch(group.keys, group.keys.size + index)  # For the next group.
    while n_moving:
        for _ in range(n_steps):
            _step_down(packed, group, paths[:n_moving], positions)
        n_steps = _STEPS_PER_ROUND
        # Drop the finished paths. With two loops, no store's address depends on loading a node.
        for slot in range(n_moving):
            is_moving[slot] = packed.records[positions[slot]].column_and_wrap != 0
        n_before, n_moving = n_moving, 0
        for slot in range(n_before):
            path, position, continues = paths[slot], positions[slot], is_moving[slot]
            reached[uint64(path >> 8)] = position
            paths[uint64(n_moving)], positions[uint64(n_moving)] = path, position
            n_moving += continues
            prefetch(leaf_values, position * leaf_values.shape[1] * (1 - continues))


@inline
def _step_down(
    packed: _PackedTrees, group: _RowGroup, paths: Integers, positions: Integers
) -> None:
    """Move each of `paths` one level down from its node in `positions`."""
    for slot in range(len(paths)):
        record, row = packed.records[positions[slot]], uint8(paths[slot])
        column = int64(record.column_and_wrap >> 1)
        key = group.keys[row, uint64(column)]
        wrapped = int32(key - (record.column_and_wrap & 1))
        mask_bit = (record.test >> (key & _LAST_BIT)) & 1
        goes_left = where(column < packed.first_masked, int64(wrapped < record.test), mask_bit)
        if wrapped == int32(record.test):  # Both rare cases share one branch, which is faster.
            column_start = group.cells.column_starts[uint64(column - 1)]
            value = read_cell(group.cells, group.first_row + row, column_start)
            if column < packed.first_masked:
                goes_left = value <= packed.nodes[positions[slot]].threshold
            elif column >= packed.first_searched:
                goes_left = _list_sends_left(packed, positions[slot], value)
        positions[slot] = record.right - goes_left


@inline
def _list_sends_left(packed: _PackedTrees, position: int, category: float) -> bool:
    """Decide a categorical split by a binary search of its category list."""
    node = packed.nodes[position]
    if np.isnan(category):
        return bool(node.missing_goes_left)
    if category < 0:
        return _left_is_heavier(packed, position)
    low = packed.records[position].test >> 32
    high = low + node.n_listed
    while low < high:
        middle = (low + high) // 2
        if packed.categories[middle] == int(category):
            return True
        low, high = (middle + 1, high) if packed.categories[middle] < category else (low, middle)
    return False


@inline
def _key(value: float) -> int:
    """A 32-bit key that is monotone in the float. Adding zero turns -0.0 into 0.0."""
    bits: int = float_bits(value + 0.0) >> 32
    return bits ^ ((bits >> 31) & _HIGHEST_KEY)


@inline
def _left_is_heavier(packed: _PackedTrees, position: int) -> bool:
    right = packed.records[position].right
    return bool(packed.nodes[right - 1].weight > packed.nodes[right].weight)


@inline
def _write_outputs(
    outputs: TraversalOutputs,
    roots: Integers,
    trees: range,
    first_row: int,
    n_rows: int,
    reached: Integers,
) -> None:
    """Record the leaves that consecutive rows `reached`, which are given tree after tree."""
    values, sums = outputs.leaf_values, outputs.sums[first_row:]
    (n_values, n_sums), first = (values.shape[1], sums.shape[1]), 0
    if n_values < n_sums:  # Each round has one tree for each class.
        first = trees.start % n_sums
    if n_rows == n_sums == 1 and not outputs.in_float32:  # The commonest request takes one loop.
        for leaf in reached[: len(trees)]:
            sums[0, 0] += values[leaf, 0]
        return
    for tree in trees:
        own = reached[(tree - trees.start) * n_rows :]
        if not n_sums:
            for row in range(n_rows):
                outputs.leaves[tree, uint64(first_row + row)] = own[row] - roots[tree]
        elif n_values == 1 and outputs.in_float32:
            for row in range(n_rows):
                sums[row, uint64(first)] = float32(sums[row, uint64(first)] + values[own[row], 0])
        elif n_values < MIN_OUTPUTS_FOR_VECTORS:
            for output in range(n_values):
                for row in range(n_rows):
                    sums[row, uint64(first + output)] += values[own[row], output]
        else:
            for row in range(n_rows):
                for output in range(n_values):
                    sums[row, output] += values[own[row], output]
        first = first + n_values if first + n_values < n_sums else 0
