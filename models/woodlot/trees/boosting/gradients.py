"""Computes the rows' gradients and hessians, and quantises them to integers.

Before each tree, a scale is chosen that fits the largest weighted gradient and hessian into the
available bits. The largest values come from the objective's bounds, or else from `measure_ranges`.
So tiny targets and heavy weights keep their precision.

On large tables a row's gradient and hessian are packed into one integer, at 17 bits each, which
saves a quarter of the time. Once that proves too coarse, the run goes on unpacked. An objective
with unbounded hessians is never packed: under a log link, rows with small predictions would round
to zero while the mean still looked precise, although they need steps as large as any other row's.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.compiled import (
    ROUNDING_OFFSET,
    CompiledObjective,
    write_derivatives,
    write_softmax,
)
from woodlot.objectives.links import SOFTMAX
from woodlot.predictor import RawScorePredictor
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.boosting.state import GRADIENT, HESSIAN
from woodlot.trees.simd import float_bits, float_from_bits

PACKED_BITS = 17
MAX_PACKED_ROWS = 16_000
"""How many packed pairs can be added before either half overflows its 32 bits."""

# Packing is for tables whose sampling noise is far larger than the rounding error. It lasts only
# while the mean absolute gradient and the mean hessian are at least this large as integers.
_MIN_ROWS_TO_PACK = 10_000
_MIN_PACKED_MEAN = 256

_CHUNK_ROWS = 512  # The objective is called on this many rows, whose results stay in the L1 cache.


class InitialScores(NamedTuple):
    """The raw scores that boosting starts from: the base score, or those of an earlier model."""

    base_score: Floats
    init_model: RawScorePredictor | None = None

    def for_rows(self, values: Array, n_threads: int = 1) -> Floats:
        """Shape (outputs, rows)."""
        if self.init_model is None:
            return np.repeat(self.base_score[:, None], values.shape[0], axis=1)
        return np.ascontiguousarray(self.init_model.raw_scores(values, n_threads).T)


class RowState(NamedTuple):
    """The per-row arrays of all the rows in memory, or of one block of a streamed table."""

    objective: CompiledObjective
    uses_softmax: bool
    first_row: int
    """The position of these rows among all training rows, which seeds their subsampling."""
    targets: Floats
    weights: Floats
    scores: Floats
    """Shape (outputs, rows)."""
    probabilities: Floats
    """Under the softmax link, the class probabilities at the start of the round."""
    gradients: Integers
    """Shape (1, rows) for packed pairs, or (2, rows) for the gradients and then the hessians."""
    given_derivatives: Floats
    """Empty, or the gradients and hessians to use in place of the objective's, as (2, rows)."""

    @classmethod
    def of(
        cls,
        objective: SecondOrderObjective,
        targets: Array,
        weights: Floats,
        scores: Floats,
        first_row: int = 0,
    ) -> Self:
        """The last three arrays start empty, for the caller to add."""
        targets = np.require(targets, np.float64, ["C", "W"])
        empty = np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty((0, 0))
        uses_softmax = objective.link is SOFTMAX
        return cls(objective.compiled(), uses_softmax, first_row, targets, weights, scores, *empty)


class Quantiser(NamedTuple):
    """What decides the precision of a run's integers."""

    max_gradient: float
    """A bound on the absolute weighted gradients, or infinity if they must be measured."""
    max_hessian: float
    max_weight: float
    has_equal_weights: bool
    is_packed: bool
    unpacked_bits: int
    """The most bits that a float can be rounded to, and that a sum over all rows has room for."""

    @classmethod
    def of(cls, objective: SecondOrderObjective, weights: Floats, *, may_pack: bool) -> Self:
        max_weight, min_weight = float(weights.max()), float(weights.min())
        bounds = objective.max_gradient, objective.max_hessian
        assert objective.link is not SOFTMAX or None not in bounds, "softmax needs both bounds"
        max_gradient, max_hessian = ((bound or math.inf) * max_weight for bound in bounds)
        is_packed = may_pack and len(weights) >= _MIN_ROWS_TO_PACK and max_hessian < math.inf
        is_packed &= max_weight <= _MIN_PACKED_MEAN * min_weight
        bits = min(62 - len(weights).bit_length(), 50)
        return cls(max_gradient, max_hessian, max_weight, min_weight == max_weight, is_packed, bits)

    @property
    def needs_measuring(self) -> bool:
        return math.inf in (self.max_gradient, self.max_hessian)

    def gradients_shape(self, n_rows: int) -> tuple[int, int]:
        return 1 if self.is_packed else 2, n_rows


