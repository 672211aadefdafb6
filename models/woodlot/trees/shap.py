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
"""

from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import LEAF, Trees

_ROWS_PER_TASK = 16

_EDGE = np.dtype(
    [
        ("node", np.int64),  # the node that the edge leads to
        ("children_done", np.int64),
        ("previous", np.int64),  # the level of the previous edge on the same feature, or 0
        ("reach", np.float64),  # the fraction of the training weight that reaches the node
        ("fraction", np.float64),  # as in f(t), over the feature's edges so far
        ("follows", np.bool_),
        ("row_goes_left", np.bool_),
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


class _Path(NamedTuple):
    """The edges from the root to the current node. The 2-D arrays are levels by points."""

    edges: Array
    probabilities: Floats
    """P(t) for the path down to each level."""
    inverses: Floats
    """1 / f(t) for the edge's feature. It is valid while the row follows that feature's edges."""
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
    )
    contributions = np.zeros((len(values), n_players))

    def explain(rows: slice) -> float:
        probabilities, inverses, leaf_sums = np.ones((3, n_levels, len(points)))
        last_edges = np.zeros(n_players, np.int64)
        path = _Path(np.zeros(n_levels, _EDGE), probabilities, inverses, leaf_sums, last_edges)
        block = np.require(values[rows], np.float64, ["C", "W"])
        return _explain_rows(model, path, block, contributions[rows])

    size = min(_ROWS_PER_TASK, -(-len(values) // n_threads))
    return run_all(explain, spans(len(values), size), n_threads)[0], contributions


@inline
def _goes_left(model: _ShapTrees, root: int, position: int, row: Floats) -> bool:
    """Apply a split to a row, by the rules in `woodlot.trees.format`."""
    node = model.nodes[position]
    value = row[node.feature]
    if np.isnan(value):
        return bool(node.missing_goes_left)
    if not node.is_categorical:
        return bool(value <= node.threshold)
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
def _descend(model: _ShapTrees, path: _Path, root: int, level: int) -> None:
    """Take the edge from the node at `level - 1` to its next unvisited child."""
    parent_edge, edge = path.edges[level - 1], path.edges[level]
    parent, is_left = model.nodes[parent_edge.node], parent_edge.children_done == 0
    left, player = root + parent.left, model.players[parent.feature]
    edge.node, edge.children_done = left + parent_edge.children_done, 0
    parent_edge.children_done += 1
    total = model.nodes[left].weight + model.nodes[left + 1].weight
    fraction = model.nodes[edge.node].weight / total if total > 0 else 0.5

    edge.previous, path.last_edges[player] = path.last_edges[player], level
    previous = path.edges[edge.previous]
    edge.reach, edge.fraction = parent_edge.reach * fraction, previous.fraction * fraction
    edge.follows = previous.follows and is_left == parent_edge.row_goes_left
    for point in range(len(model.points)):
        growth = fraction
        if previous.follows:
            t = model.points[point]
            factor = t * edge.follows + (1 - t) * edge.fraction
            growth = factor * path.inverses[edge.previous, point]
            path.inverses[level, point] = 1 / (factor if edge.follows else 1 - t)
        path.probabilities[level, point] = path.probabilities[level - 1, point] * growth
        path.leaf_sums[level, point] = 0.0


@inline
def _ascend(model: _ShapTrees, path: _Path, level: int, contributions: Floats) -> None:
    """Credit the edge's player for the leaves below it, and add their sum to the parent's."""
    edge = path.edges[level]
    previous = path.edges[edge.previous]
    player = model.players[model.nodes[path.edges[level - 1].node].feature]
    path.last_edges[player] = edge.previous
    # Once the row has left the path, f'/f is -1 / (1 - t), and later edges do not change it.
    if previous.follows:
        slope, credit = 1 - edge.fraction if edge.follows else -1.0, 0.0
        for point in range(len(model.points)):
            change = slope * path.inverses[level, point]
            change -= (1 - previous.fraction) * path.inverses[edge.previous, point]
            credit += model.point_weights[point] * path.leaf_sums[level, point] * change
        contributions[player] += credit
    for point in range(len(model.points)):
        path.leaf_sums[level - 1, point] += path.leaf_sums[level, point]


@kernel
def _explain_rows(model: _ShapTrees, path: _Path, values: Floats, contributions: Floats) -> float:
    """Add to each row's contributions, and return the trees' expected sum."""
    start, expected = path.edges[0], 0.0
    start.reach, start.fraction, start.follows = 1.0, 1.0, True
    for root in model.roots:
        for row in range(len(values)):
            start.node, start.children_done, level = root, 0, 0
            while True:
                edge = path.edges[level]
                if model.nodes[edge.node].feature == LEAF:
                    value = model.values[edge.node]
                    expected += value * edge.reach if row == 0 else 0.0
                    for point in range(len(model.points)):
                        path.leaf_sums[level, point] = value * path.probabilities[level, point]
                elif edge.children_done < 2:
                    if edge.children_done == 0:
                        edge.row_goes_left = _goes_left(model, root, edge.node, values[row])
                    level += 1
                    _descend(model, path, root, level)
                    continue
                if level == 0:
                    break
                _ascend(model, path, level, contributions[row])
                level -= 1
    return expected
