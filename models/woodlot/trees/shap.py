"""Exact path-dependent Shapley values of a sum of trees (TreeSHAP; Lundberg, Erion and Lee 2018).

When a feature is unknown, a row goes down both sides of its splits, in proportion to the training
weight of each side. Let each feature be known with probability t. A leaf is then reached with
probability P(t), the product over the features on its path of

    f(t) = t * follows + (1 - t) * fraction,

where `follows` is 1 if the row takes all of that feature's edges on the path, and `fraction` is the
product of those edges' weight fractions. A feature's Shapley value is the integral from 0 to 1 of
value * P * f'/f, summed over the leaves (Owen 1972). The integrand is a polynomial, so
Gauss-Legendre quadrature with a few points is exact. An edge changes f'/f equally for all the
leaves below it, so one depth-first pass credits each edge from the sum over those leaves. The cost
is nodes times depth, against leaves times depth squared for the original algorithm, and no step
divides by a difference.

Every row visits every node, so one pass serves `LANES` rows, one in each lane of a SIMD vector.
Lanes never mix, so a row's result does not depend on its batch.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, inline_for, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import LEAF, Trees
from woodlot.trees.simd import LANES, Vector, load, store, where

# A path takes 256 bytes per level and point for a block. Past 32 MB, rows go one at a time.
_MAX_BLOCK_PATH = 2**17

_EDGE = np.dtype(
    [
        ("node", np.int64),  # the node that the edge leads to
        ("player", np.int64),
        ("children_done", np.int64),
        ("previous", np.int64),  # the level of the previous edge on the same feature, or 0
        ("reach", np.float64),  # the fraction of the training weight that reaches the node
        ("fraction", np.float64),  # as in f(t), over the feature's edges so far
    ],
    align=True,
)


class _ShapTrees(NamedTuple):
    """The kernel's read-only inputs: the trees, and the quadrature points on (0, 1)."""

    roots: Integers
    nodes: Array
    values: Floats
    categories: Integers
    listed_ends: Integers
    players: Integers
    points: Floats
    point_weights: Floats
    leaving_weights: Floats
    """Each point's weight over 1 - t."""


class _Block(NamedTuple):
    """Up to `LANES` rows, as features by lanes. The lanes from `n_rows` on are padding."""

    values: Floats
    n_rows: int


class _OneRow(NamedTuple):
    """A block of one lane. The kernel compiles to scalar code for it, with the same results."""

    values: Floats
    n_rows: int


_Rows = _Block | _OneRow


class _Path(NamedTuple):
    """The edges from the root to the current node. Axes are in the order level, point, lane."""

    edges: Array
    follows: Floats
    """As in f(t), over the feature's edges so far. It is 1 for every row at the root."""
    goes_left: Floats
    """1 for the rows that go left at each level's node, and 0 for the others."""
    probabilities: Floats
    """P(t) for the path down to each level."""
    inverses: Floats
    """1 / f(t) for the edge's feature, which is the same for all the rows that follow its edges."""
    leaf_sums: Floats
    """The sum of value * P(t) over the leaves visited so far below each level."""
    last_edges: Integers
    """For each player, the level of its deepest edge on the path, or 0."""


