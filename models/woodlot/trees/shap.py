"""Exact path-dependent Shapley values of a sum of trees (TreeSHAP; Lundberg, Erion and Lee 2018).

A feature that is left out sends a row down both sides of its splits, in the shares that training
rows took. Let each feature be known with chance t. A leaf is then reached with chance P(t), the
product over the features on its path of

    f(t) = t * follows + (1 - t) * share,

where `follows` is 1 if the row takes all of that feature's turns towards the leaf, and `share` is
the product of those turns' shares. A feature's Shapley value is the integral from 0 to 1 of
value * P * f'/f, summed over the leaves (Owen 1972). That is a polynomial, so a few Gauss-Legendre
points give it exactly. A turn changes f'/f alike for all the leaves below it, so one depth-first
pass settles each turn from their sum. The cost is nodes times depth, where the original algorithm
needs leaves times depth squared, and no step divides by a difference.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all, spans
from woodlot.trees.format import LEAF, Trees

_ROWS_PER_TASK = 16

_TURN = np.dtype(
    [
        ("node", np.int64),  # where the turn leads
        ("children_done", np.int64),
        ("earlier", np.int64),  # the level of the same feature's previous turn, or 0
        ("reach", np.float64),  # the share of all training rows that came this far
        ("share", np.float64),
        ("follows", np.bool_),
        ("row_goes_left", np.bool_),
    ],
    align=True,
)


class _Forest(NamedTuple):
    roots: Integers
    nodes: Array
    values: Floats
    categories: Integers
    listed_ends: Integers
    players: Integers
    points: Floats
    point_weights: Floats


class _Path(NamedTuple):
    """The way from the root to the node in hand. The tables are levels by points."""

    turns: Array
    chances: Floats
    """P so far."""
    inverses: Floats
    """1 / f for the turn's feature, while the row follows it."""
    below: Floats
    """The sum of value * P over the leaves visited below."""
    last_turns: Integers
    """For each player, the level of its latest turn, or 0."""


def tree_shap(
    trees: Trees, node_values: Floats, values: Array, players: Integers, n_threads: int = 1
) -> tuple[float, Floats]:
    """The trees' expected sum, and what each player adds to it for each row.

    `players` numbers the features; those with the same number are known or left out together.
    """
    is_used = np.add.reduceat(node_values != 0, trees.roots) > 0
    n_players, n_levels = int(players.max()) + 1, int(trees.depths().max()) + 1
    points, point_weights = roots_legendre(min(n_levels, n_players + 1) // 2 or 1)
    forest = _Forest(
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
        chances, inverses, below = np.ones((3, n_levels, len(points)))
        last_turns = np.zeros(n_players, np.int64)
        path = _Path(np.zeros(n_levels, _TURN), chances, inverses, below, last_turns)
        block = np.require(values[rows], np.float64, ["C", "W"])
        return _explain_rows(forest, path, block, contributions[rows])

    size = min(_ROWS_PER_TASK, -(-len(values) // n_threads))
    return run_all(explain, spans(len(values), size), n_threads)[0], contributions


@inline
def _goes_left(forest: _Forest, root: int, position: int, row: Floats) -> bool:
    node = forest.nodes[position]
    value = row[node.feature]
    if np.isnan(value):
        return bool(node.missing_goes_left)
    if not node.is_categorical:
        return bool(value <= node.threshold)
    if value < 0:
        left = root + node.left
        return bool(forest.nodes[left].weight > forest.nodes[left + 1].weight)
    low, high = forest.listed_ends[position] - node.n_listed, forest.listed_ends[position]
    while low < high:
        middle = (low + high) // 2
        if forest.categories[middle] == value:
            return True
        low, high = (middle + 1, high) if forest.categories[middle] < value else (low, middle)
    return False


@inline
def _descend(forest: _Forest, path: _Path, root: int, level: int) -> None:
    """Take the turn from the node at `level - 1` to its next child."""
    above, turn = path.turns[level - 1], path.turns[level]
    parent, is_left = forest.nodes[above.node], above.children_done == 0
    left, player = root + parent.left, forest.players[parent.feature]
    turn.node, turn.children_done = left + above.children_done, 0
    above.children_done += 1
    total = forest.nodes[left].weight + forest.nodes[left + 1].weight
    share = forest.nodes[turn.node].weight / total if total > 0 else 0.5

    turn.earlier, path.last_turns[player] = path.last_turns[player], level
    earlier = path.turns[turn.earlier]
    turn.reach, turn.share = above.reach * share, earlier.share * share
    turn.follows = earlier.follows and is_left == above.row_goes_left
    for point in range(len(forest.points)):
        growth = share
        if earlier.follows:
            t = forest.points[point]
            factor = t * turn.follows + (1 - t) * turn.share
            growth = factor * path.inverses[turn.earlier, point]
            path.inverses[level, point] = 1 / (factor if turn.follows else 1 - t)
        path.chances[level, point] = path.chances[level - 1, point] * growth
        path.below[level, point] = 0.0


@inline
def _ascend(forest: _Forest, path: _Path, level: int, contributions: Floats) -> None:
    """Credit the turn's feature for the leaves below, and hand their sum up."""
    turn = path.turns[level]
    earlier = path.turns[turn.earlier]
    player = forest.players[forest.nodes[path.turns[level - 1].node].feature]
    path.last_turns[player] = turn.earlier
    # Once the row has left the path, f'/f is -1 / (1 - t) whatever the share, and stays so.
    if earlier.follows:
        slope, credit = 1 - turn.share if turn.follows else -1.0, 0.0
        for point in range(len(forest.points)):
            change = slope * path.inverses[level, point]
            change -= (1 - earlier.share) * path.inverses[turn.earlier, point]
            credit += forest.point_weights[point] * path.below[level, point] * change
        contributions[player] += credit
    for point in range(len(forest.points)):
        path.below[level - 1, point] += path.below[level, point]


@kernel
def _explain_rows(forest: _Forest, path: _Path, values: Floats, contributions: Floats) -> float:
    """Add to each row's contributions, and return the trees' expected sum."""
    start, expected = path.turns[0], 0.0
    start.reach, start.share, start.follows = 1.0, 1.0, True
    for root in forest.roots:
        for row in range(len(values)):
            start.node, start.children_done, level = root, 0, 0
            while True:
                turn = path.turns[level]
                if forest.nodes[turn.node].feature == LEAF:
                    value = forest.values[turn.node]
                    expected += value * turn.reach if row == 0 else 0.0
                    for point in range(len(forest.points)):
                        path.below[level, point] = value * path.chances[level, point]
                elif turn.children_done < 2:
                    if turn.children_done == 0:
                        turn.row_goes_left = _goes_left(forest, root, turn.node, values[row])
                    level += 1
                    _descend(forest, path, root, level)
                    continue
                if level == 0:
                    break
                _ascend(forest, path, level, contributions[row])
                level -= 1
    return expected
