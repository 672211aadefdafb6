"""Turns a block of rows into masks, each with one bit for each row.

A number has a mask for each of the model's thresholds: the rows that are at most that. A
categorical feature has one for each category. So a split needs no comparison of its own.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int32, uint16, uint32

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.format import Trees
from woodlot.trees.predict.cells import Cells, read_cell
from woodlot.trees.simd import LANES, broadcast, load, store, where

BLOCK_ROWS = 32 * LANES
"""A mask is one vector of uint32. Row r is bit `r // _STRIPE_ROWS` of uint16 `r % _STRIPE_ROWS`."""
_STRIPE_ROWS = 2 * LANES

MISSING_MASK, UNSEEN_MASK, FIRST_CATEGORY_MASK = range(3)
"""Positions among a feature's masks. A number's thresholds follow its missing values."""

_SLOTS_PER_THRESHOLD = 8
_FEATURE = np.dtype(
    [
        ("first_mask", np.int64),
        ("n_masks", np.int64),  # The last takes the rows beyond every threshold or listed category.
        ("first_threshold", np.int64),
        ("n_thresholds", np.int64),  # 0 for a categorical feature
        ("lowest", np.float64),
        ("scale", np.float64),
        ("window", np.int64),  # the most thresholds in one slot
    ]
)


class MaskLayout(NamedTuple):
    """Where each feature's masks are, and how a value finds its own.

    A number's range is cut into equal slots, and a table gives the first threshold of each. That
    leaves one or two steps of a binary search, in place of eight.
    """

    features: Array
    thresholds: Floats
    """Each feature's distinct thresholds in ascending order, feature after feature."""
    slots: Integers


class MaskScratch(NamedTuple):
    """A block's masks, as uint32 and as uint16, and one feature's values and their ranks."""

    masks: Integers
    halves: Integers
    values: Floats
    ranks: Integers


def lay_out_masks(trees: Trees, first_mask: int) -> tuple[Integers, MaskLayout, Integers]:
    """The features that the trees use, their masks, and two masks for each node.

    Those are the first mask of the node's feature, and the mask of its threshold.
    """
    splits = np.flatnonzero(~trees.is_leaf)
    features = trees.nodes["feature"][splits]
    used = np.flatnonzero(np.bincount(features))
    by_threshold = np.argsort(trees.nodes["threshold"][splits])
    # A stable sort of 8-bit or 16-bit integers takes linear time.
    narrow = features.astype(np.min_scalar_type(features.max(initial=0)))
    splits = splits[by_threshold[np.argsort(narrow[by_threshold], kind="stable")]]
    records, thresholds = np.zeros(len(used), _FEATURE), np.empty(len(splits))
    node_masks = np.empty((len(trees.nodes), 2), np.int64)
    listed_ends = np.cumsum(trees.nodes["n_listed"], dtype=np.int64)
    _number_masks(
        trees.nodes,
        trees.categories,
        listed_ends,
        splits,
        first_mask,
        records,
        thresholds,
        node_masks,
    )
    n_thresholds = records["n_thresholds"].sum()
    slots = np.zeros(_SLOTS_PER_THRESHOLD * n_thresholds, np.uint32)
    layout = MaskLayout(records, thresholds[:n_thresholds].copy(), slots)
    _fill_slots(layout)
    return used, layout, node_masks


@kernel
def _number_masks(
    nodes: Array,
    categories: Integers,
    listed_ends: Integers,
    splits: Integers,
    first_mask: int,
    features: Array,
    thresholds: Floats,
    node_masks: Integers,
) -> None:
    """`splits` are the nodes' indices, sorted by feature and then by threshold."""
    column, previous, n_thresholds = -1, -1, 0
    for split in splits:
        node = nodes[split]
        if node.feature != previous:
            first_mask += features[column].n_masks if column >= 0 else 0
            column, previous = column + 1, node.feature
            features[column].first_mask, features[column].first_threshold = first_mask, n_thresholds
        feature = features[column]
        if node.is_categorical:
            highest = categories[listed_ends[split] - 1] if node.n_listed else -1
            feature.n_masks = max(feature.n_masks, FIRST_CATEGORY_MASK + highest + 2)
        elif not feature.n_thresholds or node.threshold > thresholds[n_thresholds - 1]:
            thresholds[n_thresholds] = node.threshold
            n_thresholds += 1
            feature.n_thresholds += 1
            feature.n_masks = feature.n_thresholds + 2
        node_masks[split, 0], node_masks[split, 1] = first_mask, first_mask + feature.n_thresholds


