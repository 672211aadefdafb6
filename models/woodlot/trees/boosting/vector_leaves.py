"""Multiclass boosting with one tree a round, whose leaves hold a value for each class.

Each round projects the rows' gradients on one random direction among the classes, as SketchBoost
does (Iosipoi and Vakhrushev 2022). The grower finds a tree's splits from that projection. Then
each leaf takes a Newton step for every class.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.objectives.compiled import fast_exp
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting.finishing import TreeBuffer
from woodlot.trees.boosting.state import TreeParams
from woodlot.trees.format import LEAF
from woodlot.trees.partition import append_right_rows
from woodlot.trees.randomness import derive_key, uniform
from woodlot.trees.simd import add_pair

_MIN_PROBABILITY = 1e-100  # A zero could never rise again, and a subnormal number is slow.
_MIN_COMPONENT = 1e-9  # A direction has this much noise, so that it is never all zeros.
_MAX_VALUE = 10.0  # Without `reg_lambda`, a vanishing hessian would make a step of any size.


class SoftmaxRows(NamedTuple):
    """Rows with their current probabilities, which stand in for raw scores.

    A tree multiplies them by the exponentials of its values, so `exp` runs for leaves, not rows.
    """

    columns: Floats
    """The feature values, as features by rows."""
    labels: Integers
    weights: Floats
    probabilities: Floats
    """Classes by rows."""
    leaves: Integers
    """Each row's leaf in the latest tree."""
    order: Integers
    """Scratch: the rows, partitioned by node, and as many spare places."""
    totals: Floats
    """Scratch."""

    @classmethod
    def of(cls, values: Array, labels: Array, weights: Floats, scores: Floats) -> Self:
        return cls(
            np.array(values.T, np.float64, order="C"),
            np.array(labels, np.int64),
            np.array(weights, np.float64),
            np.ascontiguousarray(softmax(scores, axis=0)),
            np.empty(len(labels), np.uint32),
            np.empty((2, len(labels)), np.uint32),
            np.empty(len(labels)),
        )


class VectorLeaves(NamedTuple):
    """The state of a run. Without rows, it stands for a run with ordinary leaves."""

    training: SoftmaxRows
    validation: SoftmaxRows
    losses: Floats
    """The mean validation loss after each round."""
    direction: Floats
    projection: Floats
    """The training rows' gradients and hessians along `direction`, with shape (2, rows)."""
    extents: Integers
    """Where each node's rows start and stop in `SoftmaxRows.order`."""
    sums: Floats
    """The gradient and the hessian, for each class and node."""
    factors: Floats
    """Scratch, for each node."""
    shrinks_by_gain: bool
    """Whether to apply `_shrink_by_gain`."""

    @classmethod
    def of(
        cls, training: SoftmaxRows, validation: SoftmaxRows, max_rounds: int, shrinks_by_gain: bool
    ) -> Self:
        """It has no room for nodes until `with_capacity`."""
        n_classes, n_rows = training.probabilities.shape
        losses = np.empty(max_rounds if len(validation.labels) else 0)
        by_node = np.empty((0, 2), np.int64), np.empty((n_classes, 0, 2)), np.empty(0)
        direction, projection = np.empty(n_classes), np.empty((2, n_rows))
        return cls(training, validation, losses, direction, projection, *by_node, shrinks_by_gain)

    @classmethod
    def unused(cls) -> Self:
        no_rows = SoftmaxRows.of(np.empty((0, 0)), np.empty(0), np.empty(0), np.empty((1, 0)))
        return cls.of(no_rows, no_rows, 0, shrinks_by_gain=False)

    def with_capacity(self, n_nodes: int) -> Self:
        extents, sums = np.empty((n_nodes, 2), np.int64), np.empty((len(self.sums), n_nodes, 2))
        return self._replace(extents=extents, sums=sums, factors=np.empty(n_nodes))


@kernel
def start_round(state: VectorLeaves, nodes: Array, values: Floats, seed: int, index: int) -> None:
    """Write a round's projection, given the nodes and values of the tree before it, if any."""
    _choose_direction(nodes, values, derive_key(~seed, index), state.direction)
    _project(state.training, state.direction, state.projection[0], state.projection[1])


