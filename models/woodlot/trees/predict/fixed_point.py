"""Split-wise traversal of trees whose leaves are fixed-point numbers, which is twice as fast.

Loading each row's leaf value takes most of the time in `split_wise.py`. But one instruction looks
up 32 rows in a table of 16 bytes, as in FAISS's fast scan. So a tree's `at_least` masks are cut
into runs of 15. The number of a run's masks that hold a row is the row's digit, from 0 to 15. Two
tables give the low and the high byte of what that digit adds to the tree's value.

For this, a tree's leaves must be 16-bit multiples of a power of two, which is the tree's unit.
Such leaves add up exactly in any order, so every algorithm gives the same sums.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import uint16, uint32

from woodlot.base.arrays import Floats, Integers, aligned_empty
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.format import Trees
from woodlot.trees.predict.cells import Cells
from woodlot.trees.predict.outputs import TraversalOutputs
from woodlot.trees.predict.row_masks import BLOCK_ROWS, MaskLayout, MaskScratch, write_masks
from woodlot.trees.predict.split_wise import AT_LEAST, CompiledTrees, SplitWise, apply_splits
from woodlot.trees.simd import LANES, Vector, broadcast, load, look_up_bytes, store, widen

_LEAF_BITS = 15
_MAX_UNITS = 2**_LEAF_BITS - 1
_RUN_MASKS = 15
_MAX_RUNS = 2**16  # Their entries add up in 32 bits.
_MAX_LOOKUPS_PER_TREE = 24  # Beyond this many runs times outputs, loading floats is faster.
_RUNS_PER_PASS = 64  # Their digits stay in the first cache, and their bytes add up in 16 bits.
_DIGIT_VECTORS = 4  # A run's digits take as much room as four masks.


def rounded(trees: Trees, base: Floats) -> tuple[Trees, Floats]:
    """Round to fixed point. No leaf moves by more than 1/30,000 of the largest in its tree."""
    units, finest = _units(trees, base)
    by_node = np.repeat(units, trees.sizes)[:, None]
    leaves = np.where(trees.is_leaf[:, None], trees.values, 0.0)
    leaves = (leaves / by_node).round().clip(-_MAX_UNITS, _MAX_UNITS) * by_node
    values = np.where(trees.is_leaf[:, None], leaves, trees.values)
    return trees.with_values(values), (base / finest).round() * finest


def _units(trees: Trees, base: Floats) -> tuple[Floats, float]:
    """Each tree's unit, and the finest one in which float64 holds any partial sum exactly."""
    magnitudes = np.abs(trees.values) * trees.is_leaf[:, None]
    largest = np.maximum.reduceat(magnitudes.ravel(), trees.roots * magnitudes.shape[1])
    finest = 2 * float(np.spacing(np.abs(base).max() + largest.sum()))
    return np.maximum(np.ldexp(1.0, np.frexp(largest)[1] - _LEAF_BITS), finest), finest


class _Groups(NamedTuple):
    """The trees are sorted into groups that have the same unit and add to the same columns."""

    tree_starts: Integers
    run_starts: Integers
    units: Floats
    first_columns: Integers
    offsets: Floats
    """Groups by outputs: the units that the entries leave out."""
    entries: Integers
    """Outputs by runs by 32: the low bytes for the 16 digits, and then the high bytes."""


class _Scratch(NamedTuple):
    digits: Integers
    """The digits of the runs in one pass, as uint32."""
    digit_halves: Integers
    """The same memory as uint16."""
    totals: Integers
    """A group's sums of entries, as outputs by rows."""


