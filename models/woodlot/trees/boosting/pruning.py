"""Prunes a fully grown tree by `gamma`."""

from woodlot.jit import kernel
from woodlot.trees.boosting.state import GrowingTree
from woodlot.trees.coding import MISSING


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
        tree.left_codes[node, MISSING] = branch.missing_goes_left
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