@kernel
def finish_round(state: VectorLeaves, params: TreeParams, buffer: TreeBuffer, index: int) -> None:
    """Write the values of the buffer's last tree, add it to all rows, and start the next round."""
    count, n_listed = buffer.counts[0], 0
    span = slice(count.nodes - buffer.sizes[count.trees - 1], count.nodes)
    nodes, values = buffer.nodes[span], buffer.values[span]
    for node in nodes:
        n_listed += node.n_listed
    categories = buffer.categories[count.categories - n_listed : count.categories]
    _find_leaves(state.training, nodes, categories, state.extents)
    rate, reg_lambda = params.learning_rate, params.reg_lambda
    _newton_steps(state.training, nodes, rate, reg_lambda, state.sums, values)
    if state.shrinks_by_gain:
        _shrink_by_gain(nodes, reg_lambda, state.sums, values)
    _add_tree(state.training, values, state.factors)
    if len(state.losses):
        _find_leaves(state.validation, nodes, categories, state.extents)
        _add_tree(state.validation, values, state.factors)
        state.losses[index] = _mean_log_loss(state.validation)
    start_round(state, nodes, values, params.seed, index + 1)


@kernel
def _choose_direction(nodes: Array, values: Floats, key: int, direction: Floats) -> None:
    """Write a unit vector: a random mix of the steps that the last tree's nodes took.

    That favours the classes that have most left to learn. Where the last tree had no split, any
    direction may be drawn. It sums to 0, since adding to all raw scores changes nothing.
    """
    total, squares = 0.0, 0.0
    for label in range(len(direction)):
        direction[label] = _MIN_COMPONENT * uniform(key, -1 - label)
    for node_id in range(1, len(nodes)):
        factor = (uniform(key, node_id) - 0.5) * math.sqrt(nodes[node_id].weight / nodes[0].weight)
        for label in range(len(direction)):
            direction[label] += factor * values[node_id, label]
    for component in direction:
        total += component
    for label in range(len(direction)):
        direction[label] -= total / len(direction)
        squares += direction[label] ** 2
    for label in range(len(direction)):
        direction[label] /= math.sqrt(squares)


@kernel
def _project(rows: SoftmaxRows, direction: Floats, gradients: Floats, hessians: Floats) -> None:
    """Write each row's first and second derivative of the log loss along `direction`."""
    gradients[:], hessians[:] = 0.0, 0.0
    for label, component in enumerate(direction):
        probabilities = rows.probabilities[label]
        for row in range(len(gradients)):
            gradients[row] += probabilities[row] * component
            hessians[row] += probabilities[row] * component * component
    for row in range(len(gradients)):
        # The hessian is doubled, as it is for the leaves.
        hessians[row] = 2 * max(hessians[row] - gradients[row] * gradients[row], 0.0)
        gradients[row] -= direction[rows.labels[row]]


@kernel
def _find_leaves(rows: SoftmaxRows, nodes: Array, categories: Integers, extents: Integers) -> None:
    """Fill `rows.leaves`, by partitioning the rows among the nodes."""
    order, spare = rows.order[0], rows.order[1]
    for row in range(len(order)):
        order[row] = row
    extents[0, 0], extents[0, 1], first_listed = 0, len(order), 0
    for node_id, node in enumerate(nodes):
        start, stop = extents[node_id, 0], extents[node_id, 1]
        own = order[start:stop]
        if node.feature == LEAF:
            for row in own:
                rows.leaves[row] = node_id
            continue
        listed = categories[first_listed : first_listed + node.n_listed]
        first_listed += node.n_listed
        column, threshold, n_left = rows.columns[node.feature], node.threshold, 0
        is_categorical, missing_goes_left = node.is_categorical, node.missing_goes_left
        for position in range(len(own)):
            row = own[position]
            value = column[row]
            goes_left = _is_listed(value, listed) if is_categorical else value <= threshold
            own[np.uint64(n_left)] = spare[np.uint64(position - n_left)] = row
            n_left += goes_left | (math.isnan(value) & missing_goes_left)
        append_right_rows(own, n_left, spare)
        extents[node.left, 0], extents[node.left + 1, 1] = start, stop
        extents[node.left, 1] = extents[node.left + 1, 0] = start + n_left


@inline
def _is_listed(value: float, listed: Integers) -> bool:
    is_listed = False
    for category in listed:
        is_listed |= category == value
    return is_listed