class FixedPoint:
    """Trees prepared for adding up their leaves. `features` lists the features that they use."""

    chunk_rows = SplitWise.chunk_rows

    @classmethod
    def if_faster(cls, trees: Trees, base: Floats) -> Self | None:
        """None unless sums that start at `base` are exact, and the trees are small enough."""
        n_runs = _count_runs(trees).sum()
        n_lookups = n_runs * trees.values.shape[1]
        if n_runs > _MAX_RUNS or n_lookups > _MAX_LOOKUPS_PER_TREE * len(trees):
            return None
        fixed, fixed_base = rounded(trees, base)
        is_exact = np.array_equal(fixed.values, trees.values) and np.array_equal(fixed_base, base)
        return cls(trees, base) if is_exact else None

    def __init__(self, trees: Trees, base: Floats) -> None:
        units = _units(trees, base)[0]
        columns = np.arange(len(trees)) % (len(base) // trees.values.shape[1])
        order = np.lexsort((units, columns))
        trees, units, columns = trees.take(order), units[order], columns[order]
        starts = np.flatnonzero(np.append(True, (np.diff(units) != 0) | (np.diff(columns) != 0)))
        self.split_wise = SplitWise(trees)
        self.features = self.split_wise.features

        compiled, n_runs = self.split_wise.compiled, _count_runs(trees)
        firsts, lasts = compiled.leaf_starts[:-1], compiled.leaf_starts[1:] - 1
        tree_of_leaf = np.repeat(np.arange(len(trees)), lasts + 1 - firsts)
        values = trees.values[trees.roots[tree_of_leaf] + compiled.leaf_nodes]
        in_units = (values / units[tree_of_leaf, None]).astype(np.int32)

        # Runs go down from a tree's last leaf. The masks below its first leaf hold every row.
        run_starts = np.append(0, np.cumsum(n_runs))
        tree_of_run = np.repeat(np.arange(len(trees)), n_runs)
        places = np.arange(run_starts[-1]) - run_starts[tree_of_run]
        leaves = (lasts[tree_of_run] - _RUN_MASKS * places)[:, None] + np.arange(-_RUN_MASKS, 1)
        entries = in_units[np.maximum(leaves, firsts[tree_of_run, None])] + _MAX_UNITS
        # A row's value is the first leaf's, plus each run's entry less that for the digit 0.
        by_tree = in_units[firsts] - np.add.reduceat(entries[:, 0], run_starts[:-1], dtype=float)
        as_bytes = np.hstack([entries & 255, entries >> 8]).transpose(2, 0, 1)
        bounds = np.append(starts, len(trees))
        self._groups = _Groups(
            bounds,
            run_starts[bounds],
            units[starts],
            columns[starts],
            np.add.reduceat(by_tree, starts),
            np.ascontiguousarray(as_bytes, np.uint8),
        )

    def run(self, cells: Cells, outputs: TraversalOutputs) -> None:
        """Add to the sums of a chunk, whose columns are `features`."""
        own, groups = self.split_wise, self._groups
        digits = aligned_empty((_RUNS_PER_PASS * _DIGIT_VECTORS * LANES,), np.uint32)
        totals = aligned_empty((len(groups.entries), BLOCK_ROWS), np.uint32)
        scratch = own.scratch(), _Scratch(digits, digits.view(np.uint16), totals)
        _add_fixed_point(own.compiled, own.layout, groups, cells, outputs.sums, *scratch)


def _count_runs(trees: Trees) -> Integers:
    return np.maximum(1, -(-(trees.sizes // 2) // _RUN_MASKS))


@kernel
def _add_fixed_point(
    compiled: CompiledTrees,
    layout: MaskLayout,
    groups: _Groups,
    cells: Cells,
    sums: Floats,
    mask_scratch: MaskScratch,
    scratch: _Scratch,
) -> None:
    for start in range(0, len(sums), BLOCK_ROWS):
        block = sums[start : start + BLOCK_ROWS]
        write_masks(layout, cells, start, len(block), mask_scratch)
        for group, unit in enumerate(groups.units):
            _add_up_group(compiled, groups, group, mask_scratch.masks, scratch)
            for output, offset in enumerate(groups.offsets[group]):
                column = block[:, groups.first_columns[group] + output]
                for row in range(len(block)):
                    column[row] += (scratch.totals[output, row] + offset) * unit


@inline
def _add_up_group(
    compiled: CompiledTrees, groups: _Groups, group: int, masks: Integers, scratch: _Scratch
) -> None:
    totals, first_run, n_waiting = scratch.totals, groups.run_starts[group], 0
    for index in range(0, totals.size, LANES):
        store(totals, index, broadcast(uint32(0)))
    for tree in range(groups.tree_starts[group], groups.tree_starts[group + 1]):
        below = max(1, apply_splits(compiled, tree, masks) - 1)
        while below > 0:
            below -= _RUN_MASKS
            _write_digits(masks, AT_LEAST + below, scratch.digits, n_waiting)
            n_waiting += 1
            stop = first_run + n_waiting
            if n_waiting == _RUNS_PER_PASS or stop == groups.run_starts[group + 1]:
                for output in range(len(totals)):
                    entries = groups.entries[output][first_run:stop]
                    _add_entries(entries, scratch.digit_halves, totals[output])
                first_run, n_waiting = stop, 0


@inline
def _write_digits(masks: Integers, below: int, digits: Integers, place: int) -> None:
    """Count the 15 masks after `below` for each row, as in `split_wise.py`, and transpose the bits.

    Nibble q of vector v is then the digit of the row that a mask has in bit `4 * q + v`.
    """
    eights = _odd_multiples(masks, below, 8)
    fours = eights ^ _odd_multiples(masks, below, 4)
    twos = fours ^ _odd_multiples(masks, below, 2)
    ones = twos ^ _odd_multiples(masks, below, 1)
    even_low, odd_low = _swap_bits(ones, twos, 1, 0x55555555)
    even_high, odd_high = _swap_bits(fours, eights, 1, 0x55555555)
    first, third = _swap_bits(even_low, even_high, 2, 0x33333333)
    second, fourth = _swap_bits(odd_low, odd_high, 2, 0x33333333)
    for index, vector in enumerate((first, second, third, fourth)):
        store(digits, (place * _DIGIT_VECTORS + index) * LANES, vector)


@inline
def _odd_multiples(masks: Integers, below: int, power: int) -> Vector:
    bits = broadcast(uint32(0))
    for index in range(8 // power):
        bits = bits ^ load(masks, (below + (2 * index + 1) * power) * LANES)
    return bits


@inline
def _swap_bits(left: Vector, right: Vector, shift: int, chosen: int) -> tuple[Vector, Vector]:
    """Exchange the `chosen` bits of `right` with the bits of `left` that are `shift` higher."""
    changes = ((left >> shift) ^ right) & chosen
    return left ^ changes * (1 << shift), right ^ changes


@kernel
def _add_entries(entries: Integers, digits: Integers, totals: Integers) -> None:
    """Add a pass's entries for one output. The sums of 64 rows at a time stay in registers."""
    for column in range(2 * _DIGIT_VECTORS):
        zeros = broadcast(uint16(0))
        even_low = even_high = odd_low = odd_high = zeros, zeros
        for run in range(len(entries)):
            nibbles = load(digits, (run * 2 * _DIGIT_VECTORS + column) * LANES)
            even, odd = nibbles & 0x0F0F, (nibbles >> 4) & 0x0F0F
            even_low = _add_bytes(even_low, look_up_bytes(entries, 32 * run, even))
            odd_low = _add_bytes(odd_low, look_up_bytes(entries, 32 * run, odd))
            even_high = _add_bytes(even_high, look_up_bytes(entries, 32 * run + 16, even))
            odd_high = _add_bytes(odd_high, look_up_bytes(entries, 32 * run + 16, odd))
        _add_to_totals(totals, column * LANES, even_low, even_high)
        _add_to_totals(totals, column * LANES + BLOCK_ROWS // 4, odd_low, odd_high)


@inline
def _add_bytes(sums: tuple[Vector, Vector], pairs: Vector) -> tuple[Vector, Vector]:
    """Add up pairs of bytes as wholes, and their second bytes alone. That saves masking."""
    return sums[0] + pairs, sums[1] + (pairs >> 8)


@inline
def _add_to_totals(
    totals: Integers, row: int, low: tuple[Vector, Vector], high: tuple[Vector, Vector]
) -> None:
    """A pair's second byte belongs to the row that is half a block later."""
    firsts = widen(low[0] - low[1] * 256) + widen(high[0] - high[1] * 256) * 256
    store(totals, row, load(totals, row) + firsts)
    later = row + BLOCK_ROWS // 2
    store(totals, later, load(totals, later) + widen(low[1]) + widen(high[1]) * 256)
