"""Turns the rows' scores into gradients and hessians, in whole units."""

import math
from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.state import PACKED_BITS, Units, pack, pair_of
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.simd import float_bits, float_from_bits

# Packing saves a quarter of the time. It is for tables whose sampling noise dwarfs the rounding,
# and lasts only while the average gradient and hessian are worth this many units.
_MIN_ROWS_TO_PACK = 10_000
_MIN_PACKED_UNITS = 256


class Objective(NamedTuple):
    """What the rows should reach, and where they stand."""

    link: int
    first_row: int
    """Where these rows begin among all of a run's, by which they are sampled."""
    targets: Floats
    weights: Floats
    heaviest: float
    lightest: float
    scores: Floats
    linked: Floats
    """The softmax of the scores when the round began, or else the scores themselves."""
    gradients: Integers
    """The rows' gradients and their hessians, packed together or apart."""
    full_bits: int
    """All the bits that a sum over the rows leaves, and that a float can be rounded to."""

    @classmethod
    def without_rows(cls, data: TrainingSet, *, may_pack: bool) -> Self:
        link = losses.LINKS.index(losses.link_for(data.n_classes))
        heaviest, lightest = float(data.weights.max()), float(data.weights.min())
        is_packed = may_pack and data.n_rows >= _MIN_ROWS_TO_PACK
        is_packed &= heaviest <= _MIN_PACKED_UNITS * lightest
        none, scores = np.empty(0), np.empty((1, 0))
        gradients = np.empty((1 if is_packed else 2, 0), np.int64)
        full_bits = min(62 - data.n_rows.bit_length(), 50)
        return cls(link, 0, none, none, heaviest, lightest, scores, scores, gradients, full_bits)

    def with_rows(self, data: TrainingSet, scores: Floats) -> Self:
        return self._replace(
            targets=np.asarray(data.targets, np.float64),
            weights=data.weights,
            scores=scores,
            linked=np.empty_like(scores) if self.link == losses.SOFTMAX else scores,
            gradients=np.empty((len(self.gradients), data.n_rows), np.int64),
        )

    def unpacked(self) -> Self:
        return self._replace(gradients=np.empty((2, len(self.targets)), np.int64))


class Start(NamedTuple):
    """The raw scores that boosting starts from: a constant, or an earlier model's."""

    base: Floats
    init_model: TreeEnsemble | None = None

    def scores(self, values: Array, n_threads: int = 1) -> Floats:
        """Outputs by rows."""
        if self.init_model is None:
            return np.repeat(self.base[:, None], values.shape[0], axis=1)
        return np.ascontiguousarray(self.init_model.raw_scores(values, n_threads).T)


class Totals(NamedTuple):
    """Over the rows that a tree is grown on."""

    rows: int
    gradient: int
    hessian: int
    size: int
    """Of the absolute gradients."""
    square: int
    """Of the gradients, each first cut to `PACKED_BITS`."""


@inline
def unit_for(largest: float, bits: int) -> float:
    """The finest power of two in which values up to `largest` fit so many bits."""
    return math.ldexp(1.0, max(math.frexp(largest)[1] - bits, -1000))


@inline
def _bits(objective: Objective) -> int:
    return PACKED_BITS if len(objective.gradients) == 1 else objective.full_bits


@inline
def largest_of(objective: Objective, share: slice) -> float:
    """A bound on the size of some rows' gradients."""
    if objective.link != losses.IDENTITY:
        return objective.heaviest
    scores, targets = objective.scores[0][share.start :], objective.targets[share.start :]
    weights = objective.weights[share.start :]
    largest_bits = 0  # These sort as the sizes do, and their maximum vectorises.
    for row in range(share.stop - share.start):
        size = abs(scores[row] - targets[row]) * weights[row]
        largest_bits = max(largest_bits, float_bits(size))
    return float(float_from_bits(largest_bits))


@kernel
def choose_units(objective: Objective, largest_by_shard: Floats) -> Units:
    largest, bits = 0.0, _bits(objective)
    for size in largest_by_shard:
        largest = max(largest, size)
    return Units(unit_for(largest, bits), unit_for(objective.heaviest, bits), 0.0)


@inline
def write_gradients(objective: Objective, output: int, units: Units, share: slice) -> None:
    if objective.link == losses.SOFTMAX and output == 0:
        losses.write_softmax(objective.scores, share, objective.linked)
    start, scales = share.start, (1 / units.gradient, 1 / units.hessian)
    link, scores, targets = (
        objective.link,
        objective.linked[output][start:],
        objective.targets[start:],
    )
    weights, gradients = objective.weights[start:], objective.gradients
    firsts, seconds = gradients[0][start:], gradients[-1][start:]
    if len(gradients) == 1:
        for row in range(share.stop - start):
            pair = losses.derivatives(link, output, scores[row], targets[row])
            gradient, hessian = _in_units(pair, weights[row], scales)
            firsts[row] = pack(gradient, hessian)
    else:
        for row in range(share.stop - start):
            pair = losses.derivatives(link, output, scores[row], targets[row])
            firsts[row], seconds[row] = _in_units(pair, weights[row], scales)


@inline
def _in_units(
    pair: tuple[float, float], weight: float, scales: tuple[float, float]
) -> tuple[int, int]:
    # At least 1, so that a bin has a hessian exactly when it has rows.
    return _nearest(pair[0] * weight * scales[0]), _nearest(max(pair[1] * weight * scales[1], 1.0))


@inline
def _nearest(value: float) -> int:
    """Unlike `int`, this vectorises without AVX-512."""
    return int(float_bits(value + losses.ROUNDER) - float_bits(losses.ROUNDER))


@inline
def sum_rows(objective: Objective, rows: Integers) -> Totals:
    gradients, hessians, sizes, squares = 0, 0, 0, 0
    spare_bits = _bits(objective) - PACKED_BITS
    for position in range(len(rows)):
        gradient, hessian = pair_of(objective.gradients, rows[position])
        gradients, hessians, sizes = gradients + gradient, hessians + hessian, sizes + abs(gradient)
        squares += (gradient >> spare_bits) * (gradient >> spare_bits)
    return Totals(len(rows), gradients, hessians, sizes, squares)


@kernel
def add_totals(by_shard: Integers) -> Totals:
    """This uses up the first shard's."""
    sums = by_shard[0]
    for own in by_shard[1:]:
        for field in range(len(sums)):
            sums[field] += own[field]
    return Totals(sums[0], sums[1], sums[2], sums[3], sums[4])


@kernel
def is_too_coarse(objective: Objective, totals: Totals) -> bool:
    """Whether packing would round the usual row's gradient or hessian too much."""
    least = _MIN_PACKED_UNITS * totals.rows
    return len(objective.gradients) == 1 and min(totals.hessian, totals.size) < least


@kernel
def with_chance_gain(objective: Objective, units: Units, totals: Totals) -> Units:
    cut_unit = math.ldexp(units.gradient, _bits(objective) - PACKED_BITS)
    ratio = totals.square / max(totals.hessian, 1)
    return Units(units.gradient, units.hessian, ratio * cut_unit / units.hessian * cut_unit)
