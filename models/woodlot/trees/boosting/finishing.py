"""Prunes a fully grown tree by `gamma`."""

from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.binning import BYTE_BINS, MISSING_BIN, BinMapper
from woodlot.trees.boosting.gradients import Objective, unit_for
from woodlot.trees.boosting.state import GrowingTree
from woodlot.trees.format import LEAF, NODE, Trees


@kernel
def list_leaves(tree: GrowingTree, n_nodes: int) -> int:
    n_leaves = 0
    for node in range(n_nodes):
        tree.leaves[n_leaves] = node
        n_leaves += tree.branches[node].left == 0
    return n_leaves


@kernel
def prune(tree: GrowingTree, n_nodes: int, gamma: float) -> int:
    """From the bottom up, undo splits that gain less than gamma and have no split below them.

    The nodes that fall take their new leaf's value, because the rows are still sorted by them.
    On the way up, weights are added and a split that saw no missing value sends it to the heavier
    child. Lists the remaining nodes in `kept`, and returns their number.
    """
    branches, kept = tree.branches[:n_nodes], tree.kept
    for node in range(n_nodes - 1, -1, -1):
        branch = branches[node]
        if branch.left == 0:
            branch.gain = 0.0
            continue
        left, right = branches[branch.left], branches[branch.left + 1]
        branch.weight = left.weight + right.weight
        if not branch.has_missing:
            branch.missing_goes_left = left.weight > right.weight
        tree.left_codes[node, MISSING_BIN] = branch.missing_goes_left
        if branch.gain < gamma and left.gain + right.gain == 0:
            branch.gain = 0.0
    for branch in branches:
        if branch.left != 0 and branch.gain == 0:
            branches[branch.left].value = branches[branch.left + 1].value = branch.value
            branch.left = 0
    kept[0], n_kept, position = 0, 1, 0
    while position < n_kept:
        first_child = branches[kept[position]].left
        if first_child:
            kept[n_kept], kept[n_kept + 1] = first_child, first_child + 1
            n_kept += 2
        position += 1
    return n_kept


# MERGED from woodlot.trees.boosting.tree_buffer:
# Where kernels write finished trees, in the shared format.


_MOST_TREES = 64
_COUNTS = np.dtype([(name, np.int64) for name in ("trees", "nodes", "categories")])


class TreeBuffer(NamedTuple):
    """Trees that Python has yet to take."""

    counts: Array
    sizes: Integers
    nodes: Array
    values: Floats
    categories: Integers

    @classmethod
    def allocate(cls, most_nodes: int) -> Self:
        """With room for at least one tree of so many nodes."""
        n_nodes = max(most_nodes, 128 * _MOST_TREES)
        return cls(
            np.zeros(1, _COUNTS),
            np.empty(_MOST_TREES, np.int64),
            np.empty(n_nodes, NODE),
            np.empty((n_nodes, 1)),
            np.empty(2 * most_nodes * BYTE_BINS, np.int32),
        )

    def take(self) -> Trees:
        n_trees, n_nodes, n_listed = self.counts[0].tolist()
        self.counts[0] = 0
        parts = self.nodes[:n_nodes], self.values[:n_nodes], self.categories[:n_listed]
        return Trees.concatenate([Trees(self.sizes[:n_trees], *parts)])  # A copy.


@inline
def has_room(buffer: TreeBuffer, most_nodes: int) -> bool:
    count = buffer.counts[0]
    return bool(
        count.trees < len(buffer.sizes)
        and count.nodes + most_nodes <= len(buffer.nodes)
        and count.categories + most_nodes // 2 * BYTE_BINS <= len(buffer.categories)
    )


@kernel
def write_tree(
    tree: GrowingTree,
    n_kept: int,
    objective: Objective,
    bin_mapper: BinMapper,
    edges: Floats,
    buffer: TreeBuffer,
) -> None:
    count, unit = buffer.counts[0], unit_for(objective.heaviest, objective.full_bits)
    next_child = 1
    for source in tree.kept[:n_kept]:
        branch, node = tree.branches[source], buffer.nodes[count.nodes]
        node.weight, buffer.values[count.nodes, 0] = branch.weight * unit, branch.value
        node.feature, node.left, node.threshold, node.gain, node.n_listed = LEAF, 0, 0.0, 0.0, 0
        node.is_categorical = node.missing_goes_left = False
        count.nodes += 1
        if not branch.left:
            continue
        node.feature, node.left = bin_mapper.sources[branch.feature], next_child
        node.gain = branch.gain
        node.is_categorical = branch.is_categorical
        node.missing_goes_left = branch.missing_goes_left
        next_child += 2
        start, stop = bin_mapper.starts[branch.feature], bin_mapper.starts[branch.feature + 1]
        if not branch.is_categorical:
            only_missing = branch.last_left_bin == MISSING_BIN
            node.threshold = -np.inf if only_missing else edges[start + branch.last_left_bin]
            continue
        for code in range(MISSING_BIN + 1, stop - start):
            if tree.left_codes[source, code]:
                buffer.categories[count.categories] = bin_mapper.lowest[start + code]
                count.categories += 1
                node.n_listed += 1
    buffer.sizes[count.trees] = n_kept
    count.trees += 1
