"""Joins outcomes to predictions by the hashes of their keys.

An outcome labels its key's latest prediction before it arrived, since a later one may rest on
inputs that already show the outcome. Of several outcomes for one prediction, the last wins. If all
of a key's outcomes came early, the last of them labels the key's latest prediction.

This folder holds only the join, so that changes to the rest of `monitoring` do not recompile its
kernels.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import prefetch

UNLABELLED = -1

_SLOT = np.dtype(
    [("key", np.uint64), ("outcome", np.uint32), ("is_waiting", bool), ("is_matched", bool)],
    align=True,
)
"""`outcome` counts from 1, so that a table of zeros is empty."""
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
    if (times[1:] < times[:-1]).any():  # The segments of several processes overlap.
        order = np.argsort(times, kind="stable")
        in_order = join_outcomes(outcome_keys, arrivals, keys[order], times[order])
        in_order.outcome_of_row[order] = in_order.outcome_of_row.copy()
        return in_order
    slots = np.zeros(int(_SLOTS_PER_KEY * len(outcome_keys)) + 1, _SLOT)
    outcome_of_row = np.full(len(keys), UNLABELLED, np.int32)
    outcome_keys, keys = _as_words(outcome_keys), _as_words(keys)
    arrivals, times = (_as_words(each).view(np.int64) for each in (arrivals, times))
    n_keys, matched = _sweep(slots, outcome_keys, arrivals, keys, times, outcome_of_row)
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
    if position >= _PREFETCH_DISTANCE:
        prefetch(slots, _home(slots, keys[position - _PREFETCH_DISTANCE]))
    key = keys[position]
    index = _home(slots, key)
    while slots[index]["outcome"] and slots[index]["key"] != key:
        index = index + 1 if index + 1 < len(slots) else 0
    return index


@kernel
def _sweep(
    slots: Array,
    outcome_keys: Array,
    arrivals: Integers,
    keys: Array,
    times: Integers,
    outcome_of_row: Integers,
) -> tuple[int, int]:
    """Go back in time. An outcome waits in its key's slot until a prediction takes it.

    Returns the number of keys among the outcomes, and how many of them have a prediction.
    """
    n_keys, matched, row = 0, 0, len(keys) - 1
    position = len(outcome_keys) - 1
    while position >= 0 or row >= 0:
        if row < 0 or (position >= 0 and arrivals[position] >= times[row]):
            slot = slots[_find(slots, outcome_keys, position)]
            n_keys += slot["outcome"] == 0
            if not slot["is_waiting"]:
                slot["key"], slot["outcome"] = outcome_keys[position], position + 1
                slot["is_waiting"] = True
            position -= 1
        else:
            slot = slots[_find(slots, keys, row)]
            if slot["is_waiting"]:
                outcome_of_row[row] = slot["outcome"] - 1
                matched += not slot["is_matched"]
                slot["is_waiting"], slot["is_matched"] = False, True
            row -= 1
    # A key that is still unmatched may have been scored after its outcomes.
    row = len(keys) - 1
    while matched < n_keys and row >= 0 and times[row] > arrivals[0]:
        slot = slots[_find(slots, keys, row)]
        if slot["outcome"] and not slot["is_matched"]:
            outcome_of_row[row], slot["is_matched"] = slot["outcome"] - 1, True
            matched += 1
        row -= 1
    return n_keys, matched