def tree_shap(
    trees: Trees, node_values: Floats, values: Array, players: Integers, n_threads: int = 1
) -> tuple[float, Floats]:
    """The expected sum of the trees, and the Shapley values as rows by players.

    `players` maps each feature to a player. Features of one player are known or unknown together.
    """
    is_used = np.add.reduceat(node_values != 0, trees.roots) > 0
    n_players, n_levels = int(players.max()) + 1, int(trees.depths().max()) + 1
    points, point_weights = roots_legendre(min(n_levels, n_players + 1) // 2 or 1)
    model = _ShapTrees(
        trees.roots[is_used],
        trees.nodes,
        node_values,
        trees.categories,
        np.cumsum(trees.nodes["n_listed"], dtype=np.int64),
        players,
        (points + 1) / 2,
        point_weights / 2,
        point_weights / (1 - points),
    )
    contributions = np.zeros((len(values), n_players))

    def explain(rows: slice) -> float:
        n_rows = rows.stop - rows.start
        kind, n_lanes = (_Block, LANES) if n_rows > 1 else (_OneRow, 1)
        probabilities, leaf_sums = np.ones((2, n_levels, len(points), n_lanes))
        follows, goes_left = np.ones((2, n_levels, n_lanes))
        edges, last_edges = np.zeros(n_levels, _EDGE), np.zeros(n_players, np.int64)
        inverses = np.ones((n_levels, len(points)))
        path = _Path(edges, follows, goes_left, probabilities, inverses, leaf_sums, last_edges)
        block = kind(np.zeros((values.shape[1], n_lanes)), n_rows)
        block.values[:, :n_rows] = values[rows].T
        sums = np.zeros((n_players, n_lanes))
        expected = _explain_rows(model, path, block, sums)
        contributions[rows] = sums.T[:n_rows]
        return expected

    size = LANES if n_levels * len(points) <= _MAX_BLOCK_PATH else 1
    return run_all(explain, spans(len(values), size), n_threads)[0], contributions


@inline_for(_Block)
def _load(rows: _Rows, array: Floats, index: int) -> Vector:
    """One number for each row, at a flat index over all the axes but the lanes."""
    return load(array, index * LANES)


@inline_for(_OneRow, variant_of=_load)
def _load_one(rows: _Rows, array: Floats, index: int) -> Vector:
    return array.flat[index]


@inline_for(_Block)
def _store(rows: _Rows, array: Floats, index: int, numbers: Vector) -> None:
    store(array, index * LANES, numbers)


@inline_for(_OneRow, variant_of=_store)
def _store_one(rows: _Rows, array: Floats, index: int, numbers: Vector) -> None:
    array.flat[index] = numbers


@inline
def _category_goes_left(model: _ShapTrees, root: int, position: int, value: float) -> bool:
    """Apply a categorical split to a value, by the rules in `woodlot.trees.format`."""
    node = model.nodes[position]
    if np.isnan(value):
        return bool(node.missing_goes_left)
    if value < 0:
        left = root + node.left
        return bool(model.nodes[left].weight > model.nodes[left + 1].weight)
    low, high = model.listed_ends[position] - node.n_listed, model.listed_ends[position]
    while low < high:
        middle = (low + high) // 2
        if model.categories[middle] == value:
            return True
        low, high = (middle + 1, high) if model.categories[middle] < value else (low, middle)
    return False


@inline
def _split_rows(model: _ShapTrees, path: _Path, rows: _Rows, root: int, level: int) -> None:
    """Record which rows go left at the node at `level`."""
    position = path.edges[level].node
    node = model.nodes[position]
    if node.is_categorical:
        for row in range(rows.n_rows):
            value = rows.values[node.feature, row]
            path.goes_left[level, row] = _category_goes_left(model, root, position, value)
        return
    values, ones = _load(rows, rows.values, node.feature), _load(rows, path.follows, 0)
    if node.missing_goes_left:  # Every comparison with a missing value is false.
        _store(rows, path.goes_left, level, where(values > node.threshold, 0.0, ones))
    else:
        _store(rows, path.goes_left, level, where(values <= node.threshold, ones, 0.0))


@inline
def _descend(model: _ShapTrees, path: _Path, rows: _Rows, root: int, level: int) -> float:
    """Take the edge from the node at `level - 1` to its next unvisited child.

    Returns what the child adds to the expected sum.
    """
    parent_edge, edge = path.edges[level - 1], path.edges[level]
    parent, side = model.nodes[parent_edge.node], parent_edge.children_done
    left, player = root + parent.left, model.players[parent.feature]
    edge.node, edge.player, edge.children_done = left + side, player, 0
    parent_edge.children_done += 1
    total = model.nodes[left].weight + model.nodes[left + 1].weight
    fraction = model.nodes[edge.node].weight / total if total > 0 else 0.5
    value = model.values[edge.node] if model.nodes[edge.node].feature == LEAF else 0.0

    previous, path.last_edges[player] = path.last_edges[player], level
    combined = path.edges[previous].fraction * fraction
    edge.previous, edge.reach, edge.fraction = previous, parent_edge.reach * fraction, combined
    followed = _load(rows, path.follows, previous)
    goes_left = _load(rows, path.goes_left, level - 1)
    follows = followed * (1.0 - goes_left if side else goes_left)
    _store(rows, path.follows, level, follows)
    # For a row that has already left the feature's edges, f(t) just shrinks by the fraction.
    shrinkage, n_points = (1.0 - followed) * fraction, len(model.points)
    for point in range(n_points):
        t, at = model.points[point], level * n_points + point
        inverse = path.inverses[previous, point]
        path.inverses[level, point] = 1 / (t + (1 - t) * combined)
        growth = follows * (t * inverse) + followed * ((1 - t) * combined * inverse) + shrinkage
        probabilities = _load(rows, path.probabilities, at - n_points) * growth
        _store(rows, path.probabilities, at, probabilities)
        _store(rows, path.leaf_sums, at, probabilities * value)
    return float(value * edge.reach)


@inline
def _ascend(model: _ShapTrees, path: _Path, rows: _Rows, level: int, contributions: Floats) -> None:
    """Credit the edge's player for the leaves below it, and add their sum to the parent's."""
    edge, n_points = path.edges[level], len(model.points)
    player, previous = edge.player, edge.previous
    path.last_edges[player] = previous
    # The edge changes f'/f by `loss / (f * previous f)` for a row that follows it, and by
    # `-1 / ((1 - t) * previous f)` for a row that leaves here. Later edges do not change it again.
    loss = path.edges[previous].fraction - edge.fraction
    follows, followed = _load(rows, path.follows, level), _load(rows, path.follows, previous)
    if_follows = if_leaves = 0.0 * follows
    for point in range(n_points):
        at = level * n_points + point
        sums, inverse = _load(rows, path.leaf_sums, at), path.inverses[previous, point]
        weight = model.point_weights[point] * inverse * path.inverses[level, point]
        if_follows = if_follows + sums * weight
        if_leaves = if_leaves + sums * (model.leaving_weights[point] * inverse)
        above = at - n_points
        _store(rows, path.leaf_sums, above, _load(rows, path.leaf_sums, above) + sums)
    credits = follows * loss * if_follows - (followed - follows) * if_leaves
    _store(rows, contributions, player, _load(rows, contributions, player) + credits)


@kernel
def _explain_rows(model: _ShapTrees, path: _Path, rows: _Rows, contributions: Floats) -> float:
    """Add to the contributions, which are players by lanes, and return the trees' expected sum."""
    start, expected = path.edges[0], 0.0
    start.reach, start.fraction = 1.0, 1.0
    for root in model.roots:
        start.node, start.children_done, level = root, 0, 0
        expected += model.values[root] if model.nodes[root].feature == LEAF else 0.0
        while True:
            edge = path.edges[level]
            if model.nodes[edge.node].feature != LEAF and edge.children_done < 2:
                if edge.children_done == 0:
                    _split_rows(model, path, rows, root, level)
                level += 1
                expected += _descend(model, path, rows, root, level)
            elif level > 0:
                _ascend(model, path, rows, level, contributions)
                level -= 1
            else:
                break
    return expected
