"""For large trees or few rows: each row follows its own path.

The time goes into waiting for memory, so rows and splits are first rewritten for steps that are
one 32-bit test each:

- a number becomes a key of its leading bits, and only where keys tie are the numbers compared. A
  missing value is the lowest key. A split that sends it right first subtracts one, which wraps it
  round to the highest;
- a category becomes a bit's position, and a split a mask. Only features with too many categories
  for one word search the split's list;
- a leaf becomes a step that leads to itself.

Many rows descend in turn, so the processor overlaps their memory accesses.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint64

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.predict.outputs import Outputs, collect
from woodlot.trees.simd import float_bits, prefetch

_LANES = 128
_STEPS_PER_TURN = 5
_KEYS_PER_LINE = 16

_LOWEST_KEY, _HIGHEST_KEY = -(2**31), 2**31 - 1
_MISSING_BIT, _UNSEEN_BIT, _FIRST_CATEGORY_BIT, _LAST_BIT = 0, 1, 2, 63
_UNUSED, _COMPARE, _MASK, _SEARCH = range(4)
_STEP = np.dtype(
    [
        ("test", np.int64),  # a key, a mask, or where the node's listed categories start
        ("column_and_wrap", np.uint32),  # 0 in a leaf, since no feature has the first column
        ("right", np.uint32),
    ],
    align=True,
)


class _Program(NamedTuple):
    roots: Integers
    steps: Array
    nodes: Array
    categories: Integers
    first_masked: int
    """The columns of keys are in the order of their kinds of test."""
    first_searched: int


class _Group(NamedTuple):
    """The rows that descend together."""

    values: Floats
    columns: Integers
    keys: Integers


class Descent:
    def __init__(self, trees: Trees) -> None:
        kinds = np.full(trees.nodes["feature"].max() + 1, _UNUSED, np.int64)
        _classify_features(trees.nodes, trees.categories, kinds)
        self.features = np.argsort(kinds, kind="stable")[(kinds == _UNUSED).sum() :]
        columns = np.empty_like(kinds)
        columns[self.features] = 1 + np.arange(len(self.features))
        firsts = (1 + kinds[self.features].searchsorted([_MASK, _SEARCH])).tolist()
        steps = np.empty(len(trees.nodes), _STEP)
        self._program = _Program(trees.roots, steps, trees.nodes, trees.categories, *firsts)
        _write_steps(self._program, trees.sizes, columns)
        # Big trees fall out of the cache between shares, so they get more rows at a time.
        self.share_rows = max(len(trees.nodes) // len(trees), 8 * _LANES)

    def run(self, values: Floats, columns: Integers, outputs: Outputs) -> None:
        keys = np.zeros((len(values), 1 + len(columns)), np.int32)
        lanes = np.empty((4, _LANES), np.uint32)
        _descend_rows(self._program, values, columns, outputs, keys, lanes)


@kernel
def _classify_features(nodes: Array, categories: Integers, kinds: Integers) -> None:
    listed_end = 0
    for node in nodes:
        listed_end += node.n_listed
        kind = _MASK if node.is_categorical else _COMPARE
        # The last bit stands for every category beyond the mask, none of which is listed.
        if node.n_listed and _FIRST_CATEGORY_BIT + categories[listed_end - 1] >= _LAST_BIT:
            kind = _SEARCH
        if node.feature != LEAF:
            kinds[node.feature] = max(kinds[node.feature], kind)


@inline
def _key(value: float) -> int:
    """An integer that never falls as the float rises. Adding zero turns -0.0 into 0.0."""
    bits: int = float_bits(value + 0.0) >> 32
    return bits ^ ((bits >> 31) & _HIGHEST_KEY)


@kernel
def _write_steps(program: _Program, sizes: Integers, columns: Integers) -> None:
    nodes, listed_start = program.nodes, 0
    for tree, root in enumerate(program.roots):
        for position in range(sizes[tree]):
            node, step = nodes[root + position], program.steps[root + position]
            if node.feature == LEAF:
                step.test, step.column_and_wrap, step.right = 1, 0, position + 1
                continue
            column, wraps = columns[node.feature], not node.missing_goes_left
            step.column_and_wrap, step.right = 2 * column + wraps, node.left + 1
            if column < program.first_masked:
                step.test = _key(node.threshold) - wraps
            elif column < program.first_searched:
                unseen_goes_left = _left_is_heavier(nodes[root:], position)
                step.test = node.missing_goes_left << _MISSING_BIT | unseen_goes_left << _UNSEEN_BIT
                for category in program.categories[listed_start : listed_start + node.n_listed]:
                    step.test |= 1 << (_FIRST_CATEGORY_BIT + category)
            else:
                step.test = listed_start
            listed_start += node.n_listed


@inline
def _left_is_heavier(nodes: Array, position: int) -> bool:
    return bool(nodes[nodes[position].left].weight > nodes[nodes[position].left + 1].weight)


@inline
def _write_keys(program: _Program, block: Floats, columns: Integers, keys: Integers) -> None:
    for row in range(len(block)):
        for column in range(1, 1 + len(columns)):
            value = block[row, uint64(columns[column - 1])]
            if column < program.first_masked:
                keys[row, column] = _LOWEST_KEY if np.isnan(value) else _key(value)
                continue
            bit = _MISSING_BIT if np.isnan(value) else _FIRST_CATEGORY_BIT + int(value)
            keys[row, column] = min(bit, _LAST_BIT) if column < program.first_searched else bit


@inline
def _list_sends_left(program: _Program, root: int, position: int, bit: int) -> bool:
    node, category = program.nodes[root + position], bit - _FIRST_CATEGORY_BIT
    if bit == _MISSING_BIT:
        return bool(node.missing_goes_left)
    if category < 0:
        return _left_is_heavier(program.nodes[root:], position)
    low = program.steps[root + position].test
    high = low + node.n_listed
    while low < high:
        middle = (low + high) // 2
        if program.categories[middle] == category:
            return True
        low, high = (middle + 1, high) if program.categories[middle] < category else (low, middle)
    return False


@inline
def _step_down(program: _Program, root: int, group: _Group, rows: Integers, at: Integers) -> None:
    """Take each of the rows from the node that it is at to a child."""
    steps, has_categories = program.steps[root:], program.first_masked < group.keys.shape[1]
    for lane in range(len(rows)):
        step = steps[at[lane]]
        column = int64(step.column_and_wrap >> 1)
        key = group.keys[rows[lane], uint64(column)]
        wrapped = int32(key - (step.column_and_wrap & 1))
        goes_left = int(wrapped < step.test)
        if wrapped == step.test and column < program.first_masked:
            value = group.values[rows[lane], group.columns[column - 1]]
            goes_left = value <= program.nodes[root + at[lane]].threshold
        if has_categories:
            goes_left ^= (column >= program.first_masked) & (
                goes_left ^ step.test >> (key & _LAST_BIT)
            )
            if column >= program.first_searched:
                goes_left = _list_sends_left(program, root, at[lane], key)
        at[lane] = step.right - goes_left


@inline
def _descend(
    program: _Program, root: int, group: _Group, leaf_values: Floats, lanes: Integers
) -> None:
    """Leave each row's leaf in `lanes[0]`. After each turn, those that have arrived drop out."""
    reached, rows, at, is_moving = lanes[0], lanes[1], lanes[2], lanes[3]
    steps, n_moving = program.steps[root:], len(group.keys)
    for lane in range(n_moving):
        rows[lane], at[lane] = lane, 0
    for index in range(0, group.keys.size, _KEYS_PER_LINE):
        prefetch(group.keys, group.keys.size + index)  # For the next group.
    while n_moving:
        for _ in range(_STEPS_PER_TURN):
            _step_down(program, root, group, rows[:n_moving], at)
        # Two loops, so that no store's address waits for a step to be loaded.
        for lane in range(n_moving):
            is_moving[lane] = steps[at[lane]].column_and_wrap != 0
        n_before, n_moving = n_moving, 0
        for lane in range(n_before):
            row, position, moves_on = rows[lane], at[lane], is_moving[lane]
            reached[row] = position
            rows[uint64(n_moving)], at[uint64(n_moving)] = row, position
            n_moving += moves_on
            prefetch(leaf_values, (root + position) * leaf_values.shape[1] * (1 - moves_on))


@kernel
def _descend_rows(
    program: _Program,
    values: Floats,
    columns: Integers,
    outputs: Outputs,
    keys: Integers,
    lanes: Integers,
) -> None:
    _write_keys(program, values, columns, keys)
    for tree, root in enumerate(program.roots):
        for start in range(0, len(keys), _LANES):
            stop = min(start + _LANES, len(keys))
            group = _Group(values[start:stop], columns, keys[start:stop])
            _descend(program, root, group, outputs.leaf_values, lanes)
            collect(outputs, tree, root, start, lanes[0][: stop - start])