class GradientScale(NamedTuple):
    """One tree's factors from integer sums back to real gradients and hessians."""

    gradient: float
    hessian: float
    random_gain: float
    """The expected gain of a random split."""


class RootSums(NamedTuple):
    """Integer sums over the rows that a tree is grown on."""

    n_rows: int
    gradient: int
    hessian: int
    absolute_gradient: int
    squared_gradient: int
    """Each gradient is first cut to `PACKED_BITS`, so that the sum cannot overflow."""


def new_derivative_buffer() -> Floats:
    """One thread's room for the gradients and hessians of a chunk of rows, before quantisation."""
    return np.empty((2, _CHUNK_ROWS))


@inline
def measure_ranges(
    state: RowState, quantiser: Quantiser, rows: slice, buffer: Floats, ranges: Floats
) -> None:
    """Write the rows' largest absolute weighted gradient and hessian, where there is no bound."""
    ranges[GRADIENT] = ranges[HESSIAN] = 0.0
    is_unbounded = quantiser.max_gradient == math.inf, quantiser.max_hessian == math.inf
    if not (is_unbounded[GRADIENT] or is_unbounded[HESSIAN]):
        return
    for start in range(rows.start, rows.stop, _CHUNK_ROWS):
        chunk = slice(start, min(start + _CHUNK_ROWS, rows.stop))
        _compute_derivatives(state, 0, chunk, buffer)
        for which in range(2):
            if is_unbounded[which]:
                ranges[which] = _max_weighted(buffer[which], state.weights[chunk], ranges[which])


@inline
def _max_weighted(values: Floats, weights: Floats, at_least: float) -> float:
    # The bits of non-negative floats sort as the floats do, and an integer maximum vectorises.
    max_bits = float_bits(at_least)
    for row in range(len(weights)):
        max_bits = max(max_bits, float_bits(abs(values[row]) * weights[row]))
    return float(float_from_bits(max_bits))


@kernel
def choose_scale(quantiser: Quantiser, ranges_by_shard: Floats) -> GradientScale:
    """The finest scale that fits every row. `with_random_gain` fills in the last field."""
    gradient = _largest(quantiser.max_gradient, ranges_by_shard[:, GRADIENT])
    hessian = _largest(quantiser.max_hessian, ranges_by_shard[:, HESSIAN])
    bits = _bits(quantiser)
    return GradientScale(_step_size(gradient, bits), _step_size(hessian, bits), 0.0)


@inline
def _largest(bound: float, measured: Floats) -> float:
    largest = 0.0
    for value in measured:
        largest = max(largest, value)
    return largest if bound == math.inf else bound


@inline
def weight_scale(quantiser: Quantiser) -> float:
    """Row weights are summed as integers too. This is the factor back to real weights."""
    return _step_size(quantiser.max_weight, quantiser.unpacked_bits)


@inline
def _step_size(largest: float, bits: int) -> float:
    """The smallest power of two whose multiples reach `largest` within this many bits."""
    return math.ldexp(1.0, max(math.frexp(largest)[1] - bits, -1000))


@inline
def _bits(quantiser: Quantiser) -> int:
    return PACKED_BITS if quantiser.is_packed else quantiser.unpacked_bits


@inline
def write_gradients(
    state: RowState, output: int, scale: GradientScale, rows: slice, buffer: Floats
) -> None:
    """Write the rows' quantised gradients and hessians for one output."""
    if state.uses_softmax and output == 0:
        write_softmax(state.scores, rows.start, rows.stop, state.probabilities)
    factors = 1 / scale.gradient, 1 / scale.hessian
    gradients, hessians = buffer[GRADIENT], buffer[HESSIAN]
    for start in range(rows.start, rows.stop, _CHUNK_ROWS):
        chunk = slice(start, min(start + _CHUNK_ROWS, rows.stop))
        _compute_derivatives(state, output, chunk, buffer)
        weights = state.weights[chunk]
        firsts, seconds = state.gradients[0][chunk], state.gradients[-1][chunk]
        if len(state.gradients) == 1:
            for row in range(len(weights)):
                gradient, hessian = _quantise(gradients[row], hessians[row], weights[row], factors)
                firsts[row] = (gradient << 32) + hessian
        else:
            for row in range(len(weights)):
                pair = _quantise(gradients[row], hessians[row], weights[row], factors)
                firsts[row], seconds[row] = pair


