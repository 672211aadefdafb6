"""For small trees and many rows: every split is applied to a whole block of rows.

That is many times the tests that a descent makes, but they are on small codes that lie side by
side, so one instruction makes dozens. A number's code is its rank among its feature's
thresholds. Each step moves the rows that are at one node, by whether their code is in a range: a
numeric split is one step, and a categorical one a step for each run of categories that go left.
"""

from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import MISSING_BIN, count_below
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.predict.outputs import Outputs, collect

_BLOCK_ROWS = 1024
_VECTOR_ROWS = 256
_MAX_STEPS_PER_TREE = 256  # Beyond about so many, a descent is faster.

_UNSEEN, _FIRST_CATEGORY = 1, 2
_STEP = np.dtype(
    [("column", np.uint32)]
    + [(name, np.uint16) for name in ("at", "lowest", "span", "inside", "outside")],
    align=True,
)


class _Program(NamedTuple):
    roots: Integers
    steps: Array
    step_starts: Integers
    thresholds: Floats
    """Each column's, in ascending order."""
    threshold_starts: Integers
    is_categorical: Bools


class Sweep:
    share_rows = 4 * _BLOCK_ROWS

    def __init__(self, trees: Trees) -> None:
        splits = trees.nodes[["feature", "threshold", "is_categorical"]][~trees.is_leaf]
        self.features, columns = np.unique(splits["feature"].astype(np.int64), return_inverse=True)
        # Complex numbers sort by their real part first. A threshold of -inf needs no code.
        pairs = np.column_stack([columns, splits["threshold"]]).view(np.complex128)[:, 0]
        distinct = np.unique(pairs[~splits["is_categorical"] & (pairs.imag > -np.inf)])
        starts = distinct.real.searchsorted(np.arange(len(self.features) + 1))
        ranks = distinct.searchsorted(pairs, side="right") - starts[columns]
        is_categorical = np.bincount(columns, splits["is_categorical"]) > 0
        steps = np.empty(len(splits) + len(trees.categories), _STEP)
        step_starts = np.zeros(len(trees) + 1, np.int64)
        self._program = _Program(
            trees.roots, steps, step_starts, distinct.imag.copy(), starts, is_categorical
        )
        _write_steps(self._program, trees.sizes, trees.nodes, trees.categories, columns, ranks)
        unlisted_code = _FIRST_CATEGORY + trees.categories.max(initial=0) + 1
        self._code_type = np.min_scalar_type(
            max(ranks.max(initial=0) + 1, unlisted_code, trees.sizes.max())
        )

    @classmethod
    def if_faster(cls, trees: Trees) -> Self | None:
        most_steps = _MAX_STEPS_PER_TREE * len(trees)
        if len(trees.nodes) > 2 * most_steps:
            return None
        sweep = cls(trees)
        is_faster = sweep._program.step_starts[-1] <= most_steps
        return sweep if is_faster and sweep._code_type.itemsize <= 2 else None

    def run(self, values: Floats, columns: Integers, outputs: Outputs) -> None:
        codes = aligned_empty((len(columns) + 1, _BLOCK_ROWS), self._code_type)
        column, found = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS, np.uint32)
        _sweep_rows(self._program, values, columns, outputs, codes, column, found)


@kernel
def _write_steps(
    program: _Program,
    sizes: Integers,
    nodes: Array,
    categories: Integers,
    columns: Integers,
    ranks: Integers,
) -> None:
    """`columns` and `ranks` have an entry for each split."""
    steps, n_steps, split, listed_start = program.steps, 0, 0, 0
    for tree, root in enumerate(program.roots):
        for at, node in enumerate(nodes[root : root + sizes[tree]]):
            if node.feature == LEAF:
                continue
            lowest, highest = MISSING_BIN + 1 - node.missing_goes_left, ranks[split]
            if node.is_categorical:
                left_is_heavier = (
                    nodes[root + node.left].weight > nodes[root + node.left + 1].weight
                )
                highest = _UNSEEN - 1 + left_is_heavier
            for category in categories[listed_start : listed_start + node.n_listed]:
                code = _FIRST_CATEGORY + category
                if code > highest + 1:
                    if lowest <= highest:
                        _set(steps[n_steps], columns[split], at, lowest, highest, node.left, at)
                        n_steps += 1
                    lowest = code
                highest = code
            _set(steps[n_steps], columns[split], at, lowest, highest, node.left, node.left + 1)
            n_steps, split, listed_start = n_steps + 1, split + 1, listed_start + node.n_listed
        program.step_starts[tree + 1] = n_steps


@inline
def _set(
    step: Array, column: int, at: int, lowest: int, highest: int, inside: int, outside: int
) -> None:
    step["column"], step["at"], step["lowest"], step["span"] = column, at, lowest, highest - lowest
    step["inside"], step["outside"] = inside if lowest <= highest else outside, outside


@inline
def _write_codes(
    program: _Program, place: int, column: Floats, found: Integers, codes: Integers
) -> None:
    if program.is_categorical[place]:
        last_code = np.iinfo(codes.dtype).max
        for row in range(len(column)):
            found[row] = min(column[row] + _FIRST_CATEGORY, last_code) - 1
    else:
        start, stop = program.threshold_starts[place], program.threshold_starts[place + 1]
        count_below(program.thresholds[start:stop], column, found)
    for row in range(len(column)):
        codes[row] = MISSING_BIN if np.isnan(column[row]) else found[row] + 1


@kernel
def _sweep_rows(
    program: _Program,
    values: Floats,
    columns: Integers,
    outputs: Outputs,
    codes: Integers,
    column: Floats,
    found: Integers,
) -> None:
    narrow = codes.dtype.type
    for first_row in range(0, len(values), _BLOCK_ROWS):
        block = values[first_row : first_row + _BLOCK_ROWS]
        for place, source in enumerate(columns):
            for row in range(len(block)):
                column[row] = block[row, source]
            _write_codes(program, place, column[: len(block)], found, codes[place])
        positions = codes[-1]
        n_swept = len(block) + -len(block) % _VECTOR_ROWS  # The rows beyond are never read.
        for tree, root in enumerate(program.roots):
            for row in range(n_swept):
                positions[row] = 0
            for step in program.steps[program.step_starts[tree] : program.step_starts[tree + 1]]:
                own, at, lowest = codes[step.column], narrow(step.at), narrow(step.lowest)
                span, inside, outside = narrow(step.span), narrow(step.inside), narrow(step.outside)
                for row in range(n_swept):
                    onward = inside if narrow(own[row] - lowest) <= span else outside
                    positions[row] = onward if positions[row] == at else positions[row]
            collect(outputs, tree, root, first_row, positions[: len(block)])