@kernel
def _newton_steps(
    rows: SoftmaxRows, nodes: Array, rate: float, reg_lambda: float, sums: Floats, values: Floats
) -> None:
    """Write `values`, as nodes by classes."""
    leaves, weights, n_nodes = rows.leaves, rows.weights, len(nodes)
    for label in range(len(rows.probabilities)):
        probabilities = rows.probabilities[label]
        own = sums[label]
        own[:n_nodes] = 0.0
        for row in range(len(leaves)):
            weighted = weights[row] * probabilities[row]
            add_pair(own, 2 * np.int64(leaves[row]), weighted, weighted * (1 - probabilities[row]))
    for row in range(len(leaves)):
        sums[rows.labels[row], leaves[row], 0] -= weights[row]
    for label in range(len(sums)):
        own = sums[label]
        for node_id in range(n_nodes - 1, -1, -1):
            if nodes[node_id].feature != LEAF:
                left = nodes[node_id].left
                own[node_id, 0] = own[left, 0] + own[left + 1, 0]
                own[node_id, 1] = own[left, 1] + own[left + 1, 1]
            # The hessian is doubled, as in XGBoost, because all classes take their step at once.
            step = -own[node_id, 0] / max(2 * own[node_id, 1] + reg_lambda, _MIN_PROBABILITY)
            values[node_id, label] = min(max(rate * step, -_MAX_VALUE), _MAX_VALUE)


@kernel
def _shrink_by_gain(nodes: Array, reg_lambda: float, sums: Floats, values: Floats) -> None:
    """Shrink a split's effect on each class, by how its gain compares with the best class's.

    Where classes depend on different features, a split that serves one is noise to the others.
    """
    n_classes = values.shape[1]
    for node_id in range(len(nodes) - 1, -1, -1):  # Children become differences from their parent.
        if nodes[node_id].feature == LEAF:
            continue
        left, best_gain = nodes[node_id].left, _MIN_PROBABILITY
        for label in range(n_classes):
            best_gain = max(best_gain, _gain(left, label, reg_lambda, sums, values))
        for label in range(n_classes):
            gain = _gain(left, label, reg_lambda, sums, values)
            factor = 2 * gain / (gain + best_gain)
            for child in range(left, left + 2):
                values[child, label] = factor * (values[child, label] - values[node_id, label])
    for node_id, node in enumerate(nodes):
        if node.feature != LEAF:
            for label in range(n_classes):
                values[node.left, label] += values[node_id, label]
                values[node.left + 1, label] += values[node_id, label]


@inline
def _gain(left: int, label: int, reg_lambda: float, sums: Floats, values: Floats) -> float:
    """What one class gains from a node and its sibling having different values, up to a factor."""
    first, second = 2 * sums[label, left, 1] + reg_lambda, 2 * sums[label, left + 1, 1] + reg_lambda
    difference = values[left, label] - values[left + 1, label]
    return float(difference**2 * first * second / max(first + second, _MIN_PROBABILITY))


@kernel
def _add_tree(rows: SoftmaxRows, values: Floats, factors: Floats) -> None:
    """Update the probabilities by the values of the rows' leaves."""
    leaves, totals = rows.leaves, rows.totals
    totals[:] = 0.0
    for label in range(len(rows.probabilities)):
        probabilities = rows.probabilities[label]
        for node_id in range(len(values)):
            factors[node_id] = values[node_id, label]
        for node_id in range(len(values)):
            factors[node_id] = fast_exp(factors[node_id])
        for row in range(len(leaves)):
            probabilities[row] *= factors[leaves[row]]
            totals[row] += probabilities[row]
    for row in range(len(leaves)):
        totals[row] = 1 / totals[row]
    for label in range(len(rows.probabilities)):
        probabilities = rows.probabilities[label]
        for row in range(len(leaves)):
            probabilities[row] = max(probabilities[row] * totals[row], _MIN_PROBABILITY)


@kernel
def _mean_log_loss(rows: SoftmaxRows) -> float:
    total, total_weight = 0.0, 0.0
    for row, weight in enumerate(rows.weights):
        total -= weight * math.log(rows.probabilities[rows.labels[row], row])
        total_weight += weight
    return total / total_weight
