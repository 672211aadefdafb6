"""Sends rows down trees.

Which way a row goes is unpredictable, so the walk has no branch on it. Rows and splits are first
rewritten so that every step is one integer test:

- a number becomes an integer key with the same order. Each feature gets two columns of keys, one
  where a missing value is the lowest key and one where it is the highest, and a split reads the
  column that sends missing values its way;
- a category becomes a single bit, and a split a mask. Only features with too many categories for
  one word search the split's list;
- a leaf becomes a step that leads to itself.

Several rows descend in turn, so the processor overlaps their memory accesses.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint32, uint64
from scipy import sparse

from woodlot.arrays import Array, Floats, Integers
from woodlot.jit import inline, kernel
from woodlot.threads import run_all, spans
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.intrinsics import float_bits

_LANES = 16
_MAX_BLOCK_CELLS = 2**20
_MIN_WALKS_PER_THREAD = 20_000

_LOWEST_KEY, _HIGHEST_KEY = -(2**63), 2**63 - 1
_MISSING_BIT, _UNSEEN_BIT, _FIRST_CATEGORY_BIT = 0, 1, 2
_MAX_MASKED_CATEGORIES = 64 - _FIRST_CATEGORY_BIT
_MISSING_CATEGORY = -2

_COMPARE, _MASK, _SEARCH = 0, 1, 2
_KIND_BITS = 2
_STEP = np.dtype(
    [
        ("test", np.int64),  # a key, a mask, or where the node's listed categories start
        ("column_and_kind", np.uint32),
        ("right", np.uint32),
    ],
    align=True,
)


class _Program(NamedTuple):
    roots: Integers
    depths: Integers
    steps: Array
    nodes: Array
    categories: Integers
    kinds: Integers
    """How each feature in use is tested."""


class Walker:
    """Trees prepared for prediction."""

    def __init__(self, trees: Trees) -> None:
        self._values = trees.values
        self._features, columns, kinds = _features_in_use(trees)
        steps = np.empty(len(trees.nodes), _STEP)
        self._program = _Program(
            trees.roots, trees.depths(), steps, trees.nodes, trees.categories, kinds
        )
        _write_steps(self._program, trees.sizes, columns)
        # Big trees fall out of the cache between blocks, so they get more rows at a time.
        wanted_rows = min(max(len(trees.nodes) // len(trees) // 4, 256), 4096)
        self._block_rows = max(1, min(wanted_rows, _MAX_BLOCK_CELLS // max(1, len(kinds))))

    def add_values(self, values: Array, sums: Floats, n_threads: int = 1) -> None:
        """Add each tree's leaf value to each row's sums.

        Where a leaf holds fewer values than a row has sums, the trees take the sums in turn.
        """
        self._walk(values, sums, np.empty((values.shape[0], 0), np.int32), n_threads)

    def leaves(self, values: Array, n_threads: int = 1) -> Integers:
        """The position of the leaf that each row reaches in each tree: rows by trees."""
        leaves = np.empty((values.shape[0], len(self._program.roots)), np.int32)
        self._walk(values, np.empty((values.shape[0], 0)), leaves, n_threads)
        return leaves

    def _walk(self, values: Array, sums: Floats, leaves: Integers, n_threads: int) -> None:
        n_rows = values.shape[0]
        n_threads = min(n_threads, 1 + n_rows * len(self._program.roots) // _MIN_WALKS_PER_THREAD)

        def walk_share(share: slice) -> None:
            part: Any = values[share]
            part = part[:, self._features].toarray() if sparse.issparse(part) else part
            columns = np.arange(part.shape[1]) if sparse.issparse(values) else self._features
            part = np.require(part, np.float64, ["C", "W"])
            keys = np.empty((min(self._block_rows, len(part)), 2 * len(columns) + 1), np.int64)
            lanes = np.empty(_LANES, np.uint32)
            _walk_rows(
                self._program, self._values, part, columns, keys, lanes, sums[share], leaves[share]
            )

        width = len(self._features) if sparse.issparse(values) else values.shape[1]
        share_rows = min(-(-n_rows // n_threads), 8192, 4 * _MAX_BLOCK_CELLS // max(1, width))
        run_all(walk_share, spans(n_rows, max(1, share_rows)), n_threads)


def _features_in_use(trees: Trees) -> tuple[Integers, Integers, Integers]:
    """The features that some split reads, each feature's place among those, and their kinds."""
    kinds = np.full(trees.nodes["feature"].max() + 1, -1, np.int64)
    _classify_features(trees.nodes, trees.categories, kinds)
    in_use = kinds >= 0
    return np.flatnonzero(in_use), np.cumsum(in_use) - 1, kinds[in_use]


