"""Joins outcomes to predictions by the hashes of their keys.

The last outcome of a key wins. It labels the key's latest prediction before it arrived, since a
later one may rest on inputs that already show the outcome. An early outcome labels the latest.

This folder holds only the join, so that changes to the rest of `monitoring` do not recompile its
kernels.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import prefetch

UNLABELLED = -1

_SLOT = np.dtype([("key", np.uint64), ("outcome", np.uint32), ("row", np.uint32)])
"""`outcome` and `row` count from 1, so that a table of zeros is empty."""
_SLOTS_PER_KEY = 1.5
_PREFETCH_DISTANCE = 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)

BYTES_PER_OUTCOME = int(_SLOTS_PER_KEY * _SLOT.itemsize)


class Join(NamedTuple):
    outcome_of_row: Integers
    """For each prediction, the position of its outcome, or `UNLABELLED`."""
    matched: int
    unmatched: int
    """With `matched`, the number of distinct keys among the outcomes."""


def join_outcomes(outcome_keys: Array, arrivals: Integers, keys: Array, times: Integers) -> Join:
    """Outcomes must be in the order of arrival. Of predictions at one time, the last is latest."""
    slots = np.zeros(int(_SLOTS_PER_KEY * len(outcome_keys)) + 1, _SLOT)
    outcome_of_row = np.full(len(keys), UNLABELLED, np.int32)
    n_keys = _insert(slots, _as_words(outcome_keys))
    arrivals, times = (_as_words(each).view(np.int64) for each in (arrivals, times))
    matched = _probe(slots, arrivals, _as_words(keys), times, outcome_of_row)
    return Join(outcome_of_row, matched, n_keys - matched)


def _as_words(values: Array) -> Array:
    """One array type for all callers, since Numba compiles read-only arrays separately."""
    words = np.ascontiguousarray(values).view(np.uint64)
    words.flags.writeable = False
    return words


@inline
def _home(slots: Array, key: np.uint64) -> int:
    return np.int64((((key * _MIXER) >> _HALF) * np.uint64(len(slots))) >> _HALF)  # type: ignore[return-value]


@inline
def _find(slots: Array, keys: Array, position: int) -> int:
    """The slot of a key, or else the empty one where it belongs, by linear probing."""
    if position + _PREFETCH_DISTANCE < len(keys):
        prefetch(slots, _home(slots, keys[position + _PREFETCH_DISTANCE]))
    key = keys[position]
    index = _home(slots, key)
    while slots[index]["outcome"] and slots[index]["key"] != key:
        index = index + 1 if index + 1 < len(slots) else 0
    return index


@kernel
def _insert(slots: Array, keys: Array) -> int:
    n_keys = 0
    for position in range(len(keys)):
        slot = slots[_find(slots, keys, position)]
        n_keys += slot["outcome"] == 0
        slot["key"], slot["outcome"] = keys[position], position + 1
    return n_keys


@inline
def _fits_better(time: int, other_time: int, arrival: int) -> bool:
    if (time <= arrival) != (other_time <= arrival):
        return time <= arrival
    return time >= other_time


@kernel
def _probe(
    slots: Array, arrivals: Integers, keys: Array, times: Integers, outcome_of_row: Integers
) -> int:
    matched = 0
    for row in range(len(keys)):
        slot = slots[_find(slots, keys, row)]
        if not slot["outcome"]:
            continue
        if not slot["row"]:
            matched += 1
        elif _fits_better(times[row], times[slot["row"] - 1], arrivals[slot["outcome"] - 1]):
            outcome_of_row[slot["row"] - 1] = UNLABELLED
        else:
            continue
        slot["row"], outcome_of_row[row] = row + 1, slot["outcome"] - 1
    return matched