@inline
def _compute_derivatives(state: RowState, output: int, chunk: slice, buffer: Floats) -> None:
    given, size = state.given_derivatives, chunk.stop - chunk.start
    gradients, hessians = buffer[GRADIENT][:size], buffer[HESSIAN][:size]
    if len(given):
        for position, row in enumerate(range(chunk.start, chunk.stop)):
            gradients[position], hessians[position] = given[GRADIENT, row], given[HESSIAN, row]
        return
    inputs = state.probabilities if state.uses_softmax else state.scores
    scores, targets = inputs[output][chunk], state.targets[chunk]
    write_derivatives(state.objective, scores, targets, output, gradients, hessians)


@inline
def _quantise(
    gradient: float, hessian: float, weight: float, factors: tuple[float, float]
) -> tuple[int, int]:
    # The hessian is at least 1, so that a bin's hessian is nonzero exactly when the bin has rows.
    return _round(gradient * weight * factors[0]), _round(max(hessian * weight * factors[1], 1.0))


@inline
def _round(value: float) -> int:
    """Round to the nearest integer. Unlike a cast, this vectorises without AVX-512."""
    return int(float_bits(value + ROUNDING_OFFSET) - float_bits(ROUNDING_OFFSET))


@inline
def unpack(packed: int) -> tuple[int, int]:
    """The gradient and the hessian in a packed pair, or in a sum of packed pairs."""
    return packed >> 32, packed & 0xFFFFFFFF


@inline
def gradient_pair(gradients: Integers, row: int) -> tuple[int, int]:
    """One row's gradient and hessian from `RowState.gradients`, packed or not."""
    if len(gradients) == 1:
        return unpack(gradients[0, row])
    return gradients[GRADIENT, row], gradients[HESSIAN, row]


@inline
def sum_rows(quantiser: Quantiser, gradients: Integers, rows: Integers) -> RootSums:
    sum_gradients, sum_hessians, sum_absolute, sum_squares = 0, 0, 0, 0
    extra_bits = _bits(quantiser) - PACKED_BITS
    for position in range(len(rows)):
        gradient, hessian = gradient_pair(gradients, rows[position])
        sum_gradients += gradient
        sum_hessians += hessian
        sum_absolute += abs(gradient)
        sum_squares += (gradient >> extra_bits) * (gradient >> extra_bits)
    return RootSums(len(rows), sum_gradients, sum_hessians, sum_absolute, sum_squares)


@kernel
def add_root_sums(sums_by_shard: Integers) -> RootSums:
    """Add up the shards' `RootSums`. The first shard's are overwritten."""
    total = sums_by_shard[0]
    for sums in sums_by_shard[1:]:
        for field in range(len(total)):
            total[field] += sums[field]
    return RootSums(total[0], total[1], total[2], total[3], total[4])


@kernel
def is_too_coarse(quantiser: Quantiser, sums: RootSums) -> bool:
    """Whether packing has rounded the average gradient or hessian too much."""
    smaller_sum = min(sums.hessian, sums.absolute_gradient)
    return quantiser.is_packed and smaller_sum < _MIN_PACKED_MEAN * sums.n_rows


@kernel
def with_random_gain(quantiser: Quantiser, scale: GradientScale, sums: RootSums) -> GradientScale:
    """Fill in the expected gain of a random split, which is sum(g^2) / sum(h)."""
    step = math.ldexp(scale.gradient, _bits(quantiser) - PACKED_BITS)
    ratio = sums.squared_gradient / max(sums.hessian, 1)
    return GradientScale(scale.gradient, scale.hessian, ratio * step / scale.hessian * step)