@kernel
def _fill_slots(layout: MaskLayout) -> None:
    for feature in layout.features:
        thresholds, slots = _tables_of(layout, feature)
        lowest, highest = np.inf, -np.inf
        for threshold in thresholds:
            if np.isfinite(threshold):
                lowest, highest = min(lowest, threshold), max(highest, threshold)
        feature.lowest = lowest
        feature.scale = len(slots) / (highest - lowest) if highest > lowest else 0.0
        for threshold in thresholds:
            slot = _slot_of(threshold, feature.lowest, feature.scale, len(slots))
            slots[slot] += 1
            feature.window = max(feature.window, slots[slot])
        n_below = 0
        for slot, count in enumerate(slots):
            slots[slot] = min(n_below, len(thresholds) - feature.window)
            n_below += count


@kernel
def write_masks(
    layout: MaskLayout, cells: Cells, first_row: int, n_rows: int, scratch: MaskScratch
) -> None:
    masks, halves, values, ranks = scratch.masks, scratch.halves, scratch.values, scratch.ranks
    values = values[:n_rows]
    for column, feature in enumerate(layout.features):
        column_start, first, n_masks = (
            cells.column_starts[column],
            feature.first_mask,
            feature.n_masks,
        )
        for row in range(len(values)):
            values[row] = read_cell(cells, first_row + row, column_start)
        if feature.n_thresholds:
            _rank_numbers(layout, feature, values, ranks)
        else:
            for row in range(len(values)):
                ranks[row] = int32(_clip(values[row] + 1, n_masks - 2.0))
        for row in range(len(values)):
            mask = where(np.isnan(values[row]), uint32(MISSING_MASK), uint32(ranks[row] + 1))
            ranks[row] = mask * _STRIPE_ROWS + (row & _STRIPE_ROWS - 1)

        rows = broadcast(uint32(0))
        for mask in range(first, first + n_masks):
            store(masks, mask * LANES, rows)
        own = halves[first * _STRIPE_ROWS :]
        for start in range(0, len(values), _STRIPE_ROWS):
            bit = uint16(1 << start // _STRIPE_ROWS)
            for position in ranks[start : min(start + _STRIPE_ROWS, len(values))]:
                own[position] |= bit
        # A row that is at most one threshold is also at most the later ones.
        for mask in range(first + 1, first + 1 + feature.n_thresholds):
            rows = rows | load(masks, mask * LANES)
            store(masks, mask * LANES, rows)


@inline
def _rank_numbers(layout: MaskLayout, feature: Any, values: Floats, ranks: Integers) -> None:
    """Write how many thresholds are below each value. The searches run in lockstep, unbranched."""
    thresholds, slots = _tables_of(layout, feature)
    lowest, scale, remaining = feature.lowest, feature.scale, feature.window + 1
    for row in range(len(values)):
        ranks[row] = _slot_of(values[row], lowest, scale, len(slots))
    half = remaining // 2  # The first step is often the only one, so it shares the lookup's pass.
    probes, remaining = thresholds[half - 1 :], remaining - half
    for row in range(len(values)):
        rank = slots[ranks[row]]
        ranks[row] = rank + half * (probes[rank] < values[row])
    while remaining > 1:
        half = remaining // 2
        probes = thresholds[half - 1 :]
        for row in range(len(values)):
            ranks[row] += half * (probes[ranks[row]] < values[row])
        remaining -= half


@inline
def _tables_of(layout: MaskLayout, feature: Any) -> tuple[Floats, Integers]:
    start, stop = feature.first_threshold, feature.first_threshold + feature.n_thresholds
    slots = layout.slots[_SLOTS_PER_THRESHOLD * start : _SLOTS_PER_THRESHOLD * stop]
    return layout.thresholds[start:stop], slots


@inline
def _slot_of(value: float, lowest: float, scale: float, n_slots: int) -> int:
    """It never falls as the value rises, so rounding cannot put a value past a higher threshold."""
    slot: int = int32(_clip((value - lowest) * scale, n_slots - 1.0))
    return slot


@inline
def _clip(value: float, highest: float) -> float:
    """Clip to the range from 0 to `highest`. NaN becomes 0."""
    positive = where(value > 0, value, 0.0)
    clipped: float = where(positive < highest, positive, highest)
    return clipped
