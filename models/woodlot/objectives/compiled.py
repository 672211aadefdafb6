"""Lets kernels call an objective, and holds the helpers that objectives share.

A kernel calls an objective's two loops through function pointers, on many rows at a time. So the
large boosting kernels are compiled and cached once for all objectives, and each loop is still
vectorised.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numba import types

from woodlot.base.arrays import Floats
from woodlot.runtime.jit import function_pointer, inline, kernel, pointer_caller

ROUNDING_OFFSET = 1.5 * 2**52
"""Adding this rounds a float below 2^51 to an integer, which ends up in the sum's lowest bits."""

_LN_2, _LOG2_E = math.log(2), math.log2(math.e)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))

_IN_1D, _IN_2D = (types.Array(types.float64, ndim, "C", readonly=True) for ndim in (1, 2))
_OUT = types.float64[::1]
_DERIVATIVES = types.void(_IN_1D, _IN_1D, types.int64, _IN_1D, _OUT, _OUT)
_ROW_LOSSES = types.void(_IN_2D, _IN_1D, _IN_1D, _OUT)
_call_derivatives, _call_row_losses = pointer_caller(_DERIVATIVES), pointer_caller(_ROW_LOSSES)


class CompiledObjective(NamedTuple):
    """The addresses of a `SecondOrderObjective`'s compiled loops, and the constants they take."""

    derivatives: int
    row_losses: int
    constants: Floats

    @classmethod
    def of(
        cls,
        derivatives: Callable[..., None],
        row_losses: Callable[..., None],
        constants: tuple[float, ...],
    ) -> "CompiledObjective":
        return cls(
            function_pointer(derivatives, _DERIVATIVES),
            function_pointer(row_losses, _ROW_LOSSES),
            np.array(constants, np.float64),
        )

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("addresses are valid in one process only; send the objective instead")


@kernel
def write_derivatives(
    objective: CompiledObjective,
    scores: Floats,
    targets: Floats,
    output: int,
    gradients: Floats,
    hessians: Floats,
) -> None:
    arguments = scores, targets, output, objective.constants, gradients, hessians
    _call_derivatives(objective.derivatives, arguments)


@kernel
def write_row_losses(
    objective: CompiledObjective, scores: Floats, targets: Floats, losses: Floats
) -> None:
    _call_row_losses(objective.row_losses, (scores, targets, objective.constants, losses))


@kernel
def compute_mean_loss(
    objective: CompiledObjective, scores: Floats, targets: Floats, weights: Floats, losses: Floats
) -> float:
    """The weighted mean loss. `losses` is a buffer with an element for each row."""
    write_row_losses(objective, scores, targets, losses)
    total, total_weight = 0.0, 0.0
    for row in range(len(targets)):
        total, total_weight = total + losses[row] * weights[row], total_weight + weights[row]
    return total / total_weight


@inline
def fast_exp(exponent: float) -> float:
    """e^x to 13 digits, with x clipped to ±700. Unlike `math.exp`, it vectorises.

    It is computed as 2^k e^r, with a Taylor series for the small remainder r.
    """
    exponent = min(max(exponent, -700.0), 700.0)
    shifted = exponent * _LOG2_E + ROUNDING_OFFSET
    remainder = exponent - (shifted - ROUNDING_OFFSET) * _LN_2
    # The odd and the even powers are summed apart, which halves the chain of dependent operations.
    square, odd, even = remainder * remainder, _EXP_SERIES[0], _EXP_SERIES[1]
    for position in range(2, len(_EXP_SERIES), 2):
        odd, even = odd * square + _EXP_SERIES[position], even * square + _EXP_SERIES[position + 1]
    series = odd * remainder + even
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return float(series * power_of_two)


@inline
def write_softmax(scores: Floats, start: int, stop: int, probabilities: Floats) -> None:
    """Write the class probabilities of the rows from `start` to `stop`."""
    for row in range(start, stop):
        max_score, total = max_and_sum_exp(scores, row)
        for output in range(len(scores)):
            probabilities[output, row] = fast_exp(scores[output, row] - max_score) / total


@inline
def max_and_sum_exp(scores: Floats, row: int) -> tuple[float, float]:
    """A row's highest score m, and the sum of exp(score - m) over its outputs."""
    max_score, total = -np.inf, 0.0
    for output in range(len(scores)):
        max_score = max(max_score, scores[output, row])
    for output in range(len(scores)):
        total += fast_exp(scores[output, row] - max_score)
    return max_score, total
