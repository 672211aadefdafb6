"""The one representation of trees, which every learner writes and every reader shares.

A tree is a run of nodes. The root is first, children come after their parent, and a right child
follows its sibling, so a pass in reverse order visits children before parents.

A numeric split sends a value left if it is at most the threshold. A categorical split sends its
listed categories left and the other known ones right. A missing value goes where the node says,
and a category that training never saw follows the heavier child.
"""

import math
import mmap
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from woodlot.base.arrays import Array, Bools, Floats, Integers
from woodlot.predictor import require
from woodlot.runtime.jit import kernel

LEAF = -1
UNLIMITED = 2**31 - 1
"""A limit on depth or leaves that no tree reaches."""

NODE = np.dtype(
    [
        ("feature", "<i4"),  # LEAF where the node has no split
        ("left", "<i4"),  # the left child's index within its tree
        ("threshold", "<f8"),
        ("weight", "<f8"),  # the total weight of the node's training rows
        ("gain", "<f8"),  # by how much the split lowered the learner's loss
        ("n_listed", "<i4"),  # how many of `Trees.categories` are this node's
        ("is_categorical", "?"),
        ("missing_goes_left", "?"),
    ]
)

_HEADROOM = 1.5
# A forest that relies on its time limit may ask for more trees than any system could reserve.
_MAX_RESERVED_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class Trees:
    """One or more trees, concatenated into flat arrays."""

    sizes: Integers
    """Each tree's number of nodes."""
    nodes: Array
    """Records of type `NODE`."""
    values: Floats
    """What each node would predict as a leaf, with shape (nodes, outputs)."""
    categories: Integers
    """The categories that go left, in ascending order, node after node."""

    @classmethod
    def single(cls, nodes: Array, values: Floats, categories: Integers) -> "Trees":
        return cls(np.array([len(nodes)], np.int64), nodes, values, categories)

    @classmethod
    def concatenate(cls, parts: Sequence["Trees"]) -> "Trees":
        # NumPy copies records field by field; as plain bytes they are copied several times faster.
        node_bytes = np.concatenate([part.nodes.view(np.uint8) for part in parts])
        return cls(
            np.concatenate([part.sizes for part in parts]),
            node_bytes.view(NODE),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.categories for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def roots(self) -> Integers:
        """The index of each tree's first node."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def is_leaf(self) -> Bools:
        is_leaf: Bools = self.nodes["feature"] == LEAF
        return is_leaf

    def unstack(self) -> list["Trees"]:
        """One `Trees` for each tree."""
        node_starts = self.roots[1:]
        category_starts = np.cumsum(self.nodes["n_listed"])[node_starts - 1]
        parts = zip(
            np.split(self.nodes, node_starts),
            np.split(self.values, node_starts),
            np.split(self.categories, category_starts),
            strict=True,
        )
        return [Trees.single(*part) for part in parts]

    def take(self, positions: Integers) -> "Trees":
        """The trees at the given positions, in that order."""
        nodes = _segment_indices(self.sizes, positions)
        listed = _segment_indices(self.nodes["n_listed"], nodes)
        parts = self.nodes.take(nodes), self.values[nodes], self.categories[listed]
        return Trees(self.sizes[positions], *parts)

    def with_values(self, values: Floats) -> "Trees":
        return replace(self, values=np.ascontiguousarray(values, np.float64))

    def depths(self) -> Integers:
        """Each tree's longest path, counted in splits."""
        node_depths = np.zeros(len(self.nodes), np.int32)
        _measure_depths(self.sizes, self.nodes, node_depths)
        return np.maximum.reduceat(node_depths, self.roots)

    def collapse(self, becomes_leaf: Bools) -> "Trees":
        """Turn the marked nodes of a single tree into leaves, and renumber breadth first."""
        nodes, sources = np.zeros(len(self.nodes), NODE), np.zeros(len(self.nodes), np.int64)
        categories = np.empty_like(self.categories)
        listed_ends = np.cumsum(self.nodes["n_listed"], dtype=np.int64)
        size, n_listed = _copy_kept_nodes(
            self.nodes, self.categories, listed_ends, becomes_leaf, nodes, categories, sources
        )
        return Trees.single(nodes[:size], self.values[sources[:size]], categories[:n_listed])

    def check(self, category_counts: Integers) -> None:
        """Refuse arrays that would take a kernel out of bounds or into a loop."""
        sizes, nodes, values, categories = self.sizes, self.nodes, self.values, self.categories
        require(
            [sizes.dtype, nodes.dtype, values.dtype, categories.dtype]
            == [np.dtype(kind) for kind in ("int64", NODE, "float64", "int32")]
            and (sizes.ndim, nodes.ndim, values.ndim, categories.ndim) == (1, 1, 2, 1),
            "the trees' arrays have the wrong types",
        )
        require(
            len(sizes) and 0 < sizes.min() <= sizes.max() <= len(nodes) == sizes.sum(),
            "the trees' sizes do not match their nodes",
        )
        require(len(values) == len(nodes) and np.isfinite(values).all(), "a node lacks its value")
        statistics = np.concatenate([nodes["weight"], nodes["gain"]])
        require(
            np.isfinite(statistics).all() and statistics.min() >= 0, "a weight or gain is invalid"
        )

        is_split = ~self.is_leaf
        splits, roots = nodes[is_split], np.repeat(self.roots, sizes)[is_split]
        lefts = roots + splits["left"]
        require(
            (lefts > np.flatnonzero(is_split)).all()
            and (splits["left"] < np.repeat(sizes, sizes)[is_split] - 1).all()
            and (np.bincount(np.concatenate([self.roots, lefts, lefts + 1])) == 1).sum()
            == len(nodes),
            "the nodes do not form trees",
        )
        features = splits["feature"]
        require(
            ((features >= 0) & (features < len(category_counts))).all()
            and (splits["is_categorical"] == (category_counts[features] > 0)).all()
            and not np.isnan(splits["threshold"]).any(),
            "a split does not fit its feature",
        )
        n_listed = nodes["n_listed"]
        require(
            n_listed.min() >= 0
            and not n_listed[~(is_split & nodes["is_categorical"])].any()
            and n_listed.sum() == len(categories),
            "the category lists do not match their nodes",
        )
        owners = np.repeat(np.arange(len(nodes)), n_listed)
        require(
            ((categories >= 0) & (categories < category_counts[nodes["feature"][owners]])).all()
            and ((np.diff(categories) > 0) | (np.diff(owners) > 0)).all(),
            "a category list is invalid",
        )


def _segment_indices(lengths: Integers, chosen: Integers) -> Integers:
    """The indices in the chosen segments of an array whose segments have these lengths."""
    shifts = np.cumsum(lengths)[chosen] - np.cumsum(lengths[chosen])
    return np.repeat(shifts, lengths[chosen]) + np.arange(lengths[chosen].sum())


@kernel
def _measure_depths(sizes: Integers, nodes: Array, depths: Integers) -> None:
    root = 0
    for size in sizes:
        for position in range(root, root + size):
            if nodes[position].feature != LEAF:
                left = root + nodes[position].left
                depths[left] = depths[left + 1] = depths[position] + 1
        root += size


@kernel
def _copy_kept_nodes(
    nodes: Array,
    categories: Integers,
    listed_ends: Integers,
    becomes_leaf: Bools,
    kept_nodes: Array,
    kept_categories: Integers,
    sources: Integers,
) -> tuple[int, int]:
    """Copy the nodes that stay, and return how many nodes and categories were copied.

    `sources` receives each kept node's old index, and doubles as the breadth-first queue.
    """
    position, size, n_listed = 0, 1, 0
    while position < size:
        source = sources[position]
        node = nodes[source]
        if node.feature == LEAF or becomes_leaf[source]:
            kept_nodes[position].feature = LEAF
            kept_nodes[position].weight = node.weight
        else:
            kept_nodes[position] = node
            kept_nodes[position].left = size
            sources[size], sources[size + 1] = node.left, node.left + 1
            size += 2
            for entry in range(listed_ends[source] - node.n_listed, listed_ends[source]):
                kept_categories[n_listed] = categories[entry]
                n_listed += 1
        position += 1
    return size, n_listed


class TreeCollector:
    """Concatenates trees as threads finish them, so that a forest is never in memory twice.

    Up to `n_trees` trees may arrive in any order. The result has them in index order, and ends
    before the first index that never arrived.
    """

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._lock = n_trees, threading.Lock()
        self._out_of_order: dict[int, Trees] = {}
        self._sizes: list[int] = []
        # NumPy copies records field by field; as plain bytes they are copied several times faster.
        self._node_bytes, self._values, self._categories = (
            _GrowingArray(),
            _GrowingArray(),
            _GrowingArray(),
        )

    def add(self, index: int, tree: Trees) -> None:
        with self._lock:
            self._out_of_order[index] = tree
            while next_tree := self._out_of_order.pop(len(self._sizes), None):
                self._sizes.append(len(next_tree.nodes))
                fraction_done = len(self._sizes) / self._n_trees
                self._node_bytes.extend(next_tree.nodes.view(np.uint8), fraction_done)
                self._values.extend(next_tree.values, fraction_done)
                self._categories.extend(next_tree.categories, fraction_done)

    def trees(self) -> Trees:
        nodes = self._node_bytes.filled.view(NODE)
        sizes = np.array(self._sizes, np.int64)
        return Trees(sizes, nodes, self._values.filled, self._categories.filled)


class _GrowingArray:
    """An append-only array that reserves its projected size. Untouched pages cost no memory."""

    def __init__(self) -> None:
        self._buffer: Array = np.empty(0)
        self.filled: Array = self._buffer

    def extend(self, part: Array, fraction_done: float) -> None:
        start, stop = len(self.filled), len(self.filled) + len(part)
        if start == 0 or stop > len(self._buffer):
            projected = int(stop / fraction_done * _HEADROOM)
            length = min(
                projected, max(2 * stop, _MAX_RESERVED_BYTES * len(part) // (part.nbytes or 1))
            )
            self._buffer = _mmap_empty((length, *part.shape[1:]), part.dtype)
            if start:
                self._buffer[:start] = self.filled
        self._buffer[start:stop] = part
        self.filled = self._buffer[:stop]


def _mmap_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Allocate by mmap. NumPy asks for huge pages, which are 4 times slower on some VMs."""
    n_bytes = max(1, math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY))
