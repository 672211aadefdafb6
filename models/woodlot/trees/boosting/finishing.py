"""Finishes a grown tree: prunes it by `gamma`, and writes it in the format of `trees/format.py`."""

from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, BinMapper
from woodlot.trees.boosting.gradients import Quantiser, weight_scale
from woodlot.trees.boosting.state import GrowingTree
from woodlot.trees.format import LEAF, NODE, Trees

_MAX_BUFFERED_TREES = 64
_COUNTS = np.dtype([(name, np.int64) for name in ("trees", "nodes", "categories")])


@kernel
def list_leaves(tree: GrowingTree, n_nodes: int) -> int:
    """Fill `tree.leaves`, and return their number."""
    n_leaves = 0
    for node_id in range(n_nodes):
        tree.leaves[n_leaves] = node_id
        n_leaves += tree.nodes[node_id].left == 0
    return n_leaves


@kernel
def prune(tree: GrowingTree, n_nodes: int, gamma: float) -> int:
    """From the bottom up, remove each split that gains less than gamma and has none below it.

    The same pass sums the leaves' weights into their ancestors. A split that saw no missing values
    then sends them to its heavier child. Fills `tree.kept`, and returns the number of nodes in it.
    """
    nodes, kept = tree.nodes[:n_nodes], tree.kept
    for node_id in range(n_nodes - 1, -1, -1):
        node = nodes[node_id]
        if node.left == 0:
            node.gain = 0.0
            continue
        left, right = nodes[node.left], nodes[node.left + 1]
        node.weight = left.weight + right.weight
        if not node.has_missing:
            node.missing_goes_left = left.weight > right.weight
        tree.left_bins[node_id, MISSING_BIN] = node.missing_goes_left
        if node.gain < gamma and left.gain + right.gain == 0:
            node.gain = 0.0
    # The rows stay partitioned by the removed nodes, so those take the value of their new leaf.
    for node in nodes:
        if node.left != 0 and node.gain == 0:
            nodes[node.left].value = nodes[node.left + 1].value = node.value
            node.left = 0
    kept[0], n_kept, position = 0, 1, 0
    while position < n_kept:
        left_id = nodes[kept[position]].left
        if left_id:
            kept[n_kept], kept[n_kept + 1] = left_id, left_id + 1
            n_kept += 2
        position += 1
    return n_kept


class TreeBuffer(NamedTuple):
    """Holds finished trees until Python takes them, since kernels cannot allocate."""

    counts: Array
    """One record: how many trees, nodes and listed categories have been written."""
    sizes: Integers
    nodes: Array
    values: Floats
    categories: Integers

    @classmethod
    def allocate(cls, max_nodes: int) -> Self:
        """A buffer with room for at least one tree of `max_nodes`."""
        n_nodes = max(max_nodes, 128 * _MAX_BUFFERED_TREES)
        return cls(
            np.zeros(1, _COUNTS),
            np.empty(_MAX_BUFFERED_TREES, np.int64),
            np.empty(n_nodes, NODE),
            np.empty((n_nodes, 1)),
            np.empty(2 * max_nodes * BYTE_BINS, np.int32),
        )

    def take(self) -> Trees:
        """Return a copy of the trees, and empty the buffer."""
        n_trees, n_nodes, n_listed = self.counts[0].tolist()
        self.counts[0] = 0
        parts = self.nodes[:n_nodes], self.values[:n_nodes], self.categories[:n_listed]
        return Trees.concatenate([Trees(self.sizes[:n_trees], *parts)])


@inline
def has_room(buffer: TreeBuffer, max_nodes: int) -> bool:
    """Whether any tree of up to `max_nodes` would still fit."""
    count = buffer.counts[0]
    return bool(
        count.trees < len(buffer.sizes)
        and count.nodes + max_nodes <= len(buffer.nodes)
        and count.categories + max_nodes // 2 * BYTE_BINS <= len(buffer.categories)
    )


@kernel
def write_tree(
    tree: GrowingTree,
    n_kept: int,
    quantiser: Quantiser,
    bin_mapper: BinMapper,
    edges: Floats,
    buffer: TreeBuffer,
) -> None:
    """Append a pruned tree, with its bins turned back into thresholds and categories."""
    count, scale = buffer.counts[0], weight_scale(quantiser)
    next_child = 1
    for node_id in tree.kept[:n_kept]:
        grown, node = tree.nodes[node_id], buffer.nodes[count.nodes]
        node.weight, buffer.values[count.nodes, 0] = grown.weight * scale, grown.value
        node.feature, node.left, node.threshold, node.gain, node.n_listed = LEAF, 0, 0.0, 0.0, 0
        node.is_categorical = node.missing_goes_left = False
        count.nodes += 1
        if not grown.left:
            continue
        node.feature, node.left = bin_mapper.sources[grown.feature], next_child
        node.gain = grown.gain
        node.is_categorical = grown.is_categorical
        node.missing_goes_left = grown.missing_goes_left
        next_child += 2
        start, stop = bin_mapper.starts[grown.feature], bin_mapper.starts[grown.feature + 1]
        if not grown.is_categorical:
            only_missing = grown.last_left_bin == MISSING_BIN
            node.threshold = -np.inf if only_missing else edges[start + grown.last_left_bin]
            continue
        for bin_index in range(MISSING_BIN + 1, stop - start):
            if tree.left_bins[node_id, bin_index]:
                buffer.categories[count.categories] = bin_mapper.lowest[start + bin_index]
                count.categories += 1
                node.n_listed += 1
    buffer.sizes[count.trees] = n_kept
    count.trees += 1