@kernel
def _classify_features(nodes: Array, categories: Integers, kinds: Integers) -> None:
    listed_end = 0
    for node in nodes:
        if node.feature == LEAF:
            continue
        listed_end += node.n_listed
        kind = _MASK if node.is_categorical else _COMPARE
        # The last bit stands for every category beyond the mask, none of which is listed.
        if node.n_listed and categories[listed_end - 1] >= _MAX_MASKED_CATEGORIES - 1:
            kind = _SEARCH
        kinds[node.feature] = max(kinds[node.feature], kind)


@inline
def _key(value: float) -> int:
    """An integer that sorts as the float does. Adding zero turns -0.0 into 0.0."""
    bits: int = float_bits(value + 0.0)
    return bits ^ ((bits >> 63) & _HIGHEST_KEY)


@kernel
def _write_steps(program: _Program, sizes: Integers, columns: Integers) -> None:
    nodes, listed_start = program.nodes, 0
    for tree, root in enumerate(program.roots):
        for position in range(root, root + sizes[tree]):
            node, step = nodes[position], program.steps[position]
            if node.feature == LEAF:
                step.test, step.column_and_kind, step.right = 0, _MASK, position
                continue
            kind, column = program.kinds[columns[node.feature]], 2 * columns[node.feature]
            step.right = root + node.left + 1
            if kind == _COMPARE:
                step.test = _key(node.threshold)
                column += not node.missing_goes_left
            elif kind == _MASK:
                left_is_heavier = nodes[step.right - 1].weight > nodes[step.right].weight
                step.test = node.missing_goes_left << _MISSING_BIT | left_is_heavier << _UNSEEN_BIT
                for category in program.categories[listed_start : listed_start + node.n_listed]:
                    step.test |= 1 << (_FIRST_CATEGORY_BIT + category)
            else:
                step.test = listed_start
            step.column_and_kind = column << _KIND_BITS | kind
            listed_start += node.n_listed


@inline
def _write_keys(kinds: Integers, block: Floats, columns: Integers, keys: Integers) -> None:
    for row in range(len(block)):
        for place in range(len(kinds)):
            value = block[row, columns[place]]
            is_missing = np.isnan(value)
            if kinds[place] == _COMPARE:
                keys[row, 2 * place] = _LOWEST_KEY if is_missing else _key(value)
                keys[row, 2 * place + 1] = _HIGHEST_KEY if is_missing else _key(value)
                continue
            category = _MISSING_CATEGORY if is_missing else int(value)
            bit = min(category + _FIRST_CATEGORY_BIT, 63)
            keys[row, 2 * place] = 1 << bit if kinds[place] == _MASK else category


@inline
def _list_sends_left(program: _Program, position: int, category: int) -> bool:
    node, step = program.nodes[position], program.steps[position]
    if category == _MISSING_CATEGORY:
        return bool(node.missing_goes_left)
    if category < 0:
        return bool(program.nodes[step.right - 1].weight > program.nodes[step.right].weight)
    low, high = step.test, step.test + node.n_listed
    while low < high:
        middle = (low + high) // 2
        if program.categories[middle] == category:
            return True
        low, high = (middle + 1, high) if program.categories[middle] < category else (low, middle)
    return False


@inline
def _descend(program: _Program, tree: int, keys: Integers, lanes: Integers) -> None:
    """Take each row of `keys` from the root to its leaf, whose position is left in its lane."""
    lanes[:] = program.roots[tree]
    for _ in range(program.depths[tree]):
        moved = uint32(0)
        for lane in range(len(keys)):
            position = lanes[lane]
            step = program.steps[position]
            key = keys[lane, uint64(step.column_and_kind >> _KIND_BITS)]
            is_masked = (step.column_and_kind & _MASK) != 0
            goes_left = ((key & step.test) != 0) if is_masked else (key <= step.test)
            if step.column_and_kind & _SEARCH:
                goes_left = _list_sends_left(program, position, key)
            lanes[lane] = step.right - goes_left
            moved |= uint32(step.right ^ position)
        if not moved:
            break


@kernel
def _walk_rows(
    program: _Program,
    leaf_values: Floats,
    values: Floats,
    columns: Integers,
    keys: Integers,
    lanes: Integers,
    sums: Floats,
    leaves: Integers,
) -> None:
    width = leaf_values.shape[1] if sums.shape[1] else 0
    for start in range(0, len(values), len(keys)):
        block = values[start : start + len(keys)]
        _write_keys(program.kinds, block, columns, keys)
        for tree, root in enumerate(program.roots):
            first_output = (tree * width) % max(1, sums.shape[1])
            for group in range(0, len(block), _LANES):
                n_lanes = min(_LANES, len(block) - group)
                _descend(program, tree, keys[group : group + n_lanes], lanes)
                for output in range(width):
                    column = uint64(first_output + output)
                    for lane in range(n_lanes):
                        sums[uint64(start + group + lane), column] += leaf_values[
                            lanes[lane], output
                        ]
                if leaves.shape[1]:
                    for lane in range(n_lanes):
                        leaves[start + group + lane, tree] = lanes[lane] - root
