"""Short names for the core's array types, and helpers for allocation and row positions."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]

_CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no wide vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)


def aligned_padded(array: Floats, multiple: int) -> Floats:
    """An aligned copy, whose last axis is padded with zeros to a multiple of this length."""
    *others, length = array.shape
    padded = aligned_empty((*others, length + -length % multiple), np.float64)
    padded[..., :length], padded[..., length:] = array, 0
    return padded


def positions_of(is_wanted: Bools) -> Integers:
    """`np.flatnonzero` in half the memory, where the positions fit."""
    narrowest = np.int32 if len(is_wanted) < 2**31 else np.int64
    positions: Array = np.arange(len(is_wanted), dtype=narrowest)
    return positions if is_wanted.all() else positions[is_wanted]


def distinct_positions(positions: Integers) -> Integers:
    """`np.unique` for row positions, in linear time."""
    is_listed = np.zeros(int(positions.max(initial=0)) + 1, bool)
    is_listed[positions] = True
    return np.flatnonzero(is_listed)
